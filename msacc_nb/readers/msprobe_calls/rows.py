"""A call's leaves as `Tensor` records."""

import json
from typing import Any

from msacc_nb.core.form import Form
from msacc_nb.readers.msprobe_calls.names import Call, Leaf, caveat_of, label_of, slot_of
from msacc_nb.tables.tensors import Tensor

_SCALARS = {bool: Form("bool", ()), int: Form("int64", ()), float: Form("float64", ())}


def leaf_tensor(call: Call, leaf: Leaf, position: int) -> Tensor:
    """What the names alone say. `position` is the call's, in order of completion."""
    extra = {
        "msprobe_name": leaf.name,
        "direction": call.direction,
        "label": label_of(call.family if call.direction == "forward" else "", call.op_type, leaf.group, leaf.key),
    }
    if caveat := caveat_of(call, leaf):
        extra["caveat"] = caveat
    return Tensor(call.name, leaf.io, slot_of(leaf.key), None, when=(position,), op_type=call.op_type, extra=extra)


def is_scalar(value: object) -> bool:
    return type(value) in _SCALARS and (type(value) is not int or abs(value) < 1 << 64)


def scalar_columns(value: bool | int | float) -> tuple[Form, dict[str, Any]]:
    """A Python number that a call took or gave."""
    number = float(value)
    figures = {"min": number, "max": number, "mean": number, "nan_count": float(number != number)}
    return _SCALARS[type(value)], {"value": json.dumps(value), **figures}


def add_columns(tensor: Tensor, columns: dict[str, Any]) -> None:
    tensor.extra = {**(tensor.extra or {}), **columns}
