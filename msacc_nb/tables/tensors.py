"""The tensor table: what a reader reports, how that becomes rows, and such rows as a user hands them back."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.core import Form
from msacc_nb.errors import DumpError, some
from msacc_nb.tables.columns import cells, frame, optional_integers
from msacc_nb.tables.grouping import grouped
from msacc_nb.tables.names import split_tensor_name, tensor_name
from msacc_nb.tables.schema import KEY, OWN, Status, columns_for, declared
from msacc_nb.tables.storage import form_columns

_DEFAULTS = {
    **dict.fromkeys(("op_type", "scope", "storage", "error", "note"), ""),
    "run": 0,
    "offset": 0,
    "layout": "ND",
    "file_safe": False,
}


@dataclass(slots=True)
class Tensor:
    """One dumped tensor, as a reader reports it."""

    op: str
    io: str
    slot: int
    form: Form | None
    """None if the file is unreadable."""
    path: str | None = None
    """Absolute. None for a dump of statistics or checksums."""
    offset: int = 0
    when: tuple[Any, ...] = ()
    """Sorts the tensors of one step and rank into execution order: numbers, the same for one run of one op."""
    op_type: str = ""
    scope: str = ""
    step: int | None = None
    rank: int | None = None
    file_safe: bool = False
    """`op` is spelt as in a file name, because the real name is not known."""
    error: str = ""
    """Why it cannot be read: the file, the cause and the remedy."""
    note: str = ""
    """What the reader had to assume."""
    extra: Mapping[str, Any] | None = None
    """Further columns, which the schema must declare."""
    run: int | None = None
    """Which run of the op in this step it is, from 0, if the dump says. Otherwise `when` tells."""
    batch: str = ""
    """Set where nothing records when it ran: the name of its file or op. `when` then orders only that batch."""


def passed_over(name: str, why: str, scope: str = "", step: int | None = None, rank: int | None = None) -> Tensor:
    """A file beside the tensors that is known to need no comparison. Files of one kind share `why`."""
    return Tensor(name, "output", 0, None, scope=scope, step=step, rank=rank, extra={"passed_over": why, "excuse": why})


def describe_passed_over(files: Iterable[tuple[str, str]]) -> str:
    """A line for each reason, from (name, reason).

    >>> describe_passed_over([("a", "scratch"), ("b", "scratch")])
    "'a' and 1 more: scratch"
    """
    names = grouped((why, name) for name, why in files)
    return "\n".join(
        f"{first!r}{f' and {len(more):,} more' if more else ''}: {why}" for why, (first, *more) in names.items()
    )


def tensor_table(tensors: Iterable[Tensor]) -> pd.DataFrame:
    """Sort into execution order, with strays last, and number the repeated runs of an op.

    What was passed over gets no rows, unless it is all there is. The first row's `passed_over` tells of it.
    """
    rows = sorted(tensors, key=lambda t: (t.step or 0, t.rank or 0, t.when, t.scope, t.op, t.io, t.slot))
    rows.sort(key=lambda t: "stray" in (t.extra or ()))
    skipped = [(t.op, t.extra["passed_over"]) for t in rows if t.extra and "passed_over" in t.extra]
    if 0 < len(skipped) < len(rows):
        rows = [t for t in rows if "passed_over" not in (t.extra or ())]
        rows[0] = replace(rows[0], extra={**(rows[0].extra or {}), "passed_over": describe_passed_over(skipped)})
    runs = _runs(rows)
    columns: dict[str, Any] = {
        "tensor": [tensor_name(t.op, t.io, t.slot, run) for t, run in zip(rows, runs, strict=True)],
        "op": [t.op for t in rows],
        "op_type": [t.op_type for t in rows],
        "io": [t.io for t in rows],
        "slot": np.array([t.slot for t in rows], np.int64),
        "run": np.array(runs, np.int64),
        "order": np.arange(len(rows)),
        "scope": [t.scope for t in rows],
        "step": optional_integers([t.step for t in rows]),
        "rank": optional_integers([t.rank for t in rows]),
        **form_columns([t.form for t in rows]),
        "path": [t.path for t in rows],
        "offset": np.array([t.offset for t in rows], np.int64),
        "file_safe": np.array([t.file_safe for t in rows], bool),
        "error": [t.error for t in rows],
        "note": [t.note for t in rows],
    }
    for name in map(declared, dict.fromkeys(name for t in rows if t.extra for name in t.extra)):
        values = [t.extra.get(name) if t.extra else None for t in rows]
        whole = all(value is None or (type(value) is int and abs(value) < 1 << 63) for value in values)
        columns[name] = optional_integers(values) if whole and any(value is not None for value in values) else values
    return frame(columns)


def _runs(rows: Sequence[Tensor]) -> list[int]:
    keys = [(t.op, t.io, t.slot, t.step, t.rank, t.scope) for t in rows]
    if len(set(keys)) == len(keys):
        return [t.run or 0 for t in rows]
    # A run is counted by op, so that a slot which an earlier run lacks keeps to its own run.
    run_of_op: Counter[tuple[Any, ...]] = Counter()
    last_run: dict[tuple[Any, ...], int] = {}
    started: dict[tuple[Any, ...], tuple[Any, ...]] = {}
    runs = []
    for tensor, key in zip(rows, keys, strict=True):
        op = (key[0], *key[3:])
        run = last_run.get(key, -1) + 1 if tensor.run is None else tensor.run
        if tensor.run is None and started.get(op) == tensor.when:
            run = max(run, run_of_op[op])
        last_run[key] = run_of_op[op] = run
        started[op] = tensor.when
        runs.append(run)
    return runs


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
