"""Judge indices, masks and checksums, whose differences have no size."""

from typing import NamedTuple

import numpy as np

from msacc_nb.diagnosis.examiner import Examiner
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.probes import ties
from msacc_nb.diagnosis.signals import Signals, is_byte
from msacc_nb.diagnosis.traits import traits_of
from msacc_nb.tables import Cause, Clue

_MOST_SIBLINGS = 3
_FLIPS_PER_ERROR = 40.0  # a ranking has many near ties, and each flip moves two places or more


class Flips(NamedTuple):
    is_explained: bool
    evidence: str | Clue
    caveat: str = ""


def judge_flips(signals: Signals, lineage: Lineage, examiner: Examiner, row: int, parents: list[int]) -> Flips:
    if signals.checksummed[row]:
        return Flips(any(signals.differs[parent] for parent in parents), Cause.CHECKSUM_DIFFERS.given())
    count, elements, most = signals["differing"][row], signals["elements"][row], signals["max_abs_error"][row]
    evidence = f"{count:,.0f} of {elements:,.0f} values differ, by up to {most:,.0f}"
    if np.isnan(count + elements + most) or signals.summarised[row]:
        evidence = f"integers differ, with a relative error of {signals.error[row]:.3g}"
    traits = traits_of(signals, row)
    is_untyped = not signals.text("op_type")[row]
    picks = "tie_breaking" in traits or "detection" in traits
    if picks and signals.is_output[row] and _is_tie(signals, examiner, row, parents):
        return Flips(True, evidence, "a tie: the indices differ, but pick equal values")
    if lineage.guessed[row] and signals.is_output[row] and is_untyped and not picks:
        parents = [parent for parent in parents[:1] if signals.exact[parent] or signals.error[parent] > 0.05]
    before = max((signals.carried[parent] for parent in parents), default=0.0)
    if any(signals.exact[parent] and signals.differs[parent] for parent in parents):
        return Flips(True, evidence)
    is_rounding = most <= 1 + before * signals.magnitude[row] * 10 and is_byte(signals.text("dtype")[row]) and not picks
    allowed = _FLIPS_PER_ERROR * before * elements + 2
    if picks:  # how many flip depends on how crowded the values are
        allowed += np.sqrt(before) * elements * 5
    return Flips(bool(before > 0 and (not count > allowed or (is_rounding and signals.magnitude[row] > 1))), evidence)


def _is_tie(signals: Signals, examiner: Examiner, row: int, parents: list[int]) -> bool:
    indices = examiner.whole(row)
    if indices is None or not indices.actual.size:
        return False
    for parent in parents[:_MOST_SIBLINGS]:
        source = examiner.whole(parent)
        if source and ties.picks_equal_values(indices.actual, indices.golden, source.actual):
            return True
    op, run = signals.text("op"), signals.run
    for other in range(max(row - _MOST_SIBLINGS, 0), min(row + _MOST_SIBLINGS + 1, signals.size)):
        is_sibling = other != row and op[other] == op[row] and run[other] == run[row] and signals.is_output[other]
        values = examiner.whole(other) if is_sibling and signals.error[other] <= 5 * signals.noise[other] else None
        if values and ties.swaps_equal_values(indices.actual, indices.golden, values.actual):
            return True
    return False
