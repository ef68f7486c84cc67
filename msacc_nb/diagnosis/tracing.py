"""Follow error through a run in execution order: where it starts, and what inherits it."""

from functools import cached_property
from math import isclose

import numpy as np

from msacc_nb.diagnosis.allowance import GROWTH, Allowances
from msacc_nb.diagnosis.arguments import differing_argument, differing_attributes
from msacc_nb.diagnosis.candidates import choose
from msacc_nb.diagnosis.discrete import judge_flips
from msacc_nb.diagnosis.examiner import SAMPLE, Examiner
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.pattern import Pattern
from msacc_nb.diagnosis.replay.replayer import NOT_FROM_ROUNDING, Inputs, Replayer
from msacc_nb.diagnosis.scoring import Score, Scorer
from msacc_nb.diagnosis.second_faults import likely_inputs, only_follows
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.trace import Origin, Trace
from msacc_nb.diagnosis.traits import is_model_input, traits_of, weight_name
from msacc_nb.diagnosis.unordered import withhold_blame
from msacc_nb.errors import joined
from msacc_nb.tables import Cause, Clue, is_among
from msacc_nb.tables.op_catalog import classes_of

_EXACT_EXCESS = 1e3
_DRIFT = 300.0  # times the run's coarsest rounding; a healthy ResNet-50 in float16 reaches about 100
_CANCELLED = 1e3
_EXPECTED = {
    "random": "a random op, so the two runs draw different values",
    "overflow_status": "a device status flag, not a result",
    "control": "a control op, with no result to judge",
}


class Tracer:
    def __init__(self, signals: Signals, lineage: Lineage, examiner: Examiner, by_tolerance: bool) -> None:
        self._signals, self._lineage, self._examiner = signals, lineage, examiner
        self._allowances = Allowances(signals, lineage)
        self._scorer = Scorer(signals, lineage, self._allowances, examiner)
        self._replayer = Replayer(signals, lineage, examiner)
        self._candidates = choose(signals, lineage, self._allowances)
        self._has_tolerance = by_tolerance & ~np.isnan(signals["mismatch_ratio"])
        self._carrying: dict[int, Origin] = {}
        self._ruled_out: set[int] = set()
        self._arguments: dict[tuple[int, str], list[int]] = {}
        upstream = self._allowances.upstream
        excess = np.nan_to_num(signals.error / (GROWTH * (upstream + self._allowances.floor)))
        self._trace = Trace(upstream, np.minimum(excess, 0.99))  # whatever can pass 1 is scored one by one

    def run(self) -> Trace:
        signals = self._signals
        excused = is_among(signals.table, "op_type", *_types_expected_to_differ(signals)) & signals.is_output
        scored = (self._candidates.scored | self._has_tolerance | excused | _has_other_attributes(signals)).tolist()
        place, faulty = signals.place.tolist(), -1
        for row in np.flatnonzero(signals.differs).tolist():
            if scored[row] or place[row] == faulty:
                self._visit(row, scored[row])
                faulty = place[row] if row in self._carrying else faulty
        self._mark_drift()
        withhold_blame(signals, self._lineage, self._trace, self._allowances.floor)
        return self._trace

    def _visit(self, row: int, is_scored: bool) -> None:
        signals = self._signals
        parents = self._plausible_parents(row)
        is_scored = is_scored or len(parents) < len(self._lineage.parents(row))
        tainted = [parent for parent in parents if parent in self._carrying]
        source = max((self._carrying[parent] for parent in tainted), key=lambda origin: origin.excess, default=None)
        look = int((self._candidates.look_after_fault if tainted else self._candidates.look)[row])
        if is_scored or look:
            self._trace.excess[row] = self._excess(row, parents, tainted, look)
        if self._has_tolerance[row] and not signals["mismatch_ratio"][row]:
            self._trace.excess[row] = 0
            return
        if self._has_tolerance[row] and not tainted and row not in self._trace.texts["caveat"]:
            self._trace.excess[row] = max(self._trace.excess[row], 1)
            self._trace.remark(row, _outside_tolerance(signals, row))
        if row in self._trace.texts["caveat"]:
            self._carrying[row] = Origin(row, 0, 0, is_random=True)
        elif self._trace.excess[row] >= 1:
            self._start(row, source)
        elif source and (self._shows(row, source) or self._hides(row, tainted)):
            self._inherit(row, source)
        elif signals.broken[row] or signals.exact[row] or signals.checksummed[row]:
            self._trace.inherited[row] = np.inf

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
        kinds = {self._trace.texts["pattern"].get(self._carrying[parent].row) for parent in doubtful}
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
        if caveat and not signals.broken[row] and not _is_dropout_off(signals, row, self._trace.upstream[row]):
            self._trace.texts["caveat"][row] = caveat
            return 0
        if signals.exact[row] or signals.checksummed[row]:
            flips = judge_flips(signals, self._lineage, self._examiner, row, parents)
            self._trace.texts["pattern_evidence"][row] = self._trace.noted(row, flips.evidence)
            if flips.caveat:
                self._trace.texts["caveat"][row] = flips.caveat
            if flips.is_explained:
                return 0
            self._describe(row, self._scorer.score(row, [], [], 0).pattern if signals.exact[row] else None)
            return _EXACT_EXCESS
        excess, pattern = self._score(row, parents, tainted, look)
        self._describe(row, pattern)
        if pattern and not pattern.signature and self._spreads(pattern, tainted):
            excess = min(excess, 0.5)
        if not tainted and self._differing_settings(row):  # with a cause in hand, less growth is enough
            excess = max(
                excess, signals.error[row] / (2 * (self._trace.upstream[row] + self._allowances.rounding[row]))
            )
        if tainted and weight_name(signals, row):  # dumped after the update
            return 0
        if excess >= 1 and self._lineage.is_fed[row] and not self._lineage.argument[row] and self._is_trained(row):
            self._trace.inherited[row] = np.inf
            self._trace.remark(row, "a weight that earlier steps have updated")
            self._carrying[row] = Origin(row, np.inf, 0)
            return 0
        return excess

    def _score(self, row: int, parents: list[int], tainted: list[int], look: int) -> Score:
        """Behind a fault, a replay settles what the error's size and structure can only suggest."""
        signals = self._signals
        likely = likely_inputs(signals, row, tainted) if self._lineage.guessed[row] else tainted
        if only_follows(signals, row, likely, is_sampled=look > 0):
            return Score(0, None)
        if tainted and look:
            suspects = [parent for parent in tainted if self._carrying[parent].row == parent]
            allowance = self._allowances.of(row, parents)
            if replayed := self._replayer.score(row, Inputs(parents, tainted, suspects), allowance, look):
                return replayed
        score = self._scorer.score(row, parents, tainted, look)
        return score if tainted else self._second_opinion(row, parents, score)

    def _second_opinion(self, row: int, parents: list[int], score: Score) -> Score:
        """Where the inputs hold only rounding, a replay is for the two cases in which the error's size misleads."""
        signals = self._signals
        is_doubted = score.excess >= 1 and any(_nears_zero(signals, parent) for parent in parents)
        if not (is_doubted or (score.excess < 1 and self._candidates.is_short[row])):
            return score
        allowance = self._allowances.of(row, parents)
        replayed = self._replayer.score(row, Inputs(parents, [], []), allowance, SAMPLE)
        if is_doubted:
            return replayed if replayed and replayed.excess < 1 else score
        if not (replayed and replayed.pattern):
            return score
        # A real kernel may round inside, so only a structure convicts.
        is_local = replayed.pattern.share > 0.8 and signals.error[row] > 3 * allowance.plain
        return replayed if is_local or replayed.pattern.kind in NOT_FROM_ROUNDING else score

    def _spreads(self, pattern: Pattern, tainted: list[int]) -> bool:
        """A wrong tail goes on as the last rows or the last item, at every op behind it."""
        kinds = {self._trace.texts["pattern"].get(self._carrying[parent].row) for parent in tainted}
        return pattern.kind in ("tail", "channel") and "tail" in kinds

    def _describe(self, row: int, pattern: Pattern | None) -> None:
        if pattern:
            exact = self._trace.texts["pattern_evidence"].get(row)
            self._trace.texts["pattern"][row] = pattern.kind
            self._trace.texts["pattern_evidence"][row] = joined(exact, self._trace.noted(row, pattern.evidence))

    def _shows(self, row: int, source: Origin) -> bool:
        """Whether the row's error stands above what the run had before the fault."""
        signals = self._signals
        level = min(2 * (source.background + self._allowances.rounding[row]), 0.7 * signals.error[source.row])
        level = max(level, 1.5 * self._allowances.rounding[row])
        return bool(signals.carried[row] > level or signals.exact[row] or self._has_tolerance[row])

    def _hides(self, row: int, tainted: list[int]) -> bool:
        """Whether a large addend, here or in the row copied, only dwarfs an error that a subtraction would reveal."""
        signals = self._signals
        return not self._lineage.guessed[row] and any(
            isclose(signals.error[row], signals.error[parent], rel_tol=1e-6)
            or (signals.rms[row] > 3 * signals.rms[parent] and signals["rmse"][row] > 0.5 * signals["rmse"][parent])
            for parent in tainted
        )

    def _start(self, row: int, source: Origin | None) -> None:
        signals = self._signals
        origin = Origin(
            row, float(self._trace.excess[row]), source.background if source else float(self._trace.upstream[row])
        )
        call = (int(signals.place[row]), signals.text("op")[row])
        self._trace.origins.append(origin)
        if self._lineage.argument[row]:
            self._arguments.setdefault(call, []).append(row)
            self._trace.texts["pattern"].pop(row, None)
            self._trace.clues.pop(row, None)
            self._trace.texts["pattern_evidence"][row] = self._trace.noted(row, differing_argument(signals, row))
            return
        self._carrying[row] = origin
        if source and not source.is_random:
            self._trace.inherited[row] = source.excess
            self._trace.texts["error_source"][row] = signals.text("tensor")[source.row]
            source.reached = True
        weight = weight_name(signals, row)
        if weight or (not self._lineage.has_parents[row] and is_model_input(signals, row)):
            size = f"relative error {signals.error[row]:.3g}"
            clue = Cause.WEIGHTS_DIFFER.given(weight=weight) if weight else Cause.INPUTS_DIFFER.given()
            subject = self._trace.noted(row, clue)
            self._trace.texts["pattern_evidence"][row] = (
                f"{subject}: {self._trace.texts['pattern_evidence'].get(row, size)}"
            )
        self._trace.remark(row, *self._differing_settings(row))
        if (skipped := self._lineage.unmatched_before(row)) is not None:
            name = signals.text("op")[skipped]
            self._trace.remark(row, f"{name} runs before it and has no golden, so the error may start there")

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
            self._trace.texts["caveat"][row] = f"follows {name}, which is expected to differ"
            return
        source.reached = True
        self._trace.inherited[row] = source.excess or np.inf
        self._trace.texts["error_source"][row] = name

    def _mark_drift(self) -> None:
        """Error that no single op adds, but which has grown too large to pass."""
        signals = self._signals
        coarsest = np.max(self._allowances.floor[signals.measured & ~signals.exact], initial=0) / 1.5
        drifted = (signals.error > min(_DRIFT * coarsest, 0.9)) & (signals.error > 20 * coarsest)
        drifted &= (self._trace.inherited == 0) & (self._trace.excess < 1) & ~self._has_tolerance
        residues: set[int] = set()
        for row in np.flatnonzero(drifted).tolist():
            if _is_residue(signals, row, self._lineage.parents(row), residues):
                residues.add(row)
                self._trace.remark(row, "its terms cancel, so both sides hold only rounding")
            else:
                self._trace.inherited[row] = np.inf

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


def _nears_zero(signals: Signals, row: int) -> bool:
    """Whether rounding has taken a positive value much nearer to 0, so that a healthy division by it blows up."""
    return bool(signals["golden_min"][row] > 0 and signals["actual_min"][row] < 0.5 * signals["golden_min"][row])


def _is_residue(signals: Signals, row: int, parents: list[int], residues: set[int]) -> bool:
    """Whether the true value is 0, as the gradient of a key's bias is. A relative error then means nothing."""
    if not parents or signals.broken[row]:
        return False
    if any(parent in residues and signals.error[row] < GROWTH * signals.error[parent] for parent in parents):
        return True
    # The golden is rounding too if it is smaller than the actual by about as much as its type is finer.
    is_noise = signals.error[row] * signals.golden_epsilon[row] > 0.01 * signals.epsilon[row]
    return bool(is_noise and signals.rms[row] < _CANCELLED * signals.golden_epsilon[row] * signals.rms[parents].max())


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
