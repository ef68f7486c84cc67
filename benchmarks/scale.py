"""Huge tensors under a memory cap, and very many files.

python benchmarks/scale.py [huge] [files]

`huge` needs 5 GB of temporary disk, and Linux for the cap.
"""

import resource
import subprocess
import sys
import tempfile
from math import prod
from pathlib import Path

import numpy as np
from timing import best, print_table, write_large_dump, write_large_npy

import msacc_nb as ma
from tests.support.ge import write_dump, write_golden

CAP = 1_500_000_000
HUGE = [
    ("ND", (1 << 29,), (1 << 29,)),
    ("NHWC", (1, 512, 1024, 1024), (1, 1024, 1024, 512)),
    ("NC1HWC0", (1, 512, 1024, 1024), (1, 32, 1024, 1024, 16)),
    ("FRACTAL_NZ", (32768, 16384), (1024, 2048, 16, 16)),
    ("FRACTAL_Z", (8192, 4096, 4, 4), (4096, 512, 16, 16)),
]
CAPPED = """
import resource, sys, time
import pandas  # first, as users do
import msacc_nb as ma
from msacc_nb import plots
from msacc_nb.measuring.loading import job_of
from msacc_nb.measuring.schedule import measure
ma.compare({"x": [1.0]}, {"x": [1.0]})
wall, cpu = time.perf_counter(), time.process_time()
measure([job_of(ma.pair(sys.argv[1], sys.argv[2]))])
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
start = time.perf_counter()
table = ma.compare(sys.argv[1], sys.argv[2], progress=False)
whole = time.perf_counter() - start
found = len(ma.diagnose(table))
start = time.perf_counter()
plots.tensor_heatmaps(table.iloc[0]), plots.histograms(table.iloc[0])
inspecting, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(f"{wall:.1f} s|{cpu / wall:.1f}|{whole:.1f} s|{found}|{inspecting:.1f} s|{peak:.0f} MB")
"""


def huge(folder, layout, shape, stored_shape):
    """All ones, but for the actual's last element."""
    actual, golden = folder / "Op.op.1.1.1000", folder / "op.npy"
    ones = np.ones(1 << 20, "f2")
    write_large_dump(actual, ones.tobytes(), dtype=2, bits=16, layout=layout, shape=shape, stored_shape=stored_shape)
    write_large_npy(golden, ones.astype("f4"), shape)
    with open(actual, "r+b") as file:
        file.seek(-2, 2)
        file.write(np.float16(900).tobytes())
    output = subprocess.check_output(
        [sys.executable, "-c", CAPPED, actual, golden],
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP)),
    )
    return [layout, list(shape), f"{prod(shape) * 6 / 1e9:.1f} GB", *output.strip().split("|")]


def files(folder, steps):
    """A thousand ops, in two files each, for each step."""
    array = np.arange(64, dtype="f4")
    for step in range(steps):
        device, golden = folder / "a" / f"step{step}", folder / "g" / f"step{step}"
        for number in range(0 if device.exists() else 1000):
            write_dump(device, f"block.{number}/op", [array.astype("f2")], number=number)
            write_golden(golden, f"block.{number}/op", array, number=number)
    sides = folder / "a", folder / "g"
    listing = best(lambda: list(map(ma.read_dump, sides)), 2)
    comparing = best(lambda: ma.compare(*sides, progress=False), 2)
    one_step = best(lambda: ma.compare(*sides, step=0, progress=False), 2)
    count = 2000 * steps
    return [
        f"{count:,}",
        f"{listing:.2f} s",
        f"{comparing:.2f} s",
        f"{comparing / count * 1e6:.0f} µs",
        f"{one_step:.2f} s",
    ]


def main():
    parts = sys.argv[1:] or ["huge", "files"]
    if "huge" in parts:
        with tempfile.TemporaryDirectory() as name:
            header = [
                "Layout",
                "Shape",
                "Both files",
                "Measuring",
                "Cores busy",
                "`compare`",
                "Suspects",
                "Inspector",
                "Peak memory",
            ]
            print_table(header, (huge(Path(name), *case) for case in HUGE))
    if "files" in parts:
        with tempfile.TemporaryDirectory() as name:
            header = ["Files", "`read_dump`", "`compare`", "Per file", "`compare(step=0)`"]
            print_table(header, (files(Path(name), steps) for steps in (1, 10, 100)))


if __name__ == "__main__":
    main()
