"""Learn where each logical element is stored, from a tensor's form and its layout's formula, also for a box in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod

import numpy as np

from msacc_nb.core.form import Form, Shape, check_shape, is_regrouping, row_major_strides
from msacc_nb.core.layouts import LAYOUTS, LETTERED, Index, Layout, Locate, TilingFormula, is_plain
from msacc_nb.core.layouts import LayoutError as LayoutError

_AS_MATRIX = "a matrix"


@dataclass(frozen=True, eq=False)
class Placement:
    """`locate` maps an index into `shape` to one into `stored_shape`, whose steps in elements are `strides`."""

    shape: Shape
    stored_shape: Shape
    strides: Shape
    locate: Locate
    axes: str = ""
    """The letters of the logical axes, if known."""
    note: str = ""
    """What had to be assumed."""
    row_major: bool = False
    """The stored elements are the logical ones, in order."""
    readings: tuple[str, ...] = ()
    """If the shapes allow several that differ: their names, the one taken first."""

    def offsets(self, *index: Index) -> Index:
        """Positions in the stored elements."""
        return sum((i * step for i, step in zip(self.locate(*index), self.strides, strict=True)), 0)

    def transposed(self, axes: str) -> Placement:
        """The same elements with the lettered axes in another order."""
        order = [axes.index(letter) for letter in self.axes]
        return replace(
            self,
            shape=tuple(self.shape[self.axes.index(letter)] for letter in axes),
            locate=lambda *index: self.locate(*(index[axis] for axis in order)),
            axes=axes,
            row_major=self.row_major and axes == self.axes,
        )

    def reshaped(self, shape: Shape) -> Placement:
        """The same elements, in the same order, under another shape."""
        if shape == self.shape:
            return self
        if self.row_major or 0 in shape:
            return replace(_strided(shape), note=self.note)
        if _squeezed(shape) == _squeezed(self.shape):
            sources = iter(axis for axis, length in enumerate(shape) if length != 1)
            picks = [None if length == 1 else next(sources) for length in self.shape]
            return replace(self, shape=shape, axes="", locate=_picking(self.locate, picks))

        def locate(*index: Index) -> Sequence[Index]:
            flat = sum(i * step for i, step in zip(index, row_major_strides(shape), strict=True))
            steps = row_major_strides(self.shape)
            return self.locate(*(flat // step % length for step, length in zip(steps, self.shape, strict=True)))

        return replace(self, shape=shape, axes="", locate=locate)

    def with_lanes(self) -> Placement:
        """Each element as two halves on a new last axis: a complex number as its pair of reals."""
        return replace(
            self,
            shape=(*self.shape, 2),
            stored_shape=(*self.stored_shape, 2),
            strides=(*(2 * step for step in self.strides), 1),
            locate=lambda *index: (*self.locate(*index[:-1]), index[-1]),
            axes="",
        )


def _squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def _picking(locate: Locate, picks: Sequence[int | None]) -> Locate:
    return lambda *index: locate(*(0 if axis is None else index[axis] for axis in picks))


def _strided(shape: Shape, strides: Shape | None = None, axes: str = "") -> Placement:
    dense = row_major_strides(shape)
    strides = dense if strides is None else strides
    row_major = all(n == 1 or step == due for n, step, due in zip(shape, strides, dense, strict=True))
    return Placement(shape, shape, strides, lambda *index: index, axes, row_major=row_major)


def as_stored(form: Form) -> Form:
    """The form that reads the stored array as it is, padding included."""
    return form._replace(shape=form.disk_shape, stored_shape=None, layout="ND", axes="")


def is_defined(form: Form) -> bool:
    """Whether we know the formula of the form's layout."""
    return is_plain(form.layout) or form.layout in LAYOUTS


def place(form: Form) -> Placement:
    """Raise LayoutError if the layout is unknown, or if no reading of the shapes agrees with its formula."""
    return _place(form, LAYOUTS.get(form.layout))


def fits(form: Form) -> bool:
    """Whether `place` succeeds."""
    try:
        place(form)
    except LayoutError:
        return False
    return True


@lru_cache(maxsize=4096)
def _place(form: Form, layout: Layout | None) -> Placement:
    try:
        check_shape(form.disk_shape)
        check_shape(form.shape or ())
    except ValueError as error:
        raise LayoutError(f"{error}. The header is damaged: dump this step again.") from None
    if layout is None and is_plain(form.layout):
        return _place_plain(form)
    if layout is None:
        raise LayoutError(
            f"layout {form.layout} has no known definition, so it compares only with a dump of the same layout "
            "and stored shape. Teach it with register_layout()."
        )
    if form.shape is None:
        raise LayoutError(f"the dump gives no logical shape for this {form.layout} tensor. Pass graph= to supply it.")
    if 0 in form.shape:
        return _strided(form.shape)
    found = list(_placements(form, form.shape, layout))
    if not found and len(form.disk_shape) == 1:
        raise LayoutError(
            f"the file gives only the element count of this {form.layout} tensor. Pass graph= to supply its shape."
        )
    if not found:
        raise LayoutError(
            f"shape {list(form.shape)} cannot be stored as {form.layout} {list(form.disk_shape)}. "
            "Check that the graph and the golden belong to this dump."
        )
    return _choose(form, found)


def _place_plain(form: Form) -> Placement:
    stored = form.disk_shape
    shape = stored if form.shape is None else form.shape
    if form.strides is not None and (len(form.strides) != len(stored) or min(form.strides, default=0) < 0):
        raise LayoutError(f"strides {list(form.strides)} do not fit shape {list(stored)}. Save the tensor again.")
    letters = form.layout if form.layout in LETTERED and len(form.layout) == len(stored) else ""
    axes = form.axes if form.axes in LETTERED and len(form.axes) == len(shape) else ""
    placement = _strided(stored, form.strides, letters or axes * (shape == stored))
    if letters and sorted(axes) == sorted(letters) and (turned := placement.transposed(axes)).shape == shape:
        return turned
    # Where H·W = C, a transposed shape passes for a regrouped one too, so the letters are tried first.
    if is_regrouping(stored, shape) and (axes or _squeezed(stored) == _squeezed(shape)):
        return placement.reshaped(shape)
    for order in LETTERED:
        if letters and sorted(order) == sorted(letters) and (turned := placement.transposed(order)).shape == shape:
            return replace(turned, note=f"the logical axes were taken as {order}, which fits the stored {letters}")
    if is_regrouping(stored, shape) or (prod(stored) == prod(shape) and not letters):
        return placement.reshaped(shape)  # the header itself gives both shapes
    raise LayoutError(
        f"shape {list(shape)} cannot be stored as {form.layout} {list(stored)}. "
        "Check that the graph belongs to this dump."
    )


def _placements(form: Form, shape: Shape, layout: Layout) -> Iterator[tuple[str, Placement]]:
    """Every reading of the logical axes that reproduces the stored shape, likeliest first."""
    for reading, formula, picks, axes in _readings(form, len(shape), layout):
        try:
            tiling = formula(tuple(1 if axis is None else shape[axis] for axis in picks), form.disk_shape, form.groups)
        except ValueError, IndexError, ZeroDivisionError:  # the ranks or block sizes do not fit
            continue
        # Some writers drop or add batch axes of 1.
        spell = _squeezed if len(tiling.shape) != len(form.disk_shape) else tuple
        if spell(tiling.shape) == spell(form.disk_shape):
            split = tiling.split_shape or tiling.shape
            yield reading, Placement(shape, split, row_major_strides(split), _picking(tiling.locate, picks), axes)


def _readings(form: Form, rank: int, layout: Layout) -> Iterator[tuple[str, TilingFormula, list[int | None], str]]:
    """(description, formula, the logical axis for each of the formula's, the logical axes' letters)."""
    stated = form.axes if form.axes in LETTERED and sorted(form.axes) == sorted(layout.axes) else ""
    unnamed: list[tuple[str, TilingFormula, list[int | None], str]] = []
    if layout.unnamed:
        unnamed.append((_AS_MATRIX, layout.unnamed, list(range(rank)), ""))
        if rank == 1:
            unnamed += [("one row", layout.unnamed, [None, 0], ""), ("one column", layout.unnamed, [0, None], "")]
        elif rank == 0:
            unnamed.append(("a scalar", layout.unnamed, [None, None], ""))
    yield from unnamed if not stated else ()
    if layout.named:
        orders = [order for order in LETTERED if sorted(order) == sorted(layout.axes)]
        for order in sorted(orders, key=lambda order: order != stated):
            defaults = ("", *LETTERED[order], order)[rank : rank + 1]
            for present in dict.fromkeys((form.present_axes, *defaults, "NC")):
                if len(present) == rank and len(set(present) & set(order)) == rank:
                    picks = [present.index(letter) if letter in present else None for letter in layout.axes]
                    yield present or "a scalar", layout.named, picks, present if present == order else ""
            if order == stated:
                yield from unnamed
    elif stated:
        yield from unnamed


def _choose(form: Form, found: list[tuple[str, Placement]]) -> Placement:
    """The reading that the form names, or else the likeliest."""
    first = found[0][1]
    if form.axes in LETTERED and found[0][0] in (form.axes, form.present_axes, *LETTERED[form.axes]):
        return first
    # Two readings are the same if one step along each axis lands on the same element.
    steps = np.diag([min(1, length - 1) for length in first.shape]).astype(np.int64)
    distinct: dict[bytes, tuple[str, Placement]] = {}
    for reading, placement in found:
        distinct.setdefault(np.asarray(placement.offsets(*steps), np.int64).tobytes(), (reading, placement))
    if len(distinct) == 1:
        return first
    readings = dict(sorted(distinct.values(), key=lambda item: item[0] != form.reading))
    taken, *rivals = readings
    basis = "which agrees with the other side's values" if taken == form.reading else "the likeliest"
    note = f"{form.layout} {list(first.shape)} is ambiguous: read as {taken}, {basis}, though {rivals[0]} fits too"
    return replace(readings[taken], note=note, readings=tuple(readings))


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
