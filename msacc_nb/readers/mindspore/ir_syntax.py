"""The lines of a MindSpore .ir file, as one statement for each parameter and node."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from msacc_nb.core.dtypes import dtype_name
from msacc_nb.core.form import Shape
from msacc_nb.core.layouts import is_plain, layout_name
from msacc_nb.errors import DumpError
from msacc_nb.readers.common.ops import Output
from msacc_nb.readers.common.source_lines import users_line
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
