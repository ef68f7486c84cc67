"""An ONNX model as `Op` records, named as Ascend's compiler names them."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from google.protobuf.message import DecodeError

from msacc_nb.core import dtype_name
from msacc_nb.errors import DumpError
from msacc_nb.readers.common.graph import Op, Output
from msacc_nb.readers.common.text import PathLike, read_bytes
from msacc_nb.readers.ge.graph_attributes import shortest_float32

_MAX_MODEL_BYTES = 2 << 30  # protobuf's own limit


def read_onnx(path: PathLike) -> list[Op]:
    """Weights in external files are not opened."""
    try:
        import onnx
    except ImportError:
        raise DumpError(f"Reading {path} needs the onnx package: pip install 'msacc-nb[onnx]'.") from None
    try:
        return onnx_ops(onnx.load_model_from_string(read_bytes(path, _MAX_MODEL_BYTES)))
    except DecodeError:
        raise ValueError("it is cut short, or is not ONNX") from None


def onnx_ops(model: Any) -> list[Op]:
    """The graph's inputs as Data ops, its initializers as Const ops, and then its nodes."""
    graph = model.graph
    tensors = value_tensors(graph)
    described = {
        value.name: _output(value.type.tensor_type) for value in (*graph.value_info, *graph.input, *graph.output)
    }
    described |= {t.name: Output(dtype=_dtype(t.data_type), shape=tuple(t.dims)) for t in graph.initializer}
    ops = [
        Op(tensors[value].removesuffix(":output:0"), op_type, [], [], {}, [described.get(value, Output())])
        for value, op_type in _sources(graph).items()
    ]
    for name, node in zip(node_names(graph), graph.node, strict=True):
        captured = dict.fromkeys(value for value in _captured(node) if value not in node.input)
        inputs = [tensors[value] for value in (*node.input, *captured) if value in tensors]
        attributes = {attribute.name: _attribute(attribute) for attribute in node.attribute}
        outputs = [described.get(value, Output()) for value in node.output]
        ops.append(Op(name, node.op_type, inputs, [], attributes, outputs))
    return [op._replace(id=number, graph=graph.name) for number, op in enumerate(ops)]


def node_names(graph: Any) -> list[str]:
    """Each node's op name. The unnamed ones are `TYPE_0`, `TYPE_1` and so on; a repeated name gets `_2`, `_3`."""
    unnamed = count()
    wanted = [node.name or f"{node.op_type}_{next(unnamed)}" for node in graph.node]
    owners = {node.name: number for number, node in reversed(list(enumerate(graph.node))) if node.name}
    taken = dict.fromkeys(owners, 1)
    return [name if owners.get(name) == number else _unused(name, taken) for number, name in enumerate(wanted)]


def value_tensors(graph: Any) -> dict[str, str]:
    """Our name for each of the graph's values."""
    names = node_names(graph)
    taken = dict.fromkeys(names, 1)
    tensors = {value: f"{_unused(value, taken)}:output:0" for value in _sources(graph)}
    for name, node in zip(names, graph.node, strict=True):
        tensors |= {value: f"{name}:output:{slot}" for slot, value in enumerate(node.output) if value}
    return tensors


def _unused(name: str, taken: dict[str, int]) -> str:
    """`taken` holds the last number that was tried with each name."""
    candidate = name
    while candidate in taken:
        taken[name] += 1
        candidate = f"{name}_{taken[name]}"
    taken[candidate] = 1
    return candidate


def _sources(graph: Any) -> dict[str, str]:
    constants = [tensor.name for tensor in (*graph.initializer, *(t.values for t in graph.sparse_initializer))]
    return dict.fromkeys((value.name for value in graph.input), "Data") | dict.fromkeys(constants, "Const")


def _captured(node: Any) -> Iterator[str]:
    """The values that the bodies of an If, Loop or Scan use."""
    for attribute in node.attribute:
        for body in (attribute.g, *attribute.graphs):
            for inner in body.node:
                yield from inner.input
                yield from _captured(inner)


def _dtype(code: int) -> str:
    from onnx import TensorProto

    return dtype_name(TensorProto.DataType.Name(code)) if code and code in TensorProto.DataType.values() else ""


def _output(tensor_type: Any) -> Output:
    lengths = tensor_type.shape.dim
    is_known = lengths and all(length.HasField("dim_value") and length.dim_value >= 0 for length in lengths)
    shape = tuple(length.dim_value for length in lengths) if is_known else None
    return Output(dtype=_dtype(tensor_type.elem_type), shape=shape)


def _attribute(attribute: Any) -> Any:
    from onnx.helper import get_attribute_value

    return _plain(get_attribute_value(attribute))


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float):
        return shortest_float32(value)
    if hasattr(value, "data_type"):
        return {"dtype": _dtype(value.data_type), "shape": list(value.dims)}
    return value if isinstance(value, int) else None
