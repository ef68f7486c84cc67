"""A comparison table in its usual form: every column, in its place and of its type."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.core.metrics import METRICS
from msacc_nb.errors import DumpError
from msacc_nb.tables.causes import causes_cells
from msacc_nb.tables.columns import frame
from msacc_nb.tables.names import split_tensor_name
from msacc_nb.tables.schema import ALWAYS, STORED, Holds, Status, Verdict, columns_for
from msacc_nb.tables.storage import as_shape

COMPARISON_COLUMNS = columns_for(ALWAYS)


def in_column_order(table: pd.DataFrame) -> pd.DataFrame:
    known = [name for name in COMPARISON_COLUMNS if name in table]
    others = [name for name in table if name not in COMPARISON_COLUMNS]
    return table[[*known[:-1], *others, *known[-1:]]].copy()


def completed(table: pd.DataFrame) -> pd.DataFrame:
    """A copy with every column of a comparison table, each in its usual type, as after Parquet or CSV.

    With no `status`, a row that has a metric counts as compared. With no `verdict`, it is "unknown".

    >>> completed(pd.DataFrame({"tensor": ["007:input:1"], "cosine": [0.5]})).loc[0, ["op", "io", "status"]].tolist()
    ['007', 'input', 'compared']
    """
    if "tensor" not in table:
        raise DumpError("This table has no column 'tensor'. Pass one from compare() or read_result().")
    table = table.reset_index(drop=True)
    columns: dict[str, Any] = {name: table[name] for name in table} | _implied(table)
    blank = pd.Series(None, table.index, object)
    for name in dict.fromkeys((*COMPARISON_COLUMNS, *table)):
        if name in STORED:
            columns[name] = _as_kind(pd.Series(columns.get(name, blank)), STORED[name])
    return in_column_order(frame(columns))


def _implied(table: pd.DataFrame) -> dict[str, Any]:
    """Lacking columns that follow from the others."""
    implied: dict[str, Any] = {"order": np.arange(len(table)), "verdict": [Verdict.UNKNOWN] * len(table)}
    if not {"op", "io", "slot", "run"} <= set(table):
        parts = [_parts(str(name)) for name in table["tensor"].tolist()]
        implied |= {name: [part[i] for part in parts] for i, name in enumerate(("op", "io", "slot", "run"))}
    if "status" not in table:
        measured = table[[name for name in METRICS if name in table]].notna().any(axis=1)
        implied["status"] = np.where(measured, Status.COMPARED, Status.UNMATCHED)
    return {name: values for name, values in implied.items() if name not in table} | {"causes": causes_cells(table)}


def _parts(tensor: str) -> tuple[str, str, int, int]:
    name, io, slot = split_tensor_name(tensor)
    op, _, run = name.rpartition("#")
    return (op, io, slot, int(run)) if op and run.isdecimal() and len(run) < 10 else (name, io, slot, 0)


def _as_kind(column: pd.Series, kind: Holds) -> Any:
    match kind:
        case Holds.TEXT | Holds.OPTIONAL_TEXT:
            cells = column.to_numpy(object, na_value="" if kind == Holds.TEXT else None).tolist()
            return [cell if cell is None else str(cell) for cell in cells]
        case Holds.FLOAT:
            return column.to_numpy(float, na_value=np.nan)
        case Holds.INTEGER:
            return column.astype("Int64").to_numpy("int64", na_value=0)
        case Holds.OPTIONAL_INTEGER:
            return column.astype("Int64")
        case Holds.FLAG:
            return column.astype("boolean").to_numpy(bool, na_value=False)
        case Holds.SHAPE:
            return list(map(as_shape, column.tolist()))
    return [list(cell) if isinstance(cell, Iterable) and not isinstance(cell, str) else [] for cell in column.tolist()]
