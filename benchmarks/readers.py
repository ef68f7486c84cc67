"""Each reader on many small files. `scale.py` has GE dumps and npy goldens.

python benchmarks/readers.py [COUNT] [--cpu]
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import best, print_table

import msacc_nb as ma
from tests.support.ge import START, write_dump
from tests.support.kernel_case import tensor_entry, write_bin, write_case, write_output
from tests.support.mindspore import write_ir, write_statistics, write_tensor
from tests.support.msprobe import call, write_process
from tests.support.overflow import new_record, write_record
from tests.support.pypto import write_run

CLOCK = time.process_time if "--cpu" in sys.argv else time.perf_counter
VALUES = np.arange(64, dtype="float16")
PYPTO_OUTPUTS_PER_LOOP = 21


def overflow(folder, count):
    for number in range(count // 2):
        write_dump(folder, f"op{number}", [VALUES], number=number)
        write_record(folder, new_record(32, task=number), time=START + number)
    return {"read_overflow": lambda: ma.read_overflow(folder)}


def kernel_case(folder, count):
    names = [f"case{number}" for number in range(count)]
    case = write_case(folder, [tensor_entry("output", "z", shape=[64])], cases=names)
    for name in names:
        write_output(folder, VALUES, case=name)
        write_bin(folder / "golden" / name / "z.bin", VALUES)
    return {
        "read_kernel_cases": lambda: ma.read_kernel_cases(case),
        "read_dump of the case": lambda: ma.read_dump(case),
        "read_dump of raw files": lambda: ma.read_dump(folder / "golden"),
        "compare": lambda: ma.compare(case, folder / "golden", progress=False),
    }


def pypto(folder, count):
    verify = write_run(folder, loops=count // PYPTO_OUTPUTS_PER_LOOP)
    return {
        "read_dump": lambda: ma.read_dump(folder),
        "read_result": lambda: ma.read_result(verify / "verify_result_brief.csv"),
        "compare_passes": lambda: ma.compare_passes(folder, progress=False),
    }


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


def recording(folder, count):
    entries = []
    for number in range(count):
        np.save(folder / f"op{number}.npy", values(number))
        entry = {"file": f"op{number}.npy", "op": f"op{number}", "op_type": "Add", "io": "output", "slot": 0, "run": 0}
        entries.append(entry | {"moment": number, "dtype": "float32", "upstream": [f"op{number - 1}:output:0"]})
    (folder / "msacc_recording.json").write_text(json.dumps({"version": 1, "tensors": entries}))


def against_itself(folder):
    return {"read_dump": lambda: ma.read_dump(folder), "compare": lambda: ma.compare(folder, folder, progress=False)}


def rows(count):
    """A writer may return the calls to time."""
    for write in (
        mindspore,
        mindspore_statistics,
        msprobe,
        msprobe_md5,
        recording,
        overflow,
        kernel_case,
        pypto,
    ):
        with tempfile.TemporaryDirectory() as name:
            calls = write(Path(name), count) or against_itself(name)
            times = (f"{call} {best(function, 2, CLOCK):.2f} s" for call, function in calls.items())
            yield write.__name__.replace("_", " "), "; ".join(times)


if __name__ == "__main__":
    count = next((int(word) for word in sys.argv[1:] if word.isdigit()), 10_000)
    print_table(["Source", f"{count:,} tensors"], rows(count))
