"""Everything that the front end can ask for, by name. The live widgets and the report both draw on this."""

import os
from collections.abc import Collection
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.analysis.lookup import rows_beside
from msacc_nb.analysis.views import kinds
from msacc_nb.containers.memory import is_in_memory
from msacc_nb.errors import DumpError
from msacc_nb.plots.points import BUCKETS, MOST_MARKS, points
from msacc_nb.plots.runs import run_grid, varying
from msacc_nb.plots.style import COLOURS
from msacc_nb.plots.tables import nothing_to_plot
from msacc_nb.tables import clues_in, group_codes, upstream_rows
from msacc_nb.tables.schema import HIDDEN, columns_for
from msacc_nb.widgets import inspection
from msacc_nb.widgets.columns import cell_text, encode, encode_unsorted, is_number
from msacc_nb.widgets.finding import finding
from msacc_nb.widgets.keys import Key
from msacc_nb.widgets.sheet import DISMISSED, NOTE, ShownTable

PARTS = ("finding", "overview", "table", "neighbourhood", "inspector")
VIEWS = ("order", "op_type", "scope", "heatmap")

DETAILS = (
    *("op", "op_type", "label", "dtype", "shape", "layout", "golden_tensor", "golden_dtype", "relation", "origins"),
    *("source", "basis", "edges", "evidence", "reason", "error", "scope", "step", "rank", "value", "golden_value"),
    *("golden_view", "view", "parts"),
)
"""The columns that describe the selected row."""


class Contents:
    """`compact` trades digits beyond the seventh for size."""

    def __init__(self, sheet: ShownTable, *, compact: bool = False) -> None:
        self.sheet, self._compact = sheet, compact

    def get(self, name: str) -> Any:
        """The content called `kind` or `kind/argument`. What cannot be had gives a `problem`, for the page to show."""
        kind, _, argument = name.partition("/")
        makers = {
            "summary": lambda _: self.summary,
            "aliases": lambda _: encode_unsorted(self.sheet.aliases),
            "edges": lambda _: edges(self.sheet.table),
            "column": lambda column: encode(column, self.sheet.table[column], compact=self._compact),
            "plot": self._plot,
            **dict.fromkeys(("tensor", "local", "cores"), lambda argument: self._inspect(kind, argument)),
        }
        try:
            return makers[kind](argument)
        except DumpError as error:
            return {"problem": str(error)}

    @cached_property
    def finding(self) -> dict[str, Any]:
        return finding(self.sheet)

    def open_leads(self, dismissed: Collection[Key]) -> list[int]:
        """The rows of the suspects that the user has not ruled out, most likely first."""
        return [lead["row"] for lead in self.finding["leads"] if self.sheet.keys.at(lead["row"]) not in dismissed]

    @cached_property
    def views(self) -> list[str]:
        table = self.sheet.table
        offered = (True, varying(table, "op_type"), varying(table, "scope"), varying(table, "step", "rank"))
        return [view for view, is_offered in zip(VIEWS, offered, strict=True) if is_offered]

    @cached_property
    def details(self) -> list[str]:
        return [name for name in DETAILS if self.sheet.has_values(name)]

    @cached_property
    def summary(self) -> dict[str, Any]:
        sheet, table = self.sheet, self.sheet.table
        names = [name for name in table if name not in (NOTE, DISMISSED, *columns_for(HIDDEN))]
        broken = {suffix: kinds.broken_rows(table, suffix) for suffix in ("", "_before", "_after")}
        metric = kinds.choose_metric(table, None)
        main = f"{metric}_after" if sheet.kind is kinds.REGRESSIONS else metric
        return {
            "kind": sheet.kind.name,
            "rowCount": len(table),
            "category": sheet.kind.category if sheet.kind.category in table else None,
            "mainColumn": main if metric and kinds.worse_direction(metric) else None,
            "columns": {
                name: {"numeric": is_number(table[name]), "worse": kinds.worse_direction(name)} for name in names
            },
            "details": self.details,
            "facets": [*varying(table, "op_type", "scope", "step", "rank", "status", "dtype", "io")],
            "classes": sheet.classes,
            "metrics": kinds.metrics_of(table),
            "lacking": usual if (usual := next(iter(kinds.metrics_of(table)), None)) != metric else None,
            "views": self.views,
            "colours": COLOURS,
            "finding": self.finding,
            "severity": np.rint(kinds.severity(table) * 255).astype(np.uint8),
            "broken": {suffix: rows.astype(np.uint8) for suffix, rows in broken.items() if rows.any()},
            "hasValues": "path" in table,
        }

    def _plot(self, argument: str) -> dict[str, Any]:
        view, _, metric = argument.partition("/")
        table, by = self.sheet.table, view if view in ("op_type", "scope") else None
        if why := nothing_to_plot(table, metric if metric in kinds.metrics_of(table) else None, by):
            return {"problem": why}
        if view == "heatmap":
            return run_grid(table, metric)._asdict()
        plot = points(table, metric, by)
        series = [
            one._replace(
                rows=one.rows.astype(np.uint32), x=one.x.astype(np.float32), y=one.y.astype(np.float32)
            )._asdict()
            for one in plot.series
        ]
        return {"series": series, "layout": plot.layout, "groups": plot.groups, "buckets": BUCKETS, "marks": MOST_MARKS}

    def _inspect(self, kind: str, argument: str) -> dict[str, Any]:
        number, _, slicing = argument.partition("/")
        row = self.sheet.table.iloc[int(number)]
        row = self._where_it_shows(row) if kind == "local" else row
        paths = {side: cell_text(row.get(name)) for side, name in (("actual", "path"), ("golden", "golden_path"))}
        try:
            if kind == "cores":
                return inspection.cores_view(row)
            return inspection.tensor_view(row, slicing, is_local=kind == "local")
        except DumpError as error:
            lost = [
                side for side, path in paths.items() if path and not is_in_memory(path) and not os.path.exists(path)
            ]
            return {"problem": str(error), "lost": lost}

    def _where_it_shows(self, row: pd.Series) -> pd.Series:
        """The error of a module's own code shows in the tensor that the code makes, and not in the module's output."""
        table, names = self.sheet.table, [clue.numbers.get("tensor") for clue in clues_in(row.to_frame().T)[0]]
        rows = rows_beside(table[table["tensor"].isin(names)], row)
        return rows.iloc[0] if len(rows) else row


def edges(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """Row `r` is fed by `sources[starts[r]:starts[r + 1]]`. Rows of one run of one op share a number in `ops`."""
    ops = group_codes(table, "scope", "step", "rank", "op", "run")
    feeding = upstream_rows(table, "upstream" if "upstream" in table else "inputs")
    return {
        "ops": (ops if "op" in table else np.arange(len(table))).astype(np.uint32),
        "starts": np.fromiter(accumulate(map(len, feeding), initial=0), np.uint32),
        "sources": np.array([row for found in feeding for row in found], np.uint32),
    }
