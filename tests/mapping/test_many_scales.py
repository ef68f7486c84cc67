"""`quant=` with scales by channel and by group."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import msacc_nb as ma

CODES = np.int8([[1, 2, 3, 4], [10, 20, 30, 40]])


def compared(golden, codes=CODES, **factors):
    return ma.compare({"q": codes}, {"q": np.float32(golden)}, quant={"q": factors})


@pytest.mark.parametrize(
    ("factors", "golden"),
    [
        ({"scale": [2, 0.5]}, [[2, 4, 6, 8], [5, 10, 15, 20]]),
        ({"scale": [1, 2, 3, 4], "offset": [1, 0, 0, 4]}, [[0, 4, 9, 0], [9, 40, 90, 144]]),
        ({"scale": [[1, 2], [3, 4]], "offset": 1}, [[0, 1, 4, 6], [27, 57, 116, 156]]),
        ({"scale": [1, 2], "axis": 1, "group_size": 3}, [[1, 2, 3, 8], [10, 20, 30, 80]]),
    ],
)
def test_scales_worked_by_hand(factors, golden, tmp_path):
    table = compared(golden, **factors)
    assert table[["max_abs_error", "verdict"]].values.tolist() == [[0, "ok"]]
    assert ma.load_pair(table, window=np.s_[1:2, 1:4])[0].tolist() == [golden[1][1:]]
    stored = ma.read_result(ma.write_result(table, tmp_path / "table.csv"))
    assert ma.load_pair(stored)[0].tolist() == golden


@given(st.lists(st.integers(2, 9), min_size=2, max_size=3), st.integers(0, 1), st.integers(2, 4), st.integers(0, 99))
def test_groups_agree_with_onnx(shape, axis, size, seed):
    rng, counts = np.random.default_rng(seed), list(shape)
    counts[axis] = -(-shape[axis] // size)
    codes, offset = (rng.integers(-100, 100, one, np.int8) for one in (shape, counts))
    scale = rng.uniform(0.5, 2, counts).astype("f4")
    node = helper.make_node("DequantizeLinear", ["q", "scale", "offset"], ["y"], axis=axis, block_size=size)
    graph = helper.make_graph(
        [node],
        "",
        list(map(helper.make_empty_tensor_value_info, node.input)),
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
    )
    (golden,) = ReferenceEvaluator(graph, opsets={"": 21}).run(None, {"q": codes, "scale": scale, "offset": offset})
    assert compared(golden, codes, scale=scale, offset=offset, group_size=size)["rel_l2_error"].item() < 1e-6


def test_a_wrong_channel_is_found_however_the_tensor_is_cut(small_blocks):
    small_blocks(64)
    golden = np.random.default_rng(0).normal(size=(40, 24)) * np.geomspace(0.01, 10, 24)
    scale = np.abs(golden).max(0) / 127
    codes, factors = np.rint(golden / scale).astype("i1"), pd.DataFrame({"tensor": ["q"], "scale": [scale]})
    assert ma.diagnose(ma.compare({"q": codes}, {"q": golden}, quant=factors)).empty
    codes[:, 12] //= 2
    assert "12" in ma.diagnose(ma.compare({"q": codes}, {"q": golden}, quant=factors))["evidence"].item()


@pytest.mark.parametrize(
    ("shape", "factors", "words"),
    [
        ((4, 4), {"scale": [1, 2, 3, 4]}, "2 axes fit 4 scales. Give `axis`"),
        ((2, 4), {"scale": [1, 2, 3]}, "no axes fit"),
        ((2, 4), {"scale": [1, 2, 3], "axis": 1}, "do not divide it evenly"),
        ((2, 4), {"scale": [1, 2], "axis": 2}, "no axis 2"),
        ((2, 4), {"scale": [1, 2], "offset": [1, 2, 3]}, "2 scales and 3 offsets"),
        ((2, 4), {"scale": [1, 0]}, "a scale other than 0"),
    ],
)
def test_scales_that_do_not_fit_are_refused(shape, factors, words):
    with pytest.raises(ma.DumpError, match=words):
        compared(np.ones(shape), np.ones(shape, "i1"), **factors)
