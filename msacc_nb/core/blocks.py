"""Cut a tensor into boxes that are cheap to read on every side, and plan the reading of one box."""

from collections.abc import Sequence
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from msacc_nb.core.form import Shape
from msacc_nb.core.placement import LayoutError, Placement

BLOCK_ELEMENTS = 1 << 19
"""The usual box: large enough to hide Python's share, small enough to stay in cache."""
MAX_BLOCK_ELEMENTS = 1 << 21
"""A box grows up to this while its stored runs are short."""
_LONG_RUN = 1 << 14
_SHORT_RUN = 1 << 10
_READ_THROUGH = 1 << 13  # a gap of this many elements costs less to read than to skip
_MAX_PADDING = 4  # a box of mostly padding shrinks, so that its stored size stays bounded
_MAX_BUFFER = 1 << 23  # gaps are read only while the box's runs total no more than this
_KEPT_NUMBERS, _LARGEST_KEPT_PLAN, _PLAN_OVERHEAD = 1 << 20, 1 << 13, 128


class Box(NamedTuple):
    """A range on each logical axis."""

    start: Shape
    shape: Shape

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(start, start + length) for start, length in zip(self.start, self.shape, strict=True))


class Grid(NamedTuple):
    """A tensor's boxes, numbered in row-major order."""

    shape: Shape
    box_shape: Shape

    @property
    def counts(self) -> Shape:
        return tuple(-(-length // max(step, 1)) for length, step in zip(self.shape, self.box_shape, strict=True))

    def boxes(self, first: int = 0, stop: int | None = None) -> list[Box]:
        counts = self.counts
        boxes = []
        for number in range(prod(counts))[first:stop]:
            start = tuple(
                int(i) * step for i, step in zip(np.unravel_index(number, counts), self.box_shape, strict=True)
            )
            shape = tuple(min(step, n - i) for step, n, i in zip(self.box_shape, self.shape, start, strict=True))
            boxes.append(Box(start, shape))
        return boxes


def plan_grid(placements: Sequence[Placement], shape: Shape | None = None) -> Grid:
    """Boxes over `shape`, by default the whole tensor, that lie in long stored runs in all the placements."""
    shape = placements[0].shape if shape is None else shape
    padding = max(prod(placement.stored_shape) / max(prod(placement.shape), 1) for placement in placements)
    limit = max(MAX_BLOCK_ELEMENTS / max(padding / _MAX_PADDING, 1), 1)
    if prod(shape) <= min(BLOCK_ELEMENTS, limit):
        return Grid(shape, shape)
    # Doubling a box along an axis reaches a known stored distance. Whichever doubling, on whichever
    # side, reaches least far is what cuts the runs shortest, so it is taken first.
    doublings = [(axis, 1 << bit) for axis, length in enumerate(shape) for bit in range((length - 1).bit_length())]
    probes = np.zeros((len(shape), len(doublings)), np.int64)
    for column, (axis, length) in enumerate(doublings):
        probes[axis, column] = length
    origin = np.zeros_like(probes)
    reach = np.min([np.abs(placement.offsets(*probes) - placement.offsets(*origin)) for placement in placements], 0)
    box = [1] * len(shape)
    for run, (axis, length) in sorted(zip(reach.tolist(), doublings, strict=True)):
        while box[axis] <= length:
            size = prod(box)
            if 2 * size > limit or (size * padding >= BLOCK_ELEMENTS and run >= _LONG_RUN):
                return Grid(shape, tuple(box))
            box[axis] = min(2 * box[axis], shape[axis])
    return Grid(shape, tuple(box))


class ReadPlan(NamedTuple):
    """Read `run_length` elements from each of `run_starts` into one buffer, back to back.

    Element (r, c) of the box, seen as a matrix, is then at `rows[r] + columns[c]` in the buffer.
    With no rows and columns, the buffer is already the box. Elements lie together in aligned groups of `group`.
    """

    run_starts: list[int]
    run_length: int
    rows: np.ndarray | None
    columns: np.ndarray | None
    group: int = 1


class _Plans(dict[tuple[Placement, Box], ReadPlan]):
    """Small plans, up to a total size."""

    numbers = 0

    def __missing__(self, key: tuple[Placement, Box]) -> ReadPlan:
        plan = _plan(*key)
        numbers = sum(len(part) for part in (plan.run_starts, plan.rows, plan.columns) if part is not None)
        if numbers < _LARGEST_KEPT_PLAN:
            if self.numbers > _KEPT_NUMBERS:
                self.clear()
                self.numbers = 0
            self[key] = plan
            self.numbers += numbers + _PLAN_OVERHEAD
        return plan


_plans = _Plans()


def plan_read(placement: Placement, box: Box) -> ReadPlan:
    """Every index in the plan is checked to lie inside the buffer, since compiled code trusts it."""
    return _plans[placement, box]


def _plan(placement: Placement, box: Box) -> ReadPlan:
    if placement.row_major:
        runs, run_length, _ = _runs(box.start, box.shape, placement.strides, read_through=False)
        if run_length > _SHORT_RUN or len(runs) == 1:
            return ReadPlan(runs, run_length, None, None)
    rank = len(box.shape)
    ranges = [
        np.arange(start, start + length).reshape([-1 if other == axis else 1 for other in range(rank)])
        for axis, (start, length) in enumerate(zip(box.start, box.shape, strict=True))
    ]
    stored = [np.array(index, np.int64, ndmin=rank) for index in placement.locate(*ranges)]
    lows, highs = [int(index.min()) for index in stored], [int(index.max()) for index in stored]
    if len(stored) != len(placement.stored_shape) or any(
        low < 0 or high >= length for low, high, length in zip(lows, highs, placement.stored_shape, strict=True)
    ):
        raise LayoutError(f"the layout's formula points outside the stored shape {list(placement.stored_shape)}")
    extents = [high - low + 1 for low, high in zip(lows, highs, strict=True)]
    runs, run_length, steps = _runs(lows, extents, placement.strides, read_through=True)
    terms = [(index - low) * step for index, low, step in zip(stored, lows, steps, strict=True) if index.size > 1]
    rows, columns = _as_matrix(terms, box.shape)
    return ReadPlan(runs, run_length, rows, columns, _group(rows, columns))


def _group(rows: np.ndarray, columns: np.ndarray) -> int:
    """
    >>> columns = np.array([0, 1, 8, 9], "u8")
    >>> _group(np.array([0, 4], "u8"), columns), _group(np.array([0, 3], "u8"), columns)
    (2, 1)
    """
    starts = np.append(np.flatnonzero(np.diff(columns) != 1) + 1, 0)
    return gcd(8, columns.size, *(int(np.bitwise_or.reduce(part)) for part in (starts, columns[starts], rows)))


def _runs(
    start: Sequence[int], extents: Sequence[int], strides: Shape, *, read_through: bool
) -> tuple[list[int], int, list[int]]:
    """A stored box as equal runs: their starts, their length, and each axis' step in the buffer they fill."""
    steps = list(strides)
    run_length = covered = 1
    outer: list[int] = []
    for axis in sorted(range(len(strides)), key=strides.__getitem__):
        if extents[axis] == 1:
            continue
        merged = run_length + (extents[axis] - 1) * strides[axis]
        gap = strides[axis] - run_length
        buffer = merged * prod(extents) // (covered * extents[axis])
        if not outer and (gap <= 0 or (read_through and gap <= _READ_THROUGH and buffer <= _MAX_BUFFER)):
            run_length, covered = merged, covered * extents[axis]
        else:
            outer.append(axis)
    starts = [sum(index * stride for index, stride in zip(start, strides, strict=True))]
    for axis in outer:
        steps[axis] = run_length * len(starts)
        starts = [first + index * strides[axis] for index in range(extents[axis]) for first in starts]
    return starts, run_length, steps


def _as_matrix(terms: list[np.ndarray], shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Sum the terms as rows + columns, cutting between the axes where that takes the fewest numbers."""
    spans = [[axis for axis, length in enumerate(term.shape) if length > 1] for term in terms]
    cuts = [cut for cut in range(len(shape) + 1) if not any(span[0] < cut <= span[-1] for span in spans)]
    # Short rows would starve the inner loop.
    cut = min(cuts, key=lambda cut: prod(shape[:cut]) * (2 if prod(shape[cut:]) >= 24 else 6) + prod(shape[cut:]))
    rows = np.zeros(shape[:cut] + (1,) * (len(shape) - cut), np.int64)
    columns = np.zeros((1,) * cut + shape[cut:], np.int64)
    for term, span in zip(terms, spans, strict=True):
        side = rows if span[0] < cut else columns
        side += term
    return rows.ravel().view(np.uint64), columns.ravel().view(np.uint64)
