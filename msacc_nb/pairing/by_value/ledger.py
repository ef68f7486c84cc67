"""Which row has got which goldens, and on what ground."""

from collections.abc import Hashable
from enum import Enum
from typing import NamedTuple

from msacc_nb.pairing.by_value.limits import ALIKE, CLOSE, SEVERAL, rounding_of
from msacc_nb.pairing.by_value.patterns import Evidence, Guess, NamePattern
from msacc_nb.pairing.by_value.proposals import Proposal
from msacc_nb.pairing.by_value.recipes import Summed

Ground = Enum("Ground", "NAME VALUES PATTERN ORDER")


class Choice(NamedTuple):
    ground: Ground
    goldens: tuple[int, ...]
    """Their rows."""
    guess: Guess | None = None
    """None where the tensors cannot be read alike, which the comparison will then report."""
    pattern: NamePattern | None = None
    """What then says how they should have been read."""


class Ledger:
    """`settled` are the rows whose pairs are not in question, with their goldens."""

    def __init__(self, evidence: Evidence, settled: dict[int, tuple[int, ...]]) -> None:
        self._evidence, self._mine, self._theirs = evidence, evidence.mine, evidence.theirs
        self.chosen = {row: Choice(Ground.NAME, goldens) for row, goldens in settled.items()}
        self.disowned: set[int] = set()
        """The rows whose namesakes are other tensors."""
        self._claims: dict[Hashable, Guess] = {}

    def choose(self, row: int, guess: Guess, ground: Ground | None = None) -> None:
        evidence, families = self._evidence, self._mine.families
        goldens = evidence.rows_of(guess)
        if goldens == (evidence.namesakes.get(row),) or row in evidence.given:
            ground = Ground.NAME
        is_evident = guess.distance < CLOSE or len(families.members[families.of[row][0]]) == 1
        self.chosen[row] = Choice(ground or (Ground.VALUES if is_evident else Ground.PATTERN), goldens, guess)
        for key in self._uses(guess):
            self._claims.setdefault(key, guess)

    def _uses(self, guess: Guess) -> list[Hashable]:
        born: list[Hashable] = [self._theirs.born[self._theirs.rows[other]] for other in guess.goldens]
        if (part := guess.recipe.part) is None:
            return born
        return [(*born, pick) for pick in (part if isinstance(part, tuple) else [part])]

    def claimed(self) -> set[int]:
        """The distinct goldens that some row has."""
        return {self._theirs.born[other] for choice in self.chosen.values() for other in choice.goldens}

    def has_claim_on(self, golden: int) -> bool:
        return self._theirs.born[golden] in self._claims

    def is_taken(self, proposal: Proposal, *, for_sure: bool = False) -> bool:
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

    @property
    def is_shown(self) -> bool:
        """Whether enough tensors bear out what the names alone did not give."""
        mine, shown = self._mine, {}
        for row, (ground, goldens, guess, _) in self.chosen.items():
            if guess and guess.distance < ALIKE and mine.is_telling[guess.entry] and ground is not Ground.ORDER:
                is_made = self._evidence.is_made(guess)
                shape, other = mine.model_pass.shape(row), self._theirs.model_pass.shape(goldens[0])
                if ground is not Ground.NAME or is_made or (shape != other and sorted(shape) == sorted(other)):
                    is_pieced = is_made and not isinstance(guess.recipe, Summed)  # each piece is a tensor that agrees
                    shown[mine.twin[guess.entry]] = SEVERAL if is_pieced and guess.distance < CLOSE else 1
            if len(shown) >= SEVERAL:
                break
        # Behind a fault in the first op nothing agrees, but two long runs do not have the same sizes by chance.
        is_whole = len(self.chosen) == len(mine.entries) == len(self._theirs.entries) >= SEVERAL**2
        return sum(shown.values()) >= SEVERAL or (is_whole and bool(shown) and not self._evidence.namesakes)
