"""Where a tiled shape can be read in several ways, let the values say which was written."""

from collections.abc import Iterator
from concurrent.futures import Executor
from itertools import product

import numpy as np
import pandas as pd

from msacc_nb.core import LayoutError, align, is_plain
from msacc_nb.core import record as r
from msacc_nb.core.metrics import summarise
from msacc_nb.measuring.jobs import Job
from msacc_nb.measuring.schedule import measure
from msacc_nb.tables import form_columns

_CLEARLY_BETTER = 0.5


def with_best_readings(
    table: pd.DataFrame, rows: list[int], jobs: list[Job], records: np.ndarray, executor: Executor | None
) -> pd.DataFrame:
    """It also puts the records of the better readings into `records`."""
    others = list(_other_readings(jobs, records))
    candidates, errors = measure([job for _, job in others], executor)
    best = {}
    for position, (number, job) in enumerate(others):
        if position not in errors and _is_better(candidates[position], records[number]):
            best[number], records[number] = job, candidates[position]
    if not best:
        return table
    columns = {name: table[name].tolist() for name in ("reason", "storage", "golden_storage")}
    for number, job in best.items():
        before, after = (align(pair.actual.form, pair.golden.form).note for pair in (jobs[number], job))
        columns["reason"][rows[number]] = columns["reason"][rows[number]].replace(before, after)
        for prefix, stored in (("", job.actual), ("golden_", job.golden)):
            columns[f"{prefix}storage"][rows[number]] = form_columns([stored.form])["storage"][0]
    return table.assign(**columns)


def _other_readings(jobs: list[Job], records: np.ndarray) -> Iterator[tuple[int, Job]]:
    """(a job's number, the same job read in another way), for the ambiguous ones that do not agree as they are."""
    for number in np.flatnonzero(records[:, r.MISMATCHES] + records[:, r.NONFINITE_MISMATCHES] > 0).tolist():
        job = jobs[number]
        actual, golden = job.actual.form, job.golden.form
        if (is_plain(actual.layout) and is_plain(golden.layout)) or actual._replace(dtype=golden.dtype) == golden:
            continue
        alignment = align(actual, golden)
        for mine, theirs in list(product(alignment.actual.readings or [""], alignment.golden.readings or [""]))[1:]:
            forms = actual._replace(reading=mine), golden._replace(reading=theirs)
            try:
                align(*forms)
            except LayoutError:
                continue
            yield number, Job(job.actual._replace(form=forms[0]), job.golden._replace(form=forms[1]), *job[2:])


def _is_better(candidate: np.ndarray, current: np.ndarray) -> bool:
    """Whether the first record agrees so much better that chance cannot explain it, even behind a wrong factor."""
    figures = summarise(np.stack([candidate, current]), np.full(2, np.inf))
    misplaced, error = figures["nonfinite_mismatches"], figures["rel_l2_error"]
    angle = np.sqrt(np.maximum(1 - figures["cosine"], 0))
    is_closer = error[0] < _CLEARLY_BETTER * error[1] or angle[0] < _CLEARLY_BETTER * angle[1]
    return bool(is_closer or (misplaced[0] < misplaced[1] and error[0] <= error[1]))
