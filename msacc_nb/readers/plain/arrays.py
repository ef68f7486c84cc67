"""A dict of arrays as a dump."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from msacc_nb.containers import memory
from msacc_nb.errors import DumpError
from msacc_nb.readers.common.text import PathLike
from msacc_nb.tables import Tensor, split_tensor_name

_LATER_RUN = re.compile(r"(.+)#[1-9][0-9]*")


def read_arrays(arrays: Mapping[Any, Any], read_file: Callable[[PathLike], list[Tensor]]) -> list[Tensor]:
    """A key is a tensor's name, or an op's for its output 0. The dict's order is the execution order.

    A value is an array, or the path of a file that holds one.
    """
    tensors = []
    seen: set[tuple[str, str, int]] = set()
    for position, (key, value) in enumerate(arrays.items()):
        op, io, slot = split_tensor_name(str(key))
        if (later := _LATER_RUN.fullmatch(op)) and (later[1], io, slot) in seen:
            op = later[1]  # the table numbers the runs again
        seen.add((op, io, slot))
        tensor = Tensor(op, io, slot, None, when=(position,))
        try:
            if isinstance(value, str | os.PathLike):
                _fill(tensor, value, read_file(value))
            else:
                tensor.path, tensor.form = memory.remember(value)
        except DumpError as error:
            tensor.error = str(error)
        except (ValueError, TypeError) as error:
            tensor.error = f"The array {key!r} cannot be compared: {error}. Pass a numeric array."
        tensors.append(tensor)
    return tensors


def _fill(tensor: Tensor, path: PathLike, found: list[Tensor]) -> None:
    if len(found) != 1:
        raise DumpError(
            f"{path} holds {len(found)} tensors, and a dict's value must be one. Pass it as a dump instead."
        )
    for name in ("form", "path", "offset", "error", "note"):
        setattr(tensor, name, getattr(found[0], name))
