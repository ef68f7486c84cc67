"""Tell a second fault from what a healthy op makes of the first one's error.

A fault's error has structure, and ops reshape it freely, so its size alone says little. What counts is a structure
that no faulty input has.
"""

from collections.abc import Callable
from math import isclose

import numpy as np

from msacc_nb.diagnosis.jumps import NEW, AcrossLanes, Jumps
from msacc_nb.diagnosis.pattern import Pattern
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.traits import is_product, traits_of, weighted_axis

_NEAREST = 3
_RUNAWAY = 4.0
_LOCAL = ("channel", "tail", "layout")


def likely_inputs(signals: Signals, row: int, tainted: list[int]) -> list[int]:
    """Of parents guessed from execution order: the nearest few, and those of the row's own size."""
    elements = signals["elements"]
    return [parent for i, parent in enumerate(tainted) if i < _NEAREST or elements[parent] == elements[row]]


def only_follows(signals: Signals, row: int, inputs: list[int], is_sampled: bool) -> bool:
    """Whether the row is one of these inputs again, or is not finite because one of them is out of range."""
    if signals.broken[row]:
        return any(_is_out_of_range(signals, parent) for parent in inputs)
    # With no values to look at, nothing can be learnt from an error that has hardly changed.
    closeness = 1e-6 if is_sampled else 0.05
    return any(isclose(signals.error[row], signals.error[parent], rel_tol=closeness) for parent in inputs)


def _is_out_of_range(signals: Signals, row: int) -> bool:
    """Values that a healthy root, logarithm or division makes a NaN of, or so large that a healthy op overflows."""
    least, most = signals["actual_min"][row], signals["actual_max"][row]
    return bool(least <= 0 < signals["golden_min"][row] or max(-least, most) > _RUNAWAY * signals.magnitude[row])


def new_patterns(
    signals: Signals,
    row: int,
    patterns: list[Pattern],
    inputs: list[int],
    patterns_of: Callable[[int], list[Pattern]],
    across_lanes: AcrossLanes,
) -> list[Pattern]:
    """The structures that start at this row, although these `inputs` carry a fault's error."""
    if any(signals.broken[parent] for parent in inputs):
        return []
    if signals.broken[row]:
        return patterns
    mixes = is_product(signals, row)
    if not mixes and _only_joins(signals, row, inputs):
        patterns = [pattern for pattern in patterns if pattern.kind not in _LOCAL or pattern.signature]
    picks = not mixes and any(_shares_an_extreme(signals, row, parent) for parent in inputs)
    if picks or signals.quantised[inputs].any():  # the grid is the input's
        patterns = [pattern for pattern in patterns if pattern.kind != "precision"]
    before = max(_as_seen_by(signals, row, parent, len(inputs) > 1) for parent in inputs)
    worst = max(inputs, key=lambda parent: signals.error[parent])
    is_blank = any(signals["actual_min"][parent] == signals["actual_max"][parent] for parent in inputs)
    is_cancelled = before > 3 * signals.error[worst]
    is_unsteady = is_cancelled or "summing" in traits_of(signals, row)
    # An activation hands a plateau on, and so does attention that picks one row.
    is_pointwise = not mixes and signals["elements"][row] in signals["elements"][inputs]
    keeps_plateau = picks or is_pointwise or (mixes and weighted_axis(signals, row, inputs) is None)
    found: list[Pattern | None] = []
    if not (is_unsteady or is_blank):
        jumps = Jumps(signals, row, inputs, before, across_lanes)
        found += [jumps.factor(), jumps.constant()]
        if before < 0.4 and signals["elements"][row] >= 256:
            found += [line._replace(excess=NEW) for line in patterns if _is_new_line(signals, line, inputs)]
    for pattern in patterns:
        has_grown = pattern.share > (0.5 if pattern.signature else 0.94) and signals.error[row] > 1.5 * before
        has_grown |= pattern.share > 0.95 and (pattern.kind == "tail" or bool(pattern.signature))
        is_local = pattern.kind in _LOCAL and has_grown and before < 0.7 and signals.error[row] > 0.02
        is_exact = pattern.signature not in ("", "zero") and (
            pattern.signature != "negated" or before < 0.5 or (mixes and pattern.excess >= 1)
        )
        if pattern.kind == "layout":
            is_exact = is_exact and ((mixes and pattern.excess > 6) or signals.error[row] > 1.3 * signals.error[worst])
        if pattern.signature == "dead":  # among equal rows, one sum that rounds to 0 empties a channel
            is_exact = before < 0.7 or pattern.share > 0.002
        if is_blank or not (is_local or is_exact):
            continue
        if _outgrows(pattern, mixes, signals.error[row] / before):
            found.append(pattern._replace(excess=max(pattern.excess, NEW)))
            continue
        theirs = [other for parent in dict.fromkeys([worst, *inputs[:_NEAREST]]) for other in patterns_of(parent)]
        if not any(
            _may_cause(other, pattern, keeps_plateau) for other in theirs if other.signature or other.share > 0.5
        ):
            found.append(pattern._replace(excess=max(pattern.excess, NEW)))
    return [pattern for pattern in found if pattern]


def _only_joins(signals: Signals, row: int, inputs: list[int]) -> bool:
    """Whether the row holds no more error than its smaller inputs do. A concatenation keeps theirs in one place."""
    elements = signals["elements"]
    squared = signals["rmse"][[row, *inputs]] ** 2 * elements[[row, *inputs]]
    return bool(elements[inputs].min() < elements[row] and squared[0] < 1.05 * squared[1:].sum())


def _is_new_line(signals: Signals, pattern: Pattern, inputs: list[int]) -> bool:
    """An exact factor or constant, where no input's error is mostly one."""
    if pattern.kind not in ("scale", "offset") or pattern.share < 0.97:
        return False
    parts = np.maximum(np.abs(signals.gain[inputs] - 1), np.abs(signals.shift[inputs]))
    return bool((parts < 0.6 * signals.error[inputs]).all())


def _shares_an_extreme(signals: Signals, row: int, parent: int) -> bool:
    """An op that picks values from its input, as pooling and concatenation do, keeps their grid and their plateau."""
    # In a coarse type two extremes often agree by chance. The golden's do not, but it may pick from another input.
    sides = ("actual",) if signals["elements"][row] > signals["elements"][parent] else ("actual", "golden")
    return all(
        any(0 != signals[f"{side}_{end}"][row] == signals[f"{side}_{end}"][parent] for end in ("min", "max"))
        for side in sides
    )


def _outgrows(pattern: Pattern, mixes: bool, growth: float) -> bool:
    """Whether it is new even if an input has the like: weights hand on no grid or constant, nor single out channels."""
    if pattern.signature in ("scaled", "negated"):
        return growth > _RUNAWAY
    return mixes and pattern.signature in ("grid", "filled") and pattern.share > 0.3


def _may_cause(earlier: Pattern, pattern: Pattern, keeps_plateau: bool) -> bool:
    if pattern.signature in ("", "zero"):
        return earlier.kind in _LOCAL or (earlier.kind, pattern.kind) == ("saturation", "channel")
    if pattern.signature == "scaled":
        return earlier.kind in ("channel", "tail", "saturation")
    if pattern.signature in ("filled", "blank"):
        return earlier.signature in ("filled", "blank", "zero", "dead")
    if pattern.signature == "dead":
        return earlier.kind in ("channel", "tail", "saturation", "precision")
    if pattern.signature == "saturation":  # the top level of a coarse grid is a plateau too
        return earlier.kind in ("saturation", "precision") and (keeps_plateau or pattern.share < 0.3)
    return earlier.signature == pattern.signature or earlier.kind == pattern.kind != "channel"


def _as_seen_by(signals: Signals, row: int, parent: int, may_cancel: bool) -> float:
    """The parent's relative error, allowing for a mean or a like term that the op may take away."""
    ways = [signals.error[parent]]
    if signals["elements"][parent] == signals["elements"][row] and signals["golden_std"][parent] > 0:
        ways.append(signals["rmse"][parent] / signals["golden_std"][parent])
    if signals.error[row] > (2 if may_cancel else 4) * ways[0]:
        ways.append(min(signals["rmse"][parent] / signals.rms[row], signals.error[row]))
    return float(np.nanmax(ways))
