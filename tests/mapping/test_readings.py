"""A tiled shape that can be read in several ways."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import msacc_nb as ma
from tests.support import tiling
from tests.support.ge import Dumped, write_dump

ORDERS = {"NC1HWC0": ["NCHW", "NHWC", "HWCN", "CHWN"], "FRACTAL_Z": ["NCHW", "NHWC", "HWCN", "CHWN"]}
ORDERS |= {"NDC1HWC0": ["NCDHW", "NDHWC"], "FRACTAL_Z_3D": ["NCDHW", "NDHWC", "DHWCN", "DHWNC"]}


def compared(folder, layout, order, golden, actual=None, with_shape=True):
    actual = golden if actual is None else actual
    stored = getattr(tiling, layout.lower())(actual.transpose([order.index(axis) for axis in ORDERS[layout][0]]))
    write_dump(folder, "op", [Dumped(stored, layout, golden.shape if with_shape else None)])
    return ma.compare(folder, {"op": golden})


@given(data=st.data(), layout=st.sampled_from(list(ORDERS)), with_shape=st.booleans())
def test_the_values_find_the_order_that_was_written(tmp_path_factory, data, layout, with_shape):
    order = data.draw(st.sampled_from(ORDERS[layout]))
    shape = data.draw(st.tuples(*[st.sampled_from([3, 3, 3, 1, 2])] * len(order)))
    golden = np.random.default_rng(0).normal(size=shape).astype("float16")
    row = compared(tmp_path_factory.getbasetemp() / "readings", layout, order, golden, with_shape=with_shape).iloc[0]
    assert row.max_abs_error == 0
    np.testing.assert_array_equal(ma.load_pair(row)[0], golden)


@pytest.mark.parametrize(("order", "basis"), [("NCHW", "the likeliest"), ("NHWC", "which agrees"), ("HWCN", "which")])
@pytest.mark.parametrize("factor", [1, 10])
def test_the_reading_is_named_and_a_fault_still_shows(tmp_path, order, basis, factor):
    golden = np.random.default_rng(0).normal(size=(4, 4, 4, 4)).astype("float32")
    table = compared(tmp_path / "dump", "NC1HWC0", order, golden, golden * factor)
    assert f"read as {order}, {basis}" in table["reason"].item()
    assert ma.diagnose(table)["kind"].tolist() == ["scale"] * (factor != 1)
    table.to_csv(tmp_path / "result.csv", index=False)
    np.testing.assert_array_equal(ma.load_tensor(ma.read_result(tmp_path / "result.csv")), golden * factor)


def test_values_that_fit_no_reading_keep_the_likeliest(tmp_path):
    golden, other = np.random.default_rng(0).normal(size=(2, 4, 4, 4, 4)).astype("float32")
    row = compared(tmp_path, "NC1HWC0", "NHWC", golden, other).iloc[0]
    assert (row.verdict, "read as NCHW, the likeliest" in row.reason) == ("suspect", True)


def test_axes_that_the_dump_states_are_not_overruled(tmp_path):
    golden = np.random.default_rng(0).normal(size=(4, 4, 4, 4)).astype("float32")
    write_dump(
        tmp_path,
        "op",
        [Dumped(tiling.nc1hwc0(golden.transpose(0, 3, 1, 2)), "NC1HWC0", golden.shape, axes="NCHW", origin="op")],
    )
    assert ma.diagnose(ma.compare(tmp_path, {"op": golden}))["kind"].tolist() == ["layout"]


def test_a_vector_as_one_column(tmp_path):
    golden = np.arange(1, 9, dtype="float16")
    write_dump(tmp_path, "op", [Dumped(tiling.fractal_nz(golden[:, None]), "FRACTAL_NZ", (8,))])
    row = ma.compare(tmp_path, {"op": golden}).iloc[0]
    assert (row.max_abs_error, "read as one column" in row.reason) == (0, True)
