"""Error that keeps to one stretch of the flattened tensor: its tail, or one core's share."""

from math import prod

import numpy as np

from msacc_nb.analysis.diagnosis.allowance import Allowance
from msacc_nb.analysis.diagnosis.pattern import Pattern, explains, percent
from msacc_nb.analysis.diagnosis.probes.sample import Cells, without_masks
from msacc_nb.analysis.loading import iter_pair
from msacc_nb.core.form import Shape

_FAR_WORSE = 12.0


def tail(actual: np.ndarray, golden: np.ndarray, elements: int, rmse: float, allowance: Allowance) -> Pattern | None:
    """`actual` and `golden` are the tensor's last elements, flat, and `rmse` is the whole tensor's."""
    count = actual.size
    if count < 3:
        return None
    backwards = np.square(actual[::-1] - golden[::-1], dtype=float)
    totals = np.cumsum(backwards)
    whole = max(rmse**2 * elements, totals[-1])
    if not totals[-1] > 0:
        return None
    value = actual[-1]
    filled = int(np.argmax(actual[::-1] != value)) or count
    if 4 <= filled <= elements * 0.6 and _is_filler(value, golden[-filled:], allowance):
        share = totals[filled - 1] / whole
        evidence = f"the last {filled:,} of {elements:,} elements are all {value:.4g}, {explains(share)}"
        there = np.sqrt(totals[filled - 1] / np.square(golden[-filled:], dtype=float).sum())
        if value != 0 or filled >= 32 or share > 0.5:
            return Pattern("tail", evidence, max(share, 0.98), max(there / (3 * allowance.plain), 1.5), "filled")
    # The cut that best parts a wrong tail from a sound head.
    length = int(np.argmax(totals / whole - np.arange(1, count + 1) / elements)) + 1
    share = totals[length - 1] / whole
    inside, outside = totals[length - 1] / length, (whole - totals[length - 1]) / max(elements - length, 1)
    is_dense = np.mean(backwards[:length] > 4 * outside) > 0.4
    if not (length <= elements / 2 and share > 0.6 and is_dense and inside > 25 * outside):
        return None
    there = np.sqrt(totals[length - 1] / np.square(golden[-length:], dtype=float).sum())
    excess = min(there / (_FAR_WORSE * allowance.generous), np.sqrt(inside / outside) / 10) if length >= 4 else 0
    subject = f"the last {length:,} of {elements:,} elements hold" if length > 1 else "the last element holds"
    return Pattern("tail", f"{subject} {percent(share)} of the error", share, excess)


def _is_filler(value: float, golden: np.ndarray, allowance: Allowance) -> bool:
    """One value where the golden varies, by more than a rectifier or a saturating op would hide."""
    distance = np.abs(golden - value) > 10 * allowance.rounding * abs(value)
    if value == 0:
        return bool(distance.sum() >= max(4, 0.2 * golden.size))
    return bool(distance.mean() > 0.5 and (np.ptp(golden) > 0.2 * abs(value) or not golden.any()))


def by_core(row: Cells, shape: Shape, cores: int) -> Pattern | None:
    """Takes each core to write one equal, contiguous share, as the usual tiling does."""
    share_size = -(-prod(shape) // cores)
    strides = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    sums = np.zeros(cores)
    for box, actual, golden in iter_pair(row):
        ranges = [np.arange(a, a + n) * stride for a, n, stride in zip(box.start, box.shape, strides, strict=True)]
        owner = np.broadcast_to(sum(np.ix_(*ranges)) // share_size, box.shape)
        errors = np.square(np.subtract(*without_masks(actual, golden), dtype=float))
        sums += np.bincount(owner.ravel(), errors.ravel(), cores)
    core = int(sums.argmax())
    share = sums[core] / sums.sum()
    if not share > 0.9:
        return None
    span = f"elements {core * share_size:,} to {min((core + 1) * share_size, prod(shape)) - 1:,}"
    kind = "tail" if core == cores - 1 else "channel"
    return Pattern(kind, f"core {core} of {cores} ({span}) holds {percent(share)} of the error", share)
