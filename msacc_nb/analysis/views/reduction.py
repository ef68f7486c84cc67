"""One pass over a tensor, in bounded memory, that keeps whatever a picture of it must not lose."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from math import isqrt, prod
from typing import NamedTuple

import numpy as np

from msacc_nb.analysis.views.slicing import Slicing
from msacc_nb.analysis.views.values import ErrorBlock, Values
from msacc_nb.measuring.elements import Errors, element_errors

CELLS = 128 * 160
"""The most cells in a picture."""
SAMPLE = 1 << 16
"""The most elements behind a histogram."""
WORST = 20
_LONGEST_SIDE = 512
_STRETCH = 256
_SHORT = 16  # NumPy starts a loop for each run along the last axis, which costs more than a run this short
_POSITION_BITS = np.uint64(32)


class Profile(NamedTuple):
    """The size of the error along one axis. Each point covers `step` indexes, and leaves out NaN and inf."""

    start: int
    step: int
    mean: np.ndarray
    worst: np.ndarray
    broken: np.ndarray
    """Where NaN or inf differs from the golden."""


@dataclass
class Reduction:
    """A tensor as a grid of cells. Each cell holds its element with the largest error, so one bad element survives.

    With no golden, the error is the value's own size.
    """

    slicing: Slicing
    steps: tuple[int, int]
    """How many indexes a cell covers, down and across."""
    actual: np.ndarray
    golden: np.ndarray | None
    error: np.ndarray
    index: np.ndarray
    """Each cell's element, as a flat index into the whole tensor."""
    profiles: list[Profile]
    sample: np.ndarray
    """Elements drawn evenly at random, or all of them: the actual values, then any golden ones."""
    broken: dict[str, int]
    """How many elements are "NaN", "inf" or "finite" where the golden is not."""
    first_broken: int | None
    worst: Errors | None
    """The elements that differ most, if any differ."""

    @property
    def is_exact(self) -> bool:
        """Whether every element has a cell of its own."""
        return self.error.size == prod(self.slicing.shape)


def reduce_values(values: Values, slicing: Slicing) -> Reduction:
    whole, *others = values.scan(slicing, lambda blocks: _Share(values, slicing, blocks))
    for other in others:
        whole.merge(other)
    cells = whole.cells
    return Reduction(
        slicing,
        cells.steps,
        cells.sides[0],
        cells.sides[1] if values.has_golden else None,
        cells.error,
        cells.index,
        whole.profiles.finished(),
        np.concatenate(whole.samples, axis=1),
        dict(zip(("NaN", "inf", "finite"), whole.broken.tolist(), strict=True)),
        min(whole.firsts, default=None),
        whole.worst,
    )


class _Share:
    """What one thread keeps of its blocks."""

    def __init__(self, values: Values, slicing: Slicing, blocks: Iterator[ErrorBlock]) -> None:
        self.cells, self.profiles, self.broken = _Cells(values, slicing), _Profiles(slicing), np.zeros(3, np.int64)
        self.samples: list[np.ndarray] = []
        self.firsts: list[int] = []
        self.worst: Errors | None = None
        sampled = SAMPLE / prod(slicing.shape)
        for block in blocks:
            self.cells.add(block)
            self.worst = _with_worst(self.worst, block, values) if values.has_golden else None
            size, random = block.error.size, np.random.default_rng(block.start)
            picks = slice(None) if sampled >= 1 else random.integers(size, size=round(size * sampled))
            self.samples.append(np.array([side.ravel()[picks] for side in block.sides], np.float64))
            where = None if np.isfinite(block.error.max()) else ~np.isfinite(block.error)
            if where is not None:
                kinds = [int(np.count_nonzero(test(block.sides[0]) & where)) for test in (np.isnan, np.isinf)]
                self.broken += [*kinds, int(np.count_nonzero(where)) - sum(kinds)]
                self.firsts.append(int(_flat_index(block, np.argmax(where), values)))
            self.profiles.add(block, where)

    def merge(self, later: _Share) -> None:
        self.cells.merge(later.cells)
        self.profiles.merge(later.profiles)
        self.samples += later.samples
        self.firsts += later.firsts
        self.broken += later.broken
        if later.worst is not None:
            self.worst = later.worst.joined(self.worst).worst(WORST, "absolute")


def _with_worst(worst: Errors | None, block: ErrorBlock, values: Values) -> Errors | None:
    """As `worst_elements`, but with no second pass: after the first blocks, hardly an element beats the list."""
    bar = worst.abs_error[-1] if worst is not None and len(worst.position) == WORST else 0
    if bar == np.inf:
        return worst
    error = block.error.ravel()
    with np.errstate(over="ignore"):
        is_candidate = ~(error <= bar)
    if np.count_nonzero(is_candidate) >= WORST * _STRETCH:
        # Each stretch's peak is another element, so the list's last is at least as large as that many peaks.
        peaks = np.maximum.reduceat(error, np.arange(0, error.size, _STRETCH))
        is_candidate &= ~(error < np.sort(np.where(np.isnan(peaks), np.inf, peaks))[-WORST])
    positions = np.flatnonzero(is_candidate)
    if not positions.size:
        return worst
    actual, golden = (side.ravel()[positions] for side in block.sides)
    found = element_errors(values.row, actual, golden, 0).worst(WORST, "absolute")
    found = found._replace(position=_flat_index(block, positions[found.position], values))
    return found.joined(worst).worst(WORST, "absolute")


def _flat_index(block: ErrorBlock, positions: np.ndarray | np.intp, values: Values) -> np.ndarray:
    inside = np.unravel_index(positions, block.error.shape)
    return np.ravel_multi_index([part + start for part, start in zip(inside, block.start, strict=True)], values.shape)


def _in_buckets(ufunc: np.ufunc, array: np.ndarray, axis: int, offset: int, step: int) -> tuple[np.ndarray, slice]:
    """Reduce runs of `step` along an axis that starts `offset` into the first run. Also say which runs they are."""
    runs = slice(offset // step, (offset + array.shape[axis] - 1) // step + 1)
    if step == 1:
        return array, runs
    edges = np.maximum(np.arange(runs.start, runs.stop) * step - offset, 0)
    if axis == array.ndim - 1 or array.shape[-1] < _SHORT:
        return ufunc.reduceat(array, edges, axis=axis), runs
    # reduceat walks an outer axis one element at a time, which is several times as slow as this.
    return np.stack([ufunc.reduce(part, axis) for part in np.split(array, edges[1:], axis)], axis), runs


def _cell_steps(rows: int, columns: int) -> tuple[int, int]:
    most_rows = min(max(isqrt(CELLS * 4 // 5), CELLS // columns), _LONGEST_SIDE)
    down = -(-rows // most_rows)
    return down, -(-columns // min(CELLS // -(-rows // down), _LONGEST_SIDE))


@cache
def _countdown(bits: int) -> np.ndarray:
    return ~np.arange(1 << bits, dtype=np.uint32)


class _Cells:
    def __init__(self, values: Values, slicing: Slicing) -> None:
        self._values, self._slicing = values, slicing
        rows, columns = 1 if slicing.down is None else slicing.shape[slicing.down], slicing.shape[slicing.across]
        self.steps = _cell_steps(rows, columns)
        grid = (-(-rows // self.steps[0]), -(-columns // self.steps[1]))
        self._rank = np.full(grid, -1, np.int64)
        self.index, self.error = np.zeros(grid, np.int64), np.zeros(grid)
        self.sides = [np.zeros(grid, dtype) for dtype in values.dtypes]

    def add(self, block: ErrorBlock) -> None:
        keys, cells = self._largest(block)
        rank = (keys >> _POSITION_BITS).astype(np.int64)
        better = rank > self._rank[cells]
        positions = (~keys[better].astype(np.uint32)).astype(np.intp)
        self._rank[cells][better] = rank[better]
        self.index[cells][better] = _flat_index(block, positions, self._values)
        for kept, side in zip((self.error, *self.sides), (block.error, *block.sides), strict=True):
            kept[cells][better] = side.ravel()[positions]

    def merge(self, later: _Cells) -> None:
        better = later._rank > self._rank
        for kept, found in zip(self._grids(), later._grids(), strict=True):
            kept[better] = found[better]

    def _grids(self) -> list[np.ndarray]:
        return [self._rank, self.index, self.error, *self.sides]

    def _largest(self, block: ErrorBlock) -> tuple[np.ndarray, tuple[slice, slice]]:
        """Each cell's largest key. A key is the error's bits and then the element's place, so max gives argmax too."""
        size, (down, across, ranges) = block.error.size, self._slicing
        with np.errstate(over="ignore", under="ignore"):
            keys = block.error.astype(np.float32, copy=False).view(np.uint32).astype(np.uint64)
        keys <<= _POSITION_BITS
        keys |= _countdown((size - 1).bit_length())[:size].reshape(keys.shape)
        others = tuple(axis for axis in range(keys.ndim) if axis not in (down, across))
        for axis in others:
            keys = keys.max(axis, keepdims=True) if keys.shape[axis] > 1 else keys
        keys = keys.squeeze(others)
        keys = keys[None] if down is None else keys.T if down > across else keys
        offsets = [0 if axis is None else block.start[axis] - ranges[axis][0] for axis in (down, across)]
        keys, rows = _in_buckets(np.maximum, keys, 0, offsets[0], self.steps[0])
        keys, columns = _in_buckets(np.maximum, keys, 1, offsets[1], self.steps[1])
        return keys, (rows, columns)


class _Profiles:
    def __init__(self, slicing: Slicing) -> None:
        self._slicing = slicing
        self._steps = [-(-length // _LONGEST_SIDE) for length in slicing.shape]
        points = [-(-length // step) for length, step in zip(slicing.shape, self._steps, strict=True)]
        self._sums, self._worst, self._broken = ([np.zeros(count) for count in points] for _ in range(3))

    def add(self, block: ErrorBlock, broken: np.ndarray | None) -> None:
        error = block.error
        if broken is not None:  # zeroing the bits has no branch, unlike np.where, and scattered NaNs defeat prediction
            error = (error.view(f"u{error.itemsize}") * ~broken).view(error.dtype)
        self._fold(np.maximum, error, block, self._worst)
        with np.errstate(over="ignore"):
            self._fold(np.add, error if error.max() < 1e30 else error.astype(np.float64), block, self._sums)
        if broken is not None:
            self._fold(np.add, broken.astype(np.float32), block, self._broken)

    def merge(self, later: _Profiles) -> None:
        for axis in range(len(self._steps)):
            self._sums[axis] += later._sums[axis]
            self._broken[axis] += later._broken[axis]
            np.maximum(self._worst[axis], later._worst[axis], out=self._worst[axis])

    def _fold(self, ufunc: np.ufunc, array: np.ndarray, block: ErrorBlock, totals: list[np.ndarray]) -> None:
        axes, longest = list(range(array.ndim)), int(np.argmax(array.shape))
        if array.size < _SHORT * array.shape[longest]:  # a long list of points or boxes: turn it on its side
            axes.append(axes.pop(longest))
            array = np.ascontiguousarray(array.transpose(axes))
        for axis in axes:
            rows, offset = array.reshape(len(array), -1), block.start[axis] - self._slicing.ranges[axis][0]
            line = ufunc.reduce(rows, 1) if rows.shape[1] > 1 else rows[:, 0]
            line, points = _in_buckets(ufunc, line, 0, offset, self._steps[axis])
            totals[axis][points] = ufunc(totals[axis][points], line)
            if array.ndim > 1:
                array = ufunc.reduce(array, 0) if len(array) > 1 else array[0]

    def finished(self) -> list[Profile]:
        profiles, shape = [], self._slicing.shape
        for axis, step in enumerate(self._steps):
            indexes = np.minimum(step, shape[axis] - np.arange(0, shape[axis], step))
            finite = indexes * (prod(shape) // shape[axis]) - self._broken[axis]
            mean, start = self._sums[axis] / np.maximum(finite, 1), self._slicing.ranges[axis][0]
            profiles.append(Profile(start, step, mean, self._worst[axis], self._broken[axis] > 0))
        return profiles
