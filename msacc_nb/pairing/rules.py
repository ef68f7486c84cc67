"""The order of the rules, and those that hold for any dump."""

from functools import cached_property

from msacc_nb.pairing.by_statistics import ByStatistics
from msacc_nb.readers.rules import Candidates, Pair, Rule, Side, View, first_row

_BY_SHIFTING_NAME, _BY_ALIAS, _BY_FIRM_NAME = 1, 2, 3


def in_order(actual: Side, of_vendors: list[Rule]) -> list[Rule]:
    by_names = [ByAlias(actual), ByOrigin(actual), ByName(actual), ByAliasAtLast(actual)]
    return [FixedName(actual), *of_vendors, *by_names, ByStatistics(actual)]


class ByName(Rule):
    """The first wanted name that the golden has: the row's own, its origin's, or an input's producer's."""

    def propose(self, row: int, candidates: Candidates) -> Pair | None:
        actual, wanted = self.actual, self.actual.wanted
        names, is_fixed = wanted.names[row], row in wanted.fixed
        for name in names:
            is_own_spelling = actual.file_safe[row] and name not in (actual.origin[row], "")
            runs = candidates.named(name, is_own_spelling, is_listed=row in wanted.listed)
            if not runs or not (is_fixed or self._is_meant(row, name, first_row(runs))):
                continue
            pair = candidates.pair(row, runs, "" if is_own_spelling and not is_fixed else name)
            if pair and name != names[0] and name == actual.name[row] and actual.io[row] == "output":
                return pair._replace(note=f"the golden has no {names[0]}, so the op's own name was used")
            return pair
        return None

    @cached_property
    def _aliases(self) -> dict[str, str]:
        actual = self.actual
        return {
            name: alias
            for name, alias in zip(actual.tensor, actual.aliases, strict=True)
            if alias and ":input:" in name
        }

    def _is_meant(self, row: int, name: str, other: int) -> bool:
        if self.golden.from_device and name == self.actual.name[row]:
            return False  # the rule for two builds has turned it down
        if (
            name != self.actual.name[row]
            and (alias := self.golden.aliases[other])
            and self._aliases.get(name, alias) != alias
        ):
            return False  # the producer's slot holds another argument there
        return _is_itself(self.golden, other, name) or self.golden.origin[other] == self.actual.origin[row]


class FixedName(ByName):
    """A golden that the user or a rule has named is the row's, or it has none."""

    def propose(self, row: int, candidates: Candidates) -> Pair | None:
        if row not in self.actual.wanted.fixed:
            return None
        pair, note = super().propose(row, candidates), self.actual.wanted.listed.get(row)
        return Pair(View(row)) if pair is None else pair._replace(note=note) if note else pair


class ByOrigin(Rule):
    """An op of the golden's build that holds the wanted tensor of the original model."""

    def applies(self) -> bool:
        return any(self.golden.origin)

    def propose(self, row: int, candidates: Candidates) -> Pair | None:
        for name in self.actual.wanted.names[row]:
            runs, namesake = candidates.by_origin.get(name), candidates.by_name.get(name)
            if runs and not (namesake and _is_itself(self.golden, first_row(namesake), name)):
                return candidates.pair(row, runs)
        return None


class ByAliasAtLast(Rule):
    """A second key that the reader gave both tensors. A tile's names only the tensor that it is part of."""

    def applies(self) -> bool:
        self._rules, self._tile_starts = self.actual.texts("alias_rule"), self.actual.cells("tile_start")
        return any(self.actual.aliases) and any(self.golden.aliases)

    def propose(self, row: int, candidates: Candidates) -> Pair | None:
        actual, golden, alias = self.actual, self.golden, self.actual.aliases[row]
        if not alias or self._tile_starts[row] is not None:
            return None
        twin = candidates.by_name.get(actual.name[row], {}).get(actual.run[row])
        fitting = [other for other in candidates.by_alias.get(alias, ()) if golden.run[other] == actual.run[row]]
        fitting = [twin] if twin in fitting else fitting
        return candidates.pair_by_alias(row, fitting[0], self._rules[row]) if len(fitting) == 1 else None


class ByAlias(ByAliasAtLast):
    """It outranks the row's own name, whose numbers shift between builds, but not an origin."""

    def propose(self, row: int, candidates: Candidates) -> Pair | None:
        pair = super().propose(row, candidates) if self.actual.origin[row] in ("", self.actual.name[row]) else None
        return pair._replace(claim=_BY_ALIAS) if pair and pair.note else pair

    def review(self, pair: Pair) -> Pair:
        """Where one row has a golden by name and another by alias, the name yields only if it may have shifted."""
        actual, row = self.actual, pair.row
        if pair.name != actual.tensor[row] or actual.aliases[row] == self.golden.aliases[pair.golden_row]:
            return pair
        may_have_shifted = actual.aliases[row] and row not in actual.wanted.fixed
        return pair._replace(claim=_BY_SHIFTING_NAME if may_have_shifted else _BY_FIRM_NAME)


def _is_itself(golden: Side, row: int, name: str) -> bool:
    """A golden output that stands for another tensor is not the one wanted, whatever its name."""
    return golden.origin[row] in ("", name, golden.name[row]) or golden.io[row] == "input"
