"""Look up the golden for a name, in the scope, step and rank that an actual row is in."""

from functools import cached_property
from typing import NamedTuple

from msacc_nb.analysis.matching.side import Place, Side
from msacc_nb.containers.ge_codes import file_safe
from msacc_nb.errors import some

Runs = dict[int, int]
"""The rows of one tensor, by run."""


class Shelf:
    """The goldens of one place."""

    def __init__(self, side: Side, place: Place, rows: list[int]) -> None:
        self.place, self.rows, self._side = place, rows, side
        self.by_name: dict[str, Runs] = {}
        for row in rows:
            self.by_name.setdefault(f"{side.op[row]}:{side.io[row]}:{side.slot[row]}", {})[side.run[row]] = row

    @cached_property
    def by_file_name(self) -> dict[str, list[Runs]]:
        spelt: dict[str, list[Runs]] = {}
        for name, runs in self.by_name.items():
            spelt.setdefault(file_safe(name), []).append(runs)
        return spelt

    @cached_property
    def by_origin(self) -> dict[str, Runs]:
        """Where several outputs stand for one tensor, the op that computed it wins over later conversions."""
        side = self._side
        found: dict[str, Runs] = {}
        for row in self.rows:
            if side.origin[row] and side.io[row] == "output":
                found.setdefault(side.origin[row], self.by_name[f"{side.op[row]}:output:{side.slot[row]}"])
        return found

    @cached_property
    def by_alias(self) -> dict[str, list[int]]:
        aliases = self._side.aliases
        found: dict[str, list[int]] = {}
        for row in self.rows:
            if aliases[row]:
                found.setdefault(aliases[row], []).append(row)
        return found


class Reach(NamedTuple):
    """The shelves that one actual place may draw on, in tiers: a tier is tried only if the one before has nothing."""

    tiers: list[list[Shelf]]
    note: str
    """What was assumed or, with no tiers, why there is nothing."""


class GoldenIndex:
    def __init__(self, golden: Side, actual_places: list[Place]) -> None:
        self.shelves: dict[tuple[int | None, int | None], list[Shelf]] = {}
        for place, rows in golden.rows_by_place().items():
            self.shelves.setdefault(place[1:], []).append(Shelf(golden, place, rows))
        self._golden = [{key[axis] for key in self.shelves} for axis in (0, 1)]
        self._actual = [{place[axis] for place in actual_places} for axis in (1, 2)]
        self._scopes = {shelf.place[0] for shelves in self.shelves.values() for shelf in shelves}

    def reach(self, place: Place) -> Reach:
        scope, step, rank = place
        (steps, step_note), (ranks, rank_note) = self._choices(0, "step", step), self._choices(1, "rank", rank)
        tiers = []
        for key in ((step, rank) for step in steps for rank in ranks):
            shelves = self.shelves.get(key, [])
            if scope in self._scopes:
                tiers += [[shelf] for name in dict.fromkeys((scope, "")) for shelf in shelves if shelf.place[0] == name]
            elif shelves:
                tiers.append(shelves)
        if tiers:
            return Reach(tiers, "; ".join(filter(None, (step_note, rank_note))))
        held = ", ".join(
            f"{word} {some(sorted(values - {None}, key=lambda value: value or 0))}"
            for word, values in zip(("steps", "ranks"), self._golden, strict=True)
            if values - {None}
        )
        return Reach([], f"the golden has {held}, and none for step {step}, rank {rank}: pass the matching part of it")

    def _choices(self, axis: int, word: str, value: int | None) -> tuple[list[int | None], str]:
        """A golden with no step serves each. So does its only step, if the actual side has only one too."""
        golden, actual = self._golden[axis] - {None}, self._actual[axis]
        if value not in golden and len(golden) == 1 and (value is None or len(actual) == 1):
            (only,) = golden
            return [only, None], "" if value is None else f"{word} {value} was paired with the golden's {word} {only}"
        return list(dict.fromkeys((value, None))), ""
