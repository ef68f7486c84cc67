"""Two implementations each have tensors that the other never makes. Those are not missing."""

from collections import Counter
from collections.abc import Collection
from functools import cached_property

from msacc_nb.pairing.by_value.catalogue import Families
from msacc_nb.readers.common.places import Place
from msacc_nb.readers.rules import Absence, Pair, Rule, Side
from msacc_nb.tables import Edges

_INNER = "the actual's implementation makes no such tensor, and what comes after it was compared"


class SpareInputs(Rule):
    """Masks, positions, caches and attention weights are as the way of batching makes them."""

    def review_absence(self, absence: Absence) -> Absence:
        is_spare = self.golden.io[absence.row] == "input" or len(self.golden.form[absence.row].shape or ()) == 4
        is_spare |= absence.op in ("attention_mask", "position_ids")
        return absence._replace(excuse="") if is_spare else absence


class SpareGoldens(Rule):
    """`copies` are the golden's rows that repeat an earlier one, and `claimed` those whose values are paired."""

    def __init__(self, actual: Side, pairs: list[Pair], copies: Collection[int], claimed: Collection[int]) -> None:
        super().__init__(actual)
        self._copies, self._claimed = copies, claimed
        self._paired: dict[Place, set[int]] = {}
        for pair in pairs:
            if pair.golden:
                self._paired.setdefault(actual.place[pair.row], set()).update(pair.golden.rows)
        self._excuses: dict[tuple[Place, Place], dict[int, str]] = {}

    def review_absence(self, absence: Absence) -> Absence:
        key = absence.place, self.golden.place[absence.row]
        if key not in self._excuses:
            self._excuses[key] = self._excused(*key)
        return absence._replace(excuse=self._excuses[key].get(absence.row))

    def _excused(self, place: Place, golden_place: Place) -> dict[int, str]:
        """What a run that stopped early would lack, or what all other layers have, is still missing."""
        golden, paired = self.golden, self._paired.get(place, set())
        rows = golden.rows_by_place[golden_place]
        last = max((position for position, row in enumerate(rows) if row in paired), default=-1)
        calls = {golden.calls[row] for row in paired if golden.io[row] == "output"}
        families = Families(golden, ((golden.tensor[row], row) for row in rows))
        counts = Counter(families.of[row][0] for row in rows if row in paired)
        found = {}
        for position, row in enumerate(rows if last >= 0 else ()):
            family = families.of[row][0]
            is_usual = 2 * counts[family] >= len(families.members[family])
            if row in self._claimed or golden.io[row] == "input" or (self._is_copy(row) and not is_usual):
                found[row] = ""
            elif (position < last or golden.calls[row] in calls) and not is_usual:
                found[row] = _INNER
        return found

    def _is_copy(self, row: int) -> bool:
        is_handed_on = self._edges[row] == Edges.GRAPH and "parent" in self.golden.table
        return row in self._copies or (is_handed_on and len(self.golden.upstream[row] or ()) == 1)

    @cached_property
    def _edges(self) -> list[str]:
        return self.golden.texts("edges")
