"""A new factor or constant behind a fault: a norm or a mean that moves further than the inputs' do."""

from collections.abc import Callable

import numpy as np

from msacc_nb.diagnosis.pattern import Pattern, near_one, signed
from msacc_nb.diagnosis.probes import evenness
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.traits import is_product, traits_of, weighted_axis

NEW = 2.0
"""The excess of a structure that starts behind a fault."""

LEAST_JUMP = 0.055  # attention and normalisation move a norm by a few per cent on their own
_EVEN = 2.5  # scatters between the lanes' middle and what they could inherit
_SURE = 13.0  # the same in standard errors; the few heads of an attention can agree by chance up to this

AcrossLanes = Callable[[evenness.Probe], list[evenness.Agreement]]
"""Runs a probe on the row's values. Its answer is empty if they cannot be read."""


class Jumps:
    """`before` is the inputs' relative error."""

    def __init__(self, signals: Signals, row: int, inputs: list[int], before: float, across_lanes: AcrossLanes) -> None:
        self._signals, self._row, self._inputs, self._before = signals, row, inputs, before
        self._across_lanes = across_lanes
        self._traits = traits_of(signals, row)
        self._is_curved = not self._traits.isdisjoint({"singular", "exponential"})
        is_multiplying = "multiplying" in self._traits or not signals.text("op_type")[row]
        has_weights = weighted_axis(signals, row, inputs) is not None
        self._reach = 2 if is_multiplying and not has_weights else 1.2
        # Error moves attention's heads far and all one way, but seldom by the same amount.
        self._may_attend = is_product(signals, row) and not has_weights
        # A wrong constant pushes every element one way, so the next op's norm and mean feel all of it.
        self._is_shifted = any(abs(signals.shift[parent]) > 0.7 * signals.error[parent] for parent in inputs)

    def factor(self) -> Pattern | None:
        """Unrelated error hardly moves a tensor's norm."""
        signals, row = self._signals, self._row
        jumps = [
            self._beyond_inputs(np.log(ratios[row]), ratios) for ratios in (signals.norm_ratio, signals.spread_ratio)
        ]
        jump = min(jumps, key=abs) if jumps[0] * jumps[1] > 0 else 0.0
        if not self._is_measurable(abs(np.expm1(jump))):
            return None
        before = self._before * (3 if self._is_shifted else 1)
        needed = max((0.35 if jump > 0 else 0.7) * before, 0.3 * signals.error[row])
        is_plain = abs(jump) > needed and self._accounts_for_growth(abs(np.expm1(jump)), before)
        axes = self._across_lanes(evenness.factors)
        margins = [np.divide(abs(self._beyond_inputs(axis.middle, signals.norm_ratio)), axis.scatter) for axis in axes]
        is_even = self._is_clear(axes, margins) and not self._is_shifted
        if not (is_even or (is_plain and min(margins, default=np.inf) > (2.2 if self._may_attend else 1))):
            return None
        evidence = f"actual ≈ {near_one(signals.norm_ratio[row])} × golden in norm, which no input's error explains"
        return Pattern("scale", evidence, 0.6, NEW)

    def constant(self) -> Pattern | None:
        signals, row = self._signals, self._row
        if _floor_moved(signals, row) and not any(_floor_moved(signals, parent) for parent in self._inputs):
            offset = signals["actual_min"][row]
        elif self._mean_jumped():
            offset = signals["mean_error"][row]
        else:
            return None
        return Pattern("offset", f"actual ≈ golden {signed(offset)}, which no input's error explains", 0.6, NEW)

    def _mean_jumped(self) -> bool:
        """Further than the inputs' means, and than a change of scale would take it."""
        signals, row, inputs = self._signals, self._row, self._inputs
        moved = signals["mean_error"][row] - (signals.spread_ratio[row] - 1) * signals["golden_mean"][row]
        size = min(abs(moved), abs(signals["mean_error"][row])) / signals.rms[row]
        inherited = np.abs(signals.shift[inputs]).max()
        if signals["elements"][inputs[0]] == signals["elements"][row] and len(inputs) > 1:
            inherited = max(inherited, np.abs(signals["mean_error"][inputs[:2]]).sum() / signals.rms[row])
        is_adrift = self._is_shifted or (self._may_attend and self._before > 0.4)
        if is_adrift or not (size > 2 * inherited and self._is_measurable(size)):
            return False
        is_plain = size > max(0.55 * self._before, 0.5 * signals.error[row])
        is_plain = is_plain and self._accounts_for_growth(size, self._before)
        axes = self._across_lanes(evenness.shifts)
        margins = [np.divide(abs(axis.middle), axis.scatter) for axis in axes]
        is_plain = is_plain and (not self._may_attend or min(margins, default=np.inf) > 1)
        return self._is_clear(axes, margins) or (is_plain and _standard_errors(axes, margins) > _SURE)

    def _beyond_inputs(self, log_ratio: float, ratios: np.ndarray) -> float:
        theirs = self._reach * np.log(ratios[self._inputs])
        return float(log_ratio - np.clip(log_ratio, min(theirs.min(), 0), max(theirs.max(), 0)))

    def _is_measurable(self, size: float) -> bool:
        signals, row = self._signals, self._row
        return bool(signals["elements"][row] >= 64 and size > max(8 * signals.noise[row], LEAST_JUMP))

    def _accounts_for_growth(self, size: float, before: float) -> bool:
        """Whether the error left without this part is about what the inputs had."""
        return bool(before < 0.4 and self._signals.error[self._row] < np.hypot(1.1 * size, 1.6 * before))

    def _is_clear(self, axes: list[evenness.Agreement], margins: list[float]) -> bool:
        """So even that it counts however large the inherited error is."""
        return not self._is_curved and min(margins, default=0) > _EVEN and _standard_errors(axes, margins) > _SURE


def _standard_errors(axes: list[evenness.Agreement], margins: list[float]) -> float:
    return float(min((margin * axis.lanes**0.5 for axis, margin in zip(axes, margins, strict=True)), default=np.inf))


def _floor_moved(signals: Signals, row: int) -> bool:
    """A rectifier's least value is 0, whatever its input."""
    spread = signals["golden_std"][row]
    is_rectified = 0 <= signals["golden_min"][row] < 1e-4 * spread and signals["golden_mean"][row] < spread
    return bool(is_rectified and signals["elements"][row] >= 64 and abs(signals["actual_min"][row]) > 0.02 * spread)
