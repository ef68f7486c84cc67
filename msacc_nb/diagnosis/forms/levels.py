"""Values that keep to too few levels: a grid coarser than their dtype's, or a plateau where they were clamped."""

from collections.abc import Iterator

import numpy as np

from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.forms.figures import Clamp
from msacc_nb.diagnosis.forms.form import ErrorForm, explains, squares
from msacc_nb.diagnosis.values import Scan
from msacc_nb.measuring.loading import Block

FORMATS = {10: "float16", 7: "bfloat16", 3: "float8_e4m3fn", 2: "float8_e5m2"}
"""By their mantissa bits."""

_LOOKED_AT = 8192
_MOST_STEPS = 300


def _thinned(values: np.ndarray) -> np.ndarray:
    return values.ravel()[:: values.size // _LOOKED_AT | 1]


def short_mantissa(actual: np.ndarray, golden: np.ndarray, bits: int) -> ErrorForm | None:
    """`bits` is the most that any actual value uses."""
    actual, golden = _thinned(actual), _thinned(golden)
    fraction, exponent = np.frexp(golden)
    size, share = _cost(np.ldexp(np.round(fraction * 2.0 ** (bits + 1)), exponent - bits - 1), actual, golden)
    if share < 0.15 or len(np.unique(actual[:512])) < 4:  # truncation leaves four times rounding's squared error
        return None
    like = f", as in {FORMATS[bits]}" if bits in FORMATS else ""
    evidence = f"the values keep only {bits} mantissa bits{like}, which alone costs {size:.2g} (relative)"
    return ErrorForm("precision", evidence, share, size, "grid", detail=0.02)


def even_step(levels: np.ndarray, epsilon: float) -> float:
    """The widest step, of at most `_MOST_STEPS`, that all of these sorted distinct values lie on; or 0."""
    if not 2 <= len(levels) <= _MOST_STEPS + 1:
        return 0.0
    steps = (levels[-1] - levels[0]) / np.arange(len(levels) - 1, _MOST_STEPS + 1)
    slack = max(epsilon, 1e-6) * np.abs(levels).max()
    steps = steps[steps > 3 * slack]
    positions = (levels - levels[0]) / steps[:, None]
    fitting = steps[np.abs(positions - np.round(positions)).max(axis=1) * steps <= slack]
    return float(fitting[0]) if len(fitting) else 0.0


def even_steps(
    actual: np.ndarray, golden: np.ndarray, extremes: tuple[float, float], epsilon: float
) -> ErrorForm | None:
    """`extremes` are the whole actual tensor's, which the sample may lack."""
    actual, golden = _thinned(actual), _thinned(golden)
    seen = np.unique(actual)
    if len(seen) > _MOST_STEPS or len(np.unique(golden)) < 2 * len(seen) + 4:
        return None
    levels = np.unique(np.append(seen, extremes).astype(float))
    if not (step := even_step(levels, epsilon)):
        return None
    size, share = _cost(np.round((golden - levels[0]) / step) * step + levels[0], actual, golden)
    # The difference of two large, rounded values lies on their grid, whose step is a power of two.
    is_clear = len(levels) >= thresholds.CROWD and actual.size > 4 * len(levels) and abs(np.frexp(step)[0] - 0.5) > 1e-4
    evidence = f"the values take only {len(levels)} levels, in steps of {step:.3g}, {explains(share)}"
    return ErrorForm("precision", evidence, share, size, "grid" * bool(is_clear), detail=0.1)


def _cost(rounded: np.ndarray, actual: np.ndarray, golden: np.ndarray) -> tuple[float, float]:
    """The relative error of rounding the golden so, and its share of the real squared error."""
    cost, whole, real = map(squares, (rounded - golden, golden, actual - golden))
    return float(np.sqrt(cost / whole)), float(min(cost / real, real / cost)) if cost and real else 0.0


def plateau(scan: Scan, clamp: Clamp, other_limit: float, is_coarse: bool) -> ErrorForm | None:
    """Many values sit at the clamp's limit, where the golden goes on.

    Rounding puts a few there, and a coarse type or a quantiser many. Equal golden values, as at a rectifier's
    floor, stay equal under any fault, so those beyond the limit must vary.
    """

    def sums(blocks: Iterator[Block]) -> np.ndarray:
        totals = np.zeros(7)
        for _, actual, golden in blocks:
            beyond = (golden[actual == clamp.limit].astype(float) - clamp.limit) * clamp.sign
            opposite = (other_limit - golden[actual == other_limit].astype(float)) * clamp.sign
            beyond, opposite = beyond[beyond > 0], opposite[opposite > 0]
            at_limits = beyond.size, beyond.sum(), squares(beyond), opposite.size, squares(opposite)
            totals += *at_limits, squares(actual - golden), actual.size
        return totals

    count, total, squared, others, squared_others, whole, elements = np.sum(scan(sums), 0)
    if not squared * count > 1.05 * total**2:
        return None
    count += others * np.isclose(clamp.limit, -other_limit)
    share = (squared + squared_others) / whole
    is_crowd = count >= thresholds.CROWD + 0.01 * elements * is_coarse and (clamp.lost > 0.1 or share > 0.15)
    mark = "plateau" if is_crowd or (share > 0.8 and not is_coarse) else ""
    return ErrorForm("saturation", clamp.describe(count, elements), share, clamp.lost, mark, detail=0.05)
