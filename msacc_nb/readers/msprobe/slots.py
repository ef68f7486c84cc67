"""Which tensors of two paired calls are the same."""

from collections.abc import Callable, Collection, Mapping

from msacc_nb.readers.msprobe.calls import Columns, Record
from msacc_nb.tables import grouped

_TORCH_NAMES = {
    **dict.fromkeys(("gamma", "embedding_table"), "weight"),
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
"""Of MindSpore's parameters."""


def by_slot(mine: Columns, rows: list[int], theirs: Columns, others: list[int]) -> dict[int, int]:
    """For rows that are all inputs, or all outputs."""
    slots = {theirs.side.slot[other]: other for other in others}
    return {row: slots[slot] for row in rows if (slot := mine.side.slot[row]) in slots}


def same_tensors(mine: Columns, record: Record, theirs: Columns, other: Record, *, is_alike: bool) -> dict[int, int]:
    """Each row's golden. Unless the two calls are of one function or class, their arguments may come in any order."""
    if is_alike:
        return by_slot(mine, record.inputs, theirs, other.inputs) | by_slot(mine, record.outputs, theirs, other.outputs)
    inputs, outputs = (mine, record.inputs, theirs, other.inputs), (mine, record.outputs, theirs, other.outputs)
    if record.call.direction == "parameters_grad":
        return _by_label(*outputs)
    if record.call.direction == "forward":
        counts = {
            sum(not columns.value[row] for row in one.inputs) for columns, one in ((mine, record), (theirs, other))
        }
        return _arguments(*inputs, is_sure=record.call.is_module or len(counts) == 1) | by_slot(*outputs)
    # What msprobe records as a function's gradients depends on how the framework built that function.
    return by_slot(*inputs) | _arguments(*outputs, is_sure=record.call.is_module)


def tensors_of_pairs(
    mine: Columns, theirs: Columns, pairs: Mapping[Record, Record], is_alike: Callable[[Record], bool]
) -> dict[Record, dict[int, int]]:
    """`same_tensors` for each pair. A broken gradient takes the slot of the sound ones, or the one of its shape."""
    found = {one: same_tensors(mine, one, theirs, other, is_alike=is_alike(one)) for one, other in pairs.items()}
    unsure = (one for one in pairs if one.call.direction == "backward" and not (one.call.is_module or is_alike(one)))
    for records in grouped(((one.stem, pairs[one].stem), one) for one in unsure).values():
        twins = ((row, found[one][row]) for one in records for row in one.outputs if row in found[one])
        slots = {mine.side.slot[row]: theirs.side.slot[twin] for row, twin in twins if mine.is_telling[row]}
        for record in records:
            free = {theirs.side.slot[row]: row for row in pairs[record].outputs if row not in found[record].values()}
            for row in record.outputs:
                twin = free.get(slots.get(mine.side.slot[row], -1))
                if twin is not None and mine.shape[row] == theirs.shape[twin]:
                    found[record].setdefault(row, twin)
            own = _computed(mine, record, found[record])
            for shape, twins_left in _computed(theirs, pairs[record], found[record].values()).items():
                if len(twins_left) == len(own.get(shape, ())) == 1:
                    found[record][own[shape][0]] = twins_left[0]
    return found


def _computed(columns: Columns, record: Record, paired: Collection[int]) -> dict[tuple[int, ...], list[int]]:
    """A call's unpaired gradients by shape, without those that are only the incoming one again."""
    incoming = {columns.mark[row] for row in record.inputs}
    rows = (row for row in record.outputs if row not in paired and columns.mark[row] not in incoming)
    return grouped((columns.shape[row], row) for row in rows)


def is_parameter(columns: Columns, row: int) -> bool:
    return ".parameters" in columns.spelling[row]


def _by_label(mine: Columns, rows: list[int], theirs: Columns, others: list[int]) -> dict[int, int]:
    def key(columns: Columns, row: int) -> tuple[bool, str]:
        label, is_own = columns.label[row], is_parameter(columns, row)
        return is_own, _TORCH_NAMES.get(label, label) if is_own else label

    named = {key(theirs, other): other for other in others if theirs.label[other][:1].isalpha()}
    return {row: named[key(mine, row)] for row in rows if key(mine, row) in named}


def _arguments(mine: Columns, rows: list[int], theirs: Columns, others: list[int], *, is_sure: bool) -> dict[int, int]:
    """By name, then by statistics and, if it `is_sure` that both have the same tensors, by order and shape."""
    found = _by_label(mine, rows, theirs, others)
    rows, taken = [row for row in rows if row not in found], set(found.values())
    alike: dict[object, list[int]] = {}
    for other in others:
        if other not in taken:
            alike.setdefault((theirs.shape[other], theirs.value[other], is_parameter(theirs, other)), []).append(other)
    options = {row: alike.get((mine.shape[row], mine.value[row], is_parameter(mine, row)), []) for row in rows}
    for row, free in options.items():
        if free and not (is_sure and len(free) == 1 and sum(left is free for left in options.values()) == 1):
            nearest = free[int(mine.apart(row, theirs, free).argmin())]
            if mine.agree(row, theirs, nearest):
                found[row] = nearest
                free.remove(nearest)
    for row, free in options.items():
        if is_sure and free and row not in found and not (is_parameter(mine, row) and len(free) > 1):
            found[row] = free.pop(0)
    return found
