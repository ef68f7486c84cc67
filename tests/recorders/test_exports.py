"""An ONNX export against its PyTorch model. The exporters write the files, and the values say which pairs are right."""

import copy
import json
import random
import shutil
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import msacc_nb as ma

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")

from tests.support.exported_models import EXPORTERS, Wrapped, built, exported  # noqa: E402

MODELS = ("vision", "text", "siamese")
OPTIMISED = EXPORTERS[:2]


class Export(NamedTuple):
    module: Any
    inputs: tuple
    model: onnx.ModelProto
    eager: Any
    recording: Any


def recorded(model, inputs, folder):
    return ma.record_onnx(model, [one.numpy() for one in inputs[: len(model.graph.input)]], folder, overwrite=True)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    @cache
    def made(name, exporter):
        folder, (module, inputs) = tmp_path_factory.mktemp(name), built(name)
        model, eager = exported(module, inputs, exporter), ma.record_torch(module, inputs, folder / "eager")
        return Export(module, inputs, model, eager, recorded(model, inputs, folder / "exported"))

    return made


def both_ways(first, second):
    return ma.compare(first, second), ma.compare(second, first)


def assert_true_pairs(table):
    compared = table[table["status"] == "compared"]
    assert compared["tensor"][(compared["max_abs_error"] > 0) & ~(compared["rel_l2_error"] < 1e-4)].tolist() == []


def goldens(table):
    return table[table["status"] == "compared"].set_index("tensor")["golden_tensor"].to_dict()


def nodes_of(model, module, op_type):
    """By the exporter's own marks. `module` is the end of a name, such as `0.norm`."""

    def place(node):
        scopes = next((one.value for one in node.metadata_props if one.key.endswith("name_scopes")), None)
        return scopes.split("'")[-4] if scopes else node.name.rpartition("/")[0].replace("/", ".")

    return [node for node in model.graph.node if node.op_type == op_type and place(node).endswith(module)]


def first_suspect(table):
    return table.set_index("tensor").loc[ma.diagnose(table)["tensor"].iloc[0]]


def bypass(model, nodes):
    for other in model.graph.node:
        other.input[:] = [nodes[0].input[0] if name == nodes[-1].output[0] else name for name in other.input]
    for node in nodes:
        model.graph.node.remove(node)


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", MODELS)
def test_a_healthy_export_passes_with_true_pairs_only(export, name, exporter):
    run = export(name, exporter)
    forward, backward = both_ways(run.recording, run.eager)
    for table in (forward, backward):
        assert_true_pairs(table)
        ma.assert_healthy(table)
        assert table["reason"][table["status"] == "compared"].str.startswith("paired as").all()
        assert (table["reason"] != "").all()
    assert (backward["status"] == "compared").mean() > 0.8
    assert goldens(ma.pair(run.recording, run.eager)) == goldens(forward)
    ends = backward[(backward["op"] == "(root)") & (backward["label"] != "ignored")]
    assert set(ends["status"]) == {"compared"}


def test_the_pairs_of_a_residual_block(export):
    run = export("vision", "script")
    table = ma.pair(run.recording, run.eager)
    pairs = {node.split("/", 3)[3]: golden for node, golden in goldens(table).items() if "layer1.0" in node}
    assert pairs == {
        "conv1/Conv:output:0": "layer1.0.bn1:output:0",
        "relu/Relu:output:0": "layer1.0.relu:output:0",
        "conv2/Conv:output:0": "layer1.0.bn2:output:0",
        "Add:output:0": "layer1.0.relu#1:input:0",
        "relu_1/Relu:output:0": "layer1.0.relu#1:output:0",
    }
    folded = table.set_index("tensor").loc["layer1.0.conv1:output:0"]
    assert folded["relation"] == "not-run"
    assert "layer1.0.conv1 and layer1.0.bn1 in one node" in folded["reason"]


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_each_call_of_a_layer_with_weights_is_compared(export, exporter):
    run = export("siamese", exporter)
    table = ma.pair(run.eager, run.recording).query("io == 'output' and op_type in ('Linear', 'RmsNorm', 'LayerNorm')")
    assert table["op"][table["status"] != "compared"].tolist() == ["unused"]


@pytest.mark.parametrize("exporter", OPTIMISED)
@pytest.mark.parametrize("name", ["vision", "text"])
def test_a_float16_conversion_passes(export, name, exporter, tmp_path):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    run = export(name, exporter)
    half = recorded(convert_float_to_float16(copy.deepcopy(run.model), keep_io_types=True), run.inputs, tmp_path)
    forward, backward = both_ways(half, run.eager)
    ma.assert_healthy(forward)
    ma.assert_healthy(backward)
    assert goldens(backward).keys() == goldens(ma.pair(run.eager, run.recording)).keys()


def scale_weight(model, node):
    weight = next(one for one in model.graph.initializer if one.name == node.input[1])
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * np.float32(1.1), weight.name))


def change_op(op_type):
    return lambda model, node: setattr(node, "op_type", op_type)


def set_attribute(name, value):
    def change(model, node):
        next(one for one in node.attribute if one.name == name).CopyFrom(helper.make_attribute(name, value))

    return change


def change_constant(model, node):
    model.graph.initializer.append(numpy_helper.from_array(np.float32(1e-2), "other_epsilon"))
    node.input[1] = "other_epsilon"


def replace_by_bare_sub(model, node):
    node.CopyFrom(helper.make_node("Sub", node.input, node.output))


FAULTS = [
    ("vision", "1.0.relu", "Relu", change_op("Abs"), "layer1.0.relu"),
    ("vision", "1.0", "Add", change_op("Sub"), "layer1.0"),
    ("vision", "stem.0", "Conv", scale_weight, "stem.0"),
    ("vision", "head.3", "Sigmoid", change_op("Tanh"), "head.3"),
    ("text", "1.mixer.qkv", "MatMul", scale_weight, "stages.a.1.mixer.qkv"),
    ("text", "0.mixer.out", "Add", replace_by_bare_sub, "stages.a.0.mixer.out"),
    ("text", "1.mixer", "Softmax", set_attribute("axis", 1), "stages.a.1.mixer"),
    ("text", "1.norm", "Add", change_constant, "stages.a.1.norm"),
    ("text", "mlp.0", "LayerNormalization", set_attribute("epsilon", 0.02), "stages.a.0.mlp.0"),
    ("text", "a.1", "Mul", change_op("Add"), "stages.a.1"),
    ("text", "shared", "Add", change_op("Sub"), "shared"),
]


@pytest.mark.parametrize("exporter", OPTIMISED)
@pytest.mark.parametrize(("name", "where", "op_type", "plant", "module"), FAULTS)
def test_a_fault_is_named_at_its_module(export, tmp_path, exporter, name, where, op_type, plant, module):
    run = export(name, exporter)
    model = copy.deepcopy(run.model)
    plant(model, nodes_of(model, where, op_type)[0])
    forward, backward = both_ways(recorded(model, run.inputs, tmp_path), run.eager)
    assert first_suspect(forward)["origins"] == [module]
    assert first_suspect(backward)["op"] == module
    assert goldens(backward).keys() == goldens(ma.pair(run.eager, run.recording)).keys()


@pytest.mark.parametrize("exporter", OPTIMISED)
def test_a_wrong_stride_is_an_error_of_its_layer(export, exporter, tmp_path):
    run = export("vision", exporter)
    model = copy.deepcopy(run.model)
    set_attribute("strides", [2, 2])(model, nodes_of(model, "stem.0", "Conv")[0])
    del model.graph.value_info[:]
    table = ma.compare(recorded(model, run.inputs, tmp_path), run.eager)
    assert table["golden_tensor"][table["status"] == "error"].iloc[0] == "stem.0:output:0"


@pytest.mark.parametrize("exporter", OPTIMISED)
def test_a_node_added_after_the_last_is_named(export, exporter, tmp_path):
    run = export("vision", exporter)
    model = copy.deepcopy(run.model)
    result, model.graph.node[-1].output[0] = model.graph.output[0].name, "before"
    model.graph.node.append(helper.make_node("Neg", ["before"], [result], "extra"))
    forward, backward = both_ways(recorded(model, run.inputs, tmp_path), run.eager)
    assert first_suspect(forward)["op"] == "extra"
    assert first_suspect(backward)["golden_tensor"] == "extra:output:0"


@pytest.mark.parametrize("exporter", OPTIMISED)
def test_an_export_that_lacks_a_layer_fails(export, exporter, tmp_path):
    run = export("text", exporter)
    model = copy.deepcopy(run.model)
    bypass(model, nodes_of(model, "mlp.0", "LayerNormalization")[:1])
    forward, backward = both_ways(recorded(model, run.inputs, tmp_path), run.eager)
    assert "no node for stages.a.0.mlp.0" in forward.set_index("tensor")["reason"]["stages.a.0.mlp.0:output:0"]
    assert first_suspect(backward)["op"] == "stages.a.0.mlp.0"
    with pytest.raises(AssertionError, match="missing"):
        ma.assert_healthy(forward)


def test_an_export_that_lacks_its_last_activation_fails(tmp_path):
    torch.manual_seed(0)
    module, inputs = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh()), (torch.randn(9, 8),)
    cut = recorded(exported(module[:1], inputs, "script"), inputs, tmp_path / "cut")
    for table in both_ways(cut, ma.record_torch(module, inputs, tmp_path / "eager")):
        with pytest.raises(AssertionError, match="suspect"):
            ma.assert_healthy(table)


def edited(recording, folder, edit):
    """A copy whose index has the entries that `edit` makes of them."""
    shutil.copytree(recording, folder, dirs_exist_ok=True)
    path = Path(folder) / "msacc_recording.json"
    index = json.loads(path.read_text())
    entries = edit(index["tensors"])
    for name in {entry["file"] for entry in index["tensors"]} - {entry["file"] for entry in entries} - {""}:
        (path.parent / name).unlink()
    path.write_text(json.dumps(index | {"tensors": entries}))
    return folder


@pytest.mark.parametrize("exporter", OPTIMISED)
def test_a_run_that_lacks_a_modules_tensors_fails(export, exporter, tmp_path):
    run = export("text", exporter)
    lost = {node.name for op_type in ("MatMul", "Add") for node in nodes_of(run.model, "0.mixer.qkv", op_type)}
    holed = edited(run.recording, tmp_path, lambda entries: [one for one in entries if one["op"] not in lost])
    for actual in (holed, ma.read_dump(run.recording).query("op not in @lost")):
        with pytest.raises(AssertionError, match="missing"):
            ma.assert_healthy(ma.compare(actual, run.eager))


@pytest.mark.parametrize("exporter", OPTIMISED)
def test_a_pytorch_model_that_lacks_a_layer_fails(export, exporter, tmp_path):
    run = export("text", exporter)
    module = copy.deepcopy(run.module)
    del module.stages["a"][1]
    table = ma.compare(ma.record_torch(module, run.inputs, tmp_path), run.recording)
    assert table.query("status == 'missing'")["reason"].str.contains("a.1 that the PyTorch recording has no").all()
    with pytest.raises(AssertionError, match="missing"):
        ma.assert_healthy(table)


@pytest.mark.parametrize("exporter", OPTIMISED)
@pytest.mark.parametrize("kept", [-1, -3, 30])
def test_a_recording_that_stopped_early_fails_with_true_pairs(export, exporter, kept, tmp_path):
    run = export("text", exporter)
    table = ma.compare(edited(run.recording, tmp_path, lambda entries: entries[:kept]), run.eager)
    assert_true_pairs(table)
    with pytest.raises(AssertionError, match="missing"):
        ma.assert_healthy(table)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", MODELS)
def test_nodes_that_name_no_module_cost_pairs_and_never_make_wrong_ones(export, name, seed, tmp_path):
    run, chance = export(name, "dynamo"), random.Random(seed)

    def forget(entries):
        return [{key: one[key] for key in one if key != "modules" or chance.random() > 0.15} for one in entries]

    table = ma.compare(run.eager, edited(run.recording, tmp_path, forget))
    assert_true_pairs(table)
    ma.assert_healthy(table)


@pytest.mark.parametrize("exporter", OPTIMISED)
def test_either_side_may_have_a_wrapper(export, exporter, tmp_path):
    run = export("text", exporter)
    wrapper, inputs = Wrapped(run.module, "shift", "ids").eval(), run.inputs[::-1]
    plain = goldens(ma.pair(run.eager, run.recording))
    forward, backward = both_ways(recorded(exported(wrapper, inputs, exporter), inputs, tmp_path / "onnx"), run.eager)
    assert goldens(backward).keys() == plain.keys() - {"(root):output:1"}
    outer = ma.compare(run.recording, ma.record_torch(wrapper, inputs, tmp_path / "torch"))
    for table in (forward, backward, outer):
        assert_true_pairs(table)
        ma.assert_healthy(table)


def test_choosing_ops_changes_no_pair(export):
    run = export("vision", "script")
    assert goldens(ma.pair(run.recording, run.eager, op="/layer1/layer1.0/conv1/*")) == {
        "/layer1/layer1.0/conv1/Conv:output:0": "layer1.0.bn1:output:0"
    }
    assert goldens(ma.pair(run.eager, run.recording, op="head.3"))["head.3:output:0"] == "/head/head.3/Mul:output:0"


def test_own_pairs_win_and_saved_ones_come_back(export):
    run = export("vision", "script")
    given = {"/stem/stem.1/Relu:output:0": "stem.2:input:0"}
    assert given.items() <= goldens(ma.pair(run.recording, run.eager, mapping=given)).items()
    pairs = ma.pair(run.recording, run.eager)
    again = ma.compare(run.recording, run.eager, mapping=pairs)
    assert goldens(again) == goldens(pairs)
    ma.assert_healthy(again)


def test_each_step_pairs_by_itself(export, tmp_path):
    run = export("vision", "dynamo")
    for step, inputs in enumerate([run.inputs, (run.inputs[0] * 2,)]):
        recorded(run.model, inputs, tmp_path / "onnx" / f"step{step}")
        ma.record_torch(run.module, inputs, tmp_path / "torch" / f"step{step}")
    table = ma.compare(tmp_path / "onnx", tmp_path / "torch")
    assert_true_pairs(table)
    ma.assert_healthy(table)
    assert table.query("status == 'compared'")["step"].value_counts().nunique() == 1


@pytest.mark.parametrize("exporter", OPTIMISED)
def test_replay_finds_two_faults_through_the_same_pairs(export, exporter, tmp_path):
    run = export("text", exporter)
    ma.assert_healthy(ma.replay(run.recording, run.module, run.inputs))
    model = copy.deepcopy(run.model)
    change_op("Add")(model, nodes_of(model, "a.0", "Mul")[0])
    scale_weight(model, nodes_of(model, "1.mixer.qkv", "MatMul")[0])
    table = ma.replay(recorded(model, run.inputs, tmp_path), run.module, run.inputs)
    assert table["origins"][table["verdict"] == "suspect"].tolist() == [["stages.a.0"], ["stages.a.1.mixer.qkv"]]


def test_a_language_model_with_its_rotary_tables_and_a_cache_that_was_not_exported(tmp_path):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    module = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=99, **sizes)).eval()
    given = {"input_ids": torch.randint(99, (2, 9)), "attention_mask": torch.ones(2, 9, dtype=torch.long)}
    inputs, eager = tuple(given.values()), ma.record_torch(module, given, tmp_path / "eager")
    model = exported(Wrapped(module, *given).eval(), inputs, "script")
    for table in both_ways(recorded(model, inputs, tmp_path / "onnx"), eager):
        assert_true_pairs(table)
        ma.assert_healthy(table)
    nodes_of(model, "rotary_emb", "Cos")[0].op_type = "Sin"
    table = ma.compare(recorded(model, inputs, tmp_path / "onnx"), eager)
    assert first_suspect(table)["golden_tensor"] == "model.rotary_emb:output:0"


def test_a_damaged_note_is_refused(export, tmp_path):
    run = export("vision", "dynamo")
    with pytest.raises(ma.DumpError, match=r"msacc_recording\.json is damaged"):
        ma.pair(edited(run.recording, tmp_path, lambda all: [one | {"modules": [1]} for one in all]), run.eager)
