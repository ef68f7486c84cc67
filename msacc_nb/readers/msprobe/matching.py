"""Which of the golden's calls each of a process's calls is."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import pairwise

import numpy as np

from msacc_nb.readers.msprobe.calls import FAR, Calls, Record, kind_of, path_of
from msacc_nb.readers.msprobe.module_paths import same_modules
from msacc_nb.readers.rules.alignment import Aligner, longest_chain
from msacc_nb.readers.rules.figures import other_meanings
from msacc_nb.tables import grouped

_BY_PATH = " by its module's path"
_BY_ORDER = " by aligning the two runs' calls"
_BY_PLACE = ", which takes the same input at the same place among the calls"
_BY_FIGURES = " by its statistics"
_BY_FORWARD = ", as its forward call was"

_SAME_SIZE, _OTHER_SIZE, _SAME_FIGURES, _SAME_LINE, _SAME_NAME = 2.0, 0.5, 3.0, 0.5, 0.01
"""What each adds to the worth of a pair. A name, whose number may have shifted, only breaks ties."""
_MOST_RIVALS, _LAST_CALLS = 64, 24
_KIND, _SIZE, _REACH = 0, 3, 4


class CallMatching:
    """`golden` has each paired call's, and `rule` the words for `reason`. `given` are the user's pairs of calls."""

    def __init__(self, mine: Calls, theirs: Calls, given: Mapping[str, str]) -> None:
        self.mine, self.theirs = mine, theirs
        self.is_across_frameworks = mine.is_mindspore != theirs.is_mindspore
        self.golden: dict[Record, Record] = {}
        self.actual: dict[Record, Record] = {}
        self.rule: dict[Record, str] = {}
        self._codes: dict[Hashable, int] = {}
        self._traits = self._traits_of(mine), self._traits_of(theirs)
        self._weigh_reach()
        self._aligner = Aligner(self._scores, (mine.landmarks, theirs.landmarks))
        for name, other in given.items():
            if name in mine.by_name and other in theirs.by_name:
                self._join([(mine.by_name[name], theirs.by_name[other])], ", as its other tensors were")
        self._by_path()
        self._drop_other_meanings()
        by_name = dict(self.golden)
        self._inside_modules()
        self._between_pairs(self._in_order)
        self._out_of_order()
        self._between_pairs(self._in_place)
        if mine.skipped or theirs.skipped:
            self._keep_names_unless_worse(by_name)
        self._by_name()
        backward = ((mine.backward_of(record), theirs.backward_of(other)) for record, other in self.golden.items())
        self._join([(record, other) for record, other in backward if record and other], _BY_FORWARD)

    def is_alike(self, record: Record) -> bool:
        """Whether a paired call and its golden are of one function or class."""
        return not self.is_across_frameworks and record.call.op_type == self.golden[record].call.op_type

    def _join(self, pairs: Iterable[tuple[Record, Record]], rule: str) -> None:
        for record, other in pairs:
            if record not in self.golden and other not in self.actual:
                self.golden[record], self.actual[other], self.rule[record] = other, record, rule

    def _free_functions(self) -> tuple[list[Record], list[Record]]:
        mine, theirs = (
            [record for record in calls.leading if not (record.call.is_module or record in taken)]
            for calls, taken in ((self.mine, self.golden), (self.theirs, self.actual))
        )
        return list(filter(self.mine.is_ordered, mine)), list(filter(self.theirs.is_ordered, theirs))

    def _traits_of(self, calls: Calls) -> np.ndarray:
        """Rows of numbers, which are equal where two calls' kinds, source lines or names are; then size and reach."""
        code, columns = self._codes.setdefault, calls.columns
        traits = []
        for record, reach in zip(calls.records, calls.reach, strict=True):
            kind = "" if record.call.is_module else kind_of(record.call.op_type), record.call.direction
            line = columns.source[record.rows[0]].partition(": ")[2]
            size = columns.size[record.outputs[0]] if record.outputs else -1
            codes = [code(key, len(self._codes)) for key in (kind, line, record.call.name, size)]
            traits.append([*codes, reach])
        return np.array(traits, np.intp).reshape(-1, 5).T

    def _weigh_reach(self) -> None:
        """It says nothing (-1) across frameworks, or at the end of a run that may have stopped.

        Between whole runs, a gradient is the best sign that a result is used.
        """
        shorter, longer = sorted(self._traits, key=lambda traits: traits.shape[1])
        if self.is_across_frameworks:
            shorter[_REACH] = longer[_REACH] = -1
        elif shorter.shape[1] < 0.9 * longer.shape[1] or (shorter[:, -1] != longer[:, -1])[[_KIND, _SIZE]].any():
            shorter[_REACH, -_LAST_CALLS:] = -1
        else:
            for calls, traits in zip((self.mine, self.theirs), self._traits, strict=True):
                traits[_REACH, [record.index for record in calls.leading if calls.backward_of(record)]] = 2 * FAR

    def _scores(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        scores = np.full((len(first), len(second)), -np.inf)
        here, there = np.nonzero(self._traits[0][_KIND, first, None] == self._traits[1][_KIND, second])
        mine, theirs = first[here], second[there]
        (_, line, name, size, reach), (_, line2, name2, size2, reach2) = (
            self._traits[0][:, mine],
            self._traits[1][:, theirs],
        )
        apart = self.mine.columns.apart(self.mine.probes[mine], self.theirs.columns, self.theirs.probes[theirs])
        likeness = np.log10(0.3 / apart.clip(3e-5, 0.3)).sum(axis=1) / 4  # from 0 to 1 for each probe
        worth = np.where(size == size2, _SAME_SIZE, -np.inf if self.is_across_frameworks else _OTHER_SIZE)
        worth += _SAME_FIGURES * likeness + _SAME_LINE * (line == line2) + _SAME_NAME * (name == name2)
        # A call whose result is used must not lose its golden to an idle one that has the right values.
        least, most = np.minimum(reach, reach2) + 1, np.maximum(reach, reach2) + 1
        scores[here, there] = worth * np.where(least > 0, least / most.clip(1), 1)
        return scores

    def _in_order(self, records: list[Record], others: list[Record], may_stop: bool = False) -> None:
        self._align(records, others, _BY_ORDER, may_stop)

    def _align(self, records: list[Record], others: list[Record], rule: str, may_stop: bool) -> None:
        first, second = [record.index for record in records], [record.index for record in others]
        if (
            len(first) == len(second)
            and (self._traits[0][:, first] == self._traits[1][:, second])[[_KIND, _SIZE, _REACH]].all()
        ):
            self._join(zip(records, others, strict=True), rule)
        elif first and second:
            found = self._aligner.align(first, second, may_stop=may_stop)
            self._join(((self.mine.records[here], self.theirs.records[there]) for here, there in found), rule)

    def _agree(self, record: Record, other: Record, probe: int = 0) -> bool:
        row, golden_row = self.mine.probes[record.index, probe], self.theirs.probes[other.index, probe]
        return self.mine.columns.is_telling[row] and bool(self.mine.columns.agree(row, self.theirs.columns, golden_row))

    def _by_path(self) -> None:
        mine, theirs = (
            grouped((path_of(record), record) for record in calls.leading if record.call.is_module)
            for calls in (self.mine, self.theirs)
        )
        classes = [{path: records[0].call.op_type for path, records in side.items()} for side in (mine, theirs)]
        paths = same_modules(classes[0], classes[1], lambda path, other: self._agree(mine[path][0], theirs[other][0]))
        for path, other in paths.items():
            for direction in dict.fromkeys(record.call.direction for record in mine[path]):
                records, others = (
                    [record for record in side if record.call.direction == direction and record not in taken]
                    for side, taken in ((mine[path], self.golden), (theirs[other], self.actual))
                )
                is_plain = len(records) == len(others) or direction == "parameters_grad"
                is_whole = not (self.mine.skipped or self.theirs.skipped)
                if is_plain or not (is_whole and all(map(self.mine.is_ordered, records))):
                    numbered = {record.number: record for record in others}
                    self._join(((one, numbered[one.number]) for one in records if one.number in numbered), _BY_PATH)
                else:
                    self._align(records, others, f"{_BY_PATH} and by aligning its calls", may_stop=True)

    def _drop_other_meanings(self) -> None:
        """A port may keep a module's path, and return something else from it."""
        forward = (record for record in self.mine.leading if record in self.golden and record.call.is_module)
        pairs = [(record, self.golden[record]) for record in forward]
        classes = [(record.call.op_type, other.call.op_type) for record, other in pairs]
        rows = [self.mine.probes[record.index, 0] for record, _ in pairs]
        others = [self.theirs.probes[other.index, 0] for _, other in pairs]
        dropped = other_meanings(classes, self.mine.columns.apart(rows, self.theirs.columns, others).tolist())
        for (record, other), names in zip(pairs, classes, strict=True):
            if names in dropped and names[0] != names[1]:
                del self.golden[record], self.actual[other]

    def _inside_modules(self) -> None:
        mine, theirs = self._free_functions()
        inside = grouped((self.theirs.home(record, self.actual), record) for record in theirs)
        for home, records in grouped((self.mine.home(record, self.golden), record) for record in mine).items():
            if home:
                self._in_order(records, inside.get(self.golden[home], []))

    def _between_pairs(self, match: Callable[[list[Record], list[Record], bool], None]) -> None:
        """Offer the calls that lie between each two pairs on both sides."""
        mine, theirs = (set(side) for side in self._free_functions())
        chain = longest_chain((record.index, other.index) for record, other in self.golden.items())
        end = len(self.mine.records), len(self.theirs.records)
        for start, stop in pairwise([(-1, -1), *chain, end]):
            records = [record for record in self.mine.records[start[0] + 1 : stop[0]] if record in mine]
            others = [record for record in self.theirs.records[start[1] + 1 : stop[1]] if record in theirs]
            if records and others and self._may_meet(records, others):
                match(records, others, stop == end)

    def _may_meet(self, records: list[Record], others: list[Record]) -> bool:
        """Calls that are known to lie in different modules are different calls."""
        homes = {self.golden.get(home) if (home := self.mine.home(one, self.golden)) else None for one in records}
        golden_homes = {self.theirs.home(other, self.actual) for other in others}
        return None in homes or None in golden_homes or not homes.isdisjoint(golden_homes)

    def _out_of_order(self) -> None:
        """Branches may run in either order, and a call may move into another module."""
        mine, theirs = (
            grouped((tuple(traits[[_KIND, _SIZE], record.index].tolist()), record) for record in side)
            for side, traits in zip(self._free_functions(), self._traits, strict=True)
        )
        for key, records in mine.items():
            others, columns = theirs.get(key, []), self.mine.columns
            if others and min(len(records), len(others)) <= _MOST_RIVALS:
                rows = self.mine.probes[[record.index for record in records], None, :2]
                golden_rows = self.theirs.probes[[other.index for other in others], :2]
                fits = columns.agree(rows, self.theirs.columns, golden_rows).all(axis=2)
                fits &= (fits.sum(axis=0) == 1) & (fits.sum(axis=1, keepdims=True) == 1)
                fitting = ((records[here], others[there]) for here, there in np.argwhere(fits).tolist())
                self._join((pair for pair in fitting if self._agree(*pair) and self._is_used_alike(*pair)), _BY_FIGURES)

    def _is_used_alike(self, record: Record, other: Record) -> bool:
        return self.mine.is_used(record) == self.theirs.is_used(other)

    def _in_place(self, records: list[Record], others: list[Record], _: bool) -> None:
        """One function in place of another: a second spelling, or the fault itself."""
        if len(records) == len(others) == 1:
            record, other = records[0], others[0]
            is_alike = self._traits[0][_SIZE, record.index] == self._traits[1][_SIZE, other.index]
            is_used = self.mine.is_used(record) and self.theirs.is_used(other)
            if is_alike and self._agree(record, other, probe=1) and (is_used or self._agree(record, other)):
                self._join([(record, other)], _BY_PLACE)

    def _namesakes(self, records: Iterable[Record]) -> list[tuple[Record, Record]]:
        return [(record, other) for record in records if (other := self.theirs.by_name.get(record.call.name))]

    def _keep_names_unless_worse(self, settled: dict[Record, Record]) -> None:
        """Order says little where only some calls were dumped, so only statistics may overrule a name there."""
        aligned = [pair for pair in self.golden.items() if pair[0] not in settled]
        named = self._namesakes(record for record in self.mine.leading if not record.call.is_module)
        if named and self._agreeing(aligned) <= self._agreeing(named):
            self.golden, self.actual = settled, {other: record for record, other in settled.items()}

    def _agreeing(self, pairs: list[tuple[Record, Record]]) -> int:
        rows = self.mine.probes[[record.index for record, _ in pairs]]
        others = self.theirs.probes[[other.index for _, other in pairs]]
        return int(self.mine.columns.agree(rows, self.theirs.columns, others).sum())

    def _by_name(self) -> None:
        """What is left keeps its name, unless that function's numbers are known to have shifted."""
        moved = [pair for pair in self.golden.items() if pair[0].call.name != pair[1].call.name]
        shifted = {record.stem for pair in moved for record in pair}
        left = (record for record in self.mine.records if record.stem not in shifted or not record.call.family)
        self._join(self._namesakes(left), "")
