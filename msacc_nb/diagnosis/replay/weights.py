"""Learn a product with weights from the golden's rows, where there are more rows than features."""

from math import prod

import numpy as np

from msacc_nb.core import Shape

_MOST_FEATURES = 160  # solving costs its square for each row
_SPARE_ROWS = 8
_ROWS_PER_FEATURE = 4
_WEAKEST = 1e-6  # of the strongest direction's energy; a weaker one teaches only the golden's rounding
_MOST_UNTAUGHT = 1e-6


def feature_axis(shape: Shape, target: Shape) -> int | None:
    """The axis that weights may mix to make `target` of `shape`, if there are enough rows to learn them from.

    >>> feature_axis((100, 8), (100, 3)), feature_axis((1, 8, 9, 9), (1, 4, 9, 9)), feature_axis((4, 8), (4, 3))
    (1, 1, None)
    """
    for axis in (1, 3) if len(shape) == 4 else (len(shape) - 1,):
        others = shape[:axis] + shape[axis + 1 :]
        if len(shape) == len(target) > 1 and others == target[:axis] + target[axis + 1 :]:
            return axis if shape[axis] <= _MOST_FEATURES and prod(others) > shape[axis] + _SPARE_ROWS else None
    return None


def through_weights(known: np.ndarray, golden: np.ndarray, given: np.ndarray, tolerance: float) -> np.ndarray | None:
    """What the weights and the bias that make `golden` of `known` make of `given`; None if no weights do.

    It is NaN for a row that leaves the space which the golden's rows span.
    """
    axis = feature_axis(known.shape, golden.shape)
    if axis is None:
        return None
    sides = [np.moveaxis(side, axis, -1) for side in (known, golden, given)]
    x, y, moved = (side.reshape(-1, side.shape[-1]).astype(float) for side in sides)
    rows = _solved(x, y, moved, tolerance)
    return None if rows is None else np.moveaxis(rows.reshape(sides[1].shape), -1, axis)


def _solved(known: np.ndarray, golden: np.ndarray, given: np.ndarray, tolerance: float) -> np.ndarray | None:
    centre, level = known.mean(0), golden.mean(0)
    x, y, moved = known - centre, golden - level, given - centre
    step = max(len(x) // (_ROWS_PER_FEATURE * x.shape[1] + _SPARE_ROWS), 1)
    energies, directions = np.linalg.eigh(x[::step].T @ x[::step])
    is_taught = energies > _WEAKEST * energies[-1]
    taught = directions[:, is_taught]
    weights = taught @ ((x[::step] @ taught).T @ y[::step] / energies[is_taught, None])
    # The fit itself uses up a row for each direction.
    if not np.square(y - x @ weights).mean() <= tolerance**2 * (1 - taught.shape[1] / len(x)):
        return None
    untaught = np.square(moved @ directions[:, ~is_taught]).sum(1, keepdims=True)
    return np.where(
        untaught <= _MOST_UNTAUGHT * np.square(given).sum(1, keepdims=True), moved @ weights + level, np.nan
    )
