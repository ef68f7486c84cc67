import numpy as np
import pytest

import msacc_nb as ma
from tests.support.layer import NAMES, chain

torch = pytest.importorskip("torch")


def dump(folder, value, **tags):
    folder.mkdir(parents=True, exist_ok=True)
    meta = {**tags, "sglang_parallel_info": {"tp_size": 2}, "cu_seqlens": torch.ones(2)}
    value = torch.from_numpy(value) if isinstance(value, np.ndarray) else value
    torch.save({"value": value, "meta": meta}, folder / ("___".join(f"{k}={v}" for k, v in tags.items()) + ".pt"))


def test_tags_in_any_order_and_a_counter_that_shifts(tmp_path):
    for step in (0, 1):
        for index, (name, value) in enumerate(chain("float32").items(), 1 + 8 * step):
            dump(tmp_path / "g/dump_2027", value, forward_pass_id=step, rank=1, name=name, layer_id=3, dump_index=index)
        for index, (name, value) in enumerate(chain(faulty="o_proj" * step).items(), 5 + 8 * step):
            tags = {"name": name, "recompute_status": "disabled", "layer_id": 3, "tp_rank": 1}
            dump(tmp_path / "a/dump_2028", value, step=step, rank=1, dump_index=index, **tags)
    table = ma.compare(tmp_path / "a", tmp_path / "g")
    assert table["op"].tolist() == [f"{name}___layer_id=3" for name in NAMES] * 2
    assert ma.diagnose(table)[["op", "step", "rank"]].values.tolist() == [["o_proj___layer_id=3", 1, 1]]
    assert len(ma.read_dump(tmp_path / "a", step=1, op="act*")) == 1


def test_values_of_other_kinds(tmp_path):
    x = torch.ones(2)
    values = {
        "grad___x": x,
        "pair": [x, x],
        "nested": {"a": x, "meta": x},
        "count": 3,
        "non_intrusive__h.0.inputs.1": x,
        "non_intrusive__h.0.output": x,
    }
    for index, (name, value) in enumerate(values.items()):
        dump(tmp_path, value, step=0, rank=0, dump_index=index, name=name)
    table = ma.read_dump(tmp_path)
    assert table["op"].tolist() == ["grad___x", "pair", "pair", "nested", "nested", "h.0", "h.0", "count"]
    assert table["tensor"].tolist()[5:7] == ["h.0:input:1", "h.0:output:0"]
    assert (set(table["label"].dropna()), table["stray"].count()) == ({"a", "meta"}, 1)


def test_the_hook_dumpers_folders_and_passes(tmp_path):
    for side, pid in (("a", 10), ("g", 77)):
        for rank, step in np.ndindex(2, 2):
            faulty = "o_proj" if (side, rank, step) == ("a", 1, 1) else ""
            run = {name: torch.from_numpy(value) for name, value in chain("float32", faulty).items()}
            run |= {"gate": [run["gate"], run["attn"]], "model.forward_batch_info.input_ids": torch.arange(16)}
            folder = tmp_path / side / f"TP0_PP{rank}_Rank{rank}_pid{pid + rank}"
            folder.mkdir(parents=True, exist_ok=True)
            torch.save(run, folder / f"Pass{step:05d}.pt")
    table = ma.compare(tmp_path / "a", tmp_path / "g")
    assert (set(table["status"]), set(table["scope"]), len(table)) == ({"compared"}, {""}, 40)
    assert table["tensor"][0] == "model.forward_batch_info.input_ids:output:0"
    assert "gate:output:1" in set(table["tensor"])
    assert ma.diagnose(table)[["op", "step", "rank"]].values.tolist() == [["o_proj", 1, 1]]
