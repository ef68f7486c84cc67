"""`diagnose`: the ops where error starts, most likely first."""

import numpy as np
import pandas as pd

from msacc_nb.diagnosis.advice import next_step
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.verdicts import assessed
from msacc_nb.tables import Verdict, causes_in, group_codes, has, is_among

_KEPT = ("op", "tensor", "op_type", "scope", "step", "rank", "score", "kind", "evidence")


def diagnose(table: pd.DataFrame) -> pd.DataFrame:
    """Name the operators where error starts, most likely first, each with its cause. Reads no file.

    Parameters
    ----------
    table
        From `compare`, `judge` or `read_result`.

    Returns
    -------
    A row for each run of a suspect op, and none for a healthy run: `op`, `tensor`, `op_type`, `scope`, `step`,
    `rank`, `score`, `kind`, `evidence`, `next_step` and `rel_l2_error`.

    >>> from msacc_nb import compare
    >>> diagnose(compare({"a": [2.0, 4.0, 6.0]}, {"a": [1.0, 2.0, 3.0]})).loc[0, ["op", "kind", "evidence"]].tolist()
    ['a', 'scale', 'actual ≈ 2.00 × golden, which explains 100% of the error']
    """
    rows = suspect_rows(table)
    with np.errstate(all="ignore"):
        signals = Signals(rows)
    steps = pd.Series([next_step(signals, *row) for row in enumerate(causes_in(rows))], dtype=rows["evidence"].dtype)
    return rows.reindex(columns=list(_KEPT)).assign(next_step=steps, rel_l2_error=signals["rel_l2_error"])


def suspect_rows(table: pd.DataFrame) -> pd.DataFrame:
    """The comparison rows behind `diagnose`, in its order."""
    table = assessed(table)
    rows = table[has(table, Verdict.SUSPECT)].reset_index(drop=True)
    ties = [name for name in ("step", "order", "rank", "scope", "tensor") if name in rows]
    rows = rows.sort_values(["score", *ties], ascending=[False] + [True] * len(ties), ignore_index=True)
    call = group_codes(rows, "scope", "step", "rank", "op", "run")
    # An op is ranked by its best row, and shown by its output, whose evidence also names a differing argument.
    shown = pd.Series(is_among(rows, "io", "input")).groupby(call).idxmin().to_numpy()
    return rows.take(shown).reset_index(drop=True).assign(score=rows["score"].groupby(call).max().to_numpy())
