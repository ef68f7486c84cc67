import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import msacc_nb as ma
from msacc_nb.diagnosis.forms.lanes import sum_lanes
from msacc_nb.diagnosis.values import scan_of_piece, scan_of_whole
from msacc_nb.measuring import threads


@pytest.mark.parametrize("cores", [1, 3])
def test_shares_cover_the_boxes_in_order_on_any_number_of_cores(cores, monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: cores)
    assert threads.in_shares(list, range(9)) == [[0, 1], [2, 3], [4, 5], [6, 7, 8]]


def test_an_error_in_one_share_ends_the_others():
    seen = []

    def scan(boxes):
        for box in boxes:
            if box == 0:
                raise KeyboardInterrupt
            seen.append(box)
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        threads.in_shares(scan, range(4000))
    assert len(seen) < 1000


def check_lanes(scan, actual, golden):
    actual, golden = actual.astype(float), golden.astype(float)
    found = sum_lanes(scan, actual.shape)
    assert [lanes.axis for lanes in found] == [axis for axis, length in enumerate(actual.shape) if length > 1]
    for axis, _, *sums in found:
        others = tuple(other for other in range(actual.ndim) if other != axis)
        np.testing.assert_allclose(sums, [np.square(term).sum(others) for term in (actual - golden, golden, actual)])


@given(st.lists(st.integers(1, 14), min_size=2, max_size=5))
def test_lane_sums_agree_with_numpy(shape):
    actual, golden = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    check_lanes(scan_of_piece(((0,) * len(shape), actual, golden)), actual, golden)


def test_lane_sums_over_many_blocks(small_blocks):
    small_blocks(300)
    actual, golden = np.random.default_rng(0).standard_normal((2, 5, 33, 9, 7), np.float32)
    check_lanes(scan_of_whole(ma.pair({"x": actual}, {"x": golden}).iloc[0]), actual, golden)
