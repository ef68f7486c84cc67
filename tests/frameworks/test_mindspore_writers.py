"""Names and bytes as MindSpore's source writes them, where no real sample shows them."""

import numpy as np
import pytest

import msacc_nb as ma
from tests.support.mindspore import COLUMNS, START, write_ir, write_tensor

X = np.arange(1, 7, dtype="float32").reshape(2, 3)
MATMUL = "Default/dense-Dense/MatMul-op3"


@pytest.fixture
def leaf(tmp_path):
    path = tmp_path / "run/rank_0/Net/0/0"
    path.mkdir(parents=True)
    return path


def write_npy(path, descr, shape, payload):
    """MindSpore's own header, which need not describe the bytes after it."""
    header = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': ({''.join(f'{n},' for n in shape)}), }}"
    header = header.ljust(117) + "\n"
    path.write_bytes(b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + payload)


def nz(matrix):
    """Columns in panels of 16, one after another, with the rows padded to 16."""
    *batch, rows, columns = matrix.shape
    stored = np.full((*batch, -(-columns // 16), -(-rows // 16) * 16, 16), -1, matrix.dtype)
    for column in range(columns):
        stored[..., column // 16, :rows, column % 16] = matrix[..., column]
    return stored


def c0_last(volume):
    stored = np.full((1, 2, 1, 2, 2, 16), -1, "float16")
    stored[0, :, 0, :, :, :3] = volume[0].transpose(1, 2, 3, 0)
    return stored


@pytest.mark.parametrize("has_graph", [False, True])
@pytest.mark.parametrize(
    ("layout", "shape", "tile"),
    [
        ("FRACTAL_NZ", (32, 32), nz),
        ("FRACTAL_NZ", (3, 20), nz),
        ("FRACTAL_NZ", (2, 16, 32), nz),
        ("NC1HWC0", (6,), lambda bias: np.pad(bias, (0, 10))),
        ("NDC1HWC0", (1, 3, 2, 2, 2), c0_last),
    ],
)
def test_an_asynchronous_npy_is_still_tiled_unless_it_has_four_axes(leaf, layout, shape, tile, has_graph):
    values = np.arange(np.prod(shape), dtype="float16").reshape(shape)
    write_npy(leaf / f"MatMul.MatMul-op3.9.2.{START}.output.0.{layout}.npy", "<f2", shape, tile(values).tobytes())
    if has_graph:
        write_ir(leaf.parents[2], [("MatMul(I64(0))", MATMUL, f"<Tensor[Float16], ({str(shape)[1:-1]})>")])
    np.testing.assert_array_equal(ma.load_tensor(ma.read_dump(leaf).iloc[0]), values, strict=True)
    assert ma.compare(leaf, {"MatMul-op3" if not has_graph else MATMUL: values}).max_abs_error.tolist() == [0]


def test_an_asynchronous_npy_cut_inside_its_tiles(leaf):
    write_npy(leaf / f"MatMul.MatMul-op3.9.2.{START}.output.0.FRACTAL_NZ.npy", "<f2", (3, 20), bytes(1022))
    assert "is not [3, 20] as FRACTAL_NZ" in ma.read_dump(leaf).error.item()


def test_a_synchronous_npy_of_the_same_name_has_its_stored_shape(leaf):
    values = np.arange(1024, dtype="float16").reshape(32, 32)
    write_tensor(leaf, MATMUL, nz(values).reshape(2, 2, 16, 16), tail=".FRACTAL_NZ.npy")
    assert ma.compare(leaf, {MATMUL: values}).max_abs_error.tolist() == [0]


def test_bfloat16_from_a_cpu_has_a_code_of_its_own(leaf):
    name = f"Cast.Default_Cast-op0.0.0.{START}.output.0.DefaultFormat.BFloat16.npy"
    write_npy(leaf / name, "<E2", (2,), b"\x80\x3f\x00\xc0")
    assert ma.load_tensor(ma.read_dump(leaf).iloc[0]).astype(float).tolist() == [1, -2]


@pytest.mark.parametrize("name", ["conv1.weight", "blocks.0.1.gamma", "moments.fc.0.0.bias"])
def test_older_releases_keep_the_dots_in_a_parameter(leaf, tmp_path, name):
    np.save(leaf / f"Parameter.{name}.0.0.{START}.output.0.DefaultFormat.npy", X)
    assert ma.read_dump(leaf)[["op", "op_type"]].values.tolist() == [[name, "Parameter"]]
    write_tensor(tmp_path / "golden", name, X, time=5)
    ma.assert_healthy(leaf, tmp_path / "golden")


def test_a_full_dump_spells_an_op_in_two_ways(leaf, tmp_path):
    rows = [f'MatMul,{MATMUL},0,0,{START},{io},0,24,float32,"[2,3]",6,1,' for io in ("input", "output")]
    (leaf / "statistic.csv").write_text("\n".join([f"{COLUMNS},Max Value,Min Value", *rows, ""]))
    write_tensor(leaf, MATMUL, X)
    dump = ma.read_dump(leaf)
    assert dump.tensor.tolist() == [f"{MATMUL}:input:0", f"{MATMUL}:output:0"]
    assert dump.path.notna().tolist() == [False, True]
    write_tensor(tmp_path / "golden", MATMUL, X)
    assert ma.compare(leaf, tmp_path / "golden").basis.iloc[-1] == "values"


def test_the_folders_beside_a_network_are_searched(leaf):
    rank = leaf.parents[2]
    write_ir(rank, [("MatMul(I64(0))", MATMUL, "")]).with_suffix(".pb").write_bytes(b"\x08\x01")
    for folder in ("graphs/0/0", "debug_files/0", "execution_order"):  # a network may be called graphs
        write_tensor(rank / folder, MATMUL, X)
    assert ma.read_dump(rank).error.tolist() == [""] * 3


def test_an_order_without_times_says_so(tmp_path):
    (tmp_path / "Default--Mul-op1_output_0_shape_6_Float32_DefaultFormat.bin").write_bytes(X.tobytes())
    assert "hold no time" in ma.read_dump(tmp_path).note.item()


def test_tensor_dump_files_go_by_their_count_and_pair_across_dtypes(tmp_path):
    for run, dtype, first in (("actual", "bfloat16", 8), ("golden", "float32", 0)):
        folder = tmp_path / run / "rank1/step2"
        folder.mkdir(parents=True)
        for count, name in enumerate(["query", "attention_out", "query"]):
            np.save(folder / f"{name}_{dtype}_{first + count}.npy", X + count)
    table = ma.compare(tmp_path / "actual", tmp_path / "golden")
    assert table.tensor.tolist() == ["query:output:0", "attention_out:output:0", "query#1:output:0"]
    assert table[["dtype", "step", "rank", "max_abs_error"]].values.tolist() == [["bfloat16", 2, 1, 0]] * 3


@pytest.mark.parametrize("names", [("x_float32_0", "y"), ("x_float16_0", "x_float32_0")])
def test_arrays_that_only_resemble_tensor_dump_keep_their_names(tmp_path, names):
    for name in names:
        np.save(tmp_path / f"{name}.npy", X)
    assert tuple(ma.read_dump(tmp_path).op) == names


def test_a_tensor_dump_file_still_pairs_by_its_whole_name(tmp_path):
    np.save(tmp_path / "x_float32_3.npy", X)
    np.save(tmp_path / "y_float32_4.npy", -X)
    ma.assert_healthy(tmp_path, {"x_float32_3": X, "y_float32_4": -X})
