"""Choose what the report embeds: the most useful first, until the file would be too large to send."""

from collections.abc import Callable
from typing import Any

from msacc_nb.analysis.views.kinds import worse_direction
from msacc_nb.widgets import assets
from msacc_nb.widgets.contents import Contents
from msacc_nb.widgets.parcels import pack

BUDGET = 5_600_000
"""Bytes of parcels. Base64 adds a third, which leaves the file under 8 MB."""
INSPECTED = 5
_RARE_PLOT_BUDGET = 2_500_000  # statistics other than errors get a plot only in a report that is small anyway
_BYTES_A_NUMBER, _BYTES_A_POINT = 3, 6  # about the least that each packs into
_LEVEL = 6
_NAMES = ("op", "golden_tensor", "origins")  # each is as large as the tensors' names, and says little more


class Parcels:
    """`contents` gives the table's parcels, and `source` the tensors', whose files only it knows."""

    def __init__(self, contents: Contents, source: Contents, scrub: Callable[[str], str]) -> None:
        self._contents, self._source, self._scrub = contents, source, scrub
        self.by_name = {"code": assets.code_parcel(), "plotly": assets.plotly_parcel(_LEVEL)}
        self.by_name["summary"] = pack(contents.summary, _LEVEL)
        self.inspected: list[int] = []
        self.left_out: list[str] = []
        """Columns that did not fit."""

    def fill(self, columns: list[str], metric: str | None, rows: list[int]) -> None:
        """`columns` and `metric` are shown first, and `rows` get inspector views."""
        summary, sheet = self._contents.summary, self._contents.sheet
        essential = filter(None, ("tensor", summary["category"], summary["mainColumn"], "position", *summary["facets"]))
        for name in (*(f"column/{column}" for column in essential), f"plot/order/{metric or ''}"):
            self.by_name[name] = pack(self._contents.get(name), _LEVEL)
        self._add_columns(columns)
        for row in rows:
            self._add_tensor(row)
        self._add_columns([name for name in summary["details"] if name not in _NAMES])
        self._add("aliases")
        self._add("edges")
        self._add_columns(summary["details"])
        self._add_plots(metric or "", BUDGET)
        self._add_columns([name for name in summary["columns"] if sheet.has_values(name)])
        filled = [name for name in summary["metrics"] if name not in sheet.table or sheet.has_values(name)]
        budgets = {name: BUDGET if worse_direction(name) else _RARE_PLOT_BUDGET for name in filled}
        plotted = {
            name for name in sorted(filled, key=lambda name: -budgets[name]) if self._add_plots(name, budgets[name])
        }
        self._replace_summary([name for name in summary["metrics"] if name in plotted or name == metric])

    def _replace_summary(self, metrics: list[str]) -> None:
        """The page offers only what the file holds."""
        summary = dict(self._contents.summary)
        summary |= {"metrics": metrics, "hasValues": "path" in self._source.sheet.table, "held": self.inspected}
        kept = summary["columns"] = {
            name: about for name, about in summary["columns"].items() if f"column/{name}" in self.by_name
        }
        summary["details"] = [name for name in summary["details"] if name in kept]
        self.by_name["summary"] = pack(summary if "op_type" in kept else summary | {"classes": {}}, _LEVEL)

    def _add(self, name: str, content: Any = None, *, least: int = 0, budget: int | None = None) -> bool:
        """`least` is a size below which it cannot pack, so that what cannot fit is not made at all."""
        room = min(budget or BUDGET, BUDGET) - sum(map(len, self.by_name.values()))
        if name not in self.by_name and room > least:
            parcel = pack(self._contents.get(name) if content is None else content, _LEVEL)
            if len(parcel) <= room:
                self.by_name[name] = parcel
        return name in self.by_name

    def _add_columns(self, names: list[str]) -> None:
        for name in names:
            least = _BYTES_A_NUMBER * len(self._contents.sheet) * (name in self._contents.summary["metrics"])
            if name not in self.left_out and not self._add(f"column/{name}", least=least):
                self.left_out.append(name)

    def _add_plots(self, metric: str, budget: int) -> bool:
        views, least = self._contents.views, _BYTES_A_POINT * len(self._contents.sheet)
        return all(self._add(f"plot/{view}/{metric}", least=least, budget=budget) for view in views)

    def _add_tensor(self, row: int) -> None:
        view = self._read(f"tensor/{row}/")
        if not self._add(f"tensor/{row}/", view) or "problem" in view:
            return
        self.inspected.append(row)
        wanted = {f"cores/{row}": view["hasCores"], f"tensor/{row}/{view['closeUp']}": view["closeUp"]}
        wanted[f"local/{row}/"] = view["hasLocal"]
        for name, is_wanted in wanted.items():
            if is_wanted:
                self._add(name, self._read(name))

    def _read(self, name: str) -> dict[str, Any]:
        content = self._source.get(name)
        return {"problem": self._scrub(content["problem"])} if "problem" in content else content
