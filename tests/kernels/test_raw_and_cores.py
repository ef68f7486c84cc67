import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import msacc_nb as ma
from tests.support.kernel_case import tensor_entry, write_bin, write_case, write_output


def as_nz(matrix, width):
    padded = np.pad(matrix, [(0, -matrix.shape[0] % 16), (0, -matrix.shape[1] % width)], constant_values=99)
    return padded.reshape(len(padded), -1, width).transpose(1, 0, 2).copy()


def as_nc1hwc0(image, width):
    padded = np.pad(image, [(0, 0), (0, -image.shape[1] % width), (0, 0), (0, 0)], constant_values=99)
    return padded.reshape(len(image), -1, width, *image.shape[2:]).transpose(0, 1, 3, 4, 2).copy()


@pytest.mark.parametrize(
    ("raw", "dtype", "values"),
    [(b"\x80\x3f\x00\xc0", "bfloat16", [1, -2]), (b"\x80\x3f", ml_dtypes.bfloat16, [1]), (b"\xf1", "int4", [1, -1])],
)
def test_hand_worked_bytes(tmp_path, raw, dtype, values):
    (tmp_path / "x.bin").write_bytes(raw)
    assert ma.load_tensor(ma.read_raw(tmp_path / "x.bin", dtype)).tolist() == values


@pytest.mark.parametrize(
    ("dtype", "width", "shape", "layout", "options"),
    [
        ("float16", 16, (20, 40), "FRACTAL_NZ", {}),
        ("int8", 32, (3, 40), "nz", {}),
        ("float32", 8, (20, 24), "FRACTAL_NZ", {}),
        ("float32", 16, (20, 24), "FRACTAL_NZ", {}),
        ("float32", 8, (16, 32), "FRACTAL_NZ", {"c0": 8}),
        ("float16", 4, (16, 8), "FRACTAL_NZ", {"stored_shape": (2, 1, 16, 4)}),
        ("float16", 16, (2, 19, 3, 2), "NC1HWC0", {}),
        ("float16", 4, (1, 3, 2, 2), "NC1HWC0_C04", {}),
    ],
)
def test_tiled_file_loads_and_compares(tmp_path, dtype, width, shape, layout, options):
    logical = (np.arange(np.prod(shape)) % 97).reshape(shape).astype(dtype)
    path = write_bin(tmp_path / "x.bin", (as_nz if len(shape) == 2 else as_nc1hwc0)(logical, width))
    table = ma.read_raw(str(path), dtype, shape, layout, **options)
    np.testing.assert_array_equal(ma.load_tensor(table), logical)
    assert ma.compare(table, write_bin(tmp_path / "golden.bin", logical))["max_abs_error"].tolist() == [0]


def test_channels_last(tmp_path):
    image = np.arange(12, dtype="float16").reshape(1, 3, 2, 2)
    path = write_bin(tmp_path / "x.bin", as_nc1hwc0(image, 16))
    table = ma.read_raw(path, "float16", (1, 2, 2, 3), "NC1HWC0", axes="NHWC", name="relu")
    assert table["tensor"].item() == "relu:output:0"
    np.testing.assert_array_equal(ma.load_tensor(table), image.transpose(0, 2, 3, 1))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("float32", (16, 32), "FRACTAL_NZ"), "c0=16 or c0=8"),
        (("float16", (16, 32)), "2,048 bytes, but .* takes 1,024"),
        (("float17", 4), "no known dtype"),
        (("float32", (-1, 32)), "negative"),
        (("float32", (16, 32), "ZIGZAG"), "ZIGZAG is unknown"),
        (("float32", 512, "NC1HWC0"), "stored_shape"),
    ],
)
def test_raw_refusals(tmp_path, arguments, said):
    with pytest.raises(ma.DumpError, match=f"{said}"):
        ma.read_raw(write_bin(tmp_path / "x.bin", np.zeros(512, "float32")), *arguments)


def test_dropped_tail_shows_in_the_last_core_only(tmp_path):
    golden = np.random.default_rng(0).uniform(1, 2, (5, 200_003)).astype("float16")  # several blocks
    output = golden.copy()
    output.reshape(-1)[-7:] = 0
    write_output(tmp_path, output)
    case = write_case(tmp_path, [tensor_entry("output", "z", shape=golden.shape)])
    table = ma.compare(case, write_bin(tmp_path / "golden.bin", golden))
    assert table["verdict"].item() == "suspect"
    cores = ma.error_by_core(table.iloc[0])
    assert cores["mismatches"].tolist() == cores["zeros"].tolist() == [0] * 7 + [7]
    assert cores.loc[7, ["first_mismatch", "last_mismatch", "stop"]].tolist() == [1_000_008, 1_000_014, 1_000_015]
    assert ma.error_by_core(table, 9, per_core=125_001)["mismatch_ratio"].tolist() == [0] * 8 + [1]


def test_cores_count_logical_positions_of_a_tiled_tensor(tmp_path):
    golden = np.ones((32, 32), "float16")
    output = golden.copy()
    output[:16, 16:] = 3
    raw = ma.read_raw(write_bin(tmp_path / "z.bin", as_nz(output, 16)), "float16", (32, 32), "FRACTAL_NZ")
    table = ma.compare(raw, {"z": golden})
    assert ma.error_by_core(table, 2)["rel_l2_error"].tolist() == [pytest.approx(2**0.5), 0]
    with pytest.raises(ma.DumpError, match="blockdim="):
        ma.error_by_core(table)


_VALUES = st.sampled_from([0, 1, 1.0005, 2, np.nan, np.inf, -np.inf])


@given(st.lists(st.tuples(_VALUES, _VALUES), min_size=1, max_size=20), st.integers(1, 30))
def test_cores_add_up_to_the_row(pairs, blockdim):
    actual, golden = np.array(pairs, "float32").T
    row = ma.compare({"z": actual}, {"z": golden}, rtol=1e-3).iloc[0]
    cores = ma.error_by_core(row, blockdim)
    assert cores["elements"].sum() == len(pairs)
    assert cores["mismatches"].sum() == round(row["mismatch_ratio"] * len(pairs))
    assert cores["max_abs_error"].max() == pytest.approx(row["max_abs_error"])


def test_cores_keep_every_digit_of_a_wide_integer():
    table = ma.compare({"z": np.int64([7, 7, 7, 2**53 + 1])}, {"z": np.int64([7, 7, 7, 2**53])})
    assert ma.error_by_core(table, 2)[["mismatches", "max_abs_error"]].values.tolist() == [[0, 0], [1, 1]]
