"""Whole networks: simulated ones with planted faults, the built-in example, and real framework dumps."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

import msacc_nb as ma
from benchmarks.diagnosis_more_networks import VARIED
from benchmarks.diagnosis_networks import FIRST_SET, build, forward, varied_faults, widened
from tests.support.runs import graph, suspects

KINDS = list(varied_faults(np.random.default_rng(0)))


def compared(net, dtype, faults, with_graph):
    rounded = partial(np.asarray, dtype=dtype)
    actual = forward(net, {key: widened(rounded(value)) for key, value in net.weights.items()}, rounded, faults)
    ops = graph(**{op.name: " ".join([op.type, *op.inputs]) for op in net.ops})
    return ma.compare(actual, forward(net, net.weights, widened, {}), graph=ops if with_graph else None)


@pytest.mark.parametrize("network", [*FIRST_SET, *VARIED])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
@pytest.mark.parametrize("with_graph", [True, False])
def test_a_healthy_run_has_no_suspect(network, dtype, with_graph):
    assert suspects(compared(build(network, 1), dtype, {}, with_graph)) == []


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("network", FIRST_SET[:2])
@pytest.mark.parametrize(("dtype", "with_graph"), [(np.float16, False), (ml_dtypes.bfloat16, True)])
def test_a_fault_is_named_alone_with_its_kind(kind, network, dtype, with_graph):
    net = build(network, 1)
    culprit = [op.name for op in net.ops if op.type in ("Conv2D", "MatMul")][3]
    found = ma.diagnose(compared(net, dtype, {culprit: varied_faults(np.random.default_rng(2))[kind]}, with_graph))
    assert found[["op", "kind"]].values.tolist() == [[culprit, kind]]
    assert any(map(str.isdigit, found["evidence"][0]))
    assert found["next_step"][0]


def test_one_per_cent_is_found_in_float16():
    assert suspects(compared(build(FIRST_SET[0], 0), np.float16, {"n14": lambda y: y * 1.01}, True)) == ["n14"]


@pytest.mark.parametrize("kind", ["scale", "tail", "saturation", "precision", "layout", "overflow"])
def test_a_second_fault_shows_through_the_first(kind):
    faults = {"n2": lambda y: np.round(y * 4) / 4, "n17": varied_faults(np.random.default_rng(2))[kind]}
    assert suspects(compared(build(FIRST_SET[0], 0), np.float16, faults, True)) == ["n2", "n17"]


@pytest.mark.parametrize(
    ("scenario", "kinds"),
    [
        ("healthy", []),
        ("fault", ["channel"]),
        ("overflow", ["overflow"]),
        ("int8-healthy", []),
        ("int8", ["saturation"]),
    ],
)
def test_the_examples(scenario, kinds, tmp_path):
    run = ma.example(scenario, folder=tmp_path)
    found = ma.diagnose(ma.compare(run.actual, run.golden, graph=run.graph, quant=run.quant))
    assert found[["op", "kind"]].values.tolist() == [[run.culprit, kind] for kind in kinds]


def test_mindspore_batch_norm_with_the_wrong_epsilon(samples):
    table = ma.compare(samples / "mindspore/bn_eps", samples / "mindspore/golden")
    found = ma.diagnose(table)
    assert found[["op", "step", "kind"]].values.tolist() == [
        ["Default/bn-BatchNorm2d/BatchNorm-op0", step, "scale"] for step in (0, 1)
    ]
    assert "epsilon is 0.1 here, 1e-05 in the golden" in found["evidence"][0]
    assert ma.first_diverging_step(table) == 0


@pytest.mark.parametrize("mode", ["tensor", "md5"])
def test_msprobe_layer_norm_with_the_wrong_epsilon(samples, mode):
    found = ma.diagnose(ma.compare(samples / f"msprobe/fp32_eps_{mode}", samples / f"msprobe/fp32_{mode}"))
    assert found["op"].tolist() == ["Functional.layer_norm.0.forward"]
    assert "0.1 here, 1e-05 in the golden" in found["evidence"][0]


@pytest.mark.parametrize("mode", ["tensor", "stats"])
def test_msprobe_bfloat16_training_is_healthy(samples, mode):
    ma.assert_healthy(samples / f"msprobe/bf16_{mode}", samples / f"msprobe/fp32_{mode}")


def test_statistics_of_a_sum_that_cancels_are_noise(samples):
    runs = samples / "ascend/statistics"
    assert suspects(ma.compare(runs / "dump_data0", runs / "dump_data1")) == ["Default/GeLU-op0"]


def test_a_mindspore_input_is_not_called_a_weight(samples):
    steps = samples / "mindspore/golden/rank_0/TinyNet/0"
    assert ma.diagnose(ma.compare(steps / "1", steps / "0"))["evidence"][0].startswith("the inputs differ")
