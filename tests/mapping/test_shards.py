import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import msacc_nb as ma
from tests.support.ge import Dumped, write_dump

WHOLE = np.arange(120, dtype="float32").reshape(2, 10, 6)


def ranks(dumps):
    dumps = dumps if isinstance(dumps, dict) else dict(enumerate(dumps))
    return pd.concat(
        ma.read_dump(dump if isinstance(dump, dict) else {"y": dump}).assign(rank=rank) for rank, dump in dumps.items()
    )


@given(st.integers(-3, 2), st.lists(st.integers(1, 9), min_size=1, max_size=4), st.sampled_from("CF"))
def test_any_split_on_any_axis_equals_its_part(axis, cuts, order):
    parts = np.split(WHOLE, sorted({cut % (WHOLE.shape[axis] - 1) + 1 for cut in cuts}), axis)
    table = ma.compare(ranks(parts), {"y": np.asarray(WHOLE, order=order)}, shard_axis=axis)
    assert table["max_abs_error"].tolist() == [0] * len(parts)
    assert table["elements"].sum() == WHOLE.size


def test_the_faulty_rank_of_a_tiled_device_dump(tmp_path):
    whole = np.arange(16 * 48, dtype="float16").reshape(16, 48)
    np.save(tmp_path / "y.npy", whole)
    for rank, part in enumerate(np.split(whole, 3, 1)):
        stored = (part * (2 if rank == 1 else 1)).reshape(1, 1, 16, 16)
        write_dump(tmp_path / f"npu/20260101000000/{rank + 4}/m/1/0", "y", [Dumped(stored, "FRACTAL_NZ", (16, 16))])
    table = ma.compare(tmp_path / "npu", tmp_path / "y.npy", shard_axis=1)
    assert table[["rank", "verdict"]].values.tolist() == [[4, "ok"], [5, "suspect"], [6, "ok"]]
    np.testing.assert_array_equal(ma.load_pair(table.iloc[2])[1], whole[:, 32:])


def test_patterns_replicated_tensors_and_a_golden_with_a_rank():
    halves = zip(np.split(WHOLE, 2, 2), np.split(WHOLE, 2, 0), strict=True)
    actual = ranks([{"qkv": column, "embed": row, "norm": WHOLE} for column, row in halves])
    golden = ranks([dict.fromkeys(("qkv", "embed", "norm"), WHOLE)])
    assert ma.compare(actual, golden, shard_axis={"q*": -1, "*": 0})["max_abs_error"].tolist() == [0] * 6
    table = ma.pair(actual, golden, shard_axis=2)
    assert table["status"].tolist() == ["compared", "error", "compared"] * 2
    assert "shard_axis=" in table["reason"][1]


def test_one_rank_of_uneven_shards():
    table = ma.compare(ranks(np.split(WHOLE, [3, 6, 9], 1)), {"y": WHOLE}, shard_axis=1, rank=3)
    assert table[["rank", "max_abs_error"]].values.tolist() == [[3, 0]]


def test_a_rank_that_left_no_files():
    parts = dict(enumerate(np.split(WHOLE, 3, 2)))
    for absent in parts:
        table = ma.compare(ranks({r: part for r, part in parts.items() if r != absent}), {"y": WHOLE}, shard_axis=2)
        assert table.query("status == 'missing'")["rank"].tolist() == [absent]
        assert table["max_abs_error"].dropna().tolist() == [0, 0]


@pytest.mark.parametrize("cuts", [[5], [7]])
def test_data_parallel_copies(cuts):
    table = ma.compare(ranks(np.split(WHOLE, cuts, 1) * 2), {"y": WHOLE}, shard_axis=1)
    assert table["max_abs_error"].tolist() == [0] * 4
    assert "each 2 consecutive ranks" in table["reason"][0]


@pytest.mark.parametrize("lengths", [(4, 4), (6, 6), (5, 2)])
def test_shards_that_do_not_add_up_are_not_guessed(lengths):
    table = ma.pair(ranks([WHOLE[:, :length] for length in lengths]), {"y": WHOLE}, shard_axis=1)
    assert table["status"].tolist() == ["error"] * 2
    assert "do not make up the golden's 10" in table["reason"][0]


def test_a_bad_axis():
    with pytest.raises(ma.DumpError, match="takes an axis"):
        ma.pair({"y": WHOLE}, {"y": WHOLE}, shard_axis="rows")
