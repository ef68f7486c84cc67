"""What counts as an attention mask's constant. The rules take scalars or arrays, and the kernel compiles them too."""

from typing import Any

import numpy as np

USUAL = -1e4
"""The mildest constant in use."""
SOFT = -9000.0
"""Every constant is below this, however it was rounded."""
FLOAT16 = -65504.0
_WIDTH = 64  # a score that is added to the mask moves it by a step or two
_HUGE = -0.99e9
_FLOAT32 = -3.38e38  # bfloat16's lowest is a little above float32's
ORDINARY_ABOVE = FLOAT16 + _WIDTH
"""Two values above this are never `is_cast`."""


def level(value: Any, lowest: Any) -> Any:
    """2 at the floor of a float type, where a cast leaves a mask; 1 at -1e9 and below; else 0.

    `lowest` is the least that the value's own type holds: -inf for an integer, which is never a mask.
    """
    is_floor = (value <= _FLOAT32) | (value == lowest) | (np.abs(value - FLOAT16) < _WIDTH)
    return (lowest != -np.inf) * (2 * is_floor + (~is_floor & (value <= _HUGE)))


def is_cast(actual: Any, golden: Any, lowest: Any, golden_lowest: Any) -> Any:
    """A constant against its cast. Two values near -65504 may as well be ordinary ones, and so are not.

    >>> is_cast(np.array([-65504.0, -65504.0]), np.array([-1e12, -9e4]), -65504.0, -3.4e38).tolist()
    [True, False]
    """
    return (np.abs(actual - golden) > 2 * _WIDTH) & (level(actual, lowest) + level(golden, golden_lowest) >= 3)


def is_shared(error: Any, golden: Any) -> Any:
    """Both sides hold a constant and agree on it, so that it would only hide the signal."""
    return (golden < SOFT) & (np.abs(error) < -0.02 * golden)


def may_be_constants(actual: Any, golden: Any) -> Any:
    """Both are low enough. Sums by token and by channel leave such values out; the whole tensor's error has them."""
    return (actual < SOFT) & (golden < SOFT)


def is_one_mask(lowest: Any, highest: Any, largest: Any) -> Any:
    """Whether golden values from `lowest` to `highest` are one constant, or two added up, far from the `largest`.

    >>> is_one_mask(np.array([-2e9, -7e9, -2e9]), np.array([-1e9, -1e9, -2e9]), np.array([5, 5, 1e9])).tolist()
    [True, False, False]
    """
    return (np.abs(np.abs(lowest / highest - 1.5) - 0.5) < 0.02) & (largest < -highest / 100)


def are_at_floor(actual: Any, golden: Any, lowest: Any) -> Any:
    """Two recorded extremes are both constants, and at or below `lowest`, the floor of the narrower type."""
    return (np.maximum(actual, golden) <= lowest) & (level(actual, lowest) > 0) & (level(golden, lowest) > 0)


def is_constant(value: Any) -> Any:
    """For a value with nothing to set it against."""
    return (level(value, FLOAT16) > 0) | (value == USUAL)
