"""Ops whose stated type lets two healthy runs differ: random ones, and those with no result."""

import numpy as np

from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.forms.form import ErrorForm
from msacc_nb.diagnosis.roles import traits_of, traits_of_type
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.size.growth import Growth
from msacc_nb.diagnosis.size.scoring import Score
from msacc_nb.diagnosis.size.second_faults import is_passed_on
from msacc_nb.tables import Cause, is_among

_EXPECTED = {
    "random": "a random op, so the two runs draw different values. Turn it off in both to check what follows",
    "overflow_status": "a device status flag, not a result",
    "control": "a control op, with no result to judge",
}
_ENOUGH_DRAWS = 256


def has_type_that_may_differ(signals: Signals) -> np.ndarray:
    types = signals.table["op_type"].dropna().unique() if "op_type" in signals.table else ()
    may_differ = (op_type for op_type in types if not traits_of_type(op_type).isdisjoint(_EXPECTED))
    return is_among(signals.table, "op_type", *may_differ) & signals.is_output


def by_chance(signals: Signals, growth: Growth, row: int, parents: list[int]) -> Score | None:
    """None for a row that is to be judged as any other: a dropout that is off, or one that is plainly broken."""
    trait = next(iter(traits_of(signals, row) & _EXPECTED.keys()), None)
    brought = growth.upstream[row] + growth.floor[row]
    if not trait or signals.broken[row] or signals.level[row] <= thresholds.LOOK_GROWTH * brought:
        return None
    is_off = [any(is_passed_on(signals, side, row, parent) for parent in parents) for side in ("actual", "golden")]
    is_unlike = signals["elements"][row] >= _ENOUGH_DRAWS and not 0.5 < signals.norm_ratio[row] < 2
    if trait == "random" and is_off[0] != is_off[1] and not is_unlike:
        form = ErrorForm("unknown", Cause.DROPOUT_DIFFERS.given(side="golden" if is_off[0] else "actual"), 1)
        return Score(max(signals.level[row] / brought / thresholds.GROWTH, 1), form)
    if any(is_off) or (trait == "random" and is_unlike):
        return None
    return Score(0, caveat=_EXPECTED[trait], is_by_chance=True, is_result=trait == "random")
