"""`to_msaccucmp`: a comparison as msaccucmp's result or mapping CSV, in the graph's order."""

from collections.abc import Collection, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from msacc_nb.compat.files.writing import stamped, write_csv
from msacc_nb.errors import DumpError, some
from msacc_nb.measuring.loading import in_numpy_type, load_tensor, slab_windows
from msacc_nb.readers.common.graph import Op, group_numbers
from msacc_nb.readers.common.text import PathLike
from msacc_nb.readers.graphs.load import Graph, load_graph
from msacc_nb.readers.msaccucmp.words import ALGORITHMS, MOMENTS, NO_ACTUAL, NO_GOLDEN, NO_OP, NOT_COMPUTED, OTHER_SHAPE
from msacc_nb.tables import Row, Status, as_shape, completed, grouped, numbers, texts
from msacc_nb.tables.causes import Cause, causes_in
from msacc_nb.tables.formulas import guarded, guarded_unless_number
from msacc_nb.tables.names import file_safe, split_tensor_name

TitledColumns = list[tuple[str, Sequence[object]]]
Groups = dict[int, list[Op]]
"""The ops that were made together, by msaccucmp's Index."""
_FLOAT16_LIMIT = np.finfo(np.float16).max


class Line(NamedTuple):
    group: int
    sequence: int | None
    op_type: str
    members: str
    origins: str
    row: int
    """Its position in our table, or -1 for an op of the graph that has no dump."""


def to_msaccucmp(
    table: pd.DataFrame,
    path: PathLike,
    *,
    graph: Graph | None = None,
    metrics: Sequence[str] = tuple(ALGORITHMS),
    overflow: bool = False,
) -> Path:
    """Write a comparison table as msaccucmp's result CSV, for scripts that read that.

    Parameters
    ----------
    table
        A comparison table.
    path
        The file to write, or an existing folder, which then gets ``result_YYYYMMDDhhmmss.csv``.
    graph
        Gives msaccucmp's `Index`, and a row for each op that was not dumped. Without it, ops are
        numbered in execution order.
    metrics
        msaccucmp's names for the metrics, or the names of other columns of the table.
    overflow
        Add the `OverFlow` column.

    Returns
    -------
    The file's path. Its metrics have six decimals; `write_result` keeps everything.
    """
    unknown = [name for name in metrics if name not in ALGORITHMS and name not in table]
    if unknown:
        raise DumpError(f"There is no metric {some(unknown)}. Name a column, or any of {', '.join(ALGORITHMS)}.")
    table = completed(table)
    groups = {} if graph is None else fused_groups(load_graph(graph))
    cells = {
        name: metric_cells(table, name) if name in ALGORITHMS else list(map(str, table[name].fillna("")))
        for name in metrics
    }
    target = Path(path).expanduser()
    target = stamped(target, "result_", ".csv") if target.is_dir() else target
    flags = overflow_cells(table) if overflow else None
    write_csv(target, result_columns(table, list_lines(table, groups), cells, flags))
    return target


def result_columns(
    table: pd.DataFrame,
    lines: list[Line],
    metrics: Mapping[str, Sequence[str]],
    overflow: Sequence[str] | None,
    *,
    sequence: bool = False,
) -> TitledColumns:
    """`metrics` and `overflow` have a cell for each row of the table."""
    *leading, origins = naming_columns(lines, sequence=sequence)
    shapes = [
        "" if shape is None else f"[{','.join(map(str, shape))}]" for shape in map(as_shape, table["shape"].tolist())
    ]
    reasons = list(
        map(
            _reason,
            *(texts(table[name]) for name in ("op", "status", "reason")),
            np.nan_to_num(numbers(table, "nonfinite_mismatches")).tolist(),
            causes_in(table),
            strict=True,
        )
    )
    return [
        *leading,
        *_side_columns(table, lines, ""),
        origins,
        *_side_columns(table, lines, "golden_"),
        tensor_column(table, lines),
        ("Shape", spread(lines, shapes)),
        *([] if overflow is None else [("OverFlow", spread(lines, overflow))]),
        *((guarded(title), spread(lines, list(map(guarded_unless_number, cells)))) for title, cells in metrics.items()),
        (
            "CompareFailReason",
            [guarded(reasons[line.row] if line.row >= 0 else f"[{line.members}] {NO_ACTUAL}") for line in lines],
        ),
    ]


def mapping_columns(table: pd.DataFrame, lines: list[Line], *, sequence: bool = False) -> TitledColumns:
    paths = (spread(lines, list(map(guarded, texts(table[name])))) for name in ("path", "golden_path"))
    return [
        *naming_columns(lines, sequence=sequence),
        tensor_column(table, lines),
        *zip(("NPUDumpPath", "GroundTruthPath"), paths, strict=True),
    ]


def _side_columns(table: pd.DataFrame, lines: list[Line], prefix: str) -> TitledColumns:
    columns: TitledColumns = [("DataType", spread(lines, list(map(guarded, texts(table[f"{prefix}dtype"])))))]
    if not any(path.lower().endswith(".npy") for path in texts(table[f"{prefix}path"])):
        known = f"{prefix}address" in table
        addresses = table[f"{prefix}address"].to_numpy(object, na_value="").tolist() if known else [""] * len(table)
        columns.append(("Address", spread(lines, list(map(str, addresses)))))
    return columns


def _reason(op: str, status: str, reason: str, strays: float, causes: Collection[str]) -> str:
    fragment = NO_ACTUAL if status == Status.MISSING else NO_GOLDEN if status == Status.UNMATCHED else ""
    if status == Status.ERROR and Cause.SHAPES_DIFFER in causes:
        fragment = OTHER_SHAPE
    elif strays:
        fragment = f"NaN or inf on one side only, at {strays:,.0f} of its elements"
    text = ": ".join(filter(None, (fragment * (fragment not in reason), reason)))
    return text and (text if text.startswith("[") else f"[{op}] {text}")


def fused_groups(ops: list[Op]) -> Groups:
    return grouped((number, op) for op, number in zip(ops, group_numbers(ops), strict=True))


def list_lines(table: pd.DataFrame, groups: Groups, *, each_undumped: bool = False) -> list[Line]:
    """A fused group with no dump gets one line, or one a member if `each_undumped`."""
    ops, statuses = texts(table["op"]), texts(table["status"])
    rows_of = grouped((op, row) for row, op in enumerate(ops) if statuses[row] != Status.MISSING)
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
        call: first + n for n, call in enumerate(dict.fromkeys(sorted((calls[row] for row in rows), key=itemgetter(1))))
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


def metric_cells(table: pd.DataFrame, title: str) -> list[str]:
    """Ours cover the finite rest of a tensor with a stray NaN. Here it gets `nan`, which no threshold passes."""
    broken = table["nonfinite_mismatches"].to_numpy(float, na_value=0) > 0
    if name := ALGORITHMS[title]:
        values = table[name].to_numpy(float, na_value=np.nan)
        cells = [f"{value:.6f}" if value == value else NOT_COMPUTED for value in values.tolist()]
        spoilt = "inf" if name == "max_abs_error" else "nan"
    else:
        moments = table[list(MOMENTS)].to_numpy(float, na_value=np.nan)
        shown = np.where(np.abs(moments) < 0.001, 0.0, moments).tolist()
        cells = ["({:.3f};{:.3f}),({:.3f};{:.3f})".format(*row) if row[1] == row[1] else NOT_COMPUTED for row in shown]
        spoilt = "(nan;nan),(nan;nan)"
    for row in np.flatnonzero(broken):
        cells[row] = spoilt
    return cells


def overflow_cells(table: pd.DataFrame) -> list[str]:
    """YES for an infinity or a saturated value of any type; NO for other float16; NaN for the other types."""
    is_half = (table["dtype"] == "float16").to_numpy(bool, na_value=False)
    peak = table[["actual_min", "actual_max"]].abs().max(axis=1).to_numpy(float, copy=True)
    peak[table["actual_inf"].to_numpy(float, na_value=0) > 0] = np.inf
    is_known = (table["status"] == Status.COMPARED).to_numpy(bool, copy=True)
    is_float = table["dtype"].astype(str).str.contains("float").to_numpy(bool, na_value=False)
    for row in np.flatnonzero(is_float & ~is_known):
        peak[row] = _peak(table.iloc[row])
        is_known[row] = not np.isnan(peak[row])
    found = table["overflow"].to_numpy(bool) | (peak == np.inf) | (is_half & (peak >= _FLOAT16_LIMIT))
    return np.select([found, is_half & is_known], ["YES", "NO"], NOT_COMPUTED).tolist()


def _peak(row: Row) -> float:
    """The largest magnitude in a tensor that had no golden to be measured with; NaN if it cannot be read."""
    try:
        parts = (
            in_numpy_type(load_tensor(row, window=window)) for window in slab_windows(as_shape(row["shape"]) or ())
        )
        return max(float(np.fmax.reduce(np.abs(part), axis=None, initial=0)) for part in parts)
    except DumpError:
        return np.nan
