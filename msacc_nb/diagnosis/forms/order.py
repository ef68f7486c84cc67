"""The right values in the wrong places."""

from collections.abc import Iterator
from itertools import combinations, permutations
from operator import itemgetter

import numpy as np

from msacc_nb.diagnosis.forms.form import ErrorForm, explains, squares

_PROBED = 2048
_MOST_AXES = 5
_MOST_HEADS = 128
HEAD_SIZES = (256, 128, 96, 80, 64, 48, 32, 16)


def rearranged(actual: np.ndarray, golden: np.ndarray) -> ErrorForm | None:
    """Try each reversal and permutation of axes on scattered positions. Takes the whole tensors."""
    if (size := actual.size) < 2:
        return None
    positions = np.random.default_rng(0).integers(0, size, _PROBED) if size > _PROBED else np.arange(size)
    values = actual.ravel()[positions].astype(float)

    def misfit(view: np.ndarray) -> float:
        return float(squares(values - view[np.unravel_index(positions, view.shape)]))

    as_is = misfit(golden)
    left, evidence = min(
        ((misfit(view), words) for view, words in _views(golden)), default=(as_is, ""), key=itemgetter(0)
    )
    if not left < 0.25 * as_is:
        return None
    share = 1 - left / as_is
    # A few values can look reversed by chance, so a loose match yields to an exact factor.
    return ErrorForm("layout", f"{evidence}, {explains(share)}", share, 1, "order", 0.12)


def reordered(actual: np.ndarray, golden: np.ndarray) -> ErrorForm | None:
    """The same values in an order that no rule of axes gives. Any two draws of one distribution look a little so."""
    as_is = squares(actual - golden)
    left = squares(np.sort(actual, axis=None) - np.sort(golden, axis=None))
    noise = squares(golden) * 1e-5
    if not (left < as_is * 0.3 / actual.size or left < min(noise, 1e-4 * as_is)):
        return None
    moved = np.count_nonzero(np.abs(actual - golden) > 0.02 * np.abs(golden))
    return ErrorForm(
        "layout", f"the values are the golden's, but {moved:,} of {actual.size:,} are in other places", 0.9
    )


def moved_heads(actual: np.ndarray, golden: np.ndarray, has_heads: bool) -> ErrorForm | None:
    """Whole heads hold other heads' values. They are axis 1 or 2 of four, or else equal parts of the last axis."""
    if actual.ndim == 4:
        cuts = [(actual.shape, axis, f"along axis {axis}") for axis in (1, 2)]
    else:
        sizes = [size for size in HEAD_SIZES if actual.ndim > 1 and actual.shape[-1] % size == 0]
        cuts = [((-1, actual.shape[-1] // size, size), 1, f"of {size} channels each") for size in sizes]
    noun = "head" if has_heads else "block"
    for shape, axis, how in (cut for cut in cuts if 1 < cut[0][cut[1]] <= _MOST_HEADS):
        mine, theirs = (np.moveaxis(x.reshape(shape), axis, 0).reshape(shape[axis], -1) for x in (actual, golden))
        distances = squared_distances(mine, theirs)
        own, nearest = np.diagonal(distances), distances.min(1)
        moved = np.flatnonzero(nearest < 0.1 * np.minimum(own, np.square(mine - mine.mean(1, keepdims=True)).sum(1)))
        if (share := (own - nearest)[moved].sum() / own.sum()) > 0.9 and mine.shape[1] >= 16:
            source = distances.argmin(1)
            swaps = [
                f"{noun}s {head} and {source[head]} hold each other's values"
                if source[source[head]] == head
                else f"{noun} {head} holds {noun} {source[head]}'s values"
                for head in moved
                if source[source[head]] != head or head < source[head]
            ]
            evidence = f"{', '.join(swaps[:3])} ({len(moved)} of {len(own)} {noun}s {how} are out of order)"
            return ErrorForm("layout", evidence, share, 1, "order", 0.11)
    return None


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """From each row of one matrix to each of the other."""
    first, second = first.astype(float), second.astype(float)
    return np.maximum(np.square(first).sum(1)[:, None] + np.square(second).sum(1) - 2 * first @ second.T, 0)


def _tilings(golden: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
    """Tiled bytes that were read as plain ones, and the reverse."""
    for width in (16, 32, 8):
        tilings = []
        if golden.ndim > 1 and golden.shape[-1] % width == 0 and golden.shape[-1] > width:
            tilings.append(("FRACTAL_NZ", (-1, golden.shape[-2], golden.shape[-1] // width, width), (0, 2, 1, 3)))
        if golden.ndim == 4 and golden.shape[1] % width == 0 and golden.shape[1] > width:
            tilings.append(("NC1HWC0", (len(golden), golden.shape[1] // width, width, -1), (0, 1, 3, 2)))
        for name, shape, order in tilings:
            tiled = golden.reshape(shape).transpose(order)
            yield tiled, f"the order is {name}'s: tiled values were read as plain ones"
            yield golden.reshape(tiled.shape).transpose(order), f"plain values were read in {name}'s order"


def _views(golden: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
    axes = [axis for axis, length in enumerate(golden.shape) if length > 1]
    for axis in axes:
        yield np.flip(golden, axis), f"axis {axis} is reversed"
    for first, second in combinations(axes, 2):
        yield np.flip(golden, (first, second)), f"axes {first} and {second} are reversed"
    yield from _tilings(golden)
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
