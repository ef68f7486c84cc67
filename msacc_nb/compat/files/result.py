"""`to_msaccucmp`: a comparison table as msaccucmp's result CSV. Also its mapping CSV."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from msacc_nb.compat.files.listing import Line, fused_groups, list_lines, naming_columns, spread, tensor_column
from msacc_nb.compat.files.metric_cells import metric_cells, overflow_cells
from msacc_nb.compat.files.writing import stamped, write_csv
from msacc_nb.errors import DumpError, some
from msacc_nb.readers.common.text import PathLike
from msacc_nb.readers.graphs.load import Graph, load_graph
from msacc_nb.readers.msaccucmp.words import ALGORITHMS, NO_ACTUAL, NO_GOLDEN, OTHER_SHAPE
from msacc_nb.tables.causes import Cause, causes_in
from msacc_nb.tables.columns import numbers, texts
from msacc_nb.tables.comparisons import completed
from msacc_nb.tables.formulas import guarded, guarded_unless_number
from msacc_nb.tables.storage import as_shape
from msacc_nb.tables.vocabulary import Status

Columns = list[tuple[str, Sequence[object]]]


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
) -> Columns:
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


def mapping_columns(table: pd.DataFrame, lines: list[Line], *, sequence: bool = False) -> Columns:
    paths = (spread(lines, list(map(guarded, texts(table[name])))) for name in ("path", "golden_path"))
    return [
        *naming_columns(lines, sequence=sequence),
        tensor_column(table, lines),
        *zip(("NPUDumpPath", "GroundTruthPath"), paths, strict=True),
    ]


def _side_columns(table: pd.DataFrame, lines: list[Line], prefix: str) -> Columns:
    columns: Columns = [("DataType", spread(lines, list(map(guarded, texts(table[f"{prefix}dtype"])))))]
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
