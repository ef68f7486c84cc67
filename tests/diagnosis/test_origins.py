"""Where error starts, and what only inherits it."""

import json

import ml_dtypes
import numpy as np
import pandas as pd
import pytest

import msacc_nb as ma
from tests.support.runs import dump_at, f32, graph, noisy, normal, suspects, verdicts, with_errors

CHAIN = graph(a="Conv2D", b="Conv2D a", c="Conv2D b", d="Conv2D c", e="Conv2D d")


@pytest.mark.parametrize("ops", [CHAIN, None])
@pytest.mark.parametrize("shape", [(3,), (20, 30)])
def test_garbage_that_reaches_no_consumer_ranks_below_a_real_suspect(ops, shape):
    golden = {name: normal(*shape, seed=seed) for seed, name in enumerate("abcde")}
    actual = golden | {"b": normal(*shape, seed=9) * 100, "d": golden["d"] * 1.1, "e": golden["e"] * 1.1}
    found = ma.diagnose(ma.compare(actual, golden, graph=ops))
    assert found["op"].tolist() == ["d", "b"]
    assert "does not reach the consumer, so the dump itself may be at fault" in found["evidence"][1]
    assert "consumer" not in found["evidence"][0]


@pytest.mark.parametrize("ops", [graph(x="Data", pow="Pow x", norm="RealDiv x pow"), None])
@pytest.mark.parametrize("repeats", [1, 300])
def test_an_overflow_is_blamed_and_not_the_zeros_after_it(ops, repeats):
    def run(x):
        with np.errstate(over="ignore"):
            return {"x": x, "pow": x * x, "norm": x / np.sqrt((x * x).mean())}

    x = np.tile(f32(300, -300, 100, -100), repeats)
    table = ma.compare(run(x.astype(np.float16)), run(x), graph=ops)
    assert verdicts(table) == {"x": "ok", "pow": "suspect", "norm": "affected"}
    assert table["kind"][1] == "overflow"
    assert "reaches 90000 there, which exceeds float16's limit of 65504" in table["evidence"][1]
    assert table["error_source"][2] == "pow:output:0"


@pytest.mark.parametrize("shape", [(3,), (64,), (20, 30)])
def test_two_branches_have_two_suspects(shape):
    ops = graph(a="Relu", b="Relu a", c="Relu b", d="Relu a", e="Relu d")
    table = with_errors({"a": 0.001, "b": 0.3, "c": 0.5, "d": 0.001, "e": 0.2}, ops, shape)
    shuffled = table.sample(frac=1, random_state=0)
    assert sorted(suspects(shuffled)) == ["b", "e"]
    assert verdicts(shuffled) == {"a": "ok", "b": "suspect", "c": "affected", "d": "ok", "e": "suspect"}


@pytest.mark.parametrize("ops", [graph(image="Data", mix="Conv2D image", act="Relu mix"), None])
@pytest.mark.parametrize("side", [2, 32, 200])
def test_reversed_channels_blame_the_input(ops, side):
    def run(image):
        mix = np.einsum("oc,nchw->nohw", normal(8, 3, seed=3), image)
        return {"image": image, "mix": mix, "act": np.maximum(mix, 0)}

    image = normal(1, 1, side, side) + 0.2 * normal(1, 3, side, side, seed=1)
    found = ma.diagnose(ma.compare(run(image[:, ::-1]), run(image), graph=ops))
    assert found[["op", "kind"]].values.tolist() == [["image", "layout"]]
    assert found["evidence"][0].startswith("the inputs differ: axis 1 is reversed")


def test_a_wrong_weight_is_blamed_and_not_its_op():
    x, w = normal(8, 16), normal(16, 16, seed=1)
    sides = [{"mm:input:0": x, "mm:input:1": w, "mm": x @ w} for w in (w.T, w)]
    table = ma.compare(*(dump_at(side, {"mm": "Conv2D"}) for side in sides))
    assert table["verdict"].tolist() == ["ok", "suspect", "affected"]
    assert table["evidence"][1].startswith("the weights differ")
    assert "checkpoint" in ma.diagnose(table)["next_step"][0]


@pytest.mark.parametrize(("earlier", "verdict"), [(0.1, "affected"), (0, "suspect")])
def test_an_input_with_no_known_producer_is_a_suspect_only_if_nothing_explains_it(earlier, verdict):
    table = with_errors({"a:input:0": 0, "a": earlier, "b:input:0": 0.15, "b": 0.15})
    assert verdicts(table)["b:input:0"] == verdict
    assert verdicts(table)["b"] == "affected"


def test_a_wrong_tail_is_not_found_again_as_the_last_item():
    def run(a):
        mixed = a @ normal(50, 50, seed=2) + a.mean(1, keepdims=True) * 20
        return {"a": a, "b": mixed, "c": np.tanh(mixed / 9)}

    golden = normal(2, 40, 50)
    actual = golden.copy()
    actual.flat[-40:] = 1
    assert suspects(ma.compare(run(actual), run(golden), graph=CHAIN)) == ["a"]


def test_a_module_is_not_blamed_for_an_op_inside_it():
    errors = {"block.fc:input:0": 0, "block.fc": 0.2, "block:input:0": 0, "block": 0.25}
    assert suspects(with_errors(errors)) == ["block.fc"]


def test_error_is_followed_across_an_op_with_no_golden():
    golden = {name: normal(20, 30, seed=seed) for seed, name in enumerate("abc")}
    actual = {"a": golden["a"] * 1.2, "b": golden["b"], "c": noisy(golden["c"], 0.25)}
    del golden["b"]
    table = ma.compare(actual, golden, graph=CHAIN)
    assert verdicts(table) == {"a": "suspect", "b": "unknown", "c": "affected"}
    assert table["upstream_error"][2] == pytest.approx(0.2)


def test_a_random_op_and_what_follows_it_are_expected_to_differ():
    ops = graph(a="Data", b="Dropout a", c="Relu b", d="Relu a")
    table = with_errors({"a": 0, "b": 0.8, "c": 0.8, "d": 0.3}, ops)
    assert verdicts(table) == {"a": "ok", "b": "unknown", "c": "unknown", "d": "suspect"}
    assert "random" in table["evidence"][1]


def test_a_dropout_that_is_off_passes_error_on():
    table = with_errors({"a": 0, "b": 0.3, "c": 0.3, "d": 0.3}, graph(a="Data", b="Relu a", c="Dropout b", d="Relu c"))
    assert verdicts(table) == {"a": "ok", "b": "suspect", "c": "affected", "d": "affected"}


def test_error_that_creeps_up_is_not_passed():
    table = with_errors({f"op{i}": 1e-3 * 2**i for i in range(10)})
    assert ma.diagnose(table)[["op", "kind"]].values.tolist() == [["op6", "drift"]]
    assert table["verdict"].iloc[-1] == "affected"
    assert "error builds up from 0.001 at op0 to 0.067 here, over 6 ops" in ma.finding(table)


def test_a_differing_attribute_is_named_with_its_default():
    x = normal(4, 16)
    sides = [({"x": x, "lrn": x * 0.9}, {"beta": 0.5}), ({"x": x, "lrn": x}, {})]
    dumps = [dump_at(run, {"lrn": "LRN"}).assign(op_attributes=["", json.dumps(given)]) for run, given in sides]
    assert "beta is 0.5 here, 0.75 in the golden" in ma.diagnose(ma.compare(*dumps))["evidence"][0]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_half_precision_run_saved_as_float32_is_healthy(dtype):
    golden = {f"op{i}": normal(30, 30, seed=i) for i in range(6)}
    actual = {name: values.astype(dtype).astype(np.float32) for name, values in golden.items()}
    assert set(ma.compare(actual, golden)["verdict"]) == {"ok"}


def test_int8_values_saved_dequantised_are_healthy():
    golden = {f"op{i}": normal(60, 60, seed=i) for i in range(6)}
    actual = {name: np.round(x / (step := np.abs(x).max() / 127)) * step for name, x in golden.items()}
    assert set(ma.compare(actual, golden)["verdict"]) == {"ok"}
    assert suspects(ma.compare(actual | {"op3": actual["op3"] * 1.2}, golden)) == ["op3"]


def test_a_table_of_cosines_alone_is_diagnosed():
    table = pd.DataFrame({"tensor": list("abcd"), "cosine": [1.0, 0.999999, 0.98, 0.97]})
    assert verdicts(ma.judge(table)) == {"a": "ok", "b": "ok", "c": "suspect", "d": "affected"}
