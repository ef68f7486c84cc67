"""In training, each step's error passes into the next one's weights."""

from functools import cached_property

import numpy as np
import pandas as pd

from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.forms.form import squares
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.roles import is_gradient, traits_of_type, weight_name
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.size.growth import Growth
from msacc_nb.diagnosis.size.scoring import Score
from msacc_nb.diagnosis.values import RowValues
from msacc_nb.tables import group_codes, is_among

_SAMPLED = 4096
_TYPICAL_OF = 16


class Updates:
    """Weighs a weight's error against how far the optimiser has moved the golden's."""

    def __init__(self, signals: Signals, lineage: Lineage, growth: Growth, values: RowValues) -> None:
        self._signals, self._lineage, self._growth, self._values = signals, lineage, growth, values
        self._first_step = np.fmin.reduce(signals["step"], initial=np.inf)
        self._by_place: dict[int, tuple[float, float]] = {}

    def score(self, row: int) -> Score | None:
        """None unless the row is a weight that an update has changed, and is no worse than a healthy one leaves it."""
        signals = self._signals
        if not self.is_trained(row) or signals.broken[row]:
            return None
        before = self._before[row]
        share, typical = self._step_before(row)
        moved = self._movement(row)
        if moved > signals.rms[row] / 2 and not weight_name(signals, row):  # it is another batch of data
            return None
        if np.isnan(moved):  # with no values, all that is known is that the update may be off
            excess = signals.level[row] / share if self._trains else np.inf
        else:
            # A gradient that is only rounding leaves the golden still, while Adam moves the actual as far as any.
            update = share * moved + 2 * max(typical - moved, 0)
            rounding = self._growth.floor[row] * signals.rms[row]
            excess = (
                signals["rmse"][row] / (signals["rmse"][before] + update + rounding) if moved or typical else np.inf
            )
        return Score(excess) if excess < 1 else None

    def is_trained(self, row: int) -> bool:
        """Whether it is a weight, in a step after the first of a run that updates them."""
        signals, lineage = self._signals, self._lineage
        if not lineage.is_fed[row] or lineage.argument[row] or not signals["step"][row] > self._first_step:
            return False
        if not weight_name(signals, row):
            return self._trains and not (signals.is_output[row] or signals.integer[row])
        return self._trains or self._step_before(row)[1] > 0

    def last_agreed(self, row: int, excess: np.ndarray) -> int | None:
        """The last step in which the same tensor was no suspect, if the run's weights are being trained."""
        before = self._before[row]
        while before >= 0 and excess[before] >= 1:
            before = self._before[before]
        return int(self._signals["step"][before]) if before >= 0 and self.is_trained(row) else None

    @cached_property
    def _before(self) -> np.ndarray:
        """For each row, that of the same tensor one dumped step earlier, or -1."""
        signals = self._signals
        rows = np.flatnonzero(signals.measured & ~np.isnan(signals["step"]))
        rows = rows[np.argsort(signals["step"][rows], kind="stable")]
        before = np.full(signals.size, -1)
        if len(rows):
            tensors = group_codes(signals.table, "scope", "rank", "tensor")[rows]
            before[rows] = pd.Series(rows).groupby(tensors).shift(fill_value=-1)
        return before

    @cached_property
    def _trains(self) -> bool:
        signals = self._signals
        has_step = any("optimizer" in traits_of_type(name) or "Grad" in name for name in set(signals.text("op_type")))
        return has_step or bool(is_among(signals.table, "direction", "backward").any())

    def _step_before(self, row: int) -> tuple[float, float]:
        """How far off an update may be, given the error of the step that made it; and how far most weights moved."""
        signals, place = self._signals, self._signals.place[row]
        if place not in self._by_place:
            earlier = _rows_of(
                signals, signals.place[self._before[row]] if self._before[row] >= 0 else max(place - 1, 0)
            )
            gradients = [other for other in earlier if is_gradient(signals, other)]
            error = (
                np.median(signals.level[gradients]) if gradients else 10 * self._growth.floor[earlier].max(initial=0)
            )
            # Adam turns a gradient's sign into a whole step, and the share of signs that flip is about its error.
            share = min(2 * thresholds.GROWTH * np.sqrt(error + thresholds.ELEVEN_BITS), thresholds.UPDATE_ERROR)
            weights = [other for other in _rows_of(signals, place) if weight_name(signals, other)]
            moved = np.nan_to_num([self._movement(other) for other in weights[:: len(weights) // _TYPICAL_OF + 1]])
            self._by_place[place] = share, float(np.median(moved)) if weights else 0.0
        return self._by_place[place]

    def _movement(self, row: int) -> float:
        """The root mean square of the golden's change since the step before. NaN if it cannot be read."""
        now, then = (self._values.sample(at, _SAMPLED) if at >= 0 else None for at in (row, self._before[row]))
        if not (now and then and now.shape == then.shape):
            return np.nan
        return float(np.sqrt(squares(now.golden - then.golden) / now.golden.size))


def _rows_of(signals: Signals, place: int) -> list[int]:
    start, stop = np.searchsorted(signals.place, [place, place + 1])
    return (start + np.flatnonzero(signals.measured[start:stop])).tolist()
