"""The right values in the wrong places."""

from collections.abc import Iterator
from itertools import combinations, permutations

import numpy as np

from msacc_nb.diagnosis.pattern import Pattern, explains

_PROBED = 2048
_MOST_AXES = 5


def rearranged(actual: np.ndarray, golden: np.ndarray) -> Pattern | None:
    """Try each reversal and permutation of axes on scattered positions. Takes the whole tensors."""
    size = actual.size
    positions = np.random.default_rng(0).integers(0, size, _PROBED) if size > _PROBED else np.arange(size)
    values = actual.ravel()[positions].astype(float)

    def misfit(view: np.ndarray) -> float:
        return float(np.square(values - view[np.unravel_index(positions, view.shape)]).sum())

    as_is = misfit(golden)
    left, evidence = min(((misfit(view), words) for view, words in _views(golden)), default=(as_is, ""), key=_first)
    if not left < 0.25 * as_is:
        return None
    share = 1 - left / as_is
    excess = min((as_is / (left or 1e-300)) ** 0.5, 1e3)
    # A few values can look reversed by chance, so a loose match yields to an exact factor.
    return Pattern("layout", f"{evidence}, {explains(share)}", 1.1 if share > 0.97 else 1.0, excess, "layout")


def reordered(actual: np.ndarray, golden: np.ndarray) -> Pattern | None:
    """The same values in an order that no rule of axes gives. Any two draws of one distribution look a little so."""
    as_is = np.square(actual - golden, dtype=float).sum()
    left = np.square(np.sort(actual, axis=None) - np.sort(golden, axis=None), dtype=float).sum()
    noise = np.square(golden, dtype=float).sum() * 1e-5
    if not (left < as_is * 0.3 / actual.size or left < min(noise, 1e-4 * as_is)):
        return None
    moved = np.count_nonzero(np.abs(actual - golden) > 0.02 * np.abs(golden))
    return Pattern("layout", f"the values are the golden's, but {moved:,} of {actual.size:,} are in other places", 0.9)


def _first(pair: tuple[float, str]) -> float:
    return pair[0]


def _views(golden: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
    axes = [axis for axis, length in enumerate(golden.shape) if length > 1]
    for axis in axes:
        yield np.flip(golden, axis), f"axis {axis} is reversed"
    for first, second in combinations(axes, 2):
        yield np.flip(golden, (first, second)), f"axes {first} and {second} are reversed"
    if len(axes) > _MOST_AXES:
        return
    orders = []
    for moved in permutations(axes):
        new_place = dict(zip(axes, moved, strict=True))
        orders.append(tuple(new_place.get(axis, axis) for axis in range(golden.ndim)))
    for order in orders[1:]:
        yield golden.transpose(order), f"actual is the golden with its axes in the order {order}"
    for order in orders[1:]:
        stored = tuple(golden.shape[axis] for axis in np.argsort(order))
        if stored != golden.shape and golden.flags.c_contiguous:
            yield (
                golden.reshape(stored).transpose(order),
                f"actual is the golden read as {stored}, in the order {order}",
            )
