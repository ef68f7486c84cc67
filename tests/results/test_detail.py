import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import msacc_nb as ma
from msacc_nb.measuring import loading
from tests.support.ge import Dumped, write_dump
from tests.support.tiling import fractal_nz

nan, inf = np.nan, np.inf


def worst(actual, golden, *arguments, **options):
    return ma.worst_elements(ma.compare({"x": actual}, {"x": golden}).iloc[0], *arguments, **options)


def test_non_finite_mismatches_come_first_and_equal_ones_do_not():
    found = worst([1, nan, 3, inf, nan, -inf], [1, 2, 0, 4, nan, -inf])
    assert found["index"].tolist() == [1, 3, 2, 0, 4, 5]
    assert found["abs_error"].tolist() == [inf, inf, 3, 0, 0, 0]


def test_a_zero_golden_has_no_relative_error():
    found = worst([9.0, 1.5, 110.0], [0.0, 1.0, 100.0], by="relative")
    assert found["index"].tolist() == [1, 2, 0]
    assert found["rel_error"].tolist() == pytest.approx([0.5, 0.1, nan], nan_ok=True)


def test_a_mask_against_its_cast_is_no_error():
    found = worst(np.float16([-inf, -65504, 2, -inf]), np.float32([np.finfo("float32").min, -1e12, 1, -5]))
    assert found[["index", "abs_error"]].values.tolist() == [[3, inf], [2, 1], [0, 0], [1, 0]]


@pytest.mark.parametrize(
    ("actual", "golden", "error"),
    [
        (np.int64([2**62 + 1]), np.int64([2**62]), 1),
        (np.uint64([2**64 - 1]), np.uint64([2**64 - 3]), 2),
        (np.int64([-(2**63)]), np.uint64([2**63]), 2.0**64),
        (np.uint8([10]), np.uint8([14]), 4),
        (np.array([True]), np.array([False]), 1),
        (np.array([3], ml_dtypes.bfloat16), np.array([1], ml_dtypes.float8_e4m3fn), 2),
    ],
)
def test_values_keep_every_digit(actual, golden, error):
    found = worst(actual, golden)
    assert [found[name].tolist() for name in ("actual", "golden", "abs_error")] == [
        [int(actual[0])],
        [int(golden[0])],
        [error],
    ]


def test_scalars_empty_and_complex_tensors():
    assert worst(np.float32(2), np.float32(1))["coordinates"].tolist() == [()]
    assert worst(np.zeros((0, 3)), np.zeros((0, 3))).empty
    assert worst(np.complex64([2, 1 + 1j]), np.complex64([2, 1 - 1j]), 1).loc[0, "coordinates"] == (1, 1)


def test_coordinates_are_logical_and_padding_is_never_listed(tmp_path):
    golden = np.zeros((3, 20, 18), "float32")
    actual = golden.copy()
    actual[1, 17, 3] = 1
    write_dump(tmp_path, "x", [Dumped(fractal_nz(actual), "FRACTAL_NZ", golden.shape)])
    found = ma.worst_elements(ma.compare(tmp_path, {"x": golden}), n=2)
    assert found[["coordinates", "abs_error"]].values.tolist() == [[(1, 17, 3), 1], [(0, 0, 0), 0]]


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.integers(1, 40), st.integers(0, 12))
def test_the_list_is_a_full_sort_whatever_the_slab_size(shape, size, n):
    actual, golden = np.random.default_rng(size).integers(0, 4, (2, *shape)).astype("float32")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loading, "SLAB_ELEMENTS", size)
        found = worst(actual, golden, n)
    assert found["index"].tolist() == np.argsort(-np.abs(actual - golden).ravel(), kind="stable")[:n].tolist()
    assert [actual[place] for place in found["coordinates"]] == found["actual"].tolist()


def test_a_wrong_ranking_is_refused():
    with pytest.raises(ma.DumpError, match="'absolute' or 'relative'"):
        worst([1.0], [1.0], by="size")
