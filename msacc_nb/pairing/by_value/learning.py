"""Learn from one pass how each name is paired."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from msacc_nb.core import Shape
from msacc_nb.pairing.by_value.catalogue import OUTPUTS, RANKS, Catalogue, Way
from msacc_nb.pairing.by_value.choice import Chooser
from msacc_nb.pairing.by_value.ledger import Choice, Ground, Ledger
from msacc_nb.pairing.by_value.lessons import Lesson, Lineup
from msacc_nb.pairing.by_value.limits import ALIKE
from msacc_nb.pairing.by_value.passes import Cut, other_cuts, token_cuts
from msacc_nb.pairing.by_value.patterns import Evidence
from msacc_nb.pairing.by_value.samples import TOKENS, spread_over
from msacc_nb.tables import grouped

_RULES = {
    Ground.NAME: "",
    Ground.VALUES: "paired by its values",
    Ground.PATTERN: "paired by the pattern of names that other tensors' values show",
    Ground.ORDER: "paired by its place between paired tensors",
}


class Named(NamedTuple):
    """What is known of a pass's rows before any value is read. Goldens are rows of the pass's main golden one."""

    namesakes: dict[int, int]
    paired: dict[int, tuple[int, ...]]
    """The rows that can be compared as they are paired."""
    given: dict[int, tuple[int, ...]]
    """Those whose goldens are not in question."""
    closed: set[int]
    """Those of which nothing is."""
    is_unwrapped: bool
    """Whether the names only agree without a prefix, which makes each pair a new one."""


class Learnt(NamedTuple):
    lessons: dict[str, Lesson]
    disowned: set[str]
    """The names that mean something else in the golden."""
    copies: set[str]
    """The golden's names that only repeat an earlier tensor."""
    claimed: set[str]
    """Those whose values some lesson draws on."""
    is_port: bool
    """Whether the two sides differ by more than their tokens and shards."""
    agreeing: int
    """How many tensors are like their goldens."""


def learn(lineup: Lineup, named: Named) -> Learnt:
    actual, golden, ways = lineup.actual, lineup.tokens.main, _Ways(lineup)
    mine, theirs = Catalogue(actual, ways.of_actual), Catalogue(golden, ways.of_golden)
    if actual.has_tokens:
        _add_sums(mine, lineup)
    evidence = Evidence(mine, theirs, named.namesakes, named.given)
    settled = _settled(lineup, named, evidence)
    ledger = Ledger(evidence, settled)
    is_rewritten = Chooser(evidence, ledger, max(len(lineup.ranks), 1)).scrutiny.is_rewritten

    def lesson(choice: Choice) -> Lesson:
        goldens, rule = tuple(map(golden.keys.__getitem__, choice.goldens)), _RULES[choice.ground]
        if guess := choice.guess:
            way = mine.ways[guess.entry]
            cuts = way.cut, *(theirs.ways[other].cut for other in guess.goldens)
            addend = actual.keys[mine.addends[guess.entry][0]] if way.summed == OUTPUTS else ""
            return Lesson(goldens, rule, cuts, guess.recipe, way.summed, addend)
        if (pattern := choice.pattern) and not pattern.summed:
            return Lesson(goldens, rule, (pattern.cut, *(one.cut for one in pattern.sources)), pattern.recipe)
        return Lesson(goldens, rule)

    is_shown, claimed, chosen = named.is_unwrapped or ledger.is_shown, ledger.claimed(), ledger.chosen
    guesses = (choice.guess for choice in chosen.values() if choice.guess)
    return Learnt(
        {actual.keys[row]: lesson(choice) for row, choice in chosen.items() if is_shown and row not in settled},
        {actual.keys[row] for row in ledger.disowned if is_shown and row not in chosen},
        {golden.keys[row] for row in theirs.original},
        {key for key, row in golden.rows.items() if theirs.born[row] in claimed},
        is_shown and (is_rewritten or any(one.ground is not Ground.NAME for one in chosen.values())),
        len({mine.twin[it.entry] for it in guesses if it.distance < ALIKE and mine.is_telling[it.entry]}),
    )


def _settled(lineup: Lineup, named: Named, evidence: Evidence) -> dict[int, tuple[int, ...]]:
    """A pair that the samples cannot judge stays as it is. Equal shards may yet prove to be interleaved."""
    settled, ranks = {row: named.paired.get(row, ()) for row in named.closed}, len(lineup.ranks)
    for row, goldens in named.paired.items():
        is_shard = ranks > 1 and prod(lineup.tokens.main.shape(goldens[0])) == ranks * prod(lineup.actual.shape(row))
        if not (row in evidence.named or len(goldens) > 1 or is_shard):
            settled[row] = goldens
    return settled


def _add_sums(mine: Catalogue, lineup: Lineup) -> None:
    """A rank may hold a partial sum, and a layer may return its branch apart from its residual, or from its bias."""
    one, side = lineup.actual, mine.side
    floats = {name: row for name, row in one.rows.items() if mine.entries[row] and "float" in side.form[row].dtype}
    for name, row in floats.items() if len(lineup.ranks) > 1 else ():
        others = [other for rank in lineup.ranks[1:] if (other := rank.rows.get(name)) is not None]
        if len(others) == len(lineup.ranks) - 1 and all(side.form[other][:2] == side.form[row][:2] for other in others):
            mine.add_sum(row, others, RANKS)
    outputs = grouped((side.calls[row], row) for row in floats.values() if side.io[row] == "output")
    for rows in (rows for rows in outputs.values() if len(rows) == 2):
        for row, other in (rows, rows[::-1]):
            if one.shape(other) in (one.shape(row), one.shape(row)[-1:]):
                mine.add_sum(row, [other], OUTPUTS)


class _Ways:
    """How each side's tensors are read, so that both samples are of the same tokens."""

    def __init__(self, lineup: Lineup) -> None:
        self._actual, self._golden, self._map = lineup.actual, lineup.tokens.main, lineup.tokens
        tokens = lineup.tokens
        inside = np.flatnonzero((tokens.tokens >= 0) & (tokens.passes == tokens.goldens.index(tokens.main)))
        self._picks = inside[spread_over(len(inside), TOKENS)] if len(inside) else inside
        self._ends = np.intersect1d(tokens.ends, inside)
        shapes = {self._actual.shape(row) for row in self._actual.rows.values()}
        has_ends = 0 < len(self._ends) == len(tokens.ends) < len(tokens.tokens)
        self._end_widths = {shape[-1] for shape in shapes if shape and has_ends and prod(shape[:-1]) == len(self._ends)}

    def of_actual(self, shape: Shape) -> list[Way]:
        cuts = token_cuts(shape, self._actual.grid, either_order=True) if len(self._picks) else ()
        return [Way(cut, len(self._map.tokens), tuple(self._picks.tolist())) for cut in cuts] or _evenly(shape)

    def of_golden(self, shape: Shape) -> list[Way]:
        golden, count, tokens = self._golden, len(self._map.tokens), self._map.tokens
        cuts = token_cuts(shape, golden.grid) if len(self._picks) else ()
        ways = [Way(cut, count, tuple(tokens[self._picks].tolist())) for cut in cuts]
        if cuts and shape[-1] in self._end_widths:
            ends = tokens[self._ends[spread_over(len(self._ends), TOKENS)]]
            ways.append(Way(cuts[0], len(self._ends), tuple(ends.tolist())))
        if not cuts and len(self._picks) and len(shape) < 4 and shape[:2] == (1, golden.grid[1]):
            picks = tuple(golden.among(tokens[self._picks], shape[1]).tolist())  # one table serves all sequences
            ways.append(Way(Cut((0, 1), (2,)[: len(shape) - 2]), count, picks))
        return ways + (
            [] if cuts else [way for way in _evenly(shape) if way.token_count != count or not len(self._picks)]
        )


def _evenly(shape: Shape) -> list[Way]:
    counts = ((cut, cut.lengths(shape)[0]) for cut in other_cuts(shape))
    return [Way(cut, count, tuple(spread_over(count, TOKENS).tolist())) for cut, count in counts]


def by_name(lineup: Lineup, row: int, name: str) -> Iterator[Lesson]:
    """For a namesake that no pass has said anything about: its tokens, wherever the other tensors' are."""
    actual, golden = lineup.actual, lineup.tokens.main
    mine, theirs = actual.shape(row), golden.shape(golden.rows[name])
    if mine and theirs:
        cuts = (
            token_cuts(shape, one.grid) or other_cuts(shape)[:1] for shape, one in ((mine, actual), (theirs, golden))
        )
        yield Lesson((name,), "", tuple(found[0] for found in cuts))
