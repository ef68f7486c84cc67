"""Caches, masks and attention weights, whose lengths follow the tokens so far, or a static cache's room."""

from collections.abc import Iterator

import numpy as np

from msacc_nb.core import Shape
from msacc_nb.core.expressions import source
from msacc_nb.pairing.by_value.lessons import Lineup, Views
from msacc_nb.readers.rules import View


def histories(lineups: list[Lineup]) -> Iterator[int]:
    """For each pass of one rank, how many tokens a sequence has had by its end."""
    total = 0
    for lineup in lineups:
        total += lineup.actual.grid[-1] if lineup.actual.grid else 0
        yield total


def windows(lineup: Lineup, history: int, row: int, other: int) -> Views | None:
    """The parts of two tensors that are about the same tokens. None if that does not explain their shapes."""
    main, tokens = lineup.tokens.main, lineup.tokens.tokens
    mine, theirs = lineup.actual.shape(row), main.shape(other)
    are_numbers = lineup.actual.side.form[row].is_numeric and main.side.form[other].is_numeric
    if not (are_numbers and len(mine) == len(theirs) and len(tokens) and (tokens >= 0).all()):
        return None
    count, total = lineup.actual.grid[-1], main.grid[-1]
    start = 0 if lineup.tokens.is_plain else int(np.min(tokens % total))
    end = history if lineup.tokens.is_plain else start + count
    is_cache = len(mine) == 4 or "float" not in lineup.actual.side.form[row].dtype
    ranges = []
    for axis, (length, golden) in enumerate(zip(mine, theirs, strict=True)):
        # A static cache may by chance have room for just the golden's text.
        is_unfilled = is_cache and length == total > end and axis == _history_axis(mine, count)
        if length == golden and not is_unfilled:
            ranges.append((slice(None), slice(None)))
        elif (length, golden) == (count, total) and (axis or len(mine) == 1):
            ranges.append((slice(None), slice(start, start + count)))
        elif is_cache and axis and min(length, golden) >= end and (end in (length, golden) or golden == total):
            ranges.append((slice(end), slice(end)))
        else:
            return None
    actual, golden_view = (
        source(0, shape)[part] for shape, part in zip((mine, theirs), zip(*ranges, strict=True), strict=True)
    )
    if actual.kind == golden_view.kind == "source":
        return None
    texts = ("" if view.kind == "source" else str(view) for view in (actual, golden_view))
    note = f"it was compared as far as the {end:,} tokens so far reach"
    return Views(View.of([row], next(texts)), View.of([other], next(texts)), note)


def _history_axis(shape: Shape, count: int) -> int:
    """The last for a mask or attention weights, which have this pass's tokens before it."""
    return len(shape) - 1 if len(shape) < 4 or shape[2] == count else 2
