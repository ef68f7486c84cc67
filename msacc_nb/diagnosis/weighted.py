"""A second fault in a convolution or a product with weights that is too large to replay.

Weights give each channel a different share of an inherited error. A wrong factor or constant is alike in all of them.
The margins are those that about 1 in 500 healthy products behind a fault passes, in ResNets and transformers.
"""

import numpy as np

from msacc_nb.diagnosis.examiner import Examiner
from msacc_nb.diagnosis.jumps import LEAST_JUMP, NEW
from msacc_nb.diagnosis.pattern import Pattern, near_one, signed
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.traits import weighted_axis

_FEWEST_CHANNELS = 16
_FEWEST_ROWS = 4  # a classifier moves all of one item's scores together
_MOST_INHERITED = 0.8
_FACTOR_MARGIN = 0.95
_CONSTANT_MARGIN = 15.0
_MAD_TO_STD = 1.48


def even_fault(signals: Signals, examiner: Examiner, row: int, inputs: list[int], look: int) -> Pattern | None:
    """`inputs` are the parents that carry a fault's error."""
    axis = weighted_axis(signals, row, inputs)
    if axis is None or signals.masked[row]:
        return None
    (parent,) = inputs
    if not signals.error[parent] < _MOST_INHERITED:
        return None
    # The input's own factor and constant come through, but not exactly.
    shift, factor = abs(signals.shift[parent]), np.log(signals.norm_ratio[parent])
    doubt = 0.3 * abs(factor) + 0.5 * shift
    spread = _beyond(np.log(signals.spread_ratio[row]), np.log(signals.spread_ratio[parent]))
    least = max(LEAST_JUMP, 8 * signals.noise[row])
    may_be_scaled = abs(spread) > max(least, _FACTOR_MARGIN * doubt)
    moved = abs(signals["mean_error"][row]) / signals["golden_std"][row]
    may_be_shifted = moved > least and signals["golden_min"][row] < 0
    sample = examiner.sample(row, look) if may_be_scaled or may_be_shifted else None
    if sample is None or sample.actual.shape[axis] < _FEWEST_CHANNELS:
        return None
    actual, golden = (np.moveaxis(side, axis, -1).reshape(-1, side.shape[axis]) for side in sample[:2])
    if may_be_scaled:
        middle, scatter = _factor(actual, golden)
        middle = _beyond(middle, factor)
        jump = min(middle, spread, key=abs) if middle * spread > 0 else 0
        if abs(jump) > max(least, _FACTOR_MARGIN * (scatter + doubt)):
            evidence = f"actual ≈ {near_one(np.exp(jump))} × golden in every channel, beyond its input's error"
            return Pattern("scale", evidence, 0.6, NEW)
    if may_be_shifted and len(actual) >= _FEWEST_ROWS:
        constant, scatter = _constant(actual, golden)
        deviation = signals["golden_std"][row]
        if abs(constant) > max(least * deviation, _CONSTANT_MARGIN * (scatter + 0.1 * shift * deviation)):
            evidence = f"actual ≈ golden {signed(constant)} in every channel, beyond its input's error"
            return Pattern("offset", evidence, 0.6, NEW)
    return None


def _beyond(mine: float, theirs: float) -> float:
    """Of two logarithms. A healthy op may hand on any part of its input's factor."""
    return float(mine - np.clip(mine, min(theirs, 0), max(theirs, 0)))


def _factor(actual: np.ndarray, golden: np.ndarray) -> tuple[float, float]:
    """The logarithm of the channels' middle ratio of norms, and its scatter."""
    mine, theirs = (np.einsum("ij,ij->j", side, side, dtype=float) for side in (actual, golden))
    ratios = np.log(mine / theirs) / 2
    ratios = ratios[np.isfinite(ratios)]
    if ratios.size < _FEWEST_CHANNELS:
        return 0.0, np.inf
    middle = float(np.median(ratios))
    return middle, _MAD_TO_STD * float(np.median(np.abs(ratios - middle)))


def _constant(actual: np.ndarray, golden: np.ndarray) -> tuple[float, float]:
    """What every channel's mean moved by, and how unsure that is.

    Inherited error also shrinks or swells the means, so the part in proportion to them is left out.
    """
    error = actual - golden
    moved, means = error.mean(0, dtype=float), golden.mean(0, dtype=float)
    centred = means - means.mean()
    slope = centred @ moved / (centred @ centred)
    rest = moved - slope * means
    standard_error = rest.std() * np.sqrt(means @ means / (centred @ centred) / len(means))
    return float(rest.mean()), float(standard_error + 0.15 * error.mean(1, dtype=float).std())
