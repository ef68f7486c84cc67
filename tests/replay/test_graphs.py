"""Replay against ONNX models: device dumps with their graphs, and converted or quantised models."""

import copy
import shutil

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization

import msacc_nb as ma
from tests.support.onnx_models import small_cnn
from tests.support.runs import passes

KINDS = {"fault": "channel", "overflow": "overflow", "int8": "saturation"}


@pytest.fixture
def example(tmp_path):
    return lambda *arguments, **options: ma.example(*arguments, folder=tmp_path, **options)


@pytest.mark.parametrize("with_inputs", [False, True])
@pytest.mark.parametrize(
    "scenario", ["fault", "healthy", "overflow", "overflow-fixed", "regression", "int8", "int8-healthy"]
)
def test_a_device_dump_needs_no_golden(example, scenario, with_inputs):
    run = example(scenario, inputs=with_inputs)
    table = ma.replay(run.actual, run.model, graph=run.graph, quant=run.quant)
    suspects = ma.diagnose(table)
    assert (suspects["op"].tolist(), passes(table)) == ([run.culprit] * bool(run.culprit), not run.culprit)
    assert scenario not in KINDS or suspects["kind"].item() == KINDS[scenario]
    assert table.query("io == 'output'")[["local_error", "local_noise", "impact"]].notna().all(axis=None)


def test_the_examples_model_makes_the_examples_golden(example, tmp_path):
    run = example()
    onnx.checker.check_model(run.model, full_check=True)
    table = ma.compare(ma.record_onnx(run.model, run.inputs, tmp_path / "recorded"), run.golden)
    assert len(table) > 70 and table["rel_l2_error"].max() < 1e-5


def test_each_step_has_its_own_inputs(example):
    run = example(steps=3)
    assert ma.diagnose(ma.replay(run.actual, run.model, graph=run.graph))["op"].tolist() == [run.culprit] * 3
    assert len(ma.diagnose(ma.replay(run.actual, run.model, {0: run.inputs}, graph=run.graph, step=0))) == 1
    with pytest.raises(ma.DumpError, match="lacks the dump's"):
        ma.replay(run.actual, run.model, {0: run.inputs}, graph=run.graph)
    with pytest.raises(ma.DumpError, match=r"inputs do not.*belong"):
        ma.replay(run.actual, run.model, run.inputs, graph=run.graph)


def test_another_model_gets_one_error(example):
    run, rng = example("healthy"), np.random.default_rng(0)
    model = onnx.load(run.model)
    for weight in (one for one in model.graph.initializer if len(one.dims) > 1):
        weight.CopyFrom(numpy_helper.from_array(rng.permuted(numpy_helper.to_array(weight)), weight.name))
    with pytest.raises(ma.DumpError, match="model does not belong"):
        ma.replay(run.actual, model, graph=run.graph)
    with pytest.raises(ma.DumpError, match="No tensor of the actual dump has a golden"):
        ma.replay(run.actual, *small_cnn(), graph=run.graph)


def test_chosen_ops_inherit_nothing_and_a_run_that_stopped_early_fails(example):
    run = example()
    table = ma.replay(run.actual, run.model, graph=run.graph, op="layer3.*")
    assert table["op"].str.startswith("layer3.").all() and ma.diagnose(table).empty
    run = example("healthy")
    dump = ma.read_dump(run.actual)
    assert not passes(ma.replay(dump.head(len(dump) // 2), run.model, graph=run.graph))


def test_a_stored_replay_opens_whole_after_its_folder_has_moved(example, tmp_path):
    run = example(steps=2)
    table = ma.replay(run.actual, run.model, graph=run.graph, out=tmp_path / "golden")
    row = table["impact"].idxmax()
    before = ma.load_pair(table.loc[row], local=True)
    assert ma.compare(run.actual, tmp_path / "golden", graph=run.graph)["rel_l2_error"].equals(table["rel_l2_error"])
    with pytest.raises(FileExistsError):
        ma.replay(run.actual, run.model, graph=run.graph, out=tmp_path / "golden")
    with pytest.raises(ma.DumpError, match="never written to"):
        ma.replay(run.actual, run.model, graph=run.graph, out=run.actual / "golden")
    shutil.move(tmp_path / "golden", tmp_path / "moved")
    for name in ("table.parquet", "table.csv"):
        stored = ma.relocate(ma.read_result(ma.write_result(table, tmp_path / name)), golden=tmp_path / "moved")
        assert np.array_equal(ma.load_pair(stored.loc[row], local=True), before)
        assert ma.diagnose(ma.judge(stored))["op"].tolist() == [run.culprit] * 2


def test_several_faults_in_a_float16_model(tmp_path):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    (model, x), rng = small_cnn(), np.random.default_rng(1)
    assert passes(ma.replay(ma.record_onnx(convert_float_to_float16(copy.deepcopy(model)), x, tmp_path / "a"), model))
    faulty = copy.deepcopy(model)
    for weight in (one for one in faulty.graph.initializer if one.name != "w2"):
        noise = rng.normal(0, 0.0005, weight.dims).astype("f4")
        weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) + noise, weight.name))
    table = ma.replay(ma.record_onnx(convert_float_to_float16(faulty), x, tmp_path / "b"), model)
    assert sorted(ma.diagnose(table)["op"]) == ["/conv1/Conv", "/conv3/Conv", "/fc/MatMul"]


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_int8_advice_names_the_layer_that_quantises_badly(tmp_path, form):
    model, x = small_cnn()
    weights = {one.name: numpy_helper.to_array(one).copy() for one in model.graph.initializer}
    weights["w2"][0], weights["w3"][0, 0, 0, 0] = 0, 25  # a weight for a dead channel takes up the range
    for one in model.graph.initializer:
        one.CopyFrom(numpy_helper.from_array(weights[one.name], one.name))
    onnx.save(model, tmp_path / "float.onnx")
    if form == "dynamic":
        quantization.quantize_dynamic(
            tmp_path / "float.onnx", tmp_path / "int8.onnx", weight_type=quantization.QuantType.QUInt8
        )
    else:
        batches = iter([{"x": x}])
        reader = type("Reader", (), {"get_next": lambda _: next(batches, None)})()
        quantization.quantize_static(
            tmp_path / "float.onnx", tmp_path / "int8.onnx", reader, quantization.QuantFormat[form]
        )
    run = ma.record_onnx(tmp_path / "int8.onnx", x, tmp_path / "actual")
    table = ma.replay(run, model, out=tmp_path / "golden")
    assert ma.keep_float32(table, limit=1) == "/conv3/Conv\n"
    assert set(ma.keep_float32(table, limit=99).split()) <= {one.name for one in model.graph.node}
    assert ma.diagnose(table)["kind"].tolist() == ["precision"]
    assert ma.keep_float32(ma.compare(run, tmp_path / "golden"), limit=1) == "/conv3/Conv\n"
