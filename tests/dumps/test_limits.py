"""Each stated limit, from both sides, in a process with a cap on its memory and its CPU time."""

import gzip
import json
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from tests.support import ge, msprobe

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")]

CAPPED = """
import json, pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (120,) * 2)
import msacc_nb as ma
outcomes = {}
for path in pathlib.Path(sys.argv[1]).glob("*/*"):
    try:
        table = ma.read_graph(path) if "graph" in path.name else ma.read_dump(path)
        outcomes[path.parent.name] = next(filter(None, table.get("error", ())), f"{len(table)} rows")
    except ma.DumpError as error:
        outcomes[path.parent.name] = str(error)
print(json.dumps(outcomes))
"""
DUMP = "Op.op.1.1.1000"
X = np.float32([1])


def framed(header):
    return struct.pack("<Q", len(header)) + header


def nested_graph(depth):
    value = {"i": 1}
    for _ in range(depth):
        value = {"func": {"name": "f", "attr": [{"key": "k", "value": value}]}}
    return json.dumps(
        {"graph": [{"op": [{"name": "a", "type": "A", "attr": [{"key": "k", "value": value}]}]}]}
    ).encode()


def sparse(size, start=b""):
    def write(path):
        with open(path, "wb") as file:
            file.write(start)
            file.truncate(size)

    return write


def long_graph(path):
    ge.write_graph(path, [ge.graph_op(f"n{i}", inputs=[f"n{i - 1}"], origins=[f"o{i}"]) for i in range(100_000)])


def zip_bomb(path):
    msprobe.write_archive(path, bytes(200 << 20), compression=zipfile.ZIP_DEFLATED)


EMPTY_OUTPUT = ge.field(3, ge.field(1, 1) + ge.field(3, ge.dims((0,))))
CASES = {
    "header below": (DUMP, lambda: framed(EMPTY_OUTPUT + ge.field(9, bytes(15 << 20))), "1 rows"),
    "header above": (DUMP, lambda: framed(EMPTY_OUTPUT + ge.field(9, bytes(17 << 20))), "limit"),
    "header of a terabyte": (DUMP, lambda: struct.pack("<Q", 1 << 40) + bytes(64), "damaged"),
    "tensors below": (DUMP, lambda: framed(EMPTY_OUTPUT * 65_536), "65536 rows"),
    "tensors above": (DUMP, lambda: framed(b"\x1a\x00" * 8_000_000), "limit"),
    "rank below": (DUMP, lambda: ge.dump_bytes("op", [ge.Dumped(X, stored_shape=(1,) * 32)]), "1 rows"),
    "rank above": (DUMP, lambda: ge.dump_bytes("op", [ge.Dumped(X, stored_shape=(2,) * 1_000_000)]), "32 axes"),
    "npy header above": ("x.npy", sparse(3 << 30, b"\x93NUMPY\2\0" + struct.pack("<I", 2 << 30)), "cannot be read"),
    "zip bomb": ("x.pt", zip_bomb, "x.pt"),
    "graph of many ops": ("graph.json", long_graph, "100000 rows"),
    "graph above": ("graph.json", sparse(513 << 20, b"{"), "limit"),
    "gzip bomb": (
        "graph.json.gz",
        lambda: gzip.compress(b'{"graph":[') + gzip.compress(b"[]," * (1 << 22)) * 40,
        "limit",
    ),
    "nesting below": ("graph.json", lambda: nested_graph(6), "1 rows"),
    "nesting above": ("graph.json", lambda: nested_graph(100), "limit"),
    "brackets only": ("graph.json", lambda: b"[" * 5_000_000, "not valid JSON"),
}


def test_limits(tmp_path):
    for case, (name, make, _) in CASES.items():
        path = tmp_path / case / name
        path.parent.mkdir()
        make(path) if make.__code__.co_argcount else path.write_bytes(make())
    outcomes = json.loads(subprocess.check_output([sys.executable, "-c", CAPPED, tmp_path]))
    assert {case: outcomes[case] for case, (_, _, words) in CASES.items() if words not in outcomes[case]} == {}
