"""Put each error on the code at fault, and weigh the suspects against each other across ranks, steps and scopes."""

import numpy as np

from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.roles import traits_of
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.trace import Origin, Trace
from msacc_nb.tables import Cause


def blame_enclosing_modules(signals: Signals, lineage: Lineage, trace: Trace) -> None:
    """Error that arises between modules belongs to the one that encloses them, not to the one that receives it."""
    if "parent" not in signals.table:
        return
    names, texts = signals.text("tensor"), trace.texts
    origins, moved = {origin.row for origin in trace.origins}, {}
    for row in np.flatnonzero(signals.differs & (lineage.bridged | ~signals.is_output & lineage.guessed)).tolist():
        if (host := lineage.host(row)) == row or row in texts["caveat"]:
            continue
        excess, trace.excess[row] = trace.excess[row], 0
        if row in origins:
            moved[signals.place[row], names[row]] = names[host]
            if host not in origins:
                origins.add(host)
                trace.move(row, host)
                trace.remark(host, Cause.ARISES_INSIDE.given(tensor=names[row]))
            texts["error_source"][row] = names[host]
        trace.excess[host], trace.inherited[row] = max(trace.excess[host], excess), max(trace.inherited[row], excess)
    sources = ((row, moved.get((signals.place[row], name), name)) for row, name in texts["error_source"].items())
    texts["error_source"] = {row: name for row, name in sources if name != names[row]}


def excuse_receivers(signals: Signals, trace: Trace) -> None:
    """A collective op hands one rank's error to the others, whose own inputs are sound."""
    steps = np.nan_to_num(signals["step"], nan=-1)
    outputs = (origin.row for origin in trace.origins if signals.is_output[origin.row])
    receivers = {row for row in outputs if "communication" in traits_of(signals, row)}
    receivers |= _shared_with_other_ranks(signals, trace)
    senders = {steps[origin.row]: origin for origin in reversed(trace.origins) if origin.row not in receivers}
    for row in receivers:
        sender = senders.get(steps[row])
        if sender and abs(signals["rank"][sender.row] - signals["rank"][row]) > 0:
            trace.excess[row], trace.inherited[row] = 0, sender.excess
            trace.texts["error_source"][row] = signals.text("tensor")[sender.row]
            trace.remark(row, f"it comes from rank {signals['rank'][sender.row]:.0f}")
    trace.origins = [origin for origin in trace.origins if trace.excess[origin.row] >= 1]


def _shared_with_other_ranks(signals: Signals, trace: Trace) -> set[int]:
    """The suspects whose very values another rank has too, where its own inputs explain them: a sum over the ranks."""
    if not (trace.origins and np.nanmax(signals["rank"], initial=0) > 0):
        return set()
    steps, origins = np.nan_to_num(signals["step"], nan=-1).tolist(), {origin.row for origin in trace.origins}
    keys = list(zip(steps, signals.text("tensor"), signals.text("fingerprint"), strict=True))
    explained = {key for row, key in enumerate(keys) if key[2] and row not in origins and trace.inherited[row] >= 1}
    return {row for row in origins if keys[row] in explained}


def set_aside_unreached(signals: Signals, lineage: Lineage, trace: Trace) -> None:
    """A large error that no consumer shows cannot be what spoils the model."""
    has_consumer = lineage.has_children & (lineage.consumed | lineage.guessed) & ~lineage.argument
    for row in (origin.row for origin in trace.origins if not origin.reached):
        if not has_consumer[row]:
            continue
        if any(clue.cause is Cause.LOOKS_QUANTISED for clue in trace.clues.get(row, ())):
            trace.excess[row], trace.cap[row] = 0, 0.9
            trace.excuse(row, trace.texts["pattern_evidence"][row])
        elif (signals.broken[row] or signals.error[row] > thresholds.GARBAGE) and not _may_be_hidden(
            signals, trace, row
        ):
            trace.cap[row] = 0.9
            trace.remark(row, Cause.UNREACHED.given())


def _may_be_hidden(signals: Signals, trace: Trace, row: int) -> bool:
    """A consumer can hide a real fault: a normalisation undoes a factor or a constant, and a mask hides tokens."""
    is_line = signals["correlation"][row] > 0.99 and signals["elements"][row] >= 16
    return bool(is_line or signals.exact[row] or trace.texts["pattern"].get(row) in ("offset", "position", "channel"))


def put_causes_first(signals: Signals, lineage: Lineage, trace: Trace) -> None:
    """Rank a suspect below any that may have caused it: upstream, in an earlier step, or in an earlier pass."""
    names, steps = signals.text("tensor"), np.nan_to_num(signals["step"], nan=-1)
    origins = [origin for origin in trace.origins if trace.cap[origin.row] >= 1]
    by_name = {(signals.place[origin.row], names[origin.row]): origin for origin in origins}
    first_of_op: dict[str, Origin] = {}
    first_in_place: dict[int, Origin] = {}
    for origin in origins:
        row, place = origin.row, signals.place[origin.row]
        first = first_in_place.setdefault(place, origin)
        for cause in (
            by_name.get((place, trace.texts["error_source"].get(row, ""))),
            first_of_op.setdefault(signals.text("op")[row], origin),
            first if lineage.guessed[first.row] else None,
            origins[0] if steps[origins[0].row] < steps[row] else None,
        ):
            if cause and cause is not origin:
                trace.cap[row] = min(trace.cap[row], max(0.99 * min(cause.excess, trace.cap[cause.row]), 1))
