"""A metric as a heatmap, with a line for each step and rank and a column for each tensor."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from msacc_nb.analysis.views.kinds import REGRESSIONS, height_label, heights, kind_of, positions
from msacc_nb.plots.log_axis import LogAxis
from msacc_nb.plots.style import LOG_ERROR_SCALE, Spec, axis, layout

_MOST_COLUMNS, _MOST_LINES, _MOST_LABELS = 400, 128, 8


class RunGrid(NamedTuple):
    figure: Spec
    rows: np.ndarray
    """The worst row in each cell, as a position in the table, or -1."""


def varying(table: pd.DataFrame, *names: str) -> list[str]:
    """Those of these columns that hold more than one value."""
    return [name for name in names if name in table and table[name].nunique() > 1]


def run_grid(table: pd.DataFrame, metric: str) -> RunGrid:
    """Where there are too many runs or tensors, a cell takes the worst of its neighbours."""
    values = heights(table, metric + "_after" * (kind_of(table) is REGRESSIONS))
    known = np.flatnonzero(~np.isnan(values))
    table, values = table.iloc[known], values[known]
    scale, names = LogAxis(values), varying(table, "step", "rank")
    runs = table[names].astype("Int64").fillna(-1).to_numpy(np.int64).reshape(len(table), len(names))
    distinct, line = np.unique(runs, axis=0, return_inverse=True)
    order, column = np.argsort(positions(table)), np.empty(len(table), np.int64)
    column[order] = table.iloc[order].groupby([*varying(table, "scope"), "tensor"], sort=False, dropna=False).ngroup()
    down, across = -(-len(distinct) // _MOST_LINES), column.max() // _MOST_COLUMNS + 1
    line, column = line.ravel() // down, column // across

    rows = np.full((line.max() + 1, column.max() + 1), -1, np.int32)
    worst = pd.Series(values).groupby(line * rows.shape[1] + column).idxmax()
    shades = np.full(rows.shape, np.nan, np.float32)
    rows.ravel()[worst.index], shades.ravel()[worst.index] = known[worst], np.log10(scale.place(values[worst]))
    ticks, labels = zip(*scale.ticks(), strict=True)
    trace = {
        "type": "heatmap",
        "z": shades,
        "x0": (across - 1) / 2,
        "dx": across,
        "ygap": int(len(rows) <= 32),
        "zmin": np.log10(ticks[0]),
        "zmax": max(np.log10(ticks[-1]), scale.high),
        "colorscale": LOG_ERROR_SCALE,
        "hoverongaps": False,
        "colorbar": {"tickvals": np.log10(ticks).tolist(), "ticktext": labels, "thickness": 8, "outlinewidth": 0},
    }
    places = list(range(0, len(rows), 1 + len(rows) // _MOST_LABELS))
    titles = [
        ", ".join(map("{} {}".format, names, distinct[place * down], strict=True)) or "this run" for place in places
    ]
    # plotly would make up ranges when the explorer's filters leave no cell.
    title, width = f"{height_label(table, metric)} of each tensor, in execution order", rows.shape[1] * int(across)
    settings = {
        "xaxis": axis(title, range=[-0.5, width - 0.5], showgrid=False),
        "yaxis": axis(tickvals=places, ticktext=titles, range=[len(rows) - 0.5, -0.5], showgrid=False),
    }
    return RunGrid({"data": [trace], "layout": layout(**settings)}, rows)
