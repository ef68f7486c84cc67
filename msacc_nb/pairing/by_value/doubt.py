"""Whether the names have left enough doubt for the values to be asked. Most comparisons read nothing for this."""

from collections.abc import Iterator
from math import prod

import numpy as np

from msacc_nb.core import Form, is_regrouping
from msacc_nb.pairing.by_value.limits import CLOSE, SEVERAL
from msacc_nb.pairing.by_value.samples import CHANNELS, TOKENS, UNREADABLE, Gatherer, Sketches, spread_over
from msacc_nb.pairing.comparability import Comparability
from msacc_nb.readers.rules import Pair, Side
from msacc_nb.tables import Status

_PROBES = 16


def is_in_doubt(actual: Side, golden: Side, pairs: list[Pair], outcomes: list[Comparability]) -> bool:
    if "path" not in golden.table or not golden.table["path"].notna().any():
        return False
    is_described = "tile_start" in actual.table or any(origins is not None for origins in actual.origins)
    if is_described and any(pair.golden for pair in pairs):
        return False  # a graph or a compiler has said what each op is
    left = [
        row
        for row, outcome in enumerate(outcomes)
        if outcome.status is not Status.COMPARED
        and (outcome.status is Status.ERROR or actual.io[row] == "output")
        and not pairs[row].is_final
        and actual.form[row].is_numeric
    ]
    paths = actual.texts("path") if left else []
    # Where a rule has placed some ops, its word that the golden lacks others stands.
    lacking = {row for row, rule in actual.wanted.listed.items() if rule and not actual.wanted.names[row]}
    lacking = lacking if any(pair.golden for pair in pairs) else set()
    left = [row for row in left if paths[row] and row not in lacking]
    ranks = [{place.rank for place in side.rows_by_place} for side in (actual, golden)]
    is_sharded = len(ranks[0]) > 1 and len(ranks[1]) == 1
    if any(outcomes[row].status is Status.ERROR for row in left):
        return True
    if any(pair.golden and pair.golden.others and not pair.is_final for pair in pairs):
        return True
    claimed = {pair.golden_row for pair in pairs}
    free = [row for row, io in enumerate(golden.io) if io == "output" and row not in claimed]
    if left and (len(free) >= SEVERAL or 2 * len(left) > actual.io.count("output")):
        return True
    if free:  # a golden call with one more output may return two terms apart
        calls = {golden.calls[row] for row in free}
        left += [pair.row for pair in pairs if pair.golden and golden.calls[pair.golden_row] in calls]
    if is_sharded and any(pair.golden and pair.golden.start for pair in pairs):
        return True
    if not (left or is_sharded or any(map(_is_square, set(actual.form[:64])))):
        return False
    return not all(_agreements(actual, golden, pairs, left, whole_rank=is_sharded))


def _is_square(form: Form) -> bool:
    """Its batch and its tokens could have changed places unseen."""
    return form.shape is not None and len(form.shape) == 3 and form.shape[0] == form.shape[1] > 1


def _agreements(actual: Side, golden: Side, pairs: list[Pair], left: list[int], *, whole_rank: bool) -> Iterator[bool]:
    """For some pairs by name: those beside what is left over, and others from all over the run."""
    beside = [row + step for row in left[:_PROBES] for step in (-1, 0, 1)]
    rows = [*beside, *spread_over(actual.size, _PROBES).tolist(), *range(4 * _PROBES * whole_rank)]
    for row in dict.fromkeys(row for row in rows if 0 <= row < actual.size and pairs[row].golden):
        sides = (actual, row), (golden, pairs[row].golden_row)
        shape, other = (side.form[one].shape or () for side, one in sides)
        if all(side.form[one].is_numeric for side, one in sides) and is_regrouping(shape, other):
            wanted = spread_over(min(prod(shape), 1 << 16), TOKENS * CHANNELS).reshape(1, TOKENS, CHANNELS)
            try:
                mine, theirs = (
                    Sketches.of(Gatherer(side.form[one], wanted).read(side.stored(one))) for side, one in sides
                )
            except UNREADABLE:
                continue
            yield bool(mine.distances(np.zeros(1, int), theirs, np.zeros(1, int))[0] < CLOSE)
