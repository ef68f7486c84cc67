"""Two msprobe dumps whose names differ: classes, prefixes, shifted numbers, and MindSpore against PyTorch."""

from itertools import combinations, pairwise

import numpy as np
import pytest

import msacc_nb as ma
from msacc_nb.readers.rules import alignment
from tests.support.eager_runs import EagerRun, unpaired, wrong_pairs
from tests.support.msprobe import call, write_process


def compared(folder, run, golden, mode="statistics", **options):
    table = ma.compare(run.write(folder / "run", mode), golden.write(folder / "golden", mode), **options)
    assert wrong_pairs(table, run, golden) == []
    return table


def first_fault(table, run):
    return run.truth[ma.diagnose(table)["op"].iloc[0]]


def assert_fails(table, words=""):
    with pytest.raises(AssertionError, match=words or None):
        ma.assert_healthy(table)


@pytest.mark.parametrize("mode", ["tensor", "statistics", "md5"])
@pytest.mark.parametrize("prefix", ["", "module.", "base_model.model.", "_orig_mod."])
def test_modules_pair_by_their_paths(tmp_path, mode, prefix):
    table = compared(tmp_path, EagerRun(maker="Qwen2", prefix=prefix), EagerRun(), mode)
    assert set(table["status"]) == {"compared"}
    ma.assert_healthy(table)
    reason = table.set_index("tensor")["reason"][f"Module.{prefix}layers.1.Qwen2Layer.forward.0:output:0"]
    assert reason.endswith("paired with Module.layers.1.LlamaLayer.forward.0 by its module's path")


@pytest.mark.parametrize(("seed", "is_paired"), [(0, True), (5, False)])
def test_one_prefix_stands_for_another_only_if_statistics_agree(tmp_path, seed, is_paired):
    run, golden = EagerRun(prefix="encoder.", level="L0", seed=seed), EagerRun(prefix="decoder.", level="L0")
    if is_paired:
        ma.assert_healthy(compared(tmp_path, run, golden, "tensor"))
    else:
        with pytest.raises(ma.DumpError, match="No tensor of the actual dump has a golden"):
            compared(tmp_path, run, golden, "tensor")


@pytest.mark.parametrize("level", ["L1", "mix"])
@pytest.mark.parametrize("extra", ["probe before up", "probe before down", "add zero"])
@pytest.mark.parametrize("mode", ["tensor", "statistics"])
def test_a_harmless_call_on_either_side_passes(tmp_path, level, extra, mode):
    runs = EagerRun({(1, extra)}, level=level).backward(), EagerRun(level=level).backward()
    for name, (run, golden) in {"more": runs, "fewer": runs[::-1]}.items():
        table = compared(tmp_path / name, run, golden, mode)
        assert unpaired(table, run) == []
        assert table["reason"].str.contains("as its forward call was").any()
        ma.assert_healthy(table)


@pytest.mark.parametrize("level", ["L1", "mix"])
@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({(1, "probe before up"), (2, "wrong down")}, "down 2"),
        ({(1, "probe before up"), (1, "wrong up")}, "up 1"),
        ({(1, "sound copy before up"), (1, "wrong up")}, "up 1"),
        ({(2, "probe before down"), (0, "wrong up")}, "up 0"),
        ({(0, "add zero"), (2, "relu")}, "tanh 2"),
        ({(1, "add one")}, "extra"),
    ],
)
def test_a_fault_at_or_behind_a_shift_is_named_first(tmp_path, level, changes, fault):
    run = EagerRun(changes, level=level)
    table = compared(tmp_path, run, EagerRun(level=level), "tensor")
    assert unpaired(table, run) == []
    assert first_fault(table, run) == fault


@pytest.mark.parametrize("level", ["L1", "mix"])
def test_a_run_that_lacks_a_real_computation_fails(tmp_path, level):
    table = compared(tmp_path, EagerRun({(1, "no tanh")}, level=level), EagerRun(level=level))
    assert set(table.query("status == 'missing'")["op"]) == {"Torch.tanh.1.forward"}
    assert_fails(table, "missing from the run")


@pytest.mark.parametrize("level", ["L1", "mix"])
@pytest.mark.parametrize("stop", [-1, -2, -5, 9])
def test_a_run_that_stopped_early_fails(tmp_path, level, stop):
    run, golden = EagerRun({(0, "probe before up")}, level=level), EagerRun(level=level)
    table = ma.compare(run.write(tmp_path / "run", stop=stop), golden.write(tmp_path / "golden"))
    assert wrong_pairs(table, run, golden) == unpaired(table, run) == []
    assert_fails(table, "missing from the run")


def test_a_call_that_ran_and_was_not_dumped_is_missing(tmp_path):
    run, golden = EagerRun({(1, "probe before up")}, level="L1"), EagerRun({(1, "probe before up")}, level="L1")
    del run.calls["Functional.linear.2.forward"]
    assert set(compared(tmp_path, run, golden).query("status == 'missing'")["op"]) == {"Functional.linear.2.forward"}


def test_op_chooses_among_the_pairs_of_the_whole_dumps(tmp_path):
    run = EagerRun({(0, "probe before up")}, level="L1")
    table = compared(tmp_path, run, EagerRun(level="L1"), "tensor", op="Functional.linear.5.*")
    assert table["golden_tensor"].tolist() == [
        f"Functional.linear.4.forward:{slot}" for slot in ("input:0", "input:1", "output:0")
    ]
    ma.assert_healthy(table)


def test_each_step_has_its_own_shift(tmp_path):
    for step, changes in enumerate([{(0, "probe before up")}, (), {(2, "probe before down")}]):
        for name, run in {"run": EagerRun(changes, level="L1"), "golden": EagerRun(level="L1")}.items():
            write_process(tmp_path / name / f"step{step}" / "rank0", run.calls, "statistics")
    table = ma.compare(tmp_path / "run", tmp_path / "golden")
    extras = table.query("status != 'compared' and io == 'output'")
    assert extras[["step", "op"]].values.tolist() == [
        [0, "Functional.linear.0.forward"],
        [2, "Functional.linear.5.forward"],
    ]
    ma.assert_healthy(table)


@pytest.mark.parametrize("seed", range(16))
def test_random_extra_calls_and_faults(tmp_path, seed):
    random = np.random.default_rng(seed)
    harmless = ["probe before up", "probe before down", "add zero"]
    extras = [(int(layer), str(random.choice(harmless))) for layer in random.choice(12, 4, replace=False)]
    fault = int(random.integers(12)), str(random.choice(["up", "down"]))
    options = {"layers": 12, "level": ["L1", "mix"][seed % 2], "seed": seed}
    run = EagerRun({*extras[:2], (fault[0], f"wrong {fault[1]}")}, noise=1e-7, **options)
    table = compared(tmp_path, run, EagerRun(extras[2:], **options))
    assert unpaired(table, run) == []
    assert first_fault(table, run) == f"{fault[1]} {fault[0]}"


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_long_runs_are_aligned_in_windows(tmp_path, monkeypatch, noise):
    cells = []
    best_path = alignment.best_path
    monkeypatch.setattr(alignment, "best_path", lambda scores, **k: cells.append(scores.size) or best_path(scores, **k))
    extras = {(layer, "probe before down") for layer in range(0, 500, 7)}
    run, golden = (
        EagerRun({*extras, (100, "wrong up")}, layers=500, level="L1", noise=noise),
        EagerRun(layers=500, level="L1"),
    )
    table = ma.pair(run.write(tmp_path / "run"), golden.write(tmp_path / "golden"))
    assert wrong_pairs(table, run, golden) == unpaired(table, run) == []
    assert sum(cells) < 500 * len(run.calls)


def test_the_best_path_is_that_of_an_exhaustive_search():
    def worth(scores, path):
        corners = [(-1, -1), *path, scores.shape]
        gaps = sum((row + 1, column + 1) != after for (row, column), after in pairwise(corners))
        return sum(scores[cell] for cell in path) - gaps

    random = np.random.default_rng(0)
    for _ in range(100):
        scores = random.choice([-np.inf, 0.25, 0.5, 2, 5], random.integers(1, 5, 2))
        rows, columns = (range(length) for length in scores.shape)
        paths = (
            list(zip(a, b, strict=True))
            for n in range(5)
            for a in combinations(rows, n)
            for b in combinations(columns, n)
        )
        assert worth(scores, alignment.best_path(scores)) == max(worth(scores, path) for path in paths)


def sequential(folder, kinds):
    x, calls = np.random.default_rng(0).standard_normal((3, 5)).astype("float32"), {}
    for number, kind in enumerate(kinds):
        y = {"Linear": x * 2 + 1, "Tanh": np.tanh(x), "Dropout": x}[kind]
        calls[f"Module.net.{number}.{kind}.forward.0"], x = call([x], y), y
    return write_process(folder, calls)


def test_a_module_more_in_a_sequential_shifts_no_pair(tmp_path):
    run = sequential(tmp_path / "run", ["Linear", "Tanh", "Dropout", "Linear", "Tanh"])
    golden = sequential(tmp_path / "golden", ["Linear", "Tanh", "Linear", "Tanh"])
    goldens = ma.pair(run, golden).set_index("tensor")["golden_tensor"]
    assert goldens["Module.net.3.Linear.forward.0:output:0"] == "Module.net.2.Linear.forward.0:output:0"
    ma.assert_healthy(ma.compare(run, golden))
    ma.assert_healthy(ma.compare(golden, run))


def two_frameworks(folder, factor=1):
    """The calls are those of real dumps of LayerNorm, Linear and an addition."""
    x, scale, shift, weight, bias = (
        np.random.default_rng(n).standard_normal(shape).astype("float32")
        for n, shape in enumerate([(3, 4), 4, 4, (4, 4), 4])
    )
    mean, deviation = x.mean(1, keepdims=True), x.std(1, keepdims=True)
    h = (x - mean) / deviation * scale + shift
    y, wrong = h @ weight.T + bias, h @ weight.T * factor + bias
    torch = {
        "Functional.layer_norm.0.forward": call([x, [4], scale, shift, 1e-5], h),
        "Module.norm.LayerNorm.forward.0": call([x], h) | {"parameters": {"weight": scale, "bias": shift}},
        "Functional.linear.0.forward": call([h, weight, bias], y),
        "Module.fc.Linear.forward.0": call([h], y) | {"parameters": {"weight": weight, "bias": bias}},
        "Torch.add.0.forward": call([x, y], x + y),
    }
    mindspore = {
        "Primitive.layer_norm.LayerNorm.0.forward": call([x, scale, shift], h) | {"output": [h, mean, deviation]},
        "Cell.norm.LayerNorm.forward.0": call([x], h) | {"parameters": {"beta": shift, "gamma": scale}},
        "Primitive.matmul.MatMul.0.forward": call([h, weight], wrong - bias),
        "Primitive.bias_add.BiasAdd.0.forward": call([wrong - bias, bias], wrong),
        "Cell.fc.Dense.forward.0": call([h], wrong) | {"parameters": {"weight": weight, "bias": bias}},
        "Mint.add.0.forward": call([wrong, x], x + wrong),
    }
    return write_process(folder / "ms", mindspore, suffix="npy"), write_process(folder / "pt", torch)


def test_mindspore_against_pytorch(tmp_path):
    mindspore, torch = two_frameworks(tmp_path)
    table = ma.compare(mindspore, torch)
    goldens = table.set_index("msprobe_name")["golden_tensor"]
    assert goldens["Cell.norm.LayerNorm.forward.0.parameters.gamma"] == "Module.norm.LayerNorm.forward.0:input:100"
    assert goldens["Primitive.layer_norm.LayerNorm.0.forward.input.2"] == "Functional.layer_norm.0.forward:input:3"
    assert goldens["Primitive.bias_add.BiasAdd.0.forward.output.0"] == "Functional.linear.0.forward:output:0"
    assert goldens["Mint.add.0.forward.input.0"] == "Torch.add.0.forward:input:1"
    ma.assert_healthy(table)
    ma.assert_healthy(ma.compare(torch, mindspore))


def test_a_fault_in_mindspore_is_named(tmp_path):
    mindspore, torch = two_frameworks(tmp_path, factor=1.2)
    assert ma.diagnose(ma.compare(mindspore, torch))["op"].iloc[0] == "Primitive.bias_add.BiasAdd.0.forward"
    assert ma.diagnose(ma.compare(torch, mindspore))["op"].iloc[0] == "Functional.linear.0.forward"


def test_a_broken_gradient_in_another_order_keeps_its_golden(tmp_path):
    x, y, incoming, of_x = np.random.default_rng(0).standard_normal((4, 3, 5)).astype("float32")
    of_scale, of_shift = np.random.default_rng(1).standard_normal((2, 5)).astype("float32")
    dumps = [
        write_process(
            tmp_path / api,
            {f"{api}.0.forward": call([x], y), f"{api}.0.backward": {"input": [incoming], "output": gradients}},
        )
        for api, gradients in {
            "Primitive.norm.LayerNorm": [of_shift, of_scale * 2, of_x],
            "Functional.layer_norm": [of_x, of_scale, of_shift],
        }.items()
    ]
    table = ma.compare(*dumps)
    assert [name[-1] for name in table["golden_tensor"].iloc[-3:]] == ["2", "1", "0"]
    assert table.query("verdict == 'suspect'")["tensor"].tolist() == ["Primitive.norm.LayerNorm.0.backward:output:1"]
