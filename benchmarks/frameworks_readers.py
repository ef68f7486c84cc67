"""The MindSpore, msprobe and .pt readers on many small tensors.

python benchmarks/frameworks_readers.py [COUNT] [--cpu]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import best, print_table

import msacc_nb as ma
from tests.support.mindspore import write_ir, write_statistics, write_tensor
from tests.support.msprobe import call, write_process, write_pt

CLOCK = time.process_time if "--cpu" in sys.argv else time.perf_counter


def values(number):
    return np.arange(64, dtype="float32") + number


def mindspore(folder, count):
    ops = [f"Default/layer{number}-Block/Neg-op0" for number in range(count // 2)]
    nodes = [(f"PrimFunc_Neg(%{number - 1})", op, "<Tensor[Float32], (64)>") for number, op in enumerate(ops)]
    write_ir(folder / "rank_0", nodes)
    for number in range(2 * len(ops)):
        io = "output" if number % 2 else "input"
        write_tensor(folder / "rank_0/Net/0/0", ops[number // 2], values(number), io, time=number)


def mindspore_statistics(folder, count):
    rows = [(f"Default_Neg-op{number}", "float32", "(64)", f"{number},0,{number}") for number in range(count)]
    write_statistics(folder / "rank_0/Net/0/0", rows)


def msprobe(folder, count, mode="tensor"):
    calls = {f"Torch.add.{number}.forward": call([values(number)], values(number + 1)) for number in range(count // 2)}
    write_process(folder / "step0/rank0", calls, mode)


def msprobe_md5(folder, count):
    msprobe(folder, count, "md5")


def bare_pt(folder, count):
    for number in range(count):
        write_pt(folder / f"op{number}.pt", values(number))


def timed(write, count):
    with tempfile.TemporaryDirectory() as name:
        write(Path(name), count)
        read = best(lambda: ma.read_dump(name), clock=CLOCK)
        compare = best(lambda: ma.compare(name, name, progress=False), 2, CLOCK)
    return write.__name__.replace("_", " "), f"{count:,}", f"{read:.2f}", f"{compare:.2f}"


if __name__ == "__main__":
    count = next((int(word) for word in sys.argv[1:] if word.isdigit()), 10_000)
    writers = (mindspore, mindspore_statistics, msprobe, msprobe_md5, bare_pt)
    print_table(["source", "tensors", "read_dump, s", "compare, s"], (timed(write, count) for write in writers))
