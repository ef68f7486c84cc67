"""Accept a tensor table that a user has filtered, edited, joined or brought back from Parquet."""

import os

import numpy as np
import pandas as pd

from msacc_nb.errors import DumpError, some
from msacc_nb.tables.columns import cells
from msacc_nb.tables.names import split_tensor_name
from msacc_nb.tables.schema import KEY, OWN, columns_for
from msacc_nb.tables.vocabulary import Status

_DEFAULTS = {
    **dict.fromkeys(("op_type", "scope", "storage", "error", "note"), ""),
    "run": 0,
    "offset": 0,
    "layout": "ND",
    "file_safe": False,
}


def as_tensor_table(table: pd.DataFrame) -> pd.DataFrame:
    """A copy in execution order with every column of a tensor table. Raise DumpError if it is none."""
    lacking = [name for name in ("tensor", "dtype", "shape") if name not in table]
    if lacking:
        raise DumpError(
            f"This table has no column {some(lacking)}, so it is no tensor table. Pass one from read_dump()."
        )
    table = (_actual_side(table) if {"status", "golden_tensor"} <= set(table) else table).reset_index(drop=True)
    if not {"op", "io", "slot"} <= set(table):
        table[["op", "io", "slot"]] = pd.DataFrame(
            map(split_tensor_name, table["tensor"]), columns=["op", "io", "slot"]
        )
    for name, default in _DEFAULTS.items():
        if name not in table:
            table[name] = default
        elif table[name].hasnans and name not in ("layout", "storage"):
            table[name] = [default if pd.isna(value) else value for value in table[name].tolist()]
    for name in ("step", "rank"):
        table[name] = (table[name] if name in table else pd.Series(pd.NA, table.index)).astype("Int64")
    if "path" not in table:
        table["path"] = None
    elif table["path"].dtype == object:
        table["path"] = pd.Series([path and os.fspath(path) for path in cells(table, "path")], dtype=object)
    if "order" not in table:
        table["order"] = np.arange(len(table))
    repeated = table["tensor"][table.duplicated(list(KEY))]
    if len(repeated):
        raise DumpError(
            f"This table has several rows for {some(repeated)} in one scope, step and rank. "
            "Give each dump its own `scope`, `step` or `rank` before joining them."
        )
    return table.sort_values(["step", "rank", "order"], kind="stable", na_position="first", ignore_index=True)


def _actual_side(comparison: pd.DataFrame) -> pd.DataFrame:
    """Rows of a result, to be compared again. What the last pairing worked out would mislead the next."""
    rows = comparison[comparison["status"] != Status.MISSING]
    rows = rows[~rows["stray"].astype(bool)] if "stray" in rows else rows
    errors = (
        rows["reason"].where((rows["status"] == Status.ERROR) & rows["dtype"].isna(), "") if "reason" in rows else ""
    )
    return rows[[name for name in columns_for(OWN) if name in rows]].assign(error=errors)
