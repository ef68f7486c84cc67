"""Pick the few rows that deserve a closer look, with whole-column arithmetic only."""

from typing import NamedTuple

import numpy as np

from msacc_nb.diagnosis.allowance import Allowances
from msacc_nb.diagnosis.examiner import SAMPLE
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.signals import Signals

_SCORED_ABOVE = 1.6
_READ_ABOVE = 1.15
_CROWD_AS_GROWTH = 2.5
_ALWAYS_READ_ABOVE = 4.0
_COST_OF_OPENING = 1 << 13
_SMALL_RUN = 1 << 24
_BUDGET = 8 * SAMPLE
_BUDGET_AFTER_FAULT = 24 * SAMPLE
_MOST_READ_AFTER_FAULT = 100
_SHORT = 256
_MOST_SHORT = 12


class Shortlist(NamedTuple):
    scored: np.ndarray
    look: np.ndarray
    """How many of each row's values to sample."""
    look_after_fault: np.ndarray
    """The same, if a fault's error reaches the row."""
    is_short: np.ndarray
    """Too few values for their error's size to tell, so the op is replayed even if its inputs are sound."""


def choose(signals: Signals, lineage: Lineage, allowances: Allowances) -> Shortlist:
    rounding = allowances.rounding
    growth = np.fmax.reduce(
        [
            signals.error / np.hypot(lineage.likeliest(signals.error), rounding),
            signals.peak / (lineage.likeliest(signals.peak) + 2.5 * rounding) / 1.5,
            signals["mean_rel_error"] / (lineage.likeliest(signals["mean_rel_error"]) + rounding) / 8,
        ]
    )
    growth = np.where(signals.differs & ~np.isnan(growth), growth, 0)
    has_line = np.maximum(np.abs(signals.gain - 1), np.abs(signals.shift)) > 0.45 * signals.error + rounding
    lost = np.fmax(signals["golden_max"] - signals["actual_max"], signals["actual_min"] - signals["golden_min"])
    has_crowd = (signals["clipped"] >= 6) & (lost > 8 * rounding * signals.magnitude)
    growth = np.where(has_crowd, np.maximum(growth, _CROWD_AS_GROWTH), growth)
    is_special = signals.broken | signals.integer | signals.checksummed | lineage.argument
    # An op's dumped input is its producer's output again.
    is_copy = ~signals.is_output & lineage.has_parents & np.isclose(signals.error, allowances.upstream, 1e-6, 0)
    is_open = signals.differs & (~is_copy | is_special)
    scored = is_open & ((growth > _SCORED_ABOVE) | has_line | has_crowd | is_special)

    ranked = np.flatnonzero(is_open & ~is_special & ~signals.summarised)
    ranked = ranked[np.argsort(-growth[ranked], kind="stable")[:_MOST_READ_AFTER_FAULT]]
    cost = np.cumsum(np.fmin(signals["elements"][ranked], SAMPLE) + _COST_OF_OPENING)
    look, look_after_fault = np.zeros((2, signals.size), int)
    # A small run is over in a moment anyway, so it can afford more.
    budget = _BUDGET_AFTER_FAULT if np.nansum(signals["elements"]) < _SMALL_RUN else _BUDGET
    is_worth = (cost <= budget) & (growth[ranked] > _READ_ABOVE)
    look[ranked[is_worth | ((cost <= _BUDGET_AFTER_FAULT) & (growth[ranked] > _ALWAYS_READ_ABOVE))]] = SAMPLE
    look_after_fault[ranked] = min(_BUDGET_AFTER_FAULT // max(len(ranked), 1), SAMPLE)
    is_short = is_open & ~is_special & ~signals.summarised & signals.is_output & (signals.error > 2 * rounding)
    is_short &= (signals["elements"] >= 16) & (signals["elements"] <= _SHORT)
    is_short &= lineage.likeliest(signals["elements"]) <= SAMPLE
    short = np.flatnonzero(is_short)
    is_short[short[np.argsort(-growth[short], kind="stable")[_MOST_SHORT:]]] = False
    return Shortlist(scored | (look > 0) | is_short, look, np.maximum(look, look_after_fault), is_short)
