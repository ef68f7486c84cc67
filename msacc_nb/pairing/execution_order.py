"""The order of the actual's rows where its own files do not give it: from a graph, the golden, or times of writing."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from msacc_nb.readers.common.graph import Model
from msacc_nb.readers.common.order import in_turn, rank_correlation
from msacc_nb.readers.rules import Pair, Side
from msacc_nb.tables import OrderedBy, producer_of

_DOUBTFUL = (OrderedBy.TIMES, OrderedBy.NUMBERS, OrderedBy.UNKNOWN)
_LEAST_AGREEMENT = 0.9  # two implementations may run parallel branches in either order

_Keys = Mapping[int, float]
"""For some rows, a number that sorts them."""


def restore_order(actual: Side, golden: Side, pairs: list[Pair]) -> None:
    """Sort `actual.rows_by_place`, and say in `actual.ordered_by` what that order rests on."""
    if "ordered_by" not in actual.table:
        return
    witness = _Witnesses(actual, golden, pairs)
    for rows in actual.rows_by_place.values():
        spots = [spot for spot, row in enumerate(rows) if actual.ordered_by[row] in _DOUBTFUL]
        if not spots:
            continue
        doubtful = [rows[spot] for spot in spots]
        basis, keys = witness.best(doubtful)
        ends: dict[tuple[str, int], float] = {}
        for row, key in keys.items():
            call = actual.op[row], actual.run[row]
            ends[call] = max(key, ends.get(call, key))
        placed = {row: ends.get((actual.op[row], actual.run[row]), np.inf) for row in doubtful}
        for spot, row in zip(spots, sorted(doubtful, key=placed.__getitem__), strict=True):
            rows[spot] = row
            is_placed = placed[row] < np.inf or (keys and pairs[row].golden_row < 0)
            actual.ordered_by[row] = basis if is_placed else OrderedBy.UNKNOWN


class _Witnesses:
    def __init__(self, actual: Side, golden: Side, pairs: list[Pair]) -> None:
        self._actual, self._golden, self._pairs = actual, golden, pairs
        self._written = actual.cells("written"), golden.cells("written")
        self._graph_orders: dict[Model, dict[str, int]] = {}

    def best(self, rows: list[int]) -> tuple[str, _Keys]:
        actual, golden = self._actual, self._golden
        goldens = {row: other for row in rows if (other := self._pairs[row].golden_row) >= 0}
        by_graph = self._by_graph(actual, dict(zip(rows, rows, strict=True))) or self._by_graph(golden, goldens)
        stated = {row: other for row, other in goldens.items() if golden.ordered_by[other] not in _DOUBTFUL}
        own = {row: time for row in rows if (time := self._written[0][row]) is not None}
        theirs = {row: time for row, other in goldens.items() if (time := self._written[1][other]) is not None}
        is_own_credible = actual.ordered_by[rows[0]] == OrderedBy.TIMES
        is_theirs_credible = any(golden.ordered_by[other] == OrderedBy.TIMES for other in goldens.values())
        if 2 * len(by_graph) > len(goldens):
            return OrderedBy.GRAPH, by_graph
        if 2 * len(stated) > len(goldens):
            # Its own times also place the ops that have no golden.
            return (
                (OrderedBy.TIMES, own)
                if is_own_credible and _agreement(own, stated) == (1, 1)
                else (OrderedBy.GOLDEN, stated)
            )
        overall, stepwise = _agreement(own, theirs)
        if is_own_credible and is_theirs_credible:
            return (OrderedBy.TIMES, own) if overall >= _LEAST_AGREEMENT else (OrderedBy.UNKNOWN, {})
        # Times that a copy could have left need the other side's to bear them out.
        if is_own_credible or min(overall, stepwise) >= _LEAST_AGREEMENT:
            return OrderedBy.TIMES, own
        if is_theirs_credible:
            return OrderedBy.TIMES, theirs
        numbered = {row: row for row in rows if actual.ordered_by[row] == OrderedBy.NUMBERS}
        numbered = numbered or {
            row: other for row, other in goldens.items() if golden.ordered_by[other] == OrderedBy.NUMBERS
        }
        return OrderedBy.NUMBERS if numbered else OrderedBy.UNKNOWN, numbered

    def _by_graph(self, side: Side, rows: Mapping[int, int]) -> _Keys:
        """`rows` gives the side's own row for each actual one."""
        keys = {}
        for row, own in rows.items() if side.models else ():
            if (model := side.model(own)) and model.has_edges:
                if model not in self._graph_orders:
                    self._graph_orders[model] = _sorted_ops(model)
                if (position := self._graph_orders[model].get(side.op[own])) is not None:
                    keys[row] = position
        return keys


def _sorted_ops(model: Model) -> dict[str, int]:
    needs = {name: [producer_of(t) for t in model.producers(op)] for name, op in model.ops.items()}
    return {name: position for position, name in enumerate(in_turn((op.op for op in model.op_list), needs))}


def _agreement(first: _Keys, second: _Keys) -> tuple[float, float]:
    """Over the rows that both have: their rank correlation, and the share of neighbours that keep their order."""
    keys = [second[row] for row in sorted(first, key=first.__getitem__) if row in second]
    return rank_correlation(keys), sum(a <= b for a, b in pairwise(keys)) / max(len(keys) - 1, 1)
