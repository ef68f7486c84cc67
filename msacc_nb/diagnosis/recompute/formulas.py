"""What an op may compute, up to a curve or a line for each channel that `links` fits afterwards."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from msacc_nb.core import Shape

_MOST_NORMALISED = 2
_PROBED = 192
_MOST_TURNS = 2.5  # a curve that falls and rises again, as a square does, travels its range twice
_MOST_CURVED = 3
_MOST_STRAIGHT = 12
_STRAIGHT = 0.9999
_EPSILON = 1e-5

Axes = tuple[int, ...]


class Formula(NamedTuple):
    inputs: tuple[int, ...]
    """Positions among the op's possible inputs."""
    run: Callable[..., np.ndarray]
    may_bend: bool = False
    """Whether an activation may follow."""


def formulas(inputs: list[np.ndarray], output: np.ndarray) -> Iterator[Formula]:
    """Those that the golden values make plausible. The likeliest inputs must come first."""
    yield from _elementwise(inputs, output)
    for position, values in enumerate(inputs[:_MOST_NORMALISED]):
        runs = _normalisers(output) if values.shape == output.shape else _means(values.shape, output.shape)
        yield from (Formula((position,), run) for run in runs)


def _elementwise(inputs: list[np.ndarray], output: np.ndarray) -> list[Formula]:
    """Sorted by the right combination of the inputs, the output is smooth."""
    picked = np.unravel_index(np.linspace(0, output.size - 1, min(output.size, _PROBED)).astype(int), output.shape)
    shapes = {i: shape for i, values in enumerate(inputs) if (shape := _aligned(values.shape, output.shape))}
    probes = {i: np.broadcast_to(inputs[i].reshape(shape), output.shape)[picked] for i, shape in shapes.items()}
    options: list[tuple[Callable[..., np.ndarray], tuple[int, ...]]] = [(np.positive, (i,)) for i in probes]
    for i, j in combinations(probes, 2):
        options += [(combine, (i, j)) for combine in (np.add, np.subtract, np.multiply, np.divide)]
        options.append((np.divide, (j, i)))
    if not options:
        return []
    combined = np.array([combine(*(probes[i] for i in used)) for combine, used in options])
    turns = np.abs(np.diff(output[picked][combined.argsort()])).sum(axis=1) / np.ptp(output[picked])
    centred, target = combined - combined.mean(axis=1, keepdims=True), output[picked] - output[picked].mean()
    straightness = np.abs(centred @ target) / np.linalg.norm(centred, axis=1) / np.linalg.norm(target)
    straight = np.flatnonzero(straightness > _STRAIGHT)[:_MOST_STRAIGHT]
    smooth = [i for i in np.argsort(turns.round(4), kind="stable")[:_MOST_CURVED] if turns[i] < _MOST_TURNS]
    # The likeliest input is always tried, since a bias or a gain for each channel makes no smooth curve.
    best = [options[i] for i in dict.fromkeys([*straight, *smooth, 0])]
    return [
        Formula(used, partial(_combined, combine, [shapes[i] for i in used], output.shape), may_bend=True)
        for combine, used in best
    ]


def _aligned(shape: Shape, target: Shape) -> Shape | None:
    """`shape` with axes of length 1 before it or after it, so that it broadcasts to `target`.

    >>> _aligned((4,), (2, 4)), _aligned((2, 4), (2, 4, 5)), _aligned((3,), (2, 4))
    ((1, 4), (2, 4, 1), None)
    """
    ones = (1,) * (len(target) - len(shape))
    for padded in (ones + shape, shape + ones) if len(shape) <= len(target) else ():
        if all(length in (1, wanted) for length, wanted in zip(padded, target, strict=True)):
            return padded
    return None


def _combined(
    combine: Callable[..., np.ndarray], shapes: list[Shape], target: Shape, *inputs: np.ndarray
) -> np.ndarray:
    return np.broadcast_to(combine(*map(np.reshape, inputs, shapes, strict=True)), target)


def _normalisers(output: np.ndarray) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
    if output.min() >= 0 and np.allclose(output.sum(-1), 1, atol=0.02):
        yield lambda x: np.exp(_log_softmax(np.where(output > 0, x, -np.inf)))  # the op may apply a mask itself
        yield lambda x: x / x.sum(-1, keepdims=True)
    elif output.max() <= 0:
        yield _log_softmax
    else:
        yield partial(_standardised, (-1,))
        yield lambda x: x / np.sqrt(np.square(x).mean(-1, keepdims=True) + _EPSILON)
        if output.ndim > 1:  # over the batch, with the channels last
            yield partial(_standardised, tuple(range(output.ndim - 1)))
        if output.ndim > 3:  # over each channel, each item, or each channel of the whole batch
            plane = tuple(range(2, output.ndim))
            yield from (partial(_standardised, (*axes, *plane)) for axes in ((), (1,), (0,)))


def _log_softmax(x: np.ndarray) -> np.ndarray:
    x = x - x.max(-1, keepdims=True)
    return np.asarray(x - np.log(np.exp(x).sum(-1, keepdims=True)))


def _standardised(axes: Axes, x: np.ndarray) -> np.ndarray:
    x = x - x.mean(axes, keepdims=True)
    return np.asarray(x / np.sqrt(np.square(x).mean(axes, keepdims=True) + _EPSILON))


def _means(shape: Shape, target: Shape) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
    """Over each run of axes whose removal leaves the target's."""
    for start, stop in combinations(range(len(shape) + 1), 2):
        if [n for n in shape[:start] + shape[stop:] if n > 1] == [n for n in target if n > 1]:
            yield partial(lambda axes, x: x.mean(axes).reshape(target), tuple(range(start, stop)))
