"""Which part of a tensor is in view, and which two axes span the picture."""

from collections.abc import Sequence
from typing import NamedTuple

from msacc_nb.core import Shape
from msacc_nb.errors import DumpError

_CLOSE_UP = (16, 32)


class Slicing(NamedTuple):
    """A range on every axis. A cell of the picture stands for the whole range of each axis that it does not span."""

    down: int | None
    """The axis that runs down the picture. None for a vector."""
    across: int
    ranges: tuple[tuple[int, int], ...]

    @property
    def window(self) -> tuple[slice, ...]:
        return tuple(slice(*span) for span in self.ranges)

    @property
    def shape(self) -> Shape:
        return tuple(stop - start for start, stop in self.ranges)

    def around(self, coordinates: Sequence[int], shape: Shape) -> Slicing:
        """A part so small that each element has a cell, centred on these coordinates.

        >>> slicing_of((4, 100, 100)).around((2, 0, 50), (4, 100, 100)).ranges
        ((2, 3), (0, 16), (34, 66))
        """
        lengths = dict(zip((self.down, self.across), _CLOSE_UP, strict=True))
        ranges = []
        for axis, (centre, size) in enumerate(zip(coordinates, shape, strict=True)):
            length = min(lengths.get(axis, 1), size)
            start = min(max(centre - length // 2, 0), size - length)
            ranges.append((start, start + length))
        return self._replace(ranges=tuple(ranges))


def channel_axis(shape: Shape, layout: object = "") -> int:
    """The axis that most likely holds channels or features.

    >>> channel_axis((1, 64, 7, 7)), channel_axis((1, 7, 7, 64), "NHWC"), channel_axis((8, 128, 768))
    (1, 3, 2)
    """
    return 1 if len(shape) >= 4 and str(layout) not in ("NHWC", "NDHWC", "HWCN") else max(len(shape) - 1, 0)


def slicing_of(
    shape: Shape,
    axes: Sequence[int | None] | None = None,
    ranges: Sequence[Sequence[int]] = (),
    layout: object = "",
) -> Slicing:
    """Fill in and check what the user chose. By default, channels against the last other axis, over the whole tensor.

    >>> slicing_of((1, 64, 7, 7))[:2], slicing_of((8, 128, 768))[:2], slicing_of((5,))[:2]
    ((1, 3), (1, 2), (None, 0))
    """
    chosen = _default_axes(shape, layout) if axes is None else list(axes)
    valid = [axis for axis in chosen if axis is not None and -len(shape) <= axis < len(shape)]
    spanned = [axis % len(shape) for axis in valid]
    if len(chosen) != 2 or chosen[1] is None or len(set(spanned)) != 2 - chosen.count(None):
        raise DumpError(f"`axes` is two different axes of shape {list(shape)}, not {axes}.")
    spans = [(int(start), int(stop)) for start, stop in ranges] + [(0, size) for size in shape[len(ranges) :]]
    if len(spans) != len(shape) or not all(0 <= a < b <= size for (a, b), size in zip(spans, shape, strict=True)):
        raise DumpError(f"The ranges {spans} leave nothing of shape {list(shape)} to show.")
    return Slicing(spanned[0] if len(spanned) == 2 else None, spanned[-1], tuple(spans))


def _default_axes(shape: Shape, layout: object) -> list[int | None]:
    if len(shape) == 1:
        return [None, 0]
    channel = channel_axis(shape, layout)
    by_interest = sorted(range(len(shape)), key=lambda axis: (shape[axis] > 1, axis == channel, axis))
    return [*sorted(by_interest[-2:])]
