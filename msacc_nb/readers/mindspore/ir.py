"""MindSpore's .ir graph: its lines as statements, and those as kernels with the edges between them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from msacc_nb.core import Shape, dtype_name, is_plain, layout_name
from msacc_nb.errors import DumpError
from msacc_nb.readers.common.graph import Op, Output
from msacc_nb.readers.common.recorded import users_line
from msacc_nb.readers.common.text import PathLike, read_text

_PARAMETER = re.compile(r"(%para[0-9]+)_([^\s:]*) ?:(.*)")
_NODE = re.compile(r"(?:(%[0-9]+)(?:\([^=]*\))? = |(?=[Rr]eturn\())(?:PrimFunc_)?([^(]*)\((.*)")
_FULL_NAME = re.compile(r"(?:# [Ff]ullname with scope:|: full_name_with_scope:|:) \(([^<].*-op[0-9]+)\)")
_SOURCE = re.compile(r"# In file (.{1,1024}?)(?::([0-9]+)[-~0-9, ]*|\(([0-9]+)\))/(.*)/")
_TOKEN = re.compile(r'"[^"]*"|[][(){},]')
_DIMENSIONS = r"([-0-9, ]*)"
_HOST_SHAPE = re.compile(rf"\({_DIMENSIONS}\)|NoShape")
_HOST_TYPE = re.compile(r"\b((?:B?Float|U?Int|Complex)[0-9]\w*|Bool)\b[])]*(?:\*([0-9]{1,4}))?")
_DEVICE_TYPE = re.compile(rf"<\w+?x([A-Z]\w*)\[const vector\][{{[]{_DIMENSIONS}[]}}]")
_TYPED = re.compile(r"(Bool|[IUF][0-9]{1,2})\(([^()]*)\)")
_MAX_LITERAL = 200
_PASS_THROUGH = ("Load", "Depend")
_TUPLES = ("MakeTuple", "make_tuple", "MakeList", "RealMakeTuple")
_ITEMS = ("TupleGetItem", "tuple_getitem", "RealTupleGetItem")
_NO_DATA = ("Monad", "UpdateState", "Return", "return")
_MONADS = ("UMonad", "IOMonad")
_MAX_TUPLE = 1 << 16

_BOOKKEEPING = ("IsFeatureMap", "input_names", "output_names", "side_effect", "_", "pri_format", "is_backend")
_NORMALISATION = {5: "is_training", 6: "epsilon", 7: "momentum", 8: "data_format"}
ARGUMENT_NAMES: dict[str, dict[int, str]] = {
    "BatchNorm": _NORMALISATION,
    "BatchNormExt": _NORMALISATION | {6: "momentum", 7: "epsilon"},
    "BatchMatMul": {2: "transpose_a", 3: "transpose_b"},
    "BiasAdd": {2: "data_format"},
    "GroupNorm": {1: "num_groups", 4: "epsilon"},
    "LayerNorm": {3: "begin_norm_axis", 4: "begin_params_axis", 5: "epsilon"},
    "LayerNormExt": {4: "epsilon"},
    "LogSoftmax": {1: "axis"},
    "MatMul": {2: "transpose_a", 3: "transpose_b"},
    "RmsNorm": {2: "epsilon"},
    "Softmax": {1: "axis"},
}
"""Recent releases pass these as inputs, where older ones had attributes."""


@dataclass(slots=True)
class Statement:
    key: str
    """How other statements refer to it: `%3` or `%para1`."""
    op_type: str
    name: str
    arguments: list[str] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: list[Output] = field(default_factory=list)
    source: str = ""


def read_statements(path: PathLike) -> list[Statement]:
    """Raise DumpError unless the file holds a whole graph."""
    statements: list[Statement] = []
    details: list[list[str]] = []
    subgraphs = unclosed = 0
    for line in map(str.strip, read_text(path).splitlines()):
        if line.startswith((":", "#")):
            if details and unclosed:
                details[-1].append(line)
        elif line.startswith("subgraph @"):
            subgraphs, unclosed = subgraphs + 1, 1
        elif line == "}":
            unclosed = 0
        elif statement := _node(line, subgraphs) if unclosed else _parameter(line):
            statements.append(statement)
            details.append([])
    if unclosed or not subgraphs:
        problem = "is cut short" if unclosed else "is not a MindSpore graph: it has no `subgraph @NAME() {` line"
        raise DumpError(f"{path} {problem}. Copy it again, or move it away to go on without the graph.")
    for statement, lines in zip(statements, details, strict=True):
        _add_details(statement, lines)
    return statements


def _parameter(line: str) -> Statement | None:
    match = _PARAMETER.fullmatch(line)
    if not match:
        return None
    outputs = _on_device(_host_outputs(match[3].partition(">")[0]), match[3])
    op_type = "Monad" if "Monad," in match[3] else "Parameter"
    return Statement(match[1], op_type, match[2] or match[1], [], {"is_weight": "IsWeight: true" in line}, [*outputs])


def _node(line: str, subgraph: int) -> Statement | None:
    match = _NODE.fullmatch(line)
    if not match:
        return None
    arguments, rest = _split(match[3])
    # In a loop's graph, a parameter is declared under one name and used under another.
    arguments = [text.partition("_")[0] if text.startswith("%para") else text for text in arguments]
    pairs = (item.partition(":") for item in _split(rest.partition("primitive_attrs: {")[2])[0])
    attributes = {name: literal(text.strip()) for name, _, text in pairs if len(text) <= _MAX_LITERAL}
    key = match[1] or ""
    return Statement(key, match[2], f"{match[2]}-{subgraph}{key}", arguments, attributes)


def _split(text: str) -> tuple[list[str], str]:
    """The items up to the bracket that closes them, and what follows it."""
    items, start, depth, end = [], 0, 0, len(text)
    for token in _TOKEN.finditer(text):
        sign = token[0]
        depth += (sign in "([{") - (sign in ")]}")
        if depth < 0:
            end = token.start()
            break
        if sign == "," and not depth:
            items.append(text[start : token.start()].strip())
            start = token.end()
    last = text[start:end].strip()
    return [*items, last] if last else items, text[end + 1 :]


@lru_cache(maxsize=4096)
def literal(text: str) -> Any:
    """
    >>> [literal(text) for text in ("F32(1e-05)", "Bool(0)", "(I64(-1), 2)", '"same"', "true", "F16")]
    [1e-05, False, (-1, 2), 'same', True, 'F16']
    """
    if len(text) > _MAX_LITERAL:
        return text[:_MAX_LITERAL]
    if text[:1] in ("(", "["):
        return tuple(map(literal, _split(text[1:])[0]))
    typed = _TYPED.fullmatch(text)
    kind, bare = typed.groups() if typed else ("", text)
    if kind == "Bool" or bare in ("true", "false"):
        return bare in ("1", "true")
    try:
        return int(bare) if kind[:1] != "F" and bare.lstrip("-").isdigit() else float(bare)
    except ValueError:
        return text.strip('"')


def _add_details(statement: Statement, lines: list[str]) -> None:
    outputs: tuple[Output, ...] = ()
    for line in lines:
        if line[0] == ":" and " -> " in line:
            types = line.rpartition(" -> ")[2]
            outputs = _on_device(outputs, types) if outputs else _host_outputs(types)
        elif name := _FULL_NAME.fullmatch(line):
            statement.name = name[1]
    statement.outputs = statement.outputs or list(outputs)
    statement.source = users_line(_frames(lines))


def _frames(lines: list[str]) -> Iterator[tuple[str, str, str]]:
    """(file, line, code), innermost first."""
    for line in reversed(lines):
        match = _SOURCE.fullmatch(line)
        if match and not match[4].lstrip().startswith("def "):
            yield match[1], match[2] or match[3], match[4]


def _shape(dimensions: str) -> Shape | None:
    """None for a dynamic one."""
    return None if "-" in dimensions else tuple(map(int, re.findall("[0-9]{1,18}", dimensions)))


@lru_cache(maxsize=4096)
def _host_outputs(text: str) -> tuple[Output, ...]:
    shapes = [_shape(dimensions) for dimensions in _HOST_SHAPE.findall(text)]
    types = _HOST_TYPE.findall(text.partition("Shape")[0].partition("ref_key")[0])
    dtypes = (dtype_name(name) for name, count in types for _ in range(int(count or 1)))
    return tuple(Output(dtype=dtype, shape=shape) for dtype, shape in zip(dtypes, shapes, strict=False))


@lru_cache(maxsize=4096)
def _on_device(outputs: tuple[Output, ...], text: str) -> tuple[Output, ...]:
    forms = [(layout_name(layout), _shape(dimensions)) for layout, dimensions in _DEVICE_TYPE.findall(text)]
    if len(forms) != len(outputs):
        return outputs
    return tuple(
        output if is_plain(layout) else output._replace(layout=layout, stored_shape=stored)
        for output, (layout, stored) in zip(outputs, forms, strict=True)
    )


class Kernel(NamedTuple):
    """An op, with what a dump's reader needs beyond `Op`."""

    op: Op
    source: str = ""
    operands: tuple[Output, ...] = ()
    """What the graph says about each input."""
    updates: tuple[str, ...] = ()
    """The parameters that it may write in place."""


class _Value(NamedTuple):
    """`tensor` is "" for a literal."""

    tensor: str = ""
    output: Output = Output()
    is_reference: bool = False


def mindspore_ops(path: PathLike) -> list[Op]:
    """The parameters and the kernels of an .ir file. Nodes that only pass a value on are resolved into edges."""
    return [kernel.op for kernel in read_kernels(path)]


def read_kernels(path: PathLike) -> list[Kernel]:
    values: dict[str, Any] = {}
    kernels: list[Kernel] = []
    for node in read_statements(path):
        arguments = [values.get(text, None if text.startswith(_MONADS) else _Value()) for text in node.arguments]
        first = arguments[0] if arguments else None
        if node.op_type in _NO_DATA:
            values[node.key] = None
        elif node.op_type in _PASS_THROUGH:
            loaded = node.op_type == "Load" and isinstance(first, _Value)
            values[node.key] = _Value(first.tensor, first.output) if loaded and first else first
        elif node.op_type in _TUPLES:
            values[node.key] = arguments
        elif node.op_type in _ITEMS:
            index = literal(node.arguments[-1]) if arguments else None
            items = first if isinstance(first, list) else [first]
            values[node.key] = items[index] if isinstance(index, int) and 0 <= index < len(items) else _Value()
        else:
            kernels.append(_kernel(node, arguments, len(kernels)))
            outputs = [
                _Value(f"{node.name}:output:{slot}", output, node.op_type == "Parameter")
                for slot, output in enumerate(node.outputs or [Output()])
            ]
            values[node.key] = outputs if len(outputs) > 1 else outputs[0]
    return kernels


def _kernel(node: Statement, arguments: list[Any], number: int) -> Kernel:
    inputs = list(_flattened(arguments))
    names = [value.tensor for value in inputs]
    while names and not names[-1]:
        names.pop()
    attributes = {name: value for name, value in node.attributes.items() if not name.startswith(_BOOKKEEPING)}
    for slot, name in ARGUMENT_NAMES.get(node.op_type, {}).items():
        if slot < len(arguments) and arguments[slot] is not None and not node.arguments[slot].startswith("%"):
            attributes[name] = literal(node.arguments[slot])
    # A side effect shows as a monad among the arguments, and a parameter that is passed without a Load.
    # A scalar one after the first is a setting, such as the learning rate.
    references = [value for slot, value in enumerate(inputs) if value.is_reference and (value.output.shape or not slot)]
    written = [value.tensor for value in references] if None in arguments else []
    op = Op(node.name, node.op_type, names, [], attributes, node.outputs, number)
    return Kernel(op, node.source, tuple(value.output for value in inputs), tuple(written))


def _flattened(arguments: list[Any]) -> Iterator[_Value]:
    """A tuple's members each take a slot, and a monad takes none."""
    pending = arguments[::-1]
    for _ in range(_MAX_TUPLE):  # tuples of tuples can double with every line
        if not pending:
            return
        value = pending.pop()
        if isinstance(value, list):
            pending += value[::-1]
        elif value is not None:
            yield value
