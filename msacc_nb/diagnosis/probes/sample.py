"""The values that a probe looks at: a bounded piece of a pair of tensors, or all of it block by block."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np

from msacc_nb.core import Shape, masks
from msacc_nb.measuring.jobs import recipe_for
from msacc_nb.measuring.loading import Block, job_of, scan_pair

Cells = dict[str, Any]
"""A row of the table."""


class Sample(NamedTuple):
    actual: np.ndarray
    golden: np.ndarray
    start: tuple[int, ...]
    shape: Shape
    """The whole tensor's."""

    @property
    def is_whole(self) -> bool:
        return self.actual.shape == self.shape


def corner_start(shape: Shape, limit: int, contiguous: bool = False) -> tuple[int, ...]:
    """The start of a window of about `limit` elements that ends where the tensor does.

    It keeps the likely channel axes whole for longest, unless it must be `contiguous`.

    >>> corner_start((8, 64, 100, 100), 64_000)
    (7, 0, 90, 0)
    """
    lengths = list(shape)
    last = len(shape) - 1
    for axis in sorted(range(len(shape)), key=lambda axis: (axis == last, axis == 1 and last > 2 and not contiguous)):
        others = prod(lengths) // max(lengths[axis], 1)
        lengths[axis] = min(lengths[axis], max(limit // max(others, 1), 1))
    return tuple(whole - length for whole, length in zip(shape, lengths, strict=True))


def read_corner(row: Cells, shape: Shape, start: tuple[int, ...]) -> Sample:
    job = job_of(row)
    pair = np.empty((2, *np.subtract(shape, start)), "f4" if recipe_for(job).narrow and not job.quant else "f8")

    def fill(blocks: Iterator[Block]) -> None:
        for at, actual, golden in blocks:
            target = tuple(slice(a - b, a - b + n) for a, b, n in zip(at, start, actual.shape, strict=True))
            pair[0, ...][target], pair[1, ...][target] = actual, golden

    scan_pair(row, fill, window=tuple(map(slice, start, shape, strict=True)))
    return Sample(pair[0, ...], pair[1, ...], start, shape)


class Scan(Protocol):
    """Applies a function to each share of some blocks."""

    def __call__[Result](self, function: Callable[[Iterator[Block]], Result], /) -> list[Result]: ...


def scan_of_piece(block: Block) -> Scan:
    return lambda function: [function(iter([block]))]


def scan_of_whole(row: Cells) -> Scan:
    """Without masks."""
    return lambda function: scan_pair(
        row, lambda blocks: function((at, *without_masks(actual, golden)) for at, actual, golden in blocks)
    )


def without_masks(actual: np.ndarray, golden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Zero both where either is not finite, or both hold a mask constant."""
    if all(side.min(initial=0) > masks.SOFT and side.max(initial=0) < np.inf for side in (actual, golden)):
        return actual, golden
    is_mask = masks.is_shared(actual - golden, golden) | masks.is_cast(actual, golden, masks.FLOAT16, masks.FLOAT16)
    keep = np.isfinite(actual) & np.isfinite(golden) & ~is_mask
    return np.where(keep, actual, 0), np.where(keep, golden, 0)
