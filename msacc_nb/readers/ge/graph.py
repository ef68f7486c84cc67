"""GE's ModelDef, as the dicts that its JSON form holds, to `Op` records."""

from functools import lru_cache
from typing import Any

from msacc_nb.containers.ge_codes import ge_format
from msacc_nb.core import MAX_RANK, Shape, layout_name
from msacc_nb.readers.common.graph import Op, Output
from msacc_nb.readers.ge.graph_attributes import attributes_of, described_dtype, expanded_graphs
from msacc_nb.readers.ge.names import unsliced

_ORIGINS = "_datadump_original_op_names"
_EMPTY: dict[str, Any] = {}

_layout_name = lru_cache(maxsize=256)(layout_name)


def ge_ops(models: list[dict[str, Any]]) -> list[Op]:
    """Every op of every graph, in file order. The slices of an FFTS+ op count as one."""
    ops: dict[tuple[str, str], Op] = {}
    for graph in expanded_graphs(models):
        graph_name = str(graph.get("name") or "")
        for node in graph.get("op") or ():
            op = _op(node, graph_name)
            ops.setdefault((graph_name, op.op), op)
    return list(ops.values())


def _op(node: dict[str, Any], graph: str) -> Op:
    attributes = attributes_of(node)
    listed = attributes.get(_ORIGINS) or ()
    origins = [listed] if isinstance(listed, str) else list(map(str, filter(None, listed)))
    return Op(
        unsliced(str(node["name"])),
        str(node.get("type") or ""),
        [_tensor(edge) for edge in node.get("input") or () if edge and not edge.endswith(":-1")],
        origins,
        attributes,
        [_output(description or _EMPTY) for description in node.get("output_desc") or ()],
        _number(node.get("id")),
        graph,
        not origins and _ORIGINS in attributes,
        "",
        tuple(map(str, node.get("subgraph_name") or ())),
    )


def _number(value: Any) -> int:
    number = int(value or 0)
    if abs(number) >> 63:
        raise ValueError(f"{value} is no 64-bit integer")
    return number


def _tensor(edge: str) -> str:
    """A graph that was written by hand may leave out the `:0`."""
    producer, _, slot = edge.rpartition(":")
    return f"{unsliced(producer)}:output:{int(slot)}" if producer and slot.isdecimal() else f"{unsliced(edge)}:output:0"


@lru_cache(maxsize=4096)
def _shape(lengths: tuple[Any, ...]) -> Shape | None:
    shape = tuple(map(int, lengths))
    return shape if 0 < len(shape) <= MAX_RANK and min(shape) >= 0 else None


def _output(description: dict[str, Any]) -> Output:
    # A description has dozens of attributes, so only those that are used are decoded.
    get = {entry["key"]: entry.get("value") or _EMPTY for entry in description.get("attr") or () if entry}.get
    slot, packed = get("_datadump_origin_output_index"), get("format_for_int", _EMPTY).get("i")
    return Output(
        str(get("_datadump_origin_name", _EMPTY).get("s") or ""),
        None if slot is None else _number(slot.get("i")),
        described_dtype(description),
        _layout_name(description["layout"]) if description.get("layout") else "",
        _shape(tuple((description.get("shape") or _EMPTY).get("dim") or ())),
        _shape(tuple((get("origin_shape", _EMPTY).get("list") or _EMPTY).get("i") or ())),
        str(get("_datadump_origin_format", _EMPTY).get("s") or get("origin_format", _EMPTY).get("s") or ""),
        str(get("_infer_reshape_type", _EMPTY).get("s") or ""),
        ge_format(int(packed))[1] if packed else 1,
    )
