import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import msacc_nb as ma
from msacc_nb.containers.ge_codes import GE_FORMATS
from msacc_nb.core import layouts
from tests.support import tiling
from tests.support.ge import Dumped, write_dump


def counting(*shape):
    return np.arange(1, np.prod(shape, dtype=int) + 1, dtype=np.float32).reshape(shape) + 10


def loaded(folder, dumped):
    return ma.load_tensor(ma.read_dump(write_dump(folder, "op", [dumped])).iloc[0])


def compared(folder, dumped, golden):
    if isinstance(golden, Dumped):
        golden = write_dump(folder / "golden", "op", [golden])
    return ma.compare(
        write_dump(folder / "actual", "op", [dumped]), {"op": golden} if isinstance(golden, np.ndarray) else golden
    ).iloc[0]


@pytest.mark.parametrize(
    ("layout", "axes", "shape", "stored_shape", "groups", "index", "flat"),
    [
        ("FRACTAL_NZ", "", (20, 18), (2, 2, 16, 16), 1, (17, 3), 275),
        ("FRACTAL_NZ", "", (20, 18), (2, 2, 16, 16), 1, (2, 17), 545),
        ("NDC1HWC0", "NCDHW", (1, 20, 2, 1, 3), (1, 2, 2, 1, 3, 16), 1, (0, 17, 1, 0, 2), 177),
        ("FRACTAL_Z_3D", "DHWCN", (2, 1, 3, 20, 5), (12, 1, 16, 16), 1, (1, 0, 2, 17, 4), 2881),
        ("FRACTAL_Z", "NCHW", (32, 1, 1, 1), (2, 1, 16, 16), 32, (17, 0, 0, 0), 273),
    ],
)
def test_worked_examples(tmp_path, layout, axes, shape, stored_shape, groups, index, flat):
    stored = np.zeros(stored_shape, np.float16)
    stored.flat[flat] = 1
    array = loaded(tmp_path, Dumped(stored, layout, shape, groups=groups, axes=axes))
    assert array.shape == shape
    assert np.argwhere(array).tolist() == [list(index)]


def test_two_groups_share_a_block_diagonal_tile(tmp_path):
    stored = np.full((1, 1, 16, 16), 99, np.float16)
    stored[0, 0, :2, :3], stored[0, 0, 2:4, 3:6] = [[1, 2, 3], [4, 5, 6]], [[7, 8, 9], [10, 11, 12]]
    assert loaded(tmp_path, Dumped(stored, "FRACTAL_Z", (4, 3, 1, 1), groups=2)).ravel().tolist() == list(range(1, 13))


WIDE, NARROW = st.integers(1, 37), st.integers(1, 3)
FILTERS_2D, FILTERS_3D = ("NCHW", "NHWC", "HWCN", "CHWN"), ("NCDHW", "NDHWC", "DHWCN", "DHWNC")
BATCHES = st.lists(NARROW, max_size=2).flatmap(lambda batch: st.tuples(*map(st.just, batch), WIDE, WIDE))
CASES = {
    "NC1HWC0": (tiling.nc1hwc0, st.tuples(NARROW, WIDE, NARROW, NARROW), FILTERS_2D),
    "NC1HWC0_C04": (tiling.nc1hwc0, st.tuples(NARROW, st.integers(1, 4), NARROW, NARROW), FILTERS_2D),
    "NDC1HWC0": (tiling.ndc1hwc0, st.tuples(NARROW, WIDE, NARROW, NARROW, NARROW), FILTERS_3D),
    "FRACTAL_NZ": (tiling.fractal_nz, BATCHES, ()),
    "FRACTAL_NZ_C0_8": (tiling.fractal_nz, BATCHES, ()),
    "FRACTAL_ZZ": (tiling.fractal_zz, BATCHES, ()),
    "FRACTAL_Z": (tiling.fractal_z, st.tuples(WIDE, WIDE, NARROW, NARROW), FILTERS_2D),
    "FRACTAL_Z_C04": (tiling.fractal_z_c04, st.tuples(WIDE, st.integers(1, 4), NARROW, NARROW), FILTERS_2D),
    "FRACTAL_Z_3D": (tiling.fractal_z_3d, st.tuples(WIDE, WIDE, NARROW, st.just(1), NARROW), FILTERS_3D),
    "FRACTAL_Z_3D_TRANSPOSE": (
        tiling.fractal_z_3d_transpose,
        st.tuples(WIDE, WIDE, NARROW, st.just(1), NARROW),
        FILTERS_3D,
    ),
    "C1HWNCoC0": (tiling.c1hwncoc0, st.tuples(NARROW, WIDE, NARROW, NARROW), FILTERS_2D),
    "C1HWC0": (tiling.c1hwc0, st.tuples(WIDE, st.just(1), NARROW, NARROW), FILTERS_2D),
}
few_examples = settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])


def test_every_formula_has_a_case():
    assert {layouts.LAYOUTS[name] for name in CASES} == set(layouts.LAYOUTS.values())


@pytest.mark.parametrize("layout", CASES)
@few_examples
@given(data=st.data())
def test_tile_then_untile(tmp_path, small_blocks, layout, data):
    tile, shapes, orders = CASES[layout]
    array = counting(*data.draw(shapes))
    stored = tile(array, data.draw(st.sampled_from([4, 8, 16, 32])))
    axes = data.draw(st.sampled_from(orders)) if orders else ""
    logical = array.transpose([orders[0].index(letter) for letter in axes]) if axes else array
    small_blocks(data.draw(st.sampled_from([256, 1 << 17])))
    np.testing.assert_array_equal(loaded(tmp_path, Dumped(stored, layout, logical.shape, axes=axes)), logical)


@few_examples
@given(
    st.integers(2, 20), st.integers(1, 5), st.integers(1, 6), st.sampled_from([8, 16, 32]), st.sampled_from(FILTERS_2D)
)
def test_grouped_filters(tmp_path, small_blocks, groups, each, channels, c0, axes):
    array = counting(groups * each, channels, 2, 1)
    logical = array.transpose(["NCHW".index(letter) for letter in axes])
    dumped = Dumped(tiling.fractal_z(array, c0, groups), "FRACTAL_Z", logical.shape, groups=groups, axes=axes)
    small_blocks(512)
    np.testing.assert_array_equal(loaded(tmp_path, dumped), logical)


@pytest.mark.parametrize(
    ("layout", "golden", "tile", "options"),
    [
        ("FRACTAL_Z", counting(20, 3), tiling.fractal_z_matrix, {"axes": "ND"}),
        ("FRACTAL_Z", counting(20, 3), tiling.fractal_z_matrix, {}),
        ("NC1HWC0", counting(1, 3, 2, 2), tiling.nc1hwc0, {"axes": "ND"}),
        ("FRACTAL_Z", counting(4, 3, 2, 2), lambda x: tiling.fractal_z(x, groups=2), {"groups": 2}),
        ("FRACTAL_Z", counting(32, 16, 1, 1), lambda x: tiling.fractal_z(x, groups=2), {"groups": 2}),
        ("FRACTAL_Z", counting(5, 2, 2, 3), lambda x: tiling.fractal_z(x.transpose(0, 3, 1, 2)), {"axes": "NHWC"}),
        ("NDC1HWC0", counting(1, 2, 3, 4, 5), lambda x: tiling.ndc1hwc0(x.transpose(0, 4, 1, 2, 3)), {"axes": "NDHWC"}),
        ("NDC1HWC0", counting(1, 20, 2, 1, 3), tiling.ndc1hwc0, {}),
        ("FRACTAL_NZ", counting(4, 8).astype(np.int8), lambda x: tiling.fractal_nz(x, 32), {}),
        ("FRACTAL_NZ", counting(2, 3, 4, 5), tiling.fractal_nz, {}),
        ("FRACTAL_NZ", counting(1, 1000), tiling.fractal_nz, {"axes": "NCHW"}),
        ("FRACTAL_NZ", counting(20), lambda x: tiling.fractal_nz(x[None]), {}),
        ("FRACTAL_NZ", counting(20), lambda x: tiling.fractal_nz(x[:, None]), {}),
        ("NC1HWC0", counting(20), lambda x: tiling.nc1hwc0(x.reshape(1, 20, 1, 1)), {"axes": "NCHW"}),
        ("NC1HWC0", counting(3, 2, 2), lambda x: tiling.nc1hwc0(x[None]), {"axes": "NCHW"}),
        ("NC1HWC0", counting(3, 20), lambda x: tiling.nc1hwc0(x[:, :, None, None]), {"axes": "NCHW"}),
        ("FRACTAL_ZZ", counting(20, 18), tiling.fractal_zz, {}),
        ("NCHW", counting(1, 4, 5, 3), lambda x: x.transpose(0, 3, 1, 2), {"axes": "NHWC"}),
        ("NCHW", counting(2, 2, 2, 2), lambda x: x.transpose(0, 3, 1, 2), {"axes": "NHWC"}),
        ("NHWC", counting(4, 5), lambda x: x, {"axes": "NCHW"}),
    ],
)
@pytest.mark.parametrize("header_has_shape", [True, False])
def test_forms_that_msaccucmp_misreads(tmp_path, layout, golden, tile, options, header_has_shape):
    dumped = Dumped(np.ascontiguousarray(tile(golden)), layout, golden.shape if header_has_shape else None, **options)
    row = compared(tmp_path, dumped, golden)
    assert (row.status, row.max_abs_error, row.elements, row["shape"]) == ("compared", 0, golden.size, golden.shape)


def test_padding_is_not_compared_between_two_devices(tmp_path):
    stored = tiling.nc1hwc0(counting(1, 5, 5, 2).transpose(0, 3, 1, 2))
    zeroed = np.where(stored == tiling.PADDING, 0, stored)
    row = compared(tmp_path, Dumped(stored, "NC1HWC0", (1, 5, 5, 2)), Dumped(zeroed, "NC1HWC0", (1, 5, 5, 2)))
    assert (row.max_abs_error, row.elements) == (0, 50)


def test_two_different_tilings_of_regrouped_shapes(tmp_path, small_blocks):
    array = counting(2, 20, 3, 5)
    small_blocks(64)
    actual = Dumped(tiling.nc1hwc0(array), "NC1HWC0", array.shape)
    row = compared(tmp_path, actual, Dumped(tiling.fractal_nz(array.reshape(2, 300)), "FRACTAL_NZ", (2, 300)))
    assert (row.max_abs_error, row.elements) == (0, 600)
    assert "reshaped" in row.reason


def test_two_plain_orders_are_transposed_by_their_letters(tmp_path):
    array = counting(2, 2, 2, 2)
    assert compared(tmp_path, Dumped(array, "NCHW"), Dumped(array.transpose(0, 2, 3, 1), "NHWC")).max_abs_error == 0


def test_a_golden_in_the_rival_order_is_transposed_and_the_row_says_so(tmp_path):
    array = counting(1, 3, 4, 5)
    row = compared(tmp_path, Dumped(tiling.nc1hwc0(array), "NC1HWC0", array.shape), array.transpose(0, 2, 3, 1))
    assert row.max_abs_error == 0
    assert "transposed from NHWC" in row.reason


def test_a_short_vector_in_nz_is_called_ambiguous(tmp_path):
    row = compared(tmp_path, Dumped(tiling.fractal_nz(counting(1, 5)), "FRACTAL_NZ", (5,)), counting(5))
    assert "ambiguous" in row.reason


def test_a_shape_that_the_formula_does_not_give_is_an_error(tmp_path):
    row = compared(tmp_path, Dumped(np.ones((1, 1, 2, 2, 16), "f2"), "NC1HWC0", (1, 40, 2, 2)), counting(1, 40, 2, 2))
    assert (row.status, row.verdict) == ("error", "unknown")
    assert "cannot be stored as NC1HWC0" in row.reason


def test_an_undefined_layout_compares_only_with_its_like(tmp_path):
    dumped = Dumped(counting(2, 4, 16, 16), "FRACTAL_ZN_LSTM", (20, 40))
    alike, plain = compared(tmp_path, dumped, dumped), compared(tmp_path, dumped, counting(20, 40))
    assert (alike.status, alike.max_abs_error, plain.status) == ("compared", 0, "error")
    assert "as stored" in alike.reason
    assert "FRACTAL_ZN_LSTM has no known definition" in plain.reason


@pytest.fixture
def own_layouts():
    before = dict(layouts.LAYOUTS)
    yield
    layouts.LAYOUTS.clear()
    layouts.LAYOUTS.update(before)


def test_a_registered_layout(tmp_path, own_layouts):
    golden = counting(3, 8)
    dumped = Dumped(golden.reshape(3, 2, 4).swapaxes(0, 1), "FRACTAL_ZN_LSTM", (3, 8))
    assert compared(tmp_path, dumped, golden).status == "error"
    ma.register_layout("FRACTAL_ZN_LSTM", lambda index, shape, stored: (index[1] // 4, index[0], index[1] % 4))
    assert compared(tmp_path, dumped, golden).max_abs_error == 0


@pytest.mark.parametrize(
    "formula", [lambda index, *_: (index[0] + 1, index[1]), lambda index, *_: (-index[0], index[1]), lambda *_: 1 / 0]
)
def test_a_bad_registered_formula_costs_a_row(tmp_path, own_layouts, formula):
    ma.register_layout("FRACTAL_ZN_LSTM", formula)
    row = compared(tmp_path, Dumped(counting(3, 8), "FRACTAL_ZN_LSTM", (3, 8)), counting(3, 8))
    assert row.status == "error"
    assert "formula" in row.reason


def test_every_format_number_has_a_name():
    assert set(GE_FORMATS) == {*range(55), 255}
    assert [GE_FORMATS[n] for n in (16, 28, 35, 47, 49, 54)] == [
        "HWCN",
        "FRACTAL_ZZ",
        "NC",
        "NCL",
        "C1HWC0",
        "FRACTAL_NZ_C0_8",
    ]


def test_a_window_reads_exact_values(tmp_path):
    array = counting(2, 40, 5, 3)
    row = compared(tmp_path, Dumped(tiling.nc1hwc0(array), "NC1HWC0", array.shape), array)
    for part in ma.load_pair(row, window=np.s_[1:, 13:35, 2:4]):
        np.testing.assert_array_equal(part, array[1:, 13:35, 2:4])
