"""The evidence names the form in the user's terms, says nothing that is not so, and tells each cause once."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16

import msacc_nb as ma
from tests.support.runs import chain, dump_at, graph, noisy, normal, one, passes, suspects

GOLDEN = normal(2, 24, 128)
NOISE = normal(2, 24, 128, seed=1)
POSITION = np.arange(24, dtype=np.float32)[:, None]


@pytest.mark.parametrize(
    ("actual", "kind", "words"),
    [
        (GOLDEN + 0.3 * NOISE * (POSITION >= 8), "position", "tokens 0 to 7 are right, and error starts at token 8"),
        (GOLDEN + 0.02 * NOISE * POSITION, "position", "grows with position, as a RoPE fault does"),
        (GOLDEN + NOISE * np.isin(POSITION, (3, 17)), "position", "tokens 3, 17 (axis 1) are off by"),
        (GOLDEN + 0.1 * NOISE[0, 0], "offset", "one vector is added to every token"),
        (
            GOLDEN.reshape(2, 24, 8, 16)[:, :, [0, 1, 5, 3, 4, 2, 6, 7]],
            "layout",
            "heads 2 and 5 hold each other's values",
        ),
        (GOLDEN.reshape(2, 24, 8, 16).swapaxes(1, 2), "layout", "the order is FRACTAL_NZ's"),
    ],
)
def test_forms(actual, kind, words):
    row = one(actual.reshape(GOLDEN.shape).astype(bfloat16), GOLDEN)
    assert row.kind == kind
    assert words in row.evidence


def test_a_massive_first_token_is_not_called_right():
    golden = GOLDEN * np.where(POSITION == 0, 1000, 1)
    assert "is right" not in one((golden + 0.3 * NOISE).astype(bfloat16), golden).evidence


@pytest.mark.parametrize(("terms", "suggests"), [(4096, True), (64, False)])
def test_a_long_product_with_formless_error_suggests_its_accumulator(terms, suggests):
    golden = {"x": normal(16, terms), "y": normal(16, 32, seed=1)}
    actual = {"x": golden["x"].astype(np.float16), "y": noisy(golden["y"], 0.005).astype(np.float16)}
    found = ma.diagnose(ma.compare(actual, golden, graph=graph(x="Data", y="MatMul x")))
    assert ("accumulator" in found["evidence"][0]) == suggests


def test_nothing_is_said_that_is_not_so():
    against_zeros = ma.finding(ma.compare({"y": GOLDEN}, {"y": GOLDEN * 0}))
    assert "the golden is all zero" in against_zeros
    assert "e+12" not in against_zeros
    assert "bias" not in ma.finding(ma.compare({"y": GOLDEN + 0.5}, {"y": GOLDEN}))
    assert "top class" not in ma.finding(
        ma.compare(chain(4, faults={1: lambda y: noisy(y, 0.3)}), chain(4, np.float32))
    )
    undone = chain(4, faults={1: lambda y: y * 2, 2: lambda y: y / 2})
    assert "dump itself" not in ma.finding(ma.compare(undone, chain(4, np.float32)))


def test_one_fault_in_every_layer_and_step_is_one_finding():
    golden = {f"layers.{layer}.{part}": normal(8, 32, seed=layer) for layer in range(30) for part in ("norm", "act")}
    actual = {name: x * np.float32(1.2 if name.endswith("act") else 1) for name, x in golden.items()}
    ops = graph(**{name: "Norm" if name.endswith("norm") else f"Act {name[:-3]}norm" for name in golden})
    table = ma.compare(pd.concat([dump_at(actual, step=step) for step in range(3)]), golden, graph=ops)
    assert len(ma.diagnose(table)) == (table["verdict"] == "suspect").sum() == 90
    finding = ma.finding(table)
    assert "The same fault is in 30 layers" in finding
    assert "and 3 steps" in finding
    assert "\n2. " not in finding


def generated(dtype, margin, close_step):
    """Greedy decoding in which one step's two best tokens lie `margin` apart, and the narrow run prefers the other."""
    embedding, head, token, steps = normal(50, 32), normal(32, 50, seed=1), 3, []
    for step in range(6):
        hidden = embedding[[token]].astype(dtype)
        logits = hidden.astype("f4") @ head
        if step == close_step:
            logits[0, [11, 12]] = (20 + margin, 20) if dtype == np.float32 else (20, 20.016)
        tensors = {"ids": np.array([token]), "embed": hidden, "head": logits.astype(dtype)}
        steps.append(dump_at(tensors, step=step))
        token = int(logits.argmax())
    return pd.concat(steps)


@pytest.mark.parametrize("step", [0, 2])
def test_after_another_token_nothing_is_blamed(step):
    table = ma.compare(generated(np.float16, 0.004, step), generated(np.float32, 0.004, step))
    assert suspects(table) == []
    told = f"in step {step}, generation picks token 12 where the golden picks token 11, by a margin of 0.004"
    assert told in ma.finding(table)
    assert set(table.query(f"step == {step + 1}")["verdict"]) == {"unknown"}
    assert passes(table)


@pytest.mark.parametrize("step", [0, 2])
@pytest.mark.parametrize("margin", [0.08, 3])
def test_another_token_that_was_no_close_call_fails(step, margin):
    table = ma.compare(generated(np.float16, margin, step), generated(np.float32, margin, step))
    assert not passes(table)
    assert suspects(table) == (["head"] if margin > 1 else [])
    assert "no close call" in ma.finding(table)


def test_a_fault_before_a_first_close_call_fails():
    actual, golden = (generated(dtype, 0.004, 0) for dtype in (np.float16, np.float32))
    spoilt = dump_at({"ids": np.array([3]), "embed": (normal(50, 32)[[3]] * 1.1).astype(np.float16)}, step=0)
    table = ma.compare(pd.concat([spoilt, actual.query("step > 0 or op == 'head'")]), golden)
    assert suspects(table) == ["embed"]
    assert not passes(table)


def test_another_token_is_seen_in_bare_outputs_without_the_ids():
    def calls(dtype):
        rows = generated(dtype, 0.004, 0).query("op != 'ids'")
        return {f"{row['op']}#{row['step']}".removesuffix("#0"): ma.load_tensor(row) for _, row in rows.iterrows()}

    table = ma.compare(calls(np.float16), calls(np.float32))
    assert "in step 0, generation picks token 12" in ma.finding(table)
    assert passes(table)


def test_other_tokens_that_no_scores_explain_are_other_inputs():
    actual, golden = generated(np.float16, 0, None), generated(np.float32, 0, None)
    other = dump_at({"ids": np.array([49])}, step=3)
    table = ma.compare(pd.concat([actual.query("step != 3 or op != 'ids'"), other]), golden)
    assert ma.diagnose(table)[["op", "step"]].values.tolist() == [["ids", 3]]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(2, 9), st.integers(2, 20), st.integers(16, 40), st.sampled_from([64, 1 << 19]))
def test_error_by_token_and_channel_agrees_with_its_definition(small_blocks, batch, tokens, width, block):
    small_blocks(block)
    golden = normal(batch, tokens, width) * (1 + np.arange(tokens, dtype=np.float32))[:, None] ** 0.3
    actual = golden + 0.1 * normal(batch, tokens, width, seed=1)

    def relative(axis):
        others = tuple({0, 1, 2} - {axis})
        errors, sizes = (np.square(x, dtype=float).sum(others) for x in (actual - golden, golden))
        least = np.sort(sizes[:: len(sizes) // 31 + 1])[len(sizes[:: len(sizes) // 31 + 1]) // 2]
        return np.sqrt(errors / np.maximum(sizes, least / (16 if golden.size / len(sizes) >= 16 else 1)))

    row = one(actual, golden)
    assert row.worst_channel_error == pytest.approx(relative(2).max(), 1e-5)
    assert row.worst_token_error == pytest.approx(max(relative(0).max(), relative(1).max()), 1e-5)
    assert row.token_error == pytest.approx(max(np.sqrt(np.mean(relative(axis) ** 2)) for axis in (0, 1)), 1e-5)
