"""Values that were clamped: many sit at the tensor's extreme, where the golden goes on."""

from collections.abc import Iterable

import numpy as np

from msacc_nb.analysis.diagnosis.pattern import Pattern
from msacc_nb.analysis.diagnosis.probes.lanes import Block


def measure_plateau(blocks: Iterable[Block], limit: float, sign: int, other_limit: float) -> tuple[int, float, bool]:
    """For the elements at `limit` whose golden lies beyond: their count, and whether that golden varies.

    Between the two is the squared error at both limits.

    Equal golden values, as at a rectifier's floor, stay equal under any fault, so they are no sign of clamping.
    """
    count, total, squares, at_other = 0, 0.0, 0.0, 0.0
    for _, actual, golden in blocks:
        beyond = (golden[actual == limit].astype(float) - limit) * sign
        at_other += np.square(np.maximum((other_limit - golden[actual == other_limit].astype(float)) * sign, 0)).sum()
        beyond = beyond[beyond > 0]
        count, total, squares = count + beyond.size, total + beyond.sum(), squares + np.square(beyond).sum()
    return count, squares + at_other, bool(squares * count > 1.05 * total**2)


def clamped(actual: np.ndarray, golden: np.ndarray) -> Pattern | None:
    """From values alone, on the side where the actual's range falls furthest short."""
    sides = ((actual.max(), golden.max(), 1, actual.min()), (actual.min(), golden.min(), -1, actual.max()))
    limit, reach, sign, other_limit = max(sides, key=lambda side: (side[1] - side[0]) * side[2])
    count, squares, varies = measure_plateau([((), actual, golden)], limit, sign, other_limit)
    evidence = f"{count:,} of {actual.size:,} values stop at {limit:.5g} while the golden reaches {reach:.5g}"
    return Pattern("saturation", evidence, squares / np.square(actual - golden).sum() + 0.02) if varies else None
