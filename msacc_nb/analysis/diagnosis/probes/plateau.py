"""Values that were clamped: many sit at the tensor's extreme, where the golden goes on."""

from collections.abc import Iterable

import numpy as np

from msacc_nb.analysis.diagnosis.probes.lanes import Block


def measure_plateau(blocks: Iterable[Block], limit: float, sign: int) -> tuple[int, float, bool]:
    """For the elements at `limit` whose golden lies beyond: their count, squared error, and whether it varies.

    Equal golden values, as at a rectifier's floor, stay equal under any fault, so they are no sign of clamping.
    """
    count, total, squares = 0, 0.0, 0.0
    for _, actual, golden in blocks:
        beyond = (golden[actual == limit].astype(float) - limit) * sign
        beyond = beyond[beyond > 0]
        count, total, squares = count + beyond.size, total + beyond.sum(), squares + np.square(beyond).sum()
    return count, squares, bool(squares * count > 1.05 * total**2)
