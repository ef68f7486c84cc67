"""The units of work that a worker runs. They take paths and return numbers."""

from collections.abc import Sequence
from math import prod

import numpy as np

from msacc_nb.containers.box_reader import FLOAT32, scratch
from msacc_nb.core import record as r
from msacc_nb.core.blocks import Box
from msacc_nb.core.compiled import kernels
from msacc_nb.core.form import row_major_strides
from msacc_nb.core.placement import LayoutError
from msacc_nb.errors import DumpError, explain
from msacc_nb.measuring.jobs import Job, OpenPair, Recipe, recipe_for
from msacc_nb.measuring.threads import thread_count
from msacc_nb.memory_cap import is_tight

Outcome = tuple[np.ndarray, dict[int, str]]
"""A record for each job, and why those that failed did."""

_Screened = tuple[np.ndarray, np.ndarray, np.ndarray | None, int]
_BAD_INPUT = (DumpError, LayoutError, OSError)
_HELD_BY_ALL, _FEWEST_THREADS = 1 << 24, 2


def measure_whole(jobs: Sequence[Job], part_elements: int, _call: str = "") -> Outcome:
    """Both passes over each job. `_call` keeps a cluster from reusing the result of an earlier call."""
    records, errors = r.blank(len(jobs)), {}
    for number, job in enumerate(jobs):
        try:
            recipe, record = recipe_for(job), records[number]
            with OpenPair(job, recipe) as pair:
                if recipe.only_box:
                    values = _first_pass(pair, recipe, recipe.only_box, record)
                    kernels().second_pass(*values, job.rtol, job.atol, recipe.smallest, record)
                    continue
                records[number] = _both_passes(pair, job, recipe, part_elements)
        except _BAD_INPUT as error:
            errors[number] = _why(job, error)
    return records, errors


def measure_part(job: Job, first: int, stop: int, record: np.ndarray | None, _call: str = "") -> Outcome:
    """One pass over some of a large job's boxes: the first, or the second if given the whole job's first."""
    records = r.blank(1) if record is None else record[None].copy()
    try:
        recipe = recipe_for(job)
        boxes = recipe.grid.boxes(first, stop)
        with OpenPair(job, recipe) as pair:
            if record is not None:
                _second_pass(pair, job, recipe, boxes, records[0], {})
            else:
                for box in boxes:
                    _first_pass(pair, recipe, box, records[0])
    except _BAD_INPUT as error:
        return records, {0: _why(job, error)}
    return records, {}


def most_held() -> int:
    """The elements of the largest pair that a thread keeps decoded between the passes, and so reads only once."""
    return 0 if is_tight() else _HELD_BY_ALL // max(thread_count(), _FEWEST_THREADS)


def _both_passes(pair: OpenPair, job: Job, recipe: Recipe, part_elements: int) -> np.ndarray:
    """Part by part, so that the sums are in the same order as when workers share the parts."""
    parts = [recipe.grid.boxes(part.start, part.stop) for part in recipe.parts(part_elements)]
    is_held = pair.is_narrow and recipe.elements <= most_held()
    room = scratch("held", 2 * recipe.elements, FLOAT32).reshape(2, -1) if is_held else None
    records, held = r.blank(len(parts)), {}
    for boxes, record in zip(parts, records, strict=True):
        for box in boxes:
            if room is None:
                _first_pass(pair, recipe, box, record)
            else:
                out, room = np.hsplit(room, [prod(box.shape)])
                held[box] = _first_pass(pair, recipe, box, record, list(out))
    records[:] = r.merge_first_pass(records)
    for boxes, record in zip(parts, records, strict=True):
        _second_pass(pair, job, recipe, boxes, record, held)
    return r.merge_second_pass(records)


def _first_pass(
    pair: OpenPair, recipe: Recipe, box: Box, record: np.ndarray, out: Sequence[np.ndarray | None] = (None, None)
) -> _Screened:
    actual, golden, residual = pair.read(box, out)
    if kernels().first_pass(actual, golden, residual, actual.size, False, record):
        return actual, golden, residual, actual.size
    kept, first_bad = kernels().screen(actual, golden, residual, *recipe.lowest, record)
    if first_bad >= 0:
        index = zip(
            np.unravel_index(first_bad, box.shape), box.start, row_major_strides(recipe.grid.shape), strict=True
        )
        flat = sum((int(within) + start) * step for within, start, step in index)
        record[r.FIRST_NONFINITE] = min(record[r.FIRST_NONFINITE], flat)
    kernels().first_pass(actual, golden, residual, kept, True, record)
    return actual, golden, residual, kept


def _second_pass(
    pair: OpenPair, job: Job, recipe: Recipe, boxes: list[Box], record: np.ndarray, held: dict[Box, _Screened]
) -> None:
    for box in boxes:
        values = held.get(box) or _read_again(pair, recipe, box, record)
        kernels().second_pass(*values, job.rtol, job.atol, recipe.smallest, record)


def _read_again(pair: OpenPair, recipe: Recipe, box: Box, record: np.ndarray) -> _Screened:
    actual, golden, residual = pair.read(box)
    if record[r.KEPT] == record[r.ELEMENTS]:
        return actual, golden, residual, actual.size
    already_counted = r.blank(1)[0]
    return actual, golden, residual, kernels().screen(actual, golden, residual, *recipe.lowest, already_counted)[0]


def _why(job: Job, error: Exception) -> str:
    return explain(getattr(error, "filename", None) or job.actual.path, error)
