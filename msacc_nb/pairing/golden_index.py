"""Which scopes, steps and ranks of the golden each of the actual's may draw on."""

from functools import cached_property
from typing import NamedTuple

from msacc_nb.errors import joined, some
from msacc_nb.readers.rules.candidates import Candidates, Spellings
from msacc_nb.readers.rules.side import Place, Side

Moment = tuple[int | None, int | None]
"""(step, rank)."""


class Reach(NamedTuple):
    """The pools that one actual place may draw on. Each is tried only if those before it have nothing."""

    pools: list[Candidates]
    note: str
    """What was assumed or, with no pools, why there is nothing."""


class GoldenIndex:
    def __init__(self, actual: Side, golden: Side, *, is_sharded: bool) -> None:
        self._actual, self._golden, self._spellings = actual, golden, Spellings.of(actual, golden)
        self.scopes: dict[Moment, dict[str, list[int]]] = {}
        for place, rows in golden.rows_by_place.items():
            self.scopes.setdefault(place[1:], {})[place[0]] = rows
        self._numbers = [{moment[axis] for moment in self.scopes} - {None} for axis in (0, 1)]
        self._is_one = [
            len({place[1] for place in actual.rows_by_place}) == 1,
            len({p[2] for p in actual.rows_by_place}) == 1,
        ]
        self._is_sharded = is_sharded
        self._shared = golden.rows_by_scope.keys() & {place[0] for place in actual.rows_by_place}
        self.scopes_correspond = bool(self._shared - {""})
        """Both sides name their scopes alike, so another scope's golden is another tensor."""
        self._pools: dict[tuple[Moment, str | None], Candidates] = {}

    def reach(self, place: Place) -> Reach:
        scope, step, rank = place
        (steps, step_note), (ranks, rank_note) = self._choices(0, "step", step), self._choices(1, "rank", rank)
        moments = [(step, rank) for step in steps for rank in ranks if (step, rank) in self.scopes]
        if not moments:
            wanted = ", ".join(f"{word} {n}" for word, n in (("step", step), ("rank", rank)) if n is not None)
            lack = f"none for {wanted}" if wanted else "this tensor has no step or rank"
            return Reach([], f"the golden has {self._held}, and {lack}: pass the matching part of it")
        names = list(dict.fromkeys((scope, ""))) if self.scopes_correspond or scope in self._shared else [None]
        pools = [pool for moment in moments for name in names if (pool := self._pool(moment, name))]
        if not pools:
            return Reach([], f"the golden has no scope {scope!r} here. It has {some(self.scopes[moments[0]])}")
        return Reach(pools, joined(step_note, rank_note))

    @cached_property
    def _held(self) -> str:
        return ", ".join(
            f"{word} {some(sorted(values, key=lambda value: value or 0))}"
            for word, values in zip(("steps", "ranks"), self._numbers, strict=True)
            if values
        )

    def _pool(self, moment: Moment, scope: str | None) -> Candidates | None:
        """With no scope, all of them together."""
        if (moment, scope) not in self._pools:
            scopes = self.scopes[moment]
            if scope is not None and scope not in scopes:
                return None
            rows = sorted(row for rows in scopes.values() for row in rows) if scope is None else scopes[scope]
            self._pools[moment, scope] = Candidates(self._actual, self._golden, rows, self._spellings)
        return self._pools[moment, scope]

    def _choices(self, axis: int, word: str, value: int | None) -> tuple[list[int | None], str]:
        """A golden with no step serves each. So does its only step, if the actual side has only one too."""
        golden = self._numbers[axis]
        serves_all = value is None or (self._is_sharded and word == "rank")
        if value not in golden and len(golden) == 1 and (serves_all or self._is_one[axis]):
            (only,) = golden
            return [only, None], "" if serves_all else f"{word} {value} was paired with the golden's {word} {only}"
        return list(dict.fromkeys((value, None))), ""
