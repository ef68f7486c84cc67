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
from msacc_nb.diagnosis.forms.form import ErrorForm, near_one, signed, token_rows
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
_LEARNT_FROM = 48  # tokens
_MOST_OF_IT = 0.6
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

        What weights make of inherited error differs from one token to the next. Attention and gates can move a
        whole tensor one way, so where the op may be one of those, the line must be nearly all of the error.
        """
        signals, likely = self._signals, self._lineage.likely(row, tainted)
        factor, constant = np.log(signals.norm_ratio[row]), signals["mean_error"][row]
        offset, least = abs(constant) / signals["golden_std"][row], thresholds.LEAST_SECOND_LINE
        if not max(abs(factor), offset) > least or (own := self._by_token(row, look)) is None:
            return
        shifts, elements = np.abs(signals.shift[tainted]), signals["elements"]
        means = [(own[0] - own[1]).mean(axis) for axis in (0, 1)]
        added = ErrorForm("offset", f"actual ≈ golden {signed(constant)}, {_UNEXPLAINED}", 0.6)
        is_shifted = (shifts > 0.7 * signals.error[tainted]).any()  # it moves all that follows
        if not is_shifted and signals.level[tainted].max() < thresholds.GARBAGE:
            is_weighted = _is_weighted(signals, row, tainted)
            needed = thresholds.WEIGHTED_LANES_AGREE if is_weighted else thresholds.LANES_AGREE
            inputs = [pair for parent in likely if (pair := self._by_token(parent, look)) is not None]
            usual = [np.nanmedian(lanes) for pair in inputs for lanes in _log_ratios(pair)]
            # A square has its input's factor twice.
            theirs = np.array([0, *usual, *np.log(signals.norm_ratio[tainted])]) * (1.2 if is_weighted else 2)
            inherited, beyond = np.clip(factor, np.nanmin(theirs), np.nanmax(theirs)), max(least, 2 * shifts.max())
            ratios = [(lanes - inherited) * np.sign(factor - inherited) for lanes in _log_ratios(own)]
            if abs(factor - inherited) > beyond and (_agreement(ratios) > needed).all():
                yield ErrorForm("scale", f"actual ≈ {near_one(np.exp(factor))} × golden in norm, {_UNEXPLAINED}", 0.6)
            elif offset > beyond and np.abs(_agreement(means)).min() > max(needed):
                yield added
        # An elementwise op or a pooling hands its input's constant on.
        handed_on = 2 * shifts[(elements[tainted] == elements[row]) | (len(signals.shapes[row]) > 3)].max(initial=0)
        is_even = offset > max(least, handed_on) and abs(_agreement(means)[1]) > thresholds.TOKENS_AGREE
        # An input's factor acts on what the weights add to the mean, and not on the bias.
        is_even &= abs(constant) > np.abs((signals.gain[likely] - 1) * signals["golden_mean"][row]).max(initial=0)
        if is_even and _constant_beside_weights(*own) / constant > _MOST_OF_IT:
            yield added

    def _by_token(self, row: int, look: int) -> np.ndarray | None:
        """A sample's actual and golden, each with a row for each token or pixel."""
        enough = min(_LEARNT_FROM * max(self._signals.shapes[row], default=0), SAMPLE)
        sample = self._values.sample(row, max(look, enough))
        if sample is None or sample.actual.ndim < 2:
            return None
        pair = np.array([token_rows(side, side.ndim == 4) for side in without_masks(*sample[:2])])
        return pair if min(pair.shape[1:]) >= _FEWEST_LANES else None


def _is_weighted(signals: Signals, row: int, tainted: list[int]) -> bool:
    """Whether the op multiplies its one faulty input by weights. From one square image to another, it is taken to."""
    shape, before, traits = signals.shapes[row], signals.shapes[tainted[0]], traits_of(signals, row)
    if not signals.text("op_type")[row]:
        return all(len(x) == 4 and x[2] == x[3] for x in (shape, before))
    return "product" in traits and len(tainted) == 1 and (shape[:-1] == before[:-1] or "convolution" in traits)


def _log_ratios(pair: np.ndarray) -> list[np.ndarray]:
    """Of the actual's norm to the golden's: by channel, and by token."""
    return [np.log(np.divide(*np.square(pair).sum(axis))) / 2 for axis in (1, 2)]


def _constant_beside_weights(actual: np.ndarray, golden: np.ndarray) -> float:
    """The constant in the channels' mean errors, or 0 if chance explains it.

    Weights send inherited error where they send their inputs, so the fit discounts the directions in which tokens vary.
    """
    error, step = np.subtract(actual, golden, dtype=float), -(-len(golden) // _LEARNT_FROM)
    means, centre = error.mean(0), golden.mean(0)
    varied = np.vstack([golden[::step] - centre, error[::step] - means, centre])
    gram, pair = varied @ varied.T, np.stack([np.ones_like(means), means], 1)
    ridge = 0.3 * np.trace(gram) / max(varied.shape) * np.eye(len(gram))
    (ones, along), (_, total) = pair.T @ (pair - varied.T @ np.linalg.lstsq(gram + ridge, varied @ pair)[0])
    is_significant = along**2 * len(means) > thresholds.TOKENS_AGREE**2 * (ones * total - along**2)
    return float(along / ones) if is_significant else 0.0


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


def _agreement(figures: list[np.ndarray]) -> np.ndarray:
    """For each axis, the median of its lanes' figures over their scatter."""
    low, middle, high = np.array([np.nanquantile(lanes, [0.16, 0.5, 0.84]) for lanes in figures]).T
    return np.asarray(2 * middle / (high - low))


def is_out_of_range(signals: Signals, rows: list[int]) -> bool:
    """Values that a healthy root, logarithm or division makes a NaN of, or so large that a healthy op overflows."""
    least, most = signals["actual_min"][rows], signals["actual_max"][rows]
    has_crossed = (least <= 0) & (signals["golden_min"][rows] > 0)
    return bool((has_crossed | (np.maximum(-least, most) > thresholds.RUNAWAY * signals.magnitude[rows])).any())
