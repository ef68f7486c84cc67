"""Single tensors that mislead tools which go by one metric."""

import ml_dtypes
import numpy as np
import pytest

import msacc_nb as ma
from tests.support.runs import f32, graph, noisy, normal, one, suspects, verdicts

NAN, INF = np.nan, np.inf
HALVES = [np.float16, ml_dtypes.bfloat16]
SHAPES = [(3,), (4, 50), (2, 40, 45, 50)]


@pytest.mark.parametrize("shape", SHAPES)
def test_zeros_are_equal(shape):
    assert one(np.zeros(shape, np.float16), np.zeros(shape, np.float32)).verdict == "ok"


@pytest.mark.parametrize("shape", SHAPES)
def test_zeroed_and_nan_outputs_are_flagged_and_sort_as_worst(shape):
    golden = normal(*shape)
    holed = golden.copy()
    holed.flat[1] = NAN
    table = ma.compare({"a": golden, "b": golden * 0, "c": holed}, dict.fromkeys("abc", golden))
    assert table.query("verdict != 'ok'")["op"].tolist() == ["b", "c"]
    assert set(table.nlargest(2, "max_abs_error")["op"]) == set(table.nlargest(2, "score")["op"]) == {"b", "c"}
    assert "values are 0" in table["evidence"][1]


def test_the_same_nonfinite_values_are_equal_and_others_are_not():
    assert one(f32(1, 2, -INF), f32(1, 2, -INF)).verdict == "ok"
    both_nan = one(f32(1, NAN, 3), f32(1, NAN, 3))
    assert both_nan.verdict == "ok"
    assert "NaN" in both_nan.reason
    assert one(f32(1, INF), f32(1, -INF)).verdict == "suspect"
    assert one(f32(1, 2), f32(1, NAN)).verdict == "suspect"
    assert one(f32(NAN, NAN), f32(1, 2)).verdict == "suspect"


def test_nonfinite_values_are_counted_and_placed():
    row = one(f32(1, NAN, 3, INF), f32(1, 2, 3, 4))
    assert (row.verdict, row.kind, row.actual_mean) == ("suspect", "overflow", 2)
    assert "1 NaN and 1 inf that the golden lacks, the first at index 1" in row.evidence


@pytest.mark.parametrize("mask", [-65504, -1e4, -1e9, -3.4028235e38])
def test_mask_constants_do_not_hide_the_signal(mask):
    assert one(f32(2, -1, mask), f32(1, 2, mask)).verdict == "suspect"
    keep, scores = np.tri(40, dtype=bool), normal(3, 40, 40)
    row = one(np.where(keep, scores * 1.2, np.float32(mask)), np.where(keep, scores, np.float32(mask)))
    assert (row.verdict, row.kind) == ("suspect", "scale")
    assert "1.20 × golden" in row.evidence


@pytest.mark.parametrize("cast", [-65504, -INF])
@pytest.mark.parametrize("mask", [-1e12, np.finfo(np.float32).min])
def test_a_clamped_mask_is_no_fault(cast, mask):
    assert one(np.array([1, 2, cast], np.float16), f32(1, 2, mask)).verdict == "ok"


@pytest.mark.parametrize("values", [np.full(1000, 300, np.float16), f32(1, 2, -3.4028235e38)])
def test_large_equal_values_do_not_overflow_the_sums(values):
    assert one(values, values)[["cosine", "verdict"]].tolist() == [1, "ok"]


@pytest.mark.parametrize("dtype", [np.float32, *HALVES])
@pytest.mark.parametrize("rows", [1, 400])
def test_a_small_column_of_zeros_is_found(dtype, rows):
    golden = np.tile(f32([600, 300, 80, 40, 0.9], [100, 500, 60, 20, 0.8]), (rows, 1))
    golden *= 1 + (rows > 1) * 0.1 * normal(*golden.shape)
    actual = golden.astype(dtype)
    actual[:, 4] = 0
    row = one(actual, golden)
    assert (row.verdict, row.kind) == ("suspect", "channel")
    assert "axis 1, index 4 is all zero" in row.evidence


@pytest.mark.parametrize(
    ("actual", "golden", "factor"),
    [
        (f32(2, 4, 6), f32(1, 2, 3), "2.00"),
        (f32(-5), f32(5), "-1.00"),
        (f32(1, 2, 3), f32(4, 8, 12), "0.25"),
        (f32(3, -0.8, -2.4), f32(-3, 0.8, 2.4), "-1.00"),
    ],
)
def test_a_factor_is_named(actual, golden, factor):
    row = one(actual, golden)
    assert (row.verdict, row.kind) == ("suspect", "scale")
    assert f"{factor} × golden" in row.evidence


def test_a_constant_is_named():
    row = one(f32(1.5, 2.5, 3.5), f32(1, 2, 3))
    assert (row.kind, row.evidence) == ("offset", "actual ≈ golden + 0.5, which explains 100% of the error")


def test_integers_are_judged_exactly():
    assert one(np.array([2**53 + 1, 7]), np.array([2**53, 7]))[["verdict", "max_abs_error"]].tolist() == ["suspect", 1]
    assert one(np.uint8([10, 10]), np.uint8([9, 14]))[["verdict", "max_abs_error"]].tolist() == ["suspect", 4]
    ids = np.arange(100_000, 200_000)
    assert "1 of 100,000 values differ" in one(ids + (ids == 150_000), ids).evidence
    assert one(ids > 100_001, ids > 100_000).verdict == "suspect"


def test_odd_shapes():
    shapes = {"a": [(0, 4), (0, 4)], "b": [(0, 4), (3, 4)], "c": [(), (1,)], "d": [(3, 1), (1,)]}
    table = ma.compare(*({name: np.ones(pair[side], np.float32) for name, pair in shapes.items()} for side in (0, 1)))
    assert table["status"].tolist() == ["compared", "error", "compared", "error"]
    assert table["verdict"].tolist() == ["ok", "unknown", "ok", "unknown"]


def top_k_run(values, indices, golden_indices, op_type="TopK"):
    sides = [{"k:output:0": values, "k:output:1": np.array(side)} for side in (indices, golden_indices)]
    return ma.compare(*sides, graph=graph(k=op_type))


def test_a_tie_is_no_suspect_where_the_type_is_known():
    table = top_k_run(f32(9, 9, 1), [2, 1, 0], [1, 2, 0])
    assert suspects(table) == []
    assert "tie" in table["evidence"][1]
    assert suspects(top_k_run(f32([7, 3, 3], [5, 5, 0]), [[0, 4, 2], [9, 8, 1]], [[0, 2, 4], [8, 9, 1]])) == []
    assert suspects(top_k_run(f32(9, 9, 1), [2, 1, 0], [1, 2, 0], "Gather")) == ["k"]


def test_wrong_indices_are_no_tie():
    assert suspects(top_k_run(f32(9, 5, 1), [2, 1, 0], [1, 2, 0])) == ["k"]


@pytest.mark.parametrize(("picked", "expected"), [([1, 0], []), ([2, 0], ["best"])])
def test_a_tie_is_checked_against_the_input(picked, expected):
    x = f32([4, 4, 1], [9, 2, 3])
    sides = [{"x": x, "best": np.array(indices)} for indices in (picked, [0, 0])]
    assert suspects(ma.compare(*sides, graph=graph(x="Data", best="ArgMaxV2 x"))) == expected


def test_indices_that_rounding_flips_pass_and_are_not_called_a_tie():
    x = 1 + normal(400, 50) / 20
    half = x.astype(ml_dtypes.bfloat16)
    sides = [{"x": side, "best": side.astype(np.float32).argmax(1)} for side in (half, x)]
    table = ma.compare(*sides, graph=graph(x="Data", best="ArgMaxV2 x"))
    assert table["differing"][1] > 0
    assert verdicts(table)["best"] == "ok"
    assert "of 400 tokens get another choice" in table["evidence"][1]
    assert "tie" not in table["evidence"][1]


def test_a_tiny_error_keeps_its_digits():
    golden = np.ones(3)
    assert one(golden + 1e-8, golden).rel_l2_error == pytest.approx(1e-8)


def test_a_changed_top_class_is_told():
    table = ma.compare({"y": f32(5, 5.01, 1)}, {"y": f32(5.01, 5, 1)})
    for text in (
        table["evidence"][0],
        ma.finding(table),
        ma.top_k(table, "y")["evidence"][0],
        *ma.diagnose(table)["evidence"],
    ):
        assert "top class changed from 0 to 1, by a margin of 0.01" in text
    assert table["verdict"][0] == "suspect"


def test_a_top_class_that_rounding_changes_is_no_fault():
    row = one(np.float16([5, 5.002, 1]), f32(5.0019, 5.001, 1))
    assert row.verdict == "ok"
    assert "top class changed" in row.evidence


@pytest.mark.parametrize(("shape", "index"), [((1_000_000,), [500_003]), ((1000, 1000), [500, 3])])
def test_a_lone_wrong_element_is_located(shape, index):
    golden = normal(*shape)
    actual = golden.copy()
    actual[tuple(index)] = 50
    assert f"the element at {index} is 50 where" in one(actual, golden).evidence


@pytest.mark.parametrize("shape", SHAPES[1:])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_one_wrong_element_is_found(shape, dtype):
    golden = normal(*shape)
    actual = golden.astype(dtype)
    actual.flat[-1] += 0.5
    assert one(actual, golden).verdict == "suspect"


@pytest.mark.parametrize("repeats", [1, 500])
def test_the_limit_of_float16_is_saturation(repeats):
    row = one(np.tile(np.float16([65504, 1e4]), repeats), np.tile(f32(9e4, 1e4), repeats))
    assert (row.verdict, row.kind) == ("suspect", "saturation")
    assert "stop at 65504, the limit of float16, while the golden reaches 90000" in row.evidence


def test_values_lost_below_float16_are_flagged():
    golden = normal(50, 50) * 1e-8
    row = one(golden.astype(np.float16), golden)
    assert (row.verdict, row.kind) == ("suspect", "precision")
    assert "underflow" in row.evidence


def test_a_coarser_type_inside_is_named():
    golden = normal(64, 64)
    table = ma.compare(
        {"x": golden, "y": (golden * 3).astype(ml_dtypes.bfloat16).astype(np.float32)}, {"x": golden, "y": golden * 3}
    )
    assert table["kind"][1] == "precision"
    assert "7 mantissa bits, as in bfloat16" in table["evidence"][1]


@pytest.mark.parametrize("dtype", [*HALVES, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
@pytest.mark.parametrize("shape", [(), (2,), (3,), (17,), (6, 5), (2, 16, 9, 9)])
def test_rounding_is_never_a_fault(dtype, shape):
    golden = {f"t{seed}": np.asarray(normal(*shape, seed=seed) * 3) for seed in range(30)}
    golden |= {f"r{name}": np.maximum(values, 0) for name, values in golden.items()}
    table = ma.compare(
        {name: values.astype(dtype) for name, values in golden.items()},
        golden,
        graph=graph(**dict.fromkeys(golden, "Const")),
    )
    assert set(table["verdict"]) == {"ok"}


def test_a_given_tolerance_decides():
    golden = normal(40, 40)
    assert one(noisy(golden, 1e-4), golden).verdict == "ok"
    strict = one(noisy(golden, 1e-4), golden, rtol=1e-5, atol=1e-5)
    assert strict.verdict == "suspect"
    assert "outside rtol 1e-05 and atol 1e-05" in strict.evidence
    assert one(golden * 1.1, golden, rtol=0.2).verdict == "ok"


def test_the_core_that_went_wrong_is_named():
    golden = normal(8 * 256)
    actual = golden.copy()
    actual[3 * 256 : 4 * 256] = 0
    row = ma.compare(ma.read_dump({"z": actual}).assign(blockdim=8), {"z": golden}).iloc[0]
    assert "core 3 of 8 (elements 768 to 1,023)" in row.evidence
