"""Values that lie on a coarser grid than their dtype's."""

import numpy as np

from msacc_nb.diagnosis.allowance import Allowance
from msacc_nb.diagnosis.pattern import Pattern, explains

_LOOKED_AT = 8192
_MOST_STEPS = 300
_FORMATS = {10: "float16", 7: "bfloat16", 3: "float8_e4m3fn", 2: "float8_e5m2"}


def mantissa_bits(values: np.ndarray) -> int:
    """The most that any of them uses, up to float32's 23.

    >>> mantissa_bits(np.array([1.0, 1.25]))
    2
    """
    used = int(np.bitwise_or.reduce(values.astype(np.float32).view(np.uint32), axis=None)) | 1 << 23
    return 24 - (used & -used).bit_length()


def thinned(values: np.ndarray) -> np.ndarray:
    return values.ravel()[:: values.size // _LOOKED_AT | 1]


def short_mantissa(actual: np.ndarray, golden: np.ndarray, epsilon: float, allowance: Allowance) -> Pattern | None:
    actual, golden = thinned(actual), thinned(golden)
    bits = mantissa_bits(actual)
    if 2.0**-bits < 3 * epsilon or mantissa_bits(golden) < bits + 2 or len(np.unique(actual[:512])) < 4:
        return None
    fraction, exponent = np.frexp(golden)
    rounded = np.ldexp(np.round(fraction * 2.0 ** (bits + 1)), exponent - bits - 1)
    size, share = _explained(rounded, actual, golden)
    if (
        size < 2 * allowance.rounding + allowance.amplified / 2 or share < 0.15
    ):  # truncation leaves four times rounding's squared error
        return None
    like = f", as in {_FORMATS[bits]}" if bits in _FORMATS else ""
    evidence = f"the values keep only {bits} mantissa bits{like}, which alone costs {size:.2g} (relative)"
    return Pattern("precision", evidence, share + 0.02, size / (2 * allowance.plain), "grid")


def even_step(levels: np.ndarray, epsilon: float) -> float:
    """The widest step, of at most `_MOST_STEPS`, that all of these sorted distinct values lie on; or 0."""
    if not 2 <= len(levels) <= _MOST_STEPS + 1:
        return 0.0
    steps = (levels[-1] - levels[0]) / np.arange(len(levels) - 1, _MOST_STEPS + 1)
    slack = max(epsilon, 1e-6) * np.abs(levels).max()
    positions = (levels - levels[0]) / steps[:, None]
    misfit = np.abs(positions - np.round(positions)).max(axis=1) * steps
    fitting = steps[(misfit <= slack) & (steps > 3 * slack)]
    return float(fitting[0]) if len(fitting) else 0.0


def even_steps(
    actual: np.ndarray, golden: np.ndarray, extremes: tuple[float, float], epsilon: float, allowance: Allowance
) -> Pattern | None:
    """`extremes` are the whole actual tensor's, which the sample may lack."""
    seen = np.unique(thinned(actual))
    if len(seen) > _MOST_STEPS or len(np.unique(thinned(golden))) < 2 * len(seen) + 4:
        return None
    levels = np.unique(np.append(seen, extremes).astype(float))
    step = even_step(levels, epsilon)
    if not step:
        return None
    size, share = _explained(np.round((golden - levels[0]) / step) * step + levels[0], actual, golden)
    is_clear = len(levels) >= 6 and actual.size > 4 * len(levels)
    if size < 2 * allowance.rounding or share < (0 if is_clear else 0.2):
        return None
    evidence = f"the values take only {len(levels)} levels, in steps of {step:.3g}, {explains(share)}"
    # The difference of two large, rounded values lies on their grid, whose step is a power of two.
    may_be_difference = abs(np.log2(step) - round(np.log2(step))) < 0.01
    if may_be_difference and size < 1.5 * allowance.amplified:
        return None
    is_whole_error = is_clear and share > 0.8 and not may_be_difference
    excess = size / ((1 if is_whole_error else 1.5) * allowance.plain)
    return Pattern("precision", evidence, share + 0.04, excess, "grid" if is_clear else "")


def _explained(rounded: np.ndarray, actual: np.ndarray, golden: np.ndarray) -> tuple[float, float]:
    """The relative error of rounding the golden so, and its share of the real squared error."""
    cost, whole, real = (np.square(part, dtype=float).sum() for part in (rounded - golden, golden, actual - golden))
    return float(np.sqrt(cost / whole)), float(min(cost / real, real / cost)) if cost and real else 0.0
