"""What a table comes to: one line, the rows to look at first, and what was left out."""

from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.analysis.diagnosis.summary import headline
from msacc_nb.analysis.diagnosis.suspects import diagnose
from msacc_nb.analysis.views.kinds import COMPARISON, DUMP, MAPPING, PAIRING, REGRESSIONS, choose_metric
from msacc_nb.plots.runs import varying
from msacc_nb.plots.style import COLOURS, GREY
from msacc_nb.tables.storage import texts
from msacc_nb.widgets.columns import cell_text
from msacc_nb.widgets.sheet import Sheet

MOST_LEADS = 50
_EXAMPLES = 5

_GAPS = {
    "error": "could not be read, or their shapes cannot agree",
    "missing": "are in the golden, but the run did not dump them",
    "unmatched": "have no golden to compare with",
    "unknown": "were compared but not judged",
}


def finding(sheet: Sheet) -> dict[str, Any]:
    """`leads` are the suspects or regressions, most likely first. `shares` divide up all rows."""
    table, kind = sheet.table, sheet.kind
    if not len(table):
        return {"headline": "The table has no rows", "tone": "warning", "leads": [], "leadCount": 0, "shares": []}
    leads, count = _suspects(sheet) if kind is COMPARISON else _regressed(sheet) if kind is REGRESSIONS else ([], 0)
    shares = _shares(sheet)
    names = {share["name"] for share in shares}
    is_clean = kind in (COMPARISON, REGRESSIONS) and names <= {"ok", "same", "improved"}
    is_doubtful = bool(names & {"error", "missing", "affected"}) or (kind is COMPARISON and "ok" not in names)
    return {
        "headline": _headline(sheet, shares),
        "tone": "bad" if count else "good" if is_clean else "warning" if is_doubtful else "neutral",
        "leads": leads,
        "leadCount": count,
        "shares": shares,
    }


def _headline(sheet: Sheet, shares: list[dict[str, Any]]) -> str:
    table, kind = sheet.table, sheet.kind
    counts = {share["name"]: share["count"] for share in shares}
    if kind is COMPARISON:
        return headline(table)
    if kind is REGRESSIONS:
        return f"{counts.get('regressed', 0):,} of {len(table):,} regressed, {counts.get('improved', 0):,} improved"
    if kind is PAIRING:
        return f"{counts.get('compared', 0):,} of {len(table):,} paired, none measured yet"
    if kind is MAPPING and "golden_tensor" in table:
        return (
            f"{sum(map(bool, texts(table['golden_tensor']))):,} of {len(table):,} device outputs have a golden tensor"
        )
    if kind is DUMP and "op" in table:
        spread = [f"{table[name].nunique():,} {name}s" for name in varying(table, "scope", "step", "rank")]
        return ", ".join([f"{_counted(len(table), 'tensor')} of {_counted(table['op'].nunique(), 'op')}", *spread])
    return _counted(len(table), "row")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def _lead(sheet: Sheet, row: int, **words: str) -> dict[str, Any]:
    cells, key = sheet.table.iloc[row], sheet.keys.at(row)
    where = [key.scope, *(f"{name} {cells[name]}" for name in ("step", "rank") if pd.notna(cells.get(name)))]
    about = " · ".join(filter(None, [cell_text(cells.get("op_type")), *where]))
    return {"row": row, "name": key.tensor.removesuffix(":output:0"), "about": about, **words}


def _suspects(sheet: Sheet) -> tuple[list[dict[str, Any]], int]:
    suspects, leads = diagnose(sheet.table), []
    for _, suspect in suspects.head(MOST_LEADS).iterrows():
        row = sheet.keys.row_of(sheet.keys.resolve(suspect))
        words = {name: cell_text(suspect.get(name)) for name in ("kind", "evidence", "next_step")}
        leads.append(_lead(sheet, row or 0, **words))
    return leads, len(suspects)


def _regressed(sheet: Sheet) -> tuple[list[dict[str, Any]], int]:
    """New suspects come first, since the other regressions only inherit their error."""
    table, metric = sheet.table, choose_metric(sheet.table, None)
    regressed = table[table["change"].isin(["regressed"])].sort_values("position")
    if "verdict_after" in table and regressed["verdict_after"].isin(["suspect"]).any():
        regressed = regressed[regressed["verdict_after"].isin(["suspect"])]
    leads = []
    for row, cells in regressed.head(MOST_LEADS).iterrows():
        before, after = (cells.get(f"{metric}_{when}", np.nan) for when in ("before", "after"))
        words = [f"{metric} went from {before:.3g} to {after:.3g}", cell_text(cells.get("evidence_after"))]
        kind = cell_text(cells.get("kind_after")) or "regressed"
        leads.append(_lead(sheet, row, kind=kind, evidence="; ".join(filter(None, words)), next_step=""))
    return leads, len(regressed)


def _shares(sheet: Sheet) -> list[dict[str, Any]]:
    table, column = sheet.table, sheet.kind.category
    if column not in table:
        return []
    names = pd.Series(texts(table[column]), dtype=object)
    if is_judged := sheet.kind is COMPARISON:
        names = names.where(table["status"].isin(["compared"]) | (names != "unknown"), texts(table["status"]))
    shares = []
    for name, rows in names.groupby(names).indices.items():
        filters = {column: [name]}
        if is_judged and name in _GAPS:
            filters = {"verdict": ["unknown"], "status": ["compared" if name == "unknown" else name]}
        share = {"name": name or "other", "count": len(rows), "colour": COLOURS.get(name, GREY), "filters": filters}
        if name in _GAPS:
            share |= {"meaning": _GAPS[name], "examples": [_example(sheet, row) for row in rows[:_EXAMPLES].tolist()]}
        shares.append(share)
    places = {name: place + len(COLOURS) * (name in _GAPS) for place, name in enumerate(COLOURS)}
    return sorted(shares, key=lambda share: places.get(share["name"], len(COLOURS)))


def _example(sheet: Sheet, row: int) -> dict[str, Any]:
    cells = sheet.table.iloc[row]
    why = cell_text(cells.get("reason")) or cell_text(cells.get("evidence"))
    return {"row": row, "name": cells["tensor"], "reason": why}
