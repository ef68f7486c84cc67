"""The last step of `compare`: weigh each row's error against its inputs', and keep the evidence in the table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.diagnosis.checkpoints.verdict import WeightJudge, holds_checkpoint
from msacc_nb.diagnosis.harmless import set_aside_harmless
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.rounding import rounding_noise
from msacc_nb.diagnosis.ruling import ruled
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.size.growth import Growth
from msacc_nb.diagnosis.spread import blame
from msacc_nb.diagnosis.spread.outputs import remark_on_outputs, stop_at_another_token
from msacc_nb.diagnosis.spread.tracing import Tracer
from msacc_nb.diagnosis.spread.unordered import kindest_order, withhold_blame
from msacc_nb.diagnosis.trace import Trace
from msacc_nb.diagnosis.values import RowValues
from msacc_nb.tables import causes_cell, causes_cells, group_codes, numbers, with_columns


def assess(
    table: pd.DataFrame,
    *,
    by_tolerance: bool = False,
    read_files: bool = True,
    declared: np.ndarray | None = None,
    counted: Mapping[int, np.ndarray] | None = None,
) -> pd.DataFrame:
    """Add the evidence columns and the verdicts.

    With `by_tolerance`, each row's `rtol` and `atol` decide. `declared` is each row's noise by `precision=`, and
    `counted` has the positions that count in each row with padding.
    """
    order = np.lexsort((np.nan_to_num(numbers(table, "order")), group_codes(table, "scope", "step", "rank")))
    order = kindest_order(table, order)
    in_order, places = bool((np.diff(order) > 0).all()), np.argsort(order)
    with np.errstate(all="ignore"):
        signals = Signals(table if in_order else table.take(order))
        values = RowValues(signals, {int(places[row]): kept for row, kept in (counted or {}).items()}, read_files)
        noise = np.fmax(rounding_noise(signals, values), 0 if declared is None else declared[order] * ~signals.exact)
        columns = _evidence(signals, values, noise, by_tolerance)
        if read_files and holds_checkpoint(signals):
            is_declared = np.zeros(len(table), bool) if declared is None else declared[order] > 0
            WeightJudge(signals, values, columns, is_declared, by_tolerance).run()
    if not in_order:
        columns = {name: column[places] for name, column in columns.items()}
    return ruled(with_columns(table, columns))


def _evidence(signals: Signals, values: RowValues, noise: np.ndarray, by_tolerance: bool) -> dict[str, Any]:
    table, lineage, trace = signals.table, Lineage(signals), Trace(signals.size)
    if not by_tolerance:
        set_aside_harmless(signals, lineage, values, trace)
        stop_at_another_token(signals, values, trace)
    growth = Growth(signals, lineage, noise)
    Tracer(signals, lineage, growth, values, trace, by_tolerance).run()
    withhold_blame(signals, lineage, trace, growth.floor)
    blame.excuse_receivers(signals, trace)
    blame.set_aside_unreached(signals, lineage, trace)
    blame.put_causes_first(signals, lineage, trace)
    blame.blame_enclosing_modules(signals, lineage, trace)
    remark_on_outputs(signals, lineage, values, trace)
    figures = {
        "upstream_error": lineage.worst(np.where(signals.broken, np.inf, signals.error)),
        "noise": noise,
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
