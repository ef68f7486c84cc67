"""What the benchmarks share: timing, Markdown tables and a writer of large dumps."""

import subprocess
import sys
import time
from math import prod
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.ge import FORMATS, dims, field


def best(function, repeats=3, clock=time.perf_counter):
    """The least time of a few calls, in seconds."""
    times = []
    for _ in range(repeats):
        start = clock()
        function()
        times.append(clock() - start)
    return min(times)


def run(*command):
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def print_table(header, rows):
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


def write_repeating(file, block, byte_count):
    for start in range(0, byte_count, len(block)):
        file.write(block[: byte_count - start])


def write_large_dump(path, block, *, dtype, bits, layout, shape, stored_shape, groups=0):
    """A GE dump of one output whose stored bytes are `block`, over and over."""
    size = -(-prod(stored_shape) * bits // 8)
    described = field(1, dtype) + field(2, FORMATS[layout]) + field(3, dims(stored_shape)) + field(6, size)
    header = field(1, "2.0") + field(3, described + field(7, dims(shape)) + field(8, groups)) + field(6, "op")
    with open(path, "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        write_repeating(file, block, size)


def write_large_npy(path, block, shape):
    """An npy file whose values are the array `block`, over and over."""
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": block.dtype.str, "fortran_order": False, "shape": shape})
        write_repeating(file, block.tobytes(), prod(shape) * block.itemsize)
