"""The golden that a row's name gives it in a pass, also where one side's model sits inside a wrapper."""

from collections import Counter

from msacc_nb.pairing.by_value.lessons import Lineup
from msacc_nb.pairing.by_value.limits import SEVERAL
from msacc_nb.readers.rules import Pair, Side
from msacc_nb.tables import ROOT, split_tensor_name, tensor_name

_DEEPEST = 4


class Namesakes:
    """`prefixes` has each side's: what most of its ops' names start with, and the other side's do not."""

    def __init__(self, actual: Side, golden: Side, pairs: list[Pair]) -> None:
        self._actual, self._golden, self._pairs = actual, golden, pairs
        mine, theirs = ({op for op, _ in side.calls} for side in (actual, golden))
        (count, self.prefixes) = max(
            [(count, (prefix, "")) for prefix, count in _prefixes(mine, theirs)]
            + [(count, ("", prefix)) for prefix, count in _prefixes(theirs, mine)],
            default=(0, ("", "")),
        )
        if count < SEVERAL or count <= 2 * len(mine & theirs):
            self.prefixes = "", ""
        self._is_any_shared = any(self.prefixes) or not mine.isdisjoint(theirs)

    @property
    def rule(self) -> str:
        prefix = max(self.prefixes)
        return prefix and f"paired by its name, but for the prefix {prefix!r}"

    def is_wrapper(self, golden_row: int) -> bool:
        return bool(self.prefixes[1]) and self._golden.op[golden_row] == ROOT

    def of(self, lineup: Lineup, key: str) -> str | None:
        """Its key in the main golden pass."""
        actual, row, golden = self._actual, lineup.actual.rows[key], lineup.tokens.main
        if not (self._is_any_shared or self._pairs[row].golden or row in actual.wanted.fixed or actual.origin[row]):
            return None
        other, wanted, name = self._pairs[row].golden_row, actual.wanted.names[row], lineup.actual.name_of(key)
        if any(self.prefixes) and row not in actual.wanted.fixed:
            names = self._unwrapped(name)
        elif other >= 0:
            return golden.keys.get(other) or golden.find(self._golden.name[other], self._golden.labels[other])
        else:
            names = [*[name] * (actual.name[row] in wanted), *wanted[:1]]
        label = actual.labels[row] * bool(actual.aliases[row])
        return next(filter(None, (golden.find(name, label) for name in names)), None)

    def _unwrapped(self, name: str) -> list[str]:
        (op, io, slot), (mine, theirs) = split_tensor_name(name), self.prefixes
        if op == (mine[:-1] or ROOT):
            return [tensor_name(theirs[:-1] or ROOT, io, slot)]
        return [theirs + name.removeprefix(mine)] if name.startswith(mine) else []


def _prefixes(longer: set[str], shorter: set[str]) -> list[tuple[str, int]]:
    found: Counter[str] = Counter()
    for op in longer - shorter:
        parts = op.split(".", _DEEPEST)
        found.update(".".join(parts[:cut]) + "." for cut in range(1, len(parts)) if ".".join(parts[cut:]) in shorter)
    return found.most_common(1)
