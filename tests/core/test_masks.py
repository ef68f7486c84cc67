"""Values, their listing and statistics agree on what a mask is."""

import numpy as np
import pytest

import msacc_nb as ma

LOWEST = float(np.finfo("float32").min)
PAIRS = [
    *((-65504, golden, True) for golden in (-1e9, -1e12, LOWEST, -np.inf)),
    *((-np.inf, golden, True) for golden in (-1e9, LOWEST)),
    *((actual, golden, False) for actual in (-65504, -np.inf) for golden in (-9e4, -1e6)),
]


@pytest.mark.parametrize(("actual", "golden", "is_mask"), PAIRS)
def test_a_float16_floor_is_a_mask_only_against_a_mask_constant(actual, golden, is_mask):
    sides = {"x": np.array([1, 2, actual], "float16")}, {"x": np.array([1, 2, golden], "float32")}
    table = ma.compare(*sides)
    assert (table["masked"][0] == 1, ma.worst_elements(table, 1)["abs_error"][0] == 0) == (is_mask, is_mask)
    recorded = [
        ma.read_dump(side).assign(path=None, min=low, max=2.0, nan_count=0.0, inf_count=float(np.isinf(low)))
        for side, low in zip(sides, (actual, golden), strict=True)
    ]
    assert (ma.compare(*recorded)["verdict"][0] == "ok") == is_mask
