"""How far one row's error exceeds what its inputs and its dtype explain, and the structure that it has."""

from functools import partial
from typing import NamedTuple

import numpy as np

from msacc_nb.diagnosis import table_patterns
from msacc_nb.diagnosis.allowance import GROWTH, Allowance, Allowances
from msacc_nb.diagnosis.examiner import SAMPLE, Examiner
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.pattern import Pattern
from msacc_nb.diagnosis.second_faults import likely_inputs, new_patterns
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.traits import is_product, traits_of
from msacc_nb.diagnosis.weighted import even_fault

_FAULT_GROWTH = 2.0  # a fault's error has structure, so an op can amplify it this much more than it does noise
_PEAK_GROWTH = 10.0
_MOST_EXCESS = 1e5
_16_BIT_NOISE = 0.004
_FEW = 32
_MOST_DESCRIBED = 256


class Score(NamedTuple):
    excess: float
    pattern: Pattern | None


class Scorer:
    def __init__(self, signals: Signals, lineage: Lineage, allowances: Allowances, examiner: Examiner) -> None:
        self._signals, self._lineage, self._allowances, self._examiner = signals, lineage, allowances, examiner
        self._sampled: dict[int, list[Pattern]] = {}
        self._described = 0

    def score(self, row: int, parents: list[int], tainted: list[int], look: int) -> Score:
        """`tainted` are the parents that carry a fault's error, and `look` is how many values to sample."""
        signals = self._signals
        allowance = self._allowances.of(row, parents)
        formless = self._formless(row, parents, allowance) / (_FAULT_GROWTH if tainted else 1)
        if not tainted:
            formless = max(formless, self._below_rectifier(row, allowance))
        if tainted and self._lineage.guessed[row] and np.isfinite(allowance.upstream):
            tainted = likely_inputs(signals, row, tainted)
        from_table = self._from_table(row, parents, allowance)
        sampled = self._from_sample(row, look) if look else []
        excess, patterns = self._weigh(row, from_table + sampled, tainted, formless)
        if (excess >= 1 or signals.masked[row]) and self._described < _MOST_DESCRIBED and not signals.broken[row]:
            self._described += 1
            is_sampled_whole = look >= signals["elements"][row]
            sampled = (
                sampled
                if is_sampled_whole
                else self._examiner.patterns(row, allowance, thorough=excess >= 1) or sampled
            )
            excess, patterns = self._weigh(row, from_table + sampled, tainted, formless)
        if tainted and look and is_product(signals, row) and not signals.broken[[row, *tainted]].any():
            excess, patterns = self._by_pile(row, look, formless, excess, patterns)
            if excess < 1 and (even := even_fault(signals, self._examiner, row, tainted, look)):
                excess, patterns = even.excess, [even]
        telling = [pattern for pattern in patterns if pattern.share >= 0.5 or pattern.excess >= 1]
        best = max(telling, key=lambda pattern: pattern.fit, default=None)
        if best and signals.broken[row] and excess >= 1:
            return Score(table_patterns.CERTAIN, self._examiner.overflow(row, best))
        is_one_element = signals["max_abs_error"][row] ** 2 > 0.9 * signals["rmse"][row] ** 2 * signals["elements"][row]
        if excess >= 1 and (not best or (best.kind == "channel" and is_one_element)):
            best = self._examiner.spike(row) or best
        return Score(min(excess, _MOST_EXCESS), best)

    def _weigh(
        self, row: int, patterns: list[Pattern], tainted: list[int], formless: float
    ) -> tuple[float, list[Pattern]]:
        across_lanes = partial(self._examiner.across_lanes, row)
        new = (
            new_patterns(self._signals, row, patterns, tainted, self._all_patterns, across_lanes)
            if tainted
            else patterns
        )
        new = [self._if_first_plateau(row, pattern) for pattern in new]
        excess = max([formless, *(pattern.excess for pattern in new)])
        return excess, new + [pattern for pattern in patterns if tainted and (not new or pattern.share > 0.8)]

    def _by_pile(
        self, row: int, look: int, formless: float, excess: float, patterns: list[Pattern]
    ) -> tuple[float, list[Pattern]]:
        """Behind a fault, a product's own values tell a clamp from the ties that equal input rows leave."""
        if excess < 1:
            pile = self._examiner.pile(row, look)
            return (pile.excess, [pile]) if pile else (excess, patterns)
        convicting = [pattern for pattern in patterns if pattern.excess >= 1]
        is_only_plateau = formless < 1 and all(p.kind == "saturation" and p.share < 0.15 for p in convicting)
        return (formless, []) if is_only_plateau and self._examiner.has_repeats(row, look) else (excess, patterns)

    def _if_first_plateau(self, row: int, pattern: Pattern) -> Pattern:
        """Noise piles no values up at an extreme, however large it is. A quantiser upstream may."""
        signals = self._signals
        if pattern.kind != "saturation" or not pattern.excess or self._allowances.rounding[row] > _16_BIT_NOISE:
            return pattern
        before = max((signals["clipped"][parent] for parent in self._lineage.parents(row)), default=0)
        is_first = signals["clipped"][row] >= max(10, 3 * before, 0.005 * signals["elements"][row])
        return pattern._replace(excess=max(pattern.excess, 1.5)) if is_first else pattern

    def _formless(self, row: int, parents: list[int], allowance: Allowance) -> float:
        """The error's size alone: over the whole tensor, and at its worst element."""
        signals = self._signals
        if np.isinf(allowance.upstream):
            return 0.0
        excess = signals.error[row] / (GROWTH * allowance.generous)
        if signals.masked[row] or signals.summarised[row] or not signals.peak[row] > 0:
            return float(excess)
        if allowance.upstream == 0 and signals["differing"][row] < 0.01 * signals["elements"][row]:
            # Nearly every element is exact, so the two sides round alike.
            worst = np.fmin(signals["max_rel_error"][row] or np.inf, 1e3 * signals.peak[row])
            return float(max(excess, max(worst / 10, signals.peak[row]) / (_PEAK_GROWTH * allowance.rounding)))
        if not traits_of(signals, row).isdisjoint({"stepped", "singular"}) and allowance.upstream:
            return float(excess)
        before = max((np.nan_to_num(signals.peak[parent]) for parent in parents), default=0.0)
        growth = allowance.amplified / allowance.upstream if allowance.upstream else 1
        return float(max(excess, signals.peak[row] / (_PEAK_GROWTH * (before * growth + allowance.generous))))

    def _below_rectifier(self, row: int, allowance: Allowance) -> float:
        """A golden whose least value is exactly 0 was rectified, and inherited error takes nothing below that."""
        signals = self._signals
        if signals["golden_min"][row] != 0 or signals.summarised[row] or not signals["actual_min"][row] < 0:
            return 0.0
        return float(
            np.nan_to_num(
                -signals["actual_min"][row] / signals.rms[row] / (_PEAK_GROWTH * allowance.generous), posinf=0
            )
        )

    def _from_table(self, row: int, parents: list[int], allowance: Allowance) -> list[Pattern]:
        signals = self._signals
        if found := table_patterns.nonfinite(signals, row) or table_patterns.looks_quantised(signals, row):
            return [found]
        nearest = parents[:1] if self._lineage.guessed[row] else parents
        gain = shift = 0.0
        for parent in nearest:
            gain, shift = max(gain, abs(signals.gain[parent] - 1)), max(shift, abs(signals.shift[parent]))
            if signals["elements"][parent] < _FEW:  # its few errors are broadcast over the whole output
                gain, shift = (
                    max(gain, signals.error[parent]),
                    np.fmax(shift, signals["rmse"][parent] / signals.rms[row]),
                )
        patterns = [
            table_patterns.saturation(signals, row, allowance),
            table_patterns.underflow(signals, row),
            table_patterns.few_codes(signals, row, allowance),
            table_patterns.constant(signals, row),
            *table_patterns.affine(signals, row, allowance, (gain, shift)),
        ]
        return [pattern for pattern in patterns if pattern]

    def _from_sample(self, row: int, look: int) -> list[Pattern]:
        if row not in self._sampled:
            allowance = self._allowances.of(row, self._lineage.parents(row))
            is_readable = not self._signals.broken[row]
            self._sampled[row] = self._examiner.patterns(row, allowance, look) if is_readable else []
        return self._sampled[row]

    def _all_patterns(self, row: int) -> list[Pattern]:
        parents = self._lineage.parents(row)
        return self._from_table(row, parents, self._allowances.of(row, parents)) + self._from_sample(row, SAMPLE)
