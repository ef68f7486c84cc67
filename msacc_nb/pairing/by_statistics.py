"""Dumps without values whose names differ: pair their ops by order, shape and statistics.

Statistics cannot pair a broken tensor. So the pairs that agree give patterns of names, and the patterns do the pairing.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from msacc_nb.readers.common.places import Place
from msacc_nb.readers.rules import Candidates, Pair, Rule, Side, View
from msacc_nb.readers.rules.alignment import Aligner, Match, longest_chain
from msacc_nb.readers.rules.figures import RecordedFigures, other_meanings
from msacc_nb.tables import grouped

_LEAST_AGREEING = 3
_LEAST_DENSITY = 0.4
"""The share of ops that agree where two runs are of one model. Chance gives far less."""
_MAJORITY = 0.6
_NEAR, _BEYOND_CHANCE = 6, 1e-4
_SAMPLE = 32
_NUMBER = re.compile("[0-9]+")

_AGREEING = "by order, shape and statistics"
_BY_PATTERN = "as others of its name were by their statistics"
_BY_WEIGHT = "by order, shape and the statistics of an input"
_BY_ORDER = "by order and shape, next to ops whose statistics agree"


class ByStatistics(Rule):
    """The last rule, so it hears only of the rows that no name has placed."""

    def applies(self) -> bool:
        self._pools: dict[Place, Candidates] = {}
        sides = self.actual, self.golden
        return all("l2_norm" in side.table for side in sides) and not all(any(side.texts("path")) for side in sides)

    def propose(self, row: int, candidates: Candidates) -> Pair | None:
        if self.actual.io[row] == "output":
            self._pools.setdefault(self.actual.place[row], candidates)
        return None

    def views(self, pairs: list[Pair]) -> Iterator[Pair]:
        for place, candidates in self._pools.items():
            mine, theirs = self._free_ops([pairs[row] for row in self.actual.rows_by_place[place]], candidates)
            if min(len(mine), len(theirs)) >= _LEAST_AGREEING and not candidates.rival_scopes:
                yield from _Likeness(_Ops(self._figures[0], mine), _Ops(self._figures[1], theirs)).pairs()

    def _free_ops(self, pairs: list[Pair], candidates: Candidates) -> tuple[list[list[int]], list[list[int]]]:
        """The rows of each op that is not paired. An input may only follow its producer, so results decide that."""
        mine, theirs = _ops(self.actual, (pair.row for pair in pairs)), _ops(self.golden, candidates.rows)
        results, golden_results = _results(self.actual, mine), _results(self.golden, theirs)
        settled, claimed = set(), set()
        for pair in pairs:
            is_output = self.actual.io[pair.row] == "output"
            is_own = pair.row in results and (is_output or self.golden.io[pair.golden_row] == "input")
            if is_own and pair.golden and (is_output or pair.golden_row in golden_results):
                settled.add(pair.row)
                claimed.add(pair.golden_row)
            if pair.rivals is not None or pair.row in self.actual.wanted.fixed or self.actual.no_origin[pair.row]:
                settled.add(pair.row)
                claimed.update(pair.rivals or ())
        claimed &= golden_results
        return [op for op in mine if settled.isdisjoint(op)], [op for op in theirs if claimed.isdisjoint(op)]

    @cached_property
    def _figures(self) -> tuple[RecordedFigures, RecordedFigures]:
        return RecordedFigures(self.actual), RecordedFigures(self.golden)


def _ops(side: Side, rows: Iterable[int]) -> list[list[int]]:
    return list(grouped(((side.op[row], side.run[row]), row) for row in rows).values())


def _results(side: Side, ops: list[list[int]]) -> set[int]:
    """Each op's outputs, or its inputs if it has none."""
    return {row for op in ops for row in [row for row in op if side.io[row] == "output"] or op}


class _Name(NamedTuple):
    pattern: str
    """The name without its layer's number or, if no other op's is then the same, without any."""
    turn: int
    """Among the ops of that pattern."""


class _Ops:
    def __init__(self, figures: RecordedFigures, ops: list[list[int]]) -> None:
        self.figures, side = figures, figures.side
        self.inputs, self.outputs = (
            [[row for row in op if (side.io[row] == "output") == is_output] for op in ops]
            for is_output in (False, True)
        )
        self.counts: Counter[str] = Counter()
        self.names = []
        by_layer = [_NUMBER.sub("#", side.op[op[0]], count=1) for op in ops]  # `fc1` is not `fc2`
        layers = Counter(by_layer)
        for name in by_layer:
            pattern = name if layers[name] > 1 else _NUMBER.sub("#", name)
            self.names.append(_Name(pattern, self.counts[pattern]))
            self.counts[pattern] += 1
        self.by_pattern = grouped((name.pattern, index) for index, name in enumerate(self.names))
        uses = Counter(figures.mark[row] for rows in self.inputs for row in rows)
        probes = []
        for inputs, outputs in zip(self.inputs, self.outputs, strict=True):
            first, *others = [row for row in inputs if figures.is_telling[row]] or [-1]
            own = [row for row in others if uses[figures.mark[row]] <= 2]  # not a table that every layer takes
            probes.append([(outputs or inputs)[0], first, own[-1] if own else -1])
        self.probes = np.array(probes)
        """Each op's result, its first input, and its last, which is often a weight. -1 stands for none."""
        self.is_telling = np.array(figures.is_telling)[self.probes]
        self.shapes = [_squeezed(figures.shape[row]) for row, _, _ in probes]

    def landmarks(self, index: int) -> Iterator[Hashable]:
        return (self.figures.coarse[row] for row in self.probes[index, ::2].tolist() if self.figures.is_telling[row])


def _squeezed(shape: tuple[int, ...]) -> tuple[int, int]:
    """[tokens, hidden] and [batch, tokens, hidden] are one shape here."""
    return int(np.prod(shape)), next((length for length in reversed(shape) if length != 1), 1)


class _Likeness:
    def __init__(self, mine: _Ops, theirs: _Ops) -> None:
        self._mine, self._theirs = mine, theirs
        self._shapes = np.array(mine.shapes), np.array(theirs.shapes)
        self._golden: dict[int, int] = {}
        self._taken: set[int] = set()
        self._rules: dict[int, str] = {}

    def pairs(self) -> Iterator[Pair]:
        aligner = Aligner(self._scores, (self._mine.landmarks, self._theirs.landmarks))
        votes = self._dense_start(
            aligner.align(range(len(self._mine.names)), range(len(self._theirs.names)), may_stop=True)
        )
        if not votes:
            return
        self._join(self._by_patterns(votes), _BY_PATTERN)
        self._join(self._in_step(votes), _BY_WEIGHT)
        self._join(self._in_gaps(), _BY_ORDER)
        self._drop_other_meanings()
        yield from self._tensors()

    def _join(self, matches: Iterable[Match], rule: str) -> None:
        for op, other in list(matches):
            if op not in self._golden and other not in self._taken:
                self._golden[op], self._rules[op] = other, _AGREEING if self._agree(op, other)[0] else rule
                self._taken.add(other)

    def _agree(self, ops: object, others: object) -> np.ndarray:
        """For each probe."""
        mine, theirs, ops, others = self._mine, self._theirs, np.asarray(ops, np.intp), np.asarray(others, np.intp)
        return mine.figures.agree(mine.probes[ops], theirs.figures, theirs.probes[others]) & mine.is_telling[ops]

    def _apart(self, ops: object, others: object) -> np.ndarray:
        mine, theirs, ops, others = self._mine, self._theirs, np.asarray(ops, np.intp), np.asarray(others, np.intp)
        return mine.figures.apart(mine.probes[ops], theirs.figures, theirs.probes[others])

    def _scores(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """An op may pair if its result agrees or, behind a fault, its weight."""
        scores = np.full((len(first), len(second)), -np.inf)
        here, there = np.nonzero((self._shapes[0][first, None] == self._shapes[1][second]).all(axis=2))
        ops, others = first[here], second[there]
        agree = self._agree(ops, others)
        worth = 2 + (agree * -np.log10(self._apart(ops, others).clip(1e-5, 1))).sum(axis=1)
        scores[here, there] = np.where(agree[:, 0] | agree[:, 2], worth, -np.inf)
        return scores

    @staticmethod
    def _dense_start(matches: list[Match]) -> list[Match]:
        """Behind a fault, the few that agree do so by chance."""
        counts = (count for count, match in enumerate(matches, 1) if count >= _LEAST_DENSITY * (min(match) + 1))
        count = max(counts, default=0)
        return matches[:count] if count >= _LEAST_AGREEING else []

    def _by_patterns(self, votes: list[Match]) -> Iterator[Match]:
        """Where the ops of one pattern agree, turn by turn, with those of another, so do the rest."""
        mine, theirs = self._mine, self._theirs
        ballots = grouped((mine.names[op].pattern, (mine.names[op].turn, theirs.names[other])) for op, other in votes)
        for pattern, names in sorted(ballots.items(), key=lambda ballot: -len(ballot[1])):
            (other, shift), count = Counter((name.pattern, name.turn - turn) for turn, name in names).most_common(1)[0]
            is_whole = mine.counts[pattern] == theirs.counts[other] > 1 and not shift
            span = max(turn for turn, name in names if name.pattern == other) + 1
            if is_whole and count >= _MAJORITY * len(names) and 2 * count >= span:
                ops = list(zip(mine.by_pattern[pattern], theirs.by_pattern[other], strict=True))
                # With an op more early on and one less later, the counts are equal and the turns are not.
                shifted = sum(name.pattern == other and name.turn != turn for turn, name in names)
                is_mixed = len({mine.shapes[op] for op, _ in ops}) > 1
                has_misfit = is_mixed and any(mine.shapes[op] != theirs.shapes[twin] for op, twin in ops)
                if shifted < _LEAST_AGREEING and not has_misfit:
                    yield from ops

    def _in_step(self, votes: list[Match]) -> Iterator[Match]:
        """With no pattern behind it, a vote must keep near the last one, or agree better than chance does."""
        last = (-1, -1)
        for op, other in votes:
            is_near = max(op - last[0], other - last[1]) <= _NEAR
            if is_near or min(self._apart(op, other)[::2]) < _BEYOND_CHANCE:
                last = op, other
                yield last

    def _in_gaps(self) -> Iterator[Match]:
        """Between two pairs: all in turn if the shapes are the same, or else the one op that has the same input."""
        mine, theirs = self._mine, self._theirs
        end = len(mine.names), len(theirs.names)
        for start, stop in pairwise([(-1, -1), *longest_chain(self._golden.items()), end]):
            ops = [op for op in range(start[0] + 1, stop[0]) if op not in self._golden]
            others = [other for other in range(start[1] + 1, stop[1]) if other not in self._taken]
            if not (ops and others):
                continue
            if [mine.shapes[op] for op in ops] == [theirs.shapes[other] for other in others]:
                yield from zip(ops, others, strict=True)
                continue
            ops, others = ops[:_SAMPLE], others[:_SAMPLE]
            fits = self._agree(np.array(ops)[:, None], others)[..., 1]
            fits &= (self._shapes[0][ops, None] == self._shapes[1][others]).all(axis=2)
            fits &= (fits.sum(axis=0) == 1) & (fits.sum(axis=1, keepdims=True) == 1)
            yield from ((ops[here], others[there]) for here, there in np.argwhere(fits).tolist())

    def _drop_other_meanings(self) -> None:
        ops = sorted(self._golden)
        patterns = [self._mine.names[op].pattern for op in ops]
        dropped = other_meanings(patterns, self._apart(ops, [self._golden[op] for op in ops])[:, 0].tolist())
        self._golden = {op: self._golden[op] for op, name in zip(ops, patterns, strict=True) if name not in dropped}

    def _tensors(self) -> Iterator[Pair]:
        """Each op's first result, and those of its other slots that are seen to agree in some op of its pattern."""
        mine, theirs = self._mine, self._theirs
        kinds = grouped(
            ((mine.names[op].pattern, theirs.names[other].pattern), (op, other)) for op, other in self._golden.items()
        )
        for ops in kinds.values():
            for rows, others in ((mine.inputs, theirs.inputs), (mine.outputs, theirs.outputs)):
                slots = self._agreeing_slots([(rows[op], others[other]) for op, other in ops[:_SAMPLE]])
                for op, other in ops:
                    for row, twin in self._twins(rows[op], others[other], slots, rows is mine.outputs):
                        name = theirs.figures.side.tensor[twin]
                        yield Pair(View(row), View(twin), name, f"paired with {name} {self._rules[op]}")

    def _agreeing_slots(self, lists: list[tuple[list[int], list[int]]]) -> dict[int, int]:
        mine, theirs = self._mine.figures, self._theirs.figures
        couples = [(row, other) for rows, others in lists for row in rows[:_SAMPLE] for other in others[:_SAMPLE]]
        agree = mine.agree([row for row, _ in couples], theirs, [other for _, other in couples]).tolist()
        votes = Counter(
            (mine.side.slot[row], theirs.side.slot[other])
            for (row, other), is_alike in zip(couples, agree, strict=True)
            if is_alike and _squeezed(mine.shape[row]) == _squeezed(theirs.shape[other])
        )
        slots: dict[int, int] = {}
        for slot, other in sorted(votes, key=lambda couple: (-votes[couple], couple[0] != couple[1])):
            if slot not in slots and other not in slots.values():
                slots[slot] = other
        return slots

    def _twins(self, rows: list[int], others: list[int], slots: dict[int, int], are_outputs: bool) -> Iterator[Match]:
        mine, theirs = self._mine.figures, self._theirs.figures
        offered = {theirs.side.slot[other]: other for other in others}
        is_alike = [_squeezed(mine.shape[row]) for row in rows] == [_squeezed(theirs.shape[other]) for other in others]
        for place, row in enumerate(rows):
            if (slot := slots.get(mine.side.slot[row])) in offered:
                yield row, offered[slot]
            elif (is_alike or (are_outputs and others and not place)) and theirs.side.slot[
                others[place]
            ] not in slots.values():
                yield row, others[place]
