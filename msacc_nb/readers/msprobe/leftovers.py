"""The calls that only one run has: which of them are harmless, and what the others' results must equal."""

from collections.abc import Hashable, Iterator, Mapping

from msacc_nb.readers.msprobe.calls import Calls, Record
from msacc_nb.readers.msprobe.matching import Matching

_UNUSED = "no call that both runs have is seen to use its result"
_IDLE = "it passes on values that are compared elsewhere"
_ZERO = "its gradients are zero"
_OTHER_FRAMEWORK = "the other framework reaches the next common call by other calls"


def harmless_calls(matching: Matching, *, of_golden: bool) -> dict[Record, str]:
    """One side's unpaired calls that need no counterpart, each with why.

    The other run must have gone on past such a call, and must have been dumping calls like it.
    """
    calls, others = (matching.theirs, matching.mine) if of_golden else (matching.mine, matching.theirs)
    paired = matching.actual if of_golden else matching.golden
    is_few = 2 * sum(record in paired for record in calls.leading) > len(calls.leading)
    if not paired or not (is_few or matching.is_across_frameworks):
        return {}
    last = max(record.index for record in paired)
    has_ended = not of_golden and others.records[-1] in matching.actual  # then the golden did not stop early
    has_come_back = calls.backward_of(min(paired, key=lambda record: record.index)) in paired
    levels = {record.call.is_module for record in others.records}
    results = {calls.columns.mark[row]: row for record in paired for row in record.outputs}
    stems = {record.stem for record in paired if record.call.is_module}
    used, found = _used(calls, paired), {}
    for record in calls.records:
        is_module, forward = record.call.is_module, calls.forward_of(record)
        if record in paired or not record.call.family or is_module not in levels or record.stem in others.skipped:
            continue
        is_passed = record.index < last or has_ended
        is_framework = matching.is_across_frameworks and not is_module
        if is_framework and (is_passed or (has_come_back if forward else _is_bookkeeping(calls, record))):
            found[record] = _OTHER_FRAMEWORK
        elif forward or record.call.direction != "forward":
            if forward in found and is_passed:
                found[record] = found[forward]
            elif is_passed and record.outputs and not calls.columns.table[record.outputs, :2].any():
                found[record] = _ZERO
        elif (is_passed and calls.changes_nothing(record)) or (_repeats(calls, record, results) and (is_passed or is_module)):
            found[record] = _IDLE
        elif is_passed and record not in used and (not is_module or record.stem in stems or calls.home(record, paired)):
            found[record] = _UNUSED  # a module that nothing encloses may make one of the model's results
    return found


def _is_bookkeeping(calls: Calls, record: Record) -> bool:
    """MindSpore's dumps have the calls that ask for a shape, or reshape."""
    return calls.changes_nothing(record) or all(calls.columns.value[row] for row in record.outputs)


def _repeats(calls: Calls, record: Record, results: Mapping[Hashable, int]) -> bool:
    """It gives what a paired call gives, as a wrapper does."""
    columns = calls.columns
    return (
        bool(record.outputs)
        and not calls.may_rearrange(record)
        and all(
            columns.is_telling[row] and columns.mark[row] in results and calls.is_copy(row, results[columns.mark[row]])
            for row in record.outputs
        )
    )


def _used(calls: Calls, paired: Mapping[Record, Record]) -> set[Record]:
    """The calls that have a gradient, or whose results reach a paired call."""
    marks, used = calls.columns.mark, set()
    wanted: set[Hashable] = set()
    for record in reversed(calls.records):
        is_unknown = not all(marks[row] for row in record.outputs)
        if (
            record in paired
            or is_unknown
            or calls.backward_of(record)
            or any(marks[r] in wanted for r in record.outputs)
        ):
            used.add(record)
            rows = record.rows if record.call.is_module else record.inputs
            wanted.update(marks[row] for row in rows if not calls.columns.value[row])
    return used


def handed_on(matching: Matching, goldens: Mapping[int, int]) -> Iterator[tuple[int, int]]:
    """Rows of unpaired calls, with their goldens. `goldens` are those of the paired calls' rows.

    A result must equal what the golden has where that result is next seen. So an extra call that does harm is blamed.
    """
    calls, columns = matching.mine, matching.mine.columns
    seen: dict[Hashable, int] = {}
    chosen = []
    for record in reversed(calls.records):
        if record.call.direction != "forward":
            continue
        if record in matching.golden:
            rows = record.rows if record.call.is_module else record.inputs
            seen |= {columns.mark[row]: row for row in rows if row in goldens and columns.is_telling[row]}
        elif not record.call.is_module:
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


def _is_same(matching: Matching, row: int, twin: int, goldens: Mapping[int, int]) -> bool:
    """A transposition that swaps two axes of one length leaves no trace, and would be taken for a fault."""
    columns = matching.mine.columns
    if columns.shape[row] != columns.shape[twin] or not matching.mine.is_copy(row, twin):
        return False
    lengths = [length for length in columns.shape[row] if length > 1]
    return len(set(lengths)) == len(lengths) or not columns.agree(row, matching.theirs.columns, goldens[twin])
