"""Follow error through a run in execution order: where it starts, and what inherits it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from msacc_nb.analysis.diagnosis.allowance import GROWTH, Allowances
from msacc_nb.analysis.diagnosis.arguments import differing_argument, differing_attributes
from msacc_nb.analysis.diagnosis.candidates import choose
from msacc_nb.analysis.diagnosis.discrete import judge_flips
from msacc_nb.analysis.diagnosis.examiner import Examiner
from msacc_nb.analysis.diagnosis.lineage import Lineage
from msacc_nb.analysis.diagnosis.pattern import Pattern
from msacc_nb.analysis.diagnosis.scoring import Scorer
from msacc_nb.analysis.diagnosis.signals import Signals, is_among
from msacc_nb.analysis.diagnosis.traits import is_model_input, traits_of, weight_name
from msacc_nb.tables.op_catalog import classes_of

_EXACT_EXCESS = 1e3
_GARBAGE = 0.2
_DRIFT = 300.0  # times the run's coarsest rounding; a healthy ResNet-50 in float16 reaches about 100
_EXPECTED = {
    "random": "a random op, so the two runs draw different values",
    "overflow_status": "a device status flag, not a result",
    "control": "a control op, with no result to judge",
}


@dataclass
class Origin:
    """A row where error starts."""

    row: int
    excess: float
    background: float
    """The error that its inputs already had."""
    is_random: bool = False
    reached: bool = False


class Tracer:
    def __init__(self, signals: Signals, lineage: Lineage, examiner: Examiner, by_tolerance: bool) -> None:
        self._signals, self._lineage, self._examiner = signals, lineage, examiner
        self._allowances = Allowances(signals, lineage)
        self._scorer = Scorer(signals, lineage, self._allowances, examiner)
        self._candidates = choose(signals, lineage, self._allowances)
        self._has_tolerance = by_tolerance & ~np.isnan(signals["mismatch_ratio"])
        self._carrying: dict[int, Origin] = {}
        self._ruled_out: set[int] = set()
        self._origins: list[Origin] = []
        self._arguments: dict[tuple[int, str], list[int]] = {}
        self.upstream = self._allowances.upstream
        self.excess = np.nan_to_num(signals.error / (GROWTH * (self.upstream + self._allowances.floor)))
        self.excess = np.minimum(self.excess, 0.99)  # whatever can pass 1 is scored one by one
        self.inherited = np.zeros(signals.size)
        self.cap = np.full(signals.size, np.inf)
        self.texts: dict[str, dict[int, str]] = {
            name: {} for name in ("pattern", "pattern_evidence", "remark", "error_source", "caveat")
        }

    def run(self) -> None:
        signals = self._signals
        excused = is_among(signals.table, "op_type", *_types_expected_to_differ(signals)) & signals.is_output
        scored = (self._candidates.scored | self._has_tolerance | excused | _has_other_attributes(signals)).tolist()
        place, faulty = signals.place.tolist(), -1
        for row in np.flatnonzero(signals.differs).tolist():
            if scored[row] or place[row] == faulty:
                self._visit(row, scored[row])
                faulty = place[row] if row in self._carrying else faulty
        self._mark_drift()
        self._excuse_receivers()
        self._rank()

    def _visit(self, row: int, is_scored: bool) -> None:
        signals = self._signals
        parents = self._plausible_parents(row)
        is_scored = is_scored or len(parents) < len(self._lineage.parents(row))
        tainted = [parent for parent in parents if parent in self._carrying]
        source = max((self._carrying[parent] for parent in tainted), key=lambda origin: origin.excess, default=None)
        look = int((self._candidates.look_after_fault if tainted else self._candidates.look)[row])
        if is_scored or look:
            self.excess[row] = self._excess(row, parents, tainted, look)
        if self._has_tolerance[row] and not signals["mismatch_ratio"][row]:
            self.excess[row] = 0
            return
        if self._has_tolerance[row] and not tainted and row not in self.texts["caveat"]:
            self.excess[row] = max(self.excess[row], 1)
            self.remark(row, _outside_tolerance(signals, row))
        if row in self.texts["caveat"]:
            self._carrying[row] = Origin(row, 0, 0, is_random=True)
        elif self.excess[row] >= 1:
            self._start(row, source)
        elif source and (self._shows(row, source) or self._hides(row, tainted)):
            self._inherit(row, source)
        elif signals.broken[row] or signals.exact[row] or signals.checksummed[row]:
            self.inherited[row] = np.inf

    def _plausible_parents(self, row: int) -> list[int]:
        """Where order is all there is, a fault that the next op did not show may be on a side branch, or be no fault.

        It is ruled out as this row's cause if it is far too large, or the row has an exact structure of its own.
        """
        signals, parents = self._signals, self._lineage.parents(row)
        if self._lineage.guessed[row]:
            parents = [parent for parent in parents if parent not in self._ruled_out]
        doubtful = [p for p in parents[1:] if p in self._carrying and not self._carrying[p].reached]
        if not (self._lineage.guessed[row] and doubtful) or parents[0] in self._carrying or signals.integer[row]:
            return parents
        others = [parent for parent in parents if parent not in doubtful]
        excess, pattern = self._scorer.score(row, others, [], 0)
        kinds = {self.texts["pattern"].get(self._carrying[parent].row) for parent in doubtful}
        is_own = pattern and pattern.fit >= 1 and pattern.kind not in {*kinds, "channel"}
        is_dwarfed = all(signals.carried[row] < 0.02 * signals.carried[parent] for parent in doubtful)
        if not (excess >= 1 and (is_own or is_dwarfed)):
            return parents
        self._ruled_out.update(doubtful)
        return others

    def _excess(self, row: int, parents: list[int], tainted: list[int], look: int) -> float:
        signals = self._signals
        traits = traits_of(signals, row) if signals.is_output[row] else frozenset()
        caveat = next((words for name, words in _EXPECTED.items() if name in traits), "")
        if caveat and not signals.broken[row] and not _is_dropout_off(signals, row, self.upstream[row]):
            self.texts["caveat"][row] = caveat
            return 0
        if signals.exact[row] or signals.checksummed[row]:
            flips = judge_flips(signals, self._lineage, self._examiner, row, parents)
            self.texts["pattern_evidence"][row] = flips.evidence
            if flips.caveat:
                self.texts["caveat"][row] = flips.caveat
            if flips.is_explained:
                return 0
            self._describe(row, self._scorer.score(row, [], [], 0).pattern if signals.exact[row] else None)
            return _EXACT_EXCESS
        excess, pattern = self._scorer.score(row, parents, tainted, look)
        self._describe(row, pattern)
        if not tainted and self._differing_settings(row):  # with a cause in hand, less growth is enough
            excess = max(excess, signals.error[row] / (2 * (self.upstream[row] + self._allowances.rounding[row])))
        if tainted and weight_name(signals, row):  # dumped after the update
            return 0
        if excess >= 1 and self._lineage.is_fed[row] and not self._lineage.argument[row] and self._is_trained(row):
            self.inherited[row] = np.inf
            self.remark(row, "a weight that earlier steps have updated")
            self._carrying[row] = Origin(row, np.inf, 0)
            return 0
        return excess

    def _describe(self, row: int, pattern: Pattern | None) -> None:
        if pattern:
            exact = self.texts["pattern_evidence"].get(row)
            self.texts["pattern"][row] = pattern.kind
            self.texts["pattern_evidence"][row] = f"{exact}; {pattern.evidence}" if exact else pattern.evidence

    def _shows(self, row: int, source: Origin) -> bool:
        """Whether the row's error stands above what the run had before the fault."""
        signals = self._signals
        level = min(2 * (source.background + self._allowances.rounding[row]), 0.7 * signals.error[source.row])
        level = max(level, 1.5 * self._allowances.rounding[row])
        return bool(signals.carried[row] > level or signals.exact[row] or self._has_tolerance[row])

    def _hides(self, row: int, tainted: list[int]) -> bool:
        """Whether a large addend only dwarfs the error, which a later subtraction would bring out again."""
        signals = self._signals
        return not self._lineage.guessed[row] and any(
            signals.rms[row] > 3 * signals.rms[parent] and signals["rmse"][row] > 0.5 * signals["rmse"][parent]
            for parent in tainted
        )

    def _start(self, row: int, source: Origin | None) -> None:
        signals = self._signals
        origin = Origin(row, float(self.excess[row]), source.background if source else float(self.upstream[row]))
        call = (int(signals.place[row]), signals.text("op")[row])
        self._origins.append(origin)
        if self._lineage.argument[row]:
            self._arguments.setdefault(call, []).append(row)
            self.texts["pattern"].pop(row, None)
            self.texts["pattern_evidence"][row] = differing_argument(signals, row)
            return
        self._carrying[row] = origin
        if source and not source.is_random:
            self.inherited[row] = source.excess
            self.texts["error_source"][row] = signals.text("tensor")[source.row]
            source.reached = True
        weight = weight_name(signals, row)
        if weight or (not self._lineage.has_parents[row] and is_model_input(signals, row)):
            size = f"relative error {signals.error[row]:.3g}"
            subject = f"the weights differ ({weight})" if weight else "the inputs differ"
            self.texts["pattern_evidence"][row] = f"{subject}: {self.texts['pattern_evidence'].get(row, size)}"
        self.remark(row, self._differing_settings(row))

    def _differing_settings(self, row: int) -> str:
        signals = self._signals
        if not signals.is_output[row]:
            return ""
        arguments = self._arguments.get((int(signals.place[row]), signals.text("op")[row]), ())
        sides = (signals.text(name)[row] for name in ("op_type", "op_attributes", "golden_op_attributes"))
        found = [*(differing_argument(signals, other) for other in arguments), *differing_attributes(*sides)]
        return "; ".join(dict.fromkeys(found))

    def _inherit(self, row: int, source: Origin) -> None:
        self._carrying[row] = source
        name = self._signals.text("tensor")[source.row]
        if source.is_random and not self._signals.broken[row]:
            self.texts["caveat"][row] = f"follows {name}, which is expected to differ"
            return
        source.reached = True
        self.inherited[row] = source.excess or np.inf
        self.texts["error_source"][row] = name

    def remark(self, row: int, words: str) -> None:
        if words:
            self.texts["remark"][row] = "; ".join(filter(None, (self.texts["remark"].get(row), words)))

    def _mark_drift(self) -> None:
        """Error that no single op adds, but which has grown too large to pass."""
        signals = self._signals
        coarsest = np.max(self._allowances.floor[signals.measured & ~signals.exact], initial=0) / 1.5
        drifted = (signals.error > min(_DRIFT * coarsest, 0.9)) & (signals.error > 20 * coarsest)
        self.inherited[drifted & (self.inherited == 0) & (self.excess < 1) & ~self._has_tolerance] = np.inf

    def _excuse_receivers(self) -> None:
        """A collective op hands one rank's error to the others, whose own inputs are sound."""
        signals = self._signals
        steps = np.nan_to_num(signals["step"], nan=-1)
        receivers = {
            origin.row
            for origin in self._origins
            if signals.is_output[origin.row] and "communication" in traits_of(signals, origin.row)
        }
        senders = {steps[origin.row]: origin for origin in reversed(self._origins) if origin.row not in receivers}
        for row in receivers:
            sender = senders.get(steps[row])
            if sender and abs(signals["rank"][sender.row] - signals["rank"][row]) > 0:
                self.excess[row], self.inherited[row] = 0, sender.excess
                self.texts["error_source"][row] = signals.text("tensor")[sender.row]
                self.remark(row, f"it comes from rank {signals['rank'][sender.row]:.0f}")
        self._origins = [origin for origin in self._origins if self.excess[origin.row] >= 1]

    def _rank(self) -> None:
        """Cap the scores of suspects that are less likely than their size says."""
        signals, lineage = self._signals, self._lineage
        row_of = {(signals.place[origin.row], signals.text("tensor")[origin.row]): origin for origin in self._origins}
        first_of_name: dict[str, Origin] = {}
        first_in_place: dict[int, Origin] = {}
        first_step: tuple[float, float] = (np.inf, np.inf)
        for origin in self._origins:
            row, name, step = origin.row, signals.text("tensor")[origin.row], signals["step"][origin.row]
            has_consumer = lineage.consumed[row] or (lineage.guessed[row] and lineage.has_children[row])
            if not origin.reached and has_consumer and lineage.has_children[row] and signals.carried[row] > _GARBAGE:
                self._set_aside(row)
                continue
            source = row_of.get((signals.place[row], self.texts["error_source"].get(row, "")))
            earlier = first_of_name.setdefault(name, origin)
            first = first_in_place.setdefault(signals.place[row], origin)
            for other in (source, earlier, first if lineage.guessed[first.row] else None):
                if other and other is not origin and self.cap[other.row] >= 1:
                    self.cap[row] = min(self.cap[row], max(0.99 * min(other.excess, self.cap[other.row]), 1))
            if step > first_step[0]:
                self.cap[row] = min(self.cap[row], max(0.99 * first_step[1], 1))
            elif step <= first_step[0]:
                score = min(origin.excess, self.cap[row])
                first_step = (step, max(score, first_step[1]) if step == first_step[0] else score)

    def _set_aside(self, row: int) -> None:
        if self._lineage.argument[row]:
            return
        self.cap[row] = 0.9
        if "looks quantised" in self.texts["pattern_evidence"].get(row, ""):
            self.excess[row], self.texts["caveat"][row] = 0, self.texts["pattern_evidence"][row]
        else:
            self.remark(row, "the error does not reach the consumer, so the dump itself may be at fault")

    @cached_property
    def _worst_before_step(self) -> dict[float, float]:
        signals = self._signals
        steps, position = np.unique(np.nan_to_num(signals["step"]), return_inverse=True)
        types = set(signals.text("op_type"))
        trains = any("optimizer" in classes_of(name) or "Grad" in name for name in types)
        if not (trains or is_among(signals.table, "direction", "backward").any()):
            return {}
        worst = np.zeros(len(steps))
        np.maximum.at(worst, position, signals.carried)
        return dict(zip(steps[1:].tolist(), np.maximum.accumulate(worst).tolist(), strict=False))

    def _is_trained(self, row: int) -> bool:
        """In training, each step's error passes into the next one's weights."""
        worst = self._worst_before_step.get(self._signals["step"][row], 0)
        return bool(self._signals.carried[row] <= GROWTH * np.sqrt(worst))


def _types_expected_to_differ(signals: Signals) -> list[str]:
    types = signals.table["op_type"].dropna().unique() if "op_type" in signals.table else ()
    return [op_type for op_type in types if not classes_of(op_type).isdisjoint(_EXPECTED)]


def _has_other_attributes(signals: Signals) -> np.ndarray:
    if "golden_op_attributes" not in signals.table:
        return np.zeros(signals.size, bool)
    return np.not_equal(*(np.array(signals.text(f"{side}op_attributes"), object) for side in ("", "golden_")))


def _is_dropout_off(signals: Signals, row: int, upstream: float) -> bool:
    """At inference a dropout passes its input on, error and all."""
    return bool(signals.error[row] <= 1.5 * (upstream + signals.noise[row]))


def _outside_tolerance(signals: Signals, row: int) -> str:
    count = signals["mismatch_ratio"][row] * signals["elements"][row]
    limits = f"rtol {signals['rtol'][row]:g} and atol {signals['atol'][row]:g}"
    return f"{count:,.0f} of {signals['elements'][row]:,.0f} elements are outside {limits}"
