"""Dumps without values whose names have nothing in common."""

import numpy as np
import pytest

import msacc_nb as ma
from tests.support.eager_runs import EagerRun, unpaired, wrong_pairs

PORT = {"layers": "blocks", "up": "w1", "down": "w2", "Linear": "Dense", "LlamaLayer": "Block"}
HEADER = (
    "Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape,Max Value,Min Value,L2Norm Value"
)


def statistics(folder, tensors):
    """As MindSpore's statistic.csv."""
    lines = [
        f'Op,{name},0,0,{time},output,0,{x.nbytes},float32,"{x.shape}",{x.max()},{x.min()},{np.linalg.norm(x)},'
        for time, (name, x) in enumerate(tensors.items(), 1)
    ]
    folder.mkdir()
    (folder / "statistic.csv").write_text("\n".join([HEADER, *lines, ""]))
    return folder


def network(names, *, fault=None, seed=0, returns_branch=False, step=0.3):
    """`names` are those of a layer's three tensors; None leaves one out."""
    random, tensors = np.random.default_rng(seed), {}
    x = random.standard_normal((6, 8))
    for layer in range(10):
        up = np.tanh(x @ random.standard_normal((8, 12)) / 4) * (1.5 if fault == (layer, 0) else 1)
        down = up @ random.standard_normal((12, 8)) * step * (1.5 if fault == (layer, 1) else 1)
        x = x + down
        values = up, down, down * 7 if returns_branch else x
        tensors |= {
            name.format(layer): value.astype("float32") for name, value in zip(names, values, strict=True) if name
        }
    return tensors


MINE, THEIRS = ("b{}_w1", "b{}_w2", "b{}_out"), ("l{}_up", "l{}_down", "l{}_sum")
TRUTH = {
    mine.format(n): f"{theirs.format(n)}:output:0" for mine, theirs in zip(MINE, THEIRS, strict=True) for n in range(10)
}


def goldens(table):
    return table.query("status == 'compared'").set_index("op")["golden_tensor"].to_dict()


@pytest.mark.parametrize("step", [0.3, 1e-4], ids=["distinct", "near-equal layers"])
def test_a_healthy_port_pairs_whole(tmp_path, step):
    table = ma.compare(
        statistics(tmp_path / "a", network(MINE, step=step)), statistics(tmp_path / "g", network(THEIRS, step=step))
    )
    assert goldens(table) == TRUTH
    assert table["reason"].iloc[0].endswith("paired with l0_up:output:0 by order, shape and statistics")
    ma.assert_healthy(table)


@pytest.mark.parametrize("fault", [(1, 0), (1, 1), (5, 0), (9, 1)])
def test_patterns_pair_a_fault_and_what_follows_it(tmp_path, fault):
    run = network((*MINE[:2], None), fault=fault) if fault[0] > 1 else network(MINE, fault=fault)
    table = ma.compare(statistics(tmp_path / "a", run), statistics(tmp_path / "g", network(THEIRS)))
    assert goldens(table) == {name: TRUTH[name] for name in run}
    assert ma.diagnose(table)["op"].iloc[0] == MINE[fault[1]].format(fault[0])


def test_a_tensor_that_means_something_else_stays_unpaired(tmp_path):
    run = network(MINE, returns_branch=True)
    table = ma.pair(statistics(tmp_path / "a", run), statistics(tmp_path / "g", network(THEIRS)))
    assert goldens(table) == {name: golden for name, golden in TRUTH.items() if "out" not in name}


@pytest.mark.parametrize("seed", range(1, 6))
def test_unrelated_runs_do_not_pair(tmp_path, seed):
    with pytest.raises(ma.DumpError, match="No tensor of the actual dump has a golden"):
        ma.pair(statistics(tmp_path / "a", network(MINE, seed=seed)), statistics(tmp_path / "g", network(THEIRS)))


def test_two_equal_tensors_are_no_pattern(tmp_path):
    first, second, third = list(network(MINE).values())[:3]
    run, golden = {"same": third, "a": first, "b": second}, {"same": third, "x": first, "y": second}
    assert list(goldens(ma.pair(statistics(tmp_path / "a", run), statistics(tmp_path / "g", golden)))) == ["same"]


def test_the_users_pairs_win(tmp_path):
    dumps = statistics(tmp_path / "a", network(MINE)), statistics(tmp_path / "g", network(THEIRS))
    found = goldens(ma.pair(*dumps, mapping={"b2_w1": "l7_up", "b3_w1": None}))
    assert found["b2_w1"] == "l7_up:output:0"
    assert "b3_w1" not in found
    assert all(TRUTH[name] == golden for name, golden in found.items() if name != "b2_w1")


@pytest.mark.parametrize("seed", range(12))
def test_msprobe_ports_with_a_fault_anywhere(tmp_path, seed):
    layer, name = seed % 6, ["up", "down"][seed // 6]
    options = {"layers": 6, "level": ["L0", "mix"][seed % 2], "seed": seed}
    run, golden = EagerRun({(layer, f"wrong {name}")}, names=PORT, noise=1e-7, **options), EagerRun(**options)
    table = ma.compare(run.write(tmp_path / "a"), golden.write(tmp_path / "g"))
    assert wrong_pairs(table, run, golden) == unpaired(table, run) == []
    assert run.truth[ma.diagnose(table)["op"].iloc[0]] in (f"layers.{layer}.{name}", f"{name} {layer}")
