"""Look up the golden for a name, in the scope, step and rank that an actual row is in."""

from functools import cached_property
from typing import NamedTuple

from msacc_nb.errors import some
from msacc_nb.readers.rules.side import Place, Side
from msacc_nb.tables.names import file_safe

Runs = dict[int, int]
"""The rows of one tensor, by run."""

Moment = tuple[int | None, int | None]
"""(step, rank)."""


def first_row(runs: Runs) -> int:
    return next(iter(runs.values()))


class Shelf:
    """The goldens of one step and rank: those of one scope, or of several that the actual side does not tell apart."""

    def __init__(self, side: Side, rows: list[int]) -> None:
        self.rows, self._side = rows, side
        self.by_name: dict[str, Runs] = {}
        self.rival_scopes: dict[str, list[str]] = {}
        """For each name that several scopes have."""
        for row in rows:
            name = side.name[row]
            first = self.by_name.setdefault(name, {}).setdefault(side.run[row], row)
            if first != row:
                self.rival_scopes.setdefault(name, [side.place[first][0]]).append(side.place[row][0])
        self.has_repeats = any(side.run[row] for row in rows)

    @cached_property
    def by_file_name(self) -> dict[str, list[Runs]]:
        spelt: dict[str, list[Runs]] = {}
        for name, runs in self.by_name.items():
            spelt.setdefault(file_safe(name), []).append(runs)
        return spelt

    @cached_property
    def later_runs(self) -> dict[str, Runs]:
        """By names such as `op#1:output:0`, each as a tensor of its own."""
        return {self._side.tensor[row]: {0: row} for row in self.rows if self._side.run[row]}

    @cached_property
    def by_origin(self) -> dict[str, Runs]:
        """Where several outputs stand for one tensor, the op that computed it wins over later conversions."""
        side = self._side
        found: dict[str, Runs] = {}
        for row in self.rows:
            if side.origin[row] and side.io[row] == "output":
                found.setdefault(side.origin[row], self.by_name[side.name[row]])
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
    """The shelves that one actual place may draw on. Each is tried only if those before it have nothing."""

    shelves: list[Shelf]
    note: str
    """What was assumed or, with no shelves, why there is nothing."""


class GoldenIndex:
    def __init__(self, golden: Side, actual_places: list[Place], *, is_sharded: bool = False) -> None:
        self._side = golden
        self.scopes: dict[Moment, dict[str, list[int]]] = {}
        for place, rows in golden.rows_by_place.items():
            self.scopes.setdefault(place[1:], {})[place[0]] = rows
        self._golden = [{moment[axis] for moment in self.scopes} - {None} for axis in (0, 1)]
        self._is_one = [len({place[1] for place in actual_places}) == 1, len({p[2] for p in actual_places}) == 1]
        self._is_sharded = is_sharded
        self._shared = golden.rows_by_scope.keys() & {place[0] for place in actual_places}
        self.scopes_correspond = bool(self._shared - {""})
        """Both sides name their scopes alike, so another scope's golden is another tensor."""
        self._shelves: dict[tuple[Moment, str | None], Shelf] = {}

    def reach(self, place: Place) -> Reach:
        scope, step, rank = place
        (steps, step_note), (ranks, rank_note) = self._choices(0, "step", step), self._choices(1, "rank", rank)
        moments = [(step, rank) for step in steps for rank in ranks if (step, rank) in self.scopes]
        if not moments:
            wanted = ", ".join(f"{word} {n}" for word, n in (("step", step), ("rank", rank)) if n is not None)
            lack = f"none for {wanted}" if wanted else "this tensor has no step or rank"
            return Reach([], f"the golden has {self._held}, and {lack}: pass the matching part of it")
        names = list(dict.fromkeys((scope, ""))) if self.scopes_correspond or scope in self._shared else [None]
        shelves = [shelf for moment in moments for name in names if (shelf := self._shelf(moment, name))]
        if not shelves:
            return Reach([], f"the golden has no scope {scope!r} here. It has {some(self.scopes[moments[0]])}")
        return Reach(shelves, "; ".join(filter(None, (step_note, rank_note))))

    @cached_property
    def _held(self) -> str:
        return ", ".join(
            f"{word} {some(sorted(values, key=lambda value: value or 0))}"
            for word, values in zip(("steps", "ranks"), self._golden, strict=True)
            if values
        )

    def _shelf(self, moment: Moment, scope: str | None) -> Shelf | None:
        """With no scope, all of them together."""
        if (moment, scope) not in self._shelves:
            scopes = self.scopes[moment]
            if scope is not None and scope not in scopes:
                return None
            rows = sorted(row for rows in scopes.values() for row in rows) if scope is None else scopes[scope]
            self._shelves[moment, scope] = Shelf(self._side, rows)
        return self._shelves[moment, scope]

    def _choices(self, axis: int, word: str, value: int | None) -> tuple[list[int | None], str]:
        """A golden with no step serves each. So does its only step, if the actual side has only one too."""
        golden = self._golden[axis]
        serves_all = value is None or (self._is_sharded and word == "rank")
        if value not in golden and len(golden) == 1 and (serves_all or self._is_one[axis]):
            (only,) = golden
            return [only, None], "" if serves_all else f"{word} {value} was paired with the golden's {word} {only}"
        return list(dict.fromkeys((value, None))), ""
