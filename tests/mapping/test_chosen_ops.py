"""`op=` gives the rows that the whole comparison has for those ops, and opens only their goldens."""

import numpy as np
import pytest

import msacc_nb as ma
from msacc_nb.readers.ge import files as ge_files
from msacc_nb.readers.mindspore import iteration
from msacc_nb.readers.plain import npy
from tests.support.ge import Dumped, graph_op, write_dump, write_golden, write_graph
from tests.support.graphs import goldens, named, with_status
from tests.support.mindspore import write_tensor

X = np.float32([1, 2, 3])
FUSED = [graph_op("f1", origins="ab", outputs=[named("b")]), graph_op("f2", origins="cd", outputs=[named("d")])]


@pytest.fixture
def opened(monkeypatch):
    calls = []
    for module, name in ((npy, "read_npy_header"), (ge_files, "read_ge_header"), (iteration, "opened")):
        read = getattr(module, name)
        monkeypatch.setattr(module, name, lambda file, read=read: calls.append(file) or read(file))
    return calls


def test_a_chosen_op_that_left_no_dump_is_missing(tmp_path):
    for op in "abcd":
        write_golden(tmp_path / "golden", op, X)
    table = ma.pair({"f1": X}, tmp_path / "golden", graph=write_graph(tmp_path / "g.json", FUSED), op="f*")
    assert with_status(table, "missing") == ["d:output:0"]


def test_with_the_goldens_graph(tmp_path, opened):
    for op in "abcd":
        write_dump(tmp_path / "golden", f"own_{op}", [Dumped(X, origin=op)])
    unfused = [graph_op(f"own_{op}", origins=[op], outputs=[named(op)]) for op in "abcd"]
    graphs = {"graph": write_graph(tmp_path / "f", FUSED), "golden_graph": write_graph(tmp_path / "u", unfused)}
    table = ma.pair({"f1": X, "f2": X}, tmp_path / "golden", op="f2", **graphs)
    assert (goldens(table), len(opened)) == ({"f2:output:0": "own_d:output:0"}, 1)


def test_with_a_quantiser(tmp_path, opened):
    for op in "xyz":
        write_golden(tmp_path / "golden", op, X)
    ops = [graph_op("x"), graph_op("y.quant", "AscendQuant", ["x"], scale=1.0)]
    table = ma.pair({"y.quant": X.astype("i1")}, tmp_path / "golden", graph=write_graph(tmp_path / "g", ops), op="y.*")
    assert (goldens(table), len(opened)) == ({"y.quant:output:0": "x:output:0"}, 2)


def test_with_numbers_that_shift(tmp_path, opened):
    for run, first in (("actual", 1), ("golden", 0)):
        for time, op in enumerate((f"Mul-op{first}", f"Mul-op{first + 1}", "Add-op0")):
            write_tensor(tmp_path / run, f"Default/{op}", X, time=time)
    table = ma.pair(tmp_path / "actual", tmp_path / "golden", op="Default/Mul-op2")
    assert (goldens(table), len(opened)) == ({"Default_Mul-op2:output:0": "Default_Mul-op1:output:0"}, 3)
