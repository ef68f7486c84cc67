"""`msacc-nb file_compare`."""

import os
from argparse import Namespace

from msacc_nb.compat.files.result import metric_cells
from msacc_nb.compat.files.writing import stamped, write_lines
from msacc_nb.errors import DumpError
from msacc_nb.pipeline.comparison import compare
from msacc_nb.readers.msaccucmp.words import ALGORITHMS
from msacc_nb.tables import Status
from msacc_nb.writers.console import say
from msacc_nb.writers.folders import output_folder

_LEFT_OUT = ("KullbackLeiblerDivergence", "StandardDeviation")


def run(options: Namespace) -> int:
    paths = [options.my_dump_path, options.golden_dump_path]
    folder = output_folder(options.output, paths)
    table = None if any(map(os.path.isdir, paths)) else compare(*paths)
    if table is None or len(table) != 1:
        raise DumpError(f"{' and '.join(paths)} are not two files of one tensor each. Use `msacc-nb compare`.")
    row = table.iloc[0]
    if row["status"] != Status.COMPARED:
        raise DumpError(row["reason"])
    if row["shape"] != row["golden_shape"]:
        shapes = f"{paths[0]} has shape {list(row['shape'])}, and {paths[1]} has {list(row['golden_shape'])}"
        raise DumpError(f"{shapes}. Reshape one, or use `msacc-nb compare`.")
    lines = [f"{title}: {metric_cells(table, title)[0]}" for title in ALGORITHMS if title not in _LEFT_OUT]
    path = stamped(folder, "file_result_", ".txt")
    write_lines(path, lines)
    say("\n".join(filter(None, (*lines, row["reason"], row["evidence"], f"Wrote {path}"))))
    return 0
