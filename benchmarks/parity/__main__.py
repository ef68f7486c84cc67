"""Run msaccucmp and msacc-nb on the same small dumps, and account for every difference in what they write.

    python -m benchmarks.parity PYTHON_WITH_MINDSTUDIO_PROBE [--only CASE] [--show]

It exits 1 if a difference has no explanation in cases.py, or an explanation has no difference.
"""

import argparse
import io
import os
import re
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.parity.cases import CASES, EVERYWHERE
from benchmarks.parity.differences import differences
from msacc_nb.cli import main

PEER = Path(__file__).resolve().with_name("peer.py")


def run_both(python, home, words):
    """The exit codes, ours first."""
    for name in ("ours", "theirs"):
        (home / name).mkdir()
    os.chdir(home)
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        ours = main([*words, "-out", "ours"])
    return ours, subprocess.run([python, "-B", PEER, *words, "-out", "theirs"], capture_output=True).returncode


def compare_case(python, build, command, reasons, show):
    """The case's cells in the table, and how many things in it are unaccounted for."""
    with TemporaryDirectory() as folder:
        home = Path(folder).resolve()
        build(home)
        codes = run_both(python, home, command.split())
        same, differing = differences(home / "ours", home / "theirs")
        os.chdir(PEER.parent)
    used, faults = {}, 0
    for key, (ours, theirs) in differing.items():
        reason = next((why for pattern, why in (reasons | EVERYWHERE).items() if re.search(pattern, key)), None)
        used[reason] = None
        faults += reason is None
        if show or reason is None:
            print(f"{reason or 'UNEXPLAINED'}: {key}: {ours!r:.90} against {theirs!r:.90}", file=sys.stderr)
    for reason in set(reasons.values()) - set(used):
        print(f"NOT SEEN: {reason}", file=sys.stderr)
        faults += 1
    explained = "; ".join(reason or "**unexplained**" for reason in used)
    return [f"{codes[0]}, {codes[1]}", f"{same:,}", f"{len(differing):,}", explained], faults + (not same)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", type=os.path.abspath)
    parser.add_argument("--only", action="append", help="run this case; repeatable")
    parser.add_argument("--show", action="store_true", help="print the explained differences too")
    options = parser.parse_args()
    os.umask(0o027)  # msaccucmp refuses files that others can write to
    print("| Case | Exit: ours, msaccucmp | Cells alike | Cells that differ | Why |\n|---|---|---|---|---|")
    total = 0
    for name, *case in CASES:
        if not options.only or name in options.only:
            cells, faults = compare_case(options.python, *case, options.show)
            print(f"| {' | '.join([name, *cells])} |", flush=True)
            total += faults
    sys.exit(total > 0)
