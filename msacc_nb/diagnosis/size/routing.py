"""Tokens that rounding sent to other experts, in a dump that lacks the router's choices."""

from collections.abc import Iterator
from math import prod

import numpy as np

from msacc_nb.core import Shape
from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.roles import traits_of
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.size.growth import Growth
from msacc_nb.diagnosis.values import RowValues, Sample

MAY_BE_REROUTED = (
    "only a few tokens are off, as also when rounding sends them to other experts. "
    "If the model has experts, dump its routers' scores to settle that"
)

_MOST_CHOSEN = 8
_FEWEST_TOKENS = 8  # among fewer, some close call coincides with a real fault too often
_NARROWER = 4  # a router has far fewer scores than a token has channels


def rerouted(signals: Signals, lineage: Lineage, values: RowValues, row: int, healthy: float) -> str:
    """Words for it, if the error is within `healthy` but for tokens whose highest scores are another set."""
    shape, parents = signals.shapes[row], lineage.parents(row)
    if (signals.exact[parents] & signals.differs[parents]).any() or "attention" in traits_of(
        signals, lineage.host(row)
    ):
        return ""
    routers = [parent for parent in lineage.likely(row, parents) if _may_route(signals, parent, shape)]
    if not routers or signals.local[row] > 1 + thresholds.GARBAGE or not (output := values.whole(row)):
        return ""
    actual, golden = (np.nan_to_num(side).reshape(-1, shape[-1]) for side in output[:2])
    errors = np.nan_to_num(np.linalg.norm(actual - golden, axis=1) / np.linalg.norm(golden, axis=1))
    is_off = errors > healthy
    for router in routers if is_off.any() and actual[is_off].any(1).all() else ():
        for is_changed, is_tied in _other_choices(values.whole(router), len(errors)):
            is_moved = is_off & (is_changed | is_tied)
            is_rest_sound = np.sqrt(np.mean(errors**2 * ~is_moved)) < healthy and (
                errors[~is_moved].max(initial=0) < healthy * thresholds.LOCAL_GROWTH / thresholds.GROWTH
            )
            if is_rest_sound and is_changed.sum() <= min(2 * is_moved.sum() - 1, len(errors) / 2):
                tokens = f"{is_moved.sum():,} of {len(errors):,} tokens"
                return f"{tokens} get other experts, by close calls in {signals.text('tensor')[router]}"
    return ""


def may_be_rerouted(signals: Signals, growth: Growth, row: int) -> bool:
    """With no scores, two dumps cannot tell that from a kernel that spoils those tokens, so the row stays a suspect."""
    healthy, worst = thresholds.GROWTH * growth.floor[row], signals["worst_token_error"][row]
    is_rest_sound = signals["typical_token_error"][row] < healthy + growth.upstream[row]
    is_few = thresholds.GROWTH * signals["token_error"][row] < worst < thresholds.GARBAGE
    return bool(is_rest_sound and is_few and not signals.text("op_type")[row])


def _other_choices(scores: Sample | None, tokens: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each number of experts that a token may get: which tokens get another set, and which tie for its last."""
    if scores is None:
        return
    ranks = [np.argsort(-side.reshape(tokens, -1), 1, "stable") for side in scores[:2]]
    ordered = np.sort(scores.actual.reshape(tokens, -1))
    for count in range(1, min(_MOST_CHOSEN, ordered.shape[1] // 2) + 1):
        is_changed = (np.sort(ranks[0][:, :count]) != np.sort(ranks[1][:, :count])).any(1)
        yield is_changed, ordered[:, -count] == ordered[:, -count - 1]


def _may_route(signals: Signals, row: int, result: Shape) -> bool:
    """A few scores for each token. Keys and values, and sines and cosines, may be as narrow, but come in pairs."""
    shape = signals.shapes[row]
    is_narrow = prod(shape[:-1]) == prod(result[:-1]) >= _FEWEST_TOKENS and 2 < shape[-1] <= result[-1] / _NARROWER
    return is_narrow and not signals.integer[row] and signals.shapes[max(row - 1, 0) : row + 2].count(shape) == 1
