"""`msacc-nb compare -op NAME`: every element of one tensor, its worst ones, and a summary."""

import re
from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import groupby
from math import prod
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd

from msacc_nb.compat.chosen_ops import ChosenOps, of_ops
from msacc_nb.compat.files.result import list_lines, overflow_cells
from msacc_nb.compat.files.writing import fitting, private_file, write_lines, write_npy
from msacc_nb.core import align
from msacc_nb.errors import DumpError, some
from msacc_nb.measuring.elements import Errors, element_errors
from msacc_nb.measuring.loading import job_of, logical_shape, pair_shape, pair_slabs
from msacc_nb.tables import Basis, Row
from msacc_nb.writers.console import say

_TOP, _LINES_PER_FILE = 20, 1_000_000
_CHUNK = 10_000
_INDEX = "simple_op_mapping.csv"


def describe_one_tensor(options: Namespace, table: pd.DataFrame, graphs: ChosenOps, folder: Path) -> pd.DataFrame:
    """Write and print the detail of the chosen tensor. Return the rows of its op."""
    io, slot = (
        ("output", options.output_tensor or 0) if options.input_tensor is None else ("input", options.input_tensor)
    )
    is_named = table["op"] == options.op_name
    rows = table[is_named] if is_named.any() else of_ops(table, [options.op_name])
    found = rows[(rows["io"] == io) & (rows["slot"] == slot)]
    if found.empty:
        raise DumpError(f"The dump has no {io} {slot} of {options.op_name}. It has {some(table['tensor'], 8)}.")
    if found["op"].nunique() > 1:
        raise DumpError(f"{options.op_name} stands for {some(found['op'].unique())}. Pass one of these to -op.")
    last = found.tail(1)
    row = last.iloc[0]
    if row["basis"] != Basis.VALUES:
        raise DumpError(f"{row['tensor']} has no pair of values to list: {row['reason'] or 'it has statistics only'}")
    if len(found) > 1:
        say(f"This is the last of {len(found):,} dumps of the tensor, in {row['path']}. See --step and --rank.")
    line = next(line for line in list_lines(last, graphs.groups(last)) if line.row == 0)
    detail = SingleOp(row, folder)
    lines_per_file = None if options.ignore_single_op_result else options.max_line or _LINES_PER_FILE
    names = (" ".join(text.replace(",", " ").split()) for text in (line.members, line.origins))
    for by, lines in detail.write(next(names), next(names), options.topn or _TOP, lines_per_file).items():
        say(f"Largest {by} errors of {row['tensor']}:\n{_aligned([detail.header, *lines])}")
    if options.overflow_detection:
        say(f"OverFlow: {overflow_cells(last)[0]}")
    say(f"Wrote the detail files in {folder}")
    return rows


def _aligned(lines: list[str]) -> str:
    rows = [line.replace("\t", "").split(",") for line in lines]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths, strict=True)) for row in rows)


class SingleOp:
    """One compared tensor, with its axes in the order that msaccucmp shows."""

    def __init__(self, row: Row, folder: Path) -> None:
        self._row, self._folder = row, folder
        self._prefix = re.sub(r"[/\\\x00-\x1f]", "_", f"{row['op']}_{row['io']}_{row['slot']}")
        job, shape = job_of(row), logical_shape(row)
        axes = align(job.actual.form, job.golden.form).actual.axes
        is_filter = job.actual.form.layout == "FRACTAL_Z" and len(axes) == 4
        shown = axes if is_filter else "NCDHW" if "D" in axes else "NCHW"
        self._order = [axes.index(letter) for letter in shown] if sorted(axes) == sorted(shown) else None
        self._array_shape = tuple(shape[axis] for axis in self._order) if self._order else shape
        self._shape = (*self._array_shape, *pair_shape(row)[len(shape) :])
        self.format = " ".join(shown) if self._shape else "ID"
        self.header = f"Index,{self.format},NPUDump,GroundTruth,AbsoluteError,RelativeError"

    def write(self, members: str, origins: str, top: int, lines_per_file: int | None) -> dict[str, list[str]]:
        """Write all files, but those of every element only with `lines_per_file`. Return the two lists of the worst."""
        self._remove_old_parts()
        write_npy(self._path(".npy"), self._array_shape, (actual for actual, _ in pair_slabs(self._row, self._order)))
        worst: dict[str, Errors] = {}
        extremes = {"Absolute": [np.nan, np.nan], "Relative": [np.nan, np.nan]}
        for errors in self._errors():
            worst = {by: errors.worst(top, by).joined(worst.get(by)).worst(top, by) for by in ("absolute", "relative")}
            for span, values in zip(extremes.values(), (errors.abs_error, errors.rel_error), strict=True):
                span[:] = np.fmin.reduce(values, initial=span[0]), np.fmax.reduce(values, initial=span[1])
        summary = {"TotalCount": prod(self._shape), "NPUDump": members, "GroundTruth": origins, "Format": self.format}
        for name, span in extremes.items():
            summary |= {f"{end}{name}Error": _number(value) for end, value in zip(("Min", "Max"), span, strict=True)}
        write_lines(self._path("_summary.txt"), (f"{key}:{value}" for key, value in summary.items()))
        lists = {by: self._lines(_latest_first(errors, by)) for by, errors in worst.items()}
        for by, lines in lists.items():
            write_lines(self._path(f"_{by}_error_topn.csv"), [self.header, *lines])
        if lines_per_file:
            self._write_parts(lines_per_file)
        return lists

    def _path(self, ending: str) -> Path:
        return fitting(self._folder, self._prefix + ending, _INDEX)

    def _remove_old_parts(self) -> None:
        """An earlier run with another number of lines a file would leave parts that overlap ours."""
        for path in self._folder.glob("*.csv"):
            if re.fullmatch(re.escape(self._prefix) + r"_[0-9]+\.csv", path.name):
                with path.open(errors="replace") as file:
                    is_ours = file.readline(200).rstrip().endswith("AbsoluteError,RelativeError")
                if is_ours:
                    path.unlink()

    def _errors(self) -> Iterator[Errors]:
        start = 0
        for actual, golden in pair_slabs(self._row, self._order):
            errors = element_errors(self._row, actual, golden, start)
            start += errors.position.size
            yield errors

    def _write_parts(self, lines_per_file: int) -> None:
        for first, chunks in groupby(_chunks(self._errors(), lines_per_file), itemgetter(0)):
            with private_file(self._path(f"_{first}.csv")) as file:
                file.write(f"{self.header}\n")
                file.writelines("\n".join(self._lines(chunk)) + "\n" for _, chunk in chunks)

    def _lines(self, errors: Errors) -> list[str]:
        filling = ["0"] * (4 - len(self._shape))
        place = " ".join(["%d"] * len(self._shape) + filling)
        axes = np.unravel_index(errors.position, self._shape) if self._shape and errors.position.size else ()
        # Formatting an integer as a float would drop the digits beyond 2**53.
        values = [{"b": "%s", "f": "%.6f"}.get(side.dtype.kind, "%d.000000") for side in errors[1:3]]
        template = f"%d,{place},{values[0]}\t,{values[1]}\t,%.6f\t,%.6f\t"
        rows = zip(*(column.tolist() for column in (errors.position, *axes, *errors[1:])), strict=True)
        lines = [template % row for row in rows]
        for row in np.flatnonzero(np.isnan(errors.rel_error)):
            lines[row] = lines[row].removesuffix("nan\t") + "-"
        return lines


def _number(value: float) -> str:
    return "-" if np.isnan(value) else f"{value:.6f}"


def _latest_first(errors: Errors, by: str) -> Errors:
    """msaccucmp lists equal errors by descending index."""
    turned = errors._replace(position=-errors.position).worst(errors.position.size, by)
    return turned._replace(position=-turned.position)


def _chunks(slabs: Iterable[Errors], lines_per_file: int) -> Iterator[tuple[int, Errors]]:
    """Small runs of elements, each with the first index of the file that it belongs in."""
    for errors in slabs:
        done = 0
        while done < errors.position.size:
            into_file = int(errors.position[done]) % lines_per_file
            stop = done + min(_CHUNK, lines_per_file - into_file)
            yield int(errors.position[done]) - into_file, Errors(*(column[done:stop] for column in errors))
            done = stop
