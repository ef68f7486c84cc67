"""`error_by_core`: where in a kernel's output the error lies, by the core that would have written it."""

import numpy as np
import pandas as pd

from msacc_nb.errors import DumpError
from msacc_nb.measuring.elements import Errors, element_errors
from msacc_nb.measuring.loading import one_row, pair_shape, pair_slabs
from msacc_nb.tables import Row

_SUMS = ("mismatches", "zeros", "error_squares", "golden_squares")


def error_by_core(row: Row | pd.DataFrame, blockdim: int | None = None, *, per_core: int | None = None) -> pd.DataFrame:
    """Split a compared tensor among the cores that shared it, and measure each part.

    Parameters
    ----------
    row
        A row of a comparison table. Its `rtol` and `atol` say what a mismatch is.
    blockdim
        The number of cores, among which the flattened tensor is split evenly. By default, the kernel case's.
    per_core
        The elements that each core takes, if the kernel's tiling is not even. The last core takes the rest.

    Returns
    -------
    A row per `core`: its flat range `start` to `stop`, `elements`, `mismatches`, `mismatch_ratio`,
    `first_mismatch`, `last_mismatch`, `max_abs_error`, `rel_l2_error`, and `zeros`: the mismatches that are
    exactly 0, as in memory that was never written.

    >>> from msacc_nb import compare
    >>> table = compare({"z": [1.0, 2.0, 3.0, 0.0]}, {"z": [1.0, 2.0, 3.0, 4.0]})
    >>> error_by_core(table, 2)[["mismatches", "zeros", "max_abs_error"]].values.tolist()
    [[0.0, 0.0, 0.0], [1.0, 1.0, 4.0]]
    """
    shape = pair_shape(row)
    row = one_row(row)
    total = int(np.prod(shape))
    starts = _starts(total, row.get("blockdim") if blockdim is None else blockdim, per_core)
    stops = np.append(starts[1:], total)
    sums = {name: np.zeros(len(starts)) for name in _SUMS}
    largest, first, last = np.zeros(len(starts)), np.full(len(starts), total), np.full(len(starts), -1)
    done = 0
    for actual, golden in pair_slabs(row):
        errors = element_errors(row, actual, golden, done)
        index, error, terms = errors.position, errors.abs_error, _terms(errors, row)
        core, done = np.searchsorted(starts, index, "right") - 1, done + index.size
        for name, values in zip(_SUMS, terms, strict=True):
            sums[name] += np.bincount(core, values, len(starts))
        wrong = terms[0]
        np.maximum.at(largest, core, error)
        np.minimum.at(first, core[wrong], index[wrong])
        np.maximum.at(last, core[wrong], index[wrong])
    with np.errstate(all="ignore"):
        relative = np.where(sums["error_squares"] > 0, np.sqrt(sums["error_squares"] / sums["golden_squares"]), 0)
    return pd.DataFrame(
        {
            "core": np.arange(len(starts)),
            "start": starts,
            "stop": stops,
            "elements": stops - starts,
            "mismatches": sums["mismatches"].astype(np.int64),
            "mismatch_ratio": sums["mismatches"] / np.maximum(stops - starts, 1),
            "first_mismatch": pd.arrays.IntegerArray(first, last < 0),
            "last_mismatch": pd.arrays.IntegerArray(last, last < 0),
            "max_abs_error": largest,
            "rel_l2_error": relative,
            "zeros": sums["zeros"].astype(np.int64),
        }
    )


def _starts(total: int, blockdim: int | None, per_core: int | None) -> np.ndarray:
    if blockdim is None or pd.isna(blockdim):
        raise DumpError("This row does not come from a kernel case. Pass blockdim=, the number of cores.")
    if blockdim < 1 or (per_core is not None and per_core < 1):
        raise DumpError(f"blockdim and per_core must be 1 or more, not {blockdim} and {per_core}.")
    cores = max(min(int(blockdim), -(-total // (per_core or 1))), 1)  # a core with no element gets no row
    return np.arange(cores) * per_core if per_core else np.arange(cores) * total // cores


def _terms(errors: Errors, row: Row) -> tuple[np.ndarray, ...]:
    """What each element adds to each of _SUMS."""
    rtol, atol = np.nan_to_num(np.array([row.get("rtol"), row.get("atol")], float))
    error = errors.abs_error
    with np.errstate(all="ignore"):
        actual, golden = errors.actual.astype(float), errors.golden.astype(float)
        is_mask = (error == 0) & (actual != golden)
        counts = np.isfinite(actual) & np.isfinite(golden) & ~is_mask
        size = np.where(counts, abs(golden), 0)
        wrong = error > atol + rtol * size
        return wrong, wrong & (actual == 0), np.where(counts, error, 0) ** 2, size**2
