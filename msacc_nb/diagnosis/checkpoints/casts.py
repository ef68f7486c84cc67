"""Whether one tensor is a cast of another, element by element."""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from msacc_nb.core import dtype_of, float_limits, masks
from msacc_nb.diagnosis.checkpoints.weights import SavedWeight
from msacc_nb.measuring.loading import Block

_HALF = 0.5 + 2**-14  # a cast from float64 may round twice, by way of float32
_EXPONENT = {4: 0xFF << 23, 8: 0x7FF << 52}


def spacing(values: np.ndarray, dtype: str) -> np.ndarray:
    """The gap between the two values of that type that enclose each of these; 0 for a type that is no float.

    >>> spacing(np.array([1.5, -4.0, 0.0]), "float16").tolist() == [2**-10, 2**-8, 2**-24]
    True
    """
    if not (limits := float_limits(dtype)):
        return np.zeros_like(values)
    octave = (values.view(f"u{values.itemsize}") & _EXPONENT[values.itemsize]).view(values.dtype)
    return np.maximum(octave * limits.epsilon, limits.smallest)


def rounded(values: np.ndarray, *dtypes: str) -> np.ndarray:
    """To nearest, in each type in turn. Equal results have equal bytes."""
    for dtype in filter(float_limits, dtypes):
        step = spacing(values, dtype)
        values = np.where(np.isfinite(values) & (step > 0), np.rint(values / step) * step, values)
    return values + 0.0


def has_even_spacing(dtype: str) -> bool:
    """HiFloat8 does not: its mantissa shortens away from 1."""
    return dtype_of(dtype).decode is None


class Misses(NamedTuple):
    """How many elements of the actual are not what a cast gives."""

    nearest: int = 0
    towards_zero: int = 0
    either_way: int = 0
    """If the golden may be the cast, or both be casts of a third tensor."""
    first: tuple[tuple[int, ...], float, float] | None = None
    """The index, the actual and the golden, for one that is not the nearest."""

    def plus(self, other: Misses) -> Misses:
        first = min(filter(None, (self.first, other.first)), default=None)
        return Misses(self[0] + other[0], self[1] + other[1], self[2] + other[2], first)


def count_misses(blocks: Iterator[Block], dtype: str, golden_dtype: str) -> Misses:
    """In one dtype, every element that differs is a miss."""
    with np.errstate(all="ignore"):
        return reduce(Misses.plus, (_misses(block, dtype, golden_dtype) for block in blocks), Misses())


def _misses(block: Block, dtype: str, golden_dtype: str) -> Misses:
    start, actual, golden = block[0], block[1].ravel(), block[2].ravel()
    is_cast = dtype != golden_dtype
    gap, sizes = np.abs(actual - golden), (np.abs(actual), np.abs(golden))
    lesser, is_outward = np.minimum(*sizes), np.greater(*sizes)  # below a power of two, the steps are half as wide
    step = spacing(lesser, dtype if is_cast else "")
    rows = np.flatnonzero(~(gap <= _HALF * step) | np.isinf(gap))
    mine, theirs = actual[rows], golden[rows]
    is_same = (mine == theirs) | (np.isnan(mine) & np.isnan(theirs))
    if is_cast and len(rows):
        lowest = (-limits.largest if (limits := float_limits(name)) else -np.inf for name in (dtype, golden_dtype))
        is_same |= masks.is_cast(mine, theirs, *lowest)
    if (dtype, golden_dtype) == ("bfloat16", "float16"):  # near 0 the golden is the coarser, and both may be casts
        is_same |= gap[rows] <= _HALF * spacing(np.zeros(1), golden_dtype)
    if not len(rows := rows[~is_same]):
        return Misses(towards_zero=int(np.count_nonzero(is_outward)))
    is_cut = (gap[rows] < step[rows]) & np.isfinite(gap[rows])
    is_outward[rows[~is_cut]] = True
    is_near = (gap[rows] <= _HALF * spacing(lesser[rows], golden_dtype if is_cast else "")) & np.isfinite(gap[rows])
    index = tuple(int(a + b) for a, b in zip(start, np.unravel_index(rows[0], block[1].shape), strict=True))
    first = index, float(actual[rows[0]]), float(golden[rows[0]])
    return Misses(len(rows), int(np.count_nonzero(is_outward)), int(np.count_nonzero(~is_near)), first)


def misses_between(actual: SavedWeight, golden: SavedWeight) -> Misses:
    shares = actual.scan_against(golden, lambda blocks: count_misses(blocks, actual.dtype, golden.dtype))
    return reduce(Misses.plus, shares, Misses())


def went_through(actual: SavedWeight, golden: SavedWeight, *dtypes: str) -> bool:
    """Whether the actual is the golden, rounded to each type in turn."""

    def agree(blocks: Iterator[Block]) -> bool:
        with np.errstate(all="ignore"):
            return all(np.array_equal(a, rounded(g, *dtypes), equal_nan=True) for _, a, g in blocks)

    return all(actual.scan_against(golden, agree))
