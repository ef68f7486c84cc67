"""`compare` and `metrics`."""

import os
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.containers import memory
from msacc_nb.containers.atomic import refuse_inside
from msacc_nb.containers.payload import Stored
from msacc_nb.core import Factors, LayoutError, align, default_tolerance, float_limits
from msacc_nb.core.metrics import FACTS, FLAGS, METRICS, summarise
from msacc_nb.diagnosis.assessment import assess
from msacc_nb.diagnosis.rounding import Precision, declared_noise
from msacc_nb.errors import DumpError, joined
from msacc_nb.measuring.checkpoint import measure_resuming
from msacc_nb.measuring.extra_metrics import ExtraMetrics, add_metrics, name_metrics
from msacc_nb.measuring.fingerprints import confirm, file_versions, fingerprints
from msacc_nb.measuring.jobs import Job
from msacc_nb.measuring.padding import WHOLE_TENSOR, counted_positions, without_padding
from msacc_nb.measuring.readings import with_best_readings
from msacc_nb.measuring.schedule import measure
from msacc_nb.measuring.statistics import compare_statistics
from msacc_nb.pairing.given_names import Rename
from msacc_nb.pairing.pair import pair
from msacc_nb.pairing.shards import ShardAxis
from msacc_nb.readers.common.gc_pause import collection_paused
from msacc_nb.readers.dump import Dump, Numbers, Patterns
from msacc_nb.readers.graphs.mapping import NameMapping
from msacc_nb.readers.graphs.models import Graphs
from msacc_nb.readers.vendor_rules import Quant
from msacc_nb.tables import (
    COMPARISON_COLUMNS,
    Basis,
    Status,
    factors_of,
    has,
    in_column_order,
    numbers,
    stored_of,
    texts,
    with_columns,
)


def compare(
    actual: Dump,
    golden: Dump,
    *,
    graph: Graphs | None = None,
    golden_graph: Graphs | None = None,
    mapping: NameMapping | None = None,
    quant: Quant | None = None,
    rename: Rename = None,
    shard_axis: ShardAxis | None = None,
    step: Numbers = None,
    rank: Numbers = None,
    op: Patterns = None,
    by_value: bool = True,
    precision: Precision = None,
    mask: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    extra_metrics: ExtraMetrics = None,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Compare every tensor of a run with its golden, and judge where error starts.

    Parameters
    ----------
    actual, golden
        Each a file, a folder, a tensor table or a dict of arrays.
    graph, golden_graph
        Each run's graph file or table, for its fusion and its edges.
    mapping, quant, rename, shard_axis
        Your own pairs, quantisation factors, rules for names, and the axis that ranks share out. See `pair`.
    step, rank, op
        Compare only these. `op` is a name or a shell pattern, or several.
    by_value
        Where the names leave doubt, pair by the values too. False leaves such tensors unmatched.
    precision
        Narrow arithmetic that the dump's dtypes do not show, such as ``"float8_e4m3fn"`` or ``"int8"``;
        or a dict of them by shell pattern of the op.
    mask
        The positions that count, as (batch, tokens) with 0 for padding. By default, the dump's `attention_mask`.
    rtol, atol
        An element mismatches if ``|a - g| > atol + rtol * |g|``. The defaults follow the coarser dtype.
        If you give either, a tensor is `ok` exactly when no element mismatches.
    extra_metrics
        Functions of ``(actual, golden)``, as a list or a dict by column name. They get whole arrays.
    executor
        Any `concurrent.futures.Executor`, such as a Dask client's. By default, this machine's cores.
    checkpoint
        A file that keeps finished tensors, so that the same call resumes after an interrupt.
    progress
        Show a bar once the work has lasted a second.

    Returns
    -------
    A row for every actual tensor, and for every golden that is missing from the run, in execution order.

    >>> table = compare({"a": [1.0, 2.0], "b": [2.0, 4.0]}, {"a": [1.0, 2.0], "b": [1.0, 2.0]})
    >>> table[["tensor", "rel_l2_error", "verdict"]].values.tolist()
    [['a:output:0', 0.0, 'ok'], ['b:output:0', 1.0, 'suspect']]
    """
    _check_tolerance(rtol, atol)
    extras = name_metrics(extra_metrics, COMPARISON_COLUMNS)
    if checkpoint is not None:
        refuse_inside(checkpoint, (actual, golden), "checkpoint")
    files: dict[str, Any] = {"graph": graph, "golden_graph": golden_graph, "mapping": mapping, "quant": quant}
    table = pair(
        actual, golden, **files, rename=rename, shard_axis=shard_axis, step=step, rank=rank, op=op, by_value=by_value
    )
    declared, counted = declared_noise(precision, texts(table["op"])), counted_positions(table, mask)
    rows, jobs = _jobs(table, rtol, atol)
    versions = file_versions(jobs)
    if checkpoint is None:
        records, errors = measure(jobs, executor, progress=progress)
    else:
        records, errors = measure_resuming(jobs, executor, checkpoint, progress=progress)
    confirm(versions, records)
    table = with_best_readings(table, rows, jobs, records, executor)
    table = compare_statistics(_with_measurements(table, rows, jobs, records, errors))
    if extras:
        table = add_metrics(table, extras)
    judge = partial(assess, by_tolerance=rtol is not None or atol is not None, declared=declared)
    differs = (numbers(table, "differing") > 0) & has(table, Basis.VALUES)
    counted = {row: kept for row, kept in counted.items() if differs[row]}
    if not counted:
        return in_column_order(judge(table))
    # The metrics stay those of whole tensors, while the verdict rests on the positions that count.
    judged = judge(without_padding(table, counted, executor), counted=counted)
    return in_column_order(judged.assign(**{name: table[name] for name in WHOLE_TENSOR}))


def metrics(actual: Any, golden: Any, *, rtol: float | None = None, atol: float | None = None) -> pd.Series:
    """The metrics of two arrays, as `compare` gives them. docs/metrics.md defines each.

    >>> metrics([2.0], [-2.0])[["cosine", "max_abs_error"]].tolist()
    [-1.0, 4.0]
    """
    _check_tolerance(rtol, atol)
    first, second = (Stored(path, 0, form) for path, form in map(memory.borrow, (actual, golden)))
    try:
        align(first.form, second.form)
    except LayoutError as error:
        raise DumpError(f"The arrays cannot be compared: {error}") from None
    jobs = [_job(first, second, rtol, atol, None)]
    columns = summarise(measure(jobs)[0], _largest(jobs))
    return pd.Series({name: columns[name][0] for name in METRICS})


def _check_tolerance(rtol: float | None, atol: float | None) -> None:
    for name, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not 0 <= value < np.inf:
            raise DumpError(f"{name} must be a finite number of 0 or more, not {value!r}.")


def _job(actual: Stored, golden: Stored, rtol: float | None, atol: float | None, quant: Factors | None) -> Job:
    default_rtol, default_atol = default_tolerance(actual.form.dtype, golden.form.dtype)
    if quant:
        default_atol = max(default_atol, abs(quant.scale))  # one step
    rtol, atol = default_rtol if rtol is None else rtol, default_atol if atol is None else atol
    return Job(actual, golden, float(rtol), float(atol), quant)


@collection_paused()
def _jobs(table: pd.DataFrame, rtol: float | None, atol: float | None) -> tuple[list[int], list[Job]]:
    rows, jobs = [], []
    sides = zip(texts(table["status"]), stored_of(table), stored_of(table, "golden_"), factors_of(table), strict=True)
    for row, (status, actual, golden, quant) in enumerate(sides):
        if status == Status.COMPARED and actual.path and golden.path:
            rows.append(row)
            jobs.append(_job(actual, golden, rtol, atol, quant))
    return rows, jobs


def _largest(jobs: list[Job]) -> np.ndarray:
    return np.array([limits.largest if (limits := float_limits(job.actual.form.dtype)) else np.inf for job in jobs])


def _with_measurements(
    table: pd.DataFrame, rows: list[int], jobs: list[Job], records: np.ndarray, errors: dict[int, str]
) -> pd.DataFrame:
    measured = summarise(records, _largest(jobs))
    measured |= {"rtol": np.array([job.rtol for job in jobs]), "atol": np.array([job.atol for job in jobs])}
    good = np.ones(len(jobs), bool)
    good[list(errors)] = False
    targets = np.array(rows, np.intp)[good]
    columns: dict[str, Any] = {}
    for name in ("rtol", "atol", *METRICS, *FACTS, *FLAGS):
        # A golden of statistics has already filled some of these.
        columns[name] = np.zeros(len(table), bool) if name in FLAGS else numbers(table, name).copy()
        columns[name][targets] = measured[name][good]
    for side, name in enumerate(("fingerprint", "golden_fingerprint")):
        cells = np.full(len(table), None)
        cells[targets] = fingerprints(records[good], side)
        columns[name] = cells.tolist()
    basis, status, reason = np.full(len(table), "", object), texts(table["status"]), texts(table["reason"])
    basis[targets] = Basis.VALUES
    for number, why in errors.items():
        status[rows[number]], reason[rows[number]] = Status.ERROR, why
    for row in np.flatnonzero(columns["golden_nan"] + columns["masked"] > 0):
        notes = _notes(columns["golden_nan"][row], columns["masked"][row])
        reason[row] = joined(reason[row], *notes)
    columns |= {"basis": basis.tolist(), "status": status, "reason": reason}
    return with_columns(table, columns)


def _notes(golden_nan: float, masked: float) -> list[str]:
    notes = [f"the golden holds {golden_nan:,.0f} NaN, so check the reference run too"] if golden_nan else []
    return notes + ([f"{masked:,.0f} mask constants were taken as equal to their cast"] if masked else [])
