"""Error that keeps to a few indices of one axis. Rounding spreads over all of them."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from msacc_nb.core import Shape
from msacc_nb.core.compiled import kernels
from msacc_nb.diagnosis.allowance import Allowance
from msacc_nb.diagnosis.pattern import Pattern, explains, near_one
from msacc_nb.diagnosis.probes.sample import Scan
from msacc_nb.measuring.loading import Block

_LONGEST_AXIS = 1 << 18
_STANDS_OUT = 6.0
_FAR_WORSE = 12.0
_SHORTEST_ROW = 128
_CHANCE = 1e-3


class Lanes(NamedTuple):
    """Sums for each index of one axis. `elements` is how many elements each covers."""

    axis: int
    errors: np.ndarray
    goldens: np.ndarray
    products: np.ndarray
    elements: np.ndarray


def sum_lanes(scan: Scan, shape: Shape, unit: float) -> list[Lanes]:
    """The values are divided by `unit`, so that no square overflows."""
    axes = [axis for axis, length in enumerate(shape) if 1 < length <= _LONGEST_AXIS]

    def sums(blocks: Iterator[Block]) -> dict[int, np.ndarray]:
        totals = {axis: np.zeros((4, shape[axis])) for axis in axes}
        for start, actual, golden in blocks:
            for axis, terms in _terms_by_axis(actual, golden, unit, axes):
                lanes = totals[axis][:, start[axis] : start[axis] + actual.shape[axis]]
                lanes[:3] += terms
                lanes[3] += actual.size / actual.shape[axis]
        return totals

    shares = scan(sums) if axes else []
    return [Lanes(axis, *np.sum([share[axis] for share in shares], 0)) for axis in axes]


def _terms_by_axis(
    actual: np.ndarray, golden: np.ndarray, unit: float, axes: list[int]
) -> Iterator[tuple[int, np.ndarray]]:
    """The block is summed once as a matrix. Each axis is then among the rows or among the columns."""
    shape, dtype = actual.shape, np.result_type(actual, golden, np.float32)
    cut = max((axis for axis in range(len(shape)) if prod(shape[axis:]) >= _SHORTEST_ROW), default=0)
    by_row, by_column = np.zeros((3, prod(shape[:cut]))), np.zeros((3, prod(shape[cut:])))
    sides = (np.ascontiguousarray(side, dtype).ravel() for side in (actual, golden))
    kernels().sum_rows_and_columns(*sides, 1 / unit, by_row, by_column)
    for axis in axes:
        terms, inner = (by_row, shape[axis + 1 : cut]) if axis < cut else (by_column, shape[axis + 1 :])
        yield axis, np.einsum("tolr->tl", terms.reshape(3, -1, shape[axis], prod(inner)))


def channel(all_lanes: list[Lanes], allowance: Allowance, least: float) -> Pattern | None:
    """A lane of zeros counts however small it is, if its golden values exceed `least`."""
    found = [pattern for lanes in all_lanes if (pattern := _outliers(lanes, allowance, least))]
    return max(found, key=lambda pattern: (pattern.fit, pattern.excess), default=None)


def _outliers(lanes: Lanes, allowance: Allowance, least: float) -> Pattern | None:
    seen = (lanes.elements > 0) & (lanes.errors + lanes.goldens > 0)
    if seen.sum() < 2 or not lanes.errors.any():
        return None
    errors, goldens, count = (sums[seen] for sums in (lanes.errors, lanes.goldens, lanes.elements))
    slope = np.where(goldens > 0, 1 + lanes.products[seen] / goldens, 1)
    relative = errors / goldens
    # Noise may add to every lane alike, or grow with the lane's values: a lane must stand out against both.
    middle = (len(errors) - 1) // 2
    added, grown = np.partition(errors / count, middle)[middle] * count, np.partition(relative, middle)[middle]
    contrast = np.sqrt(errors / (added + (min(grown, 1) + allowance.rounding**2) * goldens))
    is_zero = (np.abs(slope) < 1e-4) & (np.abs(relative - 1) < 1e-4)
    is_negated = (slope < -0.7) & (relative - (slope - 1) ** 2 < 0.5 * slope**2) & (count >= 8) & (contrast > 1.5)
    is_negated |= _in_runs((np.abs(slope + 1) < 0.25) & (relative < 5.5) & (contrast > 4))
    is_opposed = _opposed(slope) & (count >= 4)
    is_negated |= is_opposed
    is_lost = is_zero & (goldens > least**2 * count) & (count >= 2)
    bad = (contrast > _STANDS_OUT) | is_negated | is_lost
    if not bad.any() or bad.mean() > 0.5:
        return None
    share = errors[bad].sum() / errors.sum()
    there = np.sqrt(errors[bad].sum() / goldens[bad].sum())
    clarity = np.inf if is_lost.any() else np.median(contrast[bad]) / _STANDS_OUT / 1.5
    excess = min(there / (_FAR_WORSE * allowance.generous), clarity)
    exact_excess = min(there / (4 * allowance.plain), clarity)
    indices = np.flatnonzero(seen)
    where = f"axis {lanes.axis}, {describe_indices(indices[bad])}"
    verb = "is" if bad.sum() == 1 else "are"
    if is_zero[bad].all() and count[bad].min() >= 2:
        return Pattern(
            "channel",
            f"{where} {verb} all zero, {explains(share)}",
            share,
            exact_excess,
            "dead" if is_lost.any() else "zero",
        )
    if count[bad].min() < 2 and len(lanes.elements) < 8:
        return None
    is_several = is_negated.sum() >= 2 and (np.diff(indices[is_negated]) == 1).any()
    if (is_several or errors[is_negated].sum() > 0.3 * errors.sum()) and (
        is_negated.sum() * count.max() >= 32 or _in_runs(is_negated).any()
    ):
        share = errors[is_negated].sum() / errors.sum()
        where = f"axis {lanes.axis}, {describe_indices(indices[is_negated])}"
        verb = "is" if is_negated.sum() == 1 else "are"
        evidence = f"{where} {verb} negated, {explains(share)}"
        return Pattern("channel", evidence, share, max(excess, 0.5 / allowance.plain / 3, is_opposed.any()), "negated")
    factor = 1 + lanes.products[seen][bad].sum() / goldens[bad].sum()
    is_scaled = (factor - 1) ** 2 > 0.9 * there**2
    if is_scaled and abs(factor - 1) > 0.4 and count[bad].min() >= 16:
        excess = exact_excess
    is_block = is_scaled and abs(factor - 1) > 0.4 and (np.diff(indices[bad]) == 1).any() and bad.sum() <= 16
    how = f"{verb} {near_one(factor)} × golden" if is_scaled else f"{verb} off by {there:.3g} (relative)"
    excess = excess if share > 0.5 and count[bad].min() >= 2 else 0
    signature = "scaled" if is_block and excess and share > 0.8 else ""
    return Pattern("channel", f"{where} {how}, {explains(share)}", share - 0.15 * bool(signature), excess, signature)


def _opposed(slope: np.ndarray) -> np.ndarray:
    """Neighbours that run against the golden while the others follow it, however loosely. A wrong tail is left out.

    >>> np.flatnonzero(_opposed(np.array([0.4] * 20 + [-0.3] * 3 + [0.4] * 20))).tolist()
    [20, 21, 22]
    """
    is_against = slope < 0
    if is_against.sum() < 3 or (usual := np.median(slope)) < 0.1:
        return np.zeros(len(slope), bool)
    run = _in_runs(is_against)
    where = np.flatnonzero(run)
    is_one_run = len(where) > 0 and where[-1] - where[0] < len(where) and not run[-1]
    chance = len(slope) * ((is_against.sum() - len(where) + 1) / len(slope)) ** len(where)
    return run & bool(is_one_run and chance < _CHANCE and np.median(slope[run]) < -0.5 * usual)


def _in_runs(chosen: np.ndarray) -> np.ndarray:
    """Those in a row of three or more, which chance does not give even if each lane is a single element.

    >>> _in_runs(np.array([1, 0, 1, 1, 1, 0], bool)).astype(int).tolist()
    [0, 0, 1, 1, 1, 0]
    """
    run = np.cumsum(~chosen)
    return chosen & (np.bincount(run, chosen)[run] >= 3)


def describe_indices(indices: np.ndarray) -> str:
    """
    >>> describe_indices(np.array([4])), describe_indices(np.array([1, 16, 17, 18]))
    ('index 4', 'indices 1, 16 to 18')
    """
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    parts = [f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs[:4]]
    more = f" and {sum(map(len, runs[4:]))} more" if len(runs) > 4 else ""
    return f"{'index' if len(indices) == 1 else 'indices'} {', '.join(parts)}{more}"
