"""Put each actual row, with the goldens of its place, to the rules in turn. Only this decides who pairs with whom."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from msacc_nb.errors import joined, some
from msacc_nb.pairing.given_names import ListedPairs
from msacc_nb.readers.common.places import Place
from msacc_nb.readers.rules import AmbiguousError, Candidates, Pair, Rule, Side, Spellings, View

Moment = tuple[int | None, int | None]
"""(step, rank)."""


class Reach(NamedTuple):
    """The pools that one actual place may draw on. Each is tried only if those before it have nothing."""

    pools: list[Candidates]
    note: str
    """What was assumed or, with no pools, why there is nothing."""


class Resolver:
    """`pairs` has one for each actual row, and `rules` are those that apply."""

    def __init__(self, actual: Side, golden: Side, rules: list[Rule], *, is_sharded: bool) -> None:
        self.actual, self.golden = actual, golden
        for rule in rules:
            rule.golden = golden
        self.rules = [rule for rule in rules if rule.applies()]
        for rule in self.rules:
            ListedPairs(rule.listed()).apply(actual, rule.LISTED_BY)
        self.index = GoldenIndex(actual, golden, is_sharded=is_sharded)
        self.pairs: list[Pair] = [Pair(View(-1))] * actual.size
        for place, rows in actual.rows_by_place.items():
            self._resolve(rows, self.index.reach(place))
        for rule in self.rules:
            for pair in list(rule.views(self.pairs)):
                self.pairs[pair.row] = pair

    def _resolve(self, rows: list[int], reach: Reach) -> None:
        proposers, reviewers = (self._overriding(name) for name in ("propose", "review"))
        claims = []
        for row in rows:
            try:
                pair = self._search(row, reach, proposers)
            except AmbiguousError as doubt:
                pair = Pair(View(row)).refused(f"{doubt} Say which is meant with mapping=.", doubt.rows)
            for review in reviewers:
                pair = review(pair)
            self.pairs[row] = pair
            if pair.claim:
                claims.append(pair)
        strongest = {pair.golden_row: pair for pair in sorted(claims, key=lambda pair: pair.claim)}
        for pair in claims:
            if pair.claim < (winner := strongest[pair.golden_row]).claim:
                why = f"the golden's {pair.name} belongs to {self.actual.tensor[winner.row]}"
                self.pairs[pair.row] = pair.refused(why)

    def _overriding(self, name: str) -> list[Any]:
        return [getattr(rule, name) for rule in self.rules if getattr(type(rule), name) is not getattr(Rule, name)]

    def _search(self, row: int, reach: Reach, proposers: list[Callable[[int, Candidates], Pair | None]]) -> Pair:
        for candidates in reach.pools:
            pair = None
            for propose in proposers:
                if pair := propose(row, candidates):
                    break
            if pair and pair.golden:
                if scopes := candidates.rival_scopes.get(self.golden.name[pair.golden.row]):
                    message = f"The golden is ambiguous: it has {pair.name} in the scopes {some(scopes)}."
                    raise AmbiguousError(message, [pair.golden.row])
                return pair._replace(note=joined(reach.note, pair.note)) if reach.note else pair
        return Pair(View(row), note=self._why_none(row) if reach.pools else reach.note)

    def _why_none(self, row: int) -> str:
        actual, names, is_fixed = self.actual, self.actual.wanted.names[row], row in self.actual.wanted.fixed
        if is_fixed and not names:
            return "the golden has no such tensor" if actual.wanted.listed.get(row) else "mapping= gives it no golden"
        if actual.no_origin[row] and not is_fixed:
            return actual.no_origin[row]
        wanted = (names or (actual.name[row],))[0 if actual.io[row] == "output" else -1]
        if actual.wanted_run[row]:
            return f"the golden has no run {actual.wanted_run[row] + 1} of {wanted}"
        for rule in () if is_fixed else self.rules:
            if why := rule.why_none(row, wanted):
                return why
        if actual.io[row] == "input" and actual.producers[row] is None:
            return f"the golden has no {wanted}. Pass graph= to compare an input with its producer's golden"
        return f"the golden has no {wanted}. Dump it too or, if it has another name, pass graph=, mapping= or rename="


class GoldenIndex:
    def __init__(self, actual: Side, golden: Side, *, is_sharded: bool) -> None:
        self._actual, self._golden, self._spellings = actual, golden, Spellings.of(actual, golden)
        self.scopes: dict[Moment, dict[str, list[int]]] = {}
        for place, rows in golden.rows_by_place.items():
            self.scopes.setdefault(place[1:], {})[place.scope] = rows
        self._numbers = [{moment[axis] for moment in self.scopes} - {None} for axis in (0, 1)]
        self._is_one = [
            len({place.step for place in actual.rows_by_place}) == 1,
            len({p[2] for p in actual.rows_by_place}) == 1,
        ]
        self._is_sharded = is_sharded
        self._shared = golden.rows_by_scope.keys() & {place.scope for place in actual.rows_by_place}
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
