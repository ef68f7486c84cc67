"""`msacc-nb compare`."""

import os
import re
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

import msacc_nb
from msacc_nb.cli import comparing, selection
from msacc_nb.cli.algorithms import Algorithms
from msacc_nb.cli.check import conclude
from msacc_nb.cli.console import complain, say
from msacc_nb.cli.converters import Converters
from msacc_nb.cli.folders import output_folder
from msacc_nb.cli.graphs import Graphs
from msacc_nb.cli.single_op import describe_one_tensor
from msacc_nb.errors import DumpError, PathNotFoundError
from msacc_nb.readers.dump import Dump
from msacc_nb.tables.comparisons import completed
from msacc_nb.writers.msaccucmp.advisor import advise
from msacc_nb.writers.msaccucmp.files import stamped, write_csv, write_lines
from msacc_nb.writers.msaccucmp.listing import list_lines
from msacc_nb.writers.msaccucmp.metric_cells import overflow_cells
from msacc_nb.writers.msaccucmp.result import mapping_columns, result_columns


def run(options: Namespace) -> int:
    comparing.check_paths(options)
    dumps = [options.my_dump_path, options.golden_dump_path]
    folder = output_folder(options.output, dumps)
    algorithms, converters, graphs = Algorithms(options), Converters(options.custom_script_path), Graphs(options)
    arguments = comparing.pairing(options)
    if options.fusion_rule_file:
        arguments["graph"] = graphs.models  # parsed once
    if options.op_name:
        arguments["op"] = list(map(selection.name_pattern, [options.op_name, *graphs.producers([options.op_name])]))
    actual, golden = _actual(options, graphs, arguments), comparing.side(options, options.golden_dump_path)
    if options.mapping:
        _write_mapping(folder, graphs, _paired(actual, golden, arguments), selection.is_batch(options))
        return 0
    with TemporaryDirectory() as scratch:
        if converters:
            tensors = msacc_nb.read_dump(actual, step=options.step, rank=options.rank, op=arguments["op"])
            actual = converters.applied(tensors, msacc_nb.pair(actual, golden, **arguments), Path(scratch))
        table = graphs.narrowed(comparing.compared(options, actual, golden, arguments))
        if options.op_name:
            table = describe_one_tensor(options, table, graphs, folder)
        elif all(os.path.isfile(os.path.expanduser(path)) for path in dumps):
            _print_metrics(table, algorithms)
        else:
            _write_results(options, folder, graphs, table, algorithms)
    comparing.save(options, table)
    return conclude(options, table)


def _actual(options: Namespace, graphs: Graphs, arguments: dict[str, Any]) -> Dump:
    actual = comparing.side(options, options.my_dump_path)
    takes_last_step = selection.is_batch(options) and not options.step
    if not (graphs.is_narrowed or takes_last_step):
        return actual
    tensors = msacc_nb.read_dump(actual, step=options.step, rank=options.rank, op=arguments["op"])
    tensors = graphs.narrowed(selection.last_steps(tensors) if takes_last_step else tensors, with_producers=True)
    if graphs.narrowed(tensors).empty and not options.mapping:
        raise DumpError(f"{options.my_dump_path} has no dump of the ops that -r or -s chose. Choose others.")
    return tensors


def _paired(actual: Dump, golden: Dump, arguments: dict[str, Any]) -> pd.DataFrame:
    """The mapping is what one turns to when nothing matches, so that is no error here."""
    try:
        return completed(msacc_nb.pair(actual, golden, **arguments))
    except DumpError as error:
        if arguments["graph"] is None or isinstance(error, PathNotFoundError):
            raise
        complain(f"{error}\nThe mapping lists the graph's ops only.")
        return completed(pd.DataFrame({"tensor": []}))


def _parts(table: pd.DataFrame, is_batch: bool) -> Iterator[tuple[str, pd.DataFrame]]:
    """msaccucmp's file holds one device, model and step. For each: the start of its name, and its rows."""
    groups = table.groupby(["rank", "scope", "step"], dropna=False)
    if groups.ngroups <= 1 and not (is_batch and len(table)):
        yield "", table
        return
    for place, rows in groups:
        words = [str(part) for part in place if pd.notna(part) and part != ""]
        yield "".join(re.sub(r"[^\w-]", "_", word)[:60] + "_" for word in words), rows


def _write_mapping(folder: Path, graphs: Graphs, table: pd.DataFrame, is_batch: bool) -> None:
    for start, rows in _parts(graphs.narrowed(table), is_batch):
        lines = list_lines(rows, graphs.groups(rows), each_undumped=True)
        path = stamped(folder, f"{start}mapping_", ".csv")
        write_csv(path, mapping_columns(rows, lines, sequence=graphs.is_narrowed))
        say(f"Wrote {path}")


def _write_results(
    options: Namespace, folder: Path, graphs: Graphs, table: pd.DataFrame, algorithms: Algorithms
) -> None:
    indexes, flags = pd.Series("NA", table.index, object), pd.Series("", table.index, object)
    for start, rows in _parts(table, selection.is_batch(options)):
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


def _print_metrics(table: pd.DataFrame, algorithms: Algorithms) -> None:
    cells, reasons = algorithms.cells(table)
    for row, tensor in enumerate(table["tensor"]):
        say(f"{tensor} {reasons[row]}".rstrip())
        say("\n".join(f"  {title}: {column[row]}" for title, column in cells.items()))
