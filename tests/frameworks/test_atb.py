import json

import ml_dtypes
import numpy as np
import pytest

import msacc_nb as ma
from tests.support.atb import record, write_statistics, write_tensor
from tests.support.layer import chain

X = np.arange(6, dtype="float16").reshape(2, 3)
INNER = ["0_RmsNorm", "1_Linear", "2_SelfAttention", "10_Linear"]


def model(dtype, faulty=""):
    """(op, io, slot, array) of two layers, which have four ops each."""
    ops = [f"{layer}_Prefill_layer/{inner}" for layer in (2, 11) for inner in INNER]
    values = list(chain(dtype, faulty, ["fed", *ops]).values())
    tensors = [(op, io, 0, values[n + (io == "output")]) for n, op in enumerate(ops) for io in ("input", "output")]
    for number, layer in enumerate(("2_Prefill_layer", "11_Prefill_layer")):
        tensors += [(layer, "input", 0, values[4 * number]), (layer, "output", 0, values[4 * number + 4])]
    return tensors


def write_run(home, tensors, *, values=True, process="0_4711"):
    folder = home / "atb_dump_data/data" / process / "3"
    for tensor in tensors if values else ():
        write_tensor(folder, *tensor)
    write_statistics(folder, tensors, with_figures=not values)
    return home


def test_bytes_worked_by_hand(tmp_path):
    header = (
        b"$Version=1.0\n$Object.Count=1\n$Object.Length=4\nformat=2\ndtype=27\ndims=1,2\n$Object.data=0,4\n$End=1\n"
    )
    (tmp_path / "logits.bin").write_bytes(header + b"\x80\x3f\x00\xc0")
    for path in (tmp_path, tmp_path / "logits.bin"):
        array = ma.load_tensor(ma.read_dump(path))
        assert (array.dtype, array.astype(float).tolist()) == (ml_dtypes.bfloat16, [[1, -2]])


@pytest.mark.parametrize("modes", [(True, True), (False, False), (False, True)])
def test_the_faulty_op_is_named_and_not_its_layer(tmp_path, modes):
    faulty = "11_Prefill_layer/2_SelfAttention"
    golden = write_run(tmp_path / "g", model("float32"), values=modes[1], process="0_99")
    ma.assert_healthy(write_run(tmp_path / "healthy", model("float16"), values=modes[0]), golden)
    table = ma.compare(write_run(tmp_path / "a", model("float16", faulty), values=modes[0]), golden)
    assert table["status"].tolist() == ["compared"] * 20
    assert ma.diagnose(table)[["op", "op_type", "step", "rank"]].values.tolist() == [[faulty, "SelfAttention", 3, 0]]


def test_each_level_of_the_tree_gives_the_same_names(tmp_path):
    whole = ma.read_dump(write_run(tmp_path, model("float16")))
    assert whole["op"].tolist()[:10] == [
        "2_Prefill_layer",
        *(f"2_Prefill_layer/{inner}" for inner in INNER for _ in "io"),
        "2_Prefill_layer",
    ]
    op = tmp_path / "atb_dump_data/data/0_4711/3/2_Prefill_layer/1_Linear"
    columns = ["tensor", "scope", "step", "rank", "path"]
    for level in (op / "after/outtensor0.bin", op / "after", op, *op.parents[:4]):
        rows = whole[whole["path"].str.startswith(str(level))]
        assert ma.read_dump(level)[columns].values.tolist() == rows[columns].values.tolist()


def test_devices_are_ranks_and_a_second_process_is_a_scope(tmp_path):
    for process in ("0_900", "1_901", "1_1000"):
        write_run(tmp_path, [("0_Add", "output", 0, X)], process=process)
    assert ma.read_dump(tmp_path)[["rank", "scope"]].values.tolist() == [[0, ""], [1, "process 0"], [1, "process 1"]]


def test_a_shared_tensor_is_read_from_the_file_that_has_it(tmp_path):
    folder = tmp_path / "0_1/0"
    write_tensor(folder, "5_Layer/0_Norm", "output", 0, X)
    write_tensor(folder, "5_Layer/1_Add", "input", 1, X, dims=(6,), same_as="5_0_outtensor0.bin")
    write_tensor(folder, "5_Layer/1_Add", "input", 2, X, same_as="5_7_outtensor0.bin")
    write_tensor(folder, "5_Layer/1_Add/0_AddKernel", "input", 0, X, same_as="intensor0.bin")
    for table in (ma.read_dump(tmp_path), ma.read_dump(folder / "5_Layer/1_Add"), ma.read_dump(folder, op="*Add*")):
        assert "AddKernel" in table["passed_over"][0]
        table = table.set_index("tensor")
        assert ma.load_tensor(table.loc["5_Layer/1_Add:input:1"]).tolist() == [0, 1, 2, 3, 4, 5]
        assert "5_7_outtensor0.bin" in table["error"]["5_Layer/1_Add:input:2"]


def test_a_file_that_was_written_twice_has_two_runs(tmp_path):
    for array in (X, X + 1):
        write_tensor(tmp_path / "0_1/0", "0_Add", "output", 0, array)
    table = ma.compare(tmp_path, {"0_Add": X, "0_Add#1": X})
    assert table[["tensor", "max_abs_error"]].values.tolist() == [["0_Add:output:0", 0], ["0_Add#1:output:0", 1]]


@pytest.mark.parametrize("dims", [(1, 3, 32, 16), (32, 48)])
def test_nz_has_its_rows_unsplit(tmp_path, dims):
    weight = np.arange(32 * 48, dtype="float16").reshape(32, 48)
    write_tensor(tmp_path / "0_1/0", "0_Fc", "input", 1, weight.reshape(32, 3, 16).swapaxes(0, 1), layout=29, dims=dims)
    assert ma.compare(tmp_path, {"0_Fc:input:1": weight})["max_abs_error"].tolist() == [0]


def test_parameters_explain_a_suspect(tmp_path):
    for side, factor in (("a", 2), ("g", 1)):
        path = write_tensor(tmp_path / side / "0_1/0", "0_Muls", "output", 0, X * factor)
        (path.parents[1] / "op_param.json").write_text(json.dumps({"varAttr": factor}))
    assert "varAttr" in ma.diagnose(ma.compare(tmp_path / "a", tmp_path / "g"))["evidence"].item()


def test_six_decimals_are_no_evidence_about_tiny_values(tmp_path):
    for side, value in (("a", 1.4999e-6), ("g", 1.5001e-6), ("far", 9e-6)):
        write_run(tmp_path / side, [("0_Add", "output", 0, np.float32([value]))], values=False)
    ma.assert_healthy(tmp_path / "a", tmp_path / "g")
    assert ma.compare(tmp_path / "far", tmp_path / "g")["verdict"].tolist() == ["suspect"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (record(X)[:-1], "truncated"),
        (record(X)[:30], "truncated"),
        (b"", "truncated"),
        (record(X, dims=(2, 4)), "needs 16 bytes"),
        (record(X).replace(b"dims=", b"size="), "no dims= line"),
        (bytes(2000), "damaged"),
        (None, "not beside it"),
    ],
)
def test_a_bad_file_costs_its_row(tmp_path, content, words):
    write_run(tmp_path, [("0_Add", "output", 0, X), ("1_Mul", "output", 0, X)])
    (path,) = tmp_path.rglob("0_Add/after/*")
    path.unlink() if content is None else path.write_bytes(content)
    first, second = ma.read_dump(tmp_path)["error"]
    assert (words in first, second) == (True, "")
