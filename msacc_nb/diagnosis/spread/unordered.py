"""Rows whose order of execution nothing gives. Error among them is seen, and no op is blamed for coming first."""

import numpy as np
import pandas as pd

from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.signals import Signals, error_of, is_broken, is_unordered
from msacc_nb.diagnosis.trace import Trace
from msacc_nb.tables import OrderedBy, group_codes, has, is_among, words


def kindest_order(table: pd.DataFrame, order: np.ndarray) -> np.ndarray:
    """`order`, with each place's unordered calls sorted by the error that they receive, which excuses the most."""
    spots = np.flatnonzero(has(table, OrderedBy.UNKNOWN)[order])
    if not len(spots):
        return order
    rows = table.take(order[spots])
    errors = np.where(is_broken(rows), np.inf, np.nan_to_num(error_of(rows), posinf=np.inf))
    places, calls = group_codes(rows, "scope", "step", "rank"), group_codes(rows, "scope", "step", "rank", "op", "run")
    is_input = is_among(rows, "io", "input")
    has_inputs = np.bincount(calls, is_input) > 0
    keys = np.zeros(len(has_inputs))
    np.maximum.at(keys, calls, np.where(is_input | ~has_inputs[calls], errors, 0))
    row_of = {name: row for row, name in enumerate(zip(places.tolist(), words(rows, "tensor"), strict=True))}
    for row, names in enumerate(rows["upstream"].tolist()):
        for parent in (row_of.get((places[row], name)) for name in names):
            if parent is not None and calls[parent] != calls[row]:
                keys[calls[row]] = max(keys[calls[row]], keys[calls[parent]], errors[parent])
    kindest = order.copy()
    kindest[spots] = order[spots][np.lexsort((calls, keys[calls], places))]
    return kindest


def withhold_blame(signals: Signals, lineage: Lineage, trace: Trace, floor: np.ndarray) -> None:
    """An unordered row stays a suspect only if no other op beside it differs, so that any order would blame it."""
    unordered = is_unordered(signals.table) & signals.measured & ~lineage.is_source & ~lineage.argument
    if not unordered.any():
        return
    is_flagged = (trace.excess >= 1) | (trace.inherited >= 1) | signals.broken
    is_flagged |= unordered & (signals.error > thresholds.UNORDERED_GROWTH * floor) & (signals["mismatch_ratio"] != 0)
    is_flagged &= ~lineage.is_source | (trace.excess >= 1)
    calls = group_codes(signals.table, "scope", "step", "rank", "op", "run")
    _, firsts = np.unique(calls[is_flagged], return_index=True)
    has_rivals = np.bincount(signals.place[is_flagged][firsts], minlength=signals.size)[signals.place] > 1
    is_explained = np.zeros(signals.size, bool)
    is_explained[list(trace.texts["caveat"])] = True
    for row in np.flatnonzero(unordered & is_flagged & ~is_explained & (has_rivals | (trace.excess < 1))).tolist():
        trace.inherited[row] = np.inf
        trace.texts["error_source"].pop(row, None)
    trace.origins = [origin for origin in trace.origins if not (unordered[origin.row] and has_rivals[origin.row])]
