"""`compare` where values must find every pair, against the same files under the same names.

python benchmarks/pairing_speed.py [COUNT ...]
"""

import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np

import msacc_nb as ma

NAMINGS = {
    "same names": lambda number: f"layers.{number // 10}.{'abcdefghij'[number % 10]}",
    "other words": lambda number: f"block{number // 10}_{'klmnopqrst'[number % 10]}",
    "counted": lambda number: f"node{number}",
    "no pattern": lambda number: "".join(
        chr(97 + int(digit)) for digit in str(zlib.crc32(bytes(str(number), "ascii")))
    ),
}


def tensors(count):
    """Every tenth is a residual stream, whose neighbours are nearly equal."""
    rng = np.random.default_rng(0)
    stream = rng.standard_normal((1, 16, 64), "float32")
    for number in range(count):
        value = rng.standard_normal(stream.shape, "float32")
        if number % 10 == 9:
            stream = value = 0.95 * stream + 0.3 * value
        yield value


def saved(folder, count, name, dtype):
    folder.mkdir()
    for number, value in enumerate(tensors(count)):
        np.save(folder / f"{name(number)}.0.{10**15 + number}.npy", value.astype(dtype))
    return folder


def timed(actual, golden, due):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        table = ma.compare(actual, golden, progress=False)
        times.append(time.perf_counter() - start)
        assert table["golden_tensor"].tolist() == due
    return min(times)


for count in map(int, sys.argv[1:] or (2_500, 20_000)):
    with tempfile.TemporaryDirectory() as scratch:
        golden = saved(Path(scratch, "golden"), count, NAMINGS["same names"], "float32")
        due = ma.read_dump(golden)["tensor"].tolist()
        found = {
            how: timed(saved(Path(scratch, how), count, name, "float16"), golden, due) for how, name in NAMINGS.items()
        }
    print(count, *(f"{how}: {took:.2f} s, {took / found['same names']:.1f}x" for how, took in found.items()), sep="; ")
