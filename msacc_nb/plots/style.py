"""The colours and layout that all figures share. They suit a light page and a dark one."""

from html import escape
from typing import Any

import plotly.graph_objects as go

from msacc_nb.tables import Change, Relation, Status, Verdict

Spec = dict[str, Any]
"""A figure, or part of one, as plotly's plain data. Building this is a hundred times as quick as a Figure."""

RED, AMBER, GREEN, BLUE, PURPLE = "#e5484d", "#e8930c", "#2a9d78", "#4a8fe7", "#b052d6"
GREY, SLATE = "#8b939e", "#7f9bb8"
GRID = "rgba(139,147,158,0.2)"

COLOURS = {
    str(word): colour
    for colours in (
        {Verdict.SUSPECT: RED, Verdict.AFFECTED: AMBER, Verdict.UNKNOWN: SLATE, Verdict.OK: GREEN},
        {Change.REGRESSED: RED, Change.ADDED: BLUE, Change.REMOVED: GREY, Change.IMPROVED: GREEN, Change.SAME: SLATE},
        {Status.ERROR: PURPLE, Status.MISSING: BLUE, Status.UNMATCHED: GREY, Relation.NOT_RUN: GREY},
        {Status.COMPARED: GREEN, Relation.MANY_TO_MANY: PURPLE, Relation.MANY_TO_ONE: BLUE},
        {Relation.ONE_TO_MANY: AMBER, Relation.L1_FUSION: PURPLE, Relation.INSERTED: GREY, Relation.ONE_TO_ONE: GREEN},
        {"output": BLUE, "input": GREY},
    )
    for word, colour in dict[Any, str](colours).items()
}
"""By verdict, change, status, relation and side. Within each, the most urgent comes first."""

ALARMS = (Verdict.SUSPECT, Change.REGRESSED)
ERROR_SCALE = [[0, "rgba(139,147,158,0.1)"], [0.15, "rgba(240,170,40,0.6)"], [0.55, "#ea6a35"], [1, "#cc1f3d"]]
LOG_ERROR_SCALE = [[0, "rgba(139,147,158,0.15)"], [0.3, "rgba(240,170,40,0.25)"], [0.7, "#ea6a35"], [1, "#cc1f3d"]]
VALUE_SCALE = [[0, "#d9730d"], [0.5, "rgba(139,147,158,0.1)"], [1, "#2b6fd6"]]
SIZE_SCALE = [[0, "rgba(139,147,158,0.1)"], [0.35, "rgba(74,143,231,0.65)"], [1, "#1f5fc4"]]


def plain(text: object, limit: int = 120) -> str:
    """A user's text as plotly shows it verbatim, with the middle of a long one left out.

    >>> plain("<b>$x$"), plain("abcdefghij", 7)
    ('&lt;b&gt;&#36;x&#36;', 'abc…hij')
    """
    return escape(shortened(str(text), limit), quote=False).replace("$", "&#36;")


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: (limit - 1) // 2]}…{text[-(limit // 2) :]}"


def axis(title: str = "", **settings: Any) -> Spec:
    return {
        "title": {"text": plain(title), "standoff": 4, "font": {"size": 11}},
        "gridcolor": GRID,
        "linecolor": GRID,
        "zeroline": False,
        "automargin": True,
        "exponentformat": "e",
        **settings,
    }


def layout(**settings: Any) -> Spec:
    return {
        "template": {},
        "height": 300,
        "margin": {"l": 56, "r": 12, "t": 22, "b": 32},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"size": 11, "color": "#737b87", "family": "system-ui, -apple-system, 'Segoe UI', sans-serif"},
        "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom"},
        "hovermode": "closest",
        **settings,
    }


def message(text: str) -> Spec:
    """A figure that only says why there is nothing to draw."""
    note = {"text": plain(text, 200), "showarrow": False, "xref": "paper", "yref": "paper", "font": {"size": 13}}
    return {"data": [], "layout": layout(xaxis={"visible": False}, yaxis={"visible": False}, annotations=[note])}


def figure(spec: Spec) -> go.Figure:
    return go.Figure(spec["data"], spec["layout"])
