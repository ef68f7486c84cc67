"""The overflow, kernel case, raw and PyPTO readers on many small files.

python benchmarks/kernel_readers.py [COUNT] [--cpu]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import best, print_table

import msacc_nb as ma
from tests.support.ge import START, write_dump
from tests.support.kernel_case import tensor_entry, write_bin, write_case, write_output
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


def rows(count):
    for write in (overflow, kernel_case, pypto):
        with tempfile.TemporaryDirectory() as name:
            for call, function in write(Path(name), count).items():
                yield write.__name__.replace("_", " "), call, f"{count:,}", f"{best(function, 2, CLOCK):.2f}"


if __name__ == "__main__":
    count = next((int(word) for word in sys.argv[1:] if word.isdigit()), 10_000)
    print_table(["source", "call", "files", "seconds"], rows(count))
