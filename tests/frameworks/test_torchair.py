from itertools import pairwise

import numpy as np
import pytest

import msacc_nb as ma
from tests.support.ge import write_dump
from tests.support.layer import chain

X = np.float32([1, 2, 3])
TIME = 20270104120000000000


def test_the_global_rank_outranks_the_device(tmp_path):
    for rank in (0, 8):
        leaf = tmp_path / f"msprobe_ge_dump/worldsize16_global_rank{rank}/2027010412000{rank}/0/graph_1/1/0"
        write_dump(leaf, "add", [X + rank])
    table = ma.compare(tmp_path, {"add": X})
    assert table[["tensor", "scope", "rank", "max_abs_error"]].values.tolist() == [
        ["add:output:0", "graph_1", 0, 0],
        ["add:output:0", "graph_1", 8, 8],
    ]
    assert ma.read_dump(leaf)["rank"].tolist() == ma.read_dump(tmp_path, rank=8)["rank"].tolist() == [8]


def write_fx(folder, run):
    folder.mkdir(parents=True)
    for number, (before, node) in enumerate(pairwise(run)):
        values = {"INPUT.0.1": run[before], "INPUT.1": np.array(2), "INPUT.2": np.array(None), "OUTPUT.0": run[node]}
        for slot, value in {**values, "INPUT.3": np.array("tanh")}.items():
            np.save(folder / f"{node}-aten.mm.default.{slot}.{TIME + number}", value)


@pytest.mark.parametrize(
    ("tree", "rank"),
    [("worldsize2_global_rank1/graph_1/4", 1), ("data_dump/4/gm_{}_dump", -1), ("gm_{}_dump/4", -1)],
)
def test_fx_files_name_inputs_and_outputs(tmp_path, tree, rank):
    write_fx(tmp_path / "a" / tree.format(TIME), chain(faulty="o_proj"))
    write_fx(tmp_path / "ok" / tree.format(TIME + 5), chain())
    write_fx(tmp_path / "g" / tree.format(TIME + 9), chain("float32"))
    ma.assert_healthy(tmp_path / "ok", tmp_path / "g")
    table = ma.compare(tmp_path / "a", tmp_path / "g")
    assert table["tensor"].tolist()[:3] == ["norm:input:1", "norm:input:1001", "norm:output:0"]
    assert ma.diagnose(table).fillna({"rank": -1})[["op", "op_type", "step", "rank"]].values.tolist() == [
        ["o_proj", "mm", 4, rank]
    ]
    assert set(ma.read_dump(tmp_path / "a" / tree.format(TIME))["step"]) == {4}
    assert "13 more: a value that is no number" in ma.finding(table)
