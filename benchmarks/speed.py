"""`compare` beside msaccucmp: in a notebook, as a command, and against the cost of reading the bytes.

python benchmarks/speed.py --peer "PYTHON run_msaccucmp.py" RUN [RUN ...]

Each RUN has device/, golden/ and graph.json. The peer is any command that takes msaccucmp's arguments.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from timing import best, print_table, run

# A fresh process that has compared another run, so that nothing about this one is cached.
ONE_CALL = """
import sys, tempfile, time
import msacc_nb as ma
with tempfile.TemporaryDirectory() as folder:
    other = ma.example(folder=folder)
    ma.compare(other.actual, other.golden, graph=other.graph)
start = time.perf_counter()
table = ma.compare(f"{sys.argv[1]}/device", f"{sys.argv[1]}/golden", graph=f"{sys.argv[1]}/graph.json", progress=False)
print(time.perf_counter() - start, (table.status == "compared").sum(), table.elements.sum())
"""


def read_bytes(folder):
    buffer = bytearray(1 << 18)
    for side in ("device", "golden"):
        for entry in os.scandir(folder / side):
            with open(entry, "rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass


def measure(folder, peer, out):
    arguments = ["compare", "-m", folder / "device", "-g", folder / "golden", "-f", folder / "graph.json", "-out", out]
    reading = best(lambda: read_bytes(folder))
    calls = [subprocess.check_output([sys.executable, "-c", ONE_CALL, folder], text=True).split() for _ in range(5)]
    ours = median(float(seconds) for seconds, _, _ in calls)
    command = median(best(lambda: run(sys.executable, "-m", "msacc_nb", *arguments), 1) for _ in range(3))
    start_up, theirs = best(lambda: run(*peer, "compare", "--help")), best(lambda: run(*peer, *arguments), 1)
    return [
        *(folder.name, f"{int(calls[0][1]):,}", f"{float(calls[0][2]) / 1e6:.0f} M", f"{theirs:.1f} s"),
        *(f"{ours:.3f} s", f"{(theirs - start_up) / ours:.0f}×", f"{command:.2f} s", f"{theirs / command:.1f}×"),
        f"{ours / reading:.1f}×",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=shlex.split, required=True)
    parser.add_argument("runs", type=Path, nargs="+")
    arguments = parser.parse_args()
    header = [
        "Run",
        "Tensors",
        "Elements",
        "msaccucmp",
        "`compare()`",
        "Faster",
        "`msacc-nb`",
        "Faster",
        "Over reading",
    ]
    with tempfile.TemporaryDirectory() as out:
        print_table(header, (measure(folder, arguments.peer, out) for folder in arguments.runs))


if __name__ == "__main__":
    main()
