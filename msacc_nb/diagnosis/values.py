"""The values behind a row: a bounded piece of the pair, or all of it block by block."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from math import prod
from operator import sub
from typing import Any, NamedTuple, Protocol
from weakref import proxy

import numpy as np

from msacc_nb.core import Shape, masks
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.errors import DumpError
from msacc_nb.measuring.jobs import recipe_for
from msacc_nb.measuring.loading import Block, job_of, pair_shape, scan_pair

Cells = dict[str, Any]
"""A row of the table."""

SAMPLE = 1 << 16
LARGEST_LOADED = 1 << 22
"""A test that needs whole tensors skips larger ones."""

_LOADING = ("path", "offset", "dtype", "shape", "layout", "storage")
_CELLS = ("tensor", "quant_scale", "quant_offset", "quant_factors", "rtol", "atol", "masked", *_LOADING)
_KEPT = 16


class Sample(NamedTuple):
    actual: np.ndarray
    golden: np.ndarray
    start: tuple[int, ...]
    shape: Shape
    """The whole tensor's."""

    @property
    def is_whole(self) -> bool:
        return self.actual.shape == self.shape


class RowValues:
    """Each method gives None for a row whose values cannot be had. Positions that do not count are NaN."""

    def __init__(self, signals: Signals, counted: Mapping[int, np.ndarray], read_files: bool) -> None:
        names = (*_CELLS, *(f"golden_{name}" for name in _LOADING))
        self._columns = {name: signals.table[name].array for name in names if name in signals.table}
        self._signals, self._counted = signals, counted
        self._read_files = read_files and "golden_path" in signals.table
        # An op's sample is also the next few ops' input. A cycle here would keep the table's arrays alive.
        self._opened = lru_cache(_KEPT)(partial(RowValues._open, proxy(self)))
        self._kept_corner = lru_cache(_KEPT)(partial(RowValues._corner, proxy(self)))

    def with_padding(self) -> RowValues:
        return RowValues(self._signals, {}, self._read_files) if self._counted else self

    def read[Result](self, row: int, probe: Callable[[Cells, Shape], Result]) -> Result | None:
        if not self._read_files:
            return None
        try:
            return probe(*self._opened(row))
        except DumpError:
            return None

    def shape(self, row: int) -> Shape:
        return self.read(row, lambda _, shape: shape) or ()

    def sample(self, row: int, limit: int = SAMPLE) -> Sample | None:
        start = self.read(row, lambda _, shape: corner_start(shape, limit))
        return None if start is None else self.corner(row, start)

    def corner(self, row: int, start: tuple[int, ...]) -> Sample | None:
        """From `start` to the tensor's end."""
        is_small = prod(map(sub, self.shape(row), start, strict=True)) <= 2 * SAMPLE
        return self._kept_corner(row, start) if is_small else self._corner(row, start)

    def whole(self, row: int) -> Sample | None:
        return self.sample(row, LARGEST_LOADED) if self._signals["elements"][row] <= LARGEST_LOADED else None

    def _open(self, row: int) -> tuple[Cells, Shape]:
        cells = {name: column[row] for name, column in self._columns.items()} | {"counted": self._counted.get(row)}
        return cells, pair_shape(cells)

    def _corner(self, row: int, start: tuple[int, ...]) -> Sample | None:
        return self.read(row, lambda cells, shape: read_corner(cells, shape, start))


def corner_start(shape: Shape, limit: int, contiguous: bool = False) -> tuple[int, ...]:
    """The start of a window of about `limit` elements that ends where the tensor does.

    It keeps the likely channel axes whole for longest, unless it must be `contiguous`.

    >>> corner_start((8, 64, 100, 100), 64_000)
    (7, 0, 90, 0)
    """
    lengths = list(shape)
    last = len(shape) - 1
    for axis in sorted(range(len(shape)), key=lambda axis: (axis == last, axis == 1 and last > 2 and not contiguous)):
        others = prod(lengths) // max(lengths[axis], 1)
        lengths[axis] = min(lengths[axis], max(limit // max(others, 1), 1))
    return tuple(whole - length for whole, length in zip(shape, lengths, strict=True))


def read_corner(row: Cells, shape: Shape, start: tuple[int, ...]) -> Sample:
    job = job_of(row)
    pair = np.empty((2, *np.subtract(shape, start)), "f4" if recipe_for(job).narrow and not job.quant else "f8")

    def fill(blocks: Iterator[Block]) -> None:
        for at, actual, golden in blocks:
            target = tuple(slice(a - b, a - b + n) for a, b, n in zip(at, start, actual.shape, strict=True))
            pair[0, ...][target], pair[1, ...][target] = actual, golden

    scan_pair(row, fill, window=tuple(map(slice, start, shape, strict=True)))
    return Sample(pair[0, ...], pair[1, ...], start, shape)


class Scan(Protocol):
    """Applies a function to each share of some blocks."""

    def __call__[Result](self, function: Callable[[Iterator[Block]], Result], /) -> list[Result]: ...


def scan_of_piece(block: Block) -> Scan:
    return lambda function: [function(iter([block]))]


def scan_of_whole(row: Cells) -> Scan:
    """Without masks."""
    return lambda function: scan_pair(
        row, lambda blocks: function((at, *without_masks(actual, golden)) for at, actual, golden in blocks)
    )


def without_masks(actual: np.ndarray, golden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Zero both where either is not finite, or both hold a mask constant."""
    if all(side.min(initial=0) > masks.SOFT and side.max(initial=0) < np.inf for side in (actual, golden)):
        return actual, golden
    keep = np.isfinite(actual) & np.isfinite(golden) & ~masks.may_be_constants(actual, golden)
    return np.where(keep, actual, 0), np.where(keep, golden, 0)
