"""Values that were clamped: many sit at the tensor's extreme, where the golden goes on."""

from collections.abc import Iterator

import numpy as np

from msacc_nb.diagnosis.pattern import Pattern
from msacc_nb.diagnosis.probes.sample import Scan, scan_of_piece
from msacc_nb.measuring.loading import Block


def measure_plateau(scan: Scan, limit: float, sign: int, other_limit: float) -> tuple[int, float, bool]:
    """For the elements at `limit` whose golden lies beyond: their count, and whether that golden varies.

    Between the two is the squared error at both limits.

    Equal golden values, as at a rectifier's floor, stay equal under any fault, so they are no sign of clamping.
    """

    def sums(blocks: Iterator[Block]) -> np.ndarray:
        totals = np.zeros(4)
        for _, actual, golden in blocks:
            beyond = (golden[actual == limit].astype(float) - limit) * sign
            beyond = beyond[beyond > 0]
            opposite = np.maximum((other_limit - golden[actual == other_limit].astype(float)) * sign, 0)
            totals += beyond.size, beyond.sum(), np.square(beyond).sum(), np.square(opposite).sum()
        return totals

    count, total, squares, at_other = np.sum(scan(sums), 0)
    return int(count), squares + at_other, bool(squares * count > 1.05 * total**2)


def pile_at(actual: np.ndarray, limit: float) -> int:
    """How many values equal `limit`; 0 if those next to it repeat about as often, as equal rows make them.

    >>> pile_at(np.array([1, 2, 3, 3, 3]), 3), pile_at(np.array([2, 2, 2, 3, 3, 3]), 3)
    (3, 0)
    """
    values = actual.ravel() * np.sign(limit)
    count = int(np.count_nonzero(values == abs(limit)))
    if count < 2 or 2 * count > values.size:
        return count
    below = np.partition(values, -2 * count)[-2 * count :]
    repeats = np.unique(below[below < abs(limit)], return_counts=True)[1]
    return count if 2 * repeats.max(initial=0) <= count else 0


def clamped(actual: np.ndarray, golden: np.ndarray) -> Pattern | None:
    """From values alone, on the side where the actual's range falls furthest short."""
    sides = ((actual.max(), golden.max(), 1, actual.min()), (actual.min(), golden.min(), -1, actual.max()))
    limit, reach, sign, other_limit = max(sides, key=lambda side: (side[1] - side[0]) * side[2])
    count, squares, varies = measure_plateau(scan_of_piece(((), actual, golden)), limit, sign, other_limit)
    evidence = f"{count:,} of {actual.size:,} values stop at {limit:.5g} while the golden reaches {reach:.5g}"
    return Pattern("saturation", evidence, squares / np.square(actual - golden).sum() + 0.02) if varies else None
