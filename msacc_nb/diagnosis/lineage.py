"""The measured rows whose error can reach each row, across whatever the dump left out."""

from functools import cached_property
from itertools import chain, pairwise

import numpy as np

from msacc_nb.diagnosis.roles import SOURCE_TYPES, is_gradient, weight_name
from msacc_nb.diagnosis.rounding import noise_of_type
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.tables import Basis, Edges, Status, has, is_among, split_tensor_name

WINDOW = 12
"""With no edges, an op may read any of this many earlier outputs: a residual skips over the ops between."""

_LIKELY = 3  # as attention reads a query, a key and a value
_MAX_BRIDGED = 32

Links = tuple[np.ndarray, np.ndarray]
"""Rows, and the parent of each."""


class Lineage:
    """Needs the rows of each scope, step and rank together, in execution order.

    `guessed` marks the rows whose parents come from that order, and `bridged` those with undumped ops before them.
    `is_fed` marks those that nothing in the table is known to produce, and `is_copy` those with a parent's very error.
    """

    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        table = signals.table
        listed = self._listed = _listed_links(signals)
        has_listed = np.bincount(listed[0], minlength=signals.size) > 0
        known = has(table, Edges.GRAPH, Edges.BRIDGED, Edges.INPUTS) | (
            has_listed & ~has(table, Edges.ORDER, Edges.NONE)
        )
        self.is_source = signals.is_output & (is_among(table, "op_type", *SOURCE_TYPES) | (known & ~has_listed))
        for row in np.flatnonzero(signals.differs & ~known & is_among(table, "op_type", "")).tolist():
            self.is_source[row] = signals.is_output[row] and bool(weight_name(signals, row))
        self.is_fed = self.is_source | (~signals.is_output & ~has_listed)
        self.guessed = ~known & ~self.is_source
        for row in np.flatnonzero(signals.differs & ~signals.is_output & ~has_listed).tolist():
            self.guessed[row] = not weight_name(signals, row)
        for row in np.flatnonzero(signals.differs & has(table, Edges.INPUTS)).tolist():
            self.guessed[row] = _closes_a_module(signals, row)
        self.hidden_noise, self.like_length = np.zeros(signals.size), np.full(signals.size, -1)
        self.bridged = has(table, Edges.BRIDGED)
        self.argument = ~signals.is_output & ~has_listed & (signals["elements"] == 1)
        for row in np.flatnonzero(self.argument).tolist():
            self.argument[row] = not is_gradient(signals, row)
        self.argument |= has(table, Basis.ARGUMENT)
        self.consumed = np.bincount(listed[1], minlength=signals.size) > 0
        direct = self._across_gaps(tuple(side[known[listed[0]]] for side in listed))
        for row in (np.flatnonzero(self.guessed[1:] & ~signals.measured[:-1] & signals.is_output[:-1]) + 1).tolist():
            self.hidden_noise[row] = max(self.hidden_noise[row], _rounding_of(signals, row - 1))
        twins = self._twins()
        self.guessed[twins[0][~signals.is_output[twins[0]]]] = False
        self.guessed &= ~self.argument
        rows, parents = map(np.concatenate, zip(direct, twins, *self._by_order(), strict=True))
        keep = signals.measured[rows] & ~self.argument[parents]
        by_row = np.argsort(rows[keep], kind="stable")
        self._parents = parents[keep][by_row]
        self._starts = np.searchsorted(rows[keep][by_row], np.arange(signals.size + 1))
        self.has_parents = np.diff(self._starts) > 0
        rows, parents = rows[keep], parents[keep]
        is_same = np.isclose(signals.error[rows], signals.error[parents], 1e-6, 0) & (
            signals.broken[rows] <= signals.broken[parents]
        )
        is_same &= ~(signals["elements"][rows] < signals["elements"][parents]) & signals.differs[parents]
        self.is_copy = np.bincount(rows[is_same], minlength=signals.size) > 0
        self.has_children = np.bincount(self._parents, minlength=signals.size) > 0

    def parents(self, row: int) -> list[int]:
        """Where they are guessed, the nearest comes first."""
        return self._parents[self._starts[row] : self._starts[row + 1]].tolist()

    def likely(self, row: int, among: list[int]) -> list[int]:
        """Those of these parents that the op reads or, where they are guessed, that ran just before it."""
        return among[:_LIKELY] if self.guessed[row] else among

    def unmatched_before(self, row: int) -> int | None:
        """The op with no golden that feeds the row or, if that is not known, runs just before it."""
        signals = self._signals
        feeding = self._listed[1][self._listed[0] == row].tolist() if self.bridged[row] else []
        if self.guessed[row]:
            ran = (other for other in reversed(range(max(row - WINDOW, 0), row)) if signals.is_output[other])
            feeding = [other for other in ran if signals.text("status")[other] != Status.MISSING][:1]
        return next((other for other in feeding if signals.text("status")[other] == Status.UNMATCHED), None)

    def host(self, row: int) -> int:
        """The first output of the module whose own code made this row, or the row itself."""
        signals, parents = self._signals, self.parents(row)
        if self.bridged[row] and parents:
            last = max(parents)
            call = signals.text("parent")[last] if signals.is_output[last] else _call_of(signals, last)
        elif self.guessed[row] and not signals.is_output[row]:
            call = signals.text("parent")[row]
        else:
            return row
        is_own = signals.is_output[row] and call == _call_of(signals, row)
        return row if is_own or not call else self._first_outputs.get((signals.place[row], call), row)

    @cached_property
    def _first_outputs(self) -> dict[tuple[int, str], int]:
        signals = self._signals
        rows = reversed(np.flatnonzero(signals.is_output & signals.measured).tolist())
        return {(signals.place[row], _call_of(signals, row)): row for row in rows}

    def worst(self, values: np.ndarray) -> np.ndarray:
        """For each row, the greatest of its parents' values; 0 if it has none."""
        worst = np.zeros(self._signals.size)
        worst[self.has_parents] = np.fmax.reduceat(values[self._parents], self._starts[:-1][self.has_parents])
        return np.where(np.isnan(worst), 0, worst)

    def likeliest(self, values: np.ndarray) -> np.ndarray:
        """`worst`, but where parents are guessed, the nearest one's value."""
        likeliest = self.worst(values)
        rows = np.flatnonzero(self.guessed & self.has_parents)
        likeliest[rows] = np.fmax(values[self._parents[self._starts[rows]]], 0)
        return likeliest

    def _across_gaps(self, links: tuple[np.ndarray, ...]) -> Links:
        """Replace a parent that was not measured by its own parents."""
        rows, parents = links
        measured = self._signals.measured
        whole = measured[parents] & measured[rows]
        behind: dict[int, dict[int, None]] = {}
        for row, parent in zip(rows[~whole].tolist(), parents[~whole].tolist(), strict=True):
            found = behind.setdefault(row, {})
            if len(found) < _MAX_BRIDGED:
                found |= {parent: None} if measured[parent] else behind.get(parent, {})
            if not measured[parent]:
                self.guessed[row] |= self.guessed[parent]
                self.hidden_noise[row] = max(
                    self.hidden_noise[[row, parent]].max(), _rounding_of(self._signals, parent)
                )
                self.bridged[row] |= self._signals.is_output[parent] or self.bridged[parent]
        added = np.array([(row, parent) for row, found in behind.items() for parent in found], np.intp).reshape(-1, 2)
        return np.concatenate([rows[whole], added[:, 0]]), np.concatenate([parents[whole], added[:, 1]])

    def _twins(self) -> Links:
        """Rows with the very same figures hold one tensor, as a module's output and its last op's do."""
        signals = self._signals
        loose = signals.differs & ~has(signals.table, Edges.GRAPH, Edges.BRIDGED) & ~self.argument
        if not loose.any():
            return np.zeros(0, np.intp), np.zeros(0, np.intp)
        rows = np.flatnonzero(signals.differs & np.isfinite(signals["golden_mean"]) & ~self.argument)
        # Sums differ in their last digits with the layout.
        figures = [signals.error, signals["max_abs_error"], signals["elements"], signals["golden_mean"]]
        keys = np.stack([signals.place, *figures], axis=1)[rows].astype(np.float32)
        _, first, group = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        earliest = rows[first[group.ravel()]]
        later = (earliest < rows) & loose[rows]
        return rows[later], earliest[later]

    def _by_order(self) -> list[Links]:
        signals = self._signals
        rows = np.flatnonzero(self.guessed & signals.measured)
        computed = signals.measured & signals.is_output
        pool = np.flatnonzero(computed if computed.any() else signals.measured)
        if not (len(rows) and len(pool)):
            return []
        op = np.array(signals.text("op"), object)
        run = signals.run
        positions = np.searchsorted(pool, rows)[:, None] - 1 - np.arange(WINDOW)
        parents = pool[np.maximum(positions, 0)]
        rows = np.broadcast_to(rows[:, None], parents.shape)
        call = np.cumsum(np.append(True, (op[1:] != op[:-1]) | (run[1:] != run[:-1])))
        # A decoding step starts afresh: the first op runs again, and its error is no larger than it was.
        first = pool[np.searchsorted(signals.place[pool], signals.place).clip(max=len(pool) - 1)]
        is_fresh = computed & (op == op[first]) & (signals.error <= 2 * signals.error[first])
        part = np.cumsum(is_fresh & (run > 0)) + signals.place
        keep = (positions >= 0) & (part[parents] == part[rows]) & (call[parents] != call[rows])
        return [(rows[keep], parents[keep]), self._of_like_length(pool), self._worst_so_far()]

    def _of_like_length(self, pool: np.ndarray) -> Links:
        """However far back, the last output with as many tokens: a decoder reads its encoder's."""
        shapes = self._signals.shapes
        latest: dict[tuple[int, ...], int] = {}
        for position, row in enumerate(pool.tolist()):
            if len(shapes[row]) == 3:
                key = (self._signals.place[row], *shapes[row][:-1])
                if self.guessed[row] and position - latest.get(key, position) > 2:
                    self.like_length[row] = pool[latest[key]]
                latest[key] = position
        rows = np.flatnonzero(self.like_length >= 0)
        return rows, self.like_length[rows]

    def _worst_so_far(self) -> Links:
        """An input with no known producer may come from any earlier row."""
        signals = self._signals
        links = []
        wanted = self.guessed & ~signals.is_output
        if wanted.any():
            carried, place, worst = (
                np.where(self.argument, 0, signals.level + 1e9 * signals.broken).tolist(),
                signals.place.tolist(),
                0,
            )
            for row in np.flatnonzero(signals.differs).tolist():
                same_place = place[worst] == place[row]
                if wanted[row] and same_place and worst < row and signals.differs[worst]:
                    links.append((row, worst))
                if not same_place or carried[row] > carried[worst]:
                    worst = row
        rows, parents = np.array(links, np.intp).reshape(-1, 2).T
        return rows, parents


def _call_of(signals: Signals, row: int) -> str:
    return split_tensor_name(signals.text("tensor")[row])[0]


def _closes_a_module(signals: Signals, row: int) -> bool:
    """Whether the op just before was inside this one, which then made its output from more than its inputs."""
    op = signals.text("op")
    before = next((other for other in reversed(op[max(row - WINDOW, 0) : row]) if other != op[row]), "")
    return before.startswith((f"{op[row]}.", f"{op[row]}/"))


def _rounding_of(signals: Signals, row: int) -> float:
    """What a tensor that has no golden loses to its dtype, as a quantiser's or a cast's output does."""
    return noise_of_type(signals.text("dtype")[row])


def _listed_links(signals: Signals) -> Links:
    """The `upstream` column, as rows. Names that the table lacks are dropped."""
    table = signals.table
    cells = table["upstream"].tolist() if "upstream" in table else [()] * signals.size
    cells = [cell if isinstance(cell, list | tuple | np.ndarray) else () for cell in cells]
    tensors = signals.text("tensor")
    parents: list[int] = []
    bounds = [0, *(np.flatnonzero(np.diff(signals.place)) + 1).tolist(), signals.size]
    for start, stop in pairwise(bounds):
        row_of = dict(zip(tensors[start:stop], range(start, stop), strict=True))
        parents += [row_of.get(name, -1) for name in chain.from_iterable(cells[start:stop])]
    rows = np.repeat(np.arange(signals.size), np.fromiter(map(len, cells), np.intp, len(cells)))
    found = np.array(parents, np.intp)
    keep = (found >= 0) & (found != rows)
    return rows[keep], found[keep]
