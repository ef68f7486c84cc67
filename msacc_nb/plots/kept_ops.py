"""What each further op kept in a wider type buys."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from msacc_nb.diagnosis.savings import savings as ops_by_saving
from msacc_nb.diagnosis.verdicts import assessed
from msacc_nb.errors import DumpError
from msacc_nb.plots.style import GREEN, RED, axis, figure, layout, message, plain
from msacc_nb.tables import words


def savings(table: pd.DataFrame, limit: int = 30) -> go.Figure:
    """What each further op buys if it is kept in float32, and the share of the error that is then left.

    Parameters
    ----------
    table
        From `replay`, whose `impact` is the share of the output's error. For one from `compare`, the shares are of
        the error that ops are seen to add.
    limit
        How many ops to show, in the order of `keep_float32`.
    """
    if limit < 1:
        raise DumpError(f"limit must be 1 or more, not {limit!r}.")
    rows, shares = ops_by_saving(assessed(table))
    if rows.empty:
        return figure(message("No op adds error."))
    shares, counts = shares[:limit], np.arange(1, min(limit, len(rows)) + 1)
    left = np.maximum(1 - np.cumsum(shares), 0)
    labels = [
        f"{count}. {plain(op)}<br>buys {share:.1%}, and leaves {rest:.1%}"
        for count, op, share, rest in zip(counts, words(rows.head(limit), "op"), shares, left, strict=True)
    ]
    points = {"x": counts, "hovertext": labels, "hoverinfo": "text"}
    bars = {"type": "bar", "name": "this op's share", "y": shares, "marker": {"color": RED}}
    line = {
        "type": "scatter",
        "name": "left",
        "y": left,
        "mode": "lines+markers",
        "line": {"color": GREEN},
    }
    whose = "the output's error" if "impact" in table else "the error that ops add"
    across = axis("ops kept in float32", dtick=1 + len(counts) // 16, showgrid=False)
    up = axis(f"share of {whose}", tickformat=".0%", range=[0, 1.02])
    return figure({"data": [bars | points, line | points], "layout": layout(xaxis=across, yaxis=up, showlegend=True)})
