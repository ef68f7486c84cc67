"""Faults and amplified rounding as ONNX Runtime computes them."""

import numpy as np
import pytest

pytest.importorskip("onnxruntime")

from onnx import TensorProto

import msacc_nb as ma
from tests.support.onnx_models import model_of, node
from tests.support.runs import normal, passes, suspects


def recorded(folder, nodes, weights, dtype):
    inputs = {"x": normal(32, 64).astype(dtype)}
    weights = {"w": normal(64, 64, seed=1) / 8} | weights
    cast = {name: np.asarray(x).astype(dtype) if np.asarray(x).dtype.kind == "f" else x for name, x in weights.items()}
    last = node("Cast", "y", "out", "out", to=TensorProto.FLOAT)
    return ma.record_onnx(model_of([node("MatMul", "x w", "h", "fc"), *nodes, last], inputs, cast), inputs, folder)


GAMMA = normal(64, seed=2) * 0.1 + 1
FAULTS = {
    "weight": ([node("Mul", "h gamma", "y", "op")], {"gamma": GAMMA * 1.44}, None, {"gamma": GAMMA}, "gamma"),
    "exponent": ([node("Pow", "h n", "y", "op")], {"n": 3.0}, None, {"n": 2.0}, "n"),
    "dropout": ([node("Dropout", "h p on", "y", "op")], {"p": 0.1, "on": True}, None, {"p": 0.1, "on": False}, "on"),
    "operands": (
        [node("Exp", "x", "e", "exp"), node("Sigmoid", "h", "s", "gate"), node("Div", "e s", "y", "op")],
        {},
        [node("Exp", "x", "e", "exp"), node("Sigmoid", "h", "s", "gate"), node("Div", "s e", "y", "op")],
        {},
        "op",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_fault_is_named(name, dtype, tmp_path):
    nodes, weights, golden_nodes, golden_weights, cause = FAULTS[name]
    actual = recorded(tmp_path / "a", nodes, weights, dtype)
    table = ma.compare(actual, recorded(tmp_path / "g", golden_nodes or nodes, golden_weights, np.float32))
    assert suspects(table)
    assert set(suspects(table)) <= {cause, "op"}
    assert table.set_index("op")["verdict"]["op"] in ("suspect", "affected")


SCALED = node("Mul", "h hundred", "s", "scale")
HEALTHY = {
    "sharp softmax": [SCALED, node("Softmax", "s", "y", "op")],
    "cast": [SCALED, node("Cast", "s", "y", "op", to=TensorProto.INT32)],
    "mean of centred values": [
        node("ReduceMean", "h axes", "m", "mean"),
        node("Sub", "h m", "c", "centre"),
        node("ReduceMean", "c axes", "y", "op"),
    ],
}


@pytest.mark.parametrize("name", HEALTHY)
def test_amplified_rounding_passes(name, tmp_path):
    weights = {"axes": np.array([-1])} if "mean" in name else {"hundred": 100.0}
    table = ma.compare(*(recorded(tmp_path / dtype, HEALTHY[name], weights, dtype) for dtype in ("f2", "f4")))
    assert passes(table), ma.finding(table)
