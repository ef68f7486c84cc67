"""The forms that the measuring pass's own figures show. Nothing here reads a file."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from msacc_nb.diagnosis.forms.form import ErrorForm, explains, near_one, percent, signed
from msacc_nb.diagnosis.signals import AGAINST_ZERO, Signals
from msacc_nb.tables import Cause

_FEW_CODES = 32


def from_figures(signals: Signals, row: int) -> list[ErrorForm]:
    if found := _nonfinite(signals, row) or _looks_quantised(signals, row):
        return [found]
    probes = (_at_limit, _underflow, _few_codes, _constant)
    return [form for form in (*(probe(signals, row) for probe in probes), *_lines(signals, row)) if form]


def _nonfinite(signals: Signals, row: int) -> ErrorForm | None:
    if not signals.broken[row]:
        return None
    nans, infs = (signals[f"actual_{name}"][row] - signals[f"golden_{name}"][row] for name in ("nan", "inf"))
    counts = [f"{count:,.0f} {name}" for count, name in ((nans, "NaN"), (infs, "inf")) if count > 0]
    first = signals["first_nonfinite"][row]
    where = "" if np.isnan(first) else f", the first at index {first:.0f}"
    if counts:
        return ErrorForm("overflow", f"{' and '.join(counts)} that the golden lacks{where}", 1)
    count = np.fmax(signals["nonfinite_mismatches"][row], 1)
    return ErrorForm("unknown", f"{count:,.0f} NaN, infinite or clamped values do not match the golden's{where}", 1)


class Clamp(NamedTuple):
    limit: float
    reach: float
    """How far the golden goes."""
    sign: int
    lost: float
    """The distance between them, as a share of the larger."""

    def describe(self, count: float, elements: float, note: str = "") -> str:
        values = f"{count:,.0f} of {elements:,.0f} values"
        return f"{values} stop at {self.limit:.5g}{note} while the golden reaches {self.reach:.5g}"


def clamp_between(actual: tuple[float, float], golden: tuple[float, float]) -> Clamp:
    """The end at which the actual's range, (most, least), falls furthest short of the golden's."""
    limit, reach, sign = max(zip(actual, golden, (1, -1), strict=True), key=lambda end: (end[1] - end[0]) * end[2])
    span = max(abs(reach), abs(limit), (golden[0] - golden[1]) / 8)
    return Clamp(limit, reach, sign, float(np.divide((reach - limit) * sign, span)))


def clamp_of(signals: Signals, row: int) -> Clamp | None:
    """None unless elements sit at that end."""
    if not signals["clipped"][row] > 0 or signals.integer[row]:
        return None
    actual, golden = ((signals[f"{side}_max"][row], signals[f"{side}_min"][row]) for side in ("actual", "golden"))
    return clamp_between(actual, golden) if actual[0] > actual[1] else None


def _at_limit(signals: Signals, row: int) -> ErrorForm | None:
    clamp = clamp_of(signals, row)
    if not (clamp and abs(clamp.limit) >= signals.largest[row] and clamp.lost > signals.epsilon[row]):
        return None
    note = f", the limit of {signals.text('dtype')[row]},"
    evidence = clamp.describe(signals["clipped"][row], signals["elements"][row], note)
    return ErrorForm("saturation", evidence, 1, clamp.lost, "limit", detail=0.5)


def _lines(signals: Signals, row: int) -> Iterator[ErrorForm]:
    """A wrong factor, a wrong constant, or both."""
    error, gain = signals.error[row], signals.gain[row]
    if not 0 < error < AGAINST_ZERO or signals.masked[row]:
        return
    # Unrelated values fit a factor of 0, which says nothing.
    if abs(gain) > 0.9 or abs(signals["cosine"][row]) > 0.9:
        yield line("scale", f"{near_one(gain)} × golden", ((gain - 1) / error) ** 2, abs(gain - 1))
    shift = signals.shift[row]
    yield line("offset", f"golden {signed(signals['mean_error'][row])}", (shift / error) ** 2, abs(shift))
    left = signals["actual_std"][row] ** 2 * (1 - signals["correlation"][row] ** 2)
    share = 1 - left / signals["rmse"][row] ** 2
    if share > 0.9 and abs(signals["correlation"][row]) > 0.9 and signals["elements"][row] > 2:
        formula = f"{near_one(signals['fit_scale'][row])} × golden {signed(signals['fit_offset'][row])}"
        yield line("scale", formula, share)._replace(detail=-0.2)


def line(kind: str, formula: str, share: float, size: float = 0.0) -> ErrorForm:
    """An exact line outranks whatever else fits, such as the plateau that a shrunken maximum leaves."""
    share = min(share, 1)
    return ErrorForm(kind, f"actual ≈ {formula}, {explains(share)}", share, size, detail=0.15 * (share > 0.97))


def _constant(signals: Signals, row: int) -> ErrorForm | None:
    """One side holds one value, or nothing."""
    least, most, low, high = (signals[f"{s}_{end}"][row] + 0 for s in ("actual", "golden") for end in ("min", "max"))
    if signals.error[row] == AGAINST_ZERO:
        return ErrorForm("unknown", f"the golden is all zero, while the actual spans {least:.3g} to {most:.3g}", 1)
    if not (least == most and (most == 0 or low < high) and signals.error[row] > 0.3):
        return None
    evidence = f"all {signals['elements'][row]:,.0f} values are {most:.5g}"
    return ErrorForm("unknown", f"{evidence}, while the golden spans {low:.3g} to {high:.3g}", 1, detail=0.3)


def _underflow(signals: Signals, row: int) -> ErrorForm | None:
    share = signals["underflowed"][row] / signals["elements"][row]
    if not (share > 0.3 and signals["max_abs_error"][row] < 1e-6):
        return None
    return ErrorForm("precision", f"{percent(share)} of the values underflow to 0 in this dtype", 1, detail=0.4)


def _few_codes(signals: Signals, row: int) -> ErrorForm | None:
    """A quantiser calibrated on an outlier spends its codes on values that never occur."""
    codes = (signals["golden_max"][row] - signals["golden_min"][row]) / signals.step[row] + 1
    if not (codes < _FEW_CODES and signals["elements"][row] > 4 * codes):
        return None
    evidence = f"the quantisation step of {signals.step[row]:.3g} leaves only {codes:.0f} codes in use"
    return ErrorForm("precision", evidence, 1, signals.error[row], "grid")


def _looks_quantised(signals: Signals, row: int) -> ErrorForm | None:
    """Integers that follow a float golden along a line. Two values, as a mask has, always do."""
    is_line = abs(signals["correlation"][row]) > 0.98 and signals["elements"][row] > 2 and signals.error[row] > 0.05
    if signals.exact[row] or not (signals.integer[row] and is_line):
        return None
    if signals["actual_max"][row] - signals["actual_min"][row] < 2:
        return None
    scale, offset = 1 / signals["fit_scale"][row], round(signals["fit_offset"][row], 1) + 0
    return ErrorForm("scale", Cause.LOOKS_QUANTISED.given(scale=scale, offset=offset), 1)
