"""Pairing by values: every pair is checked against how the two dumps were made."""

import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import msacc_nb as ma
from tests.support.runs import passes
from tests.support.stacks import as_parts, fused, goldens, other_name, renamed, stack

GOLDEN, HALF = stack(), stack(dtype="bfloat16")
NAMINGS = {
    "words": other_name,
    "from one": lambda name: ".".join(str(int(part) + 1) if part.isdigit() else part for part in name.split(".")),
    "counted": lambda name: f"node_{3 * list(GOLDEN).index(name) + 7}",
    "hashed": lambda name: "".join(chr(97 + int(digit)) for digit in str(zlib.crc32(name.encode()))),
}
NOISE = np.random.default_rng(5)
FAULTS = {
    "noise": lambda run, name: NOISE.normal(size=run[name].shape),
    "zeros": lambda run, name: run[name] * 0,
    "nan": lambda run, name: run[name] * np.nan,
    "scale": lambda run, name: run[name] * 3,
    "the layer before": lambda run, name: run[name.replace("3", "2")],
    "the layer after": lambda run, name: run[name.replace("3", "4")],
}


def suspects(table):
    return table["op"][table["verdict"] == "suspect"].tolist()


@pytest.mark.parametrize("naming", NAMINGS)
@pytest.mark.parametrize("branch", [0.3, 0.04])
def test_other_names_pair_one_to_one(naming, branch):
    name = NAMINGS[naming]
    table = ma.compare(renamed(stack(dtype="bfloat16", branch=branch), name), stack(branch=branch))
    assert goldens(table) == {name(key): key for key in GOLDEN}
    assert passes(table)
    assert table["reason"].iloc[3].startswith("paired by its values")


@pytest.mark.parametrize("naming", NAMINGS)
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("culprit", ["layers.3.down", "layers.3"])
def test_a_broken_tensor_keeps_its_own_golden(naming, fault, culprit):
    name, run = NAMINGS[naming], HALF | {culprit: FAULTS[fault](HALF, culprit).astype(HALF[culprit].dtype)}
    table = ma.compare(renamed(run, name), GOLDEN)
    assert goldens(table) == {name(key): key for key in GOLDEN}
    assert suspects(table)[:1] == [name(culprit)]


@pytest.mark.parametrize("naming", NAMINGS)
def test_everything_after_a_fault_may_be_unrelated(naming):
    name, other = NAMINGS[naming], stack(seed=1)
    run = {key: (HALF if number < 9 else other)[key] for number, key in enumerate(GOLDEN)}
    assert goldens(ma.pair(renamed(run, name), GOLDEN, by_value=True)) == {name(key): key for key in GOLDEN}


def test_a_stream_that_lags_by_a_layer_throughout_is_a_fault():
    golden = stack(branch=0.5)
    lagging = {
        f"layers.{layer}": 0.6 * golden[f"layers.{layer - 1}"] + 0.4 * golden[f"layers.{layer}"]
        for layer in range(1, 6)
    }
    assert goldens(ma.compare(renamed(golden | lagging), golden)) == {other_name(key): key for key in golden}


def test_nan_from_the_second_tensor_on():
    run = {name: value if name == "embed" else value * np.nan for name, value in GOLDEN.items()}
    assert suspects(ma.compare(renamed(run), GOLDEN)) == ["block/0/ln"]


def test_two_tensors_that_changed_places_in_one_layer_are_faults():
    run = HALF | {"layers.2.gate": HALF["layers.2.up"], "layers.2.up": HALF["layers.2.gate"]}
    table = ma.compare(renamed(run), GOLDEN)
    assert goldens(table) == {other_name(key): key for key in GOLDEN}
    assert "block/2/w1" in suspects(table)


def test_a_tensor_of_the_wrong_shape_is_an_error_and_one_that_is_absent_is_missing():
    run = HALF | {"layers.1.act": HALF["layers.1.act"][..., :40]}
    del run["layers.4.norm"]
    table = ma.compare(renamed(run), GOLDEN).set_index("op")
    assert table["status"][table["status"] != "compared"].to_dict() == {
        "block/1/glu": "error",
        "layers.4.norm": "missing",
    }


def test_a_run_that_stopped_early_fails():
    table = ma.compare(renamed(dict(list(HALF.items())[:20])), GOLDEN)
    assert (table["status"] == "missing").sum() == len(GOLDEN) - 20
    assert not passes(table)


@pytest.mark.parametrize("short_step", [1, 2])
def test_one_step_that_stopped_early_fails(short_step, tmp_path):
    for step in range(3):
        run = renamed(dict(list(HALF.items())[: 20 if step == short_step else None]))
        for side, arrays in (("actual", run), ("golden", GOLDEN)):
            (folder := tmp_path / side / f"step{step}").mkdir(parents=True)
            for name, values in arrays.items():
                np.save(folder / f"{name.replace('/', '.')}.npy", values.astype(np.float32))
    table = ma.compare(tmp_path / "actual", tmp_path / "golden")
    missing = table[table["status"] == "missing"]
    assert set(missing["step"]) == {short_step}
    assert {name for name in list(GOLDEN)[20:] if name.startswith("layers")} <= set(missing["op"])
    assert not passes(table)


def test_a_few_equal_values_are_no_pattern():
    x, y = np.random.default_rng(0).normal(size=(2, 4, 16))
    table = ma.compare(GOLDEN | {"conv1": x, "fc1": y}, GOLDEN | {"conv10": x, "fc2": y})
    assert table["status"].value_counts().to_dict() == {"compared": len(GOLDEN), "unmatched": 2, "missing": 2}
    with pytest.raises(ma.DumpError, match="Their values show no pairs either"):
        ma.compare(renamed(stack(seed=1)), GOLDEN)


@pytest.mark.parametrize("is_port", [False, True])
@pytest.mark.parametrize(
    "fault",
    [
        lambda run: run["layers.5.down"] + run["layers.4"],
        lambda run: run["final"] + run["layers.5"],
        lambda run: run["final"] * run["layers.5"],
        lambda run: run["layers.5"],
        lambda run: np.concatenate([run["final"][..., ::2], run["final"][..., 1::2]], -1),
    ],
)
def test_a_lone_fault_that_equals_some_view_of_the_golden_is_not_paired_away(fault, is_port):
    golden = GOLDEN | {"final": stack(seed=4)["embed"]}
    spare = {f"spare{number}": np.arange(5.0 + number) for number in range(3)}
    actual = (fused(GOLDEN) if is_port else GOLDEN) | {"probe": np.ones((3, 3)), "final": fault(golden)}
    table = ma.compare(actual, spare | golden)
    assert goldens(table)["final"] == "final"
    assert suspects(table) == ["final"]


SHAPES = st.lists(st.sampled_from([0, 1, 2, 3, 4, 6]), max_size=5).map(tuple)
TENSORS = st.dictionaries(
    st.sampled_from(
        [f"{op}{n}:{io}" for op in ("a.", "m.a.") for n in range(3) for io in ("input:0", "output:0", "output:1")]
    ),
    st.tuples(SHAPES | st.sampled_from([(2, 3, 4), (6, 4), (3, 2, 4)]), st.sampled_from("ffffei?F"), st.integers(0, 2)),
    min_size=1,
)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(st.lists(TENSORS, min_size=1, max_size=2), TENSORS, st.sampled_from(["step", "rank"]))
def test_any_two_dumps_give_one_row_for_each_tensor(parts, golden, column):
    def filled(tensors):
        return {
            name: (np.random.default_rng(seed).normal(size=shape) * 9).astype(dtype)
            for name, (shape, dtype, seed) in tensors.items()
        }

    shared = {"same": np.ones(3)}
    actual = as_parts([shared | filled(part) for part in parts], column)
    table = ma.pair(actual, shared | filled(golden), by_value=True)
    assert (table["status"] != "missing").sum() == len(actual)
    for row in table[table["status"] == "compared"].to_dict("records"):
        first, second = ma.load_pair(row)
        assert first.shape == second.shape


def test_pair_reads_no_values_unless_asked(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("msacc_nb.containers.memory.recall", pytest.fail)
        with pytest.raises(ma.DumpError, match="by_value=True"):
            ma.pair(renamed(HALF), GOLDEN)
        assert (ma.pair(HALF, GOLDEN, by_value=True)["status"] == "compared").all()
    assert (ma.compare(fused(HALF), GOLDEN, by_value=False)["status"] == "unmatched").sum() == 6


def test_given_pairs_win():
    table = ma.compare(renamed(HALF), GOLDEN, mapping={"block/2/w2": "layers.3.down", "block/0/ln": ""})
    assert (goldens(table)["block/2/w2"], goldens(table)["block/0/ln"]) == ("layers.3.down", "")
    table = ma.compare(fused(HALF), GOLDEN, rename={"layers.1.norm": "layers.2.norm"})
    assert goldens(table)["layers.1.norm"] == "layers.2.norm"
    assert goldens(table)["layers.1.both"] == "layers.1.gate | layers.1.up"


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    groups=st.sampled_from([1, 2, 5, 80]),
    golden_groups=st.sampled_from([0, 0, 1]),
    axes=st.sampled_from(["same", "flat", "time first"]),
    is_reversed=st.booleans(),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 4), st.integers(2, 5)),
    seed=st.integers(0, 99),
)
def test_fused_and_reordered_tensors_equal_their_views(groups, golden_groups, axes, is_reversed, shape, seed):
    run = stack(layers=shape[0], batch=shape[1], tokens=shape[2], seed=seed)
    turn = {"same": np.asarray, "flat": np.concatenate, "time first": lambda x: x.swapaxes(0, 1)}[axes]
    port = {other_name(name): turn(value) for name, value in fused(run, groups).items()}
    sides = [port, fused(run) if golden_groups else run]
    table = ma.compare(*sides[:: -1 if is_reversed else 1])
    assert table["status"].unique().tolist() == ["compared"]
    assert table["max_abs_error"].max() == 0


def test_a_fault_in_one_part_of_a_fused_tensor():
    run = fused(HALF | {"layers.4.up": HALF["layers.4.up"][..., ::-1]}, groups=5)
    table = ma.compare(run, GOLDEN)
    assert suspects(table)[0] == "layers.4.both"
    row = table.set_index("op").loc["layers.4.both"]
    assert "interleaved in 5 groups" in row["reason"]
    np.testing.assert_array_equal(ma.load_pair(row)[1], fused(GOLDEN, 5)["layers.4.both"])


def test_a_tensor_with_no_counterpart_is_not_paired_with_its_like_because_later_layers_are_wrong():
    other, run, golden = stack(seed=1), {}, {}
    for number, (name, value) in enumerate(GOLDEN.items()):
        golden[name], run[name] = value, value if number < 12 else value + other[name]
        if name.endswith("norm"):
            golden[f"{name}.kept"] = like = value[..., ::-1]
            run[f"{name}.inner"] = like + 0.5 * NOISE.normal(size=like.shape)
    actual = renamed(fused(run))
    table = ma.compare(actual, golden)
    assert set(table["status"][table["op"].str.endswith("inner")]) == {"unmatched"}


def test_tensors_cut_short_in_every_layer_are_no_parts_of_a_fused_golden():
    run = {name: value[..., :40] if name.endswith("act") else value for name, value in HALF.items()}
    assert (ma.compare(run, GOLDEN)["status"] == "error").sum() == 6


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize("culprit", [None, 0, 1, 4])
def test_branch_and_residual_apart(is_reversed, culprit):
    summed, apart, before = {"embed": GOLDEN["embed"]}, {"embed": GOLDEN["embed"]}, GOLDEN["embed"]
    for layer in range(6):
        name = f"layers.{layer}"
        apart |= {f"{name}:output:0": GOLDEN[f"{name}.down"], f"{name}:output:1": before}
        summed[name] = before = GOLDEN[name]
    actual, golden = (summed, apart) if is_reversed else (apart, summed)
    if culprit is not None:
        key = f"layers.{culprit}" + ":output:0" * (not is_reversed)
        actual[key] = actual[key] * 1.5
    table = ma.compare(actual, golden)
    assert set(table["op"][table["rel_l2_error"] > 1e-5]) == ({f"layers.{culprit}"} if culprit is not None else set())
    assert passes(table) == (culprit is None)
    assert set(table["status"]) == {"compared"}


def test_one_more_call_in_the_middle():
    values = list(HALF.values())
    values.insert(11, np.random.default_rng(3).normal(size=values[10].shape))
    actual = {f"call{number}": value for number, value in enumerate(values)}
    table = ma.compare(actual, {f"call{number}": value for number, value in enumerate(GOLDEN.values())})
    due = {f"call{number}": f"call{number - (number > 11)}" * (number != 11) for number in range(len(values))}
    assert goldens(table) == due
    assert passes(table)


def test_images_with_channels_last():
    rng = np.random.default_rng(0)
    golden = {f"stage{n}.conv": rng.normal(size=(2, 4 << n, 16 >> n, 16 >> n)) for n in range(4)}
    actual = {name.replace("stage", "s"): value.transpose(0, 2, 3, 1) for name, value in golden.items()}
    table = ma.compare(actual, golden)
    assert table["max_abs_error"].tolist() == [0] * 4


def test_chosen_ops_pair_as_in_the_whole_run():
    table = ma.compare(renamed(fused(HALF)), GOLDEN, op="block/3/*")
    assert goldens(table) == {
        "block/3/ln": "layers.3.norm",
        "block/3/both": "layers.3.gate | layers.3.up",
        "block/3/glu": "layers.3.act",
        "block/3/w2": "layers.3.down",
    }


WEIGHTS = {
    f"layers.{layer}.{part}.weight": NOISE.normal(size=(rows, 32)).astype("float32")
    for layer in range(4)
    for part, rows in (("q", 32), ("k", 16), ("v", 16), ("o", 32))
}


class TestCheckpoints:
    def converted(self, source=lambda layer: layer):
        found = {}
        for layer in range(4):
            q, k, v, o = (WEIGHTS[f"layers.{source(layer)}.{part}.weight"] for part in "qkvo")
            found |= {f"h.{layer}.qkv.weight": np.concatenate([q, k, v]), f"h.{layer}.proj.weight": o}
        return found

    def test_renamed_and_fused(self):
        table = ma.compare(self.converted(), WEIGHTS)
        assert goldens(table)["h.2.qkv.weight"] == "layers.2.q.weight | layers.2.k.weight | layers.2.v.weight"
        assert passes(table)

    def test_layers_out_of_step_are_faults(self):
        table = ma.compare(self.converted(lambda layer: min(layer + 1, 3)), WEIGHTS)
        assert goldens(table)["h.0.proj.weight"] == "layers.0.o.weight"
        assert len(suspects(table)) == 6

    def test_a_swap_in_every_layer_is_no_new_pairing(self):
        swap = str.maketrans("kv", "vk")
        actual = {name: WEIGHTS[name.translate(swap)] for name in WEIGHTS}
        extra = {f"extra.{n}.bias": np.arange(8.0) for n in range(3)}
        table = ma.compare(actual | extra, WEIGHTS | {f"other.{n}.bias": np.ones(3) for n in range(3)})
        assert all(goldens(table)[name] == name for name in WEIGHTS)
        assert {name for name in WEIGHTS if name[9] in "kv"} <= set(suspects(table))
