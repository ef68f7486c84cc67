"""Fit the golden output to a formula's golden result, and predict the actual output from its actual result."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_FEWEST_PER_LINE = 8
_FEWEST_PER_CURVE = 32
_PROBED = 1024


class Prediction(NamedTuple):
    """A healthy op's output lies between these. They are NaN where the golden gives no guide."""

    low: np.ndarray
    high: np.ndarray


Fit = Callable[[np.ndarray], Prediction]


def learn(known: np.ndarray, golden: np.ndarray, tolerance: float, may_bend: bool) -> Fit | None:
    """None unless `golden` follows from `known` within `tolerance`, as a root mean square."""
    every_axis = tuple(range(golden.ndim))
    channel_axes = (golden.ndim - 1, 1)[: 2 if golden.ndim > 2 else golden.ndim - 1]
    for axes in (every_axis, *(every_axis[:axis] + every_axis[axis + 1 :] for axis in channel_axes)):
        # A few channels, or a few values, are enough to turn most formulas away.
        few = tuple(slice(None) if axis in axes else slice(-2, None) for axis in every_axis)
        x, y = (side[few] if axes != every_axis else _thinned(side) for side in (known, golden))
        if golden.size > 4 * _PROBED and not _along_lines(x, y, 4 * tolerance, axes, may_bend):
            continue
        if link := _along_lines(known, golden, tolerance, axes, may_bend):
            return link
    if not may_bend or (
        golden.size > 4 * _PROBED and not _along_curve(_thinned(known), _thinned(golden), 4 * tolerance)
    ):
        return None
    return _along_curve(known, golden, tolerance)


def _thinned(values: np.ndarray) -> np.ndarray:
    """With as many axes as before."""
    return values.flat[:: values.size // _PROBED | 1].reshape(-1, *[1] * (values.ndim - 1))


def _along_lines(
    known: np.ndarray, golden: np.ndarray, tolerance: float, axes: tuple[int, ...], may_bend: bool
) -> Fit | None:
    """One line for each index of the axis that is not among `axes`."""
    centre, level = known.mean(axes, keepdims=True), golden.mean(axes, keepdims=True)
    if golden.size < _FEWEST_PER_LINE * level.size:
        return None
    x, y = known - centre, golden - level
    every, kept = list(range(x.ndim)), [axis for axis in range(x.ndim) if axis not in axes]
    variance, covariance, spread = (
        np.einsum(first, every, second, every, kept).reshape(level.shape) * (level.size / x.size)
        for first, second in ((x, x), (x, y), (y, y))
    )
    slope = covariance / (variance + 1e-300)
    if not (spread - slope * covariance).mean() <= tolerance**2:
        return None

    def link(given: np.ndarray) -> Prediction:
        is_taught = variance > 1e-3 * np.median(variance)
        if may_bend:  # a rectifier or a clip that the golden never reaches looks like a line
            is_taught = is_taught & (known.min() <= given) & (given <= known.max())
        line = np.where(is_taught, level + slope * (given - centre), np.nan)
        return Prediction(line, line)

    return link


def _along_curve(known: np.ndarray, golden: np.ndarray, tolerance: float) -> Fit | None:
    """Each value lies between those of its neighbours on the golden's curve."""
    order = known.argsort(axis=None)
    x, y = known.ravel()[order], golden.ravel()[order]
    between = np.clip(y[1:-1], np.minimum(y[:-2], y[2:]), np.maximum(y[:-2], y[2:]))
    if x.size < _FEWEST_PER_CURVE or not np.square(y[1:-1] - between).mean() <= tolerance**2:
        return None

    def link(given: np.ndarray) -> Prediction:
        below = np.empty(given.shape, np.intp)
        below.ravel()[order] = np.searchsorted(x, given.ravel()[order], "right") - 1  # quicker on nearly sorted keys
        sides = below, below + (x[below] != given)
        left, right = (np.append(y, np.nan)[side] for side in sides)  # past either end is the NaN
        return Prediction(np.minimum(left, right), np.maximum(left, right))

    return link
