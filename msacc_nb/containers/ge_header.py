"""What the header of a GE dump says, whichever container it came in."""

from typing import NamedTuple

from msacc_nb.core.form import MAX_RANK, Form, Shape
from msacc_nb.core.layouts import LETTERED, is_plain

MAX_TENSORS = 1 << 16


class HeaderEntry(NamedTuple):
    """One tensor as the header describes it."""

    io: str
    form: Form
    size: int
    address: int
    origin: str
    """The golden tensor that the compiler names for it, or ""."""


class GeTensor(NamedTuple):
    entry: HeaderEntry
    slot: int
    offset: int
    error: str = ""
    absent: bool = False
    """The writer described it but left its values out."""


class GeDump(NamedTuple):
    op_name: str
    tensors: list[GeTensor]
    time: int = 0
    slicing: str = ""
    """The first attribute's text: in an FFTS+ slice, JSON that says how the op was cut."""
    buffers: tuple[tuple[str, int, int], ...] = ()
    """("l1buffer" or "space", offset, size)."""


def check_count(count: int) -> None:
    if count > MAX_TENSORS:
        raise ValueError(f"it lists {count:,} tensors, and the limit for one op is {MAX_TENSORS:,}")


def tensor_form(dtype: str, layout: str, stored: Shape, logical: Shape, axes: str, groups: int, size: int) -> Form:
    """An empty `logical` means that the header gives none, unless the tensor is a scalar."""
    if max(len(stored), len(logical)) > MAX_RANK:
        raise ValueError(f"a shape has over {MAX_RANK} axes")
    if any(length >= 1 << 63 for length in logical):  # a dynamic axis, written as -1
        logical = ()
    if layout in ("RESERVED", "ALL", "NULL"):
        layout = "ND"
    if dtype in ("undefined", "string", "string_ref", "dual", "variant") or dtype.startswith("unknown"):
        return Form(dtype, (size,))  # the element size is unknown, so all that we have is bytes
    axes = axes if axes in LETTERED else ""
    shape = logical or (stored if is_plain(layout) else None)
    if not logical and layout in LETTERED and len(layout) == len(stored) and sorted(axes) == sorted(layout):
        shape = tuple(stored[layout.index(letter)] for letter in axes)
    return Form(dtype, shape, layout, None if shape == stored else stored, axes=axes, groups=max(groups, 1))
