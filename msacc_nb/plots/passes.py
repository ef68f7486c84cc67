"""A result's error after each compiler pass."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from msacc_nb.analysis.passes import error_by_pass
from msacc_nb.errors import DumpError
from msacc_nb.plots.log_axis import LogAxis
from msacc_nb.plots.style import AMBER, GREEN, GREY, RED, Spec, axis, figure, layout, message, plain

_METRICS = ("rel_l2_error", "max_abs_error", "mismatch_ratio")


def plot_passes(table: pd.DataFrame, metric: str | None = None) -> go.Figure:
    """Plot the result's error after each pass, and mark the first pass that breaks it.

    Parameters
    ----------
    table
        From `compare_passes`, `read_result` or `error_by_pass`.
    metric
        ``rel_l2_error``, ``max_abs_error`` or ``mismatch_ratio``. By default, the first that every pass has.
    """
    if metric not in (None, *_METRICS):
        raise DumpError(f"metric must be one of {', '.join(_METRICS)}, not {metric!r}.")
    summary = table if "pass_name" in table else error_by_pass(table)
    if summary.empty:
        return figure(message("The table has no rows."))
    metric = metric or max(_METRICS, key=lambda name: summary[name].count())
    errors = np.where(np.isinf(summary["max_abs_error"]), np.inf, summary[metric].to_numpy(float))
    scale = LogAxis(errors)
    heights = scale.place(errors)
    names = np.array([plain(name, 60) for name in summary["pass_name"]], object)
    is_broken = summary["broken"].to_numpy(bool, na_value=False)
    is_first = is_broken & (np.cumsum(is_broken) == 1)
    groups = {
        "agrees": (~summary["broken"].to_numpy(bool, na_value=True), GREEN, "circle"),
        "first broken": (is_first, RED, "diamond"),
        "broken": (is_broken & ~is_first, AMBER, "circle"),
    }
    line = {"x": names, "y": heights, "mode": "lines", "line": {"color": GREY, "width": 1, "shape": "hvh"}}
    traces: list[Spec] = [{**line, "hoverinfo": "skip", "showlegend": False}]
    for label, (chosen, colour, symbol) in groups.items():
        if chosen.any():
            texts = [
                f"{name}<br>{metric} {error:.3g}" for name, error in zip(names[chosen], errors[chosen], strict=True)
            ]
            marker = {"color": colour, "symbol": symbol, "size": 12 if colour == RED else 8}
            points = {"x": names[chosen], "y": heights[chosen], "hovertext": texts, "hoverinfo": "text"}
            traces.append({**points, "mode": "markers", "name": label, "marker": marker})
    title = f"First broken: {names[is_first][0]}" if is_first.any() else "No pass is known to be broken"
    settings = layout(height=380, xaxis=axis(type="category", tickangle=-45), yaxis=scale.spec(metric), showlegend=True)
    return figure({"data": traces, "layout": settings | {"title": {"text": title, "x": 0, "font": {"size": 12}}}})
