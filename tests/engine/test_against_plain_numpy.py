"""A network's dump from the shared workloads' writer, against the shared reference script."""

import importlib

import ml_dtypes
import numpy as np
import pytest

import msacc_nb as ma
from tests.support.ge import START, graph_op, write_golden, write_graph


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_values_agree(shared, tmp_path, monkeypatch, dtype):
    monkeypatch.syspath_prepend(shared / "bench")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    ge_files, plain_numpy = map(importlib.import_module, ("ge_files", "plain_numpy"))
    rng = np.random.default_rng(3)
    forms = [("NC1HWC0", (2, 70, 41, 37)), ("FRACTAL_NZ", (3, 150, 500)), ("ND", (300_001,)), ("NCHW", (1, 3, 9, 9))]
    (tmp_path / "device").mkdir()
    ops, previous = [], []
    for number, (layout, shape) in enumerate(forms):
        golden = np.maximum(rng.standard_normal(shape, np.float32) * 3, -1 + number % 2)
        name, actual = f"op{number}", (golden.astype(dtype), layout)
        ge_files.write_dump(tmp_path / "device" / f"Op.{name}.{number}.1.{START + number}", name, 0, previous, [actual])
        write_golden(tmp_path / "golden", f"gold{number}", golden, number=number)
        ops.append(graph_op(name, inputs=[op["name"] for op in ops[-1:]], origins=[f"gold{number}"]))
        previous = [actual]
    graph = write_graph(tmp_path / "graph.json", ops)
    table = ma.compare(tmp_path / "device", tmp_path / "golden", graph=graph).set_index("tensor")
    expected = list(plain_numpy.compare(tmp_path, np.float64))
    assert [row["tensor"] for row in expected] == table.index.tolist()
    for row in expected:
        ours = table.loc[row.pop("tensor"), list(row)].to_dict()
        assert ours == pytest.approx(row, rel=1e-8, abs=1e-14)
