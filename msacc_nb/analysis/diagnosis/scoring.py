"""How far one row's error exceeds what its inputs and its dtype explain, and the structure that it has."""

from typing import NamedTuple

import numpy as np

from msacc_nb.analysis.diagnosis import table_patterns
from msacc_nb.analysis.diagnosis.allowance import GROWTH, Allowance, Allowances
from msacc_nb.analysis.diagnosis.examiner import Examiner
from msacc_nb.analysis.diagnosis.lineage import Lineage
from msacc_nb.analysis.diagnosis.pattern import Pattern
from msacc_nb.analysis.diagnosis.signals import Signals
from msacc_nb.analysis.diagnosis.traits import traits_of

_FAULT_GROWTH = 5.0  # a fault's error has structure, so an op can amplify it this much more than it does noise
_PEAK_GROWTH = 10.0
_MOST_EXCESS = 1e5
_MOST_DESCRIBED = 256
_COMPARED_PARENTS = 3
_LOCAL = ("channel", "tail", "layout")


class Score(NamedTuple):
    excess: float
    pattern: Pattern | None


class Scorer:
    def __init__(self, signals: Signals, lineage: Lineage, allowances: Allowances, examiner: Examiner) -> None:
        self._signals, self._lineage, self._allowances, self._examiner = signals, lineage, allowances, examiner
        self._sampled: dict[int, list[Pattern]] = {}
        self._described = 0

    def score(self, row: int, parents: list[int], tainted: list[int], look: bool) -> Score:
        """`tainted` are the parents that carry a fault's error. With `look`, read a sample of the values."""
        allowance = self._allowances.of(row, parents)
        formless = self._formless(row, parents, allowance) / (_FAULT_GROWTH if tainted else 1)
        patterns = self._from_table(row, parents, allowance)
        is_worth_reading = look or max(formless, self._structured(row, patterns, tainted)) >= 1
        if is_worth_reading and self._described < _MOST_DESCRIBED and not self._signals.broken[row]:
            sampled = self._from_sample(row, allowance)
            if max(formless, self._structured(row, patterns + sampled, tainted)) >= 1:
                self._described += 1
                sampled = self._examiner.patterns(row, allowance, thorough=True) or sampled
            patterns += sampled
        excess = max(formless, self._structured(row, patterns, tainted))
        telling = [pattern for pattern in patterns if pattern.share >= 0.5 or pattern.excess >= 1]
        best = max(telling, key=lambda pattern: pattern.share, default=None)
        is_certain = self._signals.broken[row] and excess >= 1
        return Score(table_patterns.CERTAIN if is_certain else min(excess, _MOST_EXCESS), best)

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

    def _from_table(self, row: int, parents: list[int], allowance: Allowance) -> list[Pattern]:
        signals = self._signals
        if found := table_patterns.nonfinite(signals, row) or table_patterns.looks_quantised(signals, row):
            return [found]
        nearest = parents[:1] if self._lineage.guessed[row] else parents
        gain = max((abs(signals.gain[parent] - 1) for parent in nearest), default=0.0)
        shift = max((abs(signals.shift[parent]) for parent in nearest), default=0.0)
        patterns = [
            table_patterns.saturation(signals, row, allowance),
            table_patterns.underflow(signals, row),
            table_patterns.constant(signals, row),
            *table_patterns.affine(signals, row, allowance, (gain, shift)),
        ]
        return [pattern for pattern in patterns if pattern]

    def _from_sample(self, row: int, allowance: Allowance) -> list[Pattern]:
        if row not in self._sampled:
            self._sampled[row] = self._examiner.patterns(row, allowance, thorough=False)
        return self._sampled[row]

    def _structured(self, row: int, patterns: list[Pattern], tainted: list[int]) -> float:
        if not tainted:
            return max((pattern.excess for pattern in patterns), default=0.0)
        is_new = any(pattern.signature and self._is_new(row, pattern, tainted) for pattern in patterns)
        return max(2.0, *(pattern.excess for pattern in patterns)) if is_new else 0.0

    def _is_new(self, row: int, pattern: Pattern, tainted: list[int]) -> bool:
        """Whether no faulty input already has this structure."""
        signals = self._signals
        if any(signals.broken[parent] for parent in tainted):
            return False
        if pattern.kind == "overflow":
            return True
        worst = max(tainted, key=lambda parent: signals.error[parent])
        if pattern.kind in ("scale", "offset"):
            return self._is_new_line(row, pattern, tainted)
        if pattern.kind == "saturation":
            # A fault that shrinks or shifts the input moves the extremes too, but leaves no crowd at them.
            crowd = signals["clipped"][row] / signals["elements"][row]
            return all(signals["clipped"][parent] / signals["elements"][parent] < crowd / 20 for parent in tainted)
        for parent in dict.fromkeys([worst, *tainted[:_COMPARED_PARENTS]]):
            parents = self._lineage.parents(parent)
            if signals["actual_min"][parent] == signals["actual_max"][parent] or signals.error[parent] > 0.7:
                return False
            for theirs in self._from_sample(parent, self._allowances.of(parent, parents)):
                is_alike = theirs.kind in _LOCAL and pattern.kind in _LOCAL and pattern.signature == "filled"
                if theirs.kind == pattern.kind or (is_alike and theirs.kind == "layout"):
                    return False
        return True

    def _is_new_line(self, row: int, pattern: Pattern, tainted: list[int]) -> bool:
        """A product doubles a wrong factor, and a sum or a linear layer moves a wrong constant."""
        signals = self._signals
        error = signals.error[row]
        if pattern.kind == "scale":
            inherited = sum(abs(signals.gain[parent] - 1) for parent in tainted[:2])
            return bool(abs(signals.gain[row] - 1) > 4 * inherited and error > 2 * signals.error[tainted[0]])
        return all(abs(signals.shift[parent]) < 0.3 * signals.error[parent] for parent in tainted) and bool(
            error > 2 * signals.error[tainted[0]]
        )
