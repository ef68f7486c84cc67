"""A metric as one point a row: in execution order, or in a column for each op type or scope."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from msacc_nb.analysis.views.kinds import REGRESSIONS, floats, height_label, heights, kind_of, positions
from msacc_nb.plots.log_axis import LogAxis
from msacc_nb.plots.style import ALARMS, BLUE, COLOURS, GREY, PURPLE, Spec, axis, layout, plain
from msacc_nb.tables import Change, texts

BUCKETS = 500
"""A long series keeps the lowest and highest point in each of this many stretches."""
MOST_MARKS = 2000
"""Suspects are never thinned, up to this many."""
_MOST_LABELS = 40
_NOISE_STEPS = 100
_NOISES = {"rel_l2_error": "noise", "local_error": "local_noise"}
_INHERITED = "regressed, inherited"


class Series(NamedTuple):
    """One trace, from left to right. `rows` are positions in the table."""

    style: Spec
    rows: np.ndarray
    x: np.ndarray
    y: np.ndarray
    keep: bool = False


class Points(NamedTuple):
    series: list[Series]
    layout: Spec
    scale: LogAxis
    groups: list[str]
    """What stands at x = 0, 1 and so on, if that is not a row."""


def points(table: pd.DataFrame, metric: str, by: str | None = None) -> Points:
    """Every row that has a value. `by` names a column to group by."""
    is_change = kind_of(table) is REGRESSIONS
    values = heights(table, metric + "_after" * is_change)
    if is_change:
        beside = heights(table, f"{metric}_before")
    else:
        has_noise = metric in _NOISES and _NOISES[metric] in table and by is None
        beside = floats(table[_NOISES[metric]]) if has_noise else np.full(len(table), np.nan)
        beside = np.where((beside > 0) & ~np.isnan(values), beside, np.nan)
    # One float32 tensor among float16 ones would stretch the axis by its noise alone.
    scale = LogAxis(np.append(values, beside if is_change else np.sort(beside)[np.isfinite(beside).sum() // 2]))
    beside = beside if is_change else np.where(beside >= 10.0**scale.low, beside, np.nan)
    x, groups = _grouped(table, by, values) if by else (positions(table).astype(float), [])
    order = np.argsort(x, kind="stable")
    if not is_change and len(table) > 2 * BUCKETS:  # mixed dtypes would hatch the plot, so the line follows the top
        top = pd.Series(beside).groupby(x * _NOISE_STEPS // len(table)).transform("max").to_numpy()
        beside = np.where(np.isnan(beside), np.nan, top)

    def series(style: Spec, chosen: np.ndarray, y: np.ndarray, keep: bool = False) -> list[Series]:
        rows = order[(chosen & ~np.isnan(y))[order]]
        return [Series({"type": "scatter", **style}, rows, x[rows], scale.place(y[rows]), keep)] * bool(len(rows))

    size, everything = 6.5 if len(table) < 300 else 4.5, np.ones(len(table), bool)
    if is_change:
        hollow = {"color": GREY, "symbol": "circle-open", "size": size + 1}
        drawn = series({"name": "before", "mode": "markers", "marker": hollow}, everything, beside)
    else:
        dotted = {"color": GREY, "width": 1, "dash": "dot", "shape": "hvh"}
        drawn = series({"name": "rounding noise", "mode": "lines", "line": dotted}, everything, beside)
    for name, chosen in _categories(table):
        colour, is_alarm = COLOURS.get(Change.REGRESSED if name == _INHERITED else name, BLUE), name in ALARMS
        label = plain(f"after: {name}" if is_change else name)
        marker: Spec = {"color": colour, "size": size}
        marker |= {"symbol": "diamond", "size": size + 4} if is_alarm else {}
        ordinary = chosen & (values > 0) & np.isfinite(values)
        drawn += series({"name": label, "mode": "markers", "marker": marker}, ordinary, values, is_alarm)
        for symbol, special in (("circle-open", values == 0), ("x", np.isinf(values))):
            style: Spec = {"name": label, "mode": "markers", "marker": {**marker, "symbol": symbol}}
            style["showlegend"] = not any(other.style["name"] == label for other in drawn)
            drawn += series(style, chosen & special, values, is_alarm or symbol == "x")
    settings = {"xaxis": _x_axis(by, groups), "yaxis": scale.spec(height_label(table, metric)), "showlegend": True}
    return Points(drawn, layout(**settings, shapes=_lanes(scale) + _medians(x, values, scale, groups)), scale, groups)


def _categories(table: pd.DataFrame) -> list[tuple[str, np.ndarray]]:
    """The most urgent comes last, so that it is drawn on top."""
    column = kind_of(table).category
    if column not in table:
        return [("tensors", np.ones(len(table), bool))]
    cells = np.array(texts(table[column]), object)
    if "starts" in table and (starts := table["starts"].isin([True]).to_numpy()).any():
        cells[(cells == Change.REGRESSED) & ~starts] = _INHERITED
    codes, names = pd.factorize(cells)
    urgency = {name: place for place, name in enumerate(COLOURS)}
    found = [(str(name) or "other", codes == code) for code, name in enumerate(names)]
    return sorted(found, key=lambda entry: -urgency.get(entry[0], len(urgency)))


def _grouped(table: pd.DataFrame, by: str, values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Scopes keep their order, since one pass follows another. Op types go from worst to best."""
    rows = pd.DataFrame({"group": texts(table[by]), "value": values, "place": positions(table)})
    grouped = rows.groupby("group")
    ranked = (
        grouped["place"].min().sort_values() if by == "scope" else grouped["value"].max().sort_values(ascending=False)
    )
    spread = (grouped["place"].rank() - 0.5) / grouped["place"].transform("size") - 0.5
    return ranked.index.get_indexer(rows["group"]) + 0.6 * spread.to_numpy(), list(ranked.index)


def _x_axis(by: str | None, groups: list[str]) -> Spec:
    if by is None:
        return axis("execution order", showgrid=False, tickformat=",d")
    places = list(range(0, len(groups), 1 + len(groups) // _MOST_LABELS))
    labels = [plain(groups[place] or "(none)", 20) for place in places]
    return axis(tickvals=places, ticktext=labels, showgrid=False, range=[-0.6, len(groups) - 0.4])


def _lanes(scale: LogAxis) -> list[Spec]:
    lanes = [(scale.zero, GREY)] * scale.has_zero + [(scale.top, PURPLE)] * scale.has_top
    across = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "layer": "below", "opacity": 0.12}
    return [{**across, "y0": y, "y1": y, "line": {"color": colour, "width": 14}} for y, colour in lanes]


def _medians(x: np.ndarray, values: np.ndarray, scale: LogAxis, groups: list[str]) -> list[Spec]:
    if not 0 < len(groups) <= _MOST_LABELS:
        return []
    medians = pd.Series(scale.place(values)).groupby(np.rint(x)).median().dropna()
    line = {"type": "line", "layer": "below", "line": {"color": GREY, "width": 1.5}}
    return [{**line, "x0": place - 0.38, "x1": place + 0.38, "y0": y, "y1": y} for place, y in medians.items()]


def thinned(series: Series, buckets: int = BUCKETS) -> Series:
    """At most two points a bucket: its lowest and its highest."""
    if len(series.x) <= (MOST_MARKS if series.keep else 2 * buckets):
        return series
    bucket = np.minimum((series.x - series.x[0]) / (np.ptp(series.x) or 1) * buckets, buckets - 1).astype(int)
    grouped = pd.Series(series.y).groupby(bucket)
    kept = np.union1d(grouped.idxmin(), grouped.idxmax())
    return series._replace(rows=series.rows[kept], x=series.x[kept], y=series.y[kept])
