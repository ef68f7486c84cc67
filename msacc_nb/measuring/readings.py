"""Where a tiled shape can be read in several ways, let the values say which was written."""

from itertools import product

import numpy as np

from msacc_nb.core import record as r
from msacc_nb.core.alignment import align
from msacc_nb.core.layouts import is_plain
from msacc_nb.core.metrics import summarise
from msacc_nb.core.placement import LayoutError
from msacc_nb.measuring.jobs import Job

_CLEARLY_BETTER = 0.5


def other_readings(jobs: list[Job], records: np.ndarray) -> list[tuple[int, Job]]:
    """(a job's number, the same job read in another way), for the ambiguous ones that do not agree as they are."""
    others = []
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
            others.append(
                (
                    number,
                    job._replace(actual=job.actual._replace(form=forms[0]), golden=job.golden._replace(form=forms[1])),
                )
            )
    return others


def is_better(candidate: np.ndarray, current: np.ndarray) -> bool:
    """Whether the first record agrees so much better that chance cannot explain it, even behind a wrong factor."""
    figures = summarise(np.stack([candidate, current]), np.full(2, np.inf))
    misplaced, error = figures["nonfinite_mismatches"], figures["rel_l2_error"]
    angle = np.sqrt(np.maximum(1 - figures["cosine"], 0))
    is_closer = error[0] < _CLEARLY_BETTER * error[1] or angle[0] < _CLEARLY_BETTER * angle[1]
    return bool(is_closer or (misplaced[0] < misplaced[1] and error[0] <= error[1]))
