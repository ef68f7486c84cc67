"""Readers against the npy reader, on many small files and on one large file. Each figure is a ratio of times.

python benchmarks/against_npy.py [COUNT] [MEGABYTES]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from timing import best, print_table

import msacc_nb as ma
from msacc_nb.containers import payload
from tests.support import atb
from tests.support.ge import START, write_dump
from tests.support.msprobe import rebuilding, write_archive

WORDS = ("norm", "q_proj", "attn", "o_proj", "gate", "act", "up", "down")


def name(number):
    return f"layers.{number // len(WORDS)}.{WORDS[number % len(WORDS)]}"


def npy(folder, number, array):
    """Goldens, whose names give the order. This is the least that a reader can have to do."""
    np.save(folder / f"{name(number).replace('.', '_')}.0.{START + number}.npy", array)


def bare_npy(folder, number, array):
    np.save(folder / f"{name(number)}.npy", array)


def torch_npu(folder, number, array):
    arguments = (0, array.shape, (array.shape[1], 1), False, {}, 2)
    pickled = rebuilding("torch_npu.utils.storage\n_rebuild_npu_tensor", arguments)
    write_archive(folder / f"{name(number)}.pt", pickled, array.tobytes())


def acl_graph(folder, number, array):
    file = f"Module.{name(number // 2)}.Linear.0.{'output' if number % 2 else 'input.0'}.pt"
    torch.save(torch.from_numpy(array), folder / file)


def sglang(folder, number, array):
    tags = {"step": 0, "rank": 0, "dump_index": number, "name": name(number)}
    file = "___".join(f"{key}={value}" for key, value in tags.items())
    torch.save({"value": torch.from_numpy(array), "meta": tags}, folder / f"{file}.pt")


def safetensors(folder, number, array):
    save_file({"data": array}, folder / f"{name(number)}.safetensors")


def npz(folder, number, array):
    np.savez(folder / f"{name(number)}.npz", data=array)


def compressed_npz(folder, number, array):
    np.savez_compressed(folder / f"{name(number)}.npz", data=array)


def atb_tensors(folder, number, array):
    op, (io, slot) = number // 3, (("input", 0), ("input", 1), ("output", 0))[number % 3]
    atb.write_tensor(folder / "0_1/0", f"{op // 8}_Decoder_layer/{op % 8}_Linear", io, slot, array)


def torchair_fx(folder, number, array):
    slot = "OUTPUT" if number % 2 else "INPUT"
    np.save(folder / f"mm_{number // 2}-aten.mm.default.{slot}.0.{START + number // 2}.npy", array)


def ge_captured(folder, number, array):
    write_dump(folder, f"mm_{number}", [array], name=f"MatMul.mm_{number}.{number}.{number}.2.{START + number}")


WRITERS = (
    npy,
    bare_npy,
    torch_npu,
    acl_graph,
    sglang,
    safetensors,
    npz,
    compressed_npz,
    atb_tensors,
    torchair_fx,
    ge_captured,
)


def times(write, count, shape):
    """Of `read_dump` and of `compare`, in seconds."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as home:
        actual, golden = Path(home, "actual"), Path(home, "golden")
        for folder in (actual, golden):
            folder.mkdir()
        for number in range(count):
            array = rng.standard_normal(shape, "float32")
            write(golden, number, array)
            write(actual, number, np.nextafter(array, 0))

        def compare():
            payload._recent.cache_clear()  # or only the first call would unpack
            assert (ma.compare(actual, golden, progress=False)["verdict"] == "ok").sum() == count

        return np.array([best(lambda: ma.read_dump(actual), 5), best(compare)])


def rows(count, megabytes):
    base = None
    for write in WRITERS:
        seconds = np.append(times(write, count, (8, 8)), times(write, 1, (megabytes * 256, 1024))[1])
        base = seconds if base is None else base
        cells = [f"{time:.2f} s" for time in seconds] if write is npy else [f"{x:.1f}×" for x in seconds / base]
        yield write.__name__.replace("_", " "), *cells


if __name__ == "__main__":
    count, megabytes = (*map(int, sys.argv[1:]), *(10_000, 256)[len(sys.argv) - 1 :])
    header = ["Files", f"`read_dump`, {count:,} files", f"`compare`, {count:,} files", f"`compare`, {megabytes} MB"]
    print_table(header, rows(count, megabytes))
