"""What happened to a weight that is wrong."""

from contextlib import suppress

import numpy as np

from msacc_nb.core import dtype_of, float_limits
from msacc_nb.diagnosis.checkpoints.casts import Misses, rounded, went_through
from msacc_nb.diagnosis.checkpoints.rearranged import permuted, transposed
from msacc_nb.diagnosis.checkpoints.twins import TwinIndex, as_other_weight
from msacc_nb.diagnosis.checkpoints.weights import SavedWeight
from msacc_nb.diagnosis.forms.levels import FORMATS
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.errors import DumpError
from msacc_nb.tables import Cause, Clue

_FEWEST_DRAWN = 64
_CHANCE = 5.0
"""Standard errors."""


def exact_cause(
    signals: Signals, actual: SavedWeight, golden: SavedWeight, misses: Misses, goldens: TwinIndex
) -> Clue | None:
    """One that accounts for every value that was looked at."""
    least, most = (signals[f"actual_{end}"][actual.row] + 0 for end in ("min", "max"))
    if least == most and not signals.broken[actual.row] and (least in (0, 1) or signals["elements"][actual.row] > 1):
        return Cause.CONSTANT.given(value=least, usually="zero" if least == 0 else "its initial value")
    with suppress(DumpError):
        if twin := next((other for other in goldens.equal_to(actual) if other.name != golden.name), None):
            return as_other_weight(golden.name, twin.name)
        return transposed(actual, golden) or _narrowed(actual, golden, misses) or permuted(actual, golden)
    return None


def _narrowed(actual: SavedWeight, golden: SavedWeight, misses: Misses) -> Clue | None:
    if not (misses.first and float_limits(actual.dtype)):
        return None
    _, mine, theirs = misses.first
    for dtype in (*FORMATS.values(), "float32"):
        for casts in ((dtype, actual.dtype), (actual.dtype, dtype, actual.dtype)):
            if rounded(np.array([theirs]), *casts)[0] == mine and went_through(actual, golden, *casts):
                return Cause.NARROWED.given(dtype=dtype)
    return None


def drawn_at_random(signals: Signals, row: int) -> Clue | None:
    """Initialisers draw around 0, evenly or normally. Training leaves longer tails."""
    count, mean, spread = (signals[name][row] for name in ("elements", "actual_mean", "actual_std"))
    if not (count >= _FEWEST_DRAWN and spread > 0) or signals.integer[row] or signals.broken[row]:
        return None
    is_unrelated = not abs(signals["correlation"][row]) * count**0.5 > _CHANCE
    peak = max(-signals["actual_min"][row], signals["actual_max"][row]) / spread
    is_drawn = abs(mean) / spread * count**0.5 < _CHANCE and peak < np.sqrt(2 * np.log(count)) + 1.5
    has_moved = all(signals[f"actual_{end}"][row] == signals[f"golden_{end}"][row] for end in ("min", "max"))
    return Cause.INITIAL_VALUES.given(spread=spread) if is_unrelated and is_drawn and not has_moved else None


def counted(misses: Misses, elements: float, actual: SavedWeight, golden: SavedWeight) -> str:
    is_cast = actual.dtype != golden.dtype and dtype_of(actual.dtype).kind == "float"
    verbs = ("is no rounding of the golden", "are no rounding of the golden") if is_cast else ("differs", "differ")
    words = f"{misses.nearest:,} of {elements:,.0f} elements {verbs[misses.nearest > 1]}"
    if not misses.first:
        return words
    index, mine, theirs = misses.first
    digits = next((count for count in range(4, 17) if f"{mine:.{count}g}" != f"{theirs:.{count}g}"), 17)
    return f"{words}: {list(index)} is {mine:.{digits}g} where the golden has {theirs:.{digits}g}"
