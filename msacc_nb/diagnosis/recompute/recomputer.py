"""Recompute an op from its actual inputs, to convict it or to clear it."""

from collections.abc import Iterator
from math import prod
from operator import sub
from typing import NamedTuple

import numpy as np

from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.forms.examiner import Examiner
from msacc_nb.diagnosis.forms.form import ErrorForm
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.recompute.formulas import formulas
from msacc_nb.diagnosis.recompute.links import learn
from msacc_nb.diagnosis.roles import traits_of
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.size.growth import Allowance
from msacc_nb.diagnosis.values import LARGEST_LOADED, RowValues, Sample

_FEWEST = 16
_MOST_INPUTS = 12
_MOST_REDUCED = 1 << 17
_LEAST_COVERED = 0.3
_NOT_FROM_ROUNDING = ("scale", "offset", "saturation")
_RESTORED = 0.02


class Inputs(NamedTuple):
    parents: list[int]
    tainted: list[int]
    """The parents that carry a fault's error."""
    suspects: list[int]
    """Those where it starts."""


class OwnError(NamedTuple):
    excess: float
    form: ErrorForm | None
    is_whole: bool
    """Whether all of the output was recomputed."""


class _Fit(NamedTuple):
    used: set[int]
    expected: np.ndarray
    own: float
    """The root mean square of the op's own error."""
    is_literal: bool
    """Whether two tensors combine into the golden output as it stands, with nothing fitted."""
    is_covered: bool
    """Whether the actual inputs keep to the range that the golden ones taught."""


class Recomputer:
    def __init__(self, signals: Signals, lineage: Lineage, values: RowValues, examiner: Examiner) -> None:
        self._signals, self._lineage, self._values, self._examiner = signals, lineage, values, examiner

    def score(self, row: int, inputs: Inputs, allowance: Allowance, look: int, *, settle: bool) -> OwnError | None:
        """None if no formula gives the golden output, or none that settles the matter.

        A sample that clears the op says nothing of a token or a channel that it lacks. To `settle` that, a tensor that
        can be loaded is recomputed whole.
        """
        signals = self._signals
        is_mixing = "product" in traits_of(signals, row) or "attention" in traits_of(signals, self._lineage.host(row))
        if is_mixing or not self._is_plain(row):
            return None
        parents = [parent for parent in inputs.parents[:_MOST_INPUTS] if self._is_plain(parent)]
        output = self._values.sample(row, look)
        if output is None or output.actual.size < _FEWEST or not np.isfinite(output[:2]).all():
            return None
        read = {parent: sample for parent in parents if (sample := self._input_behind(output, parent))}
        actual, whole = output.actual.astype(float), _rms(output.actual - output.golden)
        growth = allowance.usual / allowance.upstream if allowance.upstream else 1

        def excess_of(fit: _Fit) -> float:
            rounding = allowance.floor * max(_rms(fit.expected), signals.rms[row]) * min(growth, 2)
            return fit.own / (thresholds.GROWTH * rounding + thresholds.LEAST_OWN_SHARE * whole)

        fits = []
        for fit in self._fits(row, output, read):
            if not fit.is_covered:
                return None
            fits.append(fit)
            # Several may fit the golden, and any that gives the actual output will do.
            if excess_of(fit) < thresholds.OWN_FORM:
                break
        if not fits:
            return None
        best = min(fits, key=lambda fit: fit.own)
        excess, form = excess_of(best), None
        # A clamp moves only a few values, but each by more than its own rounding.
        worst = np.abs(actual - best.expected).max() / (
            thresholds.GROWTH * allowance.floor * np.abs(best.expected).max()
        )
        if excess >= thresholds.OWN_FORM or worst >= 1:
            exact = allowance._replace(upstream=0, least_emptied=np.inf)
            forms = self._examiner.of_residual(row, output._replace(actual=actual, golden=best.expected), exact)
            form = max((form for form in forms if form.share >= 0.5), key=lambda form: form.fit, default=None)
        if form and form.kind in _NOT_FROM_ROUNDING and form.share > thresholds.CLEAR_SHARE:
            excess = max(excess / thresholds.OWN_FORM, worst if form.kind == "saturation" else 0)
        elif form and form.share > 0.8:
            excess = max(excess, worst / 2)
        if excess < 1 and settle and not output.is_whole and signals["elements"][row] <= LARGEST_LOADED:
            return self.score(row, inputs, allowance, LARGEST_LOADED, settle=False)
        if excess < 1:  # a sample clears the op only if it holds its share of the error
            return OwnError(excess, None, output.is_whole) if whole > 0.5 * signals["rmse"][row] else None
        if signals["padded"][row] > 0:  # a kernel may leave anything there
            return None
        # Two normalisations of one tensor follow from each other in the golden, though neither reads the other.
        if self._lineage.guessed[row] and best.own > thresholds.GROWTH * whole:
            return None
        # If the golden follows from fewer inputs, it does not show what the op does with the others.
        telling = [
            fit
            for fit in fits
            if not any(other.used < fit.used and other.is_literal >= fit.is_literal for other in fits)
        ]
        if not any(self._accounts_for(row, fit.used, inputs) for fit in telling):
            return None
        if len(best.used) == 1 and not (form and form.mark) and self._may_normalise(row, actual, best, allowance):
            return None
        own = best.own / max(_rms(best.expected), signals.rms[row], best.own * thresholds.FORMULA_MISFIT)
        form = form or ErrorForm("unknown", f"the op's own relative error is {own:.3g}", 0)
        evidence = f"with the golden recomputed from the actual inputs, {form.evidence}"
        return OwnError(excess, form._replace(evidence=evidence), output.is_whole)

    def _may_normalise(self, row: int, actual: np.ndarray, fit: _Fit, allowance: Allowance) -> bool:
        """Gains that an op takes from its data look fixed in the golden. They then restore its mean and spread."""
        signals = self._signals
        is_restored = max(abs(signals.spread_ratio[row] - 1), abs(signals.shift[row])) < _RESTORED
        tolerance = thresholds.GROWTH * allowance.floor * signals.rms[row]
        return bool(is_restored and learn(fit.expected, actual, tolerance, may_bend=False))

    def _is_plain(self, row: int) -> bool:
        signals = self._signals
        return not (signals.integer[row] or signals.broken[row] or signals.summarised[row])

    def _fits(self, row: int, output: Sample, inputs: dict[int, Sample]) -> Iterator[_Fit]:
        signals = self._signals
        rows, samples, golden = list(inputs), list(inputs.values()), output.golden.astype(float)
        tolerance = thresholds.FORMULA_MISFIT * golden.std() + signals.golden_epsilon[row] * _rms(golden)

        goldens = [sample.golden for sample in samples]
        for formula in formulas(goldens, golden):
            known = formula.run(*(goldens[i].astype(float) for i in formula.inputs))
            if link := learn(known, golden, tolerance, formula.may_bend):
                low, high = link(formula.run(*(samples[i].actual.astype(float) for i in formula.inputs)))
                covered = np.isfinite(low)
                expected = np.where(covered, np.clip(output.actual, low, high), output.actual)
                is_literal = len(formula.inputs) > 1 and min(goldens[i].size for i in formula.inputs) >= _FEWEST
                yield _Fit(
                    {rows[i] for i in formula.inputs},
                    expected,
                    _rms(output.actual - expected),
                    is_literal and _rms(known - golden) <= tolerance,
                    float(covered.mean()) > _LEAST_COVERED,
                )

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
        shape = self._values.shape(row)
        shared = {
            axis: output.start[axis] for axis, (a, b) in enumerate(zip(shape, output.shape, strict=False)) if a == b
        }
        start = tuple(shared.get(axis, 0) for axis in range(len(shape)))
        elements = prod(map(sub, shape, start, strict=True))
        return self._values.corner(row, start) if 0 < elements <= max(_MOST_REDUCED, output.actual.size) else None


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values, dtype=float).mean()))
