"""From each op's own error to the evidence columns. Rows that were not replayed keep what two dumps gave."""

from itertools import takewhile
from typing import Any, Protocol

import numpy as np
import pandas as pd

from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.arguments import differing_attributes
from msacc_nb.diagnosis.forms.form import ErrorForm
from msacc_nb.diagnosis.harmless import set_aside_harmless
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.own.errors import OwnErrors, by_token
from msacc_nb.diagnosis.own.size import own_excess
from msacc_nb.diagnosis.own.weights import TOKENS, follows_input, linear_growth
from msacc_nb.diagnosis.ruling import ruled
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.size.feeders import Feeders
from msacc_nb.diagnosis.size.growth import Growth
from msacc_nb.diagnosis.size.scoring import Scorer
from msacc_nb.diagnosis.trace import Trace
from msacc_nb.diagnosis.values import RowValues, Sample
from msacc_nb.errors import joined
from msacc_nb.tables import Cause, Status, Verdict, causes_cell, clues_in, has, numbers, with_columns, words
from msacc_nb.tables.schema import COLUMNS

_ON_ANSWERS = (Cause.TOP_CLASS_CHANGED, Cause.TOKEN_CHANGED)
_CLEAR = 0.95  # tokens have much in common, so other weights also add much the same vector to each
_TIPPED = "rounding may have tipped a router's choice. Dump the router's outputs to check it"
_NO_VALUES = "the dump has no values for it, or only a part of the tensor"


class Wires(Protocol):
    parents: list[list[int]]
    hosts: np.ndarray
    """The row that answers for each row's error."""
    unforced: list[list[int]]
    """For each row, those before it whose values could not be put into the model."""
    last: list[int]
    """The rows nearest to the model's outputs."""


def judge_own_errors(
    table: pd.DataFrame, found: OwnErrors, wires: Wires, floor: np.ndarray, *, by_tolerance: bool
) -> Any:
    """`floor` is what rounding each row itself leaves."""
    with np.errstate(all="ignore"):
        judge = _Judge(found.with_stand_ins(table), found, wires, floor)
        judge.blame(by_tolerance)
        judge.spread(by_tolerance)
        return ruled(with_columns(judge.table, judge.columns()))


class _Judge:
    def __init__(self, table: pd.DataFrame, found: OwnErrors, wires: Wires, floor: np.ndarray) -> None:
        self.table, self._found, self._wires, self._floor = table, found, wires, floor
        self._whole = Signals(table.drop(columns="caveat"))
        self._own = own = Signals(found.against_local(table).drop(columns="padded", errors="ignore"))
        self._trace, self._names = Trace(len(table)), own.text("tensor")
        lineage, values = Lineage(own), RowValues(own, {}, True)
        self._values, self._whole_values = values, RowValues(self._whole, {}, True)
        set_aside_harmless(own, lineage, values, self._trace)
        self._error = np.where(own.restated | own.exact, own.error, by_token(found.error))
        self._noise = np.where(own.exact, np.sqrt(found.noise["mismatch_ratio"]), np.fmax(by_token(found.noise), floor))
        self._growth = Growth(own, lineage, self._noise)
        self._scorer = Scorer(own, lineage, self._growth, values)
        self._linear: set[str] = set()
        self._is_kept_suspect = ~found.is_replayed & has(table, Verdict.SUSPECT)
        self._is_kept_suspect[list(found.covered)] = False

    def blame(self, by_tolerance: bool) -> None:
        own, trace, wires = self._own, self._trace, self._wires
        excess = own_excess(own, self._found.noise, self._floor)
        for row, noise in self._found.doubtful.items():
            if excess[row] < 1 and (samples := self._input_and_output(row)):
                growth = linear_growth(*samples, noise) / thresholds.LINEAR_GROWTH
                if growth >= 1:
                    excess[row] = growth
                    self._linear.add(own.text("op")[row])
        excess[own.exact & has(self.table, Verdict.OK)] = 0  # two dumps showed that the scores were tied
        bearable = np.minimum(thresholds.UNSETTLED_GROWTH * self._found.coarseness, thresholds.GARBAGE)
        self._is_ruined = (excess < 1) & (bearable > 0) & (self._error > bearable)
        excess = np.where(self._is_ruined, self._error / bearable, excess)
        if by_tolerance:
            excess = np.where(own["mismatch_ratio"] > 0, np.fmax(excess, 1), 0)
        trace.excess[:] = np.where(excess < 1, excess, 0)
        accused = np.flatnonzero(excess >= 1).tolist()
        self._largest_calls = {own.text("op")[row]: row for row in sorted(accused, key=own["elements"].__getitem__)}
        for row in sorted(accused, key=lambda row: -excess[row]):
            if self._found.close_calls.get(row, 0) > 0.5:
                trace.excuse(row, _TIPPED)
            elif not (self._follows_a_fault(row) or (excess[wires.unforced[row]] >= 1).any()):
                host = int(wires.hosts[row]) if self._found.is_replayed[wires.hosts[row]] else row
                if trace.excess[host] < 1:
                    self._accuse(host, row, excess[row])
                if host != row:
                    trace.inherited[row], trace.texts["error_source"][row] = excess[row], self._names[host]
        if not ((trace.excess >= 1) | self._is_kept_suspect).any():
            self._accuse_of_drift()

    def _follows_a_fault(self, row: int) -> bool:
        """Kernels differ in how far a NaN spreads. And what could not be put into the model is still in the row."""
        parents = self._wires.parents[row]
        return bool(
            (self._own.broken[row] and self._whole.broken[parents].any()) or self._is_kept_suspect[parents].any()
        )

    def _accuse(self, host: int, row: int, excess: float) -> None:
        own, trace = self._own, self._trace
        form = self._form(row)
        size = f"its own error is {self._error[row]:.3g}, where a correct kernel leaves {self._noise[row]:.2g}"
        if own.exact[row] or own.broken[row]:
            size = "" if form else f"{own['differing'][row]:,.0f} of {own['elements'][row]:,.0f} values differ"
        if self._is_ruined[row]:
            size = f"its type is too coarse for these values: even a correct kernel leaves {self._noise[row]:.2g}"
            form = ErrorForm("precision", form.evidence if form and isinstance(form.evidence, str) else "", 1)
        trace.excess[host] = excess
        trace.texts["pattern"][host] = form.kind if form else "unknown"
        trace.texts["pattern_evidence"][host] = joined(form and trace.noted(host, form.evidence), size)
        if host != row:
            self._error[host], self._noise[host] = self._error[row], self._noise[row]
            trace.remark(host, Cause.ARISES_INSIDE.given(tensor=self._names[row]))
        sides = (own.text(name)[host] for name in ("op_type", "op_attributes", "golden_op_attributes"))
        trace.remark(host, *differing_attributes(*sides))

    def _form(self, row: int) -> ErrorForm | None:
        if self._own.broken[row]:
            return self._scorer.score(row, [], []).form
        parents = self._wires.parents[row]
        form = self._scorer.describe(row, parents, self._growth.allowance(row, Feeders([])), None)
        is_vague = form is None or form.share < _CLEAR or form.kind == "unknown"
        if is_vague and self._has_other_weights(row):
            return ErrorForm("unknown", Cause.FOLLOWS_INPUT.given(), 1)
        return form

    def _has_other_weights(self, row: int) -> bool:
        """A decoding step has too few tokens to tell, so the op's largest call speaks for all."""
        op = self._own.text("op")[row]
        return op in self._linear or bool(
            (samples := self._input_and_output(self._largest_calls[op])) and follows_input(*samples)
        )

    def _input_and_output(self, row: int) -> tuple[Sample, Sample] | None:
        """Of a product with one input."""
        parents = self._wires.parents[row]
        if len(parents) != 1 or not self._found.is_product[row]:
            return None
        limits = (TOKENS * (self._own.shapes[one] or (1,))[-1] for one in (parents[0], row))
        given, made = self._whole_values.sample(parents[0], next(limits)), self._values.sample(row, next(limits))
        return (given, made) if given and made else None

    def _accuse_of_drift(self) -> None:
        """Each op may be as right as its precision lets it be, and the result still be ruined."""
        whole, is_judged = self._whole, ~has(self.table, Verdict.UNKNOWN)
        results = [row for row in self._wires.last if is_judged[row]]
        if whole.run.any():  # the model's own run may go on with another token, so only its first call counts
            first = takewhile(lambda row: not whole.run[row], self._found.order)
            results = [row for row in first if is_judged[row] and whole.is_output[row] and not whole.exact[row]][-1:]
        if (ruin := self._whole.error[results].max(initial=0)) > thresholds.GARBAGE:
            row = int(np.argmax(np.nan_to_num(self._error) * (self._found.is_replayed & ~self._own.exact)))
            host, trace = int(self._wires.hosts[row]), self._trace
            trace.excess[host], trace.texts["pattern"][host] = ruin / thresholds.GARBAGE, "drift"
            trace.texts["pattern_evidence"][host] = (
                f"the model's output is off by {ruin:.2g} (relative), although each op is as right as its type allows. "
                f"This one adds the most, {self._error[row]:.2g}"
            )

    def spread(self, by_tolerance: bool) -> None:
        """A row is affected if a suspect's error can reach it, and it shows more error than the run had before."""
        whole, trace = self._whole, self._trace
        excess = np.where(self._is_kept_suspect, numbers(self.table, "excess"), trace.excess)
        was_off = has(self.table, Verdict.SUSPECT, Verdict.AFFECTED)
        row_of = {(place, name): row for row, (place, name) in enumerate(zip(whole.place, self._names, strict=True))}
        sources = {row: row for row in np.flatnonzero(excess >= 1).tolist()}
        sources |= {row: row_of[whole.place[row], name] for row, name in trace.texts["error_source"].items()}
        latest: list[int] = []
        for row in self._found.order:
            reaching = [sources[parent] for parent in self._wires.parents[row] if parent in sources]
            if row in sources:
                latest = [sources[row]]
            elif reaching or (latest and was_off[row]):  # a cache carries error from step to step
                sources[row] = source = max(reaching or latest, key=excess.__getitem__)
                if whole.carried[row] > max(0.7 * self._error[source], 1.5 * self._floor[row]) or was_off[row]:
                    trace.inherited[row], trace.texts["error_source"][row] = excess[source], self._names[source]
            if by_tolerance and row not in sources and whole["mismatch_ratio"][row] > 0:
                trace.inherited[row] = 1

    def columns(self) -> dict[str, Any]:
        table, trace, found = self.table, self._trace, self._found
        kept = ~found.is_replayed
        for row, clues in enumerate(clues_in(table)):
            trace.remark(
                row,
                found.remarks.get(row, ""),
                *(clue for clue in clues if clue.cause in _ON_ANSWERS and not kept[row]),
            )
        figures = {"excess": trace.excess, "inherited_excess": trace.inherited, "score_cap": trace.cap}
        columns: dict[str, Any] = {name: np.where(kept, numbers(table, name), new) for name, new in figures.items()}
        texts = trace.texts | {"causes": {row: causes_cell(clues) for row, clues in trace.clues.items()}}
        for name, cells in texts.items():
            columns[name] = np.where(kept, np.array(words(table, name), object), "")
            columns[name][list(cells)] = list(cells.values())
        for row in np.flatnonzero(kept & has(table, Status.COMPARED)).tolist():
            columns["remark"][row] = joined(
                columns["remark"][row], f"not replayed: {found.why_not.get(row, _NO_VALUES)}"
            )
        for row, why in found.covered.items():
            columns["caveat"][row], columns["causes"][row] = why, ""
        columns["local_error"], columns["local_noise"] = np.where(kept, np.nan, [self._error, self._noise])
        places = found.places("local_")
        return columns | {name: places[name] for name in places if name in COLUMNS}
