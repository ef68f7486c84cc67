"""The rows of msaccucmp's result and mapping files: our rows in the graph's order, and one for each op not dumped."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from msacc_nb.readers.common.links import group_numbers
from msacc_nb.readers.common.ops import Op
from msacc_nb.readers.msaccucmp.words import NO_OP, NOT_COMPUTED
from msacc_nb.tables.columns import texts
from msacc_nb.tables.formulas import guarded
from msacc_nb.tables.names import file_safe, split_tensor_name
from msacc_nb.tables.vocabulary import Status

Groups = dict[int, list[Op]]
"""The ops that were made together, by msaccucmp's Index."""


class Line(NamedTuple):
    group: int
    sequence: int | None
    op_type: str
    members: str
    origins: str
    row: int
    """Its position in our table, or -1 for an op of the graph that has no dump."""


def fused_groups(ops: list[Op]) -> Groups:
    groups: Groups = {}
    for op, number in zip(ops, group_numbers(ops), strict=True):
        groups.setdefault(number, []).append(op)
    return groups


def list_lines(table: pd.DataFrame, groups: Groups, *, each_undumped: bool = False) -> list[Line]:
    """A fused group with no dump gets one line, or one a member if `each_undumped`."""
    ops, statuses = texts(table["op"]), texts(table["status"])
    rows_of: dict[str, list[int]] = {}
    for row, (op, status) in enumerate(zip(ops, statuses, strict=True)):
        if status != "missing":
            rows_of.setdefault(op, []).append(row)
    lines: list[Line] = []
    explained: set[str] = set()
    for group, members in groups.items():
        names, origins = ",".join(op.op for op in members), _origins(members)
        dumped = [(op, row) for op in members for row in rows_of.get(op.op, ())]
        undumped = [op for op in members if op.op not in rows_of] if each_undumped else [] if dumped else members[:1]
        lines += [Line(group, op.id, op.op_type, names, origins, row) for op, row in dumped]
        lines += [Line(group, op.id, op.op_type, names, origins, -1) for op in undumped]
        if not dumped:
            explained.update(map(file_safe, origins.split(",")))
    listed = {line.row for line in lines}
    rest = [
        row
        for row, (op, status) in enumerate(zip(ops, statuses, strict=True))
        if row not in listed and not (status == Status.MISSING and file_safe(op) in explained)
    ]
    return lines + _without_graph(table, rest, lines[-1].group + 1 if lines else 0)


def _origins(members: list[Op]) -> str:
    lists = (",".join(op.origins) or ("" if op.made_up else op.op) for op in members)
    return ",".join(filter(None, dict.fromkeys(lists))) or NO_OP


def _without_graph(table: pd.DataFrame, rows: list[int], first: int) -> list[Line]:
    if not rows:
        return []
    ops, op_types, statuses, goldens = (texts(table[name]) for name in ("op", "op_type", "status", "golden_tensor"))
    origins = table["origins"].tolist() if "origins" in table else [[]] * len(table)
    places = (table[name].to_numpy(object, na_value=None).tolist() for name in ("scope", "step", "rank", "run"))
    calls = list(zip(ops, [status == Status.MISSING for status in statuses], *places, strict=True))
    golden_ops = {calls[row]: split_tensor_name(goldens[row])[0] for row in rows if goldens[row]}
    # The file lists goldens that nothing claims last, so that they do not part an op from the next.
    numbers = {
        call: first + n for n, call in enumerate(dict.fromkeys(sorted((calls[row] for row in rows), key=_is_missing)))
    }
    lines = [
        Line(
            numbers[calls[row]],
            None,
            op_types[row] or NOT_COMPUTED,
            NO_OP if statuses[row] == Status.MISSING else ops[row],
            ",".join(origins[row]) or golden_ops.get(calls[row], NO_OP),
            row,
        )
        for row in rows
    ]
    return sorted(lines, key=lambda line: line.group)


def _is_missing(call: tuple[Any, ...]) -> bool:
    return call[1]


def spread(lines: Sequence[Line], cells: Sequence[str]) -> list[str]:
    """A column of our table on the lines."""
    padded = [*cells, NOT_COMPUTED]
    return [padded[line.row] or NOT_COMPUTED for line in lines]


def naming_columns(lines: Sequence[Line], *, sequence: bool) -> list[tuple[str, Sequence[object]]]:
    """Index, OpSequence if wanted, OpType, NPUDump and GroundTruth."""
    sequences = [NOT_COMPUTED if line.sequence is None else line.sequence for line in lines]
    return [
        ("Index", [line.group for line in lines]),
        *([("OpSequence", sequences)] if sequence else []),
        ("OpType", [guarded(line.op_type) for line in lines]),
        ("NPUDump", [guarded(line.members) for line in lines]),
        ("GroundTruth", [guarded(line.origins) for line in lines]),
    ]


def tensor_column(table: pd.DataFrame, lines: Sequence[Line]) -> tuple[str, list[str]]:
    cells = zip(texts(table["tensor"]), texts(table["status"]), strict=True)
    return "TensorIndex", spread(lines, ["" if status == Status.MISSING else guarded(name) for name, status in cells])
