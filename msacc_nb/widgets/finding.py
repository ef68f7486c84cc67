"""What a table comes to: one line, the rows to look at first, and what was left out."""

from typing import Any

import pandas as pd

from msacc_nb.analysis.views.kinds import COMPARISON, DUMP, MAPPING, PAIRING, REGRESSIONS, choose_metric
from msacc_nb.diagnosis.gate import gate
from msacc_nb.diagnosis.summary import headline, place_of, remarks
from msacc_nb.diagnosis.suspects import cause_numbers, described, recurrence, suspect_rows
from msacc_nb.errors import joined
from msacc_nb.plots.runs import varying
from msacc_nb.plots.style import COLOURS, GREY
from msacc_nb.tables import KEY, Change, Relation, Status, Verdict, group_codes, texts
from msacc_nb.widgets.columns import cell_text
from msacc_nb.widgets.sheet import ShownTable

MOST_LEADS = 50
_EXAMPLES = 5

_GAPS: dict[str, str] = {
    Status.ERROR: "Unreadable, or with shapes that cannot agree",
    Status.MISSING: "In the golden, but not dumped by the run",
    Status.UNMATCHED: "With no golden to compare with",
    Relation.NOT_RUN: "Never run by the device, like constants, reshapes and ops that the compiler removed",
    Verdict.UNKNOWN: "Compared but not judged",
}


def finding(sheet: ShownTable) -> dict[str, Any]:
    """`leads` are the suspects or regressions, most likely first. `shares` divide up all rows."""
    table, kind = sheet.table, sheet.kind
    if not len(table):
        nothing: dict[str, Any] = {"remarks": [], "leads": [], "leadCount": 0, "shares": []}
        return {"headline": "The table has no rows", "tone": "warning", **nothing}
    find = {COMPARISON: _suspects, REGRESSIONS: _regressed}.get(kind)
    leads, count = _leads(sheet, find(sheet)) if find else ([], 0)
    shares = _shares(sheet)
    names = {share["name"] for share in shares}
    if kind is COMPARISON:
        result = gate(table)
        is_doubtful, notes = bool(result.failures), remarks(table, result)
        is_clean = not is_doubtful
    else:
        is_doubtful, notes = bool(names & {Status.ERROR, Status.MISSING}), []
        is_clean = kind is REGRESSIONS and names <= {Change.SAME, Change.IMPROVED}
    return {
        "headline": _headline(sheet, shares),
        "tone": "bad" if count else "good" if is_clean else "warning" if is_doubtful else "neutral",
        "remarks": notes + _harmless(shares),
        "leads": leads,
        "leadCount": count,
        "shares": shares,
    }


def _harmless(shares: list[dict[str, Any]]) -> list[str]:
    """They lower the headline's count, which would otherwise read as a crash."""
    counts = [share["count"] for share in shares if share["name"] == Relation.NOT_RUN]
    return [
        f"The device runs nothing for {_counted(count, 'golden tensor')}, as is usual for constants, reshapes and "
        "removed ops. No dump holds those, so the gap is harmless."
        for count in counts
    ]


def _headline(sheet: ShownTable, shares: list[dict[str, Any]]) -> str:
    table, kind = sheet.table, sheet.kind
    counts = {share["name"]: share["count"] for share in shares}
    if kind is COMPARISON:
        return headline(table)
    if kind is REGRESSIONS:
        worse, better = counts.get(Change.REGRESSED, 0), counts.get(Change.IMPROVED, 0)
        return f"{worse:,} of {len(table):,} regressed, {better:,} improved"
    if kind is PAIRING:
        return f"{counts.get(Status.COMPARED, 0):,} of {len(table):,} paired, none measured yet"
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


def _leads(sheet: ShownTable, found: pd.DataFrame) -> tuple[list[dict[str, Any]], int]:
    """`found` has `row`, `kind`, `evidence`, `next_step` and `cause`. The rows of one cause make one lead."""
    table, leads = sheet.table, []
    spread = varying(table, "scope", "step", "rank")
    groups = found["cause"].to_numpy()
    for group in range(min(groups.max(initial=-1) + 1, MOST_LEADS)):
        members = found[groups == group]
        first, cells = members.iloc[0], table.iloc[members["row"].iloc[0]]
        about = [cell_text(cells.get("op_type")), place_of(cells[spread].to_dict())]
        repeats = recurrence(table.iloc[members["row"]].reindex(columns=["op", "step", "rank"]))
        about += [f"in {repeats}"] * bool(repeats)
        lead = {"row": int(first["row"]), "rows": members["row"].tolist(), "about": " · ".join(filter(None, about))}
        words = {name: cell_text(first[name]) for name in ("kind", "evidence", "next_step")}
        leads.append(lead | words | {"name": cells["tensor"].removesuffix(":output:0")})
    return leads, int(groups.max(initial=-1)) + 1


def _suspects(sheet: ShownTable) -> pd.DataFrame:
    flagged = sheet.table[sheet.table["verdict"].isin([Verdict.SUSPECT])]
    rows, key = suspect_rows(sheet.table), [name for name in KEY if name in flagged]
    suspects = described(rows).assign(cause=cause_numbers(rows))
    return suspects.merge(flagged[key].drop_duplicates().reset_index(names="row"), on=key)


def _regressed(sheet: ShownTable) -> pd.DataFrame:
    """Where regressions start. The others only inherit them."""
    table, metric = sheet.table, choose_metric(sheet.table, None)
    rows = table[table["change"].isin([Change.REGRESSED])].sort_values("position")
    if "starts" in table and rows["starts"].any():
        rows = rows[rows["starts"]]
    cells = rows.reindex(columns=[f"{metric}_before", f"{metric}_after", "evidence", "kind"])
    evidence = [
        joined(f"{metric} went from {before:.3g} to {after:.3g}", cell_text(words))
        for before, after, words, _ in cells.itertuples(index=False)
    ]
    kinds = [cell_text(kind) or Change.REGRESSED for kind in cells["kind"]]
    causes = group_codes(rows, "tensor", "scope")
    return pd.DataFrame({"row": rows.index, "kind": kinds, "evidence": evidence, "next_step": "", "cause": causes})


def _shares(sheet: ShownTable) -> list[dict[str, Any]]:
    table, column = sheet.table, sheet.kind.category
    if column not in table:
        return []
    names = pd.Series(texts(table[column]), dtype=object)
    if is_judged := sheet.kind is COMPARISON:
        names = names.where(
            table["status"].isin([Status.COMPARED]) | (names != Verdict.UNKNOWN), texts(table["status"])
        )
    relations = pd.Series(texts(table["relation"]) if "relation" in table else "", names.index, dtype=object)
    is_not_run = (names == Status.MISSING) & (relations == Relation.NOT_RUN)
    shares = []
    for name, rows in names.groupby(names.mask(is_not_run, Relation.NOT_RUN)).indices.items():
        status = Status.MISSING if name == Relation.NOT_RUN else name
        filters = {column: [status]}
        if is_judged and name in _GAPS:
            filters = {"verdict": [Verdict.UNKNOWN], "status": [Status.COMPARED if name == Verdict.UNKNOWN else status]}
        if status == Status.MISSING and is_not_run.any():
            filters["relation"] = sorted(set(relations.iloc[rows]))
        share = {"name": name or "other", "count": len(rows), "colour": COLOURS.get(name, GREY), "filters": filters}
        if name in _GAPS:
            share |= {"meaning": _GAPS[name], "examples": [_example(sheet, row) for row in rows[:_EXAMPLES].tolist()]}
        shares.append(share)
    places = {name: place + len(COLOURS) * (name in _GAPS) for place, name in enumerate(COLOURS)}
    return sorted(shares, key=lambda share: places.get(share["name"], len(COLOURS)))


def _example(sheet: ShownTable, row: int) -> dict[str, Any]:
    cells = sheet.table.iloc[row]
    why = cell_text(cells.get("reason")) or cell_text(cells.get("evidence"))
    return {"row": row, "name": cells["tensor"], "reason": why}
