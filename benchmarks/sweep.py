"""Time every public function and subcommand on a small run, a usual one and ten times that.

python benchmarks/sweep.py [--cpu] [--wide] [WORD ...]    # only the calls whose names hold a word

The run is a residual chain with fused names, tiled layouts, dumped inputs and one scale fault. It grows in ops, or,
with `--wide`, in the size of its tensors.
"""

import contextlib
import io
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np
from timing import best, print_table

import msacc_nb as ma
from msacc_nb import plots
from msacc_nb.cli import main as command
from tests.support.ge import Dumped, graph_op, write_dump, write_golden, write_graph

CLOCK = time.process_time if "--cpu" in sys.argv else time.perf_counter
SIZES = [(20, 32), (20, 1024), (20, 10240)] if "--wide" in sys.argv else [(20, 32), (500, 32), (5000, 32)]


def tiled(x):
    return Dumped(x.reshape(-1, 16, x.shape[1] // 16, 16).transpose(2, 0, 1, 3), "FRACTAL_NZ", x.shape)


def write_run(folder, length, rows):
    device, random = folder / "20260101000000/0/model/1/0", np.random.default_rng(length)
    golden = random.standard_normal((rows, 96), np.float32)
    actual, ops = golden.astype("f2"), []
    for number in range(length):
        name, origins, fed = f"block.{number}/MulAdd", [f"block.{number}/Mul", f"block.{number}/Add"], actual
        shift = random.standard_normal(96, np.float32)
        golden = 0.9 * golden + 0.4 * shift
        actual = ((0.9 * fed.astype("f4") + 0.4 * shift) * (1.2 if number == length // 2 else 1)).astype("f2")
        write_dump(device, name, [tiled(actual)], [tiled(fed)] if ops else [], op_type="Add", number=number)
        write_golden(folder / "golden", origins[1], golden, number=number)
        feeding = [op["name"] for op in ops[-1:]]
        ops.append(graph_op(name, "Add", feeding, origins, [{"_datadump_origin_name": origins[1]}]))
    return device, folder / "golden", write_graph(folder / "graph.json", ops)


def calls(folder, length, rows):
    actual, golden, graph = write_run(folder, length, rows)
    table = ma.compare(actual, golden, graph=graph, progress=False)
    row = table.query("verdict == 'suspect'").iloc[0]
    arrays, numbers = ma.load_pair(row), count()
    explorer = ma.explore(table)

    def out(suffix=""):
        return folder / f"out{next(numbers)}{suffix}"

    def run(*words):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            if command([str(word) for word in words]):
                raise SystemExit(f"msacc-nb {words[0]} failed")

    parquet, csv, theirs = out(".parquet"), out(".csv"), out(".csv")
    ma.write_result(table, parquet), ma.write_result(table, csv), ma.to_msaccucmp(table, theirs)
    sides, one_golden = ("-m", actual, "-g", golden, "-f", graph), row["golden_path"]
    return {
        "read_dump": lambda: ma.read_dump(actual),
        "read_graph": lambda: ma.read_graph(graph),
        "read_mapping": lambda: ma.read_mapping(graph),
        "read_overflow": lambda: ma.read_overflow(actual),
        "pair": lambda: ma.pair(actual, golden, graph=graph),
        "compare": lambda: ma.compare(actual, golden, graph=graph, progress=False),
        "compare, checkpoint": lambda: ma.compare(actual, golden, graph=graph, progress=False, checkpoint=out()),
        "compare, extra_metrics": lambda: ma.compare(
            actual, golden, graph=graph, extra_metrics=[np.vdot], progress=False
        ),
        "metrics": lambda: ma.metrics(*arrays),
        "load_pair": lambda: ma.load_pair(row),
        "worst_elements": lambda: ma.worst_elements(row),
        "error_by_core": lambda: ma.error_by_core(row, 8),
        "judge": lambda: ma.judge(table, sensitivity=2),
        "judge, baseline": lambda: ma.judge(table, baseline=table),
        "diagnose": lambda: ma.diagnose(table),
        "finding": lambda: ma.finding(table),
        "regressions": lambda: ma.regressions(table, table),
        "first_diverging_step": lambda: ma.first_diverging_step(table),
        "differing_ranks": lambda: ma.differing_ranks(table),
        "error_over_time": lambda: ma.error_over_time(table, row["tensor"]),
        "top_k": lambda: ma.top_k(table),
        "headroom": lambda: ma.headroom(table),
        "keep_float32": lambda: ma.keep_float32(table),
        "write_reproducer": lambda: ma.write_reproducer(table, out()),
        "relocate": lambda: ma.relocate(table, actual, golden),
        "write_result, Parquet": lambda: ma.write_result(table, out(".parquet")),
        "write_result, CSV": lambda: ma.write_result(table, out(".csv")),
        "to_msaccucmp": lambda: ma.to_msaccucmp(table, out(".csv"), graph=graph),
        "read_result, Parquet": lambda: ma.read_result(parquet),
        "read_result, CSV": lambda: ma.read_result(csv),
        "read_result, msaccucmp's": lambda: ma.read_result(theirs),
        "explore": lambda: ma.explore(table).close(),
        "to_frame": explorer.to_frame,
        "plots.overview": lambda: plots.overview(table),
        "plots.by_op_type": lambda: plots.by_op_type(table),
        "plots.heatmap": lambda: plots.heatmap(table),
        "plots.tensor_heatmaps": lambda: plots.tensor_heatmaps(row),
        "to_html": lambda: ma.to_html(table, out(".html")),
        "msacc-nb compare": lambda: run("compare", *sides, "-out", out()),
        "msacc-nb compare -op": lambda: run("compare", *sides, "-op", row["op"], "-out", out()),
        "msacc-nb report": lambda: run("report", *sides, "-out", out(".html")),
        "msacc-nb convert": lambda: run("convert", "-d", actual, "-out", out()),
        "msacc-nb overflow": lambda: run("overflow", "-d", actual, "-out", out()),
        "msacc-nb file_compare": lambda: run("file_compare", "-m", one_golden, "-g", one_golden, "-out", out()),
    }


def main():
    words = [word for word in sys.argv[1:] if not word.startswith("--")] or [""]
    with tempfile.TemporaryDirectory() as name:
        runs = [calls(Path(name, str(number)), *size) for number, size in enumerate(SIZES)]
        rows = []
        for call in (call for call in runs[0] if any(word in call for word in words)):
            runs[0][call]()  # imports
            times = [best(run[call], 2, CLOCK) * 1000 for run in runs]
            rows.append(
                [
                    f"`{call}`",
                    *(f"{ms:,.0f}" if ms >= 10 else f"{ms:.1f}" for ms in times),
                    f"{times[2] / times[1]:.1f}",
                ]
            )
        print_table(["Call, in ms", *(f"{length:,} ops of {rows * 96:,}" for length, rows in SIZES), "Growth"], rows)


if __name__ == "__main__":
    main()
