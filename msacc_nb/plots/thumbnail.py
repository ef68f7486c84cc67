"""The overview as a small SVG. It needs neither plotly.js nor a browser, so it shows wherever a notebook does."""

from html import escape, unescape

import numpy as np

from msacc_nb.plots.points import Points, Series, thinned
from msacc_nb.plots.style import GREY

WIDTH, HEIGHT = 860, 210
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, WIDTH - 12, 24, HEIGHT - 22
_BUCKETS = 130


def thumbnail(plot: Points, row_count: int) -> str:
    low, high = plot.scale.range

    def down(y: np.ndarray | float) -> np.ndarray:
        return _BOTTOM - (np.log10(y) - low) / (high - low) * (_BOTTOM - _TOP)

    parts = [_text(_LEFT, 13, unescape(plot.layout["yaxis"]["title"]["text"]), "start")]
    for value, label in plot.scale.ticks():
        parts.append(f'<path d="M{_LEFT} {down(value):.0f}H{_RIGHT}" stroke="{GREY}" opacity=".25"/>')
        parts.append(_text(_LEFT - 6, down(value) + 4, label, "end"))
    parts.append(_text((_LEFT + _RIGHT) / 2, HEIGHT - 5, f"{row_count:,} tensors in execution order", "middle"))
    legend = {}
    for series in plot.series:
        series = thinned(series._replace(keep=series.keep and len(series.x) < 300), _BUCKETS)
        across = _LEFT + (series.x + 0.5) / row_count * (_RIGHT - _LEFT)
        colour = series.style.get("marker", {}).get("color", GREY)
        places = [f"{x:.0f} {y:.0f}" for x, y in zip(across, down(series.y), strict=True)]
        parts.append(_marks(series, places, colour))
        legend[unescape(series.style["name"])] = colour
    entries = "".join(f'<tspan dx="12" fill="{colour}">{escape(name)}</tspan>' for name, colour in legend.items())
    parts.append(f'<text x="{_RIGHT}" y="13" text-anchor="end">{entries}</text>')
    size = f'width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">{"".join(parts)}</svg>'
    )


def _text(x: float, y: float | np.ndarray, text: str, anchor: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{GREY}" text-anchor="{anchor}">{escape(text)}</text>'


def _marks(series: Series, places: list[str], colour: str) -> str:
    if series.style["mode"] == "lines":
        return f'<path d="M{"L".join(places)}" fill="none" stroke="{colour}" stroke-dasharray="2 3"/>'
    dots = "".join(f"M{place}h0" for place in places)  # a line of no length, with round ends
    return (
        f'<path d="{dots}" stroke="{colour}" stroke-width="{series.style["marker"]["size"]}" stroke-linecap="round"/>'
    )
