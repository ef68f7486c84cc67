"""Error that a few scattered elements hold."""

from collections.abc import Iterable

import numpy as np

from msacc_nb.analysis.diagnosis.pattern import explains
from msacc_nb.analysis.diagnosis.probes.lanes import Block


def describe_worst(blocks: Iterable[Block], squared_error: float) -> str:
    """
    >>> describe_worst([((4, 0), np.array([[1.0, 5.0]]), np.array([[1.0, 2.0]]))], 10)
    'the element at [4, 1] is 5 where the golden has 2, which explains 90% of the error'
    """
    worst, words = 0.0, ""
    for start, actual, golden in blocks:
        errors = np.abs(actual - golden)
        at = np.unravel_index(errors.argmax(), errors.shape)
        if errors[at] > worst:
            worst = float(errors[at])
            index = np.add(start, at).tolist()
            words = f"the element at {index} is {actual[at]:.6g} where the golden has {golden[at]:.6g}"
    return f"{words}, {explains(worst * worst / squared_error)}" if words else ""
