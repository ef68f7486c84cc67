"""Replay an op behind a fault, to convict it or to clear it."""

from collections.abc import Iterator
from math import prod
from operator import sub
from typing import NamedTuple

import numpy as np

from msacc_nb.analysis.diagnosis.allowance import Allowance
from msacc_nb.analysis.diagnosis.examiner import Examiner
from msacc_nb.analysis.diagnosis.lineage import Lineage
from msacc_nb.analysis.diagnosis.pattern import Pattern
from msacc_nb.analysis.diagnosis.probes.sample import Sample
from msacc_nb.analysis.diagnosis.replay.formulas import formulas
from msacc_nb.analysis.diagnosis.replay.links import predict
from msacc_nb.analysis.diagnosis.replay.residual import structure_of
from msacc_nb.analysis.diagnosis.scoring import Score
from msacc_nb.analysis.diagnosis.signals import Signals
from msacc_nb.analysis.diagnosis.traits import traits_of

_EXACT = 1e-3  # of the golden's spread; it lets through another epsilon in a normalisation
_FEWEST = 16
_MOST_INPUTS = 12
_MOST_REDUCED = 1 << 17
_LEAST_COVERED = 0.3
_FAULT = 4.0
_LEAST_OF_ERROR = 0.01


class Inputs(NamedTuple):
    parents: list[int]
    tainted: list[int]
    """The parents that carry a fault's error."""
    suspects: list[int]
    """Those where it starts."""


class _Fit(NamedTuple):
    used: set[int]
    expected: np.ndarray
    is_covered: bool
    """Whether the actual inputs keep to the range that the golden ones taught."""


class Replayer:
    def __init__(self, signals: Signals, lineage: Lineage, examiner: Examiner) -> None:
        self._signals, self._lineage, self._examiner = signals, lineage, examiner

    def score(self, row: int, inputs: Inputs, allowance: Allowance, look: int) -> Score | None:
        """None if no formula gives the golden output, or none that settles the matter."""
        signals = self._signals
        has_weights = signals.text("op_type")[row] and "matrix" in traits_of(signals, row)
        if has_weights or not (self._is_plain(row) and signals.is_output[row]):
            return None
        output = self._examiner.sample(row, look)
        if output is None or output.actual.size < _FEWEST or not np.isfinite(output[:2]).all():
            return None
        read = {p: self._input_behind(output, p) for p in inputs.parents[:_MOST_INPUTS] if self._is_plain(p)}
        fits = list(self._fits(row, output, {parent: sample for parent, sample in read.items() if sample}))
        if not fits or not all(fit.is_covered for fit in fits):
            return None
        # Several formulas may fit the golden, and the op is healthy if any of them gives its actual output.
        actual = output.actual.astype(float)
        expected = min((fit.expected for fit in fits), key=lambda expected: _rms(actual - expected))
        own, whole = _rms(actual - expected), _rms(actual - output.golden)
        size = max(_rms(expected), signals.rms[row])
        growth = allowance.amplified / allowance.upstream if allowance.upstream else 1
        excess = own / (_FAULT * allowance.floor * size * min(growth, 2) + _LEAST_OF_ERROR * whole)
        if excess < 1:  # a sample clears the op only if it holds its share of the error
            return Score(excess, None) if whole > 0.5 * signals["rmse"][row] else None
        # If the golden follows from fewer inputs, it does not show what the op does with the others.
        telling = [fit for fit in fits if not any(other.used < fit.used for other in fits)]
        if not any(self._accounts_for(row, fit.used, inputs) for fit in telling):
            return None
        rounding = Allowance(0, 0, allowance.rounding, allowance.floor)
        pattern = structure_of(output._replace(actual=actual, golden=expected), signals.epsilon[row], rounding)
        pattern = pattern or Pattern("unknown", f"the op's own relative error is {own / size:.3g}", 0)
        evidence = f"with the golden recomputed from the actual inputs, {pattern.evidence}"
        return Score(excess, pattern._replace(evidence=evidence, signature="replayed"))

    def _is_plain(self, row: int) -> bool:
        signals = self._signals
        return not (signals.integer[row] or signals.broken[row] or signals.summarised[row])

    def _fits(self, row: int, output: Sample, inputs: dict[int, Sample]) -> Iterator[_Fit]:
        rows, samples, golden = list(inputs), list(inputs.values()), output.golden.astype(float)
        tolerance = _EXACT * golden.std() + self._signals.golden_epsilon[row] * _rms(golden)
        for formula in formulas([sample.golden for sample in samples], golden):
            known = formula.run(*(samples[i].golden.astype(float) for i in formula.inputs))
            given = formula.run(*(samples[i].actual.astype(float) for i in formula.inputs))
            if prediction := predict(known, golden, given, tolerance, formula.may_bend):
                covered = np.isfinite(prediction.low)
                expected = np.where(covered, np.clip(output.actual, *prediction), output.actual)
                yield _Fit({rows[i] for i in formula.inputs}, expected, covered.mean() > _LEAST_COVERED)

    def _accounts_for(self, row: int, used: set[int], inputs: Inputs) -> bool:
        """A formula that leaves out an input may fit the golden by accident, so it can only clear the op."""
        elements = self._signals["elements"]
        if not self._lineage.guessed[row]:
            return used >= {*inputs.tainted, *(p for p in inputs.parents if elements[p] == elements[row])}
        # It must not reach past a suspect, as it could across two transposes, nor past what may be broadcast.
        barriers = [*inputs.suspects, *(p for p in inputs.tainted if elements[p] < elements[row])]
        position = inputs.parents.index
        return min(map(position, used)) <= min(map(position, barriers), default=len(inputs.parents))

    def _input_behind(self, output: Sample, row: int) -> Sample | None:
        """The part of an input that gives the output's corner: all of any axis that differs."""
        shape = self._examiner.read(row, lambda _, shape: shape) or ()
        shared = {
            axis: output.start[axis] for axis, (a, b) in enumerate(zip(shape, output.shape, strict=False)) if a == b
        }
        start = tuple(shared.get(axis, 0) for axis in range(len(shape)))
        return self._examiner.corner(row, start) if 0 < prod(map(sub, shape, start)) <= _MOST_REDUCED else None


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values, dtype=float).mean()))
