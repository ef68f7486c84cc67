"""How much error a healthy op may show, given its inputs' error and its dtype."""

from typing import NamedTuple

import numpy as np

from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.traits import is_gradient, traits_of

GROWTH = 5.0
"""Error with no structure is a fault once it is this many times what inputs and rounding explain."""

# Accelerators multiply float32 in 11-bit formats by default, so formless error of that size is no fault in any type.
_HALF_PRECISION = 6e-4
FLOAT32_KERNEL = 2e-5  # what a different order of summing, or a fast exp, leaves in float32
_FLOAT64_KERNEL = 1e-7
_ACROSS_GAP = 1.5
_STATISTICS_SLACK = 4.0  # a summary's error is a lower bound, and an input's can be near 0 by chance
_MOST_CANCELLED = 4.0  # weights set a product's size, so a small result is seldom a sign of cancellation
_NEAREST = 3


class Allowance(NamedTuple):
    """Relative errors, on the scale of `rel_l2_error`."""

    upstream: float
    """The worst input's error."""
    amplified: float
    """What cancellation or an exponential could make of it."""
    rounding: float
    """What rounding explains of an error that has structure."""
    floor: float
    """What rounding explains of one that has none."""

    @property
    def plain(self) -> float:
        return self.upstream + self.rounding

    @property
    def generous(self) -> float:
        return self.amplified + self.floor


class Allowances:
    def __init__(self, signals: Signals, lineage: Lineage) -> None:
        self._signals, self._lineage = signals, lineage
        self.upstream = lineage.worst(signals.carried)
        kernel = np.where(signals.epsilon < 1e-10, _FLOAT64_KERNEL, FLOAT32_KERNEL)
        self.rounding = np.maximum(signals.noise, np.where(signals.quantised, FLOAT32_KERNEL, kernel))
        self.rounding = np.hypot(self.rounding, lineage.hidden_noise)
        self.floor = np.maximum(1.5 * self.rounding, _HALF_PRECISION)
        self.floor[signals.summarised] *= _STATISTICS_SLACK
        self._worst_in_place = np.zeros(signals.size)
        np.maximum.at(self._worst_in_place, signals.place, signals.error)

    def of(self, row: int, parents: list[int]) -> Allowance:
        """What these parents explain. They may be fewer than the row has."""
        signals, lineage = self._signals, self._lineage
        traits = traits_of(signals, row) if signals.is_output[row] else frozenset()
        upstream = max((float(signals.carried[parent]) for parent in parents), default=0.0)
        amplified = upstream
        for position, parent in enumerate(parents):
            if signals.differs[parent] or signals.summarised[parent]:  # equal summaries may hide rounding
                is_near = not lineage.guessed[row] or position < _NEAREST
                if is_near or signals["elements"][parent] == signals["elements"][row]:
                    amplified = max(amplified, self._amplified(row, parent, traits))
        if lineage.bridged[row] or lineage.guessed[row]:
            amplified *= _ACROSS_GAP
        if signals["elements"][row] < 16:  # too few elements for luck to average out
            amplified *= 2
        floor = self.floor[row]
        if self._is_strict_float32(row, upstream, traits) and parents:
            floor = self.rounding[row]
        return Allowance(upstream, float(amplified), float(self.rounding[row]), float(floor))

    def _amplified(self, row: int, parent: int, traits: frozenset[str]) -> float:
        signals = self._signals
        error, absolute = signals.error[parent], signals["rmse"][parent]
        if signals.summarised[parent] or np.isnan(absolute):
            error = _STATISTICS_SLACK * error + signals.noise[parent] if signals.summarised[parent] else error
            absolute = error * signals.rms[parent]
        if signals.exact[parent]:
            return 2 * error
        if is_gradient(signals, row) and not is_gradient(signals, parent) and "exponential" not in traits:
            return max(error, np.sqrt(error))  # a forward value multiplies or gates a gradient, and is not added to it
        # Normalising removes the input's mean, and subtracting leaves the absolute error on a smaller result.
        carry = (
            absolute / signals.rms[row] if signals.rms[row] else absolute / signals["rmse"][row] * signals.error[row]
        )
        is_weighted = "accumulating" in traits and not (signals.summarised[parent] and "matrix" not in traits)
        ways = [error, min(carry, _MOST_CANCELLED * error) if is_weighted else carry]
        if signals["golden_std"][parent] > 0:
            ways.append(absolute / signals["golden_std"][parent])
        if "summing" in traits:
            ways.append(carry * np.sqrt(signals["elements"][parent] / signals["elements"][row]))
        if "exponential" in traits or (signals.magnitude[row] <= 1 and not signals.text("op_type")[row]):
            ways.append(absolute)
        may_be_gated = is_gradient(signals, row) and not signals.is_output[row] and self._lineage.guessed[row]
        if "stepped" in traits or may_be_gated:
            ways.append(np.sqrt(error))
        if "singular" in traits:
            nearest_zero = max(signals["golden_min"][parent], -signals["golden_max"][parent])
            worst = signals["max_rel_error"][parent]
            ways.append(min(worst, absolute / nearest_zero) if nearest_zero > 0 else worst)
        return max(way for way in ways if not np.isnan(way))

    def _is_strict_float32(self, row: int, upstream: float, traits: frozenset[str]) -> bool:
        """An op that multiplies no matrices and is known to have exact inputs, unless far worse error is about."""
        signals, lineage = self._signals, self._lineage
        return bool(
            self.rounding[row] <= FLOAT32_KERNEL
            and upstream <= FLOAT32_KERNEL
            and not (lineage.guessed[row] or lineage.bridged[row] or signals.summarised[row])
            and signals.text("op_type")[row]
            and traits.isdisjoint({"accumulating", "cast", "fused", "exponential", "summing"})
            and signals.error[row] * 30 > self._worst_in_place[signals.place[row]]
        )
