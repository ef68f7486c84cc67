"""Broken runs that a name, a large value or a long run could hide."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16

import msacc_nb as ma
from tests.support.runs import chain, dump_at, graph, noisy, normal, one, passes, suspects, verdicts

TELLING = "background individual gamma switch load call dropout softmax div sum grad topk exp conv x input".split()  # noqa: SIM905
FAULTS = [np.positive, lambda y: noisy(y, 0.03), lambda y: noisy(y, 0.002), lambda y: y * 0, lambda y: y * 1.44]


def named(actual, golden, **options):
    table = ma.compare(actual, golden, **options)
    assert passes(table) == (not suspects(table))
    return suspects(table)


@settings(max_examples=40)
@given(
    st.lists(
        st.sampled_from(TELLING) | st.text("abcxyz_/", min_size=1, max_size=8), min_size=6, max_size=6, unique=True
    ),
    st.integers(0, 5),
    st.sampled_from(FAULTS),
    st.sampled_from([np.float16, bfloat16]),
)
def test_renaming_ops_changes_no_verdict(names, position, fault, dtype):
    plain, renamed = (
        ma.compare(chain(6, dtype, {position: fault}, given), chain(6, np.float32, names=given))
        for given in (None, names)
    )
    pd.testing.assert_frame_equal(renamed[["verdict", "kind", "score"]], plain[["verdict", "kind", "score"]])


@pytest.mark.parametrize("name", TELLING)
@pytest.mark.parametrize("fault", [FAULTS[1], FAULTS[3], lambda y: normal(*y.shape, seed=5)])
def test_no_name_excuses_a_fault(name, fault):
    names = ["a", "b", name, "c", "d"]
    assert named(chain(5, faults={2: fault}, names=names), chain(5, np.float32, names=names)) == [name]


def test_a_type_counts_by_its_whole_words():
    ops = graph(op0="Data", op1="BackgroundModel op0", op2="IndividualHead op1")
    for position in (1, 2):
        assert named(chain(3, faults={position: FAULTS[1]}), chain(3, np.float32), graph=ops) == [f"op{position}"]


def test_error_that_grows_by_half_at_every_op_is_drift():
    golden = chain(40, np.float32)
    actual = {
        name: noisy(x, min(3e-4 * 1.5**i, 1.5), i).astype(np.float16) for i, (name, x) in enumerate(golden.items())
    }
    table = ma.compare(actual, golden)
    assert ma.diagnose(table)["kind"].tolist() == ["drift"]
    assert table["verdict"].iloc[-1] == "affected"
    assert not passes(table)


@pytest.mark.parametrize(
    "spoil", [lambda best: best * 0 - 2**31, lambda best: np.where(np.arange(64) == 9, (best + 1) % 128, best)]
)
def test_a_wrong_argmax_after_a_healthy_chain(spoil):
    actual, golden = chain(4), chain(4, np.float32)
    for side in (actual, golden):
        side["best"] = side["op3"].argmax(1).astype(np.int32)
    assert named(actual, golden) == []
    assert named(actual | {"best": spoil(actual["best"].astype(np.int64)).astype(np.int32)}, golden) == ["best"]


def test_two_massive_channels_hide_nothing():
    golden = {f"op{i}": normal(128, 768, seed=i) * np.where(np.arange(768) < 2, 1000, 1).astype("f4") for i in range(6)}
    actual = {name: x.astype(bfloat16) for name, x in golden.items()}
    assert named(actual, golden) == []
    for name in ("op3", "op4", "op5"):
        actual[name][:, 2:] = normal(128, 766, seed=9)
    table = ma.compare(actual, golden)
    assert suspects(table) == ["op3"]
    assert table["rel_l2_error"][3] < 0.03 < 1 < table["channel_error"][3]
    assert verdicts(table)["op5"] == "affected"


@pytest.mark.parametrize(
    ("token", "words"), [(0, "token 100 (axis 1) is all zero"), (1.0, "token 100 (axis 1) is off")]
)
def test_one_token_among_thousands(token, words):
    golden = {
        f"op{i}": normal(1, 2048, 256, seed=i) * np.where(np.arange(256) == 7, 50, 1).astype("f4") for i in range(7)
    }
    actual = {
        name: noisy(x, min(0.002 * 1.5**i, 0.01), i).astype(bfloat16) for i, (name, x) in enumerate(golden.items())
    }
    assert named(actual, golden) == []
    actual["op5"][0, 100] = token * normal(256, seed=8)
    found = ma.diagnose(ma.compare(actual, golden))
    assert found[["op", "kind"]].values.tolist() == [["op5", "position"]]
    assert words in found["evidence"][0]


def test_one_channel_near_the_end_of_a_long_run():
    golden = {f"op{i}": normal(8, 1024, seed=i % 7) * np.float32(1 + i / 3000) for i in range(3000)}
    actual = {
        name: noisy(x, min(0.002 * 1.3 ** min(i, 9), 0.02), i).astype(bfloat16)
        for i, (name, x) in enumerate(golden.items())
    }
    actual["op2990"][:, 500] = 0
    found = ma.diagnose(ma.compare(actual, golden))
    assert found[["op", "kind"]].values.tolist() == [["op2990", "channel"]]


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_large_negative_values_are_no_mask(dtype):
    golden = (normal(64, 64) * 15000).astype(dtype)
    assert one(np.where(golden < -9000, golden * 1.019, golden).astype(dtype), golden).verdict == "suspect"


@pytest.mark.parametrize("golden", [normal(64, 64) * 1e9, np.append(normal(60), [-2e9, -3.3e9, -7e10]).astype("f4")])
def test_minus_infinity_for_real_values_is_no_mask(golden):
    row = one(np.where(golden < -1e9, -np.inf, golden).astype(np.float32), golden)
    assert (row.verdict, row.kind, row.masked) == ("suspect", "overflow", 0)


def dropped(x, seed):
    return x * (normal(*x.shape, seed=seed) > -1.28) / np.float32(0.9)


@pytest.mark.parametrize(
    ("mine", "theirs", "verdict"),
    [
        (lambda x: dropped(x, 1), np.positive, "suspect"),
        (np.positive, lambda x: dropped(x, 2), "suspect"),
        (lambda x: x * 0, lambda x: dropped(x, 2), "suspect"),
        (lambda x: dropped(x, 1), lambda x: dropped(x, 2), "unknown"),
    ],
)
def test_a_dropout_is_excused_only_if_both_runs_draw(mine, theirs, verdict):
    x = normal(32, 64)
    table = ma.compare(*(dump_at({"x": x, "drop": f(x)}, {"drop": "Dropout"}) for f in (mine, theirs)))
    assert verdicts(table)["drop"] == verdict
    assert not passes(table)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("op_type", "right", "wrong"),
    [("Pow", lambda a, b: a * a, lambda a, b: a**3), ("Div", np.divide, lambda a, b: a / b[::-1])],
)
@pytest.mark.parametrize("shape", [(32, 64), (600, 500)])
def test_an_op_that_may_amplify_is_not_excused_for_it(op_type, right, wrong, dtype, shape):
    def run(function, dtype):
        x, y = (normal(*shape, seed=seed).astype(dtype) for seed in (0, 1))
        a, b = ((side.astype("f4") - side.astype("f4")[::-1] * np.float32(0.5)).astype(dtype) for side in (x, y))
        with np.errstate(all="ignore"):
            result = np.clip(function(a.astype("f4"), b.astype("f4")), -6e4, 6e4)
        return {"x": x, "y": y, "a": a, "b": b, "op": np.nan_to_num(result).astype(dtype)}

    ops = graph(x="Data", y="Data", a="Sub x", b="Sub y", op=f"{op_type} a" + " b" * (op_type == "Div"))
    assert named(run(wrong, dtype), run(right, np.float32), graph=ops) == ["op"]


@pytest.mark.parametrize("op_type", ["AddRmsNorm", "QuantBatchMatmul"])
def test_a_fused_op_is_not_allowed_what_its_lesser_part_could_do(op_type):
    golden = {"x": normal(64, 128) * 30, "op": normal(64, 128, seed=1)}
    actual = {"x": noisy(golden["x"], 0.001).astype(np.float16), "op": noisy(golden["op"], 0.05).astype(np.float16)}
    assert named(actual, golden, graph=graph(x="Data", op=f"{op_type} x")) == ["op"]


@pytest.mark.parametrize("ops", [graph(x="Data", mean="ReduceMean x", y="Custom x mean"), None])
def test_a_sum_whose_true_value_is_zero_excuses_nothing_after_it(ops):
    x = normal(64, 128)
    x -= x.mean(1, keepdims=True)
    golden = {"x": x, "mean": x.mean(1, keepdims=True), "y": normal(64, 128, seed=1)}
    actual = {name: values.astype(np.float16) for name, values in golden.items()}
    actual["mean"] = actual["x"].astype(np.float32).mean(1, keepdims=True).astype(np.float16)
    assert named(actual, golden, graph=ops) == []
    assert named(actual | {"y": noisy(golden["y"], 0.02).astype(np.float16)}, golden, graph=ops) == ["y"]


def test_declared_int8_does_not_excuse_a_result_that_is_lost():
    rng = np.random.default_rng(0)
    golden = rng.normal(size=(32, 64)).astype("f4")
    sizes = [0.02, 0.05, 0.12, 0.3, 0.6, 1.0]  # each op makes its input's error two or three times worse
    actual = {f"op{n}": golden + size * rng.normal(size=golden.shape).astype("f4") for n, size in enumerate(sizes)}
    table = ma.compare(actual, dict.fromkeys(actual, golden), precision="int8")
    assert ma.diagnose(table)[["op", "kind"]].values.tolist() == [["op5", "drift"]]
