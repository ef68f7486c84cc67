"""Error that keeps to one stretch of the flattened tensor: its tail, one core's share, or one element."""

from collections.abc import Iterator
from math import prod
from operator import itemgetter

import numpy as np
import pandas as pd

from msacc_nb.core import Shape
from msacc_nb.diagnosis.forms.form import ErrorForm, explains, percent, squares
from msacc_nb.diagnosis.values import Scan
from msacc_nb.measuring.loading import Block

_SEARCHED = 8192


def tail(actual: np.ndarray, golden: np.ndarray, shape: Shape, whole: float) -> ErrorForm | None:
    """`actual` and `golden` are the tensor's last elements, flat, and `whole` is all of its squared error."""
    elements, error, value = prod(shape), actual - golden, actual[-1]
    whole = max(whole, squares(error))
    if actual.size < 3 or not whole > 0:
        return None
    length = int(np.argmax((actual != value)[::-1])) or actual.size
    if 4 <= length <= 0.6 * elements and np.ptp(golden[-length:]) > 0.2 * abs(value):
        share, size = squares(error[-length:]) / whole, np.sqrt(squares(error[-length:]) / squares(golden[-length:]))
        evidence = f"the last {length:,} of {elements:,} elements are all {value:.4g}, {explains(share)}"
        # Rectifiers and coarse inputs leave runs of one value all over a tensor.
        head = actual[:-length][-_SEARCHED:]
        is_alone = length > 3 * _longest_run(head if value == 0 else head[head != 0]) and length >= 8
        is_lost = value != 0 or np.count_nonzero(golden[-length:]) >= 0.2 * length
        return ErrorForm("tail", evidence, share, size, "filled" * bool(is_alone and is_lost), _detail(length, shape))
    # The cut that best parts a wrong tail from a sound head.
    backwards = np.square(error[::-1], dtype=float)
    totals = np.cumsum(backwards)
    length = int(np.argmax(totals - whole / elements * np.arange(1, actual.size + 1))) + 1
    share = totals[length - 1] / whole
    outside = (whole - totals[length - 1]) / max(elements - length, 1)
    is_solid = np.mean(backwards[:length] > 4 * outside) > 0.4 and totals[length - 1] / length > 25 * outside
    if not (length <= elements / 2 and is_solid):
        return None
    subject = f"the last {length:,} of {elements:,} elements hold" if length > 1 else "the last element holds"
    is_whole_tokens = len(shape) > 2 and length % shape[-1] == 0 and length > elements / 16
    detail = -0.2 if is_whole_tokens else _detail(length, shape) - 0.04
    return ErrorForm("tail", f"{subject} {percent(share)} of the error", share, detail=detail)


def _detail(length: int, shape: Shape) -> float:
    """In a batch of one image, whole channels at the end are also its tail."""
    is_channels = len(shape) >= 4 and shape[0] == 1 and prod(shape[2:]) > 1 and length % prod(shape[2:]) == 0
    return -0.2 if is_channels else 0.04


def _longest_run(values: np.ndarray) -> int:
    """
    >>> _longest_run(np.array([1, 2, 2, 2, 3]))
    3
    """
    return int(np.diff(np.flatnonzero(np.diff(values)), prepend=-1, append=len(values) - 1).max())


def one_core(cores: pd.DataFrame) -> ErrorForm | None:
    """From `error_by_core`'s table: the mismatches that keep to the output of one core."""
    wrong = cores[cores["mismatches"] > 0.02 * cores["mismatches"].sum()]
    if len(wrong) != 1 or len(cores) < 2:
        return None
    core, start, stop, count = (int(wrong[name].iloc[0]) for name in ("core", "start", "stop", "mismatches"))
    share = count / cores["mismatches"].sum()
    where = f"core {core} of {len(cores)} (elements {start:,} to {stop - 1:,})"
    kind, detail = "tail" if core == len(cores) - 1 else "channel", 0.3 * (count > (stop - start) / 2)
    return ErrorForm(kind, f"{where} has {percent(share)} of the mismatches", share, detail=detail)


def worst_element(scan: Scan, squared_error: float) -> str:
    """
    >>> from msacc_nb.diagnosis.values import scan_of_piece
    >>> worst_element(scan_of_piece(((4, 0), np.array([[1.0, 5.0]]), np.array([[1.0, 2.0]]))), 10)
    'the element at [4, 1] is 5 where the golden has 2, which explains 90% of the error'
    """

    def find(blocks: Iterator[Block]) -> tuple[float, str]:
        worst, words = 0.0, ""
        for start, actual, golden in blocks:
            errors = np.abs(actual - golden)
            at = np.unravel_index(errors.argmax(), errors.shape)
            if errors[at] > worst:
                worst, index = float(errors[at]), np.add(start, at).tolist()
                words = f"the element at {index} is {actual[at]:.6g} where the golden has {golden[at]:.6g}"
        return worst, words

    worst, words = max(scan(find), key=itemgetter(0))
    return f"{words}, {explains(worst * worst / squared_error)}" if words else ""
