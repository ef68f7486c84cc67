"""A call's leaves as `Tensor` records."""

import json
import re
from collections.abc import Iterable
from typing import Any, cast

from msacc_nb.core.form import Form
from msacc_nb.readers.common.source_lines import users_line
from msacc_nb.readers.msprobe.names import Call, Leaf, caveat_of, label_of, slot_of
from msacc_nb.tables.tensors import Tensor

_FRAME = re.compile(r"File (.{1,4096}?), line ([0-9]+), in [^,]*, \n(.*)", re.DOTALL)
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


def source_of(frames: Iterable[str]) -> str:
    """The user's own line, from msprobe's frames."""
    matches = filter(None, map(_FRAME.fullmatch, frames))
    return users_line((match[1], match[2], match[3]) for match in matches)


def add_columns(tensor: Tensor, columns: dict[str, Any]) -> None:
    """In place: `leaf_tensor` gives each tensor a dict of its own."""
    cast(dict[str, Any], tensor.extra).update(columns)
