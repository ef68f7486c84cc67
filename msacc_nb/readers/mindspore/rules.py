"""MindSpore numbers the ops of one scope and type in turn, so where a run has more of them, a name proves little."""

import glob
import re
from functools import cached_property

from msacc_nb.readers.common.folder import Selection
from msacc_nb.readers.rules import Needs, Pair, Rule
from msacc_nb.tables import file_safe

_FAMILY = re.compile(r"(.*)/([0-9]+) of ([0-9]+):(?:in|out)put:[0-9]+", re.DOTALL)
_NUMBERED = re.compile(r"(.*-op)([0-9]{1,9})", re.DOTALL)


class OpNumbers(Rule):
    def needs(self, selection: Selection) -> Needs:
        """An op's whole family, which either side may know in its real spelling."""
        stems = {file_safe(match[1]) for op in set(self.actual.op) if (match := _NUMBERED.fullmatch(op))}
        return Needs(patterns=[f"{glob.escape(stem).replace('_', '?')}*" for stem in stems])

    def applies(self) -> bool:
        return any(self.actual.aliases) and any(self.golden.aliases)

    def review(self, pair: Pair) -> Pair:
        """A pair by name says what was assumed. It is refused if each run has a number that the other lacks, and the
        op has another rank in each: a run that stopped early, or dumped only some ops, does not look like that.
        """
        aliases = self.actual.aliases[pair.row], self.golden.aliases[pair.golden_row]
        if not pair.golden or aliases[0] == aliases[1] or pair.row in self.actual.wanted.fixed:
            return pair
        mine, theirs = map(_FAMILY.fullmatch, aliases)
        if not (mine and theirs) or mine[1] != theirs[1] or mine[3] == theirs[3]:
            return pair
        here, there = (side.get(mine[1], set()) for side in self._numbers)
        counts = f"its scope has {mine[3]} such ops here and {theirs[3]} in the golden"
        if mine[2] != theirs[2] and here - there and there - here:
            why = f"{counts}, and their -opN numbers have shifted, so its golden is ambiguous. Name it in mapping="
            return pair.refused(why, rivals=())
        return pair.noting(f"paired by its -opN number, though {counts}. If the numbers shifted, pass mapping=")

    @cached_property
    def _numbers(self) -> list[dict[str, set[int]]]:
        """Of each side, those in each family of ops."""
        found: list[dict[str, set[int]]] = [{}, {}]
        for numbers, side in zip(found, (self.actual, self.golden), strict=True):
            for alias, op in set(zip(side.aliases, side.op, strict=True)):
                if (family := _FAMILY.fullmatch(alias)) and (number := _NUMBERED.fullmatch(op)):
                    numbers.setdefault(family[1], set()).add(int(number[2]))
        return found
