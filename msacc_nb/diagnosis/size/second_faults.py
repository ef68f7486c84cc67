"""Tell a second fault from what a healthy op makes of the first one's error, where the op cannot be recomputed.

A fault's error has a form, and ops reshape it freely, so its size alone says little. What counts is an exact form
that no faulty input has. The run has failed already, so this search may keep to a budget.
"""

from collections.abc import Iterator
from functools import cached_property
from math import isclose

import numpy as np

from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.forms.examiner import Examiner
from msacc_nb.diagnosis.forms.figures import from_figures
from msacc_nb.diagnosis.forms.form import ErrorForm, near_one, signed
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.roles import traits_of
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.size.feeders import Feeders
from msacc_nb.diagnosis.size.growth import Allowance, Growth
from msacc_nb.diagnosis.values import SAMPLE, RowValues, without_masks

NEW = 2.0
"""The excess of a form that starts behind a fault."""

_MOST_READ = 100
_BUDGET = 24 * SAMPLE
_SMALL_RUN = 1 << 24  # it is over in a moment anyway, so it can afford more
_UNEXPLAINED = "which no input's error explains"
_FEWEST_LANES = 8
_MAY_CAUSE = {
    "zero": {"zero", "filled", "plateau", "grid", "run", "scaled"},
    "scaled": {"zero", "filled", "plateau", "run", "scaled"},
    "run": {"run", "scaled"},
    "filled": {"filled", "zero"},
    "plateau": {"plateau", "grid", "filled"},
    "grid": {"grid"},
    "order": {"order"},
    "limit": {"limit"},
}
"""For each mark, those in an input that a healthy op can turn into it."""


class SecondFaults:
    def __init__(
        self, signals: Signals, lineage: Lineage, growth: Growth, values: RowValues, examiner: Examiner
    ) -> None:
        self._signals, self._lineage, self._growth, self._values = signals, lineage, growth, values
        self._examiner = examiner
        self._forms: dict[int, list[ErrorForm]] = {}

    def look(self, row: int) -> int:
        """How many of the row's values to read."""
        return int(self._looks[row])

    @cached_property
    def _looks(self) -> np.ndarray:
        """The budget goes to the rows whose error has grown most."""
        signals, lineage, rounding = self._signals, self._lineage, self._growth.rounding
        grown = np.fmax.reduce(
            [figure / np.hypot(lineage.likeliest(figure), rounding) for figure in (signals.error, signals.local)]
        )
        grown = np.where(signals["clipped"] >= 6, np.maximum(grown, 2), grown)
        rows = np.flatnonzero(
            signals.differs & ~lineage.is_copy & ~signals.integer & ~signals.summarised & ~signals.broken
        )
        rows = rows[np.argsort(-grown[rows], kind="stable")[:_MOST_READ]]
        looks = np.zeros(signals.size, int)
        budget = _BUDGET if np.nansum(signals["elements"]) < _SMALL_RUN else _BUDGET // 3
        looks[rows] = min(budget // max(len(rows), 1), SAMPLE)
        return looks

    def new_form(self, row: int, tainted: list[int], allowance: Allowance, look: int) -> ErrorForm | None:
        signals = self._signals
        elements = signals["elements"]
        likely = self._lineage.likely(row, tainted)
        tainted = [parent for parent in tainted if parent in likely or elements[parent] == elements[row]]
        if (signals["actual_min"][tainted] == signals["actual_max"][tainted]).any():
            return None
        forms = self._forms_of(row, allowance, look)
        found = [*self._new_lines(row, tainted, look), *_broken_rules(signals, row, tainted)]
        if marked := [form for form in forms if form.mark in _MAY_CAUSE and form.size > 4 * allowance.rounding]:
            mixes = "product" in traits_of(signals, row)
            worst = max(tainted, key=lambda parent: signals.error[parent])
            theirs = {
                form.mark
                for parent in dict.fromkeys([worst, *likely])
                for form in self._forms_of(
                    parent, self._growth.allowance(parent, Feeders(self._lineage.parents(parent))), SAMPLE
                )
            }
            theirs |= {"grid"} if signals.quantised[tainted].any() else set()
            for form in marked:
                is_own = mixes and form.mark in ("grid", "filled") and form.share > 0.3  # weights hand neither on
                if is_own or not theirs & _MAY_CAUSE[form.mark]:
                    found += [form] * self._stands_out(row, form, tainted)
        return max(found, key=lambda form: form.fit, default=None)

    def _stands_out(self, row: int, form: ErrorForm, tainted: list[int]) -> bool:
        signals = self._signals
        if form.mark == "scaled":
            return bool(form.size > 0.4 and signals.error[row] > 1.5 * signals.level[tainted].max())
        if form.mark == "order":
            return bool(form.share > (0.8 if signals.error[row] > 1.3 * signals.error[tainted].max() else 0.99))
        # Equal tokens, which a gross fault leaves, put a few values at an extreme.
        return bool(form.mark != "plateau" or signals["clipped"][row] > 0.002 * signals["elements"][row])

    def _forms_of(self, row: int, allowance: Allowance, look: int) -> list[ErrorForm]:
        if row not in self._forms:
            self._forms[row] = from_figures(self._signals, row) + self._examiner.forms(
                row, allowance, scans=False, look=look
            )
        return self._forms[row]

    def _new_lines(self, row: int, tainted: list[int], look: int) -> Iterator[ErrorForm]:
        """A factor or a constant that no input has, and on which tokens and channels agree closely.

        What weights make of inherited error differs from one channel to the next. Attention and gates can move a
        whole tensor one way, so where the op may be one of those, the line must be nearly all of the error.
        """
        signals = self._signals
        shape, before = signals.shapes[row], signals.shapes[tainted[0]]
        is_weighted = "product" in traits_of(signals, row) and len(tainted) == 1
        is_weighted &= shape[:-1] == before[:-1] or "convolution" in traits_of(signals, row)
        # From one square image to another, an op of no stated type is no attention either.
        is_weighted |= not signals.text("op_type")[row] and all(len(x) == 4 and x[2] == x[3] for x in (shape, before))
        moved = max(abs(signals.norm_ratio[row] - 1), abs(signals["mean_error"][row]) / signals["golden_std"][row])
        is_shifted = (np.abs(signals.shift[tainted]) > 0.7 * signals.error[tainted]).any()  # it moves all that follows
        if is_shifted or not (
            moved > thresholds.LEAST_SECOND_LINE and signals.level[tainted].max() < thresholds.GARBAGE
        ):
            return
        lines = [self._lines(at, look) for at in (row, *self._lineage.likely(row, tainted))]
        if lines[0] is None:
            return
        usual = [np.nanmedian(lanes) for line in lines[1:] if line for lanes in line[0]]
        # A square has its input's factor twice.
        theirs = np.array([0, *usual, *np.log(signals.norm_ratio[tainted])]) * (1.2 if is_weighted else 2)
        least = max(thresholds.LEAST_SECOND_LINE, 2 * np.abs(signals.shift[tainted]).max())
        agreement = thresholds.LANES_AGREE * (1 if is_weighted else 2.5)
        factor, constant = np.log(signals.norm_ratio[row]), signals["mean_error"][row]
        inherited = np.clip(factor, np.nanmin(theirs), np.nanmax(theirs))
        if abs(factor - inherited) > least and _agreement([lanes - inherited for lanes in lines[0][0]]) > agreement:
            yield ErrorForm("scale", f"actual ≈ {near_one(np.exp(factor))} × golden in norm, {_UNEXPLAINED}", 0.6)
        elif abs(constant) > least * signals["golden_std"][row] and _agreement(lines[0][1]) > agreement:
            yield ErrorForm("offset", f"actual ≈ golden {signed(constant)}, {_UNEXPLAINED}", 0.6)

    def _lines(self, row: int, look: int) -> tuple[list[np.ndarray], list[np.ndarray]] | None:
        """By channel and by token: the logarithm of the ratio of norms, and the mean error."""
        sample = self._values.sample(row, look)
        if sample is None or sample.actual.ndim < 2:
            return None
        axis = 1 if sample.actual.ndim == 4 else -1
        actual, golden = (np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis]) for x in without_masks(*sample[:2]))
        if min(actual.shape) < _FEWEST_LANES:
            return None
        mine, theirs, error = np.square(actual), np.square(golden), actual - golden
        return [np.log(mine.sum(i) / theirs.sum(i)) / 2 for i in (0, 1)], [error.mean(i) for i in (0, 1)]


def _broken_rules(signals: Signals, row: int, tainted: list[int]) -> Iterator[ErrorForm]:
    """What the golden shows an op to keep, whatever it is fed: a rectifier's floor, or the spread of what it moves."""
    rows, spread = [row, *tainted], signals["golden_std"][row]
    least, floor = signals["actual_min"][rows], signals["golden_min"][rows]
    has_left = (floor >= 0) & (least < 0) | (floor == 0) & (least > 0)
    if floor[0] == 0 and abs(least[0]) > thresholds.LEAST_SECOND_LINE * spread and not has_left[1:].any():
        evidence = f"its least value is {least[0]:.3g} where the golden stops at 0, {_UNEXPLAINED}"
        if least[0] < 0 or signals["golden_mean"][row] < 1.5 * spread:  # a few zeros may all be lifted by chance
            yield ErrorForm("offset" if least[0] > 0 else "unknown", evidence, 0.55)
    moved = [parent for parent in tainted if is_passed_on(signals, "golden", row, parent)]
    factors = signals["actual_std"][row] / signals["actual_std"][moved]
    is_reshaped = any(signals.shapes[parent] != signals.shapes[row] for parent in moved)
    if is_reshaped and (np.abs(factors - 1) > thresholds.LEAST_SECOND_LINE).all():
        yield ErrorForm(
            "scale", f"it only moves its input's values, but has {near_one(factors[0])} × their spread", 0.55
        )


def is_passed_on(signals: Signals, side: str, row: int, parent: int) -> bool:
    """Whether the row has its parent's values on that side, in whatever order."""
    names = ("elements", *(f"{side}_{figure}" for figure in ("min", "max", "std")))
    return all(isclose(signals[name][row], signals[name][parent], rel_tol=1e-6) for name in names)


def _agreement(figures: list[np.ndarray]) -> float:
    """How far from 0 the lanes' figures lie, over their scatter, along the axis where that is least."""
    low, middle, high = np.array([np.nanquantile(lanes, [0.16, 0.5, 0.84]) for lanes in figures]).T
    return float(np.min(2 * np.abs(middle) / (high - low)))


def is_out_of_range(signals: Signals, rows: list[int]) -> bool:
    """Values that a healthy root, logarithm or division makes a NaN of, or so large that a healthy op overflows."""
    least, most = signals["actual_min"][rows], signals["actual_max"][rows]
    has_crossed = (least <= 0) & (signals["golden_min"][rows] > 0)
    return bool((has_crossed | (np.maximum(-least, most) > thresholds.RUNAWAY * signals.magnitude[rows])).any())
