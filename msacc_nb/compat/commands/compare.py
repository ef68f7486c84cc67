"""What `msaccucmp compare` leaves: its result and mapping files, its advice, and the metrics of two files."""

import re
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from msacc_nb.compat.chosen_ops import ChosenOps, has_several_models
from msacc_nb.compat.commands.advisor import advise
from msacc_nb.compat.files.result import list_lines, mapping_columns, overflow_cells, result_columns
from msacc_nb.compat.files.writing import stamped, write_csv, write_lines
from msacc_nb.compat.plugins.algorithms import Algorithms
from msacc_nb.writers.console import say


def _parts(table: pd.DataFrame, is_batch: bool) -> Iterator[tuple[str, pd.DataFrame]]:
    """msaccucmp's file holds one device, model and step. For each: the start of its name, and its rows."""
    groups = table.groupby(["rank", "scope", "step"], dropna=False)
    if groups.ngroups <= 1 and not (is_batch and len(table)):
        yield "", table
        return
    for place, rows in groups:
        words = [str(part) for part in place if pd.notna(part) and part != ""]
        yield "".join(re.sub(r"[^\w-]", "_", word)[:60] + "_" for word in words), rows


def write_mapping(folder: Path, graphs: ChosenOps, table: pd.DataFrame, is_batch: bool) -> None:
    for start, rows in _parts(graphs.narrowed(table), is_batch):
        lines = list_lines(rows, graphs.groups(rows), each_undumped=True)
        path = stamped(folder, f"{start}mapping_", ".csv")
        write_csv(path, mapping_columns(rows, lines, sequence=graphs.is_narrowed))
        say(f"Wrote {path}")


def write_results(
    options: Namespace, folder: Path, graphs: ChosenOps, table: pd.DataFrame, algorithms: Algorithms
) -> None:
    indexes, flags = pd.Series("NA", table.index, object), pd.Series("", table.index, object)
    for start, rows in _parts(table, has_several_models(options)):
        lines = list_lines(rows, graphs.groups(rows))
        cells, reasons = algorithms.cells(rows)
        overflow = overflow_cells(rows) if options.overflow_detection or options.advisor else None
        path = stamped(folder, f"{start}result_", ".csv")
        columns = result_columns(rows.assign(reason=reasons), lines, cells, overflow, sequence=graphs.is_narrowed)
        write_csv(path, columns)
        say(f"Wrote {path}")
        if options.advisor:
            listed = [line for line in lines if line.row >= 0]
            indexes[rows.index[[line.row for line in listed]]] = [line.group for line in listed]
            flags[rows.index] = overflow
    if options.advisor:
        advice = advise(table, indexes.tolist(), flags.tolist())
        write_lines(folder / "advisor_summary.txt", advice)
        say("\n".join(advice))


def print_metrics(table: pd.DataFrame, algorithms: Algorithms) -> None:
    cells, reasons = algorithms.cells(table)
    for row, tensor in enumerate(table["tensor"]):
        say(f"{tensor} {reasons[row]}".rstrip())
        say("\n".join(f"  {title}: {column[row]}" for title, column in cells.items()))
