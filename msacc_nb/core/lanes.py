"""A lane is all the elements at one index of one axis: a token, a channel, a head, a row of pixels."""

from functools import lru_cache
from math import prod

import numpy as np

from msacc_nb.core.blocks import Box
from msacc_nb.core.compiled import kernels
from msacc_nb.core.form import Shape

SMALLEST_LANE = 16
"""A lane's error is set against no less than the median lane's squares over this."""

_MOST_BITS = 16


def channel_axes(shape: Shape) -> tuple[int, ...]:
    """The last axis and, as in NCHW or among heads, the second of four or more. The others count as tokens.

    >>> channel_axes((2, 7, 64)), channel_axes((2, 8, 7, 64))
    ((2,), (1, 3))
    """
    return (1, len(shape) - 1) if len(shape) > 3 else (len(shape) - 1,)


class LanePlan:
    """Where each axis has its lanes among `size`. Along an axis of over 65,536, neighbours share one.

    A vector's lanes are its elements, and a longer vector than that has none.
    """

    def __init__(self, shape: Shape) -> None:
        shifts = [max((length - 1).bit_length() - _MOST_BITS, 0) for length in shape]
        is_split = [
            1 < length < prod(shape) or (length > 1 and not shift) for length, shift in zip(shape, shifts, strict=True)
        ]
        counts = [-(-n >> shift) * split for n, shift, split in zip(shape, shifts, is_split, strict=True)]
        self.size = sum(counts)
        is_channel = [axis in channel_axes(shape) for axis in range(len(shape))]
        self.axes = np.array([np.cumsum([0, *counts])[:-1], counts, shifts, is_channel], np.int64)
        """For each axis: its first lane, how many, the shift from index to lane, and whether they are channels."""

    def add(self, box: Box, actual: np.ndarray, golden: np.ndarray, sums: np.ndarray, has_masks: bool = False) -> None:
        """Add the box's error² and golden² to `sums`, which has a row of lanes for each."""
        if self.size:
            kernels().add_lanes(actual, golden, _corners(box), self.axes, has_masks, sums)


@lru_cache(maxsize=4096)
def _corners(box: Box) -> np.ndarray:
    return np.array(box, np.int64)
