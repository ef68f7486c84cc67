"""Behind a fault, a healthy op is cleared and a second faulty one is named."""

import numpy as np
import pytest

import msacc_nb as ma
from tests.support.runs import graph, normal, suspects, verdicts

GAIN = normal(48, seed=7) * 0.2 + 1
WEIGHTS = normal(48, 48, seed=8) / 7
OPS = {
    "Add": lambda a, b: a + b,
    "Mul": lambda a, b: a * b,
    "AddRelu": lambda a, b: np.maximum(a + b, 0),
    "Tanh": lambda a: np.tanh(a),
    "Softmax": lambda a: np.exp(a) / np.exp(a).sum(-1, keepdims=True),
    "LayerNorm": lambda a: (a - a.mean(-1, keepdims=True)) / a.std(-1, keepdims=True) * GAIN,
    "ReduceMean": lambda a: a.mean(-1),
}


def scrambled(y):
    return y.T.reshape(y.shape)


def compared(ops, faults, with_graph=True):
    """`ops` maps each name to its function and its inputs' names."""

    def run(dtype, faults):
        values = {}
        for name, (function, *inputs) in ops.items():
            with np.errstate(all="ignore"):
                result = function(*(values[x].astype(np.float32) for x in inputs))
            values[name] = np.ascontiguousarray(faults.get(name, np.positive)(result), dtype)
        return values

    edges = graph(**{name: " ".join(["Custom", *inputs]) for name, (_, *inputs) in ops.items()})
    return ma.compare(run(np.float16, faults), run(np.float32, {}), graph=edges if with_graph else None)


def behind_a_layout_fault(function):
    sources = {"b": (lambda: normal(64, 48, seed=1),), "a": (lambda: normal(64, 48, seed=2),)}
    return sources | {"op": (function, *"ab"[: function.__code__.co_argcount])}


@pytest.mark.parametrize("with_graph", [True, False])
@pytest.mark.parametrize("name", OPS)
def test_an_op_is_judged_on_its_own_error(name, with_graph):
    ops = behind_a_layout_fault(OPS[name])
    assert verdicts(compared(ops, {"a": scrambled}, with_graph))["op"] == "affected"
    found = ma.diagnose(compared(ops, {"a": scrambled, "op": lambda y: y * 1.1}, with_graph))
    assert found[["op", "kind"]].values.tolist() == [["a", "layout"], ["op", "scale"]]
    assert "recomputed from the actual inputs, actual ≈ 1." in found["evidence"][1]


def test_an_even_shift_shows_behind_weights():
    ops = behind_a_layout_fault(lambda a: a @ WEIGHTS)
    first = {"a": lambda y: np.round(y / 1.5) * 1.5}
    assert suspects(compared(ops, first)) == ["a"]
    found = ma.diagnose(compared(ops, first | {"op": lambda y: y + 0.3}))
    assert found[["op", "kind"]].values.tolist() == [["a", "precision"], ["op", "offset"]]


@pytest.mark.parametrize("with_graph", [True, False])
@pytest.mark.parametrize(
    ("middle", "last"),
    [
        (lambda x: x.cumsum(1), (lambda m: np.diff(m, prepend=np.float32(0)), "middle")),
        (lambda x: np.exp(x) + 1, (lambda x, m: x / m, "x", "middle")),
        (lambda x: np.abs(x).sum(keepdims=True) / 100, (lambda x, m: x / np.sqrt(m), "x", "middle")),
    ],
    ids=["undone", "related inputs", "one number"],
)
def test_a_formula_that_fits_by_accident_convicts_nobody(middle, last, with_graph):
    ops = {"x": (lambda: normal(64, 48),), "middle": (middle, "x"), "last": last}
    assert suspects(compared(ops, {"middle": lambda y: y * 1.2}, with_graph)) == ["middle"]


def test_a_formula_must_use_all_the_inputs_in_the_graph():
    ops = {"x": (lambda: normal(64, 48),), "sum": (lambda x: np.exp(x) + 1, "x")}
    ops["share"] = (lambda x, total: np.exp(x) / total, "x", "sum")
    assert "recomputed" not in "".join(compared(ops, {"sum": lambda y: y * 1.2})["evidence"])


def test_the_root_of_a_wrongly_negative_value_is_no_second_fault():
    ops = {"variance": (lambda: np.abs(normal(64, 48)) + 0.1,), "root": (np.sqrt, "variance")}
    assert verdicts(compared(ops, {"variance": lambda y: y - 0.3})) == {"variance": "suspect", "root": "affected"}
