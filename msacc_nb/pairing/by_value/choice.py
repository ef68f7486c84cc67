"""Settle each row's golden: the surest proposals first, then what their order leaves no doubt about."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from enum import Enum
from functools import cached_property
from heapq import heapify, heappop, heappush
from math import prod
from statistics import median_low
from typing import NamedTuple

from msacc_nb.pairing.by_value.limits import ALIKE, CLOSE, SEVERAL, STANDS_OUT, WEAK, rounding_of
from msacc_nb.pairing.by_value.order import Chain
from msacc_nb.pairing.by_value.patterns import AS_IT_IS, Evidence, Guess, NamePattern
from msacc_nb.pairing.by_value.proposals import Proposal, Proposer, Stretch
from msacc_nb.pairing.by_value.recipes import Rotated
from msacc_nb.tables import ROOT, grouped

_GAIN = 0.95

Ground = Enum("Ground", "NAME VALUES PATTERN ORDER")


class Choice(NamedTuple):
    ground: Ground
    goldens: tuple[int, ...]
    """Their rows."""
    guess: Guess | None
    """None where the tensors cannot be read alike, which the comparison will then report."""
    pattern: NamePattern | None = None
    """What then says how they should have been read."""


class Chooser:
    """`chosen` has the rows that got goldens. `settled` are those whose pairs are not in question, with theirs."""

    def __init__(
        self,
        evidence: Evidence,
        settled: dict[int, tuple[int, ...]],
        given: dict[int, tuple[int, ...]],
        shares: int,
        *,
        are_weights: bool,
    ) -> None:
        self._evidence, self._mine, self._theirs = evidence, evidence.mine, evidence.theirs
        self._given, self._are_weights = given, are_weights
        self._proposer = Proposer(evidence, given, shares, are_weights=are_weights)
        self.chosen = {row: Choice(Ground.NAME, goldens, None) for row, goldens in settled.items()}
        self._claims: dict[Hashable, Guess] = {}
        self._followed: list[tuple[Stretch, Proposal]] = []
        self._owners = {
            self._theirs.born[evidence.namesakes[row]]: row for row in evidence.named if row not in self._mine.original
        }
        self.disowned: set[int] = set()
        """The rows whose namesakes are other tensors."""

        families = grouped(((self._mine.families.of[row][0], row in given), row) for row in self._open())
        groups = [part for rows in families.values() for part in ([rows] if are_weights else evidence.stretches(rows))]
        stretches = self._proposer.stretches(groups)
        tops = [(one, one.proposals[0]) for one in stretches if one.proposals]
        self._novel = sum(len(one.rows) for one, top in tops if not top.is_hinted and min(top.distances) < CLOSE)
        self.is_rewritten = any(self._shows_rewriting(*top) for top in tops)
        """The two sides do not just name the same tensors otherwise, so each may have some that the other lacks."""

        copies = [one for one in stretches if self._are_copies(one)]
        originals = [one for one in stretches if not self._are_copies(one)]
        self._settle(originals, sure_only=True)
        self._fill_gaps(originals)
        self._settle(self._leftovers(originals), sure_only=False)
        self._fill_gaps(originals)
        self._settle_copies(copies)
        self._settle_copies(self._leftovers(copies))
        self._drop_lone_parts()
        self._follow_regardless()
        self._drop_extra_calls()

    @property
    def is_shown(self) -> bool:
        """Whether enough tensors bear out what the names alone did not give."""
        shown: dict[Hashable, int] = {}
        for row, (ground, goldens, guess, _) in self.chosen.items():
            if guess and guess.distance < ALIKE and self._mine.is_telling[guess.entry] and ground is not Ground.ORDER:
                is_made = guess.recipe != AS_IT_IS or bool(self._mine.ways[guess.entry].summed)
                shapes = self._mine.model_pass.shape(row), self._theirs.model_pass.shape(goldens[0])
                if (
                    ground is not Ground.NAME
                    or is_made
                    or (shapes[0] != shapes[1] and sorted(shapes[0]) == sorted(shapes[1]))
                ):
                    shown[self._mine.twin[guess.entry]] = SEVERAL if is_made and guess.distance < CLOSE else 1
        return sum(shown.values()) >= SEVERAL

    def _open(self) -> Iterator[int]:
        return (row for row in self._mine.entries if row not in self.chosen)

    def _leftovers(self, stretches: list[Stretch]) -> list[Stretch]:
        """Each row that is still open, on its own. A first layer's tensor may follow no pattern."""
        singles = [one for one in stretches if len(one.rows) == 1 and one.rows[0] not in self.chosen]
        left = (row for one in stretches if len(one.rows) > 1 for row in one.rows if row not in self.disowned)
        return singles + self._proposer.stretches([row] for row in left if row not in self.chosen)

    def _are_copies(self, stretch: Stretch) -> bool:
        """Whether these rows only take in, or hand on, what other rows hold."""
        mine = self._mine
        rows = [row for row in stretch.probes if row in mine.original and row not in self._given]
        return 2 * sum(mine.side.io[row] == "input" or self._hands_on(row) for row in rows) > len(stretch.probes)

    def _settle_copies(self, stretches: list[Stretch]) -> None:
        for stretch in stretches:
            found = ((row, self.chosen.get(self._mine.original.get(row, -1))) for row in stretch.probes)
            guesses = {row: choice.guess for row, choice in found if choice and choice.guess}
            guesses = {row: guess for row, guess in guesses.items() if not self._mine.ways[guess.entry].summed}
            if 2 * len(guesses) <= len(stretch.probes):
                self._settle([stretch], sure_only=False)
            elif proposals := self._proposer.as_copies(stretch, guesses).proposals:
                self._accept(stretch, proposals[0])

    def _shows_rewriting(self, stretch: Stretch, top: Proposal) -> bool:
        goldens = self._rows_of(next(iter(top.guesses.values())))
        is_made = type(top.pattern.recipe) is not type(AS_IT_IS) and goldens != (
            self._namesake(next(iter(top.guesses))),
        )
        is_overruled = len(stretch.rows) > 1 and not top.is_by_name and self._replaces_names(top)
        return (is_made or is_overruled) and min(top.distances) < ALIKE and not self._is_refuted(top)

    def _settle(self, stretches: list[Stretch], *, sure_only: bool) -> None:
        """With `sure_only`, a row that stands alone waits unless it has a close golden of its own, or a namesake."""
        queue = [(one.proposals[0].urgency, number, 0) for number, one in enumerate(stretches) if one.proposals]
        heapify(queue)
        while queue:
            _, number, place = heappop(queue)
            stretch = stretches[number]
            proposal = stretch.proposals[place]
            if proposal.is_by_name and self._means_something_else(stretch, proposal):
                self.disowned.update(stretch.rows)
            elif proposal.is_by_name or self._is_credible(stretch, proposal, sure_only):
                self._accept(stretch, proposal)
                continue
            if place + 1 < len(stretch.proposals):
                heappush(queue, (stretch.proposals[place + 1].urgency, number, place + 1))

    def _accept(self, stretch: Stretch, proposal: Proposal) -> None:
        evidence, pattern, guesses = self._evidence, proposal.pattern, proposal.guesses
        if len(stretch.rows) > 1:
            self._followed.append((stretch, proposal))
            if pattern.recipe == AS_IT_IS:
                guesses = evidence.guesses(stretch.rows, pattern)
        for row in stretch.rows:
            if row in guesses:
                self._choose(row, guesses[row])
            elif instance := evidence.instance(row, pattern):
                self._choose(row, Guess(*instance, pattern.recipe, evidence.best[row]), Ground.PATTERN)

    def _choose(self, row: int, guess: Guess, ground: Ground | None = None) -> None:
        goldens = self._rows_of(guess)
        if goldens == (self._namesake(row),) or row in self._given:
            ground = Ground.NAME
        is_evident = guess.distance < CLOSE or len(self._mine.families.members[self._mine.families.of[row][0]]) == 1
        self.chosen[row] = Choice(ground or (Ground.VALUES if is_evident else Ground.PATTERN), goldens, guess)
        for key in self._uses(guess):
            self._claims.setdefault(key, guess)

    def _rows_of(self, guess: Guess) -> tuple[int, ...]:
        return tuple(self._theirs.rows[other] for other in guess.goldens)

    def _namesake(self, row: int) -> int | None:
        return self._evidence.namesakes.get(row)

    def _uses(self, guess: Guess) -> list[Hashable]:
        born, part = tuple(self._theirs.born[row] for row in self._rows_of(guess)), guess.recipe.part
        return list(born) if part is None else [(born, part)]

    def _is_credible(self, stretch: Stretch, proposal: Proposal, sure_only: bool) -> bool:
        row, nearest, is_alone = stretch.rows[0], min(proposal.distances), len(stretch.rows) == 1
        if row in self._given:
            return nearest < ALIKE
        if nearest > 0 and "float" not in self._mine.side.form[row].dtype:
            return False  # positions and slots in a cache, say, are alike and yet not the same
        if self._is_taken(proposal) or ((self.is_rewritten or not is_alone) and self._is_refuted(proposal)):
            return False
        if self._replaces_names(proposal) and not self._may_replace_names(stretch, proposal):
            return False
        if not is_alone and (nearest < CLOSE or proposal.is_hinted):
            return True
        in_turn = [self._evidence.is_in_turn(*item) for item in proposal.guesses.items()]
        if is_alone and sure_only:
            return nearest < CLOSE and in_turn[0] and (row not in self._mine.original or row in self._evidence.named)
        if is_alone and (nearest < CLOSE or proposal.is_hinted):
            return self._mine.is_telling[proposal.guesses[row].entry]
        if self._are_weights or (proposal.pattern.recipe.part is None and self._has_other_owners(proposal)):
            return False
        furthest = ALIKE if is_alone and self.is_rewritten else WEAK
        return nearest < furthest and 2 * sum(in_turn) > len(in_turn) and self._earns_its_recipe(proposal)

    def _earns_its_recipe(self, proposal: Proposal) -> bool:
        """Far from the goldens, anything made of them is a little like a tensor. It must be nearer than they are alone.

        Not so where the error starts: a wrong rotation is nearer to none than to the right one.
        """
        (row, first), guesses = next(iter(proposal.guesses.items())), proposal.guesses.values()
        before = self._distinct[: bisect_right(self._distinct, self._position[row], key=self._position.__getitem__) - 1]
        if first.recipe == AS_IT_IS or (
            isinstance(first.recipe, Rotated)
            and before
            and min(map(self._evidence.best.__getitem__, before[-2:])) < CLOSE
        ):
            return True
        terms = [
            n for n, other in enumerate(first.goldens) if self._theirs.kinds[other] == self._mine.kinds[first.entry]
        ]
        alone = (
            self._evidence.likeness.distances((it.entry, it.goldens[number]) for it in guesses) for number in terms
        )
        return all(sum(proposal.distances) < _GAIN * sum(distances) for distances in alone)

    def _has_other_owners(self, proposal: Proposal) -> bool:
        """Whether the names give most of these goldens to other tensors, which nothing has yet taken them from."""
        mine, count = self._mine, 0
        for row, guess in proposal.guesses.items():
            owners = {self._owners.get(self._theirs.born[other], row) for other in self._rows_of(guess)}
            count += any(
                mine.born[it] != mine.born[row] and it not in self.chosen and it not in self.disowned for it in owners
            )
        return 2 * count > len(proposal.guesses)

    def _is_taken(self, proposal: Proposal, *, for_sure: bool = False) -> bool:
        """Whether other values have these goldens. A cast of the same tensor, or a part of a fused one, is no rival."""
        mine, sure, unsure = self._mine, [], []
        for row, guess in proposal.guesses.items():
            rivals = [self._claims[key] for key in self._uses(guess) if key in self._claims]
            rival = next((one for one in rivals if mine.born[mine.rows[one.entry]] != mine.born[row]), None)
            if rival is None or (len(guess.goldens) > 1 and len(rival.goldens) == 1):
                unsure.append(False)
                continue
            rounding = max(rounding_of(mine.side.form[mine.rows[one.entry]].dtype) for one in (guess, rival))
            if mine.kinds[rival.entry] == mine.kinds[guess.entry] and rival.recipe == guess.recipe and not for_sure:
                unsure.append(mine.distance(guess.entry, rival.entry) > rounding / 2)
            elif rival.distance < CLOSE:
                sure.append(guess.distance > max(3 * rival.distance, rounding))
            else:
                unsure.append(not for_sure)
        return 2 * sum(sure) > len(sure) if sure else 2 * sum(unsure) > len(unsure)

    def _after(self, row: int, count: int) -> list[float]:
        """How near the next distinct tensors are to any golden."""
        first = bisect_right(self._distinct, self._position[row], key=self._position.__getitem__)
        return [self._evidence.best[other] for other in self._distinct[first : first + count]]

    @cached_property
    def _position(self) -> dict[int, int]:
        return {row: position for position, row in enumerate(self._mine.entries)}

    @cached_property
    def _distinct(self) -> list[int]:
        mine = self._mine
        return [
            row
            for row, ways in mine.entries.items()
            if row not in mine.original
            and "float" in mine.side.form[row].dtype
            and any(mine.is_telling[entry] for entry in ways.values())
        ]

    def _stands_out(self, row: int, distance: float) -> bool:
        after = [] if self._are_weights or distance < 2 * CLOSE else self._after(row, 5)
        return bool(after) and distance > STANDS_OUT * median_low(after)

    def _is_refuted(self, proposal: Proposal) -> bool:
        """If most of these rows were so far off, what follows them could not be right."""
        standing = sum(self._stands_out(row, guess.distance) for row, guess in proposal.guesses.items())
        return 2 * standing > len(proposal.guesses)

    def _means_something_else(self, stretch: Stretch, proposal: Proposal) -> bool:
        row, other = stretch.rows[0], self._namesake(stretch.rows[0])
        if row in self._given or other is None:
            return False
        if self._mine.side.io[row] == "input":
            is_other_argument = self._mine.side.labels[row] != self._theirs.side.labels[other]
            if is_other_argument and self.is_rewritten and min(proposal.distances) >= CLOSE:
                return self._is_refuted(proposal) or self._is_taken(proposal, for_sure=True)
        is_doubted = self.is_rewritten or self._is_taken(proposal, for_sure=True)
        return len(stretch.rows) > 1 and is_doubted and self._is_refuted(proposal)

    def _replaces_names(self, proposal: Proposal) -> bool:
        """Whether outputs would lose namesakes of their own shape."""
        named, born = self._evidence.named, self._theirs.born
        return any(
            row in named
            and self._mine.side.io[row] == "output"
            and guess[:3] != named[row][:3]
            and (
                guess.recipe != AS_IT_IS
                or guess.entry != named[row].entry
                or born[self._rows_of(guess)[0]] != born[self._rows_of(named[row])[0]]
            )
            for row, guess in proposal.guesses.items()
        )

    def _may_replace_names(self, stretch: Stretch, proposal: Proposal) -> bool:
        """A faulty op may well equal another golden: it was skipped, or wrote the wrong buffer, or added too much."""
        row, guess = next(reversed(proposal.guesses.items()))
        goldens, namesake, theirs = self._rows_of(guess), self._namesake(row), self._theirs.side
        if stretch.rows[0] in self.disowned:
            return True
        if row in self._mine.original and not self._mine.ways[guess.entry].summed:
            return self._hands_on(row) and (len(stretch.rows) > 1 or self._novel >= SEVERAL or self.is_rewritten)
        is_own_call = namesake is not None and {theirs.calls[other] for other in goldens} == {theirs.calls[namesake]}
        is_own_call &= all(theirs.io[other] == "output" for other in goldens)
        is_made = guess.recipe != AS_IT_IS or bool(self._mine.ways[guess.entry].summed)
        if len(stretch.rows) == 1:
            is_swap = (
                any(self._owners.get(self._theirs.born[it], row) != row for it in goldens) and not proposal.is_hinted
            )
            is_shown = is_made if is_own_call else self._novel >= SEVERAL and not is_swap
            return is_shown and guess.distance < (ALIKE if is_own_call else CLOSE)
        if (is_own_call and is_made) or proposal.is_hinted:
            return True
        # Where it equals the other golden, what is made from it must be right.
        close = [(one, it.distance) for one, it in proposal.guesses.items() if it.distance < CLOSE]
        wrong = sum(min(self._after(one, 2), default=0) > max(STANDS_OUT * far, CLOSE / 2) for one, far in close)
        return 2 * wrong <= len(close)

    def _hands_on(self, row: int) -> bool:
        """Whether the copy is a module's output that a module inside it made."""
        side, original = self._mine.side, self._mine.original[row]
        op, inner = side.op[row], side.op[original]
        if op == ROOT or (inner.startswith(op) and inner[len(op) : len(op) + 1] in tuple("./")):
            return True
        call, parents = side.tensor[original].rsplit(":", 2)[0], self._parents
        for _ in range(64):
            if (call := parents.get(call, "")) == side.tensor[row].rsplit(":", 2)[0]:
                return True
        return False

    @cached_property
    def _parents(self) -> dict[str, str]:
        side = self._mine.side
        parents = side.texts("parent")
        return {side.tensor[row].rsplit(":", 2)[0]: parents[row] for row in self._mine.entries}

    def claimed(self) -> set[int]:
        """The distinct goldens that some row has."""
        return {self._theirs.born[other] for choice in self.chosen.values() for other in choice.goldens}

    def _fill_gaps(self, stretches: list[Stretch]) -> None:
        """Between two pairs, tensors whose shapes come in the same order on both sides are the same tensors."""
        mine, theirs = self._mine, self._theirs
        rows = sorted((row for one in stretches for row in one.rows if row not in self.chosen), key=self._position.get)
        waiting = [row for row in rows if mine.side.io[row] == "output" and row not in self._given]
        if not waiting:
            return
        links = (
            (self._position[row], max(theirs.born[other] for other in choice.goldens))
            for row, choice in self.chosen.items()
            if row not in mine.original and choice.goldens
        )
        chain, claimed = Chain(links, (len(mine.entries), theirs.distinct_count)), self.claimed()
        holders = {born: row for row, born in reversed(theirs.born.items()) if theirs.side.io[row] == "output"}
        free = {row: born for born, row in sorted(holders.items()) if born not in claimed}
        for rows, others in chain.gaps({row: self._position[row] for row in waiting}, free) if chain.is_orderly else ():
            rows = rows if len(rows) == len(others) else [row for row in rows if row not in mine.original]
            if len(rows) != len(others):
                rows, others = self._of_even_kinds(rows, others)
            guesses = [self._as_it_is(*pair) for pair in zip(rows, others, strict=True)]
            if not all(map(self._is_same_size, rows, others, guesses, strict=True)):
                continue
            for row, other, guess in zip(rows, others, guesses, strict=True):
                if guess and not (self.is_rewritten and self._stands_out(row, guess.distance)):
                    self._choose(row, guess, Ground.ORDER)
                elif not guess:
                    self.chosen[row] = Choice(Ground.ORDER, (other,), None)

    def _of_even_kinds(self, rows: list[int], others: list[int]) -> tuple[list[int], list[int]]:
        """Those of the sizes that both sides have equally many of."""
        mine, theirs = self._mine.kind_of, self._theirs.kind_of
        counts = Counter(map(mine, rows)), Counter(map(theirs, others))
        even = {kind for kind, count in counts[0].items() if kind and counts[1][kind] == count}
        return [row for row in rows if mine(row) in even], [other for other in others if theirs(other) in even]

    def _as_it_is(self, row: int, other: int) -> Guess | None:
        pair = self._evidence.fitting(row, other)
        return pair and Guess(pair[0], (pair[1],), AS_IT_IS, *self._evidence.likeness.distances([pair]))

    def _is_same_size(self, row: int, other: int, guess: Guess | None) -> bool:
        mine, theirs = self._mine.side.form[row], self._theirs.side.form[other]
        is_same_kind = ("float" in mine.dtype) == ("float" in theirs.dtype)
        return is_same_kind and (guess is not None or prod(mine.shape or ()) == prod(theirs.shape or ()))

    def _follow_regardless(self) -> None:
        """A tensor of the wrong shape, or in a damaged file, keeps its pattern's goldens, and so is reported."""
        claimed, born = self.claimed(), self._theirs.born
        for stretch, proposal in self._followed:
            for row in (row for row in stretch.rows if row not in self.chosen and self._mine.side.io[row] == "output"):
                found = [self._evidence.golden_row(row, source) for source in proposal.pattern.sources]
                goldens = tuple(other for other in found if other is not None)
                is_free = (
                    proposal.is_by_name
                    or proposal.pattern.recipe.part
                    or not claimed.issuperset(map(born.get, goldens))
                )
                if len(goldens) == len(found) and is_free:
                    ground = Ground.NAME if proposal.is_by_name else Ground.PATTERN
                    self.chosen[row] = Choice(ground, goldens, None, proposal.pattern)

    def _drop_extra_calls(self) -> None:
        """Where a family's pattern changes, the call that one side has more falls to a neighbour's golden."""
        families = self._mine.families.of
        guesses = [(row, choice.guess) for row, choice in self.chosen.items() if choice.guess]
        sure = {(families[row][0], guess.goldens) for row, guess in guesses if guess.distance < CLOSE}
        for row, guess in guesses:
            if guess.distance > ALIKE and (families[row][0], guess.goldens) in sure and row not in self._given:
                del self.chosen[row]
                self.disowned.add(row)

    def _drop_lone_parts(self) -> None:
        """A tensor that is a part of a golden, where none is any other part, may have been cut short."""
        parts: dict[int, dict[object, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, (_, goldens, guess, _) in self.chosen.items():
            if guess and isinstance(guess.recipe.part, tuple) and row not in self._given:
                parts[self._theirs.born[goldens[0]]][guess.recipe.part].append(row)
        for rows in (next(iter(found.values())) for found in parts.values() if len(found) == 1):
            for row in rows:
                del self.chosen[row]
