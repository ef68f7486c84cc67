"""`compare` beside `msprobe compare`, on dumps made by msprobe_dump.py.

    python benchmarks/msprobe_compare.py ACTUAL GOLDEN --peer PYTHON

PYTHON has mindstudio-probe and torch. Each dump has one step and one process.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import best, print_table, run

import msacc_nb as ma


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("actual", type=Path)
    parser.add_argument("golden", type=Path)
    parser.add_argument("--peer", required=True)
    args = parser.parse_args()
    (actual,), (golden,) = (side.resolve().rglob("dump.json") for side in (args.actual, args.golden))

    ours = ma.compare(actual, golden, progress=False)
    call = best(lambda: ma.compare(actual, golden, progress=False))
    script = "import sys, msacc_nb as ma; ma.compare(*sys.argv[1:])"
    process = best(lambda: run(sys.executable, "-c", script, actual, golden), 2)
    with tempfile.TemporaryDirectory() as out:
        command = (args.peer, "-B", "-m", "msprobe.msprobe", "compare", "-tp", actual, "-gp", golden, "-o", out)
        peer = best(lambda: run(*command), 2)
        theirs = ma.read_result(max(Path(out).glob("*.csv")))

    rows = [("msprobe compare", peer), ("compare(), one call", call), ("compare(), new process", process)]
    print_table(["", "seconds", "speed-up"], [(name, f"{time:.2f}", f"{peer / time:.1f}") for name, time in rows])
    both = ours.merge(theirs, on="msprobe_name", suffixes=("", "_peer")).query("basis == basis_peer == 'values'")
    agree = np.isclose(both["max_abs_error"], both["max_abs_error_peer"], rtol=1e-5, atol=1e-11).sum()
    print(f"{len(ours):,} rows, {ours['elements'].sum():,.0f} elements.")
    print(f"max_abs_error agrees with MaxAbsErr on {agree:,} of {len(both):,} tensors.")
    print("Suspects:", ", ".join(ma.diagnose(ours)["op"][:5]) or "none")


if __name__ == "__main__":
    main()
