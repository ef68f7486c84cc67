"""Tokens that rounding sent to other experts, in a dump that holds the router's scores but not its choices."""

from math import prod

import numpy as np

from msacc_nb.core import Shape
from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.roles import traits_of
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.values import RowValues

_MOST_CHOSEN = 8
_NEAREST = 4
_FEWEST_TOKENS = 8  # among fewer, some close call coincides with a real fault too often
_NARROWER = 4  # a router has far fewer scores than a token has channels


def rerouted(signals: Signals, lineage: Lineage, values: RowValues, row: int, healthy: float) -> str:
    """Words for it, if the tokens with more than `healthy` error are those whose highest scores are another set."""
    shape, parents = signals.shapes[row], lineage.parents(row)
    if (signals.exact[parents] & signals.differs[parents]).any() or "attention" in traits_of(
        signals, lineage.host(row)
    ):
        return ""
    routers = [
        parent
        for parent in parents[:_NEAREST]
        if prod(shape[:-1]) >= _FEWEST_TOKENS and _may_route(signals, parent, shape)
    ]
    if not routers or signals.local[row] > 1 + thresholds.GARBAGE or not (output := values.whole(row)):
        return ""
    actual, golden = (np.nan_to_num(side).reshape(-1, shape[-1]) for side in output[:2])
    is_off = np.linalg.norm(actual - golden, axis=1) > healthy * np.linalg.norm(golden, axis=1)
    for router in routers if is_off.any() and actual[is_off].any(1).all() else ():
        if scores := values.whole(router):
            ranks = [np.argsort(-side.reshape(len(is_off), -1), 1, "stable") for side in scores[:2]]
            ordered = np.sort(scores.actual.reshape(len(is_off), -1))
            for count in range(1, min(_MOST_CHOSEN, ranks[0].shape[1] // 2) + 1):
                is_changed = (np.sort(ranks[0][:, :count]) != np.sort(ranks[1][:, :count])).any(1)
                is_tied = ordered[:, -count] == ordered[:, -count - 1]
                if (is_changed | is_tied)[is_off].all() and is_changed.sum() <= min(
                    2 * is_off.sum() - 1, len(is_off) / 2
                ):
                    tokens = f"{is_off.sum():,} of {len(is_off):,} tokens"
                    return f"{tokens} get other experts, by close calls in {signals.text('tensor')[router]}"
    return ""


def _may_route(signals: Signals, row: int, result: Shape) -> bool:
    """A few scores for each token. Keys and values, and sines and cosines, may be as narrow, but come in pairs."""
    shape = signals.shapes[row]
    is_narrow = len(shape) > 1 and prod(shape[:-1]) == prod(result[:-1]) and 2 < shape[-1] <= result[-1] / _NARROWER
    return is_narrow and not signals.integer[row] and signals.shapes[max(row - 1, 0) : row + 2].count(shape) == 1
