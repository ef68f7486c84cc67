"""No file that looks like a tensor is passed over in silence."""

import gzip
import shutil

import numpy as np
import pytest

import msacc_nb as ma
from tests.support.ge import START, dump_bytes, write_dump, write_golden
from tests.support.msprobe import write_pt

X = np.float32([1, 2, 3])


@pytest.mark.parametrize(
    "name",
    [
        f"Mul.mul.7.12.3.{START + 5}",
        f"Mul.mul.7.12.3.{START + 5}.FFTSPLUS.1.2.0",
        f"Mul.h.0.mul.7.12.3.{START + 5}",
        f"Mul.a.0.1.7.12.3.{START + 5}",
        f"Mul.mul.1.2.3.4.{START + 5}",
    ],
)
def test_a_file_from_a_captured_graph_beside_an_eager_one(tmp_path, name):
    folder = tmp_path / "20270104120000/0"
    write_dump(folder, "add", [X])
    write_dump(folder, "mul", [2 * X], name=name)
    table = ma.compare(tmp_path, {"add": X, "mul": X})
    assert table[["op", "verdict", "rank"]].values.tolist() == [["add", "ok", 0], ["mul", "suspect", 0]]
    assert table["op_type"][1] == "Mul"


def test_captured_files_of_one_time_go_by_their_number(tmp_path):
    for number, op in ((10, "a"), (9, "b")):
        write_dump(tmp_path, op, [X], name=f"Op.{op}.{number}.{20 - number}.3.{START}")
    assert ma.read_dump(tmp_path)[["op", "task_id", "stream_id"]].values.tolist() == [["b", 11, 3], ["a", 10, 3]]


STRAYS = {
    "y.h5": b"\x89HDF\r\n\x1a\n\0\0",
    "y.npy.gz": gzip.compress(b"\x93NUMPY"),
    "y.npy.part": b"",
    "y": b"\x93NUMPY\1\0",
    "y copy": dump_bytes("y", [X]),
    f"Op.y.1.1.{START}.output.0.dat": X.tobytes(),
    "y.st": b'\x10\0\0\0\0\0\0\0{"x":',
    "y.arrays": b"PK\3\4" + bytes(26) + b"x.npy",
    "y.bin": X.tobytes(),
}


@pytest.mark.parametrize("sides", ["a", "g", "ag"])
@pytest.mark.parametrize("name", STRAYS)
def test_a_stray_has_a_row_and_a_line_and_fails_no_check(tmp_path, name, sides):
    write_dump(tmp_path / "a", "x", [X])
    write_golden(tmp_path / "g", "x", X)
    for side in sides:
        (tmp_path / side / name).write_bytes(STRAYS[name])
    table = ma.compare(tmp_path / "a", tmp_path / "g")
    assert table["stray"].tolist() == [False, True]
    assert name in ma.finding(table)
    ma.assert_healthy(table)
    table.to_csv(tmp_path / "result.csv", index=False)
    ma.assert_healthy(ma.read_result(tmp_path / "result.csv"))


def test_a_stray_is_compared_once_the_other_side_has_its_name(tmp_path):
    np.save(tmp_path / "x.npy", X)
    (2 * X).tofile(tmp_path / "y.bin")
    for sides in ((tmp_path, {"x": X, "y": X}), ({"x": X, "y": X}, tmp_path)):
        assert ma.compare(*sides)[["op", "verdict"]].values.tolist() == [["x", "ok"], ["y", "suspect"]]


@pytest.mark.parametrize(
    "sample",
    ["msprobe/fp32_tensor", "mindspore/golden", "pypto/tile64", "npu-writers/aclgraph_tensor", "ascend/statistics"],
)
def test_an_array_in_any_folder_of_a_real_tree_is_reported(samples, tmp_path, sample):
    tree = shutil.copytree(samples / sample, tmp_path / "tree")
    folders = [
        tree,
        *(path for path in tree.rglob("*") if path.is_dir() and "/." not in str(path.relative_to(tmp_path))),
    ]
    for number, folder in enumerate(folders):
        folder.chmod(0o755)
        (folder / "mine").mkdir()
        np.save(folder / f"planted{number}x.npy", X)
        np.save(folder / f"mine/planted{number}y.npy", X)
    listed = " ".join(ma.read_dump(tree)["op"])
    assert [folder for n, folder in enumerate(folders) for end in "xy" if f"planted{n}{end}" not in listed] == []


@pytest.mark.parametrize("name", ["layer0.output", "hidden", ".output.pt"])
def test_what_torch_saved_is_read_under_any_name(tmp_path, name):
    for side, factor in (("a", 2), ("g", 1)):
        write_golden(tmp_path / side, "x", X)
        write_pt(tmp_path / side / name, factor * X)
    assert ma.diagnose(ma.compare(tmp_path / "a", tmp_path / "g"))["op"].tolist() == [name.removesuffix(".pt")]


def test_strays_of_one_name_that_differ_do_not_pass(tmp_path):
    for side, factor in (("a", 2), ("g", 1)):
        write_dump(tmp_path / side / f"2027010412000{factor}/0/model/1/0", "x", [X])
        (outputs := tmp_path / side / f"2027_01_04-12_00_0{factor}").mkdir()
        np.save(outputs / "output_0.npy", factor * X)
        (factor * X).tofile(tmp_path / side / "y.bin")
    table = ma.compare(tmp_path / "a", tmp_path / "g").set_index("op")
    assert (table.verdict["x"], table.verdict["output_0"], table.status["y"]) == ("ok", "suspect", "error")


def test_nodes_that_are_named_like_offline_dumps_inputs(tmp_path):
    for number, op in enumerate(("ids", "embed", "input_ids", "input_embed")):
        write_golden(tmp_path, op, X, number=number)
    assert set(ma.read_dump(tmp_path)["io"]) == {"output"}
