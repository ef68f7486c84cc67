"""A box inside a stored tensor, as a tensor of its own."""

from collections.abc import Sequence

from msacc_nb.core.form import Form, Shape
from msacc_nb.core.layouts import is_plain
from msacc_nb.core.placement import LayoutError


def window(form: Form, start: Sequence[int], shape: Shape) -> tuple[Form, int]:
    """The form of a box inside a plain tensor, and the bytes from the tensor's start to the box's."""
    whole = form.disk_shape
    inside = len(start) == len(shape) == len(whole) and all(
        0 <= first <= length - count for first, count, length in zip(start, shape, whole, strict=True)
    )
    if not inside:
        raise LayoutError(f"the part {list(shape)} at {list(start)} does not lie inside the golden's {list(whole)}.")
    if shape == whole:
        return form, 0
    if not is_plain(form.layout) or form.shape != whole or form.disk_type.bits < 8 or form.pieces:
        raise LayoutError(f"a part cannot be cut from a golden of {form.describe()}. Save the golden as .npy.")
    elements = sum(first * step for first, step in zip(start, form.disk_strides, strict=True))
    part = form._replace(shape=shape, stored_shape=None, strides=form.disk_strides)
    shift = form.disk_type.byte_count(elements)
    return (part._replace(deflated=form.deflated + shift), 0) if form.deflated else (part, shift)
