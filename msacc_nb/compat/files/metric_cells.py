"""Our metrics, spelt as in msaccucmp's files."""

import numpy as np
import pandas as pd

from msacc_nb.errors import DumpError
from msacc_nb.measuring.loading import load_tensor
from msacc_nb.measuring.slabs import in_numpy_type, slab_windows
from msacc_nb.readers.msaccucmp.words import ALGORITHMS, MOMENTS, NOT_COMPUTED
from msacc_nb.tables.storage import Row, as_shape
from msacc_nb.tables.vocabulary import Status

_FLOAT16_LIMIT = np.finfo(np.float16).max


def metric_cells(table: pd.DataFrame, title: str) -> list[str]:
    """Ours cover the finite rest of a tensor with a stray NaN. Here it gets `nan`, which no threshold passes."""
    broken = table["nonfinite_mismatches"].to_numpy(float, na_value=0) > 0
    if name := ALGORITHMS[title]:
        values = table[name].to_numpy(float, na_value=np.nan)
        cells = [f"{value:.6f}" if value == value else NOT_COMPUTED for value in values.tolist()]
        spoilt = "inf" if name == "max_abs_error" else "nan"
    else:
        moments = table[list(MOMENTS)].to_numpy(float, na_value=np.nan)
        shown = np.where(np.abs(moments) < 0.001, 0.0, moments).tolist()
        cells = ["({:.3f};{:.3f}),({:.3f};{:.3f})".format(*row) if row[1] == row[1] else NOT_COMPUTED for row in shown]
        spoilt = "(nan;nan),(nan;nan)"
    for row in np.flatnonzero(broken):
        cells[row] = spoilt
    return cells


def overflow_cells(table: pd.DataFrame) -> list[str]:
    """YES for an infinity or a saturated value of any type; NO for other float16; NaN for the other types."""
    is_half = (table["dtype"] == "float16").to_numpy(bool, na_value=False)
    peak = table[["actual_min", "actual_max"]].abs().max(axis=1).to_numpy(float, copy=True)
    peak[table["actual_inf"].to_numpy(float, na_value=0) > 0] = np.inf
    is_known = (table["status"] == Status.COMPARED).to_numpy(bool, copy=True)
    is_float = table["dtype"].astype(str).str.contains("float").to_numpy(bool, na_value=False)
    for row in np.flatnonzero(is_float & ~is_known):
        peak[row] = _peak(table.iloc[row])
        is_known[row] = not np.isnan(peak[row])
    found = table["overflow"].to_numpy(bool) | (peak == np.inf) | (is_half & (peak >= _FLOAT16_LIMIT))
    return np.select([found, is_half & is_known], ["YES", "NO"], NOT_COMPUTED).tolist()


def _peak(row: Row) -> float:
    """The largest magnitude in a tensor that had no golden to be measured with; NaN if it cannot be read."""
    try:
        parts = (
            in_numpy_type(load_tensor(row, window=window)) for window in slab_windows(as_shape(row["shape"]) or ())
        )
        return max(float(np.fmax.reduce(np.abs(part), axis=None, initial=0)) for part in parts)
    except DumpError:
        return np.nan
