"""`msacc-nb compare -op NAME`."""

from argparse import Namespace
from pathlib import Path

import pandas as pd

from msacc_nb.compat.files.listing import list_lines
from msacc_nb.compat.files.metric_cells import overflow_cells
from msacc_nb.compat.files.single_op import SingleOp
from msacc_nb.compat.listed_ops import ListedOps
from msacc_nb.compat.selection import of_ops
from msacc_nb.errors import DumpError, some
from msacc_nb.tables.vocabulary import Basis
from msacc_nb.writers.console import say

_TOP, _LINES_PER_FILE = 20, 1_000_000


def describe_one_tensor(options: Namespace, table: pd.DataFrame, graphs: ListedOps, folder: Path) -> pd.DataFrame:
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
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)
