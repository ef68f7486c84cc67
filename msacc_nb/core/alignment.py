"""Bring two tensors to one logical shape, or say why they cannot be compared."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from msacc_nb.core.dtypes import dtype_of
from msacc_nb.core.form import Form, Shape, is_regrouping
from msacc_nb.core.layouts import LAYOUTS, is_plain
from msacc_nb.core.placement import LayoutError, Placement, as_stored, fits, is_defined, place
from msacc_nb.errors import joined

_RIVAL_ORDER = {"NCHW": "NHWC", "NHWC": "NCHW", "NCDHW": "NDHWC", "NDHWC": "NCDHW"}
_USUAL_TILINGS = ("NC1HWC0", "NDC1HWC0", "FRACTAL_NZ", "FRACTAL_Z")


class ShapeError(LayoutError):
    """The two logical shapes cannot agree."""


class Alignment(NamedTuple):
    """Two placements of one shape, and what was assumed to get there."""

    actual: Placement
    golden: Placement
    note: str


def align(actual: Form, golden: Form) -> Alignment:
    """Transpose if the layouts say so, reshape if axes were only merged or split, and else raise LayoutError."""
    return _align(actual, golden, LAYOUTS.get(actual.layout), LAYOUTS.get(golden.layout))


@lru_cache(maxsize=4096)
def _align(actual: Form, golden: Form, *_registered: object) -> Alignment:
    notes = [_check_types(actual, golden)]
    if _only_stored_form_is_known(actual, golden):
        notes.append(f"{actual.layout} was compared as stored, padding included: its logical form is unknown")
        actual, golden = as_stored(actual), as_stored(golden)
    actual, golden = _completed(actual, golden), _completed(golden, actual)
    first, second = place(actual), place(golden)
    notes += [first.note, second.note]
    if first.axes != second.axes and first.axes and sorted(first.axes) == sorted(second.axes):
        turned = second.transposed(first.axes)
        if turned.shape == first.shape:
            second = turned
    if first.shape != second.shape and not second.axes and first.axes in _RIVAL_ORDER:
        turned = replace(second, axes=_RIVAL_ORDER[first.axes])
        if len(second.shape) == len(first.axes) and (turned := turned.transposed(first.axes)).shape == first.shape:
            second = turned
            notes.append(f"the golden was transposed from {_RIVAL_ORDER[first.axes]} to the actual's {first.axes}")
    if first.shape != second.shape:
        hint = _tiling_hint(actual, second.shape)
        if not is_regrouping(first.shape, second.shape):
            raise ShapeError(_shape_mismatch(first, second, hint))
        notes += [f"the golden was reshaped from {list(second.shape)} to {list(first.shape)}", hint]
        second = second.reshaped(first.shape)
    return Alignment(first, second, joined(*notes))


def _check_types(actual: Form, golden: Form) -> str:
    kinds = [dtype_of(form.dtype).kind for form in (actual, golden)]
    if {actual.dtype, golden.dtype} == {"undefined", "int8"}:
        return "dtype undefined was read as int8"
    if "opaque" in kinds:
        name = (actual if kinds[0] == "opaque" else golden).dtype
        if actual.dtype != golden.dtype:
            raise LayoutError(
                f"dtype {name} has no known coding, so it compares only with a dump of the same dtype. "
                "Dump the tensor after a cast to a standard type."
            )
        return f"dtype {name} has no known coding, so its raw codes were compared"
    if kinds.count("complex") == 1:
        raise LayoutError(f"{actual.dtype} cannot be compared with {golden.dtype}. Save both sides as complex.")
    return ""


def _only_stored_form_is_known(actual: Form, golden: Form) -> bool:
    same = (actual.layout, actual.disk_shape) == (golden.layout, golden.disk_shape) and not is_plain(actual.layout)
    return same and (not is_defined(actual) or (actual.shape is None and golden.shape is None))


def _completed(form: Form, other: Form) -> Form:
    """A tiled tensor borrows the logical shape and axes that it lacks from the other side."""
    if is_plain(form.layout):
        return form
    shape = other.disk_shape if other.shape is None and is_plain(other.layout) else other.shape
    if form.shape is None:
        form = form._replace(shape=shape, stored_shape=form.disk_shape)
    if not form.axes and form.shape == shape:
        form = form._replace(axes=other.axes or (other.layout if is_plain(other.layout) else ""))
    return form


def _tiling_hint(actual: Form, shape: Shape) -> str:
    """`convert` saves a tensor as it was stored, in a file that does not say so."""
    stored = actual.disk_shape
    if actual.layout != "ND" or len(stored) < 4 or stored[-1] not in (8, 16, 32):
        return ""
    tiled = (actual._replace(layout=layout, shape=shape, stored_shape=stored) for layout in _USUAL_TILINGS)
    layout = next((form.layout for form in tiled if fits(form)), "")
    return layout and f"if the actual is still tiled as {layout}, which fits, pass graph= or the original dump"


def _shape_mismatch(actual: Placement, golden: Placement, hint: str) -> str:
    shapes = f"shapes differ: {list(actual.shape)} against the golden's {list(golden.shape)}."
    if hint:
        return f"{shapes} {hint[0].upper()}{hint[1:]}."
    if sorted(actual.shape) == sorted(golden.shape) and 0 not in actual.shape:
        return f"{shapes} They look transposed, but no layout says so: transpose one side, or pass graph=."
    return f"{shapes} Check that both runs had the same model and input."
