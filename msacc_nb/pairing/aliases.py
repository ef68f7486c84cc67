"""A second key for a tensor, by a rule of its format's own: MindSpore's shifting -opN, an ONNX value, a tile."""

from msacc_nb.pairing.golden_index import Shelf
from msacc_nb.readers.rules.side import Side


class Aliases:
    def __init__(self, actual: Side, golden: Side) -> None:
        self._actual, self._golden = actual, golden
        self.are_used = any(actual.aliases) and any(golden.aliases)
        self.rules = actual.texts("alias_rule")
        self._starts = actual.cells("tile_start"), golden.cells("tile_start")

    def outranks_name(self, row: int) -> bool:
        """Numbers in names shift between builds. A tile's alias names only the tensor that it is part of."""
        return self._starts[0][row] is None and self._actual.origin[row] in ("", self._actual.name[row])

    def find(self, row: int, shelf: Shelf) -> int | None:
        actual, golden = self._actual, self._golden
        candidates = shelf.by_alias.get(actual.aliases[row], ())
        if self._starts[0][row] is not None:
            return next((other for other in candidates if self._contains(other, row)), None)
        twin = shelf.by_name.get(actual.name[row], {}).get(actual.run[row])
        if twin is not None and golden.aliases[twin] == actual.aliases[row]:
            return twin
        fitting = [other for other in candidates if golden.run[other] == actual.run[row]]
        return fitting[0] if len(fitting) == 1 else None

    def _contains(self, other: int, row: int) -> bool:
        inner, outer = self._actual.form[row].shape or (), self._golden.form[other].shape or ()
        start, outer_start = self._starts[0][row], self._starts[1][other]
        outer_start = [0] * len(outer) if outer_start is None else outer_start
        return len(start) == len(inner) == len(outer_start) == len(outer) and all(
            first <= at <= first + length - count
            for at, count, first, length in zip(start, inner, outer_start, outer, strict=True)
        )
