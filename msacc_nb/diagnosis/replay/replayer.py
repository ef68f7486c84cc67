"""Replay an op behind a fault, to convict it or to clear it."""

from collections.abc import Iterable, Iterator
from itertools import chain
from math import prod
from operator import sub
from typing import NamedTuple

import numpy as np

from msacc_nb.diagnosis.allowance import Allowance
from msacc_nb.diagnosis.examiner import SAMPLE, Examiner
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.pattern import Pattern
from msacc_nb.diagnosis.probes.sample import Sample
from msacc_nb.diagnosis.replay.formulas import formulas, products
from msacc_nb.diagnosis.replay.links import learn
from msacc_nb.diagnosis.replay.residual import structure_of
from msacc_nb.diagnosis.replay.weights import feature_axis, through_weights
from msacc_nb.diagnosis.scoring import Score
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.traits import is_product

_EXACT = 1e-3  # of the golden's spread; it lets through another epsilon in a normalisation
_FEWEST = 16
_MOST_INPUTS = 12
_MOST_REDUCED = 1 << 17
_LEAST_COVERED = 0.3
_NEAREST = 2
_FAULT = 4.0
_HEALTHY = 0.35  # of the allowance; above it, an error with one of these structures is a fault already
NOT_FROM_ROUNDING = ("scale", "offset", "saturation")
_CLEAR = 0.7
_RESTORED = 0.02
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
    own: float
    """The root mean square of the op's own error."""
    is_literal: bool
    """Whether two tensors combine into the golden output as it stands, with nothing fitted."""
    is_covered: bool
    """Whether the actual inputs keep to the range that the golden ones taught."""


class Replayer:
    def __init__(self, signals: Signals, lineage: Lineage, examiner: Examiner) -> None:
        self._signals, self._lineage, self._examiner = signals, lineage, examiner

    def score(self, row: int, inputs: Inputs, allowance: Allowance, look: int) -> Score | None:
        """None if no formula gives the golden output, or none that settles the matter."""
        signals = self._signals
        if not (self._is_plain(row) and signals.is_output[row]):
            return None
        parents = [parent for parent in inputs.parents[:_MOST_INPUTS] if self._is_plain(parent)]
        if is_product(signals, row) and not self._is_small_product(row, parents):
            return None
        output = self._examiner.sample(row, look)
        if output is None or output.actual.size < _FEWEST or not np.isfinite(output[:2]).all():
            return None
        read = {parent: sample for parent in parents if (sample := self._input_behind(output, parent))}
        actual, whole = output.actual.astype(float), _rms(output.actual - output.golden)
        growth = allowance.amplified / allowance.upstream if allowance.upstream else 1

        def excess_of(fit: _Fit) -> float:
            rounding = allowance.floor * max(_rms(fit.expected), signals.rms[row]) * min(growth, 2)
            return fit.own / (_FAULT * rounding + _LEAST_OF_ERROR * whole)

        fits = []
        for fit in self._fits(row, output, read):
            if not fit.is_covered:
                return None
            fits.append(fit)
            if excess_of(fit) < _HEALTHY:  # several may fit the golden, and any that gives the actual output will do
                break
        if not fits:
            return None
        best = min(fits, key=lambda fit: fit.own)
        excess, pattern = excess_of(best), None
        # A clamp moves only a few values, but each by more than its own rounding.
        worst = np.abs(actual - best.expected).max() / (_FAULT * allowance.floor * np.abs(best.expected).max())
        if excess >= _HEALTHY or worst >= 1:
            rounding = Allowance(0, 0, allowance.rounding, allowance.floor)
            pattern = structure_of(output._replace(actual=actual, golden=best.expected), signals.epsilon[row], rounding)
        is_clear = pattern is not None and pattern.kind in NOT_FROM_ROUNDING and pattern.share > _CLEAR
        if pattern and is_clear:
            excess = max(excess / _HEALTHY, worst if pattern.kind == "saturation" else 0)
        elif pattern and pattern.share > 0.8:
            excess = max(excess, worst / 2)
        if excess < 1:  # a sample clears the op only if it holds its share of the error
            return Score(excess, None) if whole > 0.5 * signals["rmse"][row] else None
        # If the golden follows from fewer inputs, it does not show what the op does with the others.
        telling = [
            fit
            for fit in fits
            if not any(other.used < fit.used and other.is_literal >= fit.is_literal for other in fits)
        ]
        if not any(self._accounts_for(row, fit.used, inputs) for fit in telling):
            return None
        if (
            len(best.used) == 1
            and not (pattern and pattern.signature)
            and self._may_normalise(row, actual, best, allowance)
        ):
            return None
        own = best.own / max(_rms(best.expected), signals.rms[row])
        pattern = pattern or Pattern("unknown", f"the op's own relative error is {own:.3g}", 0)
        evidence = f"with the golden recomputed from the actual inputs, {pattern.evidence}"
        return Score(excess, pattern._replace(evidence=evidence, signature="replayed"))

    def _may_normalise(self, row: int, actual: np.ndarray, fit: _Fit, allowance: Allowance) -> bool:
        """Gains that an op takes from its data look fixed in the golden. They then restore its mean and spread."""
        signals = self._signals
        is_restored = max(abs(signals.spread_ratio[row] - 1), abs(signals.shift[row])) < _RESTORED
        tolerance = _FAULT * allowance.floor * signals.rms[row]
        return bool(is_restored and learn(fit.expected, actual, tolerance, may_bend=False))

    def _is_plain(self, row: int) -> bool:
        signals = self._signals
        return not (signals.integer[row] or signals.broken[row] or signals.summarised[row])

    def _is_small_product(self, row: int, parents: list[int]) -> bool:
        """From the shapes alone, so that no values are read for a product that is too large to replay."""
        shape, shapes = self._examiner.shape(row), [self._examiner.shape(parent) for parent in parents[:_NEAREST]]
        has_two = len(shapes) > 1 and self._signals["elements"][[row, *parents[:_NEAREST]]].max() <= SAMPLE
        return has_two or any(feature_axis(other, shape) is not None for other in shapes)

    def _fits(self, row: int, output: Sample, inputs: dict[int, Sample]) -> Iterator[_Fit]:
        signals = self._signals
        rows, samples, golden = list(inputs), list(inputs.values()), output.golden.astype(float)
        tolerance = _EXACT * golden.std() + signals.golden_epsilon[row] * _rms(golden)

        def fit(used: Iterable[int], low: np.ndarray, high: np.ndarray, is_literal: bool = False) -> _Fit:
            covered = np.isfinite(low)
            expected = np.where(covered, np.clip(output.actual, low, high), output.actual)
            own = _rms(output.actual - expected)
            return _Fit({rows[i] for i in used}, expected, own, is_literal, float(covered.mean()) > _LEAST_COVERED)

        goldens = [sample.golden for sample in samples]
        may_multiply = is_product(signals, row) or not signals.text("op_type")[row]
        for formula in chain(
            () if is_product(signals, row) else formulas(goldens, golden),
            products(goldens, golden) if may_multiply else (),
        ):
            known = formula.run(*(goldens[i].astype(float) for i in formula.inputs))
            if link := learn(known, golden, tolerance, formula.may_bend):
                given = formula.run(*(samples[i].actual.astype(float) for i in formula.inputs))
                is_literal = len(formula.inputs) > 1 and min(goldens[i].size for i in formula.inputs) >= _FEWEST
                yield fit(formula.inputs, *link(given), is_literal and _rms(known - golden) <= tolerance)
        for position, sample in enumerate(samples[:_NEAREST] if may_multiply else ()):
            if (expected := through_weights(sample.golden, golden, sample.actual, tolerance)) is not None:
                yield fit([position], expected, expected)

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
        shape = self._examiner.shape(row)
        shared = {
            axis: output.start[axis] for axis, (a, b) in enumerate(zip(shape, output.shape, strict=False)) if a == b
        }
        start = tuple(shared.get(axis, 0) for axis in range(len(shape)))
        elements = prod(map(sub, shape, start, strict=True))
        return self._examiner.corner(row, start) if 0 < elements <= _MOST_REDUCED else None


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values, dtype=float).mean()))
