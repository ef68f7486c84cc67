"""Where error changes the model's answer: an output's top class, or the token that generation goes on with."""

from math import prod

import numpy as np

from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.roles import is_gradient, traits_of, weight_name
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.trace import Trace
from msacc_nb.diagnosis.values import SAMPLE, RowValues, without_masks
from msacc_nb.measuring.loading import load_pair
from msacc_nb.measuring.top_classes import describe_change, rank_agreement
from msacc_nb.tables import Cause, Clue, group_codes, is_among

_MOST_OUTPUTS = 8
_HEAD_OPS = 4  # a product, a softmax, and the casts and copies after it
_MOST_TRIED = 8
_MOST_RECALLED = 256
_FEWEST_BITS = 7
_NO_CLOSE_CALL = "that is no close call: the other scores' error is too small to explain it"


def remark_on_outputs(signals: Signals, lineage: Lineage, values: RowValues, trace: Trace) -> None:
    """Covers the last few small tensors of scores that nothing consumes. `top_k` serves any other."""
    is_last = signals.is_output & ~lineage.consumed & ~lineage.has_children & signals.differs
    is_small = ~signals.integer & ~signals.broken & (signals["elements"] > 1) & (signals["elements"] <= SAMPLE)
    for row in np.flatnonzero(is_last & is_small)[-_MOST_OUTPUTS:].tolist():
        sample = values.sample(row) if _holds_scores(signals, row) and row not in trace.clues else None
        if sample is None or np.squeeze(sample.actual).ndim > 2:
            continue
        scores = (np.squeeze(side).reshape(-1, np.squeeze(side).shape[-1]) for side in sample[:2])
        if change := describe_change(rank_agreement(*scores, k=1)):
            trace.remark(row, change)


def _holds_scores(signals: Signals, row: int) -> bool:
    """A head gives a width of its own, whereas a hidden state has that of the tensors before it."""
    if label := signals.text("label")[row]:
        return label.rpartition(".")[2] in ("logits", "scores", "probs")
    if is_gradient(signals, row) or weight_name(signals, row) or "optimizer" in traits_of(signals, row):
        return False
    shape = signals.shapes[row]
    earlier = np.flatnonzero((signals.place == signals.place[row]) & signals.is_output)
    is_like = np.array([signals.shapes[other] == shape for other in earlier[earlier <= row][-_MOST_RECALLED:]])
    if is_like.all():  # there is nothing to tell it from
        return len(is_like) == 1 and signals["elements"][row] == max(shape, default=0)
    return not is_like[:-_HEAD_OPS].any() and not (is_like[:-1] > is_like[1:]).any()


def stop_at_another_token(signals: Signals, values: RowValues, trace: Trace) -> None:
    """Once generation goes on with another token, the two runs compute different things, and no op is to blame.

    What follows counts as unchecked, unless the token was a close call.
    """
    is_later = (signals.run > 0) | (signals["step"] > np.fmin.reduce(signals["step"], initial=np.inf))
    if not is_later.any():
        return
    tensors = group_codes(signals.table, "op", "io", "slot")  # the same in every call
    is_first = tensors == tensors[np.searchsorted(signals.place, signals.place)]
    is_fed = signals.exact & (signals.run == 0) | is_among(signals.table, "label", "input_ids", "decoder_input_ids")
    is_fed = is_later & signals.differs & (is_fed | (is_first & (signals.local > thresholds.GARBAGE)))
    runs = group_codes(signals.table, "scope", "rank")
    for run in np.unique(runs[is_fed]).tolist():
        rows = np.flatnonzero(runs == run)
        fed = int(rows[is_fed[rows]][0])
        before = rows[(rows < fed) & signals.is_output[rows] & ~signals.integer[rows] & signals.differs[rows]]
        before = before[~(signals["step"][before] < signals["step"][fed] - 1)]
        # The widest tensors of a step are its scores over the vocabulary.
        tried = sorted(before.tolist(), key=lambda row: (signals.shapes[row][-1:], row), reverse=True)[:_MOST_TRIED]
        if change := next(filter(None, (_another_token(signals, values, row, fed) for row in tried)), None):
            row, clue, is_close = change
            trace.remark(row, clue, "" if is_close else _NO_CLOSE_CALL)
            after = rows[(rows >= fed) & signals.measured[rows]]
            follows = Cause.FOLLOWS_TOKEN.given(step=clue.numbers["step"])
            for later in after[signals.differs[after]].tolist():
                trace.excuse(later, trace.noted(later, follows), counts=not is_close)
            signals.restate(after.tolist(), 0, 0)


def _another_token(signals: Signals, values: RowValues, row: int, fed: int) -> tuple[int, Clue, bool] | None:
    """If these scores' top class at the last position differs, and that is what the next step was fed.

    It gives the row, the change, and whether that was a close call.
    """
    shape = signals.shapes[row]
    last = (slice(None), slice(-1, None)) if len(shape) == 3 else ()
    scores = values.read(row, lambda cells, _: load_pair(cells, window=last)) if 1 <= len(shape) <= 3 else None
    if scores is None or np.iscomplexobj(scores[0]):
        return None
    mine, theirs = (side.reshape(-1, shape[-1]) for side in scores)
    picks = rank_agreement(mine, theirs, k=1)
    picks = picks[picks["golden_class"] != picks["actual_class"]]
    if signals.exact[fed] and (ids := values.whole(fed)):
        pairs = set(zip(ids.actual.ravel().tolist(), ids.golden.ravel().tolist(), strict=True))
        picks = picks.loc[[pair in pairs for pair in zip(picks["actual_class"], picks["golden_class"], strict=True)]]
    elif prod(signals.shapes[fed][:-1]) > len(mine) or signals.broken[[row, fed]].any():
        return None
    if picks.empty:
        return None
    # Scores are often rounded to 16 bits and then widened.
    epsilon = np.fmax(signals.epsilon[row], 2.0 ** -max(signals["actual_bits"][row], _FEWEST_BITS))
    changes = picks.sort_values("margin")[["golden_class", "actual_class", "margin"]]
    is_close = all(
        margin <= _reach_of_noise(mine[sample], theirs[sample], [golden, actual], epsilon)
        for sample, golden, actual, margin in changes.itertuples()
    )
    step = signals.run[row] if signals.place[row] == signals.place[fed] else signals["step"][row]
    golden, actual, margin = changes.iloc[-1]
    clue = Cause.TOKEN_CHANGED.given(step=int(step), golden=int(golden), actual=int(actual), margin=float(margin))
    return row, clue, is_close


def _reach_of_noise(actual: np.ndarray, golden: np.ndarray, picks: list[int], epsilon: float) -> float:
    """The widest margin between two scores that their rounding, and the error that all others have, can close."""
    others = np.delete(np.subtract(*without_masks(actual, golden)), picks)
    scatter = others.std() if others.size else 0
    return float(2 * (thresholds.GROWTH * scatter + epsilon * np.abs(golden[picks]).max()))
