"""Ops that only move or pool their input's values: reshapes, transposes and pooling windows."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import permutations

import numpy as np

from msacc_nb.core import Shape

_PROBED = 64
_MOST_AXES = 4

Move = Callable[[np.ndarray], np.ndarray]


def moves(values: np.ndarray, output: np.ndarray) -> Iterator[Move]:
    """Those that make this golden `output` of these golden `values`."""
    if values.size == output.size:
        yield from _rearrangements(values, output)
    elif values.ndim == output.ndim == 4 and values.shape[:2] == output.shape[:2]:
        for pool in _pools(values.shape[2:], output.shape[2:]):
            if np.allclose(pool(values[:1, -2:]), output[:1, -2:], rtol=1e-4, atol=0):
                yield pool


def _rearrangements(values: np.ndarray, output: np.ndarray) -> Iterator[Move]:
    """A transpose with a reshape before it or after it, as when attention splits or joins its heads."""
    positions = np.arange(_PROBED) * 7919 % output.size  # a prime, so that they share no stride with an axis
    wanted = output.flat[positions]
    options = [(values.shape, order) for order in _orders(values.ndim)]
    options += [(tuple(output.shape[axis] for axis in np.argsort(order)), order) for order in _orders(output.ndim)]
    for shape, order in options:
        if np.array_equal(values.reshape(shape).transpose(order).flat[positions], wanted):
            yield partial(_rearranged, shape, order, output.shape)
            return


def _orders(axes: int) -> list[tuple[int, ...]]:
    return list(permutations(range(axes))) if axes <= _MOST_AXES else [tuple(range(axes))]


def _rearranged(shape: Shape, order: tuple[int, ...], target: Shape, values: np.ndarray) -> np.ndarray:
    return values.reshape(shape).transpose(order).reshape(target)


def _pools(plane: Shape, target: Shape) -> Iterator[Move]:
    if all(length // 2 - 1 <= wanted <= -(-length // 2) for length, wanted in zip(plane, target, strict=True)):
        for kernel, before in ((2, 0), (3, 1), (3, 0)):
            # A golden with no negative value does not show whether the padding is 0.
            for combine, padding in ((np.maximum, -np.inf), (np.maximum, 0), (np.add, 0)):
                yield partial(_pooled, combine, padding, kernel, before, target)


def _pooled(
    combine: np.ufunc, padding: float, kernel: int, before: int, target: Shape, values: np.ndarray
) -> np.ndarray:
    """The greatest or the mean of each window, at a stride of 2.

    >>> _pooled(np.maximum, 0, 2, 0, (1, 2), np.arange(8.0).reshape(1, 1, 2, 4)).tolist()
    [[[[5.0, 7.0]]]]
    """
    padded = np.pad(values, ((0, 0), (0, 0), (before, kernel), (before, kernel)), constant_values=padding)
    windows = (padded[:, :, y::2, x::2][:, :, : target[0], : target[1]] for y, x in np.ndindex(kernel, kernel))
    return np.asarray(reduce(combine, windows) / (kernel**2 if combine is np.add else 1))
