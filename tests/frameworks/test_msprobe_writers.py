"""Habits of msprobe's writers that the real samples are too simple to show."""

import json

import numpy as np
import pytest

import msacc_nb as ma
from tests.support.layer import chain, saved
from tests.support.msprobe import call, write_process, write_pt

A, B, C, D = list(chain("float32").values())[:4]


def write_graph_statistics(folder, calls):
    """`calls` gives (inputs, output) in the order of starting."""
    write_process(
        folder, {name: {"input_args": ins, "output": [out]} for name, (ins, out) in calls.items()}, "statistics"
    )
    (folder / "construct.json").unlink()
    return folder


def test_apis_and_shared_modules_end_inside_the_module_that_called_them(tmp_path):
    calls = {
        "Module.__root__.Net.forward.0": ([A], D * 2),
        "Module.h.0.Block.forward.0": ([A], B),
        "Module.h.0.rope.Rope.forward.0": ([A], B),
        "Aten.mul.Tensor.0.forward": ([A], B),
        "Aten.neg.0.forward": ([B], -B),
        "Module.h.1.Block.forward.0": ([-B], D),
        "Module.h.0.rope.Rope.forward.1": ([-B], C),
        "Module.h.1.fc.Linear.forward.0": ([C], D),
        "Aten.mm.0.forward": ([C], D),
        "Aten.mul.Tensor.1.forward": ([D], D * 2),
    }
    rows = ma.read_dump(write_graph_statistics(tmp_path / "step0/pid1", calls)).query("io == 'output'")
    names = list(calls)
    assert [names.index(op) for op in rows["op"]] == [3, 2, 1, 4, 6, 8, 7, 5, 9, 0]
    assert [names.index(op) for op in rows["parent"].dropna()] == [2, 1, 0, 0, 5, 7, 5, 0, 0]


def test_graph_statistics_count_only_the_tensors_among_the_arguments(tmp_path):
    names = ["Module.__root__.Net.forward.0", "Module.attn.Attention.forward.0"]
    write_graph_statistics(tmp_path / "graph", dict.fromkeys(names, ([A, B], C)))
    write_process(tmp_path / "eager", {names[1]: call([A, None, 0.5, B], C) | {"parameters": {"weight": D}}})
    table = ma.compare(tmp_path / "graph", tmp_path / "eager").query("op_type == 'Attention'")
    assert table["golden_tensor"].str.rpartition(".0:")[2].tolist() == ["input:0", "input:3", "output:0"]
    ma.assert_healthy(tmp_path / "graph", tmp_path / "eager", min_coverage=0.8)  # eager has no call for the root
    ma.assert_healthy(tmp_path / "eager", tmp_path / "graph")
    assert "has no parameters" in ma.finding(ma.compare(tmp_path / "graph", tmp_path / "eager"))


def test_graph_files_count_their_calls_on_from_step_to_step(tmp_path):
    names = ["Module.layer.0.output.dense.Linear.{}.input_kwargs.mask", "Module.layer.0.output.Out.{}.output.logits"]
    for home, first in (("step0/rank2/dump_tensor_data", 3), ("dump_tensor_data/rank2", 4)):
        files = {name.format(first): A for name in (*names, "paged_attention.{}.output")}
        saved(tmp_path / home, files, gap=1, save=write_pt, suffix="pt")
    table = ma.read_dump(tmp_path)
    assert table[["scope", "step", "rank"]].drop_duplicates().values.tolist() == [["", 0, 2], ["", 1, 2]]
    assert set(table["msprobe_name"]) == {
        "Module.layer.0.output.dense.Linear.forward.0.input.mask",
        "Module.layer.0.output.Out.forward.0.output.0.logits",
        "paged_attention.0.forward.output.0",
    }


def test_saved_gradients_come_on_the_way_back(tmp_path):
    order = ["h.0.debug", "h_grad.0.debug", "h.1.debug", "h_grad.1.debug"]
    (data := tmp_path / "dump_tensor_data").mkdir()
    entries = {}
    for name, value in zip(order, (A, B, C, D), strict=True):
        write_pt(data / f"{name}.1.pt", value)
        leaf = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": value.shape, "data_name": f"{name}.1.pt"}
        entries[name] = [None, leaf]
    (tmp_path / "debug.json").write_text(json.dumps({"task": "tensor", "level": "debug", "data": entries}))
    for level in (tmp_path, data, tmp_path / "debug.json"):
        table = ma.read_dump(level)
        assert table["tensor"].tolist() == [f"{order[position]}:output:1" for position in (0, 2, 3, 1)]
        np.testing.assert_array_equal(ma.load_tensor(table.iloc[2]), D)


@pytest.mark.parametrize("api", ["NPU.npu_fusion_attention", "NPU.npu_fusion_attention_v2"])
@pytest.mark.parametrize(("slot", "is_result"), [(0, True), (4, False), (5, False), (6, True)])
def test_attentions_seed_and_offset_are_no_suspects(tmp_path, api, slot, is_result):
    for side in ("a", "g"):
        outputs = [A, B, C, None, 1234, 8, 512]
        outputs[slot] = outputs[slot] * (2 if side == "a" else 1)
        write_process(tmp_path / side, {f"{api}.0.forward": {**call([D], None), "output": outputs}})
    assert len(ma.diagnose(ma.compare(tmp_path / "a", tmp_path / "g"))) == is_result


def collectives(junk, received):
    return {
        "Distributed.broadcast.0.forward": call([junk, 0], A),
        "Distributed.all_gather.0.forward": call([], [A, B], tensor_list=[junk, junk], tensor=A),
        "Distributed.batch_isend_irecv.0.forward": call([[{"tensor": junk}]], [{"tensor": received}]),
    }


def test_buffers_of_collectives_may_hold_anything_until_they_are_filled(tmp_path):
    write_process(tmp_path / "g", collectives(np.full_like(A, 7), C))
    junk = np.full_like(A, 9)
    for name, received in (("arrived", C), ("early", junk)):
        ma.assert_healthy(write_process(tmp_path / name, collectives(junk, received)), tmp_path / "g", min_coverage=0.8)
    table = ma.compare(write_process(tmp_path / "wrong", collectives(junk, D)), tmp_path / "g")
    assert ma.diagnose(table)["op_type"].tolist() == ["batch_isend_irecv"]


def test_a_lost_graph_file_shifts_no_later_call(tmp_path):
    saved(tmp_path, {f"Aten.add.{number}.output": A for number in (10, 11, 13)}, save=write_pt, suffix="pt")
    assert ma.read_dump(tmp_path)["op"].tolist() == [f"Aten.add.{number}.forward" for number in (0, 1, 3)]
    assert ma.read_dump(tmp_path / "Aten.add.13.output.pt")["op"].tolist() == ["Aten.add.3.forward"]


def test_an_input_does_not_pair_with_its_producer_across_a_transpose(tmp_path):
    first = {"Module.fc.Linear.forward.0": call([A], B)}
    write_process(tmp_path / "a", first | {"Aten.neg.0.forward": call([B.T.copy()], C)})
    ma.assert_healthy(tmp_path / "a", write_process(tmp_path / "g", first), min_coverage=0.5)
