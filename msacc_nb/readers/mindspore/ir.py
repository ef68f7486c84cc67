"""MindSpore's .ir graph as kernels and the edges between them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msacc_nb.readers.common.ops import Op, Output
from msacc_nb.readers.common.text import PathLike
from msacc_nb.readers.mindspore.ir_syntax import Statement, literal, read_statements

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
