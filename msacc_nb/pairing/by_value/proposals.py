"""The patterns that could give a stretch of rows their goldens, cheapest first."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from math import log, sqrt
from statistics import median_low
from typing import NamedTuple

import numpy as np

from msacc_nb.pairing.by_value.catalogue import OUTPUTS, RANKS
from msacc_nb.pairing.by_value.derivation import Derivation
from msacc_nb.pairing.by_value.limits import CLOSE, UNRELATED, WEAK, rounding_of
from msacc_nb.pairing.by_value.patterns import AS_IT_IS, NAMESAKE, Evidence, Guess, NamePattern
from msacc_nb.pairing.by_value.samples import spread_over
from msacc_nb.tables import grouped

_PROBES, _MOST_PATTERNS, _MOST_SEARCHES = 12, 24, 160
_EXACT = 1e-7
# A cost is the logarithm of a distance. The plainer of two patterns wins unless the other is clearly nearer.
_FOR_A_RECIPE, _FOR_A_SUM_OF_OUTPUTS, _FOR_OTHER_WORDS, _FOR_BEING_OUT_OF_TURN = 0.2, 1.2, 0.05, 0.3
_FOR_A_LIKE_CALL = 0.5
_WORD = re.compile("[A-Za-z]+|[0-9]+")


class Proposal(NamedTuple):
    cost: float
    pattern: NamePattern
    guesses: dict[int, Guess]
    """For the rows that were tried."""
    is_hinted: bool
    """The names give these goldens to the rows, or to copies of them."""
    nearest: float

    @property
    def is_by_name(self) -> bool:
        return self.pattern.sources[0].family == NAMESAKE

    @property
    def urgency(self) -> tuple[float, float]:
        """The surest claim their goldens first."""
        return min(self.nearest, CLOSE), self.cost

    @property
    def distances(self) -> list[float]:
        return [guess.distance for guess in self.guesses.values()]


class Stretch(NamedTuple):
    rows: list[int]
    probes: list[int]
    """The rows on which patterns are tried."""
    proposals: list[Proposal]


class Proposer:
    def __init__(self, evidence: Evidence, shares: int) -> None:
        self._evidence, self._mine, self._theirs = evidence, evidence.mine, evidence.theirs
        self._derivation, self._searches_left = Derivation(evidence, shares), _MOST_SEARCHES

    def stretches(self, groups: Iterable[list[int]]) -> list[Stretch]:
        evidence, found = self._evidence, []
        for rows in groups:
            if len(rows) == 1 and (plain := self._only_proposal(rows[0])):
                found.append(Stretch(rows, rows, [plain]))
                continue
            probes = self._probes(rows)
            votes = Counter(pattern for row in probes for pattern in self._patterns_of(row, len(rows) == 1))
            named = Counter(evidence.by_name(row) for row in probes if row in evidence.named).most_common(1)
            patterns = [pattern for pattern, _ in (*named, *votes.most_common(_MOST_PATTERNS))]
            found.append(Stretch(rows, probes, []))
            self._add(found[-1], patterns)
        for stretch in sorted(filter(self._is_unexplained, found), key=lambda one: -len(one.rows)):
            if self._searches_left and any(row not in self._mine.original for row in stretch.probes):
                self._searches_left -= 1
                tried = dict.fromkeys((*stretch.rows[:2], stretch.rows[len(stretch.rows) // 2]))
                searches = (self._derivation.patterns(row, self._evidence.given.get(row, ())) for row in tried)
                self._add(stretch, [pattern for patterns in searches for pattern in patterns])
        for stretch in found:
            if stretch.proposals and stretch.proposals[0].pattern.recipe != AS_IT_IS:
                usual, guesses = median_low(stretch.proposals[0].distances), stretch.proposals[0].guesses
                evidence.best |= {
                    row: guesses[row].distance if row in guesses else usual
                    for row in stretch.rows
                    if row in guesses or row not in stretch.probes
                }
        return found

    def _only_proposal(self, row: int) -> Proposal | None:
        """The usual case where names say nothing, which needs no weighing: one golden is close, and no other near."""
        evidence, near = self._evidence, self._evidence.near[row]
        if not near or evidence.namesakes or (len(near) > 1 and near[1][0] <= 3 * near[0][0]):
            return None
        distance, entry, other = near[0]
        if distance > CLOSE / 4 or len(self._theirs.twins[other]) > 1:
            return None
        guess = Guess(entry, (other,), AS_IT_IS, distance)
        return Proposal(log(distance + _EXACT), evidence.pattern(entry, [other]), {row: guess}, False, distance)

    def _probes(self, rows: list[int]) -> list[int]:
        """With the first and the nearest, which a fault may have left alone."""
        if len(rows) <= _PROBES:
            return rows
        nearest = sorted(rows, key=self._evidence.best.__getitem__)[:2]
        return sorted({*rows[:2], *nearest, *(rows[number] for number in spread_over(len(rows), _PROBES - 4))})

    def _patterns_of(self, row: int, is_alone: bool) -> list[NamePattern]:
        evidence = self._evidence
        is_plain_case = is_alone and evidence.best[row] < CLOSE / 4
        patterns = list(evidence.patterns_of(row, 3 * evidence.best[row] if is_plain_case else 1))
        for entry in self._mine.entries[row].values():
            patterns += [evidence.pattern(entry, [other]) for other in self._hints.get(self._mine.twin[entry], ())]
        return patterns if is_alone else patterns + [evidence.in_step(row, pattern) for pattern in patterns]

    @cached_property
    def _hints(self) -> dict[int, list[int]]:
        """For each distinct actual entry, the golden entries that the names give to the rows that hold it."""
        named = self._evidence.named.values()
        found = grouped((self._mine.twin[guess.entry], guess.goldens[0]) for guess in named)
        return {entry: others[:8] for entry, others in found.items()}

    @cached_property
    def _firm_hints(self) -> set[tuple[int, int]]:
        """The distinct entries that are namesakes in a call which takes and gives the same sizes on both sides."""
        mine, theirs, found = self._mine, self._theirs, set()
        for row, (entry, (other,), *_) in self._evidence.named.items():
            signature = mine.signatures[mine.side.calls[row]]
            if len(signature) > 1 and signature == theirs.signatures[theirs.side.calls[theirs.rows[other]]]:
                found.add((mine.twin[entry], theirs.twin[other]))
        return found

    def _add(self, stretch: Stretch, patterns: Sequence[NamePattern]) -> None:
        known = {proposal.pattern for proposal in stretch.proposals}
        if self._evidence.are_weights:  # those of another layer are a fault
            patterns = [self._evidence.in_step(stretch.rows[0], pattern) for pattern in patterns]
        for pattern in dict.fromkeys(patterns):
            guesses = {} if pattern in known else self._evidence.guesses(stretch.probes, pattern)
            if guesses and 2 * len(guesses) >= len(stretch.probes) and all(map(self._is_allowed, guesses.values())):
                stretch.proposals.append(self._proposal(pattern, guesses, len(stretch.probes)))
        stretch.proposals.sort(key=lambda proposal: proposal.cost)

    def _is_allowed(self, guess: Guess) -> bool:
        given = self._evidence.given.get(self._mine.rows[guess.entry])
        return given is None or given == self._evidence.rows_of(guess)

    def _proposal(self, pattern: NamePattern, guesses: dict[int, Guess], tried: int) -> Proposal:
        mine, theirs = self._mine, self._theirs
        cost = (tried - len(guesses)) * log(UNRELATED)
        for row, guess in guesses.items():
            cost += log(min(guess.distance, WEAK) + rounding_of(mine.side.form[row].dtype) / 8 + _EXACT)
            cost += _FOR_BEING_OUT_OF_TURN * (not self._evidence.is_in_turn(row, guess, 0))
        cost /= tried
        hinted = sum(
            guess.recipe == AS_IT_IS
            and any(
                theirs.twin[it] == theirs.twin[guess.goldens[0]] for it in self._hints.get(mine.twin[guess.entry], ())
            )
            for guess in guesses.values()
        )
        row, guess = next(reversed(guesses.items()))
        if guess.recipe == AS_IT_IS and (mine.twin[guess.entry], theirs.twin[guess.goldens[0]]) in self._firm_hints:
            cost -= _FOR_A_LIKE_CALL
        other = theirs.rows[guess.goldens[0]]
        if 2 * hinted > len(guesses) and median_low(one.distance for one in guesses.values()) < WEAK:
            cost -= 0.1 + 0.7 / sqrt(tried)
        if pattern.sources[0].family != NAMESAKE:
            cost += _FOR_OTHER_WORDS * (2 - _shared_words(mine.side.name[row], theirs.side.name[other]))
        cost += _FOR_BEING_OUT_OF_TURN * (tried > 1 and self._is_needlessly_shifted(list(guesses), pattern))
        if pattern.summed == OUTPUTS and other not in map(
            self._evidence.namesakes.get, (row, *mine.addends[guess.entry])
        ):
            cost += _FOR_A_SUM_OF_OUTPUTS
        cost += _FOR_A_RECIPE * (pattern.recipe != AS_IT_IS or pattern.summed == OUTPUTS)
        cost -= _FOR_A_RECIPE * (pattern.summed == RANKS)  # what differs from rank to rank is hardly the whole
        return Proposal(
            cost, pattern, guesses, 2 * hinted > len(guesses), min(one.distance for one in guesses.values())
        )

    def _is_needlessly_shifted(self, rows: list[int], pattern: NamePattern) -> bool:
        """Whether it takes another layer's goldens, where each row's own layer has one in the row's very place."""
        evidence = self._evidence
        if pattern.recipe.combines or (usual := evidence.in_step(rows[0], pattern)) == pattern:
            return False
        return 2 * sum(evidence.is_in_turn(*item, 0) for item in evidence.guesses(rows, usual).items()) > len(rows)

    def _is_unexplained(self, stretch: Stretch) -> bool:
        """No golden is as near to these rows as their neighbours' are to them."""
        if not (stretch.proposals and self._mine.entries[stretch.rows[0]]):
            return any(self._mine.is_telling[entry] for entry in self._mine.entries[stretch.rows[0]].values())
        guesses = stretch.proposals[0].guesses.items()
        floors = ((guess.distance, self._floors[self._mine.born[row]]) for row, guess in guesses)
        trust = 1.3 * stretch.proposals[0].is_hinted  # behind a fault, a namesake as far off as the rest will do
        far = sum(distance > min(4 * floor, max(CLOSE, trust * floor)) for distance, floor in floors)
        return 2 * far > len(guesses)

    @cached_property
    def _floors(self) -> list[float]:
        """For each distinct actual tensor, a distance that rounding explains at that point of the run."""
        best = np.array([self._evidence.best[row] for row in self._mine.entries if row not in self._mine.original])
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(best, 3, "reflect" if len(best) > 1 else "edge"), 7)
        return (np.sort(windows)[:, 1] + 10 * _EXACT).tolist()

    def as_copies(self, stretch: Stretch, originals: dict[int, Guess]) -> list[Proposal]:
        """The proposals that give most of these copies what their originals have."""
        evidence, twin = self._evidence, self._theirs.twin
        entries = {row: next(iter(self._mine.entries[row].values())) for row in originals}
        self._add(stretch, [evidence.pattern(entries[row], it.goldens, it.recipe) for row, it in originals.items()])

        def agrees(row: int, guess: Guess) -> bool:
            goldens = [[twin[other] for other in one.goldens] for one in (guess, originals[row])]
            return goldens[0] == goldens[1] and guess.recipe == originals[row].recipe

        counts = [
            sum(agrees(row, guess) for row, guess in proposal.guesses.items() if row in originals)
            for proposal in stretch.proposals
        ]
        return [proposal for proposal, count in zip(stretch.proposals, counts, strict=True) if count == max(counts)]


def _shared_words(name: str, other: str) -> float:
    mine, theirs = _words(name), _words(other)
    return len(mine & theirs) / len(mine | theirs) + (("output" in mine) == ("output" in theirs)) / 2


@lru_cache(maxsize=4096)
def _words(name: str) -> frozenset[str]:
    return frozenset(_WORD.findall(name))
