"""Order only tells which rows may feed an op. Their values tell which do: an error that is added in stays in place."""

from typing import NamedTuple

import numpy as np

from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.forms.form import squares
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.values import RowValues, without_masks


class Feeders(NamedTuple):
    parents: list[int]
    shown: frozenset[int] = frozenset()
    """Those whose error is in the row's, element for element."""
    is_sum: bool = False
    """Whether the row's values hold those of its nearest parent, as no result of a product does."""


def feeders_of(signals: Signals, lineage: Lineage, values: RowValues, row: int, parents: list[int]) -> Feeders:
    """A parent stays if its error shows in the row's, or if it is a likely one that no later parent has taken in."""
    has_gap = (lineage.guessed[row] or lineage.bridged[row]) and parents and not signals.broken[row]
    has_grown = has_gap and signals.local[row] > thresholds.LOOK_GROWTH * signals.level[parents[0]]
    if not (has_grown and values.shape(row)):
        return Feeders(parents)

    def likeness(first: int, second: int) -> np.ndarray:
        """The correlation of two rows' errors, and that of their goldens."""
        is_comparable = signals["elements"][first] == signals["elements"][second]
        samples = [values.sample(at) for at in (first, second) if is_comparable]
        pairs = [without_masks(*sample[:2]) for sample in samples if sample]
        if len(pairs) < 2 or pairs[0][0].size != pairs[1][0].size:
            return np.zeros(2)
        sides = ([(actual - golden).ravel() for actual, golden in pairs], [golden.ravel() for _, golden in pairs])
        return np.abs([_correlation(*side) for side in sides])

    least = 1 / thresholds.GROWTH  # with less of it in the row's error, the rest is a fault anyway
    found = {parent: likeness(parent, row) > least for parent in parents}
    shown = frozenset(parent for parent in parents if found[parent][0])
    if lineage.guessed[row] and signals.is_output[row]:
        likely = lineage.likely(row, parents)
        free = [p for i, p in enumerate(likely) if not any(likeness(p, later)[0] > least for later in likely[:i])]
        kept = {*free, *shown, lineage.like_length[row]}
        parents = [parent for parent in parents if parent in kept]
    return Feeders(parents, shown, bool(found[parents[0]][1]))


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    first, second = (side - side.sum(dtype=float) / max(side.size, 1) for side in (first, second))
    return float(np.einsum("i,i", first, second) / np.sqrt(squares(first) * squares(second)))
