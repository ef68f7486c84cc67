"""A weight with the golden's values in other places. Of a large one, a corner or a strip is read."""

import re
from itertools import permutations
from math import prod

import numpy as np

from msacc_nb.diagnosis.checkpoints.casts import rounded
from msacc_nb.diagnosis.checkpoints.weights import SavedWeight
from msacc_nb.tables import Cause, Clue

_PIECE = 1 << 16
_LONGEST = 1 << 20
_MOST_AXES = 5
_NARROWEST_HEAD, _WIDEST_HEAD = 4, 512
_ATTENTION_KEY = re.compile(r"attn|attention|query|key|value|(^|[._])w?(q|k|v|o|qkv)[._]", re.IGNORECASE)


def transposed(actual: SavedWeight, golden: SavedWeight) -> Clue | None:
    axes = len(golden.shape)
    if not 1 < axes <= _MOST_AXES or sorted(actual.shape) != sorted(golden.shape):
        return None
    mine, theirs = _pieces(actual, golden, [slice(int(_PIECE ** (1 / axes)))] * axes)
    if np.array_equal(mine, theirs) and actual.shape == golden.shape:
        return None
    for order in list(permutations(range(axes)))[1:]:
        if actual.shape == tuple(golden.shape[axis] for axis in order) and (mine == theirs.transpose(order)).all():
            return Cause.TRANSPOSED.given(axes=order)
    return None


def permuted(actual: SavedWeight, golden: SavedWeight) -> Clue | None:
    """Rows or columns that have moved, alone, as whole heads, or within each head."""
    shape = golden.shape
    if actual.shape != shape:
        return None
    for axis in (axis for axis, length in enumerate(shape[:2]) if 1 < length <= _LONGEST):
        across = max(_PIECE // (shape[axis] * prod(shape[2:])), 2)
        window = [slice(None) if other == axis else slice(across) for other in range(len(shape))]
        mine, theirs = (np.moveaxis(x, axis, 0).reshape(shape[axis], -1) for x in _pieces(actual, golden, window))
        # Moving rows about leaves each column's greatest value, which rules out most faults at once.
        if (mine == theirs).all() or not (mine.max(0) <= theirs.max(0)).all():
            continue
        lines = "elements" if len(shape) == 1 else ("rows", "columns")[axis]
        noun = "head" if _ATTENTION_KEY.search(golden.name) else "block"
        if found := _other_rope(mine, theirs, lines) or _moved_blocks(mine, theirs, lines, noun):
            return found
    return None


def _pieces(actual: SavedWeight, golden: SavedWeight, window: list[slice]) -> tuple[np.ndarray, np.ndarray]:
    """On the grid of both types, so that a cast is equal."""
    mine, theirs = (rounded(side.piece(window), actual.dtype, golden.dtype) for side in (actual, golden))
    return mine, theirs


def _divisors(length: int) -> list[int]:
    """The greatest first."""
    small = [size for size in range(1, int(length**0.5) + 1) if length % size == 0]
    return sorted({*small, *(length // size for size in small)}, reverse=True)


def _other_rope(actual: np.ndarray, golden: np.ndarray, lines: str) -> Clue | None:
    """RoPE turns either neighbours or the two halves of a head. In a fused weight, v's heads stay as they are."""
    for size in _divisors(len(golden)):
        if size % 2 or not _NARROWEST_HEAD <= size <= _WIDEST_HEAD:
            continue
        mine, theirs = (x.reshape(-1, size, x.shape[1]) for x in (actual, golden))
        is_off = (mine != theirs).any((1, 2))
        mine, theirs = mine[is_off], theirs[is_off]
        to_pairs = np.arange(size).reshape(2, -1).T.ravel()
        for order, change in ((to_pairs, "halves to adjacent pairs"), (to_pairs.argsort(), "adjacent pairs to halves")):
            # In a head of four this only swaps two neighbours, so once is no pattern.
            if (size > _NARROWEST_HEAD or 2 * is_off.sum() > len(is_off)) and (mine == theirs[:, order]).all():
                return Cause.ROPE_PERMUTED.given(lines=lines, size=size, change=change)
    return None


def _moved_blocks(actual: np.ndarray, golden: np.ndarray, lines: str, noun: str) -> Clue | None:
    for size in _divisors(len(golden))[1:]:
        mine, theirs = (x.reshape(len(x) // size, -1) for x in (actual, golden))
        moved = np.flatnonzero((mine != theirs).any(1))
        if not (theirs == mine[moved[0]]).all(1).any():
            continue
        places = {block.tobytes(): place for place, block in enumerate(theirs)}
        sources = [places.get(block.tobytes(), -1) for block in mine[moved]]
        # A head may stand in for several, but a few values are equal to others by chance.
        is_head = size >= _NARROWEST_HEAD
        if min(sources) < 0 or not (is_head or np.array_equal(np.sort(mine, 0), np.sort(theirs, 0))):
            continue
        counts = {"lines": lines, "moved": len(moved), "count": len(mine), "first": int(moved[0]), "source": sources[0]}
        if size == 1:
            return Cause.ROWS_PERMUTED.given(**counts)
        return Cause.HEADS_PERMUTED.given(noun=noun, size=size, **counts) if np.ptp(mine[moved]) else None
    return None
