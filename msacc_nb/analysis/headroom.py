"""`headroom`: the ops that would overflow next."""

from contextlib import suppress

import numpy as np
import pandas as pd

from msacc_nb.core import dtype_name, dtype_of, float_limits, masks
from msacc_nb.diagnosis.forms.examiner import golden_peak
from msacc_nb.diagnosis.signals import is_broken
from msacc_nb.diagnosis.verdicts import assessed
from msacc_nb.errors import DumpError
from msacc_nb.tables import Status, has, is_among, numbers, words

_KEPT = ("op", "tensor", "op_type", "scope", "step", "rank", "dtype", "verdict")


def headroom(table: pd.DataFrame, dtype: str = "float16", *, within: float = 8.0) -> pd.DataFrame:
    """List the ops whose golden values come near a dtype's limit, and would overflow next.

    Parameters
    ----------
    table
        From `compare`. To check a model before converting it, compare its golden with itself.
    dtype
        The type that the ops run in, or will.
    within
        List the outputs that reach the limit if they grow by this factor. ``float("inf")`` lists all.

    Returns
    -------
    A row for each such output, tightest first, with its `peak` (largest magnitude) and `headroom` (the limit over the
    peak; under 1 it overflows already). Mask constants are left out.

    >>> from msacc_nb import compare
    >>> golden = {"a": [1.0, 2.0], "b": [-32752.0, 5.0]}
    >>> headroom(compare(golden, golden))[["op", "headroom"]].values.tolist()
    [['b', 2.0]]
    """
    limits = float_limits(dtype_name(dtype))
    if limits is None or not within > 0:
        raise DumpError(f"Pass a float type such as 'float16' and a factor above 0, not {dtype!r} and {within!r}.")
    table = assessed(table)
    low, high = numbers(table, "golden_min"), numbers(table, "golden_max")
    if len(table) and np.isnan(numbers(table, "golden_nan")).all():
        raise DumpError("This table does not have the golden's range. Compare the dumps themselves.")
    # A mask is one round number, far below all else.
    is_mask = masks.is_constant(low) & (np.abs(high) < -low / 100)
    peak = np.fmax(np.abs(high), np.where(is_mask, 0, np.abs(low)))
    for row in np.flatnonzero(is_broken(table)):
        with suppress(DumpError):  # a stored result may have outlived its dumps
            peak[row] = np.fmax(peak[row], golden_peak(table.iloc[row]))
    is_float = np.array([dtype_of(name).kind not in ("int", "bool") for name in words(table, "golden_dtype")], bool)
    with np.errstate(divide="ignore"):
        room = limits.largest / peak
    rows = table.reindex(columns=list(_KEPT)).assign(peak=peak, headroom=room)
    chosen = is_float & (room <= within) & ~is_among(table, "io", "input") & has(table, Status.COMPARED)
    return rows[chosen].sort_values("headroom", kind="stable", ignore_index=True)
