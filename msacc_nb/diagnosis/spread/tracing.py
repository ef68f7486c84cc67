"""Follow error through a run in execution order: where it starts, and what inherits it."""

import numpy as np

from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.arguments import differing_argument, differing_attributes
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.roles import is_model_input, weight_name
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.size.chance import by_chance, has_type_that_may_differ
from msacc_nb.diagnosis.size.feeders import Feeders
from msacc_nb.diagnosis.size.flips import judge_flips
from msacc_nb.diagnosis.size.growth import Growth
from msacc_nb.diagnosis.size.routing import MAY_BE_REROUTED, may_be_rerouted
from msacc_nb.diagnosis.size.scoring import Score, Scorer
from msacc_nb.diagnosis.size.training import Updates
from msacc_nb.diagnosis.spread.drift import Drift
from msacc_nb.diagnosis.trace import Origin, Trace
from msacc_nb.diagnosis.values import RowValues
from msacc_nb.tables import Cause, Clue

_MEASURES = {
    "token_error": "with each token set against its own size",
    "channel_error": "in the usual channel",
    "worst_token_error": "in the worst token",
    "worst_channel_error": "in the worst channel",
}


class Tracer:
    """With `by_tolerance`, each row's `rtol` and `atol` decide."""

    def __init__(
        self, signals: Signals, lineage: Lineage, growth: Growth, values: RowValues, trace: Trace, by_tolerance: bool
    ) -> None:
        self._signals, self._lineage, self._growth, self._values = signals, lineage, growth, values
        self._trace = trace
        self._scorer = Scorer(signals, lineage, growth, values)
        self._updates, self._drift = Updates(signals, lineage, growth, values), Drift(signals, lineage, growth)
        self._has_tolerance = by_tolerance & ~np.isnan(signals["mismatch_ratio"])
        self._carrying: dict[int, Origin] = {}
        self._ruled_out: set[int] = set()
        self._arguments: dict[tuple[int, str], list[int]] = {}

    def run(self) -> None:
        """Most rows need no visit: their error is small beside their inputs', and no fault runs before them."""
        signals, lineage = self._signals, self._lineage
        self._trace.excess[:] = np.minimum(self._growth.aggregate / thresholds.GROWTH, 0.99)
        due = (self._scorer.worth_scoring | self._drift.may_be) & ~lineage.is_copy
        due |= signals.broken | signals.integer | signals.checksummed | lineage.argument | self._has_tolerance
        due |= has_type_that_may_differ(signals) | _has_other_attributes(signals)
        is_due, place, faulty = due.tolist(), signals.place.tolist(), -1
        for row in np.flatnonzero(signals.differs).tolist():
            if is_due[row] or place[row] == faulty:
                self._visit(row, is_due[row])
                faulty = place[row] if row in self._carrying else faulty

    def _visit(self, row: int, is_due: bool) -> None:
        signals, trace = self._signals, self._trace
        parents = self._plausible_parents(row)
        tainted = [parent for parent in parents if parent in self._carrying]
        source = max((self._carrying[parent] for parent in tainted), key=lambda origin: origin.excess, default=None)
        score = Score(trace.excess[row])
        if is_due or len(parents) < len(self._lineage.parents(row)) or (tainted and self._scorer.looks_behind(row)):
            score = self._score(row, parents, tainted)
        if self._has_tolerance[row] and not signals["mismatch_ratio"][row]:
            trace.excess[row] = 0
            return
        if self._has_tolerance[row] and not (tainted or score.is_by_chance):
            score = score._replace(excess=max(score.excess, 1), caveat="")
            trace.remark(row, _outside_tolerance(signals, row))
        if score.excess < 1 and not (source or score.is_by_chance):
            score = self._drift.score(row, score)
            if score.excess >= 1 and (source := self._last_fault_before(row)):  # it may have hidden in the rounding
                score = Score(0)
        if not source and is_due and (source := self._spoilt_by(row)):
            score = Score(0)
        self._keep(row, score)
        if score.is_by_chance:
            self._carrying[row] = Origin(row, 0, 0, is_random=True)
        elif score.excess >= 1:
            self._start(row, source, self._growth.upstream[row] if score.upstream is None else score.upstream)
        elif source and (self._drift.may_be[row] or self._shows(row, source)):
            self._inherit(row, source)
            for parent in () if self._lineage.guessed[row] else tainted:  # whichever of them the error is from
                self._carrying[parent].reached = True
        elif signals.broken[row] or signals.checksummed[row]:
            trace.inherited[row] = np.inf
        elif not signals.restated[row]:
            trace.remark(row, score.form.evidence if score.form and signals.exact[row] else score.remark)

    def _score(self, row: int, parents: list[int], tainted: list[int]) -> Score:
        signals, growth = self._signals, self._growth
        if settled := by_chance(signals, growth, row, parents):
            return settled
        if signals.exact[row] or signals.checksummed[row]:
            score = judge_flips(signals, self._lineage, self._values, row, parents, tainted)
            if score.excess >= 1 and score.form and not signals.checksummed[row]:
                form = self._scorer.describe(row, [], growth.allowance(row, Feeders([])), None)
                score = score._replace(form=score.form.with_details(form))
            return score
        if tainted and (self._lineage.is_copy[row] or weight_name(signals, row)):  # dumped after its update
            return Score(0)
        score = self._updates.score(row) or self._scorer.score(row, parents, tainted)
        if not tainted and self._differing_settings(row):  # with a cause in hand, less growth is enough
            excess = signals.level[row] / (2 * (growth.upstream[row] + growth.rounding[row]))
            return score._replace(excess=max(score.excess, excess))
        return score

    def _last_fault_before(self, row: int) -> Origin | None:
        place, origins = self._signals.place, self._trace.origins
        return origins[-1] if origins and place[origins[-1].row] == place[row] else None

    def _spoilt_by(self, row: int) -> Origin | None:
        """For a weight in training, the first fault of an earlier step."""
        steps, origins = self._signals["step"], self._trace.origins
        return origins[0] if origins and steps[origins[0].row] < steps[row] and self._updates.is_trained(row) else None

    def _keep(self, row: int, score: Score) -> None:
        trace = self._trace
        trace.excess[row] = score.excess
        if score.caveat:
            trace.excuse(row, score.caveat, counts=score.is_result)
        if score.form and (score.excess >= 1 or not self._signals.exact[row]):
            trace.texts["pattern"][row] = score.form.kind
            trace.texts["pattern_evidence"][row] = trace.noted(row, score.form.evidence)

    def _plausible_parents(self, row: int) -> list[int]:
        """Where order is all there is, a fault that the next op did not show may be on a side branch, or be no fault.

        It is ruled out as this row's cause if it is far too large, or the row has an exact form of its own.
        """
        signals, parents = self._signals, self._lineage.parents(row)
        if not (self._lineage.guessed[row] and self._carrying):
            return parents
        parents = [parent for parent in parents if parent not in self._ruled_out]
        doubtful = [p for p in parents[1:] if p in self._carrying and not self._carrying[p].reached]
        if not doubtful or parents[0] in self._carrying or signals.integer[row]:
            return parents
        others = [parent for parent in parents if parent not in doubtful]
        if signals.carried[row] < thresholds.LOOK_GROWTH * signals.carried[others].max():
            return parents
        excess, form, *_ = self._scorer.score(row, others, [])
        kinds = {self._trace.texts["pattern"].get(self._carrying[parent].row) for parent in doubtful}
        is_own = form and form.fit >= 1 and form.kind not in {*kinds, "channel", "position"}
        if not (excess >= 1 and (is_own or signals.carried[row] < 0.02 * signals.carried[doubtful].min())):
            return parents
        self._ruled_out.update(doubtful)
        return others

    def _shows(self, row: int, source: Origin) -> bool:
        """Whether the row's error stands above what the run had before the fault."""
        signals, rounding = self._signals, self._growth.rounding[row]
        before = source.background + rounding
        if signals.carried[row] > max(min(2 * before, 0.7 * signals.level[source.row]), 1.5 * rounding):
            return True
        return bool(signals.local[row] > thresholds.LOCAL_GROWTH * before or self._has_tolerance[row])

    def _start(self, row: int, source: Origin | None, upstream: float) -> None:
        signals, trace = self._signals, self._trace
        background = source.background if source else float(upstream)
        origin = Origin(row, float(trace.excess[row]), background)
        trace.origins.append(origin)
        trace.texts["caveat"].pop(row, None)
        evidence = trace.texts["pattern_evidence"]
        if self._lineage.argument[row]:
            self._arguments.setdefault((int(signals.place[row]), signals.text("op")[row]), []).append(row)
            trace.texts["pattern"].pop(row, None)
            trace.clues.pop(row, None)
            evidence[row] = trace.noted(row, differing_argument(signals, row))
            return
        self._carrying[row] = origin
        if source and not source.is_random:
            trace.inherited[row] = source.excess
            trace.texts["error_source"][row] = signals.text("tensor")[source.row]
            source.reached = True
        if clue := self._fed_as(row):
            evidence[row] = f"{trace.noted(row, clue)}: {evidence.get(row) or self._size(row)}"
        elif row not in evidence:
            before = max(upstream, self._growth.noise[row])
            evidence[row] = self._size(row) + f", where inputs and rounding bring {before:.2g}" * bool(
                before < thresholds.NO_SIZE
            )
        trace.remark(row, *self._differing_settings(row))
        if may_be_rerouted(signals, self._growth, row):
            trace.remark(row, MAY_BE_REROUTED)
        if (skipped := self._lineage.unmatched_before(row)) is not None:
            name = signals.text("op")[skipped]
            trace.remark(row, f"{name} runs before it and has no golden, so the error may start there")

    def _size(self, row: int) -> str:
        """Over the whole tensor, and by whichever other measure shows far more."""
        signals = self._signals
        size, worst = f"relative error {signals.error[row]:.3g}", signals.error[row]
        for column, words in _MEASURES.items():
            if signals[column][row] > 3 * worst and not signals.restated[row]:
                return f"{size}, but {signals[column][row]:.3g} {words}"
        return size

    def _fed_as(self, row: int) -> Clue | None:
        signals = self._signals
        if weight := weight_name(signals, row):
            step = self._updates.last_agreed(row, self._trace.excess)
            return (
                Cause.WEIGHTS_DIFFER.given(weight=weight)
                if step is None
                else Cause.WEIGHTS_PARTED.given(weight=weight, step=step)
            )
        is_input = not self._lineage.has_parents[row] and is_model_input(signals, row)
        return Cause.INPUTS_DIFFER.given() if is_input else None

    def _differing_settings(self, row: int) -> list[str | Clue]:
        signals = self._signals
        if not signals.is_output[row]:
            return []
        arguments = self._arguments.get((int(signals.place[row]), signals.text("op")[row]), ())
        sides = (signals.text(name)[row] for name in ("op_type", "op_attributes", "golden_op_attributes"))
        return [*(differing_argument(signals, other) for other in arguments), *differing_attributes(*sides)]

    def _inherit(self, row: int, source: Origin) -> None:
        self._carrying[row] = source
        name = self._signals.text("tensor")[source.row]
        if source.is_random and not self._signals.broken[row]:
            self._trace.excuse(row, f"follows {name}, which is expected to differ")
            return
        source.reached = True
        self._trace.texts["caveat"].pop(row, None)
        self._trace.inherited[row] = source.excess or np.inf
        self._trace.texts["error_source"][row] = name


def _has_other_attributes(signals: Signals) -> np.ndarray:
    if "golden_op_attributes" not in signals.table:
        return np.zeros(signals.size, bool)
    return np.not_equal(*(np.array(signals.text(f"{side}op_attributes"), object) for side in ("", "golden_")))


def _outside_tolerance(signals: Signals, row: int) -> str:
    count = signals["mismatch_ratio"][row] * signals["elements"][row]
    limits = f"rtol {signals['rtol'][row]:g} and atol {signals['atol'][row]:g}"
    return f"{count:,.0f} of {signals['elements'][row]:,.0f} elements are outside {limits}"
