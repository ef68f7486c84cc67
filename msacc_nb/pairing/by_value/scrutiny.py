"""Whether a proposal is to be believed. A fault must neither lose its golden nor be paired away with another."""

from bisect import bisect_right
from functools import cached_property
from statistics import median_low

import numpy as np

from msacc_nb.pairing.by_value.catalogue import RANKS
from msacc_nb.pairing.by_value.ledger import Ledger
from msacc_nb.pairing.by_value.limits import ALIKE, CLOSE, SEVERAL, STANDS_OUT, WEAK
from msacc_nb.pairing.by_value.patterns import Evidence, Guess
from msacc_nb.pairing.by_value.proposals import Proposal, Stretch
from msacc_nb.pairing.by_value.recipes import Recut, Rotated, Summed
from msacc_nb.tables import ROOT

_GAIN = 0.95


class Scrutiny:
    def __init__(self, evidence: Evidence, ledger: Ledger, stretches: list[Stretch]) -> None:
        self._evidence, self._mine, self._theirs, self._ledger = evidence, evidence.mine, evidence.theirs, ledger
        self._unlike: set[tuple[int, int]] = set()
        self._owners = {
            self._theirs.born[evidence.namesakes[row]]: row for row in evidence.named if row not in self._mine.original
        }
        tops = [
            (one, one.proposals[0])
            for one in stretches
            if one.proposals and self._mine.side.io[one.rows[0]] == "output"
        ]
        novel = sum(len(one.rows) for one, top in tops if not top.is_hinted and top.nearest < CLOSE)
        self._are_names_doubtful = novel >= SEVERAL
        self.is_rewritten = any(self._shows_rewriting(*top) for top in tops)
        """The two sides do not just name the same tensors otherwise, so each may have some that the other lacks."""
        self._are_names_doubtful |= self.is_rewritten

    def _shows_rewriting(self, stretch: Stretch, top: Proposal) -> bool:
        row, guess = next(iter(top.guesses.items()))
        if self._replaces_names(top):
            is_shown = len(stretch.rows) > 1 and self._may_replace_names(stretch, top)
        else:
            is_shown = top.pattern.recipe.combines and (len(stretch.rows) > 1 or isinstance(top.pattern.recipe, Recut))
            is_shown &= self._evidence.rows_of(guess) != (self._evidence.namesakes.get(row),)
        return is_shown and top.nearest < ALIKE and not self._is_refuted(top)

    def is_credible(self, stretch: Stretch, proposal: Proposal, *, sure_only: bool) -> bool:
        """With `sure_only`, a far second choice or a lone row's far golden is put off, for order to settle."""
        evidence, row, nearest, is_alone = self._evidence, stretch.rows[0], proposal.nearest, len(stretch.rows) == 1
        if row in evidence.given:
            return nearest < ALIKE
        if nearest > 0 and "float" not in self._mine.side.form[row].dtype:
            return False  # positions and slots in a cache, say, are alike and yet not the same
        golden = evidence.rows_of(next(iter(proposal.guesses.values())))[0]
        if (self.is_rewritten or not is_alone) and self._is_refuted(proposal):
            if self.is_rewritten and not (is_alone or proposal.pattern.recipe.combines):
                self._unlike.add(self._families(stretch.rows[0], golden))
            return False
        if self._ledger.is_taken(proposal) or (nearest >= CLOSE and self.are_unlike(row, golden)):
            return False
        if not self.spares_names(stretch, proposal):
            return False
        if not is_alone and (nearest < CLOSE or proposal.is_hinted):
            return True
        is_in_turn = 2 * sum(evidence.is_in_turn(*item) for item in proposal.guesses.items()) > len(proposal.guesses)
        if is_alone and sure_only:
            return nearest < CLOSE and is_in_turn and (row not in self._mine.original or row in evidence.named)
        if is_alone and (nearest < CLOSE or proposal.is_hinted):
            return self._mine.is_telling[proposal.guesses[row].entry]
        if evidence.are_weights or (proposal.pattern.recipe.part is None and self._has_other_owners(proposal)):
            return False
        if sure_only and proposal is not stretch.proposals[0]:
            return False
        furthest = ALIKE if is_alone and self.is_rewritten and self._has_rival(stretch, proposal) else WEAK
        return nearest < furthest and is_in_turn and self._earns_its_recipe(proposal)

    def are_unlike(self, row: int, golden: int) -> bool:
        """Whether their families have proved to be other tensors, so that no likeness behind a fault may pair them."""
        return bool(self._unlike) and self._families(row, golden) in self._unlike

    def _families(self, row: int, golden: int) -> tuple[int, int]:
        return self._mine.families.of[row][0], self._theirs.families.of[golden][0]

    def _has_rival(self, stretch: Stretch, proposal: Proposal) -> bool:
        """Whether another whole golden is about as near."""
        whole = (other for other in stretch.proposals if not other.pattern.recipe.combines)
        return any(proposal.nearest != other.nearest < proposal.nearest / _GAIN**4 for other in whole)

    def means_something_else(self, stretch: Stretch, by_name: Proposal) -> bool:
        row, is_taken = stretch.rows[0], self._ledger.is_taken
        if row in self._evidence.given or (other := self._evidence.namesakes.get(row)) is None:
            return False
        is_other_argument = (
            self._mine.side.io[row] == "input" and self._mine.side.labels[row] != self._theirs.side.labels[other]
        )
        if is_other_argument and self.is_rewritten and by_name.nearest >= CLOSE:
            return self._is_refuted(by_name) or is_taken(by_name, for_sure=True)
        return (
            len(stretch.rows) > 1
            and self._is_refuted(by_name)
            and (self.is_rewritten or is_taken(by_name, for_sure=True))
        )

    def spares_names(self, stretch: Stretch, proposal: Proposal) -> bool:
        """Whether it leaves each row the namesake that fits it, or has good reason not to."""
        return not self._replaces_names(proposal) or self._may_replace_names(stretch, proposal)

    def _replaces_names(self, proposal: Proposal) -> bool:
        named, twin = self._evidence.named, self._theirs.twin
        return any(
            self._evidence.is_made(guess)
            or guess.entry != named[row].entry
            or twin[guess.goldens[0]] != twin[named[row].goldens[0]]
            for row, guess in proposal.guesses.items()
            if row in named
        )

    def _may_replace_names(self, stretch: Stretch, proposal: Proposal) -> bool:
        """A faulty op may well equal another golden: it was skipped, or wrote the wrong buffer, or added too much."""
        evidence, mine, (row, guess) = self._evidence, self._mine, next(reversed(proposal.guesses.items()))
        is_alone = len(stretch.rows) == 1
        if stretch.rows[0] in self._ledger.disowned:
            return True
        if mine.side.io[row] == "input":
            return self._are_names_doubtful
        if row in mine.original and not mine.ways[guess.entry].summed:
            # A layer that hands on its branch must hand on its residual too, or else it has forgotten that.
            return self.hands_on(row) and (self.has_second_result(row) or (not is_alone and self._leads_on(proposal)))
        if mine.ways[guess.entry].summed == RANKS:  # or else the all-reduce was forgotten
            return mine.side.op[row] != ROOT and proposal.nearest < ALIKE and self._leads_on(proposal)
        if self._adds_up_a_call(row, guess):
            return not is_alone or guess.distance < ALIKE
        if is_alone:
            owners = {self._owners.get(self._theirs.born[other]) for other in evidence.rows_of(guess)}
            is_free = proposal.is_hinted or owners == {None} or (owners == {row} and self._swaps_batch(guess))
            return self._are_names_doubtful and guess.distance < CLOSE and is_free and not evidence.is_made(guess)
        return proposal.is_hinted or self._leads_on(proposal)

    def _swaps_batch(self, guess: Guess) -> bool:
        return self._mine.ways[guess.entry].cut.tokens == (1, 0)

    def _adds_up_a_call(self, row: int, guess: Guess) -> bool:
        """Whether one side's call returns two terms apart, and the other's their sum."""
        side, namesake = self._theirs.side, self._evidence.namesakes.get(row)
        found = {(side.calls[other], side.io[other]) for other in self._evidence.rows_of(guess)}
        is_sum = type(guess.recipe) is Summed or bool(self._mine.ways[guess.entry].summed)
        return is_sum and namesake is not None and found == {(side.calls[namesake], "output")}

    def has_second_result(self, row: int) -> bool:
        side = self._mine.side
        beside = (other for other in (row - 1, row + 1) if other in self._mine.entries and side.io[other] == "output")
        return any(side.calls[other] == side.calls[row] and side.form[other] == side.form[row] for other in beside)

    def _leads_on(self, proposal: Proposal) -> bool:
        """Where a row equals the proposed golden, what is made from the row must be right."""
        close = [(row, guess.distance) for row, guess in proposal.guesses.items() if guess.distance < CLOSE]
        wrong = sum(min(self._after(row, 2), default=0) > max(STANDS_OUT * far, CLOSE / 2) for row, far in close)
        return 2 * wrong <= len(close)

    def hands_on(self, row: int) -> bool:
        """Whether the copy is a module's output that a module inside it made."""
        side, original = self._mine.side, self._mine.original[row]
        if side.op[row] == ROOT or side.op[original].startswith((f"{side.op[row]}.", f"{side.op[row]}/")):
            return True
        call, callers = side.tensor[original].rsplit(":", 2)[0], set()
        while (call := self._parents.get(call, "")) not in callers:
            callers.add(call)
        return side.tensor[row].rsplit(":", 2)[0] in callers

    @cached_property
    def _parents(self) -> dict[str, str]:
        side, parents = self._mine.side, self._mine.side.texts("parent")
        return {side.tensor[row].rsplit(":", 2)[0]: parents[row] for row in self._mine.entries}

    def _earns_its_recipe(self, proposal: Proposal) -> bool:
        """Far from the goldens, anything made of them is a little like a tensor, so it must be nearer than they are."""
        evidence, guesses = self._evidence, proposal.guesses.values()
        first = next(iter(guesses))
        # Behind a gross fault many sums are alike. And a term that no row has may be this row's own golden.
        is_doubtful = proposal.nearest > 3 * CLOSE or not all(map(self._ledger.has_claim_on, evidence.rows_of(first)))
        if type(first.recipe) is Summed and is_doubtful:
            return False
        if not first.recipe.combines or (isinstance(first.recipe, Rotated) and self._keeps_lengths(first)):
            return True
        return all(
            sum(proposal.distances)
            < _GAIN * sum(evidence.likeness.distances((it.entry, it.goldens[n]) for it in guesses))
            for n, other in enumerate(first.goldens)
            if self._theirs.kinds[other] == self._mine.kinds[first.entry]
        )

    def _keeps_lengths(self, guess: Guess) -> bool:
        """A wrong rotation may be nearer to none than to the right one, but any leaves each token its length."""
        mine, theirs = self._mine.sample(guess.entry), self._theirs.sample(guess.goldens[0])
        lengths = [np.linalg.norm(one[:, : mine.shape[1]].astype(float), axis=1) for one in (mine, theirs)]
        return np.allclose(lengths[0], lengths[1], rtol=CLOSE / 2, atol=0)

    def _has_other_owners(self, proposal: Proposal) -> bool:
        """Whether the names give most of these goldens to other tensors, which nothing has yet taken them from."""
        born, count = self._mine.born, 0
        for row, guess in proposal.guesses.items():
            owners = {self._owners.get(self._theirs.born[other], row) for other in self._evidence.rows_of(guess)}
            count += any(
                born[it] != born[row] and it not in self._ledger.chosen for it in owners - self._ledger.disowned
            )
        return 2 * count > len(proposal.guesses)

    def _is_refuted(self, proposal: Proposal) -> bool:
        """If most of these rows were so far off, what follows them could not be right. Behind a fault, none tells."""
        guesses = proposal.guesses.items()
        telling = [item for item in guesses if median_low(self._after(item[0], 5) or [1]) < CLOSE] or list(guesses)
        return 2 * sum(self.stands_out(row, guess.distance) for row, guess in telling) > len(telling)

    def stands_out(self, row: int, distance: float) -> bool:
        after = [] if self._evidence.are_weights or distance < 2 * CLOSE else self._after(row, 5)
        return bool(after) and distance > STANDS_OUT * median_low(after)

    def _after(self, row: int, count: int) -> list[float]:
        """How near the next distinct tensors are to any golden."""
        first = bisect_right(self._distinct, row)
        return [self._evidence.best[other] for other in self._distinct[first : first + count]]

    @cached_property
    def _distinct(self) -> list[int]:
        mine = self._mine
        floats = (row for row in mine.entries if row not in mine.original and "float" in mine.side.form[row].dtype)
        return [row for row in floats if any(mine.is_telling[entry] for entry in mine.entries[row].values())]
