import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import msacc_nb as ma
from tests.support.mindspore import write_statistics
from tests.support.msprobe import call, write_process

NAN, INF = np.nan, np.inf


def compared(folder, actual, golden, modes=("statistics", "statistics")):
    for side, values, mode in zip("ag", (actual, golden), modes, strict=True):
        array = values if isinstance(values, np.ndarray) else np.float32(values)
        write_process(folder / side, {"Torch.f.0.forward": call([], array)}, mode)
    return ma.compare(folder / "a", folder / "g").iloc[0]


def test_a_scale_shows_in_full(tmp_path):
    row = compared(tmp_path, [3.3, 4.4], [3, 4])
    assert [row.rel_l2_error, row.max_abs_error, row.estimated_error] == pytest.approx([0.1, 0.4, 0.1], rel=1e-3)
    assert (row.basis, row.verdict, np.isnan(row.cosine)) == ("statistics", "suspect", True)
    assert "statistics only" in row.reason


def test_the_last_printed_digit_is_no_error(tmp_path):
    for side, cells in (("a", "1.00001,-1,100.001"), ("g", "1,-1,100")):
        write_statistics(tmp_path / side, [("f", "float32", "(20000)", cells)])
    assert ma.compare(tmp_path / "a", tmp_path / "g").loc[0, ["rel_l2_error", "verdict"]].tolist() == [0, "ok"]


@pytest.mark.parametrize("modes", [("statistics", "statistics"), ("tensor", "statistics"), ("statistics", "tensor")])
@pytest.mark.parametrize(
    ("actual", "golden", "mismatches"),
    [
        ([1, NAN, 3], [1, 2, 3], 1),
        ([1, 2, 3], [1, NAN, 3], 1),
        ([1, INF, 3], [1, 2, 3], 1),
        ([1, -INF, 3], [1, 2, 3], 1),
        ([1, INF, 3], [1, NAN, 3], 1),
        ([1, NAN, 3], [NAN, 2, 3], 0),
        ([1, INF, 3], [1, 3, INF], 0),
    ],
)
def test_nonfinite_values_never_pass(tmp_path, actual, golden, mismatches, modes):
    row = compared(tmp_path, actual, golden, modes)
    assert (row.status, row.nonfinite_mismatches) == ("compared", mismatches)
    assert row.verdict != "ok"


def test_infinities_of_opposite_sign(tmp_path):
    assert compared(tmp_path, [1, INF], [1, -INF]).max_abs_error == INF


@pytest.mark.parametrize("mask", [-INF, -65504])
@pytest.mark.parametrize("golden_mask", [-INF, np.finfo("float32").min])
def test_mask_constants_are_equal_and_hide_nothing(tmp_path, mask, golden_mask):
    assert compared(tmp_path, np.float16([1, 2, mask]), [1, 2, golden_mask]).verdict == "ok"
    assert compared(tmp_path, np.float16([1, 4, mask]), [1, 2, golden_mask]).verdict != "ok"


def test_a_mask_in_values_against_one_in_statistics(tmp_path):
    assert compared(tmp_path, [1, 2, -INF], [1, 2, -INF], ("tensor", "statistics")).verdict == "ok"


def test_shapes_must_agree(tmp_path):
    row = compared(tmp_path, [1, 2, 3], [1, 3])
    assert (row.status, row.verdict) == ("error", "unknown")
    assert "shapes differ" in row.reason


@pytest.mark.parametrize("modes", [("md5", "md5"), ("tensor", "md5")])
def test_a_checksum_sees_what_statistics_cannot(tmp_path, modes):
    swapped = compared(tmp_path, [1, 2, 3], [3, 2, 1], modes)
    assert (swapped.basis, swapped.differing, swapped.max_abs_error) == ("checksum", 1, 0)
    assert swapped.verdict != "ok"
    same = compared(tmp_path, [1, NAN, 3], [1, NAN, 3], modes)
    assert (same.differing, same.cosine, same.verdict) == (0, 1, "ok")


def test_checksums_of_different_dtypes_say_nothing(tmp_path):
    row = compared(tmp_path, np.float16([1, 2]), [1, 2], ("md5", "md5"))
    assert (row.basis, row.verdict) == ("statistics", "ok")


def test_padding_is_no_error(tmp_path):
    header = "Input/Output,Index,Data Size,Data Type,Format,Shape,Max Value,Min Value,Avg Value\n"
    (tmp_path / "Relu.f.1.1.1760000000000000.csv").write_text(
        f"{header}Output,0,32,DT_FLOAT16,NC1HWC0,1x1x1x1x16,3,0,0.375\n"
    )
    row = ma.compare(tmp_path, {"f": np.float32([1, 2, 3]).reshape(1, 3, 1, 1)}).iloc[0]
    assert (row.basis, row.max_abs_error) == ("statistics", 0)


def test_scalar_arguments_are_exact(tmp_path):
    for side, values in (
        ("a", [1e-5, -INF, True, 2, NAN, -65504.0, INF]),
        ("g", [1.000001e-5, -INF, True, -2, NAN, -3.4e38, INF]),
    ):
        write_process(tmp_path / side, {"Torch.f.0.forward": call(values, None)})
    table = ma.compare(tmp_path / "a", tmp_path / "g")
    assert set(table.basis) == {"argument"}
    assert table.rel_l2_error.tolist() == pytest.approx([1e-6, 0, 0, 2, 0, 0, 0], rel=1e-3)


def printed(array):
    wide = array.astype(float)
    figures = {"min": wide.min(), "max": wide.max(), "mean": wide.mean(), "l2_norm": np.linalg.norm(wide)}
    return {name: float(f"{array.dtype.type(figure):g}") for name, figure in figures.items()}


@given(seed=st.integers(0, 999), dtype=st.sampled_from(["float16", "float32"]))
def test_bounds_never_exceed_the_true_errors(seed, dtype):
    random = np.random.default_rng(seed)
    golden = {f"t{size}": random.normal(random.normal(), 1, size).astype("float32") for size in (1, 2, 30, 900)}
    scale, shift, noise = random.normal(size=3) * 10.0 ** random.integers(-8, 0, 3)
    actual = {
        op: (g * (1 + scale) + shift + noise * random.normal(size=g.size)).astype(dtype) for op, g in golden.items()
    }
    sides = [
        ma.read_dump(side).assign(path=None).join(pd.DataFrame(map(printed, side.values())))
        for side in (actual, golden)
    ]
    bounds = ma.compare(*sides)
    for row, a, g in zip(bounds.itertuples(), actual.values(), golden.values(), strict=True):
        error = a.astype(float) - g
        assert row.max_abs_error <= abs(error).max()
        assert row.rel_l2_error <= np.linalg.norm(error) / np.linalg.norm(g.astype(float))
