"""How a tensor's values and errors are spread: along an axis, over cores, by size, and against the golden."""

import numpy as np
import pandas as pd

from msacc_nb.analysis.views.reduction import Reduction
from msacc_nb.plots.cells import ordinary
from msacc_nb.plots.style import AMBER, BLUE, GREY, PURPLE, RED, Spec, axis, layout, message

_BINS, _DOTS, _WORST_DOTS = 60, 1000, 100
_COUNTS: Spec = {"type": "log", "dtick": 1, "tickformat": "~s"}  # a few stray elements must show beside a peak
_STANDS_OUT = 3  # times the median


@np.errstate(over="ignore", invalid="ignore")
def telling_axis(view: Reduction, default: int) -> int:
    """The axis along which the error is most uneven, if it is uneven along any."""
    scores = [
        profile.mean.max() / (np.median(profile.mean) + profile.mean.mean() / 100 or 1) * (1 + (number == default) / 2)
        for number, profile in enumerate(view.profiles)
    ]
    if max(scores) > _STANDS_OUT:
        return int(np.argmax(scores))
    return default if view.slicing.shape[default] > 1 else int(np.argmax(view.slicing.shape))


@np.errstate(over="ignore", invalid="ignore")
def _standing_out(means: np.ndarray) -> np.ndarray:
    """Large channels have large errors. So the more the lower half varies, the further out a bar must be."""
    median = np.median(means)
    spread = median / np.quantile(means[means > 0], 0.25) if median > 0 else 1
    return means > median * np.clip(spread**5, _STANDS_OUT, 20)


@np.errstate(over="ignore")
def along_axis(view: Reduction, number: int) -> Spec:
    profile, size = view.profiles[number], "|value|" if view.golden is None else "|error|"
    x = profile.start + np.arange(len(profile.mean)) * float(profile.step)
    stands_out = _standing_out(profile.mean) & (view.golden is not None)
    colours = [RED if flag else BLUE for flag in stands_out]
    traces: list[Spec] = [
        {"type": "bar", "name": "mean", "x": x, "y": profile.mean, "marker": {"color": colours, "line": {"width": 0}}},
        _dots("largest", x, profile.worst, GREY, 3.5),
    ]
    if profile.broken.any():
        top = np.full(profile.broken.sum(), profile.worst.max() * 1.08 or 1.0)
        traces.append(_dots("NaN, inf", x[profile.broken], top, PURPLE, 7, symbol="x") | {"hoverinfo": "x+name"})
    title = f"index on axis {number}" + (f", {profile.step:,} to a bar" if profile.step > 1 else "")
    x_axis = axis(title, showgrid=False, tickformat=",d", **({"dtick": 1} if len(x) < 8 else {}))
    y_axis = axis(size, rangemode="tozero")
    return {"data": traces, "layout": layout(xaxis=x_axis, yaxis=y_axis, bargap=0.15 * (len(x) < 150), hovermode="x")}


def over_cores(cores: pd.DataFrame) -> Spec:
    """`cores` is from `analysis.cores.error_by_core`."""
    spans = zip(cores["start"], cores["stop"], cores["mismatches"], cores["max_abs_error"], strict=True)
    text = [f"elements {a:,} to {b - 1:,}<br>{count:,} mismatch, by up to {worst:.4g}" for a, b, count, worst in spans]
    where = {"x": cores["core"].to_numpy(float), "y": cores["mismatch_ratio"].to_numpy(float)}
    trace = {"type": "bar", **where, "marker": {"color": RED}, "hovertext": text, "hoverinfo": "x+text"}
    x_axis = axis("core", showgrid=False, dtick=1 + len(cores) // 16)
    y_axis = axis("mismatches", tickformat=".3~%", rangemode="nonnegative")
    return {"data": [trace], "layout": layout(xaxis=x_axis, yaxis=y_axis, hovermode="x")}


def histograms(view: Reduction) -> Spec:
    """NaN and inf are left out."""
    sides = [ordinary(side) for side in view.sample]
    if not any(side.size for side in sides):
        return message("No value is finite.")
    edges = _edges(np.concatenate(sides))
    names = ("values",) if view.golden is None else ("actual", "golden")
    traces = [_bars(*entry, edges) for entry in zip(names, (BLUE, GREY), sides, strict=False)][::-1]
    settings = {"xaxis": axis("value", showgrid=False), "yaxis": axis("elements", **_COUNTS)}
    if view.golden is not None:
        with np.errstate(invalid="ignore", over="ignore"):
            errors = view.sample[0] - view.sample[1]
        errors = errors[np.isfinite(errors) & (view.sample[1] >= sides[1].min(initial=np.inf))]
        traces.append(_bars("error", AMBER, errors, _edges(errors)) | {"xaxis": "x2", "yaxis": "y2"})
        settings["xaxis"]["domain"] = [0, 0.45]
        settings["xaxis2"] = axis("actual − golden", domain=[0.56, 1], showgrid=False, nticks=4, tickangle=0)
        settings["yaxis2"] = axis(anchor="x2", **_COUNTS)
    for name in settings.keys() & {"yaxis", "yaxis2"}:
        settings[name]["range"] = [-0.3, np.log10(max(trace["y"].max() for trace in traces)) + 0.2]
    return {"data": traces, "layout": layout(**settings, hovermode="x", barmode="overlay", bargap=0)}


def _edges(values: np.ndarray) -> np.ndarray:
    low, high = (values.min(), values.max()) if values.size else (0.0, 0.0)
    margin = (abs(low) / 1000 or 0.5) if high / 2 - low / 2 <= abs(low) * 1e-12 else 0
    return np.linspace((low - margin) / 2, (high + margin) / 2, _BINS + 1) * 2  # halved, so that the span is finite


def _bars(name: str, colour: str, values: np.ndarray, edges: np.ndarray) -> Spec:
    counts = np.histogram(np.clip(values, edges[0], edges[-1]), edges)[0].astype(float)
    where = {"x": edges[:-1] / 2 + edges[1:] / 2, "y": counts}
    return {"type": "bar", "name": name, **where, "marker": {"color": colour, "opacity": 0.6, "line": {"width": 0}}}


def against_golden(view: Reduction) -> Spec:
    """A random sample, and the worst elements, which a sample would miss."""
    if view.golden is None:
        return message("This tensor has no golden.")
    actual, golden = view.sample[:, np.random.default_rng(0).permutation(view.sample.shape[1])[:_DOTS]]
    worst = np.argsort(-np.nan_to_num(view.error, nan=0, posinf=0), axis=None)[
        : min(_WORST_DOTS, len(actual) // 10 + 1)
    ]
    worst = worst[view.error.ravel()[worst] > ordinary(view.error).max(initial=0) / 10]
    worst_golden, worst_actual = (side.ravel()[worst].astype(float) for side in (view.golden, view.actual))
    shown = ordinary(np.concatenate([golden, worst_golden]))
    if not shown.size:
        return message("No golden value is finite.")
    ends, kept = [float(shown.min()), float(shown.max())], golden >= shown.min()
    traces = [
        {
            "type": "scatter",
            "mode": "lines",
            "name": "equal",
            "x": ends,
            "y": ends,
            "line": {"color": GREY, "width": 1},
        },
        _dots("sample", golden[kept], actual[kept], BLUE, 3.5 if len(actual) > 50 else 7, opacity=0.6),
        _dots("worst", worst_golden, worst_actual, RED, 4.5 if len(actual) > 50 else 7),
    ]
    return {"data": traces, "layout": layout(xaxis=axis("golden"), yaxis=axis("actual"))}


def _dots(name: str, x: np.ndarray, y: np.ndarray, colour: str, size: float, **marker: object) -> Spec:
    style = {"color": colour, "size": size, **marker}
    return {"type": "scatter", "mode": "markers", "name": name, "x": x, "y": y, "marker": style}
