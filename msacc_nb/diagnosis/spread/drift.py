"""Error that no single op adds, but that has built up past what a healthy run has."""

import numpy as np

from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.forms.form import ErrorForm
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.roles import is_gradient, weight_name
from msacc_nb.diagnosis.signals import Signals, is_unordered
from msacc_nb.diagnosis.size.growth import Growth
from msacc_nb.diagnosis.size.scoring import Score


class Drift:
    """`may_be` marks the rows whose usual token is past the limit. A few tokens may have got other experts."""

    def __init__(self, signals: Signals, lineage: Lineage, growth: Growth) -> None:
        self._signals, self._lineage, self._growth = signals, lineage, growth
        is_sized = signals.measured & ~signals.integer & ~signals.checksummed & ~signals.restated
        self._coarsest = max(np.max(growth.rounding[is_sized], initial=0), thresholds.ELEVEN_BITS / 2)
        is_float8 = (signals.epsilon[is_sized] > 0.01).any()
        most = np.clip(64 * self._coarsest, thresholds.GARBAGE, None if is_float8 else thresholds.MOST_DRIFT)
        self._limit = min(thresholds.DRIFT * self._coarsest, float(most))
        self._typical = np.fmin(signals.level, signals["typical_token_error"])
        is_ruined = ~lineage.has_children & (signals.error > 2 * thresholds.GARBAGE)  # a result, by a few tokens
        self._typical = np.where(is_ruined, signals.level, self._typical)
        self.may_be = is_sized & (self._typical > self._limit) & ~is_unordered(signals.table)
        self._raised: dict[int, float] = {}

    def score(self, row: int, own: Score) -> Score:
        """For a row that is no suspect by its `own` score, and has no fault before it."""
        signals, place = self._signals, self._signals.place[row]
        if self._growth.is_residue[row]:
            return own
        if self._growth.aggregate[row] > thresholds.GROWTH or weight_name(signals, row):
            # The golden's values make this op amplify rounding, so the run's healthy level is higher from here on.
            most = 1.5 * thresholds.GARBAGE
            self._raised[place] = max(self._raised.get(place, 0), min(thresholds.GROWTH**2 * signals.level[row], most))
        if signals.exact[row] and signals.level[row] > thresholds.UNSETTLED_DRIFT:
            self._raised[place] = thresholds.NO_SIZE  # of a few tokens, the usual one may get another expert
        limit = max(self._limit, self._raised.get(place, 0), 2 * thresholds.GARBAGE * is_gradient(signals, row))
        # Attention's weights feed nothing, and the result that they made has a row of its own.
        is_by_product = signals["slot"][row] > 0 and len(signals.shapes[row]) == 4 and not self._lineage.consumed[row]
        if own.caveat and is_by_product:
            return own
        limit = thresholds.UNSETTLED_DRIFT if own.caveat and not signals.integer[row] else limit
        if (
            not ((self.may_be[row] or own.caveat) and self._typical[row] > limit)
            or signals.integer[row]
            or weight_name(signals, row)
        ):
            return own
        if own.caveat:
            times = self._growth.aggregate[row]
            cause = f"its values are so large, or so near 0, that even rounding can grow {times:.0f}-fold in it"
            evidence = f"relative error {signals.level[row]:.2g}: {cause}"
            return Score(self._typical[row] / limit, ErrorForm("drift", evidence, 1))
        start, count = row, 0
        while (before := self._lineage.parents(start)) and signals.level[start] > thresholds.GROWTH * self._coarsest:
            worst = max(before, key=signals.level.__getitem__)
            if worst >= start:
                break
            start, count = worst, count + (not self._lineage.is_copy[start])
        evidence = (
            f"error builds up from {signals.level[start]:.2g} at {signals.text('op')[start]} to "
            f"{signals.level[row]:.2g} here, over {count:,} ops. Healthy runs in this precision stay below "
            f"{limit:.2g}"
        )
        return Score(self._typical[row] / limit, ErrorForm("drift", evidence, 1))
