"""The comparison table's columns, in the order in which people read them, and what each holds."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.core.metrics import FACTS, FLAGS, METRICS
from msacc_nb.errors import DumpError
from msacc_nb.tables.names import split_tensor_name
from msacc_nb.tables.storage import as_shape
from msacc_nb.tables.tensors import frame

# pandas shows only the first and last few columns of a wide table, so the answer comes first.
_FIRST = ("tensor", "op_type", "verdict", "status", "rel_l2_error", "cosine", "max_abs_error", "dtype", "shape")
_IDENTITY = ("op", "io", "slot", "run", "order", "scope", "step", "rank", "layout")
_PAIRING = (
    "golden_tensor",
    "golden_dtype",
    "golden_shape",
    "upstream",
    "edges",
    "upstream_error",
    "basis",
    "rtol",
    "atol",
)
_LOADING = ("path", "offset", "storage", "golden_path", "golden_offset", "golden_layout", "golden_storage")

COMPARISON_COLUMNS = tuple(
    dict.fromkeys((*_FIRST, *_IDENTITY, *_PAIRING, *METRICS, *FACTS, *FLAGS, *_LOADING, "reason"))
)
"""Every comparison table has these. Sources and diagnosis add more."""

_STATISTICS = ("min", "max", "mean", "l2_norm")
_BY_KIND = {
    "text": (
        *("tensor", "op", "op_type", "io", "scope", "verdict", "status", "reason", "edges", "basis", "kind"),
        *("evidence", "relation", "op_attributes", "golden_op_attributes"),
        *("pattern", "pattern_evidence", "remark", "error_source", "caveat"),
    ),
    "optional text": (
        *("dtype", "layout", "storage", "path", "golden_tensor", "golden_dtype", "golden_layout", "golden_storage"),
        *("golden_path", "checksum", "golden_checksum", "value", "golden_value", "source", "label"),
        *(
            "ordered_by",
            "passed_over",
            "msprobe_name",
            "direction",
            "parent",
            "msprobe_result",
            "msprobe_message",
            "pypto_result",
        ),
    ),
    "float": (
        *(*METRICS, *FACTS, *_STATISTICS, *(f"golden_{name}" for name in _STATISTICS)),
        *("rtol", "atol", "upstream_error", "noise", "score", "quant_scale", "quant_offset", "estimated_error"),
        *("excess", "inherited_excess", "score_cap", "decimals", "golden_decimals"),
    ),
    "integer": ("slot", "run", "order", "offset", "golden_offset"),
    "optional integer": (
        "step",
        "rank",
        "task_id",
        "stream_id",
        "address",
        "golden_address",
        "blockdim",
        "result_index",
        "buffer",
        "graph",
    ),
    "flag": (*FLAGS, "stray"),
    "shape": ("shape", "golden_shape", "tile_start"),
    "names": ("upstream", "origins"),
}
KINDS = {name: kind for kind, names in _BY_KIND.items() for name in names}
"""What each known column holds. A CSV file does not say."""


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
        if name in KINDS:
            columns[name] = _as_kind(pd.Series(columns.get(name, blank)), KINDS[name])
    return in_column_order(frame(columns))


def _implied(table: pd.DataFrame) -> dict[str, Any]:
    """Lacking columns that follow from the others."""
    implied: dict[str, Any] = {"order": np.arange(len(table)), "verdict": ["unknown"] * len(table)}
    if not {"op", "io", "slot", "run"} <= set(table):
        parts = [_parts(str(name)) for name in table["tensor"].tolist()]
        implied |= {name: [part[i] for part in parts] for i, name in enumerate(("op", "io", "slot", "run"))}
    if "status" not in table:
        measured = table[[name for name in METRICS if name in table]].notna().any(axis=1)
        implied["status"] = np.where(measured, "compared", "unmatched")
    return {name: values for name, values in implied.items() if name not in table}


def _parts(tensor: str) -> tuple[str, str, int, int]:
    name, io, slot = split_tensor_name(tensor)
    op, _, run = name.rpartition("#")
    return (op, io, slot, int(run)) if op and run.isdecimal() and len(run) < 10 else (name, io, slot, 0)


def _as_kind(column: pd.Series, kind: str) -> Any:
    match kind:
        case "text" | "optional text":
            cells = column.to_numpy(object, na_value="" if kind == "text" else None).tolist()
            return [cell if cell is None else str(cell) for cell in cells]
        case "float":
            return column.to_numpy(float, na_value=np.nan)
        case "integer":
            return column.astype("Int64").to_numpy("int64", na_value=0)
        case "optional integer":
            return column.astype("Int64")
        case "flag":
            return column.astype("boolean").to_numpy(bool, na_value=False)
        case "shape":
            return list(map(as_shape, column.tolist()))
    return [list(cell) if isinstance(cell, Iterable) and not isinstance(cell, str) else [] for cell in column.tolist()]
