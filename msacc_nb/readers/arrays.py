"""A dict of arrays as a dump."""

import re
from collections.abc import Mapping
from typing import Any

from msacc_nb.containers import memory
from msacc_nb.tables.names import split_tensor_name
from msacc_nb.tables.tensors import Tensor

_LATER_RUN = re.compile(r"(.+)#[1-9][0-9]*")


def read_arrays(arrays: Mapping[Any, Any]) -> list[Tensor]:
    """A key is a tensor's name, or an op's for its output 0. The dict's order is the execution order."""
    tensors = []
    seen: set[tuple[str, str, int]] = set()
    for position, (key, value) in enumerate(arrays.items()):
        op, io, slot = split_tensor_name(str(key))
        if (later := _LATER_RUN.fullmatch(op)) and (later[1], io, slot) in seen:
            op = later[1]  # the table numbers the runs again
        seen.add((op, io, slot))
        tensor = Tensor(op, io, slot, None, when=(position,))
        try:
            tensor.path, tensor.form = memory.remember(value)
        except (ValueError, TypeError) as error:
            tensor.error = f"The array {key!r} cannot be compared: {error}. Pass a numeric array."
        tensors.append(tensor)
    return tensors
