"""Indices that differ only because the values that they pick are equal."""

import numpy as np


def picks_equal_values(actual: np.ndarray, golden: np.ndarray, source: np.ndarray) -> bool:
    """Whether both sets of indices pick the same values from the op's input, along some axis."""
    for axis in reversed(range(source.ndim)):
        others = source.shape[:axis] + source.shape[axis + 1 :]
        picks = [
            side if side.ndim == source.ndim else np.expand_dims(side, min(axis, side.ndim))
            for side in (actual, golden)
        ]
        if picks[0].shape[:axis] + picks[0].shape[axis + 1 :] != others:
            continue
        if all(side.min() >= 0 and side.max() < source.shape[axis] for side in picks) and _distinct(picks[0], axis):
            values = [np.take_along_axis(source, side.astype(np.intp), axis) for side in picks]
            if np.array_equal(values[0], values[1]):
                return True
    return False


def swaps_equal_values(actual: np.ndarray, golden: np.ndarray, values: np.ndarray) -> bool:
    """Whether, going by the op's sorted output `values`, indices moved only among equals.

    The last place may also tie with a value that was left out.

    >>> swaps_equal_values(np.array([2, 1, 0]), np.array([1, 2, 0]), np.array([9, 9, 1]))
    True
    """
    if values.shape != actual.shape or not values.ndim:
        return False
    for axis in reversed(range(values.ndim)):
        by_value = [np.take_along_axis(side, np.lexsort((side, values), axis), axis) for side in (actual, golden)]
        at_cut = np.sort(values, axis) == values.take([-1], axis)
        moved = by_value[0] != by_value[1]
        is_rare = moved.mean() <= 0.05 or moved.sum() == 1
        if _distinct(actual, axis) and (not moved.any() or (is_rare and at_cut[moved].all())):
            return True
    return False


def _distinct(indices: np.ndarray, axis: int) -> bool:
    return bool(np.diff(np.sort(indices, axis), axis=axis).all())
