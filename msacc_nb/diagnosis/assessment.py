"""The last step of `compare`: weigh each row's error against its inputs', and keep the evidence in the table."""

from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.diagnosis.examiner import Examiner
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.outputs import remark_on_outputs
from msacc_nb.diagnosis.ranking import excuse_receivers, put_causes_first, set_aside_unreached
from msacc_nb.diagnosis.ruling import ruled
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.tracing import Tracer
from msacc_nb.diagnosis.unordered import kindest_order
from msacc_nb.diagnosis.widening import allow_for_widening
from msacc_nb.tables import causes_cell, causes_cells, group_codes, numbers, with_columns


def assess(table: pd.DataFrame, *, by_tolerance: bool = False, read_files: bool = True) -> pd.DataFrame:
    """Add the evidence columns and the verdicts. With `by_tolerance`, each row's `rtol` and `atol` decide."""
    order = np.lexsort((np.nan_to_num(numbers(table, "order")), group_codes(table, "scope", "step", "rank")))
    order = kindest_order(table, order)
    in_order = bool((np.diff(order) > 0).all())
    with np.errstate(all="ignore"):
        columns = _evidence(table if in_order else table.take(order), by_tolerance, read_files)
    if not in_order:
        columns = {name: values[np.argsort(order)] for name, values in columns.items()}
    return ruled(with_columns(table, columns))


def _evidence(table: pd.DataFrame, by_tolerance: bool, read_files: bool) -> dict[str, Any]:
    signals = Signals(table)
    examiner = Examiner(signals, read_files)
    allow_for_widening(signals, examiner)
    lineage = Lineage(signals)
    trace = Tracer(signals, lineage, examiner, by_tolerance).run()
    excuse_receivers(signals, trace)
    set_aside_unreached(signals, lineage, trace)
    put_causes_first(signals, lineage, trace)
    remark_on_outputs(signals, lineage, examiner, trace, by_tolerance)
    figures = {
        "upstream_error": trace.upstream,
        "noise": signals.noise,
        "excess": trace.excess,
        "inherited_excess": trace.inherited,
        "score_cap": trace.cap,
    }
    columns = {name: np.where(signals.measured, values, np.nan) for name, values in figures.items()}
    for name, cells in trace.texts.items():
        columns[name] = np.array(signals.text(name), object) if name == "caveat" else np.full(len(table), "", object)
        columns[name][list(cells)] = list(cells.values())
    columns["causes"] = np.where(signals.measured, "", np.array(causes_cells(table), object))
    columns["causes"][list(trace.clues)] = list(map(causes_cell, trace.clues.values()))
    return columns
