"""Whether a change of mean or of norm is alike at every index of every axis.

A wrong constant or factor is. What weights make of an inherited error differs from channel to channel.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_FEWEST_LANES = 8
_MAD_TO_STD = 1.48


class Agreement(NamedTuple):
    """A figure taken at each index of one axis."""

    middle: float
    scatter: float
    lanes: int


Probe = Callable[[np.ndarray, np.ndarray], list[Agreement]]


def _axes_to_average(values: np.ndarray) -> list[tuple[int, ...]]:
    axes = range(values.ndim)
    return [tuple(other for other in axes if other != axis) for axis in axes if values.shape[axis] >= _FEWEST_LANES]


def shifts(actual: np.ndarray, golden: np.ndarray) -> list[Agreement]:
    """The mean error, for each axis that is long enough."""
    means = ((actual - golden).mean(axes, dtype=float) for axes in _axes_to_average(actual))
    return [Agreement(float(np.median(lanes)), float(lanes.std()), lanes.size) for lanes in means]


def factors(actual: np.ndarray, golden: np.ndarray) -> list[Agreement]:
    """The logarithm of the ratio of norms, for each axis that is long enough."""
    found = []
    for axes in _axes_to_average(actual):
        lanes = np.log(np.square(actual, dtype=float).sum(axes) / np.square(golden, dtype=float).sum(axes)) / 2
        lanes = lanes[np.isfinite(lanes)]
        if lanes.size >= _FEWEST_LANES:
            middle = float(np.median(lanes))
            found.append(Agreement(middle, _MAD_TO_STD * float(np.median(np.abs(lanes - middle))), lanes.size))
    return found
