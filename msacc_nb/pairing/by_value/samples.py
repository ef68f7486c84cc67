"""A few hundred of a tensor's values, and how far two such samples are apart."""

from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from itertools import pairwise
from math import prod

import numpy as np

from msacc_nb.containers.box_reader import BoxReader
from msacc_nb.containers.payload import Stored, open_payload
from msacc_nb.core import Box, Form, LayoutError, Shape, place, row_major_strides
from msacc_nb.errors import DumpError
from msacc_nb.pairing.by_value.limits import CLOSE
from msacc_nb.pairing.by_value.passes import Cut

TOKENS, CHANNELS = 8, 32
UNREADABLE = (DumpError, OSError, LayoutError)

_READ_THROUGH, _LONGEST_RUN = 1 << 13, 1 << 19
_TINY, _HUGE = 1e-18, 1e18  # quotients and sums of such stay finite in float32


def spread_over(count: int, picks: int) -> np.ndarray:
    """
    >>> spread_over(100, 4), spread_over(2, 4)
    (array([12, 37, 62, 87]), array([0, 0, 1, 1]))
    """
    return (2 * np.arange(picks) + 1) * count // (2 * picks)


def sketched_channels(width: int) -> np.ndarray:
    """Other ones for each token, so that a sample of one token says as much as a sample of many."""
    return spread_over(width, TOKENS * CHANNELS).reshape(CHANNELS, TOKENS).T


def positions(shape: Shape, cut: Cut, tokens: np.ndarray, channels: np.ndarray) -> np.ndarray:
    """The row-major positions of these channels in each of these tokens."""
    strides, found = row_major_strides(shape), np.zeros((len(tokens), channels.shape[-1]), np.int64)
    for axes, numbers in ((cut.tokens, tokens[:, None]), (cut.channels, channels)):
        for axis, step in zip(axes, row_major_strides(tuple(shape[axis] for axis in axes)), strict=True):
            found += numbers // step % shape[axis] * strides[axis]
    return found


class Gatherer:
    """Reads the same positions of any tensor of one form, and little else."""

    def __init__(self, form: Form, wanted: np.ndarray) -> None:
        placement = place(form)
        self._reader = BoxReader(form, placement.reshaped((prod(placement.shape),)), "sample")
        needed = np.unique(wanted)
        breaks = np.flatnonzero((np.diff(needed) > _READ_THROUGH) | (np.diff(needed // _LONGEST_RUN) > 0)) + 1
        runs = [needed[first:stop] for first, stop in pairwise([0, *breaks.tolist(), len(needed)])]
        self._runs = [(Box((int(run[0]),), (int(run[-1] - run[0]) + 1,)), run - run[0]) for run in runs]
        self._order = np.searchsorted(needed, wanted) if len(runs) > 1 else wanted - needed[0]

    def read(self, stored: Stored) -> np.ndarray:
        with closing(open_payload(stored)) as payload:
            if len(self._runs) == 1:
                return self._reader.numbers(payload, self._runs[0][0]).take(self._order)
            parts = [self._reader.numbers(payload, box).take(picks) for box, picks in self._runs]
        return np.concatenate(parts).take(self._order)


def tamed(values: np.ndarray | Sequence[np.ndarray]) -> np.ndarray:
    """As float32, with nothing in it that would spoil a sum."""
    with np.errstate(over="ignore", invalid="ignore"):
        array = np.array(values, np.float32)
    array[np.isnan(array)] = _HUGE
    return array.clip(-_HUGE, _HUGE, out=array)


class Sketches:
    """Samples of (TOKENS, CHANNELS) values each."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    @classmethod
    def of(cls, samples: np.ndarray | Sequence[np.ndarray]) -> Sketches:
        return cls(tamed(samples).reshape(-1, TOKENS, CHANNELS))

    @cached_property
    def spread(self) -> np.ndarray:
        """How much each token's values vary, which is what an error in them is measured against."""
        return np.abs(self.values - self.values.mean(-1, keepdims=True)).sum(-1)

    @cached_property
    def directions(self) -> np.ndarray:
        """Unit vectors in which no token and no channel outweighs the rest."""
        scaled = self.values - self.values.mean(-1, keepdims=True)
        scaled *= CHANNELS / (self.spread[..., None] + _TINY)
        flat = scaled.clip(-3, 3, out=scaled).reshape(len(scaled), TOKENS * CHANNELS)
        flat /= np.sqrt(np.einsum("ij,ij->i", flat, flat) + _TINY)[:, None]
        return flat

    def distances(self, mine: np.ndarray, other: Sketches, theirs: np.ndarray) -> np.ndarray:
        """0 for equal samples, about half the relative error for near ones, 0.7 for unrelated ones, and at most 1.

        Samples that differ by a factor are alike, and never close.
        """
        first, second = self.values[mine], other.values[theirs]
        spread, other_spread = self.spread[mine] + _TINY, other.spread[theirs] + _TINY
        plain = np.minimum(np.abs(first - second).sum(-1) / (spread + other_spread), 1).mean(-1)
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = np.abs(first / spread[..., None] - second / other_spread[..., None]).sum(-1)
        is_flat = (spread <= _TINY) | (other_spread <= _TINY)
        return np.minimum(plain, np.where(is_flat, 1, np.fmin(scaled / 2, 1)).mean(-1) + CLOSE)
