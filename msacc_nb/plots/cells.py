"""A reduced tensor as heatmaps side by side: actual, golden and error."""

import numpy as np

from msacc_nb.analysis.views.reduction import Reduction
from msacc_nb.core import masks
from msacc_nb.plots.style import BLUE, ERROR_SCALE, PURPLE, SIZE_SCALE, VALUE_SCALE, Spec, axis, layout

_GAP = 0.03
_LABELLED = (12, 5)  # up to this many cells, each has room for its number
_UNMEASURED = {"tickangle": 0, "ticklabeloverflow": "allow"}  # else plotly lays the page out again for each axis


def ordinary(values: np.ndarray) -> np.ndarray:
    """The values that set a scale. A mask constant would squeeze all others into one shade."""
    finite = values[np.isfinite(values)]
    unmasked = finite[finite > masks.SOFT]
    return unmasked if unmasked.size and unmasked.min() > masks.SOFT / 8 else finite


def heatmaps(view: Reduction, golden: str = "golden") -> Spec:
    panels = {"values": view.actual} if view.golden is None else {"actual": view.actual, golden: view.golden}
    shown = ordinary(np.array(list(panels.values()), float))
    limit, is_signed = np.abs(shown).max(initial=0) or 1.0, bool((shown < 0).any())
    scale = {"colorscale": VALUE_SCALE if is_signed else SIZE_SCALE, "zmin": -limit * is_signed, "zmax": limit}
    shading = dict.fromkeys(panels, scale)
    if view.golden is not None:
        panels["|error|"] = view.error
        shading["|error|"] = {"colorscale": ERROR_SCALE, "zmin": 0, "zmax": ordinary(view.error).max(initial=0) or 1.0}
    down, across, ranges = view.slicing
    spans = [(0, 1) if down is None else ranges[down], ranges[across]]
    place: Spec = {}
    for name, (start, _), step in zip("yx", spans, view.steps, strict=True):
        place |= {f"{name}0": start + (step - 1) / 2, f"d{name}": step}

    traces, settings, titles = [], {}, []
    width = (1 + _GAP) / len(panels)
    for number, (name, values) in enumerate(panels.items()):
        suffix, left = str(number + 1) if number else "", number * width
        common = {"type": "heatmap", "xaxis": f"x{suffix}", "name": name, **place}
        bar = _colour_bar(left + width - _GAP, width / 2)
        traces.append({**common, **shading[name], "z": values.astype(float), "colorbar": bar, **_labels(view, values)})
        if (odd := ~np.isfinite(values)).any():
            solid = {"colorscale": [[0, PURPLE], [1, PURPLE]], "showscale": False, "hoverinfo": "skip"}
            traces.append({**common, **solid, "name": "NaN, inf", "z": np.where(odd, np.float32(1), np.float32("nan"))})
        linked = {"matches": "x"} if number else {}
        domain = [left, min(left + width - _GAP, 1)]
        settings[f"xaxis{suffix}"] = _index_axis(across, spans[1], domain=domain, anchor="y", nticks=5, **linked)
        titles.append(_title(name, left))
    settings["yaxis"] = _index_axis(down, spans[0], visible=down is not None)
    settings["yaxis"]["range"].reverse()
    traces += _ring(view, place, traces[-1]["xaxis"])
    margin = {"l": 60, "r": 16, "t": 38, "b": 38, "autoexpand": False}  # fitting margins would draw it all twice
    return {"data": traces, "layout": layout(**settings, annotations=titles, showlegend=False, margin=margin)}


def _labels(view: Reduction, values: np.ndarray) -> Spec:
    if values.shape[0] > _LABELLED[0] or values.shape[1] > _LABELLED[1] or not view.is_exact:
        return {}
    text = [[f"{value:.5g}" for value in line] for line in values.tolist()]
    return {"text": text, "texttemplate": "%{text}", "textfont": {"size": 11}, "xgap": 1, "ygap": 1}


def _colour_bar(right: float, length: float) -> Spec:
    position = {"x": right, "xanchor": "right", "y": 1.01, "yanchor": "bottom", "xpad": 0, "ypad": 2}
    ticks = {"tickformat": ".3~g", "nticks": 5, "tickfont": {"size": 10}, "ticklabelposition": "outside", **_UNMEASURED}
    return {"orientation": "h", "len": length, "thickness": 6, "outlinewidth": 0, **position, **ticks}


def _title(text: str, left: float) -> Spec:
    position = {"xref": "paper", "yref": "paper", "x": left, "y": 1.02, "xanchor": "left", "yanchor": "bottom"}
    return {"text": f"<b>{text}</b>", "showarrow": False, "font": {"size": 12}, **position}


def _index_axis(number: int | None, span: tuple[int, int], **settings: object) -> Spec:
    whole_numbers = {"dtick": 1} if span[1] - span[0] < 8 else {}
    shown = [span[0] - 0.5, span[1] - 0.5]
    spec = axis(f"axis {number}", range=shown, showgrid=False, tickformat=",d", automargin=False, **settings)
    del spec["title"]["standoff"]  # with fixed margins, it would put the title among the tick labels
    return spec | whole_numbers | _UNMEASURED


def _ring(view: Reduction, place: Spec, x_axis: str) -> list[Spec]:
    """A cell can be two pixels wide, so the worst is circled."""
    if view.golden is None or not view.error.any() or view.error.size < 100:
        return []
    line, column = np.unravel_index(np.argmax(view.error), view.error.shape)
    where = {"x": [place["x0"] + int(column) * place["dx"]], "y": [place["y0"] + int(line) * place["dy"]]}
    marker = {"symbol": "circle-open", "size": 16, "color": BLUE, "line": {"width": 2}}
    style = {"type": "scatter", "mode": "markers", "name": "worst", "hoverinfo": "skip", "cliponaxis": False}
    return [{**style, **where, "marker": marker, "xaxis": x_axis}]
