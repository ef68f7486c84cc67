"""Tell a second fault from what a healthy op makes of the first one's error.

A fault's error has structure, and ops reshape it freely, so its size alone says little. What counts is a structure
that no faulty input has.
"""

from collections.abc import Callable

import numpy as np

from msacc_nb.analysis.diagnosis.pattern import Pattern, near_one, signed
from msacc_nb.analysis.diagnosis.signals import Signals
from msacc_nb.analysis.diagnosis.traits import traits_of

_NEW = 2.0
_NEAREST = 3
_LEAST_JUMP = 0.055  # attention and normalisation move a norm by a few per cent on their own
_LOCAL = ("channel", "tail", "layout")


def likely_inputs(signals: Signals, row: int, tainted: list[int]) -> list[int]:
    """Of parents guessed from execution order: the nearest few, and those of the row's own size."""
    elements = signals["elements"]
    return [parent for i, parent in enumerate(tainted) if i < _NEAREST or elements[parent] == elements[row]]


def new_patterns(
    signals: Signals, row: int, patterns: list[Pattern], inputs: list[int], patterns_of: Callable[[int], list[Pattern]]
) -> list[Pattern]:
    """The structures that start at this row, although these `inputs` carry a fault's error."""
    if any(signals.broken[parent] for parent in inputs):
        return []
    if signals.broken[row]:
        return patterns
    if np.isclose(signals.error[inputs], signals.error[row], 1e-6, 0).any():  # it only passes a tensor on
        return []
    if signals.quantised[inputs].any():  # the grid is the quantiser's
        patterns = [pattern for pattern in patterns if pattern.kind != "precision"]
    before = max(_as_seen_by(signals, row, parent, len(inputs) > 1) for parent in inputs)
    worst = max(inputs, key=lambda parent: signals.error[parent])
    is_blank = any(signals["actual_min"][parent] == signals["actual_max"][parent] for parent in inputs)
    # A wrong constant pushes every element one way, so the next op's norm and mean feel all of it.
    is_shifted = any(abs(signals.shift[parent]) > 0.7 * signals.error[parent] for parent in inputs)
    reach = before * (3 if is_shifted else 1)
    is_cancelled = before > 3 * signals.error[worst]
    is_unsteady = is_cancelled or "summing" in traits_of(signals, row)
    found = (
        []
        if is_blank or is_unsteady
        else [_factor(signals, row, inputs, reach), _constant(signals, row, inputs, np.inf if is_shifted else before)]
    )
    if not (is_unsteady or is_blank) and before < 0.4 and signals["elements"][row] >= 256:
        found += [line._replace(excess=_NEW) for line in patterns if _is_new_line(signals, line, inputs)]
    for pattern in patterns:
        has_grown = (
            pattern.share > 0.5
            and signals.error[row] > (1.5 if pattern.signature or pattern.share > 0.85 else 3) * before
        )
        has_grown |= pattern.share > 0.95 and (pattern.kind == "tail" or bool(pattern.signature))
        is_local = pattern.kind in _LOCAL and has_grown and before < 0.7 and signals.error[row] > 0.02
        is_exact = pattern.signature not in ("", "zero") and (before < 0.5 or pattern.signature != "negated")
        if pattern.kind == "layout":
            is_exact = is_exact and signals.error[row] > 1.3 * before and before < 0.9
        if is_blank or not (is_local or is_exact):
            continue
        theirs = [other for parent in dict.fromkeys([worst, *inputs[:_NEAREST]]) for other in patterns_of(parent)]
        if not any(_may_cause(other, pattern) for other in theirs if other.signature or other.share > 0.5):
            found.append(pattern._replace(excess=max(pattern.excess, _NEW)))
    return [pattern for pattern in found if pattern]


def _is_new_line(signals: Signals, pattern: Pattern, inputs: list[int]) -> bool:
    """An exact factor or constant, where no input's error is mostly one."""
    if pattern.kind not in ("scale", "offset") or pattern.share < 0.97:
        return False
    parts = np.maximum(np.abs(signals.gain[inputs] - 1), np.abs(signals.shift[inputs]))
    return bool((parts < 0.6 * signals.error[inputs]).all())


def _may_cause(earlier: Pattern, pattern: Pattern) -> bool:
    if pattern.signature in ("", "zero"):
        return earlier.kind in _LOCAL or earlier.kind == "saturation"
    if pattern.signature in ("scaled", "dead"):
        return earlier.kind in ("channel", "tail", "saturation", "precision")
    if pattern.signature == "saturation":  # the top level of a coarse grid is a plateau too
        return earlier.kind in ("saturation", "precision")
    return earlier.signature == pattern.signature or earlier.kind == pattern.kind != "channel"


def _as_seen_by(signals: Signals, row: int, parent: int, may_cancel: bool) -> float:
    """The parent's relative error, allowing for a mean or a like term that the op may take away."""
    ways = [signals.error[parent]]
    if signals["elements"][parent] == signals["elements"][row] and signals["golden_std"][parent] > 0:
        ways.append(signals["rmse"][parent] / signals["golden_std"][parent])
    if signals.error[row] > (2 if may_cancel else 4) * ways[0]:
        ways.append(min(signals["rmse"][parent] / signals.rms[row], signals.error[row]))
    return float(np.nanmax(ways))


def _accounts_for_growth(signals: Signals, row: int, size: float, before: float) -> bool:
    """Whether the error left without this part is about what the inputs had."""
    is_measurable = signals["elements"][row] >= 64 and size > max(8 * signals.noise[row], _LEAST_JUMP) and before < 0.4
    return bool(is_measurable and signals.error[row] < np.hypot(1.1 * size, 1.6 * before))


def _factor(signals: Signals, row: int, inputs: list[int], before: float) -> Pattern | None:
    """Unrelated error hardly moves a tensor's norm, so a norm that jumps beyond the inputs' is a new factor."""
    jumps = []
    reach = 2 if "multiplying" in traits_of(signals, row) or not signals.text("op_type")[row] else 1.2
    for ratios in (signals.norm_ratio, signals.spread_ratio):
        theirs = np.log(ratios[inputs])
        mine = np.log(ratios[row])
        jumps.append(mine - np.clip(mine, reach * min(theirs.min(), 0), reach * max(theirs.max(), 0)))
    jump = min(jumps, key=abs) if jumps[0] * jumps[1] > 0 else 0.0
    needed = max((0.35 if jump > 0 else 0.7) * before, 0.3 * signals.error[row])
    if not (abs(jump) > needed and _accounts_for_growth(signals, row, abs(np.expm1(jump)), before)):
        return None
    evidence = f"actual ≈ {near_one(signals.norm_ratio[row])} × golden in norm, which no input's error explains"
    return Pattern("scale", evidence, 0.6, _NEW)


def _constant(signals: Signals, row: int, inputs: list[int], before: float) -> Pattern | None:
    """A mean that moves further than the inputs' do, and than a change of scale would take it."""
    moved = signals["mean_error"][row] - (signals.spread_ratio[row] - 1) * signals["golden_mean"][row]
    size = min(abs(moved), abs(signals["mean_error"][row])) / signals.rms[row]
    inherited = max(
        sum(abs(signals["mean_error"][parent]) for parent in inputs[:2]) / signals.rms[row]
        if signals["elements"][inputs[0]] == signals["elements"][row] and len(inputs) > 1
        else 0,
        max(abs(signals.shift[parent]) for parent in inputs),
    )
    has_jumped = size > max(0.55 * before, 2 * inherited, 0.5 * signals.error[row])
    is_lifted = _floor_moved(signals, row) and not any(_floor_moved(signals, parent) for parent in inputs)
    if not ((has_jumped and _accounts_for_growth(signals, row, size, before)) or is_lifted):
        return None
    offset = signals["actual_min"][row] if is_lifted else signals["mean_error"][row]
    return Pattern("offset", f"actual ≈ golden {signed(offset)}, which no input's error explains", 0.6, _NEW)


def _floor_moved(signals: Signals, row: int) -> bool:
    """A rectifier's least value is 0, whatever its input."""
    spread = signals["golden_std"][row]
    is_rectified = 0 <= signals["golden_min"][row] < 1e-4 * spread and signals["golden_mean"][row] < spread
    return bool(is_rectified and signals["elements"][row] >= 64 and abs(signals["actual_min"][row]) > 0.02 * spread)
