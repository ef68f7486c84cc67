"""Real files of msprobe and torch_npu. SOURCES.md beside them has the expected values."""

import shutil

import numpy as np
import pytest

import msacc_nb as ma
from msacc_nb.cli import main
from tests.support.ge import write_dump

HEALTHY = ["eager_cpu", "aclgraph_statistics", "aclgraph_tensor"]


@pytest.fixture
def folder(samples):
    return samples / "npu-writers"


@pytest.mark.parametrize("golden", HEALTHY)
@pytest.mark.parametrize("actual", ["eager_npu_eps", "aclgraph_statistics_eps", "aclgraph_tensor_eps"])
def test_the_norm_is_the_only_suspect(folder, actual, golden):
    table = ma.compare(folder / actual, folder / golden)
    assert ma.diagnose(table)["op"].tolist() == ["Module.layers.1.norm.LayerNorm.forward.0"]
    assert set(table["scope"]) == {""}
    assert set(table["status"]) <= {"compared", "unmatched"}
    assert (table["status"] == "compared").sum() >= 34


@pytest.mark.parametrize("golden", HEALTHY)
@pytest.mark.parametrize("actual", HEALTHY)
def test_healthy_dumps_of_any_two_dumpers_pass(folder, actual, golden):
    ma.assert_healthy(folder / actual, folder / golden)


def test_calls_under_acl_graphs_end_in_the_eager_order(folder):
    eager, graph = (list(ma.read_dump(folder / name)["op"].unique()) for name in HEALTHY[:2])
    assert graph == [*eager, "Module.__root__.Net.forward.0"]


@pytest.mark.parametrize(
    ("name", "op", "dtype", "values"),
    [
        ("npu_tensor.pt", "npu_tensor", "float32", np.arange(6).reshape(2, 3)),
        ("model_output.pt", "logits", "float32", np.arange(24).reshape(2, 3, 4)),
        ("beside_numpy_scalar.pt", "x", "float32", np.arange(24).reshape(2, 3, 4)),
        ("float4.pt", "float4", "float4_e2m1fn", np.zeros(8)),
        ("hifloat8.pt", "hifloat8", "hifloat8", np.append(0, 2.0 ** np.arange(-22, -15))),
    ],
)
def test_what_torch_saves(folder, name, op, dtype, values):
    table = ma.read_dump(folder / "torch_save" / name)
    assert table[["op", "dtype"]].values.tolist() == [[op, dtype]]
    assert ma.load_tensor(table).astype(float).tolist() == values.tolist()


def test_a_state_dict_from_an_npu_has_the_models_weights(folder):
    saved, dumped = ma.read_dump(folder / "torch_save/npu_state_dict.pth"), ma.read_dump(folder / "eager_cpu")
    weight = dumped.query("msprobe_name == 'Module.head.Linear.forward.0.parameters.weight'")
    assert len(saved) == 20
    np.testing.assert_array_equal(ma.load_tensor(saved.query("op == 'head.weight'")), ma.load_tensor(weight))


def test_values_that_the_user_saved(folder):
    row = ma.compare(folder / "debug", folder / "debug").iloc[0]
    assert (row.op, row["shape"], row.verdict, row.actual_max) == ("logits.0.debug", (4, 8), "ok", 0.4467335045337677)


@pytest.mark.parametrize("with_inputs", [False, True])
@pytest.mark.parametrize("faulty", [False, True])
def test_offline_dump_as_its_guide_lays_it_out(folder, tmp_path, capsys, with_inputs, faulty):
    golden, graph = folder / "offline_dump/onnx", folder / "offline_dump/model.onnx"
    arrays = {row.tensor: ma.load_tensor(row) for row in ma.read_dump(golden).itertuples()}
    for number, op in enumerate(("/fc/MatMul", "/act/Relu", "/Softmax")):
        fed, result = (arrays[f"{op.replace('/', '_')}:{io}:0"].astype("float16") for io in ("input", "output"))
        outputs = [result * (2 if faulty and op == "/Softmax" else 1)]
        write_dump(tmp_path / "npu/20270104120000/0/model/1/0", op, outputs, [fed] * with_inputs, number=number)
    (outputs := tmp_path / "npu/2027_01_04-12_00_01").mkdir()
    np.save(outputs / "output_0.npy", result)
    result.tofile(outputs / "output_0.bin")
    shutil.copy(graph, tmp_path / "npu/2027_01_04-12_00_01_summary.json")
    table = ma.compare(tmp_path / "npu", golden, graph=graph)
    assert table["status"].tolist() == ["compared"] * (6 if with_inputs else 3) + ["unmatched"] * 2
    assert ma.diagnose(table)["op"].tolist() == ["/Softmax"] * faulty
    assert not table["reason"].str.contains("graph has none").any()
    arguments = ["compare", "-m", tmp_path / "npu", "-g", golden, "-f", graph, "-out", tmp_path / "out", "--check"]
    assert main(list(map(str, arguments))) == int(faulty)
    assert "output_0.npy" in capsys.readouterr().out
