"""msprobe's mapping files. The forms are those of its manual and of the code that reads them."""

import numpy as np
import pytest

import msacc_nb as ma
from msacc_nb.cli import main
from tests.support.eager_runs import EagerRun, unpaired, wrong_pairs
from tests.support.msprobe import call, write_process

PORT = {"up": "w1", "down": "w2", "Linear": "Dense"}
FILES = {
    "whole cells": "".join(
        f"layers.{n}.w{k}.Dense: layers.{n}.{name}.Linear\n" for n in range(4) for k, name in ((1, "up"), (2, "down"))
    ),
    "parts of cells": "w1.Dense: up.Linear\nw2: down\n",
    "layers": "LlamaLayer:   # a class\n  w1: up\n  w2: down(Linear)\nUnused:\n",
    "calls": "".join(
        f"Module.layers.{n}.w{k}.Dense.forward.0: Module.layers.{n}.{name}.Linear.forward.0\n"
        for n in range(4)
        for k, name in ((1, "up"), (2, "down"))
    ),
}


def written(tmp_path, text, encoding="utf-8", name="mapping.yaml"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


@pytest.fixture
def dumps(tmp_path):
    a, b = np.arange(6, dtype="float32"), np.arange(6, dtype="float32") ** 2
    run = {"Functional.minus.0.forward": call([b, 3, a], a - b), "Cell.fc.Dense.parameters_grad.0": {"gamma": [b]}}
    golden = {"Torch.sub.0.forward": call([a, b, 1], a - b), "Module.out.Linear.parameters_grad.0": {"weight": [b]}}
    return write_process(tmp_path / "run", run, suffix="npy"), write_process(tmp_path / "golden", golden)


@pytest.mark.parametrize("kind", FILES)
def test_modules_are_mapped(tmp_path, kind):
    run, golden = EagerRun({(2, "wrong up")}, level="L0", names=PORT), EagerRun(level="L0")
    dumps = run.write(tmp_path / "run", "tensor"), golden.write(tmp_path / "golden", "tensor")
    table = ma.compare(*dumps, mapping=written(tmp_path, FILES[kind]))
    assert wrong_pairs(table, run, golden) == unpaired(table, run) == []
    assert set(table["status"]) == {"compared"}
    assert table["reason"].iloc[0] == "paired by the mapping file"
    assert ma.diagnose(table)["op"].iloc[0] == "Module.layers.2.w1.Dense.forward.0"


@pytest.mark.parametrize("top", ["TopLayer", "Cell"])
def test_a_layer_mapping_renames_the_top_and_wins_over_equal_names(tmp_path, top):
    run, golden = EagerRun(level="L0", prefix="net.body."), EagerRun(level="L0", prefix="model.")
    mapping = written(tmp_path, f"{top}:\n  net.body: model\nlayers:\n  0: 1\n  1: 0\n")
    table = ma.pair(run.write(tmp_path / "run"), golden.write(tmp_path / "golden"), mapping=mapping)
    assert table["golden_tensor"].iloc[0] == "Module.model.layers.1.up.Linear.forward.0:input:0"


def test_a_layer_mapping_renames_functions(tmp_path):
    run, golden = EagerRun({(1, "relu")}), EagerRun()
    mapping = written(tmp_path, "LlamaLayer:\n  relu: tanh\n")
    table = ma.pair(run.write(tmp_path / "run"), golden.write(tmp_path / "golden"), mapping=mapping)
    row = table.set_index("tensor").loc["Torch.relu.0.forward:output:0"]
    assert (row["golden_tensor"], row["reason"]) == ("Torch.tanh.1.forward:output:0", "paired by the mapping file")


@pytest.mark.parametrize(
    "text",
    [
        "- ms_api: Functional.minus\n  pt_api: Torch.sub\n  ms_args: [0, 2]\n  pt_args: [1, 0]\n"
        "  ms_output: [0]\n  pt_output: [0]\n",
        "ms_api: Functional.minus\npt_api: Torch.sub\nms_args:\n- 0\n- 2\npt_args:\n- 1\n- 0\n"
        "ms_outputs:\n- 0\npt_outputs:\n- 0\n",
    ],
)
def test_an_api_mapping_orders_the_arguments(tmp_path, dumps, text):
    table = ma.pair(*dumps, mapping=written(tmp_path, text), op="Functional.*")
    assert table["golden_tensor"].fillna("").tolist() == [
        slot and f"Torch.sub.0.forward:{slot}" for slot in ("input:1", "", "input:0", "output:0")
    ]


DATA = (
    "# 映射\r\nFunctional.minus.0.forward.input.0: Torch.sub.0.forward.input.1\r\n"
    "Functional.minus.0.forward.input.2: N/A\r\n"
    "Cell.fc.Dense.parameters_grad.gamma: Module.out.Linear.parameters_grad.weight\r\n"
)


@pytest.mark.parametrize(("encoding", "name"), [("utf-8", "a.yaml"), ("utf-8-sig", "A.YML")])
def test_a_data_mapping_names_tensors(tmp_path, dumps, encoding, name):
    mapping = written(tmp_path, DATA, encoding, name)
    table = ma.pair(*dumps, mapping=mapping).dropna(subset="msprobe_name").set_index("msprobe_name")
    assert table["golden_tensor"]["Functional.minus.0.forward.input.0"] == "Torch.sub.0.forward:input:1"
    assert table["reason"]["Functional.minus.0.forward.input.2"] == "mapping= gives it no golden"
    assert table["golden_tensor"].iloc[-1] == "Module.out.Linear.parameters_grad.0:output:100"
    assert ma.read_mapping(mapping)["golden_tensor"].iloc[0] == "Torch.sub.0.forward:input:1"


def test_the_command_takes_one(tmp_path):
    run, golden = EagerRun(level="L0", names=PORT), EagerRun(level="L0")
    arguments = ["-m", run.write(tmp_path / "run", "tensor"), "-g", golden.write(tmp_path / "golden", "tensor")]
    arguments = ["compare", *map(str, arguments), "-out", str(tmp_path / "out"), "--check"]
    assert main([*arguments, "--pairs", str(written(tmp_path, "w1: down\nw2: up"))]) == 1
    assert main([*arguments, "--pairs", str(written(tmp_path, FILES["layers"]))]) == 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "holds no mapping"),
        ("just words", "holds no mapping"),
        ("a: b\n\tc: d", "not valid YAML .*line 2"),
        ("a: [b]", "neither a name nor a block"),
        ("? [a]\n: b", "not valid YAML"),
        ("[" * 50 + "]" * 50, "nests too deeply"),
        ("- ms_api: Functional.abs", "entry 1, needs `ms_api` and `pt_api`"),
        ("ms_api: A.a\npt_api: B.b\nms_args: [0, 1]\npt_args: [0]", "lists of one length"),
        ("Torch.abs.0.forward.input.0: Torch.abs", "no tensor's name"),
        ("a: !!python/object/apply:builtins.print [ran]", "neither a name nor a block"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_named(tmp_path, dumps, capsys, text, words):
    with pytest.raises(ma.DumpError, match=f"mapping.yaml.*{words}"):
        ma.pair(*dumps, mapping=written(tmp_path, text))
    assert not capsys.readouterr().out


def test_rules_need_msprobes_dumps(tmp_path):
    mapping = written(tmp_path, "a: b")
    with pytest.raises(ma.DumpError, match="For other dumps, pass a dict"):
        ma.pair({"a": [1.0]}, {"b": [1.0]}, mapping=mapping)
    with pytest.raises(ma.DumpError, match="holds rules, which need the dumps"):
        ma.read_mapping(mapping)
