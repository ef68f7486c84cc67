"""Healthy runs whose error is large, and differences that cannot reach the result."""

import numpy as np
import pandas as pd
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

import msacc_nb as ma
from tests.support.runs import chain, dump_at, graph, noisy, normal, one, passes, suspects, verdicts


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


STEPS = {
    "sharp softmax": [("Mul", lambda x: x * 100), ("Softmax", softmax)],
    "cast": [("Mul", lambda x: x * 100), ("Cast", lambda x: x.astype(np.int32))],
    "mean of centred values": [("Sub", lambda x: x - x.mean(-1, keepdims=True)), ("ReduceMean", lambda x: x.mean(-1))],
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("with_graph", [True, False])
@pytest.mark.parametrize("rows", [8, 64, 2000])
def test_an_op_that_amplifies_rounding(name, with_graph, rows):
    def run(dtype):
        values = chain(2, dtype, shape=(rows, 128))
        for number, (_, function) in enumerate(STEPS[name], 2):
            result = function(values[f"op{number - 1}"].astype(np.float32))
            values[f"op{number}"] = result.astype(dtype) if result.dtype.kind == "f" else result
        return values

    (third, _), (fourth, _) = STEPS[name]
    ops = graph(op0="Data", op1="MatMul op0", op2=f"{third} op1", op3=f"{fourth} op2")
    ma.assert_healthy(run(np.float16), run(np.float32), graph=ops if with_graph else None)


@pytest.mark.parametrize("count", [1, 3])
def test_a_short_run_in_bfloat16_saved_as_float32(count):
    widened = {name: x.astype(np.float32) for name, x in chain(count, bfloat16).items()}
    ma.assert_healthy(widened, chain(count, np.float32))
    ma.assert_healthy(chain(count, np.float32), widened)


def test_the_logits_of_one_token_may_all_move_one_way():
    hidden, head = normal(1, 1, 64), normal(64, 5000, seed=1) * 0.05 + normal(64, 1, seed=2)
    off = noisy(hidden, 0.006).astype(bfloat16)
    table = ma.compare(
        {"norm": off, "head": (off.astype("f4") @ head).astype(bfloat16)}, {"norm": hidden, "head": hidden @ head}
    )
    assert abs(table["mean_error"][1]) > 0.8 * table["rmse"][1]
    assert passes(table)


def in_float8(x):
    return x.astype(float8_e4m3fn).astype(np.float32) * np.float32(1.001)


def test_precision_declares_arithmetic_that_the_dtypes_do_not_show():
    actual, golden = chain(5, bfloat16, {2: in_float8}), chain(5, np.float32)
    assert suspects(ma.compare(actual, golden)) == ["op2"]
    for precision in ("float8_e4m3fn", float8_e4m3fn, "int8", {"op[12]": "torch.float8_e4m3fn"}):
        ma.assert_healthy(actual, golden, precision=precision)
    assert suspects(ma.compare(actual, golden, precision={"op4": "int8"})) == ["op2"]
    broken = chain(5, bfloat16, {2: in_float8, 3: lambda y: y * 1.5})
    assert suspects(ma.compare(broken, golden, precision="float8_e4m3fn")) == ["op3"]


@pytest.mark.parametrize(
    ("precision", "words"), [("fast", "not 'fast'"), ("int64", "not 'int64'"), ({"z*": "int8"}, "fits no op")]
)
def test_a_precision_that_cannot_apply_is_refused(precision, words):
    with pytest.raises(ma.DumpError, match=words):
        ma.compare(chain(2), chain(2), precision=precision)


@pytest.mark.parametrize("truncates", [False, True])
def test_products_in_eleven_bits_need_no_declaration(truncates):
    def cut(x):
        return (x.view(np.uint32) + (0 if truncates else 0x1000) & 0xFFFFE000).view(np.float32)

    def run(cut):
        x, values = normal(64, 256), {}
        for number in range(12):
            x = values[f"op{number}"] = cut(x) @ cut(normal(256, 256, seed=number + 1) / 16)
        return values

    ma.assert_healthy(run(cut), run(np.positive))


MASK = np.array([[1] * 12, [0] * 5 + [1] * 7])


def padded_runs(filler, shape=(2, 12, 32)):
    golden = {f"op{i}": normal(2, 12, 32, seed=i) for i in range(3)}
    actual = {name: np.where(MASK[..., None], x, filler).astype(np.float16) for name, x in golden.items()}
    return [{name: x.reshape(shape) for name, x in side.items()} for side in (actual, golden)]


@pytest.mark.parametrize("filler", [0, 7, np.nan])
@pytest.mark.parametrize("shape", [(2, 12, 32), (24, 32), (2, 12, 4, 8)])
def test_padded_positions_do_not_count(filler, shape):
    actual, golden = padded_runs(filler, shape)
    whole = ma.compare(actual, golden)
    assert not passes(whole)
    for table in (
        ma.compare(actual, golden, mask=MASK),
        ma.compare(*({"attention_mask": MASK} | side for side in (actual, golden))).iloc[1:],
    ):
        assert passes(ma.judge(table))
        assert table["rel_l2_error"].tolist() == whole["rel_l2_error"].tolist()
        assert table["padded"].tolist() == [5 * 32] * 3


def test_a_fault_beside_padding_is_found_and_described():
    actual, golden = padded_runs(np.nan)
    actual["op1"] *= np.float16(1.25)
    assert ma.diagnose(ma.compare(actual, golden, mask=MASK))["evidence"][0].startswith("actual ≈ 1.25 × golden")
    actual["op1"][1, 5, 0] = np.nan
    assert "1 NaN that the golden lacks" in ma.diagnose(ma.compare(actual, golden, mask=MASK))["evidence"][0]


@pytest.mark.parametrize(
    ("mask", "words"),
    [(MASK[:, :5] + 0 * MASK[:, :5], "no tensor starts with"), (MASK * 2, "1 where"), ("x", "1 where")],
)
def test_a_mask_that_cannot_apply_is_refused(mask, words):
    with pytest.raises(ma.DumpError, match=words):
        ma.compare(*padded_runs(0), mask=mask)


@pytest.mark.parametrize("constant", [-1e4, -1e9, -np.inf, np.finfo(np.float32).min])
def test_a_mask_may_be_boolean_or_hold_any_constant(constant):
    seen = np.tri(20, dtype=bool)[None, None]
    additive = np.where(seen, 0, constant).astype(np.float32)
    assert one(seen, additive).verdict == one(additive, seen).verdict == "ok"
    assert one(np.where(seen, 0, -3e4).astype(np.float16), additive).verdict == "ok"
    assert one(~seen, additive).verdict == "unknown"
    wrong = one(np.tri(20, k=1, dtype=bool)[None, None], additive)
    assert wrong.verdict == "suspect"
    assert "the masks hide different positions: 19 of 400 differ" in wrong.evidence
    assert "quantised" not in wrong.evidence


def experts(dtype, *, order="score", with_indices=True, fault=np.positive):
    x = normal(256, 64).astype(dtype)
    scores = (x.astype("f4") @ normal(64, 16, seed=1) / 8).astype(dtype)
    chosen = np.argsort(-scores.astype("f4"), 1, "stable")[:, :2]
    chosen = np.sort(chosen) if order == "id" else chosen
    shares = softmax(np.take_along_axis(scores.astype("f4"), chosen, 1))
    mixed = np.einsum("tk,tc,tkcd->td", shares, x.astype("f4"), normal(16, 64, 64, seed=2)[chosen] / 8)
    picks = {"top:output:0": shares.astype(dtype), "top:output:1": chosen} if with_indices else {}
    return {"x": x, "router": scores, **picks, "experts": fault(mixed).astype(dtype)}


@pytest.mark.parametrize("options", [{}, {"order": "id"}, {"with_indices": False}])
def test_close_calls_send_a_few_tokens_to_other_experts(options):
    golden = experts(np.float32, with_indices=options.get("with_indices", True))
    table = ma.compare(experts(bfloat16, **options), golden)
    assert table["worst_token_error"].iloc[-1] > 0.3
    assert passes(table)
    assert "tokens get" in " ".join(table["evidence"])
    assert "a tie" not in " ".join(table["evidence"])
    assert suspects(ma.compare(experts(bfloat16, **options, fault=lambda y: y * 1.5), golden)) == ["experts"]


def test_another_order_hides_no_nan():
    actual = experts(bfloat16, order="id")
    actual["top:output:0"][5, 0] = np.nan
    assert "top" in suspects(ma.compare(actual, experts(np.float32)))


def test_a_wrong_token_is_not_put_down_to_routing():
    def spoil(y):
        y[7] = y[8]
        return y

    golden = experts(np.float32, with_indices=False)
    assert suspects(ma.compare(experts(bfloat16, with_indices=False, fault=spoil), golden)) == ["experts"]


def trained(dtype, rate=1e-3, steps=4):
    """Adam's first steps on least squares, with the weights and gradients of each."""
    weights, places = {f"fc{i}.weight": (normal(128, 128, seed=i) * 0.02).astype(dtype) for i in range(3)}, []
    for step in range(steps):
        x, target = normal(64, 128, seed=10 + step).astype(dtype), normal(64, 128, seed=20 + step).astype(dtype)
        y = (x.astype("f4") @ sum(w.astype("f4") for w in weights.values())).astype(dtype)
        gradient = (x.astype("f4").T @ (y.astype("f4") - target).astype(dtype).astype("f4")).astype(dtype)
        places.append(dump_at(weights | {"y": y} | {f"{name}.grad": gradient for name in weights}, step=step))
        weights = {
            name: (w.astype("f4") - rate * np.sign(gradient.astype("f4"))).astype(dtype) for name, w in weights.items()
        }
    return pd.concat(places)


def test_training_moves_weights_apart_and_is_healthy():
    table = ma.compare(trained(bfloat16, 5e-3), trained(np.float32, 5e-3))
    assert table.query("op == 'fc0.weight'")["rel_l2_error"].max() > 0.015
    assert passes(table)
    assert ma.first_diverging_step(table) is None


def test_a_wrong_optimiser_is_one_finding_and_no_matter_of_the_checkpoint():
    table = ma.compare(trained(bfloat16, 3e-3), trained(np.float32))
    assert set(ma.diagnose(table)["step"]) == {1}
    finding = ma.finding(table)
    assert "agreed in step 0" in finding
    assert "Check the optimiser" in finding
    assert not any(words in finding for words in ("checkpoint", "top class", "\n2. "))
    assert verdicts(table.query("step == 3"))["fc0.weight"] == "affected"


def test_one_noisy_token_among_those_with_other_experts_is_no_fault():
    actual, golden = (experts(dtype, with_indices=False) for dtype in (bfloat16, np.float32))
    actual["experts"][0] = noisy(golden["experts"][0], 0.04)
    assert passes(actual, golden)


@pytest.mark.parametrize(("slot", "verdict"), [(1, "unknown"), (0, "suspect")])
def test_attention_weights_beside_a_sound_result_are_no_drift(slot, verdict):
    golden = {"qk": normal(1, 16, 128) * 30} | ({"attend": normal(1, 16, 64, seed=1)} if slot else {})
    actual = {name: noisy(x, 0.005).astype(bfloat16) for name, x in golden.items()}
    weights = f"attend:output:{slot}"
    for side, shift in ((actual, 0.6), (golden, 0)):
        side[weights] = softmax(normal(1, 4, 16, 16, seed=2) + shift * normal(1, 4, 16, 16, seed=3))
    table = ma.compare(actual, golden, graph=graph(qk="Data", attend="Attention qk"))
    assert table.set_index("tensor")["verdict"][weights] == verdict


def test_a_lone_token_may_hold_anything_inside_another_expert():
    def run(scores, seed, size, dtype):
        scores = np.array([scores], dtype)
        inside = np.stack([normal(96, seed=seed) * size, normal(96)]).astype(dtype)
        return {"router": scores, "top": np.argsort(-scores.astype("f4"), 1, "stable")[:, :2], "inside": inside}

    actual, golden = run([1, 1.001, 3, 0], 1, 2.5, bfloat16), run([1, 1.001, 3, 0], 2, 1, np.float32)
    table = ma.compare(actual, golden, graph=graph(router="Data", top="TopK router", inside="Experts top"))
    assert table["typical_token_error"].iloc[-1] > 1.5
    assert passes(table)
