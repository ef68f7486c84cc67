"""Patterns of names: which family of goldens a family of actual tensors follows, and at what distance."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from msacc_nb.pairing.by_value.catalogue import Catalogue
from msacc_nb.pairing.by_value.limits import CLOSE, ORDER_SLACK, UNRELATED, WEAK
from msacc_nb.pairing.by_value.nearest import Likeness
from msacc_nb.pairing.by_value.order import Chain
from msacc_nb.pairing.by_value.passes import Cut
from msacc_nb.pairing.by_value.recipes import Rotated, ViewRecipe
from msacc_nb.pairing.by_value.samples import Sketches, sketched_channels

AS_IT_IS = ViewRecipe()
NAMESAKE = -1
"""In place of a family: whichever golden the names gave the row."""

_MOST_TWINS, _MOST_PATTERNS = 16, 8
_SWITCH, _ALONE = 1.6, 0.5  # so that it takes four tensors in a row, or two at an end, to start another pattern


class Follows(NamedTuple):
    """A golden, relative to the actual tensor."""

    family: int
    offset: int | None
    """What is added to the actual's index. None for a rotary table, which serves all layers."""
    cut: Cut


class NamePattern(NamedTuple):
    cut: Cut
    summed: str
    sources: tuple[Follows, ...]
    recipe: ViewRecipe = AS_IT_IS


class Guess(NamedTuple):
    """An actual entry, and the golden entries that a recipe makes it from."""

    entry: int
    goldens: tuple[int, ...]
    recipe: ViewRecipe
    distance: float


class Evidence:
    """What the samples say about the rows of one actual pass.

    `namesakes` has the goldens that the names gave them. For a row in `given`, only how its goldens make it is open.
    """

    def __init__(
        self, mine: Catalogue, theirs: Catalogue, namesakes: dict[int, int], given: dict[int, tuple[int, ...]]
    ) -> None:
        self.mine, self.theirs, self.namesakes, self.given = mine, theirs, namesakes, given
        self.are_weights = not mine.model_pass.has_tokens
        self.likeness = Likeness(mine, theirs)
        self.near: dict[int, list[tuple[float, int, int]]] = {}
        """For each row: (distance, its entry, a distinct golden entry), nearest first."""
        for row, ways in mine.entries.items():
            found = ((entry, self.likeness.near.get(mine.twin[entry], ())) for entry in ways.values())
            self.near[row] = sorted((far, entry, other) for entry, near in found for far, other in near if far < WEAK)
        named = {row: pair for row in namesakes if (pair := self.fitting(row, namesakes[row]))}
        self.named = {
            row: Guess(entry, (other,), AS_IT_IS, distance)
            for (row, (entry, other)), distance in zip(
                named.items(), self.likeness.distances(named.values()), strict=True
            )
        }
        self.best = {row: near[0][0] if near else UNRELATED for row, near in self.near.items()}
        self.best |= {row: min(self.best[row], guess.distance) for row, guess in self.named.items()}

    def fitting(self, row: int, golden: int) -> tuple[int, int] | None:
        """An entry of each, such that the two can be compared."""
        mine, theirs = self.mine, self.theirs
        fitting = [
            (entry, other)
            for way, entry in mine.entries[row].items()
            for other in theirs.entries[golden].values()
            if mine.kinds[entry] == theirs.kinds[other] and not way.summed
        ]
        alike = (pair for pair in fitting if mine.ways[pair[0]].cut == theirs.ways[pair[1]].cut)
        return next(alike, fitting[0] if fitting else None)

    @cached_property
    def chain(self) -> Chain:
        mine, theirs = self.mine, self.theirs
        nearest = ((row, near[0][2]) for row, near in self.near.items() if near and row not in mine.original)
        named = ((row, guess.goldens[0]) for row, guess in self.named.items() if row not in mine.original)
        links = {(mine.born[row], theirs.born[theirs.rows[other]]) for row, other in (*nearest, *named)}
        return Chain(links, (mine.distinct_count, theirs.distinct_count))

    def rows_of(self, guess: Guess) -> tuple[int, ...]:
        return tuple(map(self.theirs.rows.__getitem__, guess.goldens))

    def is_made(self, guess: Guess) -> bool:
        """Whether it takes more than one whole tensor of each side."""
        return guess.recipe != AS_IT_IS or bool(self.mine.ways[guess.entry].summed)

    def is_in_turn(self, row: int, guess: Guess, slack: int = ORDER_SLACK) -> bool:
        before, after = self.chain.around(self.mine.born[row])
        born = max(map(self.theirs.born.__getitem__, self.rows_of(guess)))
        return before - slack <= born <= after + slack

    def pattern(self, entry: int, goldens: Sequence[int], recipe: ViewRecipe = AS_IT_IS) -> NamePattern:
        """The one that this instance is of."""
        way, families, index = (
            self.mine.ways[entry],
            self.theirs.families,
            self.mine.families.of[self.mine.rows[entry]][1],
        )
        sources = []
        for other in goldens:
            family, its_index = families.of[self.theirs.rows[other]]
            is_shared = isinstance(recipe, Rotated) and other != goldens[0] and len(families.members[family]) == 1
            sources.append(Follows(family, None if is_shared else its_index - index, self.theirs.ways[other].cut))
        return NamePattern(way.cut, way.summed, tuple(sources), recipe)

    def in_step(self, row: int, pattern: NamePattern) -> NamePattern:
        """With the first layer's goldens for the first layer, where both sides have as many."""
        mine, sources = self.mine.families, []
        for source in pattern.sources:
            if source.family != NAMESAKE and source.offset is not None:
                (count, first), (its_count, its_first) = (
                    mine.spans[mine.of[row][0]],
                    self.theirs.families.spans[source.family],
                )
                source = source._replace(offset=its_first - first) if count == its_count else source
            sources.append(source)
        return pattern._replace(sources=tuple(sources))

    def by_name(self, row: int) -> NamePattern:
        guess = self.named[row]
        cut = self.theirs.ways[guess.goldens[0]].cut
        return NamePattern(self.mine.ways[guess.entry].cut, "", (Follows(NAMESAKE, 0, cut),))

    def patterns_of(self, row: int, within: float = WEAK) -> Iterator[NamePattern]:
        """Those under which the row would get a golden at no more than this distance."""
        if row in self.named and self.named[row].distance <= within:
            yield self.by_name(row)
        for distance, entry, other in self.near[row]:
            if distance <= within:
                yield from (self.pattern(entry, [twin]) for twin in self.theirs.twins[other][:_MOST_TWINS])

    def golden_row(self, row: int, source: Follows) -> int | None:
        if source.family == NAMESAKE:
            return self.namesakes.get(row)
        members = self.theirs.families.members[source.family]
        index = self.mine.families.of[row][1]
        return next(iter(members.values())) if source.offset is None else members.get(index + source.offset)

    def instance(self, row: int, pattern: NamePattern) -> tuple[int, tuple[int, ...]] | None:
        """The row's entry and its goldens' under a pattern, if they exist and fit."""
        mine, theirs = self.mine, self.theirs
        for way, entry in mine.entries[row].items():
            if (way.cut, way.summed) == pattern[:2]:
                goldens = tuple(
                    other
                    for source in pattern.sources
                    for its, other in theirs.entries.get(self.golden_row(row, source), {}).items()  # type: ignore[arg-type]
                    if its.cut == source.cut and its.token_count == way.token_count
                )
                widths = tuple(theirs.kinds[other][1] for other in goldens)
                if len(goldens) == len(pattern.sources) and pattern.recipe.width(widths) == mine.kinds[entry][1]:
                    return entry, goldens
        return None

    def guesses(self, rows: Sequence[int], pattern: NamePattern) -> dict[int, Guess]:
        found = {row: instance for row in rows if (instance := self.instance(row, pattern))}
        if pattern.recipe == AS_IT_IS:
            distances = self.likeness.distances((entry, other) for entry, (other,) in found.values())
        else:
            distances = [self.distance_as_made(*instance, pattern.recipe) for instance in found.values()]
        return {
            row: Guess(*instance, pattern.recipe, distance)
            for (row, instance), distance in zip(found.items(), distances, strict=True)
        }

    def distance_as_made(self, entry: int, goldens: Sequence[int], recipe: ViewRecipe) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            made = recipe.applied([self.theirs.sample(other) for other in goldens])
        return float(self.distances_to(entry, np.take_along_axis(made, sketched_channels(made.shape[1]), 1)[None])[0])

    def distances_to(self, entry: int, samples: np.ndarray) -> np.ndarray:
        made = Sketches.of(samples)
        return self.mine.sketches.distances(np.array([entry]), made, np.arange(len(samples)))

    def stretches(self, rows: list[int]) -> Iterator[list[int]]:
        """A family, cut where its pattern changes for good, as after an extra call. Rows that follow none come singly.

        A few rows that are like some other golden do not cut it: they are faults, and keep the pattern's golden.
        """
        if len(rows) == 1 or self.are_weights:
            yield rows
            return
        backed = {row: set(self.patterns_of(row, 3 * self.best[row])) for row in rows if self.best[row] < CLOSE}
        votes = Counter(pattern for patterns in backed.values() for pattern in patterns).most_common(_MOST_PATTERNS)
        if not votes or votes[0][1] == len(backed):
            yield rows
            return
        # Of many goldens that are nearly equal, the right one need not be among the nearest few.
        usual = self.in_step(rows[0], votes[0][0])
        guesses = self.guesses(list(backed), usual)
        if len(guesses) == len(backed) and all(it.distance <= 3 * self.best[row] for row, it in guesses.items()):
            yield rows
            return
        costs = [[row in backed and one not in backed[row] for one, _ in votes] + [_ALONE] for row in rows]
        stretch: list[int] = []
        states = _cheapest_path(costs)
        for row, state, following in zip(rows, states, [*states[1:], -1], strict=True):
            stretch.append(row)
            if state != following or state == len(votes):
                yield stretch
                stretch = []


def _cheapest_path(costs: list[list[float]]) -> list[int]:
    """A state for each step, where a change of state costs extra.

    >>> _cheapest_path([[0, 1], [1, 0], [0, 1], [0, 1], [1, 0], [1, 0], [1, 0]])
    [0, 0, 0, 0, 1, 1, 1]
    """
    totals, before = [0.0] * len(costs[0]), []
    for step in costs:
        least = min(totals)
        cheapest = totals.index(least)
        before.append([state if total <= least + _SWITCH else cheapest for state, total in enumerate(totals)])
        totals = [min(total, least + _SWITCH) + cost for total, cost in zip(totals, step, strict=True)]
    path = [totals.index(min(totals))]
    for states in reversed(before[1:]):
        path.append(states[path[-1]])
    return path[::-1]
