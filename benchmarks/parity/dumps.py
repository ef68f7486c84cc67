"""Small dumps across layouts, dtypes and modes, written with the tests' own writers."""

import struct

import ml_dtypes
import numpy as np

from tests.support import tiling
from tests.support.ge import START, Dumped, dump_bytes, field, graph_op, write_dump, write_golden, write_graph
from tests.support.overflow import new_record, old_record, write_record

PLUGIN = """
def compare(mine, golden, args):
    return "%.3f" % (float(args.factor) * abs(mine - golden).sum()), ""
"""
CONVERTER = """
def convert(shape_from, shape_to, array):
    n, c1, h, w, c0 = shape_from
    return 2 * array.reshape(shape_from).transpose(0, 1, 4, 2, 3).reshape(n, c1 * c0, h, w)
"""


class Run:
    """A device folder, a golden folder and a graph, an op at a time."""

    def __init__(self, home):
        self.home, self.ops, self.numbers, self.random = home, [], {}, np.random.default_rng(0)

    def pair(self, shape, dtype="float16"):
        golden = self.random.normal(size=shape).astype("float32")
        return golden.astype(dtype), golden

    def add(self, name, dumped, golden, axes="ND", *, inputs=(), feeds=(), op_type="Op", origins=None, **attributes):
        number, origin = len(self.ops), origins[-1] if origins else name
        if dumped is not None:
            write_dump(self.home / "device", name, [dumped], inputs, op_type=op_type, number=number)
        output = {"origin_format": axes}
        if golden is not None:
            write_golden(self.home / "golden", origin, golden, number=self.numbers.setdefault(origin, number))
            output |= {"origin_shape": list(golden.shape), "_datadump_origin_name": origin}
            output |= {"_datadump_origin_output_index": 0}
        self.ops.append(graph_op(name, op_type, feeds, origins, [output], **attributes))
        write_graph(self.home / "graph.json", self.ops)


def network(home):
    """Fusion, a made-up constant and TransData, a group of two ops, dumped inputs, and a fault in `fc`."""
    run = Run(home)
    x, golden = run.pair((1, 3, 4, 4))
    run.add("data", Dumped(x, "NCHW", x.shape, address=4096), golden, "NCHW", op_type="Data")
    tiled = Dumped(tiling.nc1hwc0(x), "NC1HWC0", x.shape)
    run.add("trans", tiled, None, "NCHW", feeds=["data"], op_type="TransData", origins=[])
    run.add("weight", None, None, op_type="Const", origins=[])
    x, golden = run.pair((1, 20, 4, 4))
    output = Dumped(tiling.nc1hwc0(x), "NC1HWC0", x.shape, address=8192)
    run.add("net/conv", output, golden, "NCHW", inputs=[tiled], feeds=["trans"], origins=["conv", "relu"])
    x, golden = run.pair((2, 3, 3, 5))
    run.add("nhwc", Dumped(tiling.nc1hwc0(x.transpose(0, 3, 1, 2)), "NC1HWC0", x.shape), golden, "NHWC")
    for name in ("part_a", "part_b"):
        x, golden = Run(home).pair((4, 8))
        run.add(name, Dumped(x, "ND", x.shape), golden, origins=["split"])
    run.add("undumped", None, golden)
    run.add("no_golden", Dumped(x, "ND", x.shape), None)
    x, golden = run.pair((20, 18))
    run.add("fc", Dumped(tiling.fractal_nz(x[::-1]), "FRACTAL_NZ", x.shape), golden, feeds=["net/conv"])
    for folder, name, text in (
        ("algorithm", "alg_Mine", PLUGIN),
        ("format_convert", "convert_NC1HWC0_to_NCHW", CONVERTER),
    ):
        (home / folder.partition("_")[0] / folder).mkdir(parents=True)
        (home / folder.partition("_")[0] / folder / f"{name}.py").write_text(text)


def layouts(home):
    run = Run(home)
    cases = {
        "nc1hwc0": ((2, 20, 3, 2), "NC1HWC0", "NCHW", tiling.nc1hwc0),
        "nc1hwc0_nd": ((1, 3, 2, 2), "NC1HWC0", "ND", tiling.nc1hwc0),
        "ndc1hwc0": ((1, 20, 2, 1, 3), "NDC1HWC0", "NCDHW", tiling.ndc1hwc0),
        "nz": ((3, 20, 18), "FRACTAL_NZ", "ND", tiling.fractal_nz),
        "nz_batched": ((2, 3, 4, 5), "FRACTAL_NZ", "ND", tiling.fractal_nz),
        "nz_c0_32": ((4, 8), "FRACTAL_NZ", "ND", lambda x: tiling.fractal_nz(x, 32)),
        "zz": ((20, 18), "FRACTAL_ZZ", "ND", tiling.fractal_zz),
        "z": ((20, 18, 3, 2), "FRACTAL_Z", "NCHW", tiling.fractal_z),
        "z_hwcn": ((3, 2, 18, 20), "FRACTAL_Z", "HWCN", lambda x: tiling.fractal_z(x.transpose(3, 2, 0, 1))),
        "z_matrix": ((20, 3), "FRACTAL_Z", "ND", tiling.fractal_z_matrix),
        "z_3d": ((5, 20, 2, 1, 3), "FRACTAL_Z_3D", "NCDHW", tiling.fractal_z_3d),
        "nhwc": ((2, 3, 4, 5), "NHWC", "NCHW", lambda x: x.transpose(0, 2, 3, 1)),
    }
    for name, (shape, layout, axes, tile) in cases.items():
        x, golden = run.pair(shape)
        run.add(name, Dumped(tile(x), layout, shape), golden, axes)


def dtypes(home):
    run = Run(home)
    for dtype in ("float16", "float32", "float64", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2):
        x, golden = run.pair((4, 8), dtype)
        run.add(x.dtype.name, Dumped(x, "ND", x.shape), golden)
    for dtype in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "bool"):
        golden = run.random.integers(0, 2 if dtype == "bool" else 100, (4, 8)).astype(dtype)
        run.add(dtype, Dumped(golden[::-1], "ND", golden.shape), golden)


def filters(home):
    for name, shape, is_stated in (("w0", (20, 18, 3, 2), False), ("w1", (2, 3, 4, 5), True)):
        write_dump(home / "device", name, [Dumped(Run(home).pair(shape)[0], "NCHW", shape if is_stated else None)])


def edges(home):
    run = Run(home)
    cases = {
        "scalar": ([5.0], [-5.0]),
        "huge": ([1e20, 2e20], [1e20, 2e20]),
        "zero_golden": ([1.0, 2.0], [0.0, 0.0]),
        "zero_actual": ([0.0, 0.0], [1.0, 2.0]),
        "both_zero": ([0.0, 0.0], [0.0, 0.0]),
        "nan_golden": ([1.0, 1.0], [np.nan, 1.0]),
        "mask": ([1.0, -np.inf], [1.0, -np.inf]),
        "shapes": ([1.0, 2.0], [1.0, 2.0, 3.0]),
        "strays": ([1.0, np.nan, 3.0, np.inf], [1.0, 2.0, 0.0, 4.0]),
    }
    for name, (actual, golden) in cases.items():
        run.add(name, Dumped(np.float32(actual)), np.float32(golden))
    run.add("wide", Dumped(np.int64([16777217, 1])), np.int64([16777216, 1]))
    run.add("saturated", Dumped(np.float16([65504, 1])), np.float32([9e4, 1]))
    run.add("inf_and_nan", Dumped(np.float16([np.inf, np.nan])), np.float32([9e4, 1]))


def two_devices(home):
    for side, factor in (("device", 1.5), ("golden", 1)):
        x = np.arange(80, dtype="float16").reshape(1, 20, 2, 2)
        write_dump(home / side, "conv", [Dumped(tiling.nc1hwc0(x * factor), "NC1HWC0", x.shape)], [x], op_type="Conv2D")
        write_dump(home / side, f"only_{side}", [x], number=1)


def batch(home):
    x = np.float32([1, 2, 3])
    for device, step in ((0, 9), (0, 10), (1, 0)):
        write_dump(home / f"device/20260101000000/{device}/main/1/{step}", "op", [x + step])
    write_golden(home / "golden", "op", x)
    (home / "graphs").mkdir()
    write_graph(home / "graphs/main.json", [graph_op("op", outputs=[{"origin_format": "ND"}])])


def buffers(home):
    data = dump_bytes("net/op", [np.float32([[1, 2]])], [np.int8([3])])
    length = struct.unpack("<Q", data[:8])[0]
    header = data[8 : 8 + length] + field(5, field(3, 3)) + field(8, field(3, 4))
    (home / "device").mkdir()
    content = struct.pack("<Q", len(header)) + header + data[8 + length :] + b"onelog\0"
    (home / f"device/Op.net_op.1.1.{START}").write_bytes(content)
    write_dump(home / "device", "n" * 225, [np.float32([1])], number=2)


def overflow(home):
    for task, record in ((7, old_record(task=7, core=32)), (8, new_record(272, task=8))):
        write_dump(home / "device", f"op{task}", [np.float16([1, np.inf])], [np.float32([1, 4])], number=task)
        write_record(home / "device", record, time=START + 10 + task)


def files(home):
    np.save(home / "a.npy", np.float32([1, 2, 3, 5]))
    np.save(home / "b.npy", np.float32([1, 2, 0, 4]))
