"""Weigh the suspects against each other, across ranks, steps and scopes."""

import numpy as np

from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.trace import Origin, Trace
from msacc_nb.diagnosis.traits import traits_of
from msacc_nb.tables import Cause

_GARBAGE = 0.2


def excuse_receivers(signals: Signals, trace: Trace) -> None:
    """A collective op hands one rank's error to the others, whose own inputs are sound."""
    steps = np.nan_to_num(signals["step"], nan=-1)
    outputs = (origin.row for origin in trace.origins if signals.is_output[origin.row])
    receivers = {row for row in outputs if "communication" in traits_of(signals, row)}
    senders = {steps[origin.row]: origin for origin in reversed(trace.origins) if origin.row not in receivers}
    for row in receivers:
        sender = senders.get(steps[row])
        if sender and abs(signals["rank"][sender.row] - signals["rank"][row]) > 0:
            trace.excess[row], trace.inherited[row] = 0, sender.excess
            trace.texts["error_source"][row] = signals.text("tensor")[sender.row]
            trace.remark(row, f"it comes from rank {signals['rank'][sender.row]:.0f}")
    trace.origins = [origin for origin in trace.origins if trace.excess[origin.row] >= 1]


def set_aside_unreached(signals: Signals, lineage: Lineage, trace: Trace) -> None:
    """A large error that no consumer shows cannot be what spoils the model."""
    has_consumer = lineage.has_children & (lineage.consumed | lineage.guessed) & ~lineage.argument
    for row in (origin.row for origin in trace.origins if not origin.reached):
        if has_consumer[row] and signals.carried[row] > _GARBAGE:
            trace.cap[row] = 0.9
            if any(clue.cause is Cause.LOOKS_QUANTISED for clue in trace.clues.get(row, ())):
                trace.excess[row], trace.texts["caveat"][row] = 0, trace.texts["pattern_evidence"][row]
            else:
                trace.remark(row, Cause.UNREACHED.given())
    trace.origins = [origin for origin in trace.origins if trace.cap[origin.row] >= 1]


def put_causes_first(signals: Signals, lineage: Lineage, trace: Trace) -> None:
    """Rank a suspect below any that may have caused it: upstream, in an earlier step, or in an earlier pass."""
    names, steps = signals.text("tensor"), np.nan_to_num(signals["step"], nan=-1)
    by_name = {(signals.place[origin.row], names[origin.row]): origin for origin in trace.origins}
    first_of_name: dict[str, Origin] = {}
    first_in_place: dict[int, Origin] = {}
    for origin in trace.origins:
        row, place = origin.row, signals.place[origin.row]
        first = first_in_place.setdefault(place, origin)
        for cause in (
            by_name.get((place, trace.texts["error_source"].get(row, ""))),
            first_of_name.setdefault(names[row], origin),
            first if lineage.guessed[first.row] else None,
            trace.origins[0] if steps[trace.origins[0].row] < steps[row] else None,
        ):
            if cause and cause is not origin:
                trace.cap[row] = min(trace.cap[row], max(0.99 * min(cause.excess, trace.cap[cause.row]), 1))
