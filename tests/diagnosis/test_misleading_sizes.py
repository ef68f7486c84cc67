"""Faults that are small beside what their op may inherit, and healthy ops whose error is large."""

import ml_dtypes
import numpy as np
import pytest

import msacc_nb as ma
from tests.support.runs import graph, noisy, normal


def bfloat16(values):
    return np.asarray(values).astype(ml_dtypes.bfloat16)


def test_a_division_by_what_rounding_took_near_zero_is_not_passed_nor_called_a_wrong_kernel():
    golden = {"x": normal(48, 64), "spread": np.abs(normal(48, 1, seed=1)) + 1}
    golden["spread"][-1] = 0.02
    golden["op"] = golden["x"] / golden["spread"]
    actual = {name: bfloat16(golden[name]) for name in ("x", "spread")}
    actual["spread"][-1] = 0.001
    actual["op"] = bfloat16(actual["x"].astype(np.float32) / actual["spread"].astype(np.float32))
    table = ma.compare(actual, golden, graph=graph(x="Data", spread="Data", op="RealDiv x spread"))
    assert ma.diagnose(table)[["op", "kind"]].values.tolist() == [["op", "drift"]]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_sum_whose_true_value_is_zero_is_healthy(dtype):
    """The gradient of a key's bias: a softmax ignores what is added to all of its scores."""
    terms = normal(64, 384)
    terms -= terms.mean(0)
    golden = {"terms": terms, "sum": terms.sum(0), "copy": terms.sum(0)}
    total = terms.astype(dtype).astype(np.float32).sum(0).astype(dtype)
    actual = {"terms": terms.astype(dtype), "sum": total, "copy": total}
    ma.assert_healthy(actual, golden, graph=graph(terms="Data", sum="BiasAddGrad terms", copy="Identity sum"))


def test_a_suspect_names_the_op_before_it_that_has_no_golden(tmp_path):
    run = ma.example("int8", folder=tmp_path)
    assert f"{run.culprit} runs before it and has no golden" in ma.finding(ma.compare(run.actual, run.golden))


def test_a_grid_that_is_the_whole_error_counts_before_it_outgrows_the_input():
    golden = {"x": normal(1, 512), "op": normal(1, 1000, seed=1) + 12}
    actual = {"x": bfloat16(noisy(golden["x"], 0.006)), "op": bfloat16(np.round(golden["op"] / 0.42) * 0.42)}
    found = ma.diagnose(ma.compare(actual, golden, graph=graph(x="Data", op="MatMul x")))
    assert found[["op", "kind"]].values.tolist() == [["op", "precision"]]


@pytest.mark.parametrize(("way", "verdict"), [("backward", "ok"), ("forward", "suspect")])
def test_a_gradient_may_have_passed_a_gate_that_was_not_dumped(way, verdict):
    """Rounding flips a rectifier here and there, which lets a whole element of the gradient through."""
    first, second = f"linear.0.{way}:output:0", f"conv2d.0.{way}:input:0"
    golden = {first: normal(64, 256), second: normal(64, 256, seed=1)}
    actual = {name: noisy(values, 0.001).astype(np.float16) for name, values in golden.items()}
    actual[second].flat[::1000] = 0
    assert ma.compare(ma.read_dump(actual).assign(direction=way), golden)["verdict"].tolist() == ["ok", verdict]
