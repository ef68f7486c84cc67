import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import msacc_nb as ma
from msacc_nb.analysis.views.reduction import CELLS, reduce_values
from msacc_nb.analysis.views.slicing import slicing_of
from msacc_nb.analysis.views.values import Values


def reduced(actual, golden, axes=None, ranges=()):
    values = Values(ma.compare({"x": actual}, {"x": golden}))
    return reduce_values(values, slicing_of(values.shape, axes, ranges))


def check_against_numpy(actual, golden, axes, ranges):
    view = reduced(actual, golden, axes, ranges)
    error = np.abs(actual - golden)[view.slicing.window]
    others = tuple(axis for axis in range(error.ndim) if axis not in axes)
    plane = error.max(others)
    plane = plane.T if axes[0] > axes[1] else plane
    for axis, step in enumerate(view.steps):
        plane = np.maximum.reduceat(plane, np.arange(0, plane.shape[axis], step), axis)
    np.testing.assert_array_equal(view.error, plane)
    np.testing.assert_array_equal(view.actual, actual.ravel()[view.index])
    np.testing.assert_array_equal(np.abs(actual - golden).ravel()[view.index], plane)
    for axis, profile in enumerate(view.profiles):
        lines = np.moveaxis(error, axis, 0)
        parts = [lines[start : start + profile.step] for start in range(0, len(lines), profile.step)]
        np.testing.assert_allclose(profile.mean, [part.mean(dtype=float) for part in parts], rtol=1e-4)
        np.testing.assert_array_equal(profile.worst, [part.max() for part in parts])
    assert view.error.size <= CELLS
    largest = np.sort(error, axis=None)[::-1][:20]
    np.testing.assert_allclose(view.worst.abs_error, largest, rtol=1e-6)
    np.testing.assert_array_equal(np.abs(actual - golden).ravel()[view.worst.position], largest)


@given(st.data())
def test_cells_and_profiles_agree_with_numpy(data):
    shape = data.draw(st.lists(st.integers(1, 9), min_size=2, max_size=4))
    shape[data.draw(st.integers(0, len(shape) - 1))] = data.draw(st.integers(1, 1200))
    starts = [data.draw(st.integers(0, size - 1)) for size in shape]
    ranges = [(start, data.draw(st.integers(start + 1, size))) for start, size in zip(starts, shape, strict=True)]
    actual, golden = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    check_against_numpy(actual, golden, data.draw(st.permutations(range(len(shape))))[:2], ranges)


@pytest.mark.parametrize("axes", [(1, 2), (2, 0)])
def test_cells_that_span_several_blocks(axes):
    actual, golden = np.random.default_rng(1).standard_normal((2, 3, 701, 533), np.float32)
    check_against_numpy(actual, golden, axes, [(0, 3), (5, 700), (3, 530)])


@pytest.mark.parametrize("axes", [(1, 2), (2, 0)])
def test_shares_that_run_on_threads_are_merged(axes, small_blocks):
    small_blocks(500)
    actual, golden = np.random.default_rng(2).standard_normal((2, 7, 41, 53), np.float32)
    check_against_numpy(actual, golden, axes, [(0, 7), (5, 40), (3, 53)])
    actual[[1, 6], 3, 4] = np.nan
    view = reduced(actual, golden, axes)
    assert (view.broken["NaN"], view.first_broken) == (2, 41 * 53 + 3 * 53 + 4)
    assert np.flatnonzero(view.profiles[0].broken).tolist() == [1, 6]


@pytest.mark.parametrize("shape", [(400_000, 2), (3, 90_000, 3), (700, 1000)])
def test_short_last_axes_and_an_error_that_keeps_growing(shape):
    golden = np.random.default_rng(2).standard_normal(shape, np.float32)
    actual = golden + np.linspace(0, 1, golden.size, dtype=np.float32).reshape(shape)
    check_against_numpy(actual, golden, (len(shape) - 2, len(shape) - 1), [])


def test_scattered_nan_and_inf_are_counted_listed_first_and_left_out_of_profiles():
    golden = np.zeros((300, 400), np.float32)
    actual = golden + 0.5
    actual[7::2, ::3], actual[8, 1], golden[9, 2] = np.nan, np.inf, np.inf
    view = reduced(actual, golden)
    assert view.broken == {"NaN": np.isnan(actual).sum(), "inf": 1, "finite": 1}
    assert view.worst.position.tolist() == list(range(2800, 2860, 3))
    assert all((profile.mean == 0.5).all() for profile in view.profiles)


def test_tiled_dump_gives_the_elements_of_the_logical_tensor(table):
    row = table[table["verdict"] == "suspect"].iloc[0]
    values = Values(row)
    view, (actual, golden) = reduce_values(values, slicing_of(values.shape)), ma.load_pair(row)
    assert row["layout"] == "NC1HWC0"
    np.testing.assert_array_equal(view.error, np.abs(actual.astype("f4") - golden).max((0, 2)))


def test_last_element_of_a_large_pair_shows_in_little_memory(tmp_path):
    values = np.zeros(1 << 26, np.float32)
    np.save(tmp_path / "golden.npy", values)
    values[-1] = 1e-3
    np.save(tmp_path / "actual.npy", values)
    source = Values(ma.compare(tmp_path / "actual.npy", tmp_path / "golden.npy"))
    tracemalloc.start()
    view = reduce_values(source, slicing_of(source.shape))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert view.index[view.error > 0].tolist() == [values.size - 1]
    assert peak < values.nbytes / 4


def test_nan_and_inf_are_counted_and_the_rest_still_described():
    view = reduced(np.array([1, np.nan, 3.5, np.inf]), np.array([1.0, 2, 3, 4]))
    assert (view.broken, view.first_broken) == ({"NaN": 1, "inf": 1, "finite": 0}, 1)
    assert view.profiles[0].mean.tolist() == [0, 0, 0.5, 0]
    assert view.profiles[0].broken.tolist() == [False, True, False, True]


def test_matching_infinities_and_masks_are_no_error():
    actual = np.array([1, -np.inf, np.nan, -65504, -np.inf], np.float16)
    view = reduced(actual, np.array([1, -np.inf, np.nan, -1e12, np.finfo("f4").min], np.float32))
    assert not view.error.any()
    assert view.first_broken is None


def test_wide_integers_keep_every_digit():
    view = reduced(np.array([2**53 + 1, -(2**63)]), np.array([2**53, 2**63 - 1]))
    assert view.error.tolist() == [[1, 2.0**64]]
    assert view.actual[0, 0] == view.worst.actual[1] == 2**53 + 1


@pytest.mark.parametrize(
    ("actual", "golden", "error"),
    [
        (2.0, -2.0, [4]),
        (1 + 2j, 1 + 5j, [0, 3]),
        ([True, False], [True, True], [0, 1]),
        ([1j, 2], [1j, 3], [0, 0, 1, 0]),
    ],
)
def test_scalars_and_other_kinds_of_number(actual, golden, error):
    assert reduced(np.array(actual), np.array(golden)).error.ravel().tolist() == error


@pytest.mark.parametrize(
    "array", [np.float32(-3), np.array([[1, -3], [2, 0]], "i1"), np.array([1 - 3j]), np.array(1 - 3j)]
)
def test_a_tensor_with_no_golden_shows_its_own_size(array):
    values = Values(ma.read_dump({"x": array}))
    view = reduce_values(values, slicing_of(values.shape))
    assert (view.golden, view.actual.min(), view.error.max()) == (None, -3, 3)


@pytest.mark.parametrize(
    ("axes", "ranges"), [((0, 0), ()), ((0, 2), ()), ((0,), ()), (None, [(1, 1)]), (None, [(0, 9)])]
)
def test_impossible_slicings_are_refused(axes, ranges):
    with pytest.raises(ma.DumpError, match=r"shape \[2, 3\]"):
        slicing_of((2, 3), axes, ranges)
