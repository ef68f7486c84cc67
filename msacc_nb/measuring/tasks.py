"""The units of work that a worker runs. They take paths and return numbers."""

from collections.abc import Sequence
from math import prod

import numpy as np

from msacc_nb.containers.box_reader import FLOAT32, scratch
from msacc_nb.core import Box, LayoutError, masks
from msacc_nb.core import record as r
from msacc_nb.core.compiled import kernels
from msacc_nb.errors import DumpError, explain
from msacc_nb.measuring.jobs import Job, OpenPair, recipe_for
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
            with _Passes(job, may_hold=True) as passes:
                if box := passes.recipe.only_box:  # most tensors are small, and would spend longer on what follows
                    record, sums = records[number], np.zeros((2, passes.recipe.lanes.size))
                    passes.second(passes.first(box, record, sums), record)
                    kernels().weigh_lanes(sums, passes.recipe.lanes.axes, record)
                    continue
                parts = passes.recipe.parts(part_elements)
                ranges = end_first_pass(job, np.array([passes.over(part, None) for part in parts]))
                records[number] = r.merge_second_pass(np.array([passes.over(part, ranges) for part in parts]))
        except _BAD_INPUT as error:
            errors[number] = _why(job, error)
    return records, errors


def measure_part(job: Job, part: range, ranges: np.ndarray | None, _call: str = "") -> Outcome:
    try:
        with _Passes(job, may_hold=False) as passes:
            return passes.over(part, ranges)[None], {}
    except _BAD_INPUT as error:
        return r.blank(1), {0: _why(job, error)}


def end_first_pass(job: Job, parts: np.ndarray) -> np.ndarray:
    """One record from those of a tensor's parts, with the lanes' figures in place of their sums."""
    record, sums = np.split(r.merge_first_pass(parts), [r.SIZE])
    kernels().weigh_lanes(sums.reshape(2, -1), recipe_for(job).lanes.axes, record)
    return record


def most_held() -> int:
    """The elements of the largest pair that a thread keeps decoded between the passes, and so reads only once."""
    return 0 if is_tight() else _HELD_BY_ALL // max(thread_count(), _FEWEST_THREADS)


class _Passes(OpenPair):
    def __init__(self, job: Job, *, may_hold: bool) -> None:
        super().__init__(job)
        holds = may_hold and not self.recipe.only_box and self.is_narrow and self.recipe.elements <= most_held()
        self._room = scratch("held", 2 * self.recipe.elements, FLOAT32).reshape(2, -1) if holds else None
        self._held: dict[Box, _Screened] = {}

    def over(self, part: range, ranges: np.ndarray | None) -> np.ndarray:
        """One pass over some of the boxes: the first, or the second if given the whole job's first."""
        record = r.blank(1, self.recipe.lanes.size)[0] if ranges is None else ranges.copy()
        sums = record[r.SIZE :].reshape(2, -1)
        for box in self.recipe.grid.boxes(part.start, part.stop):
            if ranges is not None:
                self.second(self._held.get(box) or self._read_again(box, record), record)
            elif self._room is None:
                self.first(box, record, sums)
            else:
                out, self._room = np.hsplit(self._room, [prod(box.shape)])
                self._held[box] = self.first(box, record, sums, list(out))
        return record

    def first(
        self, box: Box, record: np.ndarray, sums: np.ndarray, out: Sequence[np.ndarray | None] = (None, None)
    ) -> _Screened:
        actual, golden, residual = self.read(box, out, record)
        is_ordinary = kernels().first_pass(actual, golden, residual, actual.size, False, record)
        self.recipe.lanes.add(box, actual, golden, sums, not is_ordinary or record[r.GOLDEN_MIN] < masks.SOFT)
        if is_ordinary:
            return actual, golden, residual, actual.size
        kept, first_bad = kernels().screen(actual, golden, residual, *self.recipe.lowest, record)
        if first_bad >= 0:
            index = np.add(np.unravel_index(first_bad, box.shape), box.start)
            record[r.FIRST_NONFINITE] = min(record[r.FIRST_NONFINITE], index @ self.recipe.strides)
        kernels().first_pass(actual, golden, residual, kept, True, record)
        return actual, golden, residual, kept

    def second(self, values: _Screened, record: np.ndarray) -> None:
        kernels().second_pass(*values, self.job.rtol, self.job.atol, self.recipe.smallest, record)

    def _read_again(self, box: Box, record: np.ndarray) -> _Screened:
        values = self.read(box)
        if record[r.KEPT] == record[r.ELEMENTS]:
            return *values, values[0].size
        return *values, kernels().screen(*values, *self.recipe.lowest, r.blank(1)[0])[0]  # they are counted already


def _why(job: Job, error: Exception) -> str:
    return explain(getattr(error, "filename", None) or job.actual.path, error)
