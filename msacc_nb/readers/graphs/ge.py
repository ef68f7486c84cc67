"""GE's ModelDef, as the dicts that its JSON form holds, to `Op` records."""

from typing import Any

from msacc_nb.containers.ge_codes import ge_format
from msacc_nb.core.dtypes import dtype_name
from msacc_nb.core.form import Shape
from msacc_nb.core.layouts import layout_name
from msacc_nb.readers.ge_names import unsliced
from msacc_nb.readers.graphs.model import Op, Output

_ORIGINS = "_datadump_original_op_names"


def ge_ops(model: dict[str, Any]) -> list[Op]:
    """Every op of every graph, in file order. The slices of an FFTS+ op count as one."""
    ops: dict[tuple[str, str], Op] = {}
    for graph in model["graph"]:
        graph_name = graph.get("name") or ""
        for node in graph.get("op") or ():
            op = _op(node, graph_name)
            ops.setdefault((graph_name, op.op), op)
    return list(ops.values())


def _op(node: dict[str, Any], graph: str) -> Op:
    attributes = _attributes(node)
    origins = attributes.get(_ORIGINS) or []
    edges = (edge.rpartition(":") for edge in node.get("input") or () if edge)
    return Op(
        unsliced(node["name"]),
        node.get("type") or "",
        [f"{unsliced(producer)}:output:{int(slot)}" for producer, _, slot in edges if slot != "-1"],
        [origin for origin in origins if origin],
        attributes,
        [_output(description) for description in node.get("output_desc") or ()],
        int(node.get("id") or 0),
        graph,
        _ORIGINS in attributes and not any(origins),
    )


def _attributes(holder: dict[str, Any]) -> dict[str, Any]:
    return {entry["key"]: _value(entry.get("value")) for entry in holder.get("attr") or ()}


def _value(value: dict[str, Any] | None) -> Any:
    """An AttrDef holds one field, named for its type."""
    for kind, content in (value or {}).items():
        if kind != "list":
            return content
        for item_kind, items in (content or {}).items():
            if item_kind != "val_type":
                return items
        return []
    return None


def _shape(lengths: Any) -> Shape | None:
    shape = tuple(map(int, lengths or ()))
    return shape if shape and min(shape) >= 0 else None


def _output(description: dict[str, Any]) -> Output:
    attributes = _attributes(description)
    slot, packed = attributes.get("_datadump_origin_output_index"), attributes.get("format_for_int")
    return Output(
        attributes.get("_datadump_origin_name") or "",
        None if slot is None else int(slot),
        dtype_name(description["dtype"]) if "dtype" in description else "",
        layout_name(description["layout"]) if "layout" in description else "",
        _shape((description.get("shape") or {}).get("dim")),
        _shape(attributes.get("origin_shape")),
        attributes.get("_datadump_origin_format") or attributes.get("origin_format") or "",
        attributes.get("_infer_reshape_type") or "",
        ge_format(int(packed))[1] if packed else 1,
    )
