"""Share the jobs out: small ones in batches, large ones in parts, so that every worker stays busy."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from msacc_nb.containers.memory import is_in_memory
from msacc_nb.core import LayoutError
from msacc_nb.core import record as r
from msacc_nb.core.compiled import kernels
from msacc_nb.errors import DumpError, explain
from msacc_nb.measuring.jobs import Job, recipe_for
from msacc_nb.measuring.progress import Progress
from msacc_nb.measuring.tasks import Outcome, end_first_pass, measure_part, measure_whole, most_held
from msacc_nb.measuring.threads import thread_count

PART_ELEMENTS = 1 << 22
"""About one task's work. It does not depend on the workers, so neither does the order of any sum."""
_FILE_COST = 1 << 13  # opening a pair costs as much as this many elements
_TINY = 1 << 15  # below this, threads lose more to waiting for the GIL than they gain
_CLUSTER_TASKS_IN_FLIGHT = 512
_JOBS_TO_GO_ROUND = 8

Finished = Callable[[Sequence[int], np.ndarray], None]


class _Task(NamedTuple):
    function: Callable[..., Outcome]
    arguments: tuple[Any, ...]
    cost: int
    lane: str
    """Where it may run: "here" on the calling thread, "local" on our own threads, or on "any" executor."""
    deliver: Callable[[Outcome], None]


def measure(
    jobs: Sequence[Job],
    executor: Executor | None = None,
    *,
    progress: bool = False,
    on_finished: Finished | None = None,
) -> Outcome:
    """Every job's record. `on_finished` hears of jobs, by number, as they succeed."""
    return _Run(jobs, executor, on_finished).finish(progress)


def measure_one(job: Job) -> np.ndarray:
    """One record. A small job is spared the threads."""
    is_small = recipe_for(job).elements <= PART_ELEMENTS
    records, errors = measure_whole([job], PART_ELEMENTS) if is_small else measure([job])
    if errors:
        raise DumpError(errors[0])
    return records[0]


class _Run:
    def __init__(self, jobs: Sequence[Job], executor: Executor | None, on_finished: Finished | None) -> None:
        self._jobs, self._executor, self._on_finished = jobs, executor, on_finished
        self._records = r.blank(len(jobs))
        self._errors: dict[int, str] = {}
        self._queue = deque(self._first_tasks())

    def finish(self, show_progress: bool) -> Outcome:
        if any(task.lane != "any" or self._executor is None for task in self._queue):
            kernels()  # compile here, where an interrupt reaches it
        total = sum(task.cost * (2 if task.function is measure_part else 1) for task in self._queue)
        running: dict[Future[Outcome], _Task] = {}
        # Few tasks are in flight, so that a tensor's second pass finds its bytes still in the page cache.
        limit = 2 * thread_count() if self._executor is None else _CLUSTER_TASKS_IN_FLIGHT
        call = uuid4().hex
        with ExitStack() as stack:
            bar = stack.enter_context(Progress(total, enabled=show_progress))
            threads = stack.enter_context(ThreadPoolExecutor(thread_count(), "msacc_nb"))
            stack.callback(lambda: [future.cancel() for future in running])
            while self._queue or running:
                while self._queue and len(running) < limit:
                    task = self._queue.popleft()
                    if task.lane == "here":
                        task.deliver(task.function(*task.arguments))
                        bar.advance(task.cost)
                    else:
                        pool = self._executor if self._executor is not None and task.lane == "any" else threads
                        running[pool.submit(task.function, *task.arguments, call)] = task
                for future in wait(running, 0.25, FIRST_COMPLETED).done:
                    task = running.pop(future)
                    task.deliver(future.result())
                    bar.advance(task.cost)
        return self._records, self._errors

    def _first_tasks(self) -> Iterator[_Task]:
        batches: dict[str, tuple[list[int], int]] = {}
        alone = len(self._jobs) == 1
        # With enough tensors to go round, one is better held by a thread than shared and read twice.
        is_busy = len(self._jobs) >= _JOBS_TO_GO_ROUND * thread_count() and self._executor is None
        largest_whole = max(PART_ELEMENTS, most_held() * is_busy)
        for number, job in enumerate(self._jobs):
            try:
                recipe = recipe_for(job)
            except LayoutError as error:
                self._errors[number] = explain(job.actual.path, error)
                continue
            lane = "local" if is_in_memory(job.actual.path) or is_in_memory(job.golden.path) else "any"
            if recipe.elements > largest_whole and recipe.box_count > 1:
                yield from self._parts(number, lane, None)
                continue
            if (recipe.elements < _TINY or alone) and (self._executor is None or lane == "local"):
                lane = "here"
            members, cost = batches.get(lane) or ([], 0)
            members.append(number)
            batches[lane] = members, cost + recipe.elements + _FILE_COST
            if batches[lane][1] >= PART_ELEMENTS // (4 if self._executor is None else 1):
                yield self._batch(lane, *batches.pop(lane))
        for lane, (members, cost) in sorted(batches.items(), key=lambda batch: batch[0] == "here"):
            yield self._batch(lane, members, cost)

    def _batch(self, lane: str, members: list[int], cost: int) -> _Task:
        jobs = [self._jobs[number] for number in members]
        return _Task(measure_whole, (jobs, PART_ELEMENTS), cost, lane, lambda outcome: self._store(members, outcome))

    def _parts(self, number: int, lane: str, first_pass: np.ndarray | None) -> list[_Task]:
        job = self._jobs[number]
        recipe = recipe_for(job)
        parts = recipe.parts(PART_ELEMENTS)
        outcomes: dict[int, Outcome] = {}

        def deliver(start: int, outcome: Outcome) -> None:
            outcomes[start] = outcome
            if len(outcomes) < len(parts):
                return
            if failed := next((outcome for outcome in outcomes.values() if outcome[1]), None):
                self._store([number], failed)
                return
            records = np.concatenate([outcomes.pop(part.start)[0] for part in parts])
            if first_pass is not None:
                self._store([number], (r.merge_second_pass(records)[None], {}))
            else:
                self._queue.extendleft(self._parts(number, lane, end_first_pass(job, records)))

        cost = recipe.elements // len(parts) // 2
        return [
            _Task(measure_part, (job, part, first_pass), cost, lane, partial(deliver, part.start)) for part in parts
        ]

    def _store(self, members: list[int], outcome: Outcome) -> None:
        records, errors = outcome
        self._records[members] = records
        self._errors |= {members[position]: why for position, why in errors.items()}
        if self._on_finished:
            good = [position for position in range(len(members)) if position not in errors]
            self._on_finished([members[position] for position in good], records[good])
