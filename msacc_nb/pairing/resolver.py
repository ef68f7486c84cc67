"""Put each actual row to the rules in turn. Only this decides who pairs with whom."""

from collections.abc import Callable
from typing import Any

from msacc_nb.errors import joined, some
from msacc_nb.pairing.golden_index import GoldenIndex, Reach
from msacc_nb.pairing.listed import ListedPairs
from msacc_nb.readers.rules.candidates import AmbiguousError, Candidates
from msacc_nb.readers.rules.pairs import Pair, View
from msacc_nb.readers.rules.rule import Rule
from msacc_nb.readers.rules.side import Side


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
            return "mapping= gives it no golden"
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
