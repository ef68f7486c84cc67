"""The calls that only one run has: which of them are harmless, and what the others' results must equal."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property

from msacc_nb.core.form import has_equal_axes
from msacc_nb.readers.msprobe.calls import Record, path_of
from msacc_nb.readers.msprobe.matching import CallMatching

_UNUSED = "no call that both runs have is seen to use its result"
_IDLE = "it passes on values that are compared elsewhere"
_ZERO = "its gradients are zero"
_OTHER_FRAMEWORK = "the other framework reaches the next common call by other calls"


class Unpaired:
    """One side's calls that the other lacks."""

    def __init__(self, matching: CallMatching, *, of_golden: bool) -> None:
        self._matching, self._of_golden = matching, of_golden
        self._calls, self._others = (matching.theirs, matching.mine) if of_golden else (matching.mine, matching.theirs)
        self._paired = matching.actual if of_golden else matching.golden

    def harmless(self) -> dict[Record, str]:
        """Those that need no counterpart, each with why. The other run must have been dumping calls like them."""
        calls, paired, found = self._calls, self._paired, dict[Record, str]()
        are_few = 2 * sum(record in paired for record in calls.leading) > len(calls.leading)
        if paired and (are_few or self._matching.is_across_frameworks):
            levels = {record.call.is_module for record in self._others.records}
            for record in calls.records:
                is_due = record.call.family and record.call.is_module in levels
                if is_due and record not in paired and record.stem not in self._others.skipped:
                    found[record] = self._why(record, found)
        return {record: why for record, why in found.items() if why}

    def _why(self, record: Record, earlier: Mapping[Record, str]) -> str:
        calls, is_module, is_passed = self._calls, record.call.is_module, record.index < self._end
        if self._matching.is_across_frameworks and not is_module and (is_passed or self._is_tail(record)):
            return _OTHER_FRAMEWORK
        if not (is_passed or self._is_wrapper(record)):
            return ""  # the other run may have stopped before it
        if record.call.direction != "forward":
            is_zero = record.outputs and not calls.columns.table[record.outputs, :2].any()
            return earlier.get(calls.forward_of(record) or record) or (_ZERO if is_zero else "")
        is_again = record.stem in self._stems
        if calls.changes_nothing(record) or ((is_module or is_again) and self._repeats(record)):
            return _IDLE
        # A module that nothing encloses may make one of the model's results.
        is_inner = not is_module or is_again or calls.home(record, self._paired)
        return _UNUSED if is_passed and is_inner and record not in self._used else ""

    @cached_property
    def _end(self) -> int:
        """How far the other run is known to have gone."""
        has_golden_ended = not self._of_golden and self._others.records[-1] in self._matching.actual
        return len(self._calls.records) if has_golden_ended else max(record.index for record in self._paired)

    @cached_property
    def _first(self) -> Record:
        return min(self._paired, key=lambda record: record.index)

    @cached_property
    def _first_module(self) -> Record | None:
        return min((one for one in self._paired if one.call.is_module), key=lambda one: one.index, default=None)

    @cached_property
    def _stems(self) -> set[str]:
        return {record.stem for record in self._paired}

    def _is_tail(self, record: Record) -> bool:
        """A gradient beyond that of the first common call, or a call that reshapes or asks for a shape."""
        calls = self._calls
        if record.call.direction == "backward":
            return calls.backward_of(self._first) in self._paired
        return calls.changes_nothing(record) or all(calls.columns.value[row] for row in record.outputs)

    def _is_wrapper(self, record: Record) -> bool:
        """It encloses the modules, whose paths it makes longer."""
        inner = self._first_module
        if not (inner and record.call.is_module and inner.call.module_path.startswith(record.call.module_path)):
            return False
        return record.call.module_path.count(".") <= path_of(inner).count(".") - path_of(self._paired[inner]).count(".")

    def _repeats(self, record: Record) -> bool:
        """It gives what a paired call gives."""
        calls, columns = self._calls, self._calls.columns
        twins = [(row, self._results.get(columns.mark[row])) for row in record.outputs]
        are_copies = (twin is not None and columns.is_telling[row] and calls.is_copy(row, twin) for row, twin in twins)
        return bool(twins) and not calls.may_rearrange(record) and all(are_copies)

    @cached_property
    def _results(self) -> dict[Hashable, int]:
        return {self._calls.columns.mark[row]: row for record in self._paired for row in record.outputs}

    @cached_property
    def _used(self) -> set[Record]:
        """The calls that have a gradient, or whose results reach a paired call. All, if few results can be followed."""
        calls, marks, used = self._calls, self._calls.columns.mark, set()
        if 2 * sum(map(calls.is_used, self._paired)) < len(self._paired):
            return set(calls.records)
        wanted: set[Hashable] = {None}  # a result with no statistics cannot be followed
        for record in reversed(calls.records):
            is_wanted = not wanted.isdisjoint(marks[row] for row in record.outputs)
            if is_wanted or record in self._paired or calls.backward_of(record):
                used.add(record)
                rows = record.rows if record.call.is_module else record.inputs
                wanted.update(marks[row] for row in rows if not calls.columns.value[row])
        return used


def handed_on(matching: CallMatching, goldens: Mapping[int, int]) -> Iterator[tuple[int, int]]:
    """Rows of unpaired calls, with their goldens. `goldens` are those of the paired calls' rows.

    A result must equal what the golden has where that result is next seen. So an extra call that does harm is blamed.
    """
    calls, columns = matching.mine, matching.mine.columns
    seen: dict[Hashable, int] = {}
    chosen, has_functions = [], not all(record.call.is_module for record in matching.golden)
    for record in reversed(calls.records):
        if record.call.direction != "forward":
            continue
        if record in matching.golden:
            rows = record.rows if record.call.is_module else record.inputs
            seen |= {columns.mark[row]: row for row in rows if row in goldens and columns.is_telling[row]}
        elif has_functions and not record.call.is_module:
            results = [(row, seen[columns.mark[row]]) for row in record.outputs if columns.mark[row] in seen]
            if results := [(row, goldens[next_]) for row, next_ in results if _is_same(matching, row, next_, goldens)]:
                chosen.append(record)
                yield from results
    earlier: dict[Hashable, int] = {}
    extras = set(chosen)
    for record in calls.records if extras else ():
        for row in record.inputs if record in extras else ():
            before = earlier.get(columns.mark[row])
            if before is not None and _is_same(matching, row, before, goldens):
                yield row, goldens[before]
        earlier |= {columns.mark[row]: row for row in record.rows if row in goldens and columns.is_telling[row]}


def _is_same(matching: CallMatching, row: int, twin: int, goldens: Mapping[int, int]) -> bool:
    """A transposition that swaps two axes of one length leaves no trace, and would be taken for a fault."""
    columns = matching.mine.columns
    if columns.shape[row] != columns.shape[twin] or not matching.mine.is_copy(row, twin):
        return False
    return not (has_equal_axes(columns.shape[row]) and columns.agree(row, matching.theirs.columns, goldens[twin]))
