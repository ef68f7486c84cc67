"""What a dump recorded of each tensor's values, as evidence of which two tensors are one."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from math import prod

import ml_dtypes
import numpy as np

from msacc_nb.readers.rules.side import Side
from msacc_nb.tables import grouped, numbers

_WIDE_TOLERANCE, _NARROW_TOLERANCE = 2e-3, 3e-2  # float32 may hide 11-bit products
_GROSS, _HEALED = 0.2, 0.01


class RecordedFigures:
    """`table` has a row for each of the side's, and a last one of NaN, so that row -1 is like nothing."""

    def __init__(self, side: Side) -> None:
        self.side = side
        self.shape = [form.disk_shape if form.dtype else () for form in side.form]
        self.size = [prod(shape) for shape in self.shape]
        recorded = [numbers(side.table, name) for name in ("min", "max", "mean", "l2_norm")]
        self.table = np.vstack([np.column_stack([*recorded, np.array(self.size, float)]), np.full(5, np.nan)])
        is_wide = [form.dtype in ("float32", "float64") or "float" not in form.dtype for form in side.form]
        self.tolerance = np.where([*is_wide, True], _WIDE_TOLERANCE, _NARROW_TOLERANCE)
        low, high, _, norm, _ = self.table.T
        self.is_telling: list[bool] = ((low < high) & (norm > 0) & np.isfinite(norm)).tolist()
        """Any two tensors can be constant, and integers have only their extremes."""
        self.mark: list[Hashable] = [
            (size, least, most) if least <= most else None
            for size, least, most in zip(self.size, low.tolist(), high.tolist(), strict=False)
        ]
        """Follows a tensor through its own run, whatever view is taken of it."""

    @cached_property
    def coarse(self) -> list[Hashable]:
        """A key that the same tensor often has in another run, even in a narrower dtype."""
        with np.errstate(all="ignore"):
            rounded = self.table[:-1, [0, 1, 3]].astype(ml_dtypes.bfloat16).view(np.uint16).tolist()
        return [(size, *codes) for size, codes in zip(self.size, rounded, strict=True)]

    def apart(self, rows: object, other: RecordedFigures, others: object) -> np.ndarray:
        """`distance`, for rows or arrays of them that broadcast."""
        return distance(self.table[np.asarray(rows, np.intp)], other.table[np.asarray(others, np.intp)])

    def agree(self, rows: object, other: RecordedFigures, others: object) -> np.ndarray:
        """Whether rounding explains the difference."""
        mine, theirs = np.asarray(rows, np.intp), np.asarray(others, np.intp)
        tolerance = np.maximum(self.tolerance[mine], other.tolerance[theirs])
        return self.apart(mine, other, theirs) <= tolerance


def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """About the relative error that two rows of figures prove. Infinite if one has none, or another size.

    >>> distance(np.array([-1.0, 2.0, 0.0, 4.0, 8]), np.array([-1.0, 2.0, 0.0, 5.0, 8])).item()
    0.2
    """
    (low, high, mean, norm, size), (low2, high2, mean2, norm2, size2) = (np.moveaxis(x, -1, 0) for x in (first, second))
    with np.errstate(all="ignore"):
        peak = np.maximum(np.maximum(abs(low), abs(high)), np.maximum(abs(low2), abs(high2)))
        apart = np.maximum(abs(low - low2), abs(high - high2)) / peak
        apart = np.where((low == low2) & (high == high2), 0.0, apart)
        apart = np.fmax(apart, abs(norm - norm2) / np.maximum(norm, norm2))
        # Errors cancel in a mean as the values do, so it tells apart two tensors of one distribution.
        apart = np.fmax(apart, abs(mean - mean2) / (4 * (abs(mean) + norm / size)))
        return np.where((size == size2) & (apart >= 0), apart, np.inf)


def other_meanings(kinds: Sequence[Hashable], apart: Sequence[float]) -> set[Hashable]:
    """Of pairs in order of execution, the kinds that join two different things, such as a branch and its sum.

    They are far apart each time and yet, more than once, the very next pair is not. An error does not vanish so.

    >>> other_meanings("abababcb", [0.9, 0, 0.8, 0, 0.9, 0, 0.9, 0])
    {'a'}
    """
    steps = grouped(zip(kinds, zip(apart, [*apart[1:], np.inf], strict=False), strict=True))
    return {
        kind
        for kind, seen in steps.items()
        if all(_GROSS < own < np.inf for own, _ in seen) and sum(following < _HEALED for _, following in seen) > 1
    }
