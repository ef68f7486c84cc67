"""`Op` records as the JSON that atc makes of a model, which `read_graph` reads."""

from collections.abc import Iterable, Mapping
from typing import Any

import orjson

from msacc_nb.containers.ge_codes import GE_DTYPES
from msacc_nb.core import dtype_name
from msacc_nb.readers.common.graph import Op, Output

DTYPE_CODES = {dtype_name(label): code for code, label in GE_DTYPES.items()}

_FIELDS = {bool: "b", int: "i", float: "f", str: "s"}


def graph_json(name: str, ops: Iterable[Op]) -> bytes:
    """`ops` come in execution order. Attributes are numbers, text and lists of either."""
    graph = {"name": name, "op": [_node(number, op) for number, op in enumerate(ops)]}
    return orjson.dumps({"name": name, "graph": [graph]})


def _node(number: int, op: Op) -> dict[str, Any]:
    fusion = {"_datadump_original_op_names": op.origins} if op.origins or op.made_up else {}
    return {
        "name": op.op,
        "type": op.op_type,
        "id": number,
        "input": [":".join(tensor.rsplit(":output:", 1)) for tensor in op.inputs],
        "attr": _entries({**op.attributes, **fusion}),
        "output_desc": [_description(output) for output in op.outputs],
    }


def _description(output: Output) -> dict[str, Any]:
    description: dict[str, Any] = {}
    attributes: dict[str, Any] = {}
    if output.dtype in DTYPE_CODES:
        description["dtype"] = GE_DTYPES[DTYPE_CODES[output.dtype]]
    if output.shape is not None:
        description |= {"layout": output.layout or "ND", "shape": {"dim": output.stored_shape or output.shape}}
        attributes |= {"origin_shape": output.shape, "origin_format": output.axes or "ND"}
    if output.origin:
        attributes |= {"_datadump_origin_name": output.origin, "_datadump_origin_output_index": output.origin_slot or 0}
    return description | {"attr": _entries(attributes)}


def _entries(attributes: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value": _value(value)} for key, value in attributes.items()]


def _value(value: Any) -> dict[str, Any]:
    """
    >>> _value(0.5), _value((3, 3)), _value([])
    ({'f': 0.5}, {'list': {'i': [3, 3]}}, {'list': {}})
    """
    if isinstance(value, list | tuple):
        return {"list": {_FIELDS[type(value[0])]: list(value)} if value else {}}
    return {_FIELDS[type(value)]: value}
