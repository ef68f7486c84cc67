"""Choose what the report embeds: the most useful first, until the file would be too large to send."""

from collections.abc import Callable
from typing import Any

from msacc_nb.widgets import assets
from msacc_nb.widgets.contents import Contents
from msacc_nb.widgets.parcels import pack

BUDGET = 5_600_000
"""Bytes of parcels. Base64 adds a third, which leaves the file under 8 MB."""
INSPECTED = 5
_LEVEL = 6


class Parcels:
    """`contents` gives the table's parcels, and `source` the tensors', whose files only it knows."""

    def __init__(self, contents: Contents, source: Contents, scrub: Callable[[str], str]) -> None:
        self._contents, self._source, self._scrub = contents, source, scrub
        self.by_name = {"code": assets.code_parcel(), "plotly": assets.plotly_parcel(_LEVEL)}
        self.inspected: list[int] = []
        self.left_out: list[str] = []
        """Columns that did not fit."""
        self._room = BUDGET - sum(map(len, self.by_name.values())) - len(pack(contents.summary, _LEVEL))

    def fill(self, columns: list[str], metric: str | None, rows: list[int]) -> None:
        """`columns` and `metric` are shown first, and `rows` get inspector views."""
        summary, sheet = self._contents.summary, self._contents.sheet
        for name in filter(None, ("tensor", summary["category"], summary["mainColumn"], "position")):
            self._add(f"column/{name}", always=True)
        self._add(f"plot/order/{metric or ''}", always=True)
        self._add_columns(columns)
        for row in rows:
            self._add_tensor(row)
        self._add("aliases")
        self._add("edges")
        self._add_columns([*summary["facets"], *summary["details"]])
        for view in summary["views"]:
            self._add(f"plot/{view}/{metric or ''}")
        self._add_columns([name for name in summary["columns"] if sheet.has_values(name)])
        metrics = [name for name in summary["metrics"] if self._add_plots(name, summary["views"]) or name == metric]
        kept = {name: about for name, about in summary["columns"].items() if f"column/{name}" in self.by_name}
        trimmed = {name: [one for one in summary[name] if one in kept] for name in ("details", "facets")}
        trimmed |= {"classes": summary["classes"] if "op_type" in kept else {}}
        extras = {"columns": kept, "metrics": metrics, "hasValues": "path" in self._source.sheet.table}
        self.by_name["summary"] = pack(summary | trimmed | extras, _LEVEL)

    def _add(self, name: str, content: Any = None, *, always: bool = False) -> bool:
        if name in self.by_name:
            return True
        if self._room < len(self._contents.sheet) // 4 and not always:
            return False  # too little is left to be worth the work
        parcel = pack(self._contents.get(name) if content is None else content, _LEVEL)
        if len(parcel) > self._room and not always:
            return False
        self.by_name[name] = parcel
        self._room -= len(parcel)
        return True

    def _add_columns(self, names: list[str]) -> None:
        for name in names:
            needed = 3 * len(self._contents.sheet) * (name in self._contents.summary["metrics"])
            if name not in self.left_out and not (
                f"column/{name}" in self.by_name or (self._room > needed and self._add(f"column/{name}"))
            ):
                self.left_out.append(name)

    def _add_plots(self, metric: str, views: list[str]) -> bool:
        is_empty = metric in self._contents.sheet.table and not self._contents.sheet.has_values(metric)
        has_room = self._room > 8 * len(self._contents.sheet) * len(views)
        return has_room and not is_empty and all(self._add(f"plot/{view}/{metric}") for view in views)

    def _add_tensor(self, row: int) -> None:
        view = self._read(f"tensor/{row}/")
        if not self._add(f"tensor/{row}/", view) or "problem" in view:
            return
        self.inspected.append(row)
        wanted = {f"worst/{row}": view["hasGolden"], f"cores/{row}": view["hasCores"]}
        for name, is_wanted in (wanted | {f"tensor/{row}/{view['closeUp']}": view["closeUp"]}).items():
            if is_wanted:
                self._add(name, self._read(name))

    def _read(self, name: str) -> dict[str, Any]:
        content = self._source.get(name)
        return {"problem": self._scrub(content["problem"])} if "problem" in content else content
