"""The elements of one tensor that differ most, with their coordinates."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from msacc_nb.core import Shape, masks
from msacc_nb.errors import DumpError
from msacc_nb.measuring.jobs import recipe_for
from msacc_nb.measuring.loading import job_of, pair_shape, pair_slabs
from msacc_nb.tables import Row, frame

_ZERO_GOLDEN = 2.0**-52


class Errors(NamedTuple):
    """Some elements of a pair. `position` counts in row-major order."""

    position: np.ndarray
    actual: np.ndarray
    golden: np.ndarray
    abs_error: np.ndarray
    rel_error: np.ndarray

    def worst(self, n: int, by: str) -> Errors:
        """The largest first, and of equal ones the earliest. A non-finite mismatch outranks all."""
        error = self.abs_error if by == "absolute" else np.nan_to_num(self.rel_error, nan=-1, posinf=np.inf)
        picks = np.arange(error.size)
        if error.size > n > 0:
            least = np.partition(error, -n)[-n]
            picks = np.concatenate([np.flatnonzero(error > least), np.flatnonzero(error == least)[:n]])
        picks = picks[np.lexsort((self.position[picks], -error[picks]))][:n]
        return Errors(*(column[picks] for column in self))

    def joined(self, other: Errors | None) -> Errors:
        """`other`, then these."""
        return self if other is None else Errors(*map(np.concatenate, zip(other, self, strict=True)))

    def coordinates(self, shape: Shape) -> list[tuple[int, ...]]:
        if not (shape and self.position.size):
            return [()] * self.position.size
        return list(zip(*(axis.tolist() for axis in np.unravel_index(self.position, shape)), strict=True))


def worst_elements(row: Row | pd.DataFrame, n: int = 20, by: str = "absolute") -> pd.DataFrame:
    """The elements of one compared tensor with the largest error, worst first.

    Parameters
    ----------
    row
        A row of a comparison table, such as ``table.iloc[3]``.
    n
        How many to list.
    by
        ``"absolute"`` ranks by ``|a - g|``, and ``"relative"`` by ``|a - g| / |g|``.

    Returns
    -------
    A row per element: `index` (row-major), `coordinates`, `actual`, `golden`, `abs_error` and `rel_error`.
    A NaN or infinity that the other side lacks has infinite errors, so it comes first. `rel_error` is NaN
    where the golden is 0. Integers keep every digit. A complex tensor has a last axis of two reals.

    >>> from msacc_nb import compare
    >>> table = compare({"x": [[1.0, 2.0], [3.5, 4.0]]}, {"x": [[1.0, 2.0], [3.0, 4.0]]})
    >>> worst_elements(table.iloc[0], 1)[["coordinates", "actual", "golden", "abs_error"]].values.tolist()
    [[(1, 0), 3.5, 3.0, 0.5]]
    """
    if by not in ("absolute", "relative") or n < 0:
        raise DumpError(f"`by` is 'absolute' or 'relative', and `n` is 0 or more; got {by!r} and {n}.")
    worst, start = None, 0
    for actual, golden in pair_slabs(row):
        errors = element_errors(row, actual, golden, start)
        worst, start = errors.worst(n, by).joined(worst).worst(n, by), start + errors.position.size
    assert worst is not None  # even an empty tensor has one slab
    columns = {name: getattr(worst, name) for name in Errors._fields[1:]}
    # pandas cannot sort or show float16 columns.
    columns |= {name: columns[name].astype(float) for name in ("actual", "golden") if columns[name].dtype.kind == "f"}
    return frame({"index": worst.position, "coordinates": worst.coordinates(pair_shape(row)), **columns})


def element_errors(row: Row, actual: np.ndarray, golden: np.ndarray, start: int) -> Errors:
    """Each element's errors in one slab of the row's pair, by the rules that the row's metrics follow."""
    actual, golden = (array.view(array.real.dtype) for array in (actual, golden))
    with np.errstate(all="ignore"):
        a, g = actual.astype(float), golden.astype(float)
        is_whole = actual.dtype.kind in "iu" and golden.dtype.kind in "iu"
        absolute = exact_difference(actual, golden) if is_whole else np.abs(a - g)
        relative = np.where(np.abs(g) > _ZERO_GOLDEN, absolute / np.abs(g), np.nan)
    odd = np.flatnonzero(~np.isfinite(absolute))
    absolute[odd] = relative[odd] = np.where(np.isnan(a[odd]) & np.isnan(g[odd]), 0, np.inf)
    equal = np.concatenate([np.flatnonzero(absolute == 0), odd[a[odd] == g[odd]], mask_positions(row, a, g)])
    absolute[equal] = relative[equal] = 0
    return Errors(np.arange(start, start + a.size), actual, golden, absolute, relative)


def exact_difference(actual: np.ndarray, golden: np.ndarray) -> np.ndarray:
    """In halves of 32 bits, since float64 drops the last digits of a wide integer, and int64 can wrap."""
    (a_high, a_low), (g_high, g_low) = (
        np.divmod(side if side.dtype == np.uint64 else side.astype(np.int64), 1 << 32) for side in (actual, golden)
    )
    return np.abs((a_high.astype(float) - g_high) * 2.0**32 + (a_low.astype(float) - g_low))


def mask_positions(row: Row, a: np.ndarray, g: np.ndarray) -> np.ndarray:
    """Where a mask constant meets its cast, which the metrics take as equal."""
    low = np.flatnonzero(np.minimum(a, g) <= masks.ORDINARY_ABOVE)
    with np.errstate(invalid="ignore", over="ignore"):
        return low[masks.is_cast(a[low], g[low], *recipe_for(job_of(row)).lowest)]
