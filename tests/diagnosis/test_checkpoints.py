"""Each wrong weight is a finding of its own, which says what happened to it."""

import json

import numpy as np
import pandas as pd
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn
from safetensors.numpy import save_file

import msacc_nb as ma
from msacc_nb.diagnosis.checkpoints import twins
from msacc_nb.tables.state_dicts import is_checkpoint
from tests.support.runs import dump_at, noisy, normal, passes, suspects, verdicts

Q, UP, GATE, NORM = (f"layers.1.{name}.weight" for name in ("attn.q_proj", "up_proj", "gate_proj", "norm"))
HEAD = 8


def checkpoint(layers=3):
    shapes = {"embed.weight": (100, 32)}
    for layer in range(layers):
        parts = {"norm.weight": (32,), "attn.q_proj.weight": (32, 32), "attn.q_proj.bias": (32,)}
        parts |= {"gate_proj.weight": (48, 32), "up_proj.weight": (48, 32)}
        shapes |= {f"layers.{layer}.{name}": shape for name, shape in parts.items()}
    return {
        name: normal(*shape, seed=seed) * np.float32(0.05) + ("norm" in name)
        for seed, (name, shape) in enumerate(shapes.items())
    }


GOLDEN = checkpoint()


def cast(weights, dtype):
    return {name: values.astype(dtype) for name, values in weights.items()}


def without(weights, *names):
    return {name: values for name, values in weights.items() if name not in names}


def flagged(table):
    return {name: verdict for name, verdict in verdicts(table).items() if verdict != "ok"}


def to_pairs(weight):
    """Channel i of a head's first half goes to 2i, and of its second half to 2i + 1."""
    heads = weight.reshape(-1, HEAD, *weight.shape[1:])
    paired = np.empty_like(heads)
    paired[:, 0::2], paired[:, 1::2] = heads[:, : HEAD // 2], heads[:, HEAD // 2 :]
    return paired.reshape(weight.shape)


def heads_swapped(weight):
    return weight[np.r_[0:8, 24:32, 16:24, 8:16]]


def nudged(weight, index, towards=np.inf):
    changed = weight.copy()
    changed.flat[index] = np.nextafter(weight.flat[index], weight.dtype.type(towards))
    return changed


FAULTS = {
    "square transposed": (Q, np.transpose, "transposed", "transposed"),
    "oblong transposed": (UP, np.transpose, "transposed", "[32, 48], and the golden's [48, 32]"),
    "heads": (Q, heads_swapped, "heads_permuted", "head 1 holds the golden's head 3, and 2 of 4 heads of 8 rows"),
    "heads in columns": (Q, lambda w: heads_swapped(w.T).T, "heads_permuted", "2 of 4 heads of 8 columns"),
    "one head for all": (Q, lambda w: np.tile(w[:8], (4, 1)), "heads_permuted", "3 of 4 heads"),
    "halves": (UP, lambda w: np.roll(w, 24, 0), "heads_permuted", "2 of 2 blocks of 24 rows"),
    "rows": (UP, lambda w: w[::-1], "rows_permuted", "0 holds the golden's 47"),
    "rope": (Q, to_pairs, "rope_permuted", "from halves to adjacent pairs, in heads of 8"),
    "rope back": (Q, lambda w: to_pairs(to_pairs(w)), "rope_permuted", "from adjacent pairs to halves"),
    "rope, but not in v": (Q, lambda w: np.vstack([to_pairs(w[:16]), w[16:]]), "rope_permuted", "in heads of 8"),
    "rope in a bias": ("layers.1.attn.q_proj.bias", to_pairs, "rope_permuted", "its elements"),
    "another weight": (GATE, lambda _: GOLDEN[UP], "other_weight", f"equals the golden's {UP}"),
    "another shape's": (Q, lambda _: GOLDEN[UP], "other_weight", f"equals the golden's {UP}"),
    "a layer": (UP, lambda _: GOLDEN["layers.2.up_proj.weight"], "other_layer", "shifted by a layer (+1)"),
    "zero": (UP, np.zeros_like, "constant", "left at zero"),
    "ones": (NORM, np.ones_like, "constant", "left at its initial value"),
    "random": (UP, lambda w: normal(*w.shape, seed=99) * 0.02, "initial_values", "standard deviation of 0.02"),
    "float8": (UP, lambda w: w.astype(float8_e4m3fn), "narrowed", "float8_e4m3fn"),
    "scaled": (UP, lambda w: w * 1.5, "weights_differ", "1.50 × golden"),
    "cut short": (UP, lambda w: w[:40], "weights_differ", "its shape is [40, 32]"),
    "NaN": (UP, lambda w: np.where(w == w[3, 4], np.nan, w), "weights_differ", "[3, 4] is nan"),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
@pytest.mark.parametrize("fault", FAULTS)
def test_the_evidence_says_what_happened(fault, dtype):
    name, change, cause, words = FAULTS[fault]
    table = ma.compare(cast(GOLDEN | {name: change(GOLDEN[name])}, dtype), GOLDEN)
    assert flagged(table) == {name: "suspect"}
    assert json.loads(table.set_index("op")["causes"][name])[0]["cause"] == cause
    assert words in ma.diagnose(table)["evidence"].item()
    assert words in ma.finding(table)
    assert not passes(table)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, bfloat16, float8_e4m3fn])
@pytest.mark.parametrize("golden_dtype", [np.float64, np.float32, np.float16, bfloat16])
def test_a_cast_passes_and_one_step_in_one_element_does_not(dtype, golden_dtype):
    golden, rng = cast(GOLDEN, golden_dtype), np.random.default_rng(0)
    actual = cast(cast(golden, np.float64), dtype)
    assert passes(actual, golden)
    index = rng.integers(actual[UP].size)
    away = 1 if float(actual[UP].flat[index]) >= float(golden[UP].flat[index]) else -1
    table = ma.compare(actual | {UP: nudged(actual[UP], index, away)}, golden)
    assert flagged(table) == {UP: "suspect"}
    assert "1 of 1,536 elements" in ma.finding(table)
    assert str([int(index) // 32, int(index) % 32]) in ma.finding(table)


def test_the_step_below_a_power_of_two_is_no_rounding():
    ones = {"norm.weight": np.ones(8, np.float32)}
    assert not passes({"norm.weight": nudged(np.ones(8, bfloat16), 3, 0)}, ones)


@pytest.mark.parametrize(("dtype", "golden_dtype"), [("f4", bfloat16), ("f2", bfloat16), (bfloat16, "f2")])
def test_the_golden_may_be_the_cast(dtype, golden_dtype):
    actual, golden = cast(GOLDEN, dtype), cast(GOLDEN, golden_dtype)
    assert passes(actual, golden)
    assert suspects(ma.compare(actual | {UP: (GOLDEN[UP] * 1.01).astype(dtype)}, golden)) == [UP]


def test_a_cast_may_round_towards_zero_but_not_overflow():
    cut = {name: (w.view("u4") >> 16).astype("u2").view(bfloat16) for name, w in GOLDEN.items()}
    table = ma.compare(cut, GOLDEN)
    assert passes(table)
    assert "towards zero" in table["evidence"][0]
    assert not passes({"a.weight": np.array([1, np.inf], "f2")}, {"a.weight": np.array([1, 7e4], "f4")})


def test_integer_buffers_are_exact():
    count = {"bn.num_batches_tracked": np.array(2**53)}
    table = ma.compare(GOLDEN | {"bn.num_batches_tracked": np.array(2**53 + 1)}, GOLDEN | count)
    assert flagged(table) == {"bn.num_batches_tracked": "suspect"}


@pytest.mark.parametrize(
    "change", [lambda w: noisy(w, 1e-6), lambda w: noisy(w, 0.3), lambda w: w.astype(bfloat16).astype("f4")]
)
def test_every_weight_may_be_wrong(change):
    golden = GOLDEN | {"layers.2.mixer.A_log": normal(32)}
    table = ma.compare({name: change(w) for name, w in golden.items()}, golden)
    assert set(table["verdict"]) == {"suspect"}


def test_a_swap_is_two_faults():
    table = ma.compare(GOLDEN | {UP: GOLDEN[GATE], GATE: GOLDEN[UP]}, GOLDEN)
    assert flagged(table) == {UP: "suspect", GATE: "suspect"}
    assert (table["tensor"] == table["golden_tensor"]).all()


def test_finding_the_other_layer_takes_one_scan_for_each_weight(monkeypatch):
    scans, scan = [], twins.misses_between
    monkeypatch.setattr(twins, "misses_between", lambda *pair: scans.append(pair) or scan(*pair))
    golden = {f"h.{layer}.weight": normal(8, 8, seed=layer) for layer in range(200)}
    actual = {f"h.{layer}.weight": golden[f"h.{(layer + 1) % 200}.weight"] for layer in range(200)}
    evidence = ma.compare(cast(actual, bfloat16), golden)["evidence"]
    assert (evidence.str.contains("shifted by a layer").sum(), len(scans)) == (199, 200)


def test_an_absent_weight_is_a_suspect_unless_that_is_allowed():
    table = ma.compare(without(GOLDEN, UP), GOLDEN)
    assert suspects(table) == [UP]
    assert "absent" in ma.finding(table)
    assert (passes(table), passes(table, allow_missing=True)) == (False, True)


def test_layers_that_are_wrong_in_different_ways_are_told_apart():
    finding = ma.finding(ma.compare(without(GOLDEN, UP) | {"layers.0.up_proj.weight": 0 * GOLDEN[UP]}, GOLDEN))
    assert "absent" in finding
    assert "left at zero" in finding


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_tied_weights_may_be_saved_once(dtype):
    tied = GOLDEN | {"lm_head.weight": GOLDEN["embed.weight"].copy()}
    untied = GOLDEN | {"lm_head.weight": normal(100, 32, seed=50)}
    for actual, golden in ((GOLDEN, tied), (tied, GOLDEN), (without(tied, "embed.weight"), tied)):
        table = ma.compare(cast(actual, dtype), golden)
        assert passes(table, min_coverage=1)
        assert "Not checked" not in ma.finding(table)
    for actual, golden in ((GOLDEN, untied), (untied, GOLDEN)):
        assert suspects(ma.compare(cast(actual, dtype), golden)) == ["lm_head.weight"]


def test_buffers_that_a_model_computes_need_not_be_saved():
    older = GOLDEN | {"layers.0.attn.bias": np.tri(8)[None, None], "embed.position_ids": np.arange(8)[None]}
    assert passes(GOLDEN, older)
    assert passes(older, GOLDEN)
    assert not passes(older | {"layers.0.attn.bias": np.ones((1, 1, 8, 8))}, older)


def test_untrained_weights_are_equal_without_being_tied():
    golden = GOLDEN | {"final.weight": np.ones(32), NORM: np.ones(32), "layers.2.up_proj.weight": GOLDEN[UP]}
    assert sorted(suspects(ma.compare(without(golden, "final.weight", UP), golden))) == ["final.weight", UP]


def test_the_user_may_allow_some_error():
    actual = cast(cast(GOLDEN, bfloat16), np.float32)
    assert passes(actual, GOLDEN, precision="bfloat16")
    assert passes(actual, GOLDEN, rtol=0.01)
    assert set(ma.compare(actual, GOLDEN, rtol=1e-5, atol=0)["verdict"]) == {"suspect"}
    assert suspects(ma.compare(actual | {Q: actual[Q].T}, GOLDEN, precision="bfloat16")) == [Q]


def test_either_sides_names_make_it_a_checkpoint():
    actual = {name.replace(".weight", "_w"): w for name, w in (GOLDEN | {UP: nudged(GOLDEN[UP], 0)}).items()}
    assert suspects(ma.compare(actual, GOLDEN, rename={"_w$": ".weight"})) == ["layers.1.up_proj_w"]


def test_computed_values_keep_their_room_for_rounding():
    gradients = {name: normal(*w.shape) for name, w in GOLDEN.items()}
    assert passes({name: noisy(g, 1e-6) for name, g in gradients.items()}, gradients)
    assert passes(GOLDEN | {"logits": noisy(normal(4, 100), 1e-6)}, GOLDEN | {"logits": normal(4, 100)})
    moved = {name: noisy(w, 1e-6) for name, w in GOLDEN.items()}
    steps = [pd.concat([dump_at(GOLDEN, step=0), dump_at(later, step=1)]) for later in (moved, GOLDEN)]
    assert passes(*steps)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([*GOLDEN, "cls_token"], True),
        ([*GOLDEN, "layers.0.experts.gate_up_proj", "layers.0.experts.down_proj"], True),
        ([*GOLDEN, "layers.0.norm"], False),
        ([*GOLDEN, *(f"{name}.grad" for name in GOLDEN)], False),
        (["fc.weight", "fc.bias", "fc.out"], False),
        (["attn_weight", "gamma", "add_bias"], False),
    ],
)
def test_which_names_are_a_checkpoint(names, expected):
    assert is_checkpoint(names) == expected


@pytest.mark.parametrize("suffix", ["safetensors", "npz", "pt", "bin"])
def test_files_give_the_same_findings_and_keep_them(tmp_path, suffix):
    def saved(name, weights):
        path = tmp_path / f"{name}.{suffix}"
        if suffix == "safetensors":
            save_file(weights, path)
        elif suffix == "npz":
            np.savez(path, **weights)
        else:
            torch = pytest.importorskip("torch")
            torch.save({key: torch.from_numpy(w) for key, w in weights.items()}, path)
        return path

    actual = without(GOLDEN, NORM) | {UP: GOLDEN[UP].T.copy(), Q: nudged(GOLDEN[Q], 5)}
    table = ma.compare(saved("converted", actual), saved("original", GOLDEN | {"out.weight": GOLDEN["embed.weight"]}))
    assert flagged(table) == dict.fromkeys((NORM, Q, UP), "suspect")
    assert "order of execution" not in ma.finding(table)
    for stored in ("result.csv", "result.parquet"):
        again = ma.judge(ma.read_result(ma.write_result(table, tmp_path / stored)), sensitivity=0.1)
        assert ma.finding(again) == ma.finding(table)
