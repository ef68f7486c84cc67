"""The structures that the comparison pass's own figures show. Nothing here reads a file."""

from typing import NamedTuple

import numpy as np

from msacc_nb.diagnosis.allowance import Allowance
from msacc_nb.diagnosis.pattern import Pattern, explains, near_one, percent, signed
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.traits import traits_of
from msacc_nb.tables import Cause

CERTAIN = 1e6
"""The excess of something that rounding never does."""

_SIGNIFICANT = 3.5
_PURE = 0.97
_MANY = 100
_FEW_CODES = 32
_ENDS = (("max", 1), ("min", -1))


def nonfinite(signals: Signals, row: int) -> Pattern | None:
    if not signals.broken[row]:
        return None
    nans, infs = (signals[f"actual_{name}"][row] - signals[f"golden_{name}"][row] for name in ("nan", "inf"))
    counts = [f"{count:,.0f} {name}" for count, name in ((nans, "NaN"), (infs, "inf")) if count > 0]
    first = signals["first_nonfinite"][row]
    where = "" if np.isnan(first) else f", the first at index {first:.0f}"
    if not counts:
        count = np.fmax(signals["nonfinite_mismatches"][row], 1)
        return Pattern("unknown", f"{count:,.0f} NaN or infinite values do not match the golden's{where}", 1, CERTAIN)
    evidence = f"{' and '.join(counts)} that the golden lacks{where}"
    return Pattern("overflow", evidence, 1, CERTAIN, "overflow")


class Clamp(NamedTuple):
    limit: float
    reach: float
    """How far the golden goes."""
    sign: int
    lost: float
    """The distance between them, as a share of the larger."""


def clamp_of(signals: Signals, row: int) -> Clamp | None:
    """The side on which the actual's range falls furthest short of the golden's, if elements sit there."""
    if not signals["clipped"][row] > 0 or signals.integer[row]:
        return None
    sides = [(signals[f"actual_{end}"][row], signals[f"golden_{end}"][row], sign) for end, sign in _ENDS]
    limit, reach, sign = max(sides, key=lambda side: (side[1] - side[0]) * side[2])
    lost = (reach - limit) * sign / max(abs(reach), abs(limit), signals["golden_std"][row])
    is_past_rounding = lost > 2 * signals.epsilon[row] and sides[0][0] > sides[1][0]
    return Clamp(limit, reach, sign, lost) if is_past_rounding or abs(limit) >= signals.largest[row] else None


def describe_clamp(signals: Signals, row: int, clamp: Clamp, count: float) -> str:
    named = f", the limit of {signals.text('dtype')[row]}," if abs(clamp.limit) >= signals.largest[row] else ""
    values = f"{count:,.0f} of {signals['elements'][row]:,.0f} values"
    return f"{values} stop at {clamp.limit:.5g}{named} while the golden reaches {clamp.reach:.5g}"


def saturation(signals: Signals, row: int, allowance: Allowance) -> Pattern | None:
    """At the type's limit it is certain. Elsewhere this is a hint, which the values must confirm."""
    clamp, count = clamp_of(signals, row), signals["clipped"][row]
    if not (clamp and clamp.lost > 4 * allowance.rounding):
        return None
    evidence = describe_clamp(signals, row, clamp, count)
    if abs(clamp.limit) >= signals.largest[row]:
        excess = max(clamp.lost / (_SIGNIFICANT * allowance.rounding), 2)
        return Pattern("saturation", evidence, 1.5, excess, "saturation")
    is_worst_element = abs(clamp.reach - clamp.limit) >= 0.9 * signals["max_abs_error"][row]
    return Pattern("saturation", evidence, 0.5) if is_worst_element and count >= 2 else None


def affine(signals: Signals, row: int, allowance: Allowance, inherited: tuple[float, float]) -> list[Pattern]:
    """A wrong factor and a wrong constant. `inherited` is how much of each the inputs explain."""
    error, count = signals.error[row], signals["elements"][row]
    if not 0 < error < np.inf or signals.masked[row]:
        return []
    gain, shift = signals.gain[row], signals.shift[row]
    # Noise lines up with the golden by chance, the more so when a few large values carry the tensor.
    chances = (np.nan_to_num(2 * signals.magnitude[row] / signals.rms[row], nan=np.inf), 4)
    formulas = (f"{near_one(gain)} × golden", f"golden {signed(signals['mean_error'][row])}")
    # A long sum in 16 bits drops its small addends, and so comes out a little short.
    loses_addends = 0.9 < gain < 1 and signals.epsilon[row] > 1e-4 and "summing" in traits_of(signals, row)
    patterns = []
    for kind, size, formula, chance, before in zip(
        ("scale", "offset"), (gain - 1, shift), formulas, chances, inherited, strict=True
    ):
        share = min((size / error) ** 2, 1)
        if share < 0.2 or (kind == "scale" and abs(gain) < 0.9 and abs(signals["cosine"][row]) < 0.9):
            continue
        chance = np.clip(chance / np.sqrt(count), 0.15, 1)
        is_thin = (count < _MANY and chance > 0.7) or loses_addends
        stray = max(error * np.sqrt(1 - share), allowance.amplified if is_thin else allowance.upstream)
        luck = chance * stray
        luck += min(stray, 1) ** 2 * (kind == "offset" or gain < 1)  # noise shrinks a normalised tensor's fit
        luck += allowance.rounding + allowance.floor * (count < 16)
        excess = abs(size) / (_SIGNIFICANT * (luck + before))
        # An exact line outranks whatever else fits, such as the plateau that a shrunken maximum leaves.
        patterns.append(Pattern(kind, f"actual ≈ {formula}, {explains(share)}", share + 0.15 * (share > _PURE), excess))
    return patterns or _line(signals, row)


def _line(signals: Signals, row: int) -> list[Pattern]:
    """A factor and a constant together."""
    left = signals["actual_std"][row] ** 2 * (1 - signals["correlation"][row] ** 2)
    share = 1 - left / signals["rmse"][row] ** 2
    if not (share > 0.9 and abs(signals["correlation"][row]) > 0.9 and signals["elements"][row] > 2):
        return []
    formula = f"{near_one(signals['fit_scale'][row])} × golden {signed(signals['fit_offset'][row])}"
    return [Pattern("scale", f"actual ≈ {formula}, {explains(share)}", share)]


def constant(signals: Signals, row: int) -> Pattern | None:
    """The op wrote one value, or nothing."""
    value = signals["actual_min"][row]
    is_blank = value == 0 or signals["golden_min"][row] < signals["golden_max"][row]
    if not (value == signals["actual_max"][row] and is_blank and signals.error[row] > 0.3):
        return None
    evidence = f"all {signals['elements'][row]:,.0f} values are {value + 0:.5g}"
    evidence += f", while the golden spans {signals['golden_min'][row]:.3g} to {signals['golden_max'][row]:.3g}"
    return Pattern("unknown", evidence, 1.3)


def underflow(signals: Signals, row: int) -> Pattern | None:
    count, elements = signals["underflowed"][row], signals["elements"][row]
    if not (count > 0.3 * elements and signals["max_abs_error"][row] < 1e-6):
        return None
    return Pattern("precision", f"{percent(count / elements)} of the values underflow to 0 in this dtype", 1.4)


def few_codes(signals: Signals, row: int, allowance: Allowance) -> Pattern | None:
    """A quantiser calibrated on an outlier spends its codes on values that never occur."""
    codes = (signals["golden_max"][row] - signals["golden_min"][row]) / abs(signals["quant_scale"][row]) + 1
    if not (signals.quantised[row] and codes < _FEW_CODES and signals["elements"][row] > 4 * codes):
        return None
    evidence = f"the quantisation step of {abs(signals['quant_scale'][row]):.3g} leaves only {codes:.0f} codes in use"
    return Pattern("precision", evidence, 1, signals.error[row] / (2.5 * allowance.plain))


def looks_quantised(signals: Signals, row: int) -> Pattern | None:
    """Integers that follow a float golden along a line."""
    slope = signals["fit_scale"][row]
    is_line = abs(signals["correlation"][row]) > 0.98 and signals["elements"][row] > 2 and signals.error[row] > 0.05
    if signals.exact[row] or not (signals.integer[row] and is_line):
        return None
    offset = round(signals["fit_offset"][row], 1) + 0
    return Pattern("scale", Cause.LOOKS_QUANTISED.given(scale=1 / slope, offset=offset), 1)
