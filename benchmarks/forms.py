"""The cost per element of each layout and dtype, against plain float16.

python benchmarks/forms.py [--cpu]

The values are random, so only reading and the kernel are timed, and not the search for evidence.
"""

import sys
import tempfile
import time
from math import prod
from pathlib import Path

import numpy as np
from timing import best, print_table, write_large_dump, write_large_npy

import msacc_nb as ma
from msacc_nb.containers.ge_codes import GE_DTYPES, ge_dtype
from msacc_nb.core.dtypes import dtype_of, value_table
from msacc_nb.measuring.loading import job_of
from msacc_nb.measuring.schedule import measure

PLAIN = ("ND", (4096, 2048), (4096, 2048), 0)
LAYOUTS = [
    ("NHWC", (8, 256, 64, 64), (8, 64, 64, 256), 0),
    ("NC1HWC0", (8, 250, 64, 64), (8, 16, 64, 64, 16), 0),
    ("NC1HWC0", (56, 3, 224, 224), (56, 1, 224, 224, 16), 0),
    ("NC1HWC0_C04", (56, 3, 224, 224), (56, 1, 224, 224, 4), 0),
    ("NDC1HWC0", (2, 60, 16, 64, 64), (2, 16, 4, 64, 64, 16), 0),
    ("FRACTAL_NZ", (4090, 2040), (128, 256, 16, 16), 0),
    ("FRACTAL_NZ", (32, 500, 500), (32, 32, 32, 16, 16), 0),
    ("FRACTAL_NZ_C0_8", (4090, 2040), (255, 256, 16, 8), 0),
    ("FRACTAL_ZZ", (4090, 2040), (256, 128, 16, 16), 0),
    ("FRACTAL_Z", (4090, 2040), (256, 128, 16, 16), 0),
    ("FRACTAL_Z", (1024, 1000, 3, 3), (567, 64, 16, 16), 0),
    ("FRACTAL_Z", (4096, 2048, 1, 1), (128, 256, 16, 16), 0),
    ("FRACTAL_Z", (8192, 128, 3, 3), (2304, 16, 16, 16), 32),
    ("FRACTAL_Z", (131072, 8, 3, 3), (73728, 1, 16, 16), 16384),
    ("FRACTAL_Z_C04", (57344, 3, 7, 7), (13, 3584, 16, 16), 0),
    ("FRACTAL_Z_3D", (512, 600, 3, 3, 3), (1026, 32, 16, 16), 0),
    ("FRACTAL_Z_3D_TRANSPOSE", (512, 600, 3, 3, 3), (864, 38, 16, 16), 0),
    ("C1HWC0", (170000, 1, 7, 7), (10625, 7, 7, 16), 0),
    ("C1HWNCoC0", (8, 21000, 7, 7), (1313, 7, 7, 8, 16, 16), 0),
]
CLOCK = time.process_time if "--cpu" in sys.argv else time.perf_counter
RANDOM = np.random.default_rng(0)


def finite_bytes(dtype):
    if dtype.bits < 8:
        return RANDOM.bytes(1 << 20)
    if dtype.has_table:
        codes = np.flatnonzero(np.abs(value_table(dtype.name)) < 1e4)
        return RANDOM.choice(codes, 1 << 20).astype(f"u{dtype.bits // 8}").tobytes()
    real = f"f{dtype.bits // 16}" if dtype.kind == "complex" else dtype.numpy
    return np.abs(RANDOM.standard_normal(1 << 20) * 100).astype(real).tobytes()


def seconds_per_element(folder, code, layout, shape, stored_shape, groups):
    dtype = dtype_of(ge_dtype(code))
    actual, golden = folder / "Op.op.1.1.1000", folder / "op.npy"
    form = {"layout": layout, "shape": shape, "stored_shape": stored_shape, "groups": groups}
    write_large_dump(actual, finite_bytes(dtype), dtype=code, bits=dtype.bits, **form)
    write_large_npy(golden, RANDOM.standard_normal(1 << 18).astype("c8" if dtype.kind == "complex" else "f4"), shape)
    jobs = [job_of(ma.pair(actual, golden))]
    if errors := measure(jobs)[1]:
        raise SystemExit(errors[0])
    # A complex number is compared as two reals.
    return best(lambda: measure(jobs), 5, CLOCK) / prod(shape) / (2 if dtype.kind == "complex" else 1)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plain = seconds_per_element(folder, 2, *PLAIN)
        print(f"Plain float16 against float32: {plain * 1e9:.2f} ns per element\n")

        def ratio(*case):
            return f"{seconds_per_element(folder, *case) / plain:.1f}"

        print_table(
            ["Layout", "Logical shape", "Groups", "Stored per logical element", "Times plain"],
            ([c[0], list(c[1]), c[3] or "", f"{prod(c[2]) / prod(c[1]):.1f}", ratio(2, *c)] for c in LAYOUTS),
        )
        codes = [code for code in GE_DTYPES if dtype_of(ge_dtype(code)).kind != "opaque"]
        print_table(["dtype", "Times plain"], ([ge_dtype(code), ratio(code, *PLAIN)] for code in codes))


if __name__ == "__main__":
    main()
