"""Dumps with no types and no edges, where only the order and the values tell what feeds an op."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from safetensors.numpy import save_file

import msacc_nb as ma
from tests.support.runs import noisy, normal, passes, suspects

SHAPE, WIDE = (1, 24, 64), (1, 24, 256)


class Run:
    """Rows with values of their own and formless error, or sums of earlier rows."""

    def __init__(self, *errors):
        self.actual, self.golden = {}, {}
        for number, error in enumerate(errors):
            self.add(f"op{number}", error)

    def add(self, name, error, shape=SHAPE, size=1):
        seed = len(self.golden)
        self.golden[name] = normal(*shape, seed=seed) * np.float32(size)
        self.actual[name] = noisy(self.golden[name], error, seed)
        return self

    def add_sum(self, name, own_error=0, **weights):
        for side in (self.actual, self.golden):
            side[name] = sum(side[term] * np.float32(weight) for term, weight in weights.items())
        self.actual[name] = noisy(self.actual[name], own_error, 99)
        return self

    def compared(self, dtype=np.float16):
        return ma.compare({name: x.astype(dtype) for name, x in self.actual.items()}, self.golden)


def after_a_noisy_branch():
    return Run(0.001, 0.003, 0.01).add("norm", 0.001).add("up", 0.001, WIDE).add("act", 0.001, WIDE)


def test_a_noisy_branch_explains_only_the_op_that_adds_it_in():
    found = ma.diagnose(after_a_noisy_branch().add("down", 0.012).compared())
    assert found["op"].tolist() == ["down"]
    assert "where inputs and rounding bring 0.001" in found["evidence"][0]
    assert passes(after_a_noisy_branch().add("down", 0.001).add_sum("block", op2=1, down=0.2).compared())


def test_a_noisy_row_that_the_next_has_diluted_explains_nothing_after_that():
    run = Run(0.001, 0.002, 0.008).add_sum("residual", op0=1, op2=0.2)
    assert suspects(run.add("up", 0.02, WIDE).compared()) == ["up"]


def test_a_small_result_keeps_its_inputs_absolute_error_only_if_that_shows():
    run = Run(0.001, 0.002)
    run.golden["difference"] = run.golden["op1"] * np.float32(0.01) + normal(*SHAPE, seed=50) * np.float32(0.15)
    run.actual["difference"] = run.golden["difference"] + run.actual["op1"] - run.golden["op1"]
    assert passes(run.compared())
    run.actual["difference"] = noisy(run.golden["difference"], 0.0135, 50)
    assert suspects(run.compared()) == ["difference"]


def test_a_small_sum_of_large_rows_is_not_taken_for_attention():
    run = Run().add("first", 0.001, size=30).add("second", 0.001, size=30)
    assert suspects(run.add_sum("norm", 0.02, first=0.004, second=0.01).compared()) == ["norm"]


def test_a_sum_with_an_exact_embedding_is_not_taken_for_attention():
    run = Run().add("encoder", 0.001, size=600).add("embed", 0, (1, 9, 64), size=18)
    run.actual["embed"] = run.golden["embed"] = run.golden["embed"].round()
    assert suspects(run.add_sum("block", 0.02, embed=1.5).compared()) == ["block"]


@pytest.mark.parametrize(("others", "expected"), [(0.001, ["down5"]), (0.003, [])])
def test_the_other_layers_tell_whether_a_step_amplifies(others, expected):
    run = Run(0.001)
    for layer in range(6):
        run.add(f"norm{layer}", 0.001).add(f"up{layer}", 0.001, WIDE).add_sum(f"act{layer}", **{f"up{layer}": 2})
        run.add(f"down{layer}", 0.0049 if layer == 5 else others).add_sum(f"sum{layer}", op0=1, **{f"down{layer}": 0.4})
    assert suspects(run.compared()) == expected


def test_a_decoder_may_read_a_noisier_encoder_from_far_back():
    run = Run(0.001, 0.003, 0.01)
    for number in range(14):
        run.add(f"decoder{number}", 0.0005, (1, 9, 64))
    assert passes(run.add("keys", 0.01).compared())


def test_a_first_tensor_has_room_for_inputs_that_were_not_dumped():
    assert passes(Run(0.0018).compared())
    assert suspects(Run(0.0025).compared()) == ["op0"]


def test_a_lone_token_has_more_room_than_many():
    def run(shape, error):
        return Run().add("embed", 0.001, shape).add("block", error, shape).compared()

    assert passes(run((1, 1, 512), 0.007))
    assert suspects(run((1, 1, 512), 0.012)) == suspects(run((1, 16, 512), 0.007)) == ["block"]


def test_a_few_tokens_that_are_off_may_have_got_other_experts():
    run = Run().add("embed", 0.002, (1, 150, 64)).add("block", 0.002, (1, 150, 64))
    run.actual["block"][0, [23, 72]] = noisy(run.golden["block"][0, [23, 72]], 0.3)
    assert "dump its routers' scores" in ma.diagnose(run.compared(bfloat16))["evidence"].item()
    run.actual["block"] = noisy(run.golden["block"], 0.3)
    assert "routers" not in ma.diagnose(run.compared(bfloat16))["evidence"].item()


def test_a_wrong_router_can_leave_the_very_blocks_that_a_close_call_does():
    x, experts = normal(1, 150, 64), normal(8, 64, 64, seed=1) / 40
    best, next_best = np.argsort(-normal(1, 150, 8, seed=2))[0, :, :2].T

    def run(dtype, margin, misrouted=None):
        scores = np.eye(8)[best] * 2 + np.eye(8)[next_best]
        scores[40, [best[40], next_best[40]]] = 1.5 + margin, 1.5
        hidden = x.astype(dtype).astype("f4")
        scores[40, next_best[40]] += np.abs(hidden - x).mean()  # the rounding before the router moves its scores
        chosen = np.where(np.arange(150) == misrouted, next_best, scores.argmax(1))
        block = hidden + np.einsum("btc,tcd->btd", hidden, experts[chosen])
        return {"embed": hidden.astype(dtype), "block": block.astype(dtype)}

    healthy, faulty = (run(bfloat16, 1e-4), run("f4", 1e-4)), (run(bfloat16, 1, misrouted=40), run("f4", 1))
    for one, other in zip(healthy, faulty, strict=True):
        assert all(np.array_equal(one[name], other[name]) for name in one)
    assert suspects(ma.compare(*faulty)) == ["block"]


def attended(errors, key_errors=0.003):
    """Queries and keys so large that attention might amplify their error fifteenfold. Errors are by position."""
    run = Run().add("qkv", 0, (2, len(errors), 384), size=8).add("attention", 0, (2, len(errors), 128), size=0.3)
    for name, by_token in (("qkv", key_errors), ("attention", errors)):
        golden = run.golden[name]
        run.actual[name] = golden + (noisy(golden, 1) - golden) * np.reshape(by_token, (-1, 1))
    return run.compared(bfloat16)


@pytest.mark.parametrize(("tokens", "start"), [(37, 16), (37, 30), (700, 512)])
def test_the_tokens_before_a_leap_show_how_little_attention_amplifies(tokens, start):
    position = np.arange(tokens)
    found = ma.diagnose(attended(np.where(position < start, 0.014, 0.1)))
    assert found[["op", "kind"]].values.tolist() == [["attention", "position"]]
    assert f"error starts at token {start}" in found["evidence"][0]
    for healthy in (np.full(tokens, 0.1), np.linspace(0.01, 0.1, tokens), np.where(position < 1, 0.003, 0.1)):
        assert suspects(attended(healthy)) == []


def test_a_leap_may_come_from_one_noisy_key():
    position = np.arange(37)
    table = attended(np.where(position < 16, 0.014, 0.1), np.where(position == 16, 0.03, 0.003))
    assert "attention" not in suspects(table)


def test_error_in_small_channels_does_not_excuse_every_token_after_it():
    def run(error):
        run = Run(0.004, 0.008).add("act", 0.01, WIDE).add("down", error)
        large = np.s_[..., ::4]
        run.actual["act"][large] += 1.4 * run.golden["act"][large]
        run.golden["act"][large] *= 2.4
        return run.compared(bfloat16)

    assert suspects(run(0.045)) == ["down"]
    assert passes(run(0.025))


def test_a_token_that_grows_massive_brings_its_own_error_to_the_fore():
    def run(inherited):
        run = Run(0.0006).add("before", 0.0007, (1, 400, 512)).add("block", 0.0008, (1, 400, 512))
        for name, size, error in (("before", 170, inherited), ("block", 350, 0.02)):
            run.golden[name][0, 35, 7], run.actual[name][0, 35, 7] = size, size * (1 + error)
        return run.compared()

    assert passes(run(0.0055))
    assert suspects(run(0)) == ["block"]


def test_a_lone_token_whose_scores_happen_to_cancel_keeps_the_usual_absolute_error():
    def run(means):
        run = Run()
        for call, mean in enumerate(means):
            hidden, head = (f"{name}#{call}".removesuffix("#0") for name in ("hidden", "head"))
            run.add(hidden, 0.005, (1, 1, 64)).add(head, 0, (1, 1, 500), size=3)
            run.golden[head] += mean
            run.actual[head] = run.golden[head] - 0.35
        return run.compared(bfloat16)

    assert passes(run([-60, -85, 4, -70, -95]))
    assert set(suspects(run([4] * 5))) == {"head"}


def test_a_sound_norm_is_not_recomputed_from_a_faulty_one_beside_it():
    def run(dtype, factor):
        x = normal(*SHAPE).astype(dtype).astype("f4")
        plain = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        first, second = (plain * (1 + 0.2 * normal(64, seed=seed)) for seed in (1, 2))
        attended = factor * np.roll(first, 1, 1) @ normal(64, 64, seed=3) / 8
        tensors = {"embed": x @ normal(64, 64, seed=4), "first": first * factor, "attend": attended, "second": second}
        return {name: values.astype(dtype) for name, values in tensors.items()}

    assert suspects(ma.compare(run(np.float16, 0.88 + 0.05 * normal(24, 1)), run(np.float32, 1))) == ["first"]


def test_a_run_that_fails_in_an_unknown_order_has_a_row_that_blames_no_op(tmp_path):
    run = Run().add("embed", 0).add("up", 0.1).add("act", 0.3).add("down", 0.2)
    for name, side in (("a", run.actual), ("g", run.golden)):
        save_file(side, tmp_path / f"{name}.safetensors")
    table = ma.compare(tmp_path / "a.safetensors", tmp_path / "g.safetensors")
    found = ma.diagnose(table)
    assert not passes(table)
    assert found[["op", "tensor"]].values.tolist() == [["(order unknown)", "act:output:0"]]
    assert "3 in all" in found["evidence"][0]
    assert "number the files" in found["next_step"][0]
