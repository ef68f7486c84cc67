"""Decode steps, packed batches and shards, against the one tensor that they were cut from."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import msacc_nb as ma
from tests.support.runs import passes
from tests.support.stacks import as_parts, fused, renamed, stack

GOLDEN = stack(layers=3, batch=2, tokens=12)
quick = settings(max_examples=15, deadline=None, derandomize=True)


def each(run, change):
    return {name: change(value) for name, value in run.items()}


def steps(run, bounds):
    return [each(run, lambda x, cut=cut: x[:, slice(*cut)]) for cut in pairwise(bounds)]


def is_exact(table):
    return set(table["status"]) == {"compared"} and table["max_abs_error"].max() == 0


@quick
@given(prompt=st.integers(1, 8), is_port=st.booleans(), is_reversed=st.booleans(), batch=st.integers(1, 3))
def test_decode_steps_against_one_pass(prompt, is_port, is_reversed, batch):
    whole = stack(layers=2, batch=batch, tokens=12)
    decoded = as_parts(steps(renamed(fused(whole)) if is_port else whole, [0, *range(prompt, 13)]), "step")
    assert is_exact(ma.compare(whole, decoded) if is_reversed else ma.compare(decoded, whole))


def test_a_step_that_repeats_the_one_before_is_a_fault():
    parts = steps(GOLDEN, [0, 6, 7, 8, 9, 10])
    parts[3] = parts[2]
    table = ma.compare(as_parts(parts, "step"), GOLDEN)
    assert set(table["status"]) == {"compared"}
    assert set(table["step"][table["max_abs_error"] > 0]) == {3}


def test_a_chosen_step_is_placed_by_the_others():
    table = ma.compare(as_parts(steps(GOLDEN, [0, 6, 7, 8]), "step"), GOLDEN, step=2)
    assert is_exact(table)
    assert set(table["golden_view"]) == {"t0[:, 7:8, :]"}


def test_steps_past_the_goldens_text_are_unchecked():
    table = ma.compare(as_parts(steps(GOLDEN, [0, 6, 7, 8, 9]), "step"), each(GOLDEN, lambda x: x[:, :8]))
    assert table.groupby("step")["status"].last().tolist() == ["compared"] * 3 + ["unmatched"]
    assert not passes(table)


@pytest.mark.parametrize("cut", [np.s_[:, :7], np.s_[:1]])
def test_one_pass_that_lacks_tokens_or_sequences_does_not_pass(cut):
    assert set(ma.compare(each(GOLDEN, lambda x: x[cut]), GOLDEN)["status"]) == {"error"}
    assert set(ma.compare(GOLDEN, each(GOLDEN, lambda x: x[cut]))["status"]) == {"error"}


def test_tokens_that_pad_a_batch_to_a_graphs_size():
    golden = each(GOLDEN, np.concatenate)
    table = ma.compare(each(golden, lambda x: np.vstack([x, np.ones((8, x.shape[1]), "float32")])), golden)
    assert is_exact(table)
    assert "8 of its tokens have no golden" in table["reason"][0]


@quick
@given(
    lengths=st.lists(st.integers(3, 8), min_size=1, max_size=4),
    is_left=st.booleans(),
    has_mask=st.booleans(),
    is_reversed=st.booleans(),
)
def test_packed_against_padded(lengths, is_left, has_mask, is_reversed):
    padded = stack(layers=2, batch=len(lengths) + 1, tokens=9)
    mask = (np.arange(9) < np.array([9, *lengths])[:, None])[:, :: -1 if is_left else 1]
    packed = each(padded, lambda x: x[mask])
    padded = ({"attention_mask": mask.astype(int)} if has_mask else {}) | padded
    table = ma.compare(padded, packed) if is_reversed else ma.compare(packed, padded)
    assert is_exact(table[table["op"] != "attention_mask"])
    assert passes(table)


def test_a_packed_batch_that_lacks_a_token_does_not_pass():
    mask = np.arange(12) < np.array([[12], [7]])
    golden = {"attention_mask": mask.astype(int)} | GOLDEN
    assert passes(ma.compare(each(GOLDEN, lambda x: x[mask]), golden, mask=mask))
    assert not passes(ma.compare(each(GOLDEN, lambda x: x[mask][:-1]), golden))


def test_padding_that_is_also_the_first_token():
    padded = stack(layers=2, batch=3, tokens=8)
    mask = np.arange(8) < np.array([[5], [8], [4]])
    padded["embed"][:, 0] = padded["embed"][~mask] = padded["embed"][0, 0].copy()
    packed = each(padded, lambda x: x[mask])
    assert is_exact(ma.compare(packed, padded))
    assert is_exact(ma.compare(padded, packed))


def test_continuous_batching():
    spans = [[(0, 0, 5)], [(0, 5, 6), (1, 0, 8)], [(0, 6, 7), (1, 8, 9)], [(0, 7, 8), (1, 9, 10)]]
    parts = [each(GOLDEN, lambda x, s=s: np.concatenate([x[n, a:b] for n, a, b in s])) for s in spans]
    assert is_exact(ma.compare(as_parts(parts, "step"), GOLDEN))


def shards(run, world, groups):
    """As tensor parallelism leaves them: `down` is a partial sum, and `both` has its share of each part."""
    rng, ranks = np.random.default_rng(9), [{} for _ in range(world)]
    for name, value in fused(run, groups).items():
        parts = np.split(value, world, -1) if name.endswith(("both", "act")) else [value] * world
        if name.endswith("down"):
            parts = list(rng.normal(size=(world - 1, *value.shape)).astype("float32"))
            parts.append(value - sum(parts))
        for rank, part in zip(ranks, parts, strict=True):
            rank[name] = part
    return ranks


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize(("world", "groups"), [(2, 2), (4, 4), (2, 10)])
def test_interleaved_shards_and_partial_sums(world, groups, is_fused):
    golden = fused(GOLDEN) if is_fused else GOLDEN
    table = ma.compare(as_parts(shards(GOLDEN, world, groups), "rank"), golden)
    assert set(table["status"]) == {"compared"}
    assert table["max_abs_error"].max() < 1e-5
    assert passes(table)


def test_a_rank_with_anothers_shard_is_a_fault():
    ranks = shards(GOLDEN, 2, 2)
    ranks[1] |= {name: value for name, value in ranks[0].items() if name.endswith("act")}
    table = ma.compare(as_parts(ranks, "rank"), GOLDEN)
    wrong = table[table["max_abs_error"] > 1e-5]
    assert wrong[["op", "rank"]].values.tolist() == [[f"layers.{layer}.act", 1] for layer in range(3)]


def test_a_forgotten_all_reduce_is_no_partial_sum():
    ranks = [{name: value / 2 if name != "embed" else value for name, value in GOLDEN.items()}] * 2
    ranks[1] = each(ranks[1], np.copy) | {"layers.0.norm": GOLDEN["layers.0.norm"] / 4}
    ranks[0] = ranks[0] | {"layers.0.norm": GOLDEN["layers.0.norm"] * 3 / 4}
    table = ma.compare(as_parts(ranks, "rank"), GOLDEN)
    assert ma.diagnose(table)["op"][0] == "layers.0.norm"


@pytest.mark.parametrize("dead", [0, 1])
def test_a_dead_rank_is_no_partial_sum(dead):
    ranks = [GOLDEN, GOLDEN]
    ranks[dead] = each(GOLDEN, np.zeros_like)
    table = ma.compare(as_parts(ranks, "rank"), GOLDEN)
    assert set(table["rank"][table["verdict"] != "ok"]) == {dead}


@pytest.mark.parametrize("layers", [1, 2])
def test_few_layers_whose_parts_are_numbered(layers):
    golden = stack(layers=layers)
    ranks = [
        renamed(rank, lambda name: name.replace("both", "w1").replace("act", "w3").replace("down", "w2"))
        for rank in shards(golden, 2, 2)
    ]
    table = ma.compare(as_parts(ranks, "rank"), golden)
    assert set(table["status"]) == {"compared"}
    assert table["max_abs_error"].max() < 1e-5


def test_a_chosen_rank_is_placed_by_the_others():
    table = ma.compare(as_parts(shards(GOLDEN, 2, 2), "rank"), GOLDEN, rank=1)
    assert set(table["rank"]) == {1}
    assert passes(table)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_the_axis_is_found_from_headers(axis):
    whole = GOLDEN["embed"]
    ranks = as_parts([{"x": part} for part in np.split(whole, [1], axis)], "rank")
    assert set(ma.pair(ranks, {"x": whole})["status"]) == {"compared"}
    assert is_exact(ma.compare(ranks, {"x": whole}))


def test_ranks_with_other_data_do_not_share_the_first_ranks_golden():
    table = ma.compare(as_parts([GOLDEN, stack(layers=3, tokens=12, seed=1)], "rank"), as_parts([GOLDEN], "rank"))
    assert table.groupby("rank")["status"].unique().map(list).tolist() == [["compared"], ["unmatched"]]
