"""The structures that the comparison pass's own figures show. Nothing here reads a file."""

import numpy as np

from msacc_nb.analysis.diagnosis.allowance import Allowance
from msacc_nb.analysis.diagnosis.pattern import Pattern, explains, near_one, percent
from msacc_nb.analysis.diagnosis.signals import Signals

CERTAIN = 1e6
"""The excess of something that rounding never does."""

_SIGNIFICANT = 3.5
_PURE = 0.97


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


def saturation(signals: Signals, row: int, allowance: Allowance) -> Pattern | None:
    """Elements pile up at the actual's extreme, and the golden goes on beyond it."""
    clipped = signals["clipped"][row]
    low, high = signals["actual_min"][row], signals["actual_max"][row]
    if not clipped > 0 or signals.integer[row]:
        return None
    sides = [(high, signals["golden_max"][row], 1), (low, signals["golden_min"][row], -1)]
    limit, reach, sign = max(sides, key=lambda side: (side[1] - side[0]) * side[2])
    lost = (reach - limit) * sign / max(abs(reach), abs(limit), high - low if limit == 0 else 0)
    at_type_limit = abs(limit) >= signals.largest[row]
    if not (lost > 4 * allowance.rounding and (at_type_limit or (high > low and clipped >= 2))):
        return None
    evidence = f"{clipped:,.0f} of {signals['elements'][row]:,.0f} values stop at {limit:.5g}"
    evidence += f", the limit of {signals.text('dtype')[row]}," * bool(at_type_limit)
    evidence += f" while the golden reaches {reach:.5g}"
    if at_type_limit:
        return Pattern("saturation", evidence, 1, max(lost / (_SIGNIFICANT * allowance.rounding), 2), "saturation")
    # Any tensor has one element at each extreme, and a coarse type a few: only a crowd far from the golden counts.
    crowd = clipped >= 6 and lost > 4 * np.nan_to_num(signals.epsilon[row]) and not signals.quantised[row]
    excess = lost / (_SIGNIFICANT * (allowance.plain + allowance.rounding)) if crowd else 0
    is_worst_element = (reach - limit) * sign >= 0.9 * signals["max_abs_error"][row]
    if not is_worst_element:
        return None
    is_clear = crowd and lost > 0.1
    return Pattern("saturation", evidence, 0.95 if crowd else 0.5, excess, "saturation" if is_clear else "")


def affine(signals: Signals, row: int, allowance: Allowance, inherited: tuple[float, float]) -> list[Pattern]:
    """A wrong factor and a wrong constant. `inherited` is how much of each the inputs have."""
    error, count = signals.error[row], signals["elements"][row]
    if not 0 < error < np.inf:
        return []
    gain, shift = signals.gain[row], signals.shift[row]
    # Noise lines up with the golden by chance, the more so when a few large values carry the tensor.
    chance = np.clip(np.nan_to_num(2 * signals.magnitude[row] / signals.rms[row] / np.sqrt(count), nan=1), 0.2, 1)
    luck = chance * allowance.amplified + allowance.rounding + min(allowance.amplified, 1) ** 2
    if count < 16:
        luck += allowance.floor
    patterns = []
    formulas = (f"{near_one(gain)} × golden", f"golden {_signed(signals['mean_error'][row])}")
    for kind, size, formula, before in zip(("scale", "offset"), (gain - 1, shift), formulas, inherited, strict=True):
        share = min((size / error) ** 2, 1)
        if share > 0.2 and not (kind == "scale" and abs(gain) < 0.9 and abs(signals["cosine"][row]) < 0.9):
            excess = abs(size) / (_SIGNIFICANT * (luck + before))
            is_pure = share > _PURE and chance < 0.5
            evidence = f"actual ≈ {formula}, {explains(share)}"
            patterns.append(Pattern(kind, evidence, share, excess, kind if is_pure else ""))
    return patterns or _line(signals, row)


def _line(signals: Signals, row: int) -> list[Pattern]:
    """A factor and a constant together."""
    left = signals["actual_std"][row] ** 2 * (1 - signals["correlation"][row] ** 2)
    share = 1 - left / signals["rmse"][row] ** 2
    if not (share > 0.9 and abs(signals["correlation"][row]) > 0.9 and signals["elements"][row] > 2):
        return []
    formula = f"{near_one(signals['fit_scale'][row])} × golden {_signed(signals['fit_offset'][row])}"
    return [Pattern("scale", f"actual ≈ {formula}, {explains(share)}", share)]


def _signed(value: float) -> str:
    return f"{'−' if value < 0 else '+'} {abs(value):.3g}"


def constant(signals: Signals, row: int) -> Pattern | None:
    """The op wrote one value, or nothing."""
    value = signals["actual_min"][row]
    is_blank = value == 0 or signals["golden_min"][row] < signals["golden_max"][row]
    if not (value == signals["actual_max"][row] and is_blank and signals.error[row] > 0.3):
        return None
    evidence = f"all {signals['elements'][row]:,.0f} values are {value:.5g}"
    evidence += f", while the golden spans {signals['golden_min'][row]:.3g} to {signals['golden_max'][row]:.3g}"
    return Pattern("unknown", evidence, 1)


def underflow(signals: Signals, row: int) -> Pattern | None:
    count, elements = signals["underflowed"][row], signals["elements"][row]
    if not (count > 0.3 * elements and signals["max_abs_error"][row] < 1e-6):
        return None
    return Pattern("precision", f"{percent(count / elements)} of the values underflow to 0 in this dtype", 1)


def looks_quantised(signals: Signals, row: int) -> Pattern | None:
    """Integers that follow a float golden along a line."""
    slope = signals["fit_scale"][row]
    is_line = abs(signals["correlation"][row]) > 0.98 and signals["elements"][row] > 2 and signals.error[row] > 0.05
    if signals.exact[row] or not (signals.integer[row] and is_line):
        return None
    fitted = f"scale {1 / slope:.4g} and offset {round(signals['fit_offset'][row], 1) + 0:.4g}"
    evidence = f"looks quantised, with {fitted}: golden ≈ (actual − offset) × scale. Pass quant= to compare it"
    return Pattern("scale", evidence, 1)
