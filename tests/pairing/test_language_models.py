"""Ports, generation and a real two-process run of a tiny Llama, against transformers' own."""

import copy
import importlib.util
import subprocess
import sys

import pytest

import msacc_nb as ma
from tests.support.runs import passes

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # transformers renames arguments between releases

from tests.support.language_models import LAYERS, Driver, tiny_llama, token_ids  # noqa: E402

IDS, POSITIONS = token_ids(1, 22), torch.arange(22)
BUGS = ["rope_pairs", "softmax_scale", "causal_mask", "head_order", "cache_slot", "gate_and_up", "epsilon"]


@pytest.fixture
def record(tmp_path):
    return lambda model, inputs: ma.record_torch(model, inputs, tmp_path / str(len(list(tmp_path.iterdir()))))


@pytest.fixture(scope="module")
def ports(shared):
    spec = importlib.util.spec_from_file_location("llm_port", shared / "bench/llm_port.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def decode(port, ids, positions):
    for tokens in POSITIONS.split([15, *[1] * 7]):
        port(ids[tokens], positions[tokens])


def first_suspect(table):
    return ma.diagnose(table)["op"][0].removeprefix("lm.")


@pytest.mark.parametrize("is_reversed", [False, True])
def test_a_healthy_port_agrees_everywhere(ports, record, is_reversed):
    model = tiny_llama()
    runs = record(ports.Port(model), (IDS[0], POSITIONS)), record(model, {"input_ids": IDS})
    table = ma.compare(*runs[:: -1 if is_reversed else 1])
    assert table["rel_l2_error"].max() < 1e-5
    assert passes(table)
    if not is_reversed:
        assert set(table["status"]) == {"compared"}
        golden = table.set_index("tensor")["golden_tensor"]
        assert golden["model.layers.2.mlp.act_fn:output:0"] == "model.layers.2.mlp.down_proj:input:0"


@pytest.mark.parametrize("layers", [[0], [2], range(LAYERS)], ids=str)
@pytest.mark.parametrize("bug", BUGS)
def test_each_bug_of_a_port_is_named_and_changes_no_pair(ports, record, bug, layers):
    model = tiny_llama()
    port, golden = ports.Port(copy.deepcopy(model)).bfloat16(), record(model, {"input_ids": IDS})
    culprits = [ports.plant(port, bug, layer) for layer in layers]
    runs = [
        record(Driver(one, decode) if bug == "cache_slot" else one, (IDS[0], POSITIONS))
        for one in (port, ports.Port(model))
    ]
    table = ma.compare(runs[0], golden)
    assert first_suspect(table) == culprits[0]
    assert set(table["status"][table["io"] == "output"]) == {"compared"}
    assert ma.compare(runs[1], golden, mapping=table)["rel_l2_error"].max() < 1e-5


@pytest.mark.parametrize("is_decoding", [False, True])
def test_replay_through_a_ports_pairs(ports, record, is_decoding):
    model = tiny_llama()
    port = ports.Port(copy.deepcopy(model)).bfloat16()
    run = Driver(port, decode) if is_decoding else port
    healthy = ma.replay(record(run, (IDS[0], POSITIONS)), model, {"input_ids": IDS} if is_decoding else None)
    assert passes(healthy)
    assert healthy["local_error"][healthy["op"].str.endswith(("qkv_proj", "rotary_emb"))].notna().all()
    culprits = {ports.plant(port, *fault) for fault in (("rope_pairs", 1), ("gate_and_up", 2), ("softmax_scale", 3))}
    port.model.layers[0].self_attn.qkv_proj.weight.data[-32:] *= 1.1
    table = ma.replay(record(run, (IDS[0], POSITIONS)), model, {"input_ids": IDS})
    assert set(ma.diagnose(table)["op"].str.removeprefix("lm.")) == {*culprits, "model.layers.0.self_attn.qkv_proj"}


def generating(model, **options):
    def generate(lm, ids):
        return lm.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=5, do_sample=False, **options)

    return Driver(model, generate)


STATIC = {"cache_implementation": "static", "disable_compile": True}


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("batch", [1, 2])
def test_generation_with_either_cache_against_one_pass(record, attention, batch):
    model, prompt = tiny_llama(attn_implementation=attention), token_ids(batch, 7)
    whole = record(model, {"input_ids": generating(model)(prompt)[:, :-1]})
    dynamic, static = record(generating(model), prompt), record(generating(model, **STATIC), prompt)
    for runs in ((dynamic, whole), (static, whole), (static, dynamic), (dynamic, static), (whole, dynamic)):
        table = ma.compare(*runs)
        assert table["rel_l2_error"].max() < 1e-5
        assert passes(table), ma.finding(table)
    model.model.layers[2].self_attn.scaling *= 0.7
    assert first_suspect(ma.compare(record(generating(model, **STATIC), prompt), dynamic)) == "model.layers.2.self_attn"


@pytest.mark.parametrize("is_left", [False, True])
def test_packed_sequences_against_padded_ones(record, is_left):
    model, lengths = tiny_llama(), torch.tensor([[9], [4], [6]])
    mask = torch.arange(9) >= 9 - lengths if is_left else torch.arange(9) < lengths
    ids, positions = token_ids(3, 9) * mask, (mask.cumsum(1) - 1).clamp(0)
    padded = {"input_ids": ids, "attention_mask": mask.long(), "position_ids": positions, "use_cache": False}
    packed = {"input_ids": ids[mask][None], "position_ids": positions[mask][None], "use_cache": False}
    runs = record(model, packed), record(model, padded)
    for table in (ma.compare(*runs), ma.compare(*runs[::-1])):
        assert table["rel_l2_error"].max() < 1e-5
        assert passes(table)
    leaking = ma.diagnose(ma.compare(record(model, packed | {"attention_mask": torch.ones(1, 19).long()}), runs[1]))
    assert leaking["op"][0] == "model.layers.0.self_attn"
    assert "error starts at token 9" in leaking["evidence"][0]


@pytest.mark.slow
def test_two_processes_of_torch_distributed(tmp_path, pytestconfig):
    command = [sys.executable, "-m", "tests.support.tensor_parallel"]
    ranks = [subprocess.Popen([*command, str(rank), tmp_path], cwd=pytestconfig.rootpath) for rank in range(2)]
    assert [rank.wait(300) for rank in ranks] == [0, 0]
    golden = ma.record_torch(tiny_llama(), {"input_ids": token_ids(3, 10)}, tmp_path / "golden")
    healthy = ma.compare(tmp_path / "healthy", golden)
    assert set(healthy["status"]) == {"compared"}
    assert passes(healthy)
    assert healthy["reason"].str.contains("partial sum").sum() == 2 * 2 * LAYERS
    for run, op, rank in (
        ("scaled", "decoder.2.linear_fc1", 1),
        ("same_shard", "decoder.0.linear_fc1", 1),
        ("no_reduce", "decoder.1.linear_fc2", 0),
    ):
        suspects = ma.diagnose(ma.compare(tmp_path / run, golden))
        assert suspects[["op", "rank"]].values.tolist()[0] == [op, rank]
        assert set(suspects["op"]) == {op}
