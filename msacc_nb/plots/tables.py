"""Figures of a whole table."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from msacc_nb.analysis.views.kinds import REGRESSIONS, choose_metric, floats, kind_of
from msacc_nb.errors import DumpError
from msacc_nb.plots.points import points, thinned
from msacc_nb.plots.runs import run_grid
from msacc_nb.plots.style import figure, message, plain
from msacc_nb.tables import texts


def overview(table: pd.DataFrame, metric: str | None = None) -> go.Figure:
    """A metric in execution order on a log axis, with lanes for exact zeros and for NaN and inf.

    Parameters
    ----------
    table
        A comparison table, or one from `regressions`.
    metric
        A numeric column; by default `rel_l2_error`, with the level that rounding explains. `cosine` is drawn as
        1 − cosine. A long table is thinned to the extremes of each stretch, and every suspect.
    """
    return _points(table, metric, None)


def by_op_type(table: pd.DataFrame, metric: str | None = None) -> go.Figure:
    """A metric's points and median for each op type, the worst type first."""
    return _points(table, metric, "op_type")


def by_scope(table: pd.DataFrame, metric: str | None = None) -> go.Figure:
    """A metric's points and median for each compiler pass, kernel case or model, in their order."""
    return _points(table, metric, "scope")


def before_after(changes: pd.DataFrame, metric: str | None = None) -> go.Figure:
    """Both runs of a table from `regressions` on one plot."""
    if kind_of(changes) is not REGRESSIONS:
        raise DumpError("This table has no column 'change'. Pass one from regressions(before, after).")
    return _points(changes, metric, None)


def heatmap(table: pd.DataFrame, metric: str | None = None) -> go.Figure:
    """A metric by step and rank against tensor, to show when and where error first appears."""
    metric = choose_metric(table, metric)
    if why := nothing_to_plot(table, metric):
        return figure(message(why))
    spec, rows = run_grid(table, str(metric))
    labels = np.full(rows.shape, "", object)
    labels[rows >= 0] = _labels(table, str(metric), rows[rows >= 0])
    spec["data"][0] |= {"hovertext": labels, "hoverinfo": "text"}
    return figure(spec)


def nothing_to_plot(table: pd.DataFrame, metric: str | None, by: str | None = None) -> str:
    """Why there is no plot, or "" if there is one."""
    if not len(table):
        return "The table has no rows."
    if metric is None:
        return "The table has no numbers to plot."
    if by is not None and by not in table:
        return f"The table has no column {by}."
    columns = [f"{metric}_before", f"{metric}_after"] if kind_of(table) is REGRESSIONS else [metric]
    return "" if table[columns].notna().any(axis=None) else f"No row has a value for {metric}."


def _points(table: pd.DataFrame, metric: str | None, by: str | None) -> go.Figure:
    metric = choose_metric(table, metric)
    if why := nothing_to_plot(table, metric, by):
        return figure(message(why))
    plot, traces = points(table, str(metric), by), []
    for series in map(thinned, plot.series):
        labels = _labels(table, str(metric), series.rows)
        traces.append({**series.style, "x": series.x, "y": series.y, "hovertext": labels, "hoverinfo": "text"})
    return figure({"data": traces, "layout": plot.layout})


def _labels(table: pd.DataFrame, metric: str, rows: np.ndarray) -> list[str]:
    part = table.iloc[rows]
    labels = [plain(name) for name in texts(part["tensor"])]
    for name in (metric, f"{metric}_before", f"{metric}_after"):
        if name in part:
            title = plain(name)
            labels = [f"{text}<br>{title} {value:.7g}" for text, value in zip(labels, floats(part[name]), strict=True)]
    return labels
