import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import msacc_nb as ma

NAN, INF = math.nan, math.inf
LOWEST = float(np.finfo("f4").min)


def f2(*values):
    return np.array(values, np.float16)


def f4(*values):
    return np.array(values, np.float32)


def test_msaccucmps_published_values():
    expected = {"cosine": 0.873571, "max_abs_error": 3, "sum_rel_error": 0.25, "rel_l2_error": 0.690066}
    expected |= {"kl_divergence": 4.257903, "mean_abs_error": 1, "rmse": 1.581139, "max_rel_error": 0.25}
    expected |= {"mean_rel_error": 0.0625, "actual_mean": 2.75, "actual_std": 1.47902, "golden_mean": 1.75}
    expected |= {"golden_std": 1.47902, "elements": 4, "mismatch_ratio": 0.5, "nonfinite_mismatches": 0}
    assert ma.metrics(f4(1, 2, 3, 5), f4(1, 2, 0, 4)).to_dict() == pytest.approx(expected, abs=1e-6)


SAME = {
    "cosine": 1,
    "rel_l2_error": 0,
    "max_abs_error": 0,
    "nonfinite_mismatches": 0,
    "mismatch_ratio": 0,
    "kl_divergence": 0,
}


@pytest.mark.parametrize(
    ("actual", "golden", "expected"),
    [
        (f4(1, NAN, -INF, INF, 3), f4(1, NAN, -INF, INF, 3), SAME | {"actual_mean": 2, "elements": 5}),
        (f4(NAN), f4(NAN), SAME),
        (f2(1, 2, -INF), f4(1, 2, LOWEST), SAME | {"golden_mean": 1.5}),
        (f2(1, 2, -65504), f4(1, 2, LOWEST), SAME),
        (f2(1, 2, -65504), f4(1, 2, -1e9), SAME),
        (f2(1, 2, -65504), f4(1, 2, -INF), SAME),
        (f4(1, 2, LOWEST), f2(1, 2, -65504), SAME),
        (np.array([1, 2, -3.3895e38], ml_dtypes.bfloat16), f4(1, 2, LOWEST), SAME),
        (f2(1, -65504), f4(1, -9e4), {"max_abs_error": 24496}),
        (f2(1, -INF), f4(1, -9e4), {"nonfinite_mismatches": 1}),
        (f2(1, INF), f4(1, 1e12), {"nonfinite_mismatches": 1}),
        (f2(1, NAN), f4(1, LOWEST), {"nonfinite_mismatches": 1}),
        (f4(1, 0), f4(1, LOWEST), {"max_abs_error": -LOWEST}),
        (f4(1, NAN, 3, INF), f4(1, 2, 4, 4), {"nonfinite_mismatches": 2, "max_abs_error": INF, "mean_abs_error": 0.5}),
        (f4(INF, 1), f4(-INF, 1), {"nonfinite_mismatches": 1, "cosine": 1, "mismatch_ratio": 0.5}),
        (f4(1, 1), f4(NAN, 1), {"nonfinite_mismatches": 1}),
        (f4(NAN, NAN), f4(1, 2), {"cosine": NAN, "rel_l2_error": NAN, "max_abs_error": INF}),
        (f4(0, 0), f4(0, 0), SAME),
        (np.zeros((0, 4)), np.zeros((0, 4)), SAME | {"elements": 0}),
        (f4(0, 0), f4(1, 2), {"cosine": 0, "rel_l2_error": 1}),
        (f4(1, 2), f4(0, 0), {"cosine": 0, "rel_l2_error": INF}),
        (np.float32(2), np.float32(-2), {"cosine": -1}),
        (np.float32(2), f4(2), SAME),
        (np.array([2**53 + 1, 7]), np.array([2**53, 7]), {"max_abs_error": 1, "mismatch_ratio": 0.5}),
        (np.array([2**64 - 1], "u8"), np.array([2**64 - 4], "u8"), {"max_abs_error": 3}),
        (np.array([-(2**63)]), np.array([-(2**63) + 1]), {"max_abs_error": 1}),
        (np.array([16777217], "i4"), np.array([16777216], "i4"), {"max_abs_error": 1}),
        (np.array([10, 10], "u1"), np.array([9, 14], "u1"), {"max_abs_error": 4}),
        ([True, False], [True, True], {"rel_l2_error": 0.5**0.5}),
        ([1 + 1j, 2], [1 - 1j, 2], {"max_abs_error": 2, "cosine": 4 / 6}),
        (np.full(1000, 300, "f2"), np.full(1000, 300, "f2"), SAME | {"actual_std": 0}),
        (f4(1e20, 2e20), f4(1e20, 2e20), SAME),
        (f4(1e-20, 0), f4(-1e-20, 0), {"cosine": -1}),
        ([3e200, 4e200], [4e200, 3e200], {"cosine": 0.96, "rmse": 1e200, "actual_std": 5e199}),
        ([3e-200, 4e-200], [4e-200, 3e-200], {"cosine": 0.96, "rel_l2_error": 2**0.5 / 5}),
        ([3e-200, 4e-200], [4.0, 3.0], {"cosine": 0.96}),
        ([1, 3, -1.7e308, -1.7e308], [1, 2, -1.7e308, -1.7e308], {"cosine": 1, "rmse": 0.5, "actual_mean": -8.5e307}),
        (f4(10, 20, 30), f4(1, 2, 3), {"kl_divergence": 0}),
        (np.array([1, -8], ml_dtypes.int4), [1, -8], SAME),
    ],
)
def test_edge_cases(actual, golden, expected):
    assert ma.metrics(actual, golden)[list(expected)].to_dict() == pytest.approx(expected, nan_ok=True, abs=1e-14)


@pytest.mark.parametrize(
    ("first", "second"), [((2, 3), (3, 2)), ((3, 1), (1,)), ((0, 4), (3, 4)), ((4, 6), (2, 3, 4)), ((5,), (4,))]
)
def test_nothing_is_broadcast_cut_or_scrambled(first, second):
    with pytest.raises(ma.DumpError, match="shapes differ"):
        ma.metrics(np.ones(first), np.ones(second))


def test_tolerances_follow_the_coarser_type_unless_given():
    assert ma.metrics(f2(1), f4(1.001)).mismatch_ratio == 0
    assert ma.metrics(f4(1), f4(1.001)).mismatch_ratio == 1
    assert ma.metrics(f4(1), f4(1.001), rtol=0.01).mismatch_ratio == 0
    with pytest.raises(ma.DumpError, match="rtol"):
        ma.metrics(f4(1), f4(1), rtol=NAN)


def exact(actual, golden):
    a, g = ([Fraction(value) for value in array.tolist()] for array in (actual, golden))
    n, errors = len(a), [abs(x - y) for x, y in zip(a, g, strict=True)]
    relative = [error / abs(y) if abs(y) > 2**-52 else 0 for error, y in zip(errors, g, strict=True)]
    aa, gg, ee = (sum(value**2 for value in values) for values in (a, g, errors))

    def distribution(values):
        raised = [max((value - min(values)) / (max(values) - min(values) or 1), Fraction(2) ** -23) for value in values]
        return [value / sum(raised) for value in raised]

    return {
        "cosine": sum(x * y for x, y in zip(a, g, strict=True)) / math.sqrt(aa * gg) if aa * gg else float(aa == gg),
        "rel_l2_error": math.sqrt(ee / gg) if gg else INF if ee else 0,
        "max_abs_error": max(errors),
        "mean_abs_error": sum(errors) / n,
        "rmse": math.sqrt(ee / n),
        "max_rel_error": max(relative),
        "sum_rel_error": sum(relative),
        "kl_divergence": math.fsum(p * math.log(p / q) for p, q in zip(distribution(a), distribution(g), strict=True)),
        "actual_std": math.sqrt(aa / n - (sum(a) / n) ** 2),
        "golden_std": math.sqrt(gg / n - (sum(g) / n) ** 2),
    }


ELEMENTS = {
    "f2": st.floats(-6e4, 6e4, width=16),
    "f4": st.floats(-6e4, 2.0**100, width=32),
    "i1": st.integers(-128, 127),
    "i4": st.integers(-60_000, 2**31 - 1),
}


@given(st.data(), st.integers(1, 40), st.sampled_from(list(ELEMENTS)), st.sampled_from(list(ELEMENTS)))
def test_the_kernel_against_exact_arithmetic(data, size, first, second):
    actual, golden = (data.draw(hnp.arrays(code, size, elements=ELEMENTS[code])) for code in (first, second))
    expected = {name: float(value) for name, value in exact(actual, golden).items()}
    assert ma.metrics(actual, golden)[list(expected)].to_dict() == pytest.approx(expected, rel=1e-9, abs=1e-12)


def test_an_output_of_zeros_has_a_relative_error_of_exactly_1():
    for golden in np.random.default_rng(0).standard_normal((20, 999), np.float32):
        assert ma.metrics(np.zeros_like(golden), golden).rel_l2_error == 1


def test_a_large_mean_does_not_swamp_the_spread():
    golden = 1e9 + np.random.default_rng(0).standard_normal(100_000)
    assert ma.metrics(golden, golden).golden_std == pytest.approx(golden.std(), rel=1e-9)


@pytest.mark.parametrize(
    ("actual", "golden", "overflow", "underflow"),
    [
        (f2(INF, NAN), f4(9e4, 1), True, False),
        (f4(INF, 1), f4(2, 1), True, False),
        (f2(65504, 1), f4(9e4, 1), True, False),
        (np.array([1000, 1], "f4").astype(ml_dtypes.float8_e4m3fn), f4(1000, 1), True, False),
        (f2(-INF, -65504, 1), f4(-INF, LOWEST, 1), False, False),
        (f2(0, 1), f4(1e-9, 1), False, True),
        (f2(0, 1), f4(1e-3, 1), False, False),
    ],
)
def test_overflow_and_underflow_flags(actual, golden, overflow, underflow):
    assert ma.compare({"op": actual}, {"op": golden}).iloc[0][["overflow", "underflow"]].tolist() == [
        overflow,
        underflow,
    ]


def test_facts_about_the_error():
    row = ma.compare({"op": f4(2.5, NAN, 6.5, INF, 4.5)}, {"op": f4(1, 2, 3, 4, 2)}).iloc[0]
    facts = {
        "actual_nan": 1,
        "actual_inf": 1,
        "first_nonfinite": 1,
        "fit_scale": 2,
        "fit_offset": 0.5,
        "actual_max": 6.5,
    }
    assert row[list(facts)].to_dict() == pytest.approx(facts)
    masked = ma.compare({"op": f4(2, -1, -65504)}, {"op": f4(1, 2, -65504)}).iloc[0]
    assert (masked.cosine, masked.signal_error) == pytest.approx((1, 2**0.5))


@pytest.mark.parametrize(
    ("actual", "golden", "error"),
    [
        (np.int32(-65500), np.int32(-65540), 40),
        (np.int64(-65504), np.int64(-2_000_065_504), 2e9),
        (np.float32(-65450), np.float32(-65560), 110),
    ],
)
def test_values_that_only_look_like_masks_stay_in_the_sums(actual, golden, error):
    assert ma.metrics(actual, golden)[["max_abs_error", "rmse"]].tolist() == [error, error]
