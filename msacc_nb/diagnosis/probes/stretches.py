"""Error that keeps to one stretch of the flattened tensor: its tail, or one core's share."""

from math import prod

import numpy as np
import pandas as pd

from msacc_nb.core import Shape
from msacc_nb.diagnosis.allowance import Allowance
from msacc_nb.diagnosis.pattern import Pattern, explains, percent

_FAR_WORSE = 12.0
_LEAST_SHARE = 0.6
_SEARCHED = 8192
_LONG = 32


def tail(actual: np.ndarray, golden: np.ndarray, shape: Shape, rmse: float, allowance: Allowance) -> Pattern | None:
    """`actual` and `golden` are the tensor's last elements, flat, and `rmse` is the whole tensor's."""
    count, elements = actual.size, prod(shape)
    if count < 3:
        return None
    error = actual - golden
    total = _squares(error)
    whole = max(rmse**2 * elements, total)
    if not total > 0:
        return None
    value = actual[-1]
    filled = int(np.argmax((actual != value)[::-1])) or count
    if 4 <= filled <= elements * 0.6 and _is_filler(value, golden[-filled:], allowance):
        share = _squares(error[-filled:]) / whole
        evidence = f"the last {filled:,} of {elements:,} elements are all {value:.4g}, {explains(share)}"
        there = np.sqrt(share * whole / _squares(golden[-filled:]))
        if (value != 0 and golden[-filled:].any()) or share > min(0.5, 4 * filled / elements):
            is_dense = filled >= 12 and golden[-filled:].all() and golden[-filled:].min() < -0.5 * golden.std()
            is_channels = value == 0 and _is_last_channels(filled, shape)
            head = actual[:-filled][-_SEARCHED:]
            # Rectifiers and coarse inputs leave runs of one value all over a tensor.
            is_alone = filled > 3 * _longest_run(head if value == 0 else head[head != 0])
            is_blank = is_dense or (is_alone and filled >= _LONG)
            signature = ("filled" if is_alone or share > 0.5 else "") if value else "blank" if is_blank else "zero"
            share, signature = (share - 0.2, "") if is_channels else (share + 0.03, signature)
            return Pattern("tail", evidence, share, max(there / (3 * allowance.plain), 1.5), signature)
    if _squares(error[-(elements // 2) :]) <= _LEAST_SHARE * whole:
        return None
    # The cut that best parts a wrong tail from a sound head.
    backwards = np.square(error[::-1], dtype=float)
    totals = np.cumsum(backwards)
    length = int(np.argmax(totals - np.linspace(whole / elements, whole * count / elements, count))) + 1
    share = totals[length - 1] / whole
    inside, outside = totals[length - 1] / length, (whole - totals[length - 1]) / max(elements - length, 1)
    is_solid = np.mean(backwards[:length] > 4 * outside) > 0.4
    if not (length <= elements / 2 and share > _LEAST_SHARE and is_solid and inside > 25 * outside):
        return None
    there = np.sqrt(totals[length - 1] / _squares(golden[-length:]))
    allowed = 6 * allowance.plain if share > 0.9 and length >= 8 else _FAR_WORSE * allowance.generous
    excess = min(there / allowed, np.sqrt(inside / outside) / 10) if length >= 4 else 0
    subject = f"the last {length:,} of {elements:,} elements hold" if length > 1 else "the last element holds"
    return Pattern(
        "tail", f"{subject} {percent(share)} of the error", share - 0.2 * _is_last_channels(length, shape), excess
    )


def _longest_run(values: np.ndarray) -> int:
    """
    >>> _longest_run(np.array([1, 2, 2, 2, 3]))
    3
    """
    return int(np.diff(np.flatnonzero(np.diff(values)), prepend=-1, append=len(values) - 1).max())


def _squares(values: np.ndarray) -> np.float64:
    return np.einsum("i,i->", values, values, dtype=float)


def _is_last_channels(length: int, shape: Shape) -> bool:
    """In a batch of one image, whole channels at the end are also its tail."""
    return len(shape) >= 4 and shape[0] == 1 and prod(shape[2:]) > 1 and length % prod(shape[2:]) == 0


def _is_filler(value: float, golden: np.ndarray, allowance: Allowance) -> bool:
    """One value where the golden varies, by more than a rectifier or a saturating op would hide."""
    distance = np.abs(golden - value) > 10 * allowance.rounding * abs(value)
    if value == 0:
        return bool(distance.sum() >= max(4, 0.2 * golden.size))
    return bool(distance.mean() > 0.5 and (np.ptp(golden) > 0.2 * abs(value) or not golden.any()))


def one_core(cores: pd.DataFrame) -> Pattern | None:
    """From `error_by_core`'s table: the mismatches that keep to the output of one core."""
    wrong = cores[cores["mismatches"] > 0.02 * cores["mismatches"].sum()]
    if len(wrong) != 1 or len(cores) < 2:
        return None
    core, start, stop, count = (int(wrong[name].iloc[0]) for name in ("core", "start", "stop", "mismatches"))
    share = count / cores["mismatches"].sum()
    evidence = (
        f"core {core} of {len(cores)} (elements {start:,} to {stop - 1:,}) has {percent(share)} of the mismatches"
    )
    is_whole_share = count > (stop - start) / 2
    return Pattern("tail" if core == len(cores) - 1 else "channel", evidence, share + 0.3 * is_whole_share)
