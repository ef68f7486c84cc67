"""Lay the outcome of pairing out as one table."""

from operator import mul
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.core import Factors
from msacc_nb.core.expressions import source
from msacc_nb.pairing.comparability import Comparability
from msacc_nb.pairing.edges import find_upstream
from msacc_nb.pairing.given_views import golden_name
from msacc_nb.readers.rules import Absence, Pair, Side
from msacc_nb.tables import form_columns, frame, optional_integers, split_tensor_name
from msacc_nb.tables.schema import SPENT, TWIN, Edges, Relation, Status, columns_for

_SPENT = (*columns_for(SPENT), "stray", "passed_over")
"""What they said is now in `reason`, or is added again for the few rows that it concerns."""


def assemble(
    actual: Side,
    golden: Side,
    pairs: list[Pair],
    outcomes: list[Comparability],
    missing: list[Absence],
    *,
    has_views: bool,
) -> pd.DataFrame:
    picks = np.array([pair.golden_row for pair in pairs], np.intp)
    columns: dict[str, Any] = {name: actual.table[name].array for name in actual.table if name not in _SPENT}
    columns |= {"tensor": actual.tensor, "op": actual.op, "op_type": actual.op_type}
    forms = [
        view.form if (view := outcome.views[0]) else form for outcome, form in zip(outcomes, actual.form, strict=True)
    ]
    columns |= form_columns([form if form.dtype else None for form in forms])
    if any(origins is not None for origins in actual.origins):
        columns |= {
            "origins": [[] if names is None else names for names in actual.origins],
            "relation": actual.relation,
        }
    if any(actual.attributes):
        columns["op_attributes"] = actual.attributes
    columns["golden_tensor"] = [pair.name if pair.golden else None for pair in pairs]
    columns |= _golden_columns(golden, picks, outcomes)
    if "golden_op_attributes" in columns:  # another implementation's sizes and settings are no evidence
        is_twin = (not (pair.golden and (pair.golden.start or pair.golden.expression or has_views)) for pair in pairs)
        columns["golden_op_attributes"] = list(map(mul, columns["golden_op_attributes"], is_twin, strict=True))
    if has_views or any(pair.actual.expression or (pair.golden and pair.golden.expression) for pair in pairs):
        columns |= _view_columns(actual, golden, pairs, outcomes)
    columns |= _factor_columns([pair.actual.factors for pair in pairs])
    columns["upstream"], columns["edges"] = find_upstream(actual)
    columns["causes"] = [outcome.causes for outcome in outcomes]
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


def _view_columns(actual: Side, golden: Side, pairs: list[Pair], outcomes: list[Comparability]) -> dict[str, Any]:
    goldens = [golden.stored(pair.golden_row).path if pair.golden else "" for pair in pairs]
    columns: dict[str, Any] = {
        name: [
            (view.path if (view := outcome.views[side]) else path) or None
            for outcome, path in zip(outcomes, paths, strict=True)
        ]
        for side, (name, paths) in enumerate((("path", actual.texts("path")), ("golden_path", goldens)))
    }
    return columns | {
        "golden_view": [_golden_view(pair, actual, golden) for pair in pairs],
        "view": [pair.actual.expression for pair in pairs],
        "parts": [
            golden_name(actual, pair.actual, actual.place[pair.row]) * bool(pair.actual.others) for pair in pairs
        ],
    }


def _golden_view(pair: Pair, actual: Side, golden: Side) -> str:
    if not (pair.golden and pair.golden.start):
        return pair.golden.expression if pair.golden else ""
    corner, shape = pair.golden.start, actual.form[pair.row].shape or ()
    ranges = tuple(slice(first, first + length) for first, length in zip(corner, shape, strict=False))
    return str(source(0, golden.form[pair.golden_row].shape or ())[ranges])


def _factor_columns(factors: list[Factors | None]) -> dict[str, Any]:
    scales, offsets = np.array([one[:2] if one else (np.nan, np.nan) for one in factors]).reshape(-1, 2).T
    many = [one.many if one else "" for one in factors]
    return {"quant_scale": scales, "quant_offset": offsets} | ({"quant_factors": many} if any(many) else {})


def _positions(actual: Side) -> np.ndarray:
    """Where each row comes, now that the rows of a place may have been put in another order."""
    positions = np.arange(actual.size)
    for rows in actual.rows_by_place.values() if "ordered_by" in actual.table else ():
        positions[rows] = sorted(rows)
    return positions


def _golden_columns(golden: Side, picks: np.ndarray, outcomes: list[Comparability]) -> dict[str, Any]:
    forms = [outcome.golden_form if outcome.golden_form and outcome.golden_form.dtype else None for outcome in outcomes]
    columns: dict[str, Any] = form_columns(forms, "golden_")
    for name in columns_for(TWIN):
        if name in golden.table:
            columns[f"golden_{name}"] = golden.table[name].array.take(picks, allow_fill=True)
    offsets = np.append(golden.table["offset"].to_numpy("int64"), 0)[picks]
    columns["golden_offset"] = offsets + np.array([outcome.golden_shift for outcome in outcomes], np.int64)
    if any(golden.attributes):
        columns["golden_op_attributes"] = [golden.attributes[pick] if pick >= 0 else "" for pick in picks.tolist()]
    return columns


def _with_missing(table: pd.DataFrame, golden: Side, missing: list[Absence]) -> pd.DataFrame:
    """A missing golden gets a row under its own name."""
    taken = set(zip(table["scope"], table["step"].fillna(-1), table["rank"].fillna(-1), table["tensor"], strict=True))
    rows = [item.row for item in missing]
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
            **{name: golden.table[name].array.take(rows) for name in ("label", "parent") if name in golden.table},
            "scope": [item.place.scope for item in missing],
            "step": optional_integers([item.place.step for item in missing]),
            "rank": optional_integers([item.place.rank for item in missing]),
            "offset": np.zeros(len(rows), np.int64),
            "golden_tensor": [item.name for item in missing],
            **_golden_columns(
                golden, np.array(rows, np.intp), [Comparability(Status.MISSING, "", golden.form[row]) for row in rows]
            ),
            **{name: [[] for _ in rows] for name in ("upstream", "origins") if name in table},
            "edges": [Edges.NONE] * len(rows),
            **{name: [""] * len(rows) for name in ("causes", "golden_view", "view", "parts") if name in table},
            "status": [Status.MISSING] * len(rows),
            "reason": [item.reason for item in missing],
        }
    )
    if "relation" in table:  # else the graph describes none of the dumped ops, and so excuses nothing
        absent["relation"] = ["" if item.is_run else Relation.NOT_RUN for item in missing]
    return pd.concat([table, absent.dropna(axis=1, how="all")], ignore_index=True)
