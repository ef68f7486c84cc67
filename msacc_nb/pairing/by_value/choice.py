"""Settle each row's golden: the surest proposals first, then what their order leaves no doubt about, then copies."""

from collections import defaultdict
from heapq import heapify, heappop, heappush

from msacc_nb.pairing.by_value.gaps import pairs_in_gaps
from msacc_nb.pairing.by_value.ledger import Choice, Ground, Ledger
from msacc_nb.pairing.by_value.limits import ALIKE, CLOSE
from msacc_nb.pairing.by_value.patterns import AS_IT_IS, Evidence, Guess
from msacc_nb.pairing.by_value.proposals import Proposal, Proposer, Stretch
from msacc_nb.pairing.by_value.scrutiny import Scrutiny
from msacc_nb.tables import grouped

_MOST_REREAD = 128


class Chooser:
    """It fills the ledger. `shares` is the number of ranks that may each hold a part of a tensor."""

    def __init__(self, evidence: Evidence, ledger: Ledger, shares: int) -> None:
        self._evidence, self._mine, self._ledger, self._chosen = evidence, evidence.mine, ledger, ledger.chosen
        self._proposer = Proposer(evidence, shares)
        self._followed: list[tuple[Stretch, Proposal]] = []
        open_rows = (row for row in self._mine.entries if row not in self._chosen)
        families = grouped(((self._mine.families.of[row][0], row in evidence.given), row) for row in open_rows)
        stretches = self._proposer.stretches(part for rows in families.values() for part in evidence.stretches(rows))
        self.scrutiny = Scrutiny(evidence, ledger, stretches)

        kinds = grouped((self._are_copies(one), one) for one in stretches)
        originals, copies = kinds.get(False, []), kinds.get(True, [])
        self._settle(originals, sure_only=True)
        self._follow_regardless(CLOSE)
        # A call's outputs may have been made in any order, as a residual is made before its norm.
        rows = sorted(row for one in originals for row in one.rows if row not in self._chosen)
        self._fill_gaps([row for row in rows if not self.scrutiny.has_second_result(row)])
        self._settle([one for one in originals if self._is_untouched(one)], sure_only=False)
        self._settle(self._leftovers(originals), sure_only=False)
        self._fill_gaps(rows)
        self._fill_gaps([row for row in rows if self._mine.side.slot[row]], earlier_by=2)
        self._settle_copies(copies)
        self._settle_copies(self._leftovers(copies))
        self._drop_lone_parts()
        self._follow_regardless(0)
        self._drop_extra_calls()

    def _are_copies(self, stretch: Stretch) -> bool:
        """Whether these rows only take in, or hand on, what other rows hold."""
        mine = self._mine
        rows = [row for row in stretch.probes if row in mine.original and row not in self._evidence.given]
        return 2 * sum(mine.side.io[row] == "input" or self.scrutiny.hands_on(row) for row in rows) > len(
            stretch.probes
        )

    def _is_untouched(self, stretch: Stretch) -> bool:
        return len(stretch.rows) > 1 and self._chosen.keys().isdisjoint(stretch.rows)

    def _settle(self, stretches: list[Stretch], *, sure_only: bool) -> None:
        queue = [(one.proposals[0].urgency, number, 0) for number, one in enumerate(stretches) if one.proposals]
        heapify(queue)
        while queue:
            _, number, place = heappop(queue)
            stretch = stretches[number]
            proposal = stretch.proposals[place]
            if proposal.is_by_name and self.scrutiny.means_something_else(stretch, proposal):
                self._ledger.disowned.update(stretch.rows)
            elif proposal.is_by_name or self.scrutiny.is_credible(stretch, proposal, sure_only=sure_only):
                self._accept(stretch, proposal)
                continue
            if place + 1 < len(stretch.proposals):
                heappush(queue, (stretch.proposals[place + 1].urgency, number, place + 1))

    def _accept(self, stretch: Stretch, proposal: Proposal) -> None:
        evidence, pattern, guesses = self._evidence, proposal.pattern, proposal.guesses
        if len(stretch.rows) > 1:
            self._followed.append((stretch, proposal))
            if pattern.recipe == AS_IT_IS or len(stretch.rows) <= _MOST_REREAD:
                guesses = evidence.guesses(stretch.rows, pattern)
        for row in stretch.rows:
            if row in guesses:
                self._ledger.choose(row, guesses[row])
            elif instance := evidence.instance(row, pattern):
                self._ledger.choose(row, Guess(*instance, pattern.recipe, evidence.best[row]), Ground.PATTERN)

    def _leftovers(self, stretches: list[Stretch]) -> list[Stretch]:
        """Each row that is still open, on its own. A first layer's tensor may follow no pattern."""
        singles = [one for one in stretches if len(one.rows) == 1 and one.rows[0] not in self._chosen]
        left = (row for one in stretches if len(one.rows) > 1 for row in one.rows if row not in self._ledger.disowned)
        return singles + self._proposer.stretches([row] for row in left if row not in self._chosen)

    def _settle_copies(self, stretches: list[Stretch]) -> None:
        for stretch in stretches:
            found = ((row, self._chosen.get(self._mine.original.get(row, -1))) for row in stretch.probes)
            guesses = {row: choice.guess for row, choice in found if choice and choice.guess}
            guesses = {row: guess for row, guess in guesses.items() if not self._mine.ways[guess.entry].summed}
            alike = self._proposer.as_copies(stretch, guesses) if 2 * len(guesses) > len(stretch.probes) else []
            if alike and self.scrutiny.spares_names(stretch, alike[0]):
                self._accept(stretch, alike[0])
            else:
                self._settle([stretch], sure_only=False)

    def _fill_gaps(self, rows: list[int], earlier_by: int = 0) -> None:
        evidence, side = self._evidence, self._mine.side
        waiting = (
            row for row in rows if side.io[row] == "output" and not (row in self._chosen or row in evidence.given)
        )
        places = {row: row - earlier_by for row in waiting}
        for row, other in pairs_in_gaps(evidence, self._ledger, places) if places else ():
            if self.scrutiny.are_unlike(row, other):
                continue
            if not (pair := evidence.fitting(row, other)):
                self._chosen[row] = Choice(Ground.ORDER, (other,))
                continue
            (distance,) = evidence.likeness.distances([pair])
            if not (self.scrutiny.is_rewritten and self.scrutiny.stands_out(row, distance)):
                self._ledger.choose(row, Guess(pair[0], pair[1:], AS_IT_IS, distance), Ground.ORDER)

    def _follow_regardless(self, least: float) -> None:
        """A tensor of the wrong shape, or in a damaged file, keeps its pattern's goldens, and so is reported.

        One that is nearer than `least` to some golden is left open.
        """
        evidence, claimed = self._evidence, self._ledger.claimed()
        for stretch, proposal in self._followed:
            pattern, ground = proposal.pattern, Ground.NAME if proposal.is_by_name else Ground.PATTERN
            for row in (row for row in stretch.rows if row not in self._chosen and self._mine.side.io[row] == "output"):
                found = [evidence.golden_row(row, source) for source in pattern.sources]
                goldens = tuple(other for other in found if other is not None)
                is_free = proposal.is_by_name or not claimed.issuperset(map(evidence.theirs.born.get, goldens))
                if len(goldens) == len(found) and (is_free or pattern.recipe.part) and evidence.best[row] >= least:
                    self._chosen[row] = Choice(ground, goldens, None, pattern)

    def _drop_lone_parts(self) -> None:
        """A tensor that is a part of a golden, where none is any other part, may have been cut short."""
        parts: dict[int, dict[object, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, (_, goldens, guess, _) in self._chosen.items():
            if guess and isinstance(guess.recipe.part, tuple) and row not in self._evidence.given:
                parts[self._evidence.theirs.born[goldens[0]]][guess.recipe.part].append(row)
        for row in (row for found in parts.values() if len(found) == 1 for rows in found.values() for row in rows):
            del self._chosen[row]

    def _drop_extra_calls(self) -> None:
        """Where a family's pattern changes, the call that one side has more falls to a neighbour's golden."""
        families = self._mine.families.of
        guesses = [(row, choice.guess) for row, choice in self._chosen.items() if choice.guess]
        sure = {(families[row][0], guess.goldens) for row, guess in guesses if guess.distance < CLOSE}
        for row, guess in guesses:
            if guess.distance > ALIKE and (families[row][0], guess.goldens) in sure and row not in self._evidence.given:
                del self._chosen[row]
                self._ledger.disowned.add(row)
