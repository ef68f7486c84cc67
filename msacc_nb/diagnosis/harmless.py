"""Differences that cannot reach the result: how a mask is written, and the order of a set. Their rows are restated."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from msacc_nb.core import Shape, masks
from msacc_nb.diagnosis.forms.order import squared_distances
from msacc_nb.diagnosis.lineage import WINDOW, Lineage
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.size.flips import siblings
from msacc_nb.diagnosis.trace import Trace
from msacc_nb.diagnosis.values import Cells, RowValues
from msacc_nb.measuring.loading import Block, load_pair, scan_pair, slab_windows
from msacc_nb.tables import group_codes, is_among

_OFF = 0.02
_LARGEST_SET = 64
_MATCHED_ROWS = 256


class Restatement(NamedTuple):
    row: int
    error: float
    local: float
    words: str
    is_settled: bool = True


def set_aside_harmless(signals: Signals, lineage: Lineage, values: RowValues, trace: Trace) -> None:
    """What is found for one row holds for every row with the same values, so each tensor is read once."""
    is_off = signals.differs & (signals.broken | (signals.level > _OFF)) & ~signals.summarised
    is_bool = [is_among(signals.table, name, "bool", "uint8", "int8") for name in ("dtype", "golden_dtype")]
    has_constants = (np.fmin(signals["actual_min"], signals["golden_min"]) < masks.SOFT) | (
        signals["actual_inf"] + signals["golden_inf"] > 0
    )
    may_be_mask = is_off & has_constants & ~(np.fmax(signals["actual_max"], signals["golden_max"]) > 1)
    may_be_mask &= (is_bool[0] | ~(signals["actual_max"] > 0)) & (is_bool[1] | ~(signals["golden_max"] > 0))
    is_gathered = is_off & ~signals.integer & ~signals.broken & (lineage.bridged | lineage.guessed) & ~lineage.is_copy
    checks: list[tuple[np.ndarray, Callable[[int], Iterator[Restatement]]]] = [
        (may_be_mask, partial(_mask, values, is_bool)),
        (signals.differs & signals.exact & ~signals.summarised, partial(_set, signals, values)),
        (is_gathered, partial(_rows, signals, lineage, values)),
    ]
    if not any(due.any() for due, _ in checks):
        return
    same = group_codes(signals.table, "fingerprint", "golden_fingerprint", "elements")
    order = np.argsort(same, kind="stable")
    for due, check in checks:
        rows = np.flatnonzero(due)
        for first in rows[np.unique(same[rows], return_index=True)[1]].tolist():
            for row, error, local, words, is_settled in check(first):
                copies = order[slice(*np.searchsorted(same, [same[row], same[row] + 1], sorter=order))].tolist()
                signals.restate(copies, error, local)
                for copy in copies:
                    (trace.remark if is_settled else trace.excuse)(copy, words)


def _mask(values: RowValues, is_bool: list[np.ndarray], row: int) -> Iterator[Restatement]:
    """Booleans against 0 and a large negative constant, or one such constant against another."""

    def count(blocks: Iterator[Block]) -> np.ndarray:
        totals = np.zeros(3)
        for _, *sides in blocks:
            counts = ~(np.isnan(sides[0]) & np.isnan(sides[1]))
            is_open = [side == bool(flags[row]) for side, flags in zip(sides, is_bool, strict=True)]
            is_shut = [
                side == 0 if flags[row] else side < masks.SOFT for side, flags in zip(sides, is_bool, strict=True)
            ]
            is_other = ~(is_open[0] | is_shut[0]) | ~(is_open[1] | is_shut[1])
            totals += counts.sum(), (counts & (is_open[0] != is_open[1])).sum(), (counts & is_other).sum()
        return totals

    totals = values.read(row, lambda cells, _: np.sum(scan_pair(cells, count), 0))
    if totals is None or totals[2]:
        return
    total, differing = totals[:2]
    if not differing:
        yield Restatement(row, 0, 0, "both masks hide the same positions, and differ only in how they write that")
    elif differing == total and (is_bool[0][row] or is_bool[1][row]):
        words = "the boolean mask is True exactly where the other hides. That is right if its kernel takes True to hide"
        yield Restatement(row, 0, 0, words, is_settled=False)
    else:
        words = f"the masks hide different positions: {differing:,.0f} of {total:,.0f} differ"
        yield Restatement(row, np.sqrt(differing / total), 1, words)


def _set(signals: Signals, values: RowValues, row: int) -> Iterator[Restatement]:
    """A top-k's indices in another order, if its values are in that order too."""
    shape = signals.shapes[row]
    indices = values.whole(row) if shape and 1 < shape[-1] <= _LARGEST_SET else None
    for other in siblings(signals, row) if indices else ():
        picked = values.whole(other) if signals.shapes[other] == shape and not signals.broken[other] else None
        if not (indices and picked and picked.shape == indices.shape):
            continue
        orders = [np.argsort(side) for side in indices[:2]]
        mine, theirs, actual, golden = (
            np.nan_to_num(np.take_along_axis(side, order, -1))
            for side, order in zip((*indices[:2], *picked[:2]), orders * 2, strict=True)
        )
        is_same = (mine == theirs).all(-1)
        error = np.linalg.norm((actual - golden)[is_same]) / np.linalg.norm(golden[is_same])
        if is_same.mean() > 0.5 and error < signals.error[other] / 2:
            changed = 1 - is_same.mean()
            others = f", but {changed:.1%} of the tokens get another choice" if changed else ""
            words = f"the same set in another order{others}"
            yield Restatement(row, np.sqrt(changed), bool(changed), words)
            yield Restatement(other, error, error, "the same values in another order, which is that of their indices")


def _rows(signals: Signals, lineage: Lineage, values: RowValues, row: int) -> Iterator[Restatement]:
    """Tokens on their way through experts, each once for every choice. The output after shows if they come back right.

    Padding and tokens that got another expert have no counterpart, so the usual token speaks for the row.
    """
    shapes, parents = signals.shapes, lineage.parents(row)
    if len(shapes[row]) != 2 or not parents:
        return
    count, stop = shapes[row][0], row
    is_indexed = lineage.host(row) != row and signals.exact[parents].any()
    tokens = prod(shapes[parents[0]][:-1])
    if not (is_indexed or (1 < tokens < count and count % tokens == 0)):
        return
    while stop < signals.size and shapes[stop][:-1] == (count,) and stop < row + WINDOW:
        stop += 1
    is_gathered_again = stop < signals.size and prod(shapes[stop][:-1]) == tokens and signals.measured[stop]
    for inside in range(row, stop if is_indexed or is_gathered_again else row):
        if signals.differs[inside] and not signals.broken[inside] and not signals.integer[inside]:
            error = values.read(inside, _to_nearest_rows)
            if error is not None and error < signals.error[inside] / 4:
                yield Restatement(inside, error, error, "the same tokens in another order, as an expert may take them")


def _to_nearest_rows(cells: Cells, shape: Shape) -> float:
    """The usual relative distance from a row of the actual to the golden's nearest."""
    step = shape[0] // _MATCHED_ROWS + 1
    windows = list(slab_windows(shape, whole_axes=1))
    actual = np.concatenate([load_pair(cells, window=window)[0][::step] for window in windows]).astype(float)
    nearest = np.min([squared_distances(actual, load_pair(cells, window=window)[1]).min(1) for window in windows], 0)
    return float(np.sqrt(np.median(nearest) / np.median(np.square(actual).sum(1))))
