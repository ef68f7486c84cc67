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
