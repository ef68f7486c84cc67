"""Judge indices, masks and checksums, whose differences have no size."""

from collections.abc import Iterator

import numpy as np

from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.forms.form import ErrorForm
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.roles import traits_of
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.size.scoring import Score
from msacc_nb.diagnosis.values import RowValues, Sample
from msacc_nb.tables import Cause

_WRONG = 1e3
_MOST_SIBLINGS = 3
_UNSETTLED = "which rounding before it may explain. Dump the scores that they were chosen by, to settle that"


def judge_flips(
    signals: Signals, lineage: Lineage, values: RowValues, row: int, parents: list[int], tainted: list[int]
) -> Score:
    if signals.checksummed[row]:
        form = ErrorForm("unknown", Cause.CHECKSUM_DIFFERS.given(), 0)
        return Score(_WRONG * (not signals.differs[parents].any()), form)
    count, elements, most = signals["differing"][row], signals["elements"][row], signals["max_abs_error"][row]
    told = f"{count:,.0f} of {elements:,.0f} values differ, by up to {most:,.0f}"
    if np.isnan(count + elements + most) or signals.summarised[row]:
        told = f"integers differ, with a relative error of {signals.error[row]:.3g}"
    traits = traits_of(signals, row)
    chooses = not traits.isdisjoint({"choosing", "tie_breaking", "detection"})
    near = lineage.likely(row, parents)

    def score(excess: float, words: str = "", caveat: str = "") -> Score:
        return Score(excess, ErrorForm("unknown", f"{told}; {words}" if words else told, 0), caveat)

    if set(near) & set(tainted) or lineage.is_copy[row]:
        return score(0)
    if _has_left_its_range(signals, row):
        return score(
            _WRONG, f"the golden's lie between {signals['golden_min'][row]:.0f} and {signals['golden_max'][row]:.0f}"
        )
    if (signals.exact[near] & signals.differs[near]).any():
        return score(0)
    if checked := _against_scores(signals, values, row, near, chooses):
        return score(*checked)
    before = signals.carried[near].max(initial=0)
    is_rounded = any(_is_rounded_from(signals, row, parent) for parent in near)
    is_code = signals.text("dtype")[row] in ("int8", "uint8") and signals.magnitude[row] > 1 and not chooses
    if is_rounded or (before and is_code and most <= 1 + 10 * before * signals.magnitude[row]):
        return score(0, "rounding before it tips them over")
    # How many choices flip depends on how crowded the scores are.
    allowed = (thresholds.FLIPS_PER_ERROR * before + 5 * np.sqrt(before) * chooses) * elements + 2
    if not before or count > allowed or (lineage.guessed[row] and not chooses and before < 0.05):
        return score(_WRONG)
    return score(0, "rounding before it tips them over") if chooses else score(0, caveat=f"{told}, {_UNSETTLED}")


def siblings(signals: Signals, row: int) -> Iterator[int]:
    """The other float outputs of the same call."""
    op, run = signals.text("op"), signals.run
    for other in range(max(row - _MOST_SIBLINGS, 0), min(row + _MOST_SIBLINGS + 1, signals.size)):
        is_same_call = op[other] == op[row] and run[other] == run[row] and signals.place[other] == signals.place[row]
        if is_same_call and signals.is_output[other] and signals.measured[other] and not signals.integer[other]:
            yield other


def _has_left_its_range(signals: Signals, row: int) -> bool:
    least, most = signals["actual_min"][row], signals["actual_max"][row]
    return bool(least < -1 < signals["golden_min"][row] or max(-least, most) > 1e3 * (signals.magnitude[row] + 1e3))


def _is_rounded_from(signals: Signals, row: int, parent: int) -> bool:
    """A cast to integers: the same values within 1, and off by no more than its input is, and 1."""
    is_same = all(abs(signals[name][row] - signals[name][parent]) <= 1 for name in ("golden_min", "golden_max"))
    is_same &= signals["elements"][row] == signals["elements"][parent] and signals.magnitude[row] > 1
    expected = signals["elements"][row] * thresholds.GROWTH * signals["mean_abs_error"][parent] + 2
    is_near = signals["max_abs_error"][row] <= np.ceil(signals["max_abs_error"][parent])
    return bool(is_same and is_near and signals["differing"][row] <= expected)


def _against_scores(
    signals: Signals, values: RowValues, row: int, parents: list[int], chooses: bool
) -> tuple[float, str] | None:
    """(excess, why), if the scores that the golden's indices were chosen by are in the dump."""
    indices = values.whole(row)
    if indices is None or not indices.actual.size:
        return None
    others = [(other, sample) for other in (*siblings(signals, row), *parents) if (sample := values.whole(other))]
    # The order within a set matters only if the op's values go with its indices, and have not moved with them.
    is_set = signals.restated[row] or not any(sample.shape == indices.shape for _, sample in others)
    for other, scores in others:
        if (other not in parents and scores.shape == indices.shape) or (loss := _loss(indices, scores, is_set)) is None:
            continue
        worst, rows, changed = loss
        # The op may also round the scores, or what it makes of them, before it compares.
        if worst > 2 * (signals["max_abs_error"][other] + signals.epsilon[other] * signals.magnitude[other]):
            return _WRONG, f"the choice is worse than the golden's by up to {worst:.3g}, beyond its scores' error"
        if not worst:
            return 0, "a tie: they pick equal values" if changed or not is_set else "the same set in another order"
        what = (
            f"{changed:,} of {rows:,} tokens get another choice, such as another expert"
            if changed
            else "the order changes"
        )
        return 0, f"{what}, where the scores lie within {worst:.2g} of each other"
    if chooses and any(_swaps_equals(indices, sample) for _, sample in others):
        return 0, "a tie: they pick equal values"
    return None


def _loss(indices: Sample, scores: Sample, is_set: bool) -> tuple[float, int, int] | None:
    """How far the golden's scores at the two sides' picks differ, the number of rows, and of those with another set.

    None unless the golden's indices pick these scores' highest or lowest values along some axis.
    """
    for axis in reversed(range(scores.golden.ndim if scores.golden.size else 0)):
        length = scores.shape[axis]
        table = np.nan_to_num(np.moveaxis(scores.golden, axis, -1).reshape(-1, length))
        if length < 2 or indices.golden.size % len(table) or indices.golden.size > table.size:
            continue
        is_aligned = indices.golden.ndim == scores.golden.ndim
        mine, theirs = (
            np.nan_to_num(np.moveaxis(side, axis, -1) if is_aligned else side).reshape(len(table), -1).astype(np.intp)
            for side in indices[:2]
        )
        if theirs.min() < 0 or theirs.max() >= length:
            continue
        picked, ranked = np.take_along_axis(table, theirs, 1), np.sort(table, 1)
        if not any(
            np.array_equal(np.sort(picked, 1), end)
            for end in (ranked[:, -picked.shape[1] :], ranked[:, : picked.shape[1]])
        ):
            continue
        counts = ranked[:, -1] > ranked[:, 0]  # padding has no scores
        mine, theirs, table, picked = mine[counts], theirs[counts], table[counts], picked[counts]
        if not (mine.size and mine.min() >= 0 and mine.max() < length and np.diff(np.sort(mine, 1), axis=1).all()):
            return (np.inf, len(table), len(table)) if mine.size else None
        changed = (np.sort(mine, 1) != np.sort(theirs, 1)).any(1).sum()
        both = np.stack([np.take_along_axis(table, mine, 1), picked])
        return float(np.ptp(np.sort(both) if is_set else both, axis=0).max()), len(table), int(changed)
    return None


def _swaps_equals(indices: Sample, picked: Sample) -> bool:
    """Whether, going by the op's output of values, indices moved only among equals, or tied for the last place."""
    if picked.shape != indices.shape or not picked.shape:
        return False
    by_value = [np.take_along_axis(side, np.lexsort((side, picked.actual)), -1) for side in indices[:2]]
    moved = by_value[0] != by_value[1]
    at_cut = np.sort(picked.actual) == picked.actual[..., -1:]
    is_rare = moved.mean() <= 0.05 or moved.sum() == 1
    return bool(np.diff(np.sort(indices.actual)).all() and is_rare and at_cut[moved].all())
