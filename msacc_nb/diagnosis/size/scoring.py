"""One row's score: how many times its error exceeds what a healthy op leaves, by its size or by its form."""

from math import prod
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.forms.examiner import Examiner
from msacc_nb.diagnosis.forms.figures import from_figures
from msacc_nb.diagnosis.forms.form import ErrorForm
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.recompute.recomputer import Inputs, Recomputer
from msacc_nb.diagnosis.roles import traits_of
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.size import second_faults
from msacc_nb.diagnosis.size.feeders import feeders_of
from msacc_nb.diagnosis.size.growth import Allowance, Growth
from msacc_nb.diagnosis.size.routing import rerouted
from msacc_nb.diagnosis.values import SAMPLE, RowValues
from msacc_nb.tables import Cause

CERTAIN = 1e6
"""The excess of something that rounding never does."""

_MOST_EXCESS = 1e5
_MOST_DESCRIBED = 256
_LEAST_SCANNED = 1 << 24
_LONG_SUM = 256
_UNSETTLED = (
    "its error is {:.0f} times its inputs', which values this large or this near 0 may cause in a healthy op. "
    "Dump the steps inside it, or run it in float32, to settle that"
)


class Score(NamedTuple):
    excess: float
    form: ErrorForm | None = None
    caveat: str = ""
    """Why the row cannot be judged."""
    remark: str = ""
    """Why a difference is no fault."""
    is_by_chance: bool = False
    """Whether what follows it cannot be judged either."""
    is_result: bool = True
    upstream: float | None = None
    """The worst error of the parents that feed the row, where those are fewer than it may have."""


class Scorer:
    """`worth_scoring` marks the rows that may score 1 with healthy inputs. It is chosen from the table alone."""

    def __init__(self, signals: Signals, lineage: Lineage, growth: Growth, values: RowValues) -> None:
        self._signals, self._lineage, self._growth, self._values = signals, lineage, growth, values
        self._examiner = Examiner(signals, lineage, values)
        self._recomputer = Recomputer(signals, lineage, values.with_padding(), self._examiner)
        self._second = second_faults.SecondFaults(signals, lineage, growth, values, self._examiner)
        self._convicted: set[str] = set()
        self._described = 0
        self._scans_left = max(_LEAST_SCANNED, 0.1 * np.nansum(signals["elements"]))

        rounding = growth.rounding
        nearest = np.hypot(lineage.likeliest(signals.level), rounding)
        has_grown = signals.level > thresholds.LOOK_GROWTH * np.hypot(growth.upstream, rounding)
        has_grown |= growth.over_nearest > thresholds.FORM_GROWTH
        lost = np.fmax(signals["golden_max"] - signals["actual_max"], signals["actual_min"] - signals["golden_min"])
        self._may_be_local = (growth.local > thresholds.FORM_GROWTH) | (
            signals["emptied_size"] > rounding * signals.rms / 10
        )
        self._has_crowd = signals["clipped"] >= thresholds.CROWD + 0.01 * signals["elements"] * (signals.epsilon > 0.01)
        self._has_crowd &= lost > thresholds.LOOK_GROWTH * nearest * signals.magnitude
        self._may_be_local |= self._has_crowd
        line = np.maximum(np.abs(signals.gain - 1), np.abs(signals.shift))
        has_line = line > np.maximum(thresholds.LEAST_SHARE**0.5 * signals.error, thresholds.SIGNIFICANT * rounding)
        self.worth_scoring = has_grown | self._may_be_local | has_line | (lineage.worst(growth.is_residue) > 0)

    def score(self, row: int, parents: list[int], tainted: list[int]) -> Score:
        """`tainted` are the parents that carry a fault's error."""
        signals = self._signals
        feeders = feeders_of(signals, self._lineage, self._values, row, parents)
        parents = parents if tainted else feeders.parents
        allowance = self._growth.allowance(row, feeders._replace(parents=parents))
        if signals.broken[row]:
            if np.isinf(allowance.upstream) or second_faults.is_out_of_range(signals, tainted):
                return Score(0)
            form = from_figures(signals, row)[0]
            return Score(CERTAIN, self._examiner.overflow(row, form) if self._may_scan(row) else form)
        score = self._behind_fault(row, parents, tainted, allowance) if tainted else self._own(row, parents, allowance)
        if score.excess >= 1 and not (tainted and score.form and score.form.share):
            score = score._replace(form=self.describe(row, parents, allowance, score.form))
        upstream = allowance.upstream if len(parents) < len(self._lineage.parents(row)) else None
        return score._replace(excess=min(score.excess, _MOST_EXCESS), upstream=upstream)

    def looks_behind(self, row: int) -> bool:
        """Whether the row is worth scoring if a fault's error reaches it."""
        return self._second.look(row) > 0

    def _own(self, row: int, parents: list[int], allowance: Allowance) -> Score:
        """Its inputs hold only rounding. An estimate may excuse it, but a recomputation has the last word."""
        signals, growth = self._signals, self._growth
        usual, at_most = (
            growth.excess(row, allowance, amplified) for amplified in (allowance.usual, allowance.at_most)
        )
        sought = self._sought(row, allowance, usual, at_most)
        proofs = [(self._proof(row, parents, form, allowance), form) for form in sought]
        by_form, form = max(proofs, key=itemgetter(0), default=(0.0, None))
        excess, name, times = max(usual, by_form), signals.text("tensor")[row], growth.aggregate[row]
        own = None
        if allowance.upstream and (excess >= 1 or times > thresholds.GROWTH) and name not in self._convicted:
            own = self._recomputer.score(row, Inputs(parents, [], []), allowance, SAMPLE, settle=excess >= 1)
        if own and own.excess < 1 and (own.is_whole or self._is_nowhere_worse(row, parents, allowance)):
            return Score(min(own.excess, excess))
        if excess < 1:
            return Score(own.excess, own.form) if own else Score(excess, form if form and form.share > 0.5 else None)
        if not own and by_form < 1:
            if at_most < 1:
                return Score(at_most, caveat=_UNSETTLED.format(times) if times > thresholds.UNSETTLED_GROWTH else "")
            healthy = thresholds.GROWTH * np.hypot(allowance.usual, allowance.floor)
            if words := rerouted(signals, self._lineage, self._values, row, healthy):
                return Score(0, remark=words)
        self._convicted.add(name)
        return Score(excess, form if by_form >= 1 else None)

    def _sought(self, row: int, allowance: Allowance, usual: float, at_most: float) -> list[ErrorForm]:
        """The forms that may convict a row where its size does not. The table's figures say how much to read."""
        signals = self._signals
        if signals.restated[row]:
            return []
        forms = from_figures(signals, row)
        has_grown = signals.level[row] > thresholds.LOOK_GROWTH * np.hypot(allowance.upstream, allowance.rounding)
        is_local = signals["emptied_size"][row] > allowance.least_emptied or self._has_crowd[row]
        is_local |= self._growth.local[row] > thresholds.LOCAL_GROWTH
        is_local |= signals.local[row] > thresholds.GARBAGE + thresholds.LOCAL_GROWTH * allowance.rounding
        if at_most >= 1:
            return forms
        if usual >= 1 or (self._may_be_local[row] and is_local):  # only an estimate excuses the first
            return forms + self._examiner.forms(row, allowance, scans=True)
        spread = signals["golden_std"][row]  # beside a large mean, even misplaced values are a small error
        if has_grown and signals["rmse"][row] > thresholds.FORM_GROWTH * allowance.upstream * spread:
            return forms + self._examiner.forms(row, allowance, scans=False)
        return forms + self._examiner.even_forms(row) if has_grown else forms

    def _is_nowhere_worse(self, row: int, parents: list[int], allowance: Allowance) -> bool:
        """A sample says nothing of a token or a channel that it lacks, so the table must show that none stands out."""
        worst = self._signals["max_abs_error"]
        if (
            worst[row] < thresholds.LOOK_GROWTH * worst[parents].max()
            and not self._signals["emptied_size"][row] > allowance.least_emptied
        ):
            return True
        return self._growth.excess(row, allowance, self._signals.level[row]) < 1

    def _proof(self, row: int, parents: list[int], form: ErrorForm, allowance: Allowance) -> float:
        """The excess that a form gives on its own."""
        if form.mark == "limit":
            return max(form.size / allowance.rounding, 1)
        if form.mark in ("grid", "plateau"):
            return form.size / (thresholds.LOOK_GROWTH * np.hypot(allowance.upstream, allowance.rounding))
        if form.mark == "leap":  # one noisy token may reach all later ones
            return form.size / (
                thresholds.GROWTH * np.hypot(max(allowance.worst_token, allowance.usual), allowance.floor)
            )
        if form.mark == "vector":  # rounded weights give one too
            return form.size / (thresholds.FORM_GROWTH * np.hypot(allowance.usual, allowance.floor))
        if form.mark:
            return form.size / (thresholds.GROWTH * allowance.brought)
        if form.kind not in ("scale", "offset") or form.share < thresholds.LEAST_SHARE:
            return 0.0
        signals = self._signals
        nearest = [parent for parent in parents if not (signals.exact[parent] or signals.restated[parent])]
        nearest = nearest[:1] if self._lineage.guessed[row] else nearest
        lines = np.abs(signals.gain - 1 if form.kind == "scale" else signals.shift)[nearest] if nearest else np.zeros(0)
        lines = np.fmax(
            lines, (signals.level[nearest] - signals.error[nearest]) / 2
        )  # large values hide the others' factor
        # A few values' errors are broadcast over the whole output.
        inherited = np.where(signals["elements"][nearest] < 32, np.fmax(signals.level[nearest], allowance.usual), lines)
        # Noise lines up with the golden by chance: the more so if a few large values carry the tensor, or if
        # weights turn each of a few tokens' errors the same way.
        crest = np.nan_to_num(2 * signals.magnitude[row] / signals.rms[row], nan=np.inf) if form.kind == "scale" else 4
        shape, traits = signals.shapes[row], traits_of(signals, row) | traits_of(signals, self._lineage.host(row))
        may_mix = not (signals.text("op_type")[row] and traits.isdisjoint({"product", "attention"}))
        # A type that says nothing may be a product, if it makes another number of channels.
        may_mix |= not traits and any(signals.shapes[parent][-1:] != shape[-1:] for parent in nearest)
        if may_mix and form.share < thresholds.CLEAR_SHARE:  # attention moves a whole tensor's norm
            return 0.0
        chance = max(
            crest / np.sqrt(signals["elements"][row]), prod(shape[:-1]) ** -0.5 * may_mix, thresholds.LEAST_CHANCE
        )
        stray = max(signals.error[row] * np.sqrt(1 - form.share), allowance.usual if chance > 0.7 else 0)
        luck = min(chance, 1) * max(stray, allowance.upstream) + min(stray, 1) ** 2
        is_few = signals["elements"][row] < thresholds.FEW_ELEMENTS
        luck += allowance.floor * (1.5 if is_few else 0.6)  # truncation shrinks every value
        return float(form.size / (thresholds.SIGNIFICANT * (luck + inherited.max(initial=0))))

    def _behind_fault(self, row: int, parents: list[int], tainted: list[int], allowance: Allowance) -> Score:
        excess = self._growth.excess(row, allowance, allowance.at_most) / thresholds.BEHIND_FAULT
        look = SAMPLE if excess >= 1 else self._second.look(row)
        if not look or self._signals.restated[row] or np.isinf(allowance.upstream):
            return Score(excess)
        origins = [parent for parent in tainted if self._signals.text("tensor")[parent] in self._convicted]
        if own := self._recomputer.score(row, Inputs(parents, tainted, origins), allowance, look, settle=excess >= 1):
            return Score(own.excess, own.form)
        form = self._second.new_form(row, tainted, allowance, look)
        return Score(max(excess, second_faults.NEW), form) if form else Score(excess)

    def describe(self, row: int, parents: list[int], allowance: Allowance, proof: ErrorForm | None) -> ErrorForm | None:
        """The form that says most about a suspect. Only the first few hundred are read for it."""
        signals = self._signals
        if signals.restated[row]:
            return None
        forms = from_figures(signals, row)
        self._described += 1
        if self._described <= _MOST_DESCRIBED:
            forms += self._examiner.forms(row, allowance, scans=self._may_scan(row))
        telling = [form for form in forms if form.share >= 0.5 or self._proof(row, parents, form, allowance) >= 1]
        best = max(telling, key=lambda form: form.fit, default=proof)
        return best or self._long_sum(row, parents, allowance)

    def _long_sum(self, row: int, parents: list[int], allowance: Allowance) -> ErrorForm | None:
        signals = self._signals
        if traits_of(signals, row) & {"product", "convolution"} != {"product"} or not parents:
            return None
        shape, result = signals.shapes[parents[0]], signals.shapes[row]
        terms = shape[-1] if shape and shape[:-1] == result[:-1] else 0
        if terms < _LONG_SUM or signals.level[row] > 2 * allowance.floor * np.sqrt(terms):
            return None
        return ErrorForm("precision", Cause.LONG_SUM.given(terms=terms), 0)

    def _may_scan(self, row: int) -> bool:
        """A limit on describing, never on finding. The first scan may be of any size."""
        may = self._scans_left > 0
        self._scans_left -= self._signals["elements"][row]
        return bool(may)
