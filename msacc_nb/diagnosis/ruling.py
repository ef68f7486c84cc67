"""From the stored evidence to verdicts. Each row is ruled on alone, so filtering a table changes none."""

from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.diagnosis.signals import error_of, is_broken, is_unordered
from msacc_nb.errors import joined
from msacc_nb.tables import Status, Verdict, has, is_among, numbers, with_columns, words

_VERDICTS = np.array([Verdict.OK.value, Verdict.AFFECTED.value, Verdict.SUSPECT.value, Verdict.UNKNOWN.value], object)
_UNPLACED = "it differs, and with the order of execution unknown, the error may start here or be inherited"


def ruled(table: pd.DataFrame, sensitivity: float = 1, excesses: tuple[np.ndarray, np.ndarray] | None = None) -> Any:
    """Add `verdict`, `score`, `kind` and `evidence`. `excesses` replaces `excess` and `inherited_excess`."""
    excess, inherited = excesses or (numbers(table, "excess"), numbers(table, "inherited_excess"))
    error, broken = error_of(table), is_broken(table)
    caveats, remarks = words(table, "caveat"), words(table, "remark")
    is_excused = np.array(caveats, bool) & ((error > 0) | broken)
    broken &= (numbers(table, "excess") != 0) | (numbers(table, "inherited_excess") != 0)  # else a mask's constant
    is_weight = is_among(table, "op_type", "Parameter")  # which can be judged absent, or of the wrong shape
    unknown = np.isnan(excess) | ~(has(table, Status.COMPARED) | is_weight) | is_excused
    is_high, unordered = excess * sensitivity >= 1, is_unordered(table)
    # With no order, only what stood alone when the table was made can be blamed.
    may_start = ~unordered | ((numbers(table, "excess") >= 1) & (numbers(table, "inherited_excess") < 1))
    suspect = ~unknown & is_high & may_start
    affected = ~unknown & ~suspect & ((inherited * sensitivity >= 1) | broken | is_high)
    kind, evidence = np.full(len(table), "", object), np.array(remarks, object)
    if (suspect | affected | is_excused).any():
        patterns, details, sources = (words(table, name) for name in ("pattern", "pattern_evidence", "error_source"))
        before = np.fmax(numbers(table, "upstream_error"), numbers(table, "noise"))
        for row in np.flatnonzero(suspect).tolist():
            kind[row] = patterns[row] or "unknown"
            size = f"relative error {error[row]:.3g}, where inputs and rounding bring {before[row]:.2g}"
            evidence[row] = joined(details[row] or size, remarks[row])
        for row in np.flatnonzero(affected).tolist():
            cause = f"inherits its error from {sources[row]}" if sources[row] else "inherits its error from many ops"
            cause = _UNPLACED if unordered[row] else cause
            evidence[row] = joined(cause, details[row], remarks[row])
        for row in np.flatnonzero(is_excused).tolist():
            evidence[row] = caveats[row]
    score = np.where(unknown, np.nan, np.fmin(excess, numbers(table, "score_cap")))
    verdict = _VERDICTS[affected + 2 * suspect + 3 * unknown]
    return with_columns(table, {"verdict": verdict, "score": score, "kind": kind, "evidence": evidence})
