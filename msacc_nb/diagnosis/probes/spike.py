"""Error that a few scattered elements hold."""

from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from msacc_nb.diagnosis.pattern import explains
from msacc_nb.diagnosis.probes.sample import Scan
from msacc_nb.measuring.loading import Block


def describe_worst(scan: Scan, squared_error: float) -> str:
    """
    >>> from msacc_nb.diagnosis.probes.sample import scan_of_piece
    >>> describe_worst(scan_of_piece(((4, 0), np.array([[1.0, 5.0]]), np.array([[1.0, 2.0]]))), 10)
    'the element at [4, 1] is 5 where the golden has 2, which explains 90% of the error'
    """
    worst, words = max(scan(_worst), key=itemgetter(0))
    return f"{words}, {explains(worst * worst / squared_error)}" if words else ""


def _worst(blocks: Iterator[Block]) -> tuple[float, str]:
    worst, words = 0.0, ""
    for start, actual, golden in blocks:
        errors = np.abs(actual - golden)
        at = np.unravel_index(errors.argmax(), errors.shape)
        if errors[at] > worst:
            worst = float(errors[at])
            index = np.add(start, at).tolist()
            words = f"the element at {index} is {actual[at]:.6g} where the golden has {golden[at]:.6g}"
    return worst, words
