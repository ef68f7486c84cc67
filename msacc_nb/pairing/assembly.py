"""Lay the outcome of matching out as one table."""

from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.pairing.comparability import Settled
from msacc_nb.pairing.missing import Leftover
from msacc_nb.pairing.resolver import Match
from msacc_nb.readers.amct.facts import Factors
from msacc_nb.readers.rules.side import Side
from msacc_nb.tables.names import split_tensor_name
from msacc_nb.tables.storage import form_columns
from msacc_nb.tables.tensors import frame, optional_integers

_SPENT = (
    "file_safe",
    "error",
    "note",
    "excuse",
    "alias",
    "alias_rule",
    "origin",
    "bare_name",
    "written",
    "stray",
    "dumper",
    "member",
    "passed_over",
)
"""Tensor columns that only matching needs. What they said is now in `reason`."""
_FROM_GOLDEN = (
    "path",
    "address",
    "min",
    "max",
    "mean",
    "l2_norm",
    "nan_count",
    "inf_count",
    "checksum",
    "value",
    "decimals",
)


def assemble(
    actual: Side,
    golden: Side,
    matches: list[Match],
    outcomes: list[Settled],
    edges: tuple[list[list[str]], list[str]],
    missing: list[Leftover],
    factors: dict[int, Factors],
) -> pd.DataFrame:
    picks = np.array([match.row for match in matches], np.intp)
    columns: dict[str, Any] = {name: actual.table[name].array for name in actual.table if name not in _SPENT}
    columns |= {"tensor": actual.tensor, "op": actual.op, "op_type": actual.op_type}
    columns |= form_columns([form if form.dtype else None for form in actual.form])
    if any(origins is not None for origins in actual.origins):
        columns |= {
            "origins": [[] if names is None else names for names in actual.origins],
            "relation": actual.relation,
        }
    if any(actual.attributes):
        columns["op_attributes"] = actual.attributes
    columns["golden_tensor"] = [match.name if match.row >= 0 else None for match in matches]
    columns |= _golden_columns(golden, picks, outcomes)
    numbers = np.full((2, actual.size), np.nan)
    numbers[:, list(factors)] = np.reshape(list(factors.values()), (-1, 2)).T
    columns |= {"quant_scale": numbers[0], "quant_offset": numbers[1]}
    columns |= {"upstream": edges[0], "edges": edges[1]}
    columns |= {"status": [outcome.status for outcome in outcomes], "reason": [outcome.reason for outcome in outcomes]}
    if "ordered_by" in columns:
        columns["ordered_by"] = actual.ordered_by
    table, positions = frame(columns), _positions(actual)
    if missing:
        table = _with_missing(table, golden, missing)
        positions = np.append(positions, [positions[item.after] + 0.5 if item.after >= 0 else -1 for item in missing])
    if (np.diff(positions) < 0).any():
        table = table.take(np.argsort(positions, kind="stable")).reset_index(drop=True)
    elif not missing:
        return table
    return table.assign(order=np.arange(len(table)))


def _positions(actual: Side) -> np.ndarray:
    """Where each row comes, now that the rows of a place may have been put in another order."""
    positions = np.arange(actual.size)
    for rows in actual.rows_by_place.values() if "ordered_by" in actual.table else ():
        positions[rows] = sorted(rows)
    return positions


def _golden_columns(golden: Side, picks: np.ndarray, outcomes: list[Settled]) -> dict[str, Any]:
    forms = [outcome.golden_form if outcome.golden_form and outcome.golden_form.dtype else None for outcome in outcomes]
    columns: dict[str, Any] = form_columns(forms, "golden_")
    for name in _FROM_GOLDEN:
        if name in golden.table:
            columns[f"golden_{name}"] = golden.table[name].array.take(picks, allow_fill=True)
    offsets = np.append(golden.table["offset"].to_numpy("int64"), 0)[picks]
    columns["golden_offset"] = offsets + np.array([outcome.golden_shift for outcome in outcomes], np.int64)
    if any(golden.attributes):
        columns["golden_op_attributes"] = [golden.attributes[pick] if pick >= 0 else "" for pick in picks.tolist()]
    return columns


def _with_missing(table: pd.DataFrame, golden: Side, missing: list[Leftover]) -> pd.DataFrame:
    """A missing golden gets a row under its own name."""
    taken = set(zip(table["scope"], table["step"].fillna(-1), table["rank"].fillna(-1), table["tensor"], strict=True))
    rows = [leftover.row for leftover in missing]
    names = []
    for _, (scope, step, rank), _, name, *_ in missing:
        while (key := (scope, -1 if step is None else step, -1 if rank is None else rank, name)) in taken:
            name = "{}#golden:{}:{}".format(*split_tensor_name(name))
        taken.add(key)
        names.append(name)
    absent = frame(
        {
            "tensor": names,
            "op": [
                split_tensor_name(item.name)[0] if not golden.run[item.row] else golden.op[item.row] for item in missing
            ],
            **{name: golden.table[name].array.take(rows) for name in ("op_type", "io", "slot", "run")},
            "scope": [leftover.place[0] for leftover in missing],
            "step": optional_integers([leftover.place[1] for leftover in missing]),
            "rank": optional_integers([leftover.place[2] for leftover in missing]),
            "offset": np.zeros(len(rows), np.int64),
            "golden_tensor": [leftover.name for leftover in missing],
            **_golden_columns(golden, np.array(rows, np.intp), [Settled("", "", golden.form[row]) for row in rows]),
            **{name: [[] for _ in rows] for name in ("upstream", "origins") if name in table},
            "edges": ["none"] * len(rows),
            "status": ["missing"] * len(rows),
            "reason": [leftover.reason for leftover in missing],
        }
    )
    if "relation" in table:  # else the graph describes none of the dumped ops, and so excuses nothing
        absent["relation"] = ["" if leftover.is_run else "not-run" for leftover in missing]
    return pd.concat([table, absent.dropna(axis=1, how="all")], ignore_index=True)
