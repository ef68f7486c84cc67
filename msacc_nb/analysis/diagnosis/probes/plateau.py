"""Values that were clamped: many sit at the tensor's extreme, where the golden goes on."""

from collections.abc import Iterable

import numpy as np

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
