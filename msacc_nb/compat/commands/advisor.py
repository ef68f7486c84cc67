"""`msacc-nb advisor`, which takes the place of mscmp_advisor.py."""

from argparse import Namespace

import numpy as np

from msacc_nb.compat.files.advisor import advise
from msacc_nb.compat.files.writing import write_lines
from msacc_nb.pipeline.results import read_result
from msacc_nb.writers.console import say
from msacc_nb.writers.folders import output_folder


def run(options: Namespace) -> int:
    table = read_result(options.input_file)
    indexes = table["result_index" if "result_index" in table else "order"].tolist()
    inputs = [name.strip() for name in options.input_nodes.split(";")]
    advice = advise(table, indexes, np.where(table["overflow"], "YES", "NO").tolist(), inputs)
    if options.out_path:
        write_lines(output_folder(options.out_path, ()) / "advisor_summary.txt", advice)
    say("\n".join(advice))
    return 0
