"""Names and bytes as PyPTO's source writes them, where no real sample shows them."""

import shutil

import numpy as np
import pytest

import msacc_nb as ma
from tests.support.pypto import PASSES, X, write_run

TIME = 1_760_000_000_000_000
NEW_HEADER = "NO.,PHASE_NAME,:rawmagic,:rawshape,:datatype,:magic,:offset,:validshape,:opmagic,:opcode,"
NEW_HEADER += "OP_ATTR_SYM_OFFSET,OP_IO_FLAG,FILENAME,INPUT:FILENAMES,INPUT:validshape"
OLD_HEADER = "No.,rootFuncID,funcID,passName,verifyType,callopMagic,loopInfo,opMagic,opCode,rawTensorMagic,tensorMagic,"
OLD_HEADER += "callopRawMagic,offset,inputShape,inputValidShape,inputDtype,inputTensors,outputShape,tensorOffset,"
OLD_HEADER += "outputValidShape,outputDynValidShape,outputDtype,outputTensor,verifyResult,maxAbsDiff,maxRelDiff,"
OLD_HEADER += "errorCount,errorRatio"


def write_op(root, opcode, payload, *, dtype="FP16", shape="[2,4]", offset="", input_shape="", rows=1):
    file = f"4~~0~5~10000~{opcode}~3~7~{TIME}.data"
    (root / "tensor_graph").mkdir()
    (root / "tensor_graph" / file).write_bytes(payload)
    row = f'1,tensor_graph,3,"[2,4]",{dtype},7,"[0,0]","{shape}",10000,{opcode},"{offset}",o0,{file},,"{input_shape}"'
    (root / "verify_graph_data_metainfo.csv").write_text("\n".join([NEW_HEADER, *[row] * rows, ""]))
    return root / "tensor_graph" / file


@pytest.mark.parametrize("opcode", ["CONTRACT", "ATOMIC_RMW", "ASSEMBLE_SSA"])
def test_a_write_into_a_buffer_is_the_part_that_it_wrote(tmp_path, opcode):
    write_op(tmp_path, opcode, np.arange(8, dtype="float16").tobytes(), offset="[0,2]", input_shape="[2,2]")
    row = ma.read_dump(tmp_path).iloc[0]
    assert (row.op, ma.load_tensor(row).tolist()) == (f"{opcode}_3[0,2]", [[2, 3], [6, 7]])


def test_slice_and_contract_pair_with_view_and_assemble(tmp_path):
    metadata = write_run(tmp_path, newer=True) / "verify_graph_data_metainfo.csv"
    before = ma.compare_passes(tmp_path)
    lines = [
        line.replace(",VIEW,", ",SLICE,").replace(",ASSEMBLE,", ",CONTRACT,") if line.startswith(PASSES[1]) else line
        for line in metadata.read_text().splitlines()
    ]
    metadata.write_text("\n".join(lines))
    after = ma.compare_passes(tmp_path)
    assert {"SLICE", "CONTRACT"} <= set(after.op_type)
    assert after.status.tolist() == before.status.tolist()
    assert set(after.max_abs_error.dropna()) == {0}


def test_the_row_of_an_output_that_was_skipped_is_no_second_run(tmp_path):
    write_op(tmp_path, "INDEX_ADD", bytes(16), rows=2)
    assert ma.read_dump(tmp_path)[["tensor", "alias"]].values.tolist() == [["INDEX_ADD_7:output:0", "INDEX_ADD 0 in 3"]]


@pytest.mark.parametrize("dtype", ["INT4", "FP4_E2M1"])
def test_a_4_bit_file_is_not_called_damaged(tmp_path, dtype):
    write_op(tmp_path, "CAST", bytes(8), dtype=dtype)
    row = ma.read_dump(tmp_path).iloc[0]
    assert not row.error
    assert "4-bit" in row.excuse


def test_no_file_of_a_pass_is_passed_over(tmp_path):
    folder = write_op(tmp_path, "MUL", bytes(16)).parent
    stale, lost = (f"4~~0~5~10001~ADD~4~8~{TIME + shift}.data" for shift in (-1, 1))
    for name in (stale, lost, "tensor_Incast_1.data", "usergolden~0.data", "entry_0.html"):
        (folder / name).write_bytes(bytes(16))
    np.save(folder / "mine.npy", X)
    for level in (tmp_path, folder):
        table = ma.read_dump(level).set_index("op")
        assert set(table.index) == {"MUL_7", "unlisted files", "mine"}
        assert table.query("error != ''").index.tolist() == ["unlisted files"]
        assert lost in table.error["unlisted files"]
        told = table.passed_over.dropna().item()
        assert all(words in told for words in (f"'{stale}': left from an earlier run", "Incast_1", "usergolden~0"))
    assert "each call overwrites" in ma.read_dump(folder / "tensor_Incast_1.data").excuse.item()


def test_a_rundata_file_does_not_hide_the_verification_beside_it(tmp_path):
    write_op(tmp_path, "MUL", bytes(16))
    (tmp_path / "rundata.json").write_text('{"runtype": "npu"}')
    assert ma.read_dump(tmp_path).op.tolist() == ["MUL_7"]


def test_results_are_saved_even_when_the_ops_are_not(tmp_path):
    folder = write_run(tmp_path, broken_from=PASSES[1])
    metadata = folder / "verify_result_metadata.csv"
    metadata.write_text(metadata.read_text().splitlines()[0])
    for file in folder.glob("*/[A-Z]*.data"):
        file.unlink()
    table = ma.compare_passes(folder)
    assert table.status.tolist() == ["compared"] * 4
    assert ma.first_broken_pass(table) == PASSES[1]


def write_first_release(root):
    """0.1.1: a row sum with two outputs, in two iterations. The pass breaks the second."""
    lines = [OLD_HEADER]

    def add(name, file, values, **cells):
        (root / name).mkdir(exist_ok=True)
        np.float32(values).tofile(root / name / file)
        cells |= {"No.": len(lines), "outputDtype": "DT_FP32", "outputTensor": file}
        cells |= dict.fromkeys(("outputShape", "outputValidShape"), '"[2, 1]"')
        lines.append(",".join(str(cells.get(column, "")) for column in OLD_HEADER.split(",")))

    for name in ("tensor_graph", "pass_04_ExpandFunction"):
        for loop in (0, 1):
            is_broken = loop and name != "tensor_graph"
            values = [1, 3 if is_broken else 2]
            op = {"passName": name, "verifyType": "main_5", "loopInfo": f"i={loop}", "verifyResult": "-"}
            for magic in (7, 8):
                file = f"4~~{loop}~5~10000~ROWSUM_SINGLE~{magic}~{magic}~{TIME + len(lines)}.data"
                add(
                    name,
                    file,
                    values,
                    **op,
                    opMagic=10000,
                    opCode="ROWSUM_SINGLE",
                    rawTensorMagic=magic,
                    tensorMagic=magic,
                )
            if name != "tensor_graph":
                file = f"tensor~main_5~ExpandFunction~{loop}~0~{TIME + len(lines)}.data"
                result = "FAILED" if is_broken else "PASS"
                add(
                    name,
                    file,
                    values,
                    verifyType=f"main_5_{name}",
                    verifyResult=result,
                    maxAbsDiff=loop,
                    errorCount=loop,
                )
        if name == "tensor_graph":
            add(name, f"tensor_graph~2~{TIME + len(lines)}.data", values, verifyType=name, verifyResult="PASS")
    (root / "verify_result.csv").write_text("\n".join([*lines, ""]))
    return root / "verify_result.csv"


def test_the_single_csv_of_0_1(tmp_path):
    path = write_first_release(tmp_path)
    ops = ma.read_dump(tmp_path / "pass_04_ExpandFunction").query("op_type != ''")
    assert ops.tensor.tolist() == [f"i={loop}/ROWSUM_SINGLE_7:output:{slot}" for loop in (0, 1) for slot in (0, 1)]
    stated = ma.read_result(path)
    assert stated[["tensor", "verdict"]].values.tolist() == [
        ["tensor_graph:output:2", "ok"],
        ["i=0/pass_04_ExpandFunction:output:0", "ok"],
        ["i=1/pass_04_ExpandFunction:output:0", "suspect"],
    ]
    assert stated[["max_abs_error", "mismatch_ratio"]].values.tolist()[-1] == [1, 0.5]
    table = ma.compare_passes(tmp_path)
    assert "error" not in set(table.status)
    assert ma.error_by_pass(table).broken.tolist() == [False, True]
    assert ma.diagnose(table).op.tolist() == ["i=1/ROWSUM_SINGLE_7"]


def test_a_csv_from_before_passes_were_named_is_refused_by_name(tmp_path):
    path = write_first_release(tmp_path)
    path.write_text(OLD_HEADER.replace("passName,", ""))
    with pytest.raises(ma.DumpError, match=r"before PyPTO 0\.1\.1"):
        ma.read_dump(tmp_path)
    shutil.rmtree(tmp_path / "tensor_graph")  # now the CSV could be anyone's
    shutil.rmtree(tmp_path / "pass_04_ExpandFunction")
    np.save(tmp_path / "x.npy", X)
    assert ma.read_dump(tmp_path).op.tolist() == ["x"]


def save(folder, name, time, code, shape, count, payload):
    (folder / f"{name}_{TIME + time}.data").write_bytes(payload)
    (folder / f"{name}_{TIME + time}.csv").write_text(
        f"key,value\ndtype,{code}\nshape,{shape}\nelement_count,{count}\n"
    )


def test_pass_verify_save(tmp_path):
    save(tmp_path, "sum_0", 0, 8, "1x2", 2, b"\x80\x3f\x00\xc0")
    save(tmp_path, "bias", 1, 11, "2", 4, bytes([5, 250, 0, 0]))
    save(tmp_path, "sum_0", 2, 18, "2", 2, bytes(2))
    save(tmp_path, "view", 3, 7, "2x2", 8, bytes(32))
    save(tmp_path, "cut", 4, 7, "2x2", 4, bytes(15))
    save(tmp_path, "blank", 5, "", "", "", bytes(4))
    table = ma.read_dump(tmp_path)
    assert table.tensor[:3].tolist() == ["sum_0:output:0", "bias:output:0", "sum_0#1:output:0"]
    assert [ma.load_tensor(table.iloc[row]).astype(float).tolist() for row in (0, 1)] == [[[1, -2]], [5, 250]]
    assert "not the same in every release" in table.note[2]
    for error, said in zip(table.error[3:], ("not a view", "15 bytes", "lacks a dtype"), strict=True):
        assert said in error
