"""A pass may cut a tensor into tiles, each of which is compared with its part of the whole."""

from collections.abc import Iterator

from msacc_nb.readers.rules import Candidates, Pair, Rule, View


class Tiles(Rule):
    def applies(self) -> bool:
        self._starts, self._corners = self.actual.cells("tile_start"), self.golden.cells("tile_start")
        self._rules, self._cut_out = self.actual.texts("alias_rule"), set[int]()
        return any(start is not None for start in self._starts)

    def propose(self, row: int, candidates: Candidates) -> Pair | None:
        """The tensor that holds the tile, unless the golden has the tile itself."""
        actual, namesake = self.actual, candidates.by_name.get(self.actual.name[row])
        if self._starts[row] is None or (namesake and candidates.pair(row, namesake)):
            return None
        for other in candidates.by_alias.get(actual.aliases[row], ()):
            if self._contains(other, row):
                self._cut_out.add(row)
                return candidates.pair_by_alias(row, other, self._rules[row])
        return None

    def views(self, pairs: list[Pair]) -> Iterator[Pair]:
        """A namesake of the same shape is the tile itself, though a later pass may count it from another corner."""
        for pair in pairs:
            start, corner = self._starts[pair.row], self._corners[pair.golden_row] if pair.golden else None
            if start is None or corner is None:
                continue
            if pair.row in self._cut_out or self.actual.form[pair.row].shape != self.golden.form[pair.golden_row].shape:
                within = [int(at - first) for at, first in zip(start, corner, strict=False)]
                yield pair._replace(golden=View(pair.golden_row, within))

    def _contains(self, other: int, row: int) -> bool:
        inner, outer = self.actual.form[row].shape or (), self.golden.form[other].shape or ()
        start, outer_start = self._starts[row], self._corners[other]
        outer_start = [0] * len(outer) if outer_start is None else outer_start
        return len(start) == len(inner) == len(outer_start) == len(outer) and all(
            first <= at <= first + length - count
            for at, count, first, length in zip(start, inner, outer_start, outer, strict=True)
        )
