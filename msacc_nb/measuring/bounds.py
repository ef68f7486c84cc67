"""What the extremes, means and norms of two tensors prove about their difference."""

from typing import NamedTuple

import numpy as np

from msacc_nb.core import masks
from msacc_nb.core.dtypes import Limits, float_limits

_PRINTED = 5e-6
"""The relative rounding of a number that is printed to six digits."""
_SUMMED = 2.0**-23
"""The relative rounding of one float32 addition, in which frameworks sum."""
_ERRORS = ("rel_l2_error", "max_abs_error", "rmse", "estimated_error", "differing")
_INTEGER = Limits(np.inf, 0.0, 0.0)


class Figures(NamedTuple):
    """One side's statistics, an element for each tensor. NaN is a figure that was not recorded."""

    dtypes: list[str]
    elements: np.ndarray
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    norm: np.ndarray
    nans: np.ndarray
    infinities: np.ndarray
    step: np.ndarray
    """The last decimal, where figures were printed to a fixed number of them; else 0."""


def bound_errors(actual: Figures, golden: Figures, *, is_exact: np.ndarray) -> dict[str, np.ndarray]:
    """Comparison columns in which each error is a lower bound, or NaN if the figures prove nothing either way.

    No element can differ by less than the extremes or the means do, and by the triangle inequality the error's
    norm is at least the difference of the norms. `is_exact` marks figures that were never rounded.
    """
    limits = [_limits(side.dtypes) for side in (actual, golden)]
    # A Python number does not say which dtype's minimum it is.
    floor = np.where(is_exact, masks.FLOAT16, -np.minimum(limits[0][0], limits[1][0]))
    masked = masks.are_at_floor(actual.low, golden.low, floor)
    with np.errstate(all="ignore"):
        columns = _finite_bounds(actual, golden, limits, masked, np.where(is_exact, 0.0, 1.0))
    _apply_nonfinite(actual, golden, columns, masked)
    is_equal = masks.are_at_floor(actual.high, golden.high, floor)
    is_equal |= is_exact & (columns["nonfinite_mismatches"] == 0) & ~np.isfinite(actual.high)
    for name in _ERRORS:
        columns[name][is_equal] = 0
    columns["cosine"] = np.where(is_exact, np.sign(actual.high) * np.sign(golden.high), np.nan)
    columns["cosine"][is_exact & (columns["differing"] == 0)] = 1
    for prefix, side in (("actual", actual), ("golden", golden)):
        figures = {"min": side.low, "max": side.high, "mean": side.mean, "nan": side.nans, "inf": side.infinities}
        columns |= {f"{prefix}_{name}": values for name, values in figures.items()}
    return columns


def _limits(dtypes: list[str]) -> np.ndarray:
    limits = [float_limits(dtype) or _INTEGER for dtype in dtypes]
    return np.array([(limit.largest, limit.smallest, limit.epsilon) for limit in limits]).T


def _finite_bounds(
    actual: Figures, golden: Figures, limits: list[np.ndarray], masked: np.ndarray, rounded: np.ndarray
) -> dict[str, np.ndarray]:
    elements = np.minimum(actual.elements, golden.elements)
    root = np.sqrt(np.maximum(elements, 1))
    a, g = (_usable(side, masked) for side in (actual, golden))
    reach = np.fmax(abs(g[0]), abs(g[1]))
    golden_norm = np.where(np.isnan(g[3]), root * reach, g[3])  # else the most that it can be
    slacks = [rounded * _slack(side, limit, root) for side, limit in zip((a, g), limits, strict=True)]
    gaps = np.maximum(abs(a - g) - (actual.step + golden.step) / 2 * (1 + _PRINTED), 0)
    low, high, mean, norm = np.maximum(gaps - sum(slacks), 0)
    largest = np.fmax.reduce([low, high, mean, norm / root])
    distance = np.fmax.reduce([low, high, mean * root, norm])
    greatest_norm = golden_norm * (1 + rounded * _PRINTED) + np.where(g[3] > 0, slacks[1][3], 0)
    shifts = np.maximum(gaps - rounded * _PRINTED * (abs(a) + abs(g)), 0)
    return {
        "elements": elements,
        "rel_l2_error": _ratio(distance, greatest_norm),
        "max_abs_error": largest,
        "rmse": distance / root,
        "estimated_error": np.fmax.reduce(_ratio(shifts, np.array([reach, reach, golden_norm / root, golden_norm]))),
        "differing": np.where(np.isnan(largest), np.nan, largest > 0),
    }


def _usable(side: Figures, masked: np.ndarray) -> np.ndarray:
    """(low, high, mean, norm), without those that are not finite or that a mask constant dominates."""
    figures = np.array([side.low, side.high, side.mean, side.norm])
    figures[~np.isfinite(figures) | (masked & np.array([[True], [False], [True], [True]]))] = np.nan
    return figures


def _slack(figures: np.ndarray, limits: np.ndarray, root: np.ndarray) -> np.ndarray:
    """How far each recorded figure can lie from the true one. A mean or norm is summed, then cast to the dtype."""
    _, smallest, epsilon = limits
    slack = _PRINTED * abs(figures)
    slack[2:] += (epsilon / 2 + _SUMMED * root) * abs(figures[2:]) + smallest
    slack[2] += 4 * _SUMMED * np.nan_to_num(np.fmax(abs(figures[0]), abs(figures[1])))  # terms cancel in a mean
    return slack


def _ratio(error: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.where(error == 0, 0, error / scale)


def _apply_nonfinite(actual: Figures, golden: Figures, columns: dict[str, np.ndarray], masked: np.ndarray) -> None:
    # A mask of -inf on one side can be the type's minimum on the other.
    nans = [side.nans > 0 for side in (actual, golden)]
    infinite = [(side.infinities > 0) & ~(masked & (side.high < np.inf)) for side in (actual, golden)]
    odd = [has_nan | has_inf for has_nan, has_inf in zip(nans, infinite, strict=True)]
    checked = [~np.isnan(side.nans) for side in (actual, golden)]
    opposite = np.isinf(actual.high) & np.isinf(golden.low) & (actual.low > -np.inf) & (golden.high < np.inf)
    opposite |= np.isinf(actual.low) & np.isinf(golden.high) & (golden.low > -np.inf) & (actual.high < np.inf)
    broken = (odd[0] != odd[1]) | ((nans[0] != nans[1]) & checked[0] & checked[1]) | opposite
    unclear = odd[0] & odd[1] & ~broken & ~(columns["differing"] > 0)
    for name in _ERRORS:
        columns[name][unclear] = np.nan
    columns["max_abs_error"][broken] = columns["estimated_error"][broken] = np.inf
    columns["differing"][broken] = 1
    columns["nonfinite_mismatches"] = broken.astype(float)
    columns["overflow"] = broken & infinite[0] & ~infinite[1]
