"""Products, normalisations and joins behind a fault: cleared if healthy, named if not."""

import numpy as np
import pytest

import msacc_nb as ma
from tests.support.runs import graph, normal, suspects

WIDE = normal(384, 256, seed=9) / 20


def compared(ops, faults):
    """`ops` maps each name to its type, its function and its inputs' names."""

    def run(dtype, faults):
        values = {}
        for name, (_, function, *inputs) in ops.items():
            result = function(*(values[x].astype(np.float32) for x in inputs))
            values[name] = np.ascontiguousarray(faults.get(name, np.positive)(result), dtype)
        return values

    edges = graph(**{name: " ".join([op_type, *inputs]) for name, (op_type, _, *inputs) in ops.items()})
    return ma.compare(run(np.float16, faults), run(np.float32, {}), graph=edges)


def source(*shape, seed=1):
    return "Custom", lambda: normal(*shape, seed=seed)


def scrambled(y):
    return y[..., ::-1]


def coarse(y):
    return np.round(y / 0.9) * 0.9


def filled(y):
    return np.append(y.ravel()[:-60], [y.std()] * 60).reshape(y.shape)


def only_the_planted_are_named(ops, first, second):
    assert suspects(compared(ops, {"a": first})) == ["a"]
    found = ma.diagnose(compared(ops, {"a": first, "op": second}))
    assert found["op"].tolist() == ["a", "op"]
    return found.iloc[1]


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        (lambda y: y * 1.1, lambda y: y * 1.1, "scale"),
        (lambda y: y + 0.2 * normal(24, 384, seed=5), lambda y: y * 1.2, "scale"),
        (coarse, lambda y: y + 0.2, "offset"),
        (coarse, coarse, "precision"),
        (filled, filled, "tail"),
        (lambda y: y * 1.1, lambda y: np.clip(y, -2.4, 2.4), "saturation"),
        (
            lambda y: y + 0.9 * normal(24, 384, seed=5),
            lambda y: y * np.where(np.arange(256) // 4 == 4, -1, 1),
            "channel",
        ),
    ],
)
def test_a_product_shows_a_form_that_its_input_lacks(first, second, kind):
    ops = {"a": source(24, 384), "op": ("MatMul", lambda a: a @ WIDE, "a")}
    assert only_the_planted_are_named(ops, first, second)["kind"] == kind


def shifted_channels(y):
    return y + 0.15 * normal(384, seed=6) + 0.03 * normal(*y.shape, seed=5)


@pytest.mark.parametrize(("second", "kind"), [(lambda y: y * 1.1, "scale"), (lambda y: y + 0.1, "offset")])
def test_tokens_agree_on_a_line_even_where_inherited_error_scatters_the_channels(second, kind):
    ops = {"a": source(48, 384), "op": ("MatMul", lambda a: a @ WIDE + normal(256, seed=7), "a")}
    assert only_the_planted_are_named(ops, shifted_channels, second)["kind"] == kind


@pytest.mark.parametrize(("bias", "factor"), [(0, 0.7), (5 + normal(256, seed=4), 0.94)], ids=["no bias", "bias"])
def test_a_constant_that_the_weights_make_of_a_shrunken_input_is_no_fault(bias, factor):
    centre = normal(384, seed=3)
    weights = WIDE - 2 * centre[:, None] / 384
    ops = {"a": ("Custom", lambda: centre + 0.1 * normal(48, 384)), "op": ("MatMul", lambda a: a @ weights + bias, "a")}
    assert suspects(compared(ops, {"a": lambda y: y * factor})) == ["a"]


def test_a_mean_that_is_subtracted_is_not_mistaken_for_a_bias():
    ops = {"x": source(32, 64), "a": ("ReduceMean", lambda x: x.mean(0, keepdims=True), "x")}
    ops["op"] = ("Sub", np.subtract, "x", "a")
    only_the_planted_are_named(ops, scrambled, lambda y: y * 1.05)


@pytest.mark.parametrize("fault", [lambda y: y * 1.2, lambda y: y + 0.3, coarse, scrambled])
@pytest.mark.parametrize(
    ("shape", "groups", "axes"),
    [
        ((20, 48), (20, 48), 0),
        ((3, 20, 48), (3, 20, 48), (0, 1)),
        ((3000, 48), (3000, 48), 0),
        ((1, 16, 6, 6), (4, 144), 1),
    ],
    ids=["batch", "batch and time", "sampled", "groups"],
)
def test_a_normalisation_is_not_mistaken_for_a_fixed_gain(shape, groups, axes, fault):
    def normalised(a):
        a = a.reshape(groups)
        return ((a - a.mean(axes, keepdims=True)) / a.std(axes, keepdims=True)).reshape(shape)

    ops = {"a": source(*shape), "op": ("Custom", normalised, "a")}
    assert suspects(compared(ops, {"a": fault})) == ["a"]


def test_a_wrong_last_part_of_a_concatenation_is_no_tail():
    ops = {"b": source(1, 24, 8, 8, seed=2), "a": source(1, 8, 8, 8)}
    ops["op"] = ("Concat", lambda *parts: np.concatenate(parts, 1), "b", "a")
    assert suspects(compared(ops, {"a": lambda y: y * 1.2})) == ["a"]
    only_the_planted_are_named(ops, lambda y: y * 1.2, filled)


def very_noisy(y):
    return y + 0.6 * normal(*y.shape, seed=5)


@pytest.mark.parametrize(
    ("op_type", "function", "second", "words"),
    [
        ("MatMul", lambda x: np.maximum(x @ WIDE, 0), lambda y: y + 0.1, "where the golden stops at 0"),
        ("MatMul", lambda x: x @ WIDE, lambda y: y * np.where(np.arange(256) // 3 == 4, 2, 1), "indices 12 to 14 are"),
        ("Transpose", np.transpose, lambda y: y * 1.1, "it only moves its input's values"),
    ],
)
def test_what_no_wrong_input_can_cause_is_a_second_fault(op_type, function, second, words):
    ops = {"a": source(96, 384), "op": (op_type, function, "a")}
    assert words in only_the_planted_are_named(ops, very_noisy, second)["evidence"]
