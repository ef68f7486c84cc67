import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import msacc_nb as ma
from msacc_nb.containers.overflow_record import decode_record
from msacc_nb.readers.ge.overflow import read_record
from msacc_nb.readers.ge.overflow.meaning import interpret
from tests.support.ge import START, write_dump, write_golden
from tests.support.overflow import new_record, old_record, write_record

ONES = np.ones(4, "float16")


def only(path):
    (row,) = ma.read_overflow(path).itertuples()
    return row


@pytest.mark.parametrize(
    ("payload", "unit", "status", "words"),
    [
        (old_record(core=32), "AI Core", 32, "a floating-point operation overflowed"),
        (old_record(core=272), "AI Core", 272, "integer add.*; converting float32 or int32 to float16"),
        (old_record(dha=1), "DHA Atomic Add", 1, "atomic add"),
        (old_record(l2=8), "L2 Atomic Add", 8, "^an atomic add overflowed$"),
        (old_record(core=8, l2=1), "AI Core", 8, "most negative.*L2 Atomic Add"),
        (new_record(0x400, unit=0), "AIC", 0x400, "cube accumulation"),
        (new_record(0x80 + (1 << 63)), "AIV", 0x80 + (1 << 63), "to unsigned; status bits 0x8000000000000000"),
        (new_record([0, 32, 0, 1]), "AIV", 33, "0x0 0x20 0x0 0x1, whose bits are not documented"),
        (new_record(32, unit=2), "AICPU", 32, "0x20, whose"),
        (new_record(32, unit=3), "SDMA", 32, "0x20, whose"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
@pytest.mark.parametrize("as_json", [False, True])
def test_record_in_words(tmp_path, payload, unit, status, words, as_json):
    dump = write_dump(tmp_path, "net/mul.1", [ONES], op_type="Mul", number=7)
    write_dump(tmp_path, "bears_the_records_own_task_id", [ONES], number=99)
    path = write_record(tmp_path, payload)
    if as_json:
        path.with_name(path.name + ".output.0.json").write_text(json.dumps(read_record(path)))
        path.unlink()
    row = only(tmp_path)
    assert (row.verdict, row.unit, row.status, row.reason) == ("overflow", unit, status, "")
    assert re.search(words, row.meaning)
    assert (row.op, row.op_type, row.op_path) == ("net/mul.1", "Mul", str(dump))
    assert (row.task_id, row.stream_id, row.model_id, row.timestamp) == (7, 1, 3, START + 8)


def test_json_form_has_msaccucmps_keys_in_its_order():
    task = {"model_id": 3, "stream_id": 1, "task_id": 7, "task_type": 0}
    addresses = {"pc_start": "0xabc0", "para_base": "0xdef0"}
    old = decode_record(old_record(core=32))
    assert list(old) == ["DHA Atomic Add", "L2 Atomic Add", "AI Core"]
    core = {**task, **addresses, "kernel_code": "0x1234", "block_idx": 5, "status": 32}
    assert json.dumps(old["AI Core"]) == json.dumps(core)
    data = {**task, "context_id": 4, "thread_id": 6, **addresses, "core_id": 2, "block_id": 5, "status": [1, 2, 3, 4]}
    entry = {"valid": 1, "acc_type": "AIV", "rsv": 0, "data_len": 112, "data": data}
    new = decode_record(new_record([1, 2, 3, 4], context=4, thread=6))
    assert json.dumps(new) == json.dumps({"magic": "0x5a5a5a5a", "version": 1, "acc_list": entry})


def test_real_wrong_decode_is_recovered_and_suspect(samples):
    folder = samples / "ascend" / "overflow"
    for path in (folder, next(folder.iterdir())):
        row = only(path)
        assert (row.verdict, row.unit, row.version) == ("suspect", "AIV", 0)
        assert (row.model_id, row.stream_id, row.task_id, row.timestamp) == (0, 10, 0, 1726389951749829)
        assert row.status is pd.NA
        assert "suspect" in row.reason


def test_real_sample_is_our_new_layout_read_as_old(samples):
    fields = json.loads(next((samples / "ascend" / "overflow").iterdir()).read_text())["DHA Atomic Add"]
    words = np.frombuffer(new_record(32, task=0, stream=10, model=0), "<u8")[:6].tolist()
    names = ("model_id", "stream_id", "task_id", "task_type", "pc_start", "para_base")
    assert words == [int(str(fields[name]), 0) for name in names]


def test_binary_wins_over_its_json_and_json_over_a_cut_binary(tmp_path):
    path = write_record(tmp_path, new_record(32))
    path.with_name(path.name + ".output.0.json").write_text(json.dumps(decode_record(new_record(16))))
    assert only(tmp_path).status == 32
    path.write_bytes(path.read_bytes()[:100])
    assert only(tmp_path).status == 16


@pytest.mark.parametrize(
    ("values", "flagged"),
    [
        (np.array([np.inf, np.nan], "float16"), True),
        (np.array([np.inf, 1], "float32"), True),
        (np.array([65504, 1], "float16"), True),
        (np.array([2, 1], "float16"), False),
    ],
)
def test_values_flag_overflow_despite_nan_and_in_any_dtype(tmp_path, values, flagged):
    write_dump(tmp_path / "npu", "a", [values])
    write_golden(tmp_path / "cpu", "a", np.array([2, 1], "float32"))
    assert ma.compare(tmp_path / "npu", tmp_path / "cpu")["overflow"].tolist() == [flagged]


def test_context_zero_is_not_any_context(tmp_path):
    write_dump(tmp_path, "other", [ONES], name=f"Add.other.7.1.{START + 8}.4.5.1.0")
    write_dump(tmp_path, "mine", [ONES], name=f"Add.mine.7.1.{START + 100}.4.0.0.0")
    write_record(tmp_path, new_record(32, context=0, thread=0))
    assert only(tmp_path).op == "mine"


def test_of_two_runs_of_a_task_the_nearest_is_blamed(tmp_path):
    write_dump(tmp_path, "add", [ONES], name=f"Add.add.7.1.{START}")
    write_dump(tmp_path, "add", [ONES * np.inf], name=f"Add.add.7.1.{START + 900}")
    write_dump(tmp_path, "add", [ONES], name=f"Add.add.7.1.{START + 2000}")
    write_dump(tmp_path, "other_stream", [ONES], name=f"Add.other_stream.7.2.{START + 901}")
    write_record(tmp_path, old_record(core=32), time=START + 901)
    assert np.isinf(ma.load_tensor(ma.read_dump(only(tmp_path).op_path))).all()


@pytest.mark.parametrize("payload", [new_record([0, 0, 0, 0]), new_record(0), old_record()], ids=["v1", "v0", "old"])
def test_zero_status_is_no_overflow(tmp_path, payload):
    write_record(tmp_path, payload)
    assert (only(tmp_path).verdict, only(tmp_path).status) == ("clear", 0)


def test_names_without_a_stream_match_on_task(tmp_path):
    write_dump(tmp_path, "add", [ONES], name=f"Add.add.7.{START}")
    write_record(tmp_path, old_record(core=32), name=f"Opdebug.Node_OpDebug.99.{START}")
    assert only(tmp_path).op == "add"


def test_record_name_matches_without_case(tmp_path):
    write_record(tmp_path, old_record(core=32), name=f"OpDebug.Node_Opdebug.7.1.{START}")
    row = only(tmp_path)
    assert (row.status, row.op) == (32, None)  # and the record is not taken for the op's dump
    assert "task 7, stream 1" in row.reason


def test_tree_keeps_equal_names_apart_and_resolves_hashed_names_below_the_top(tmp_path):
    for device in (0, 1):
        folder = tmp_path / "20260101120000" / str(device) / "net" / "1" / "5"
        op = f"op{device}" + "x" * 300
        write_dump(folder, op, [ONES], name="1234567890")
        write_record(folder, new_record(32), name="2234567890")
        (folder / "mapping.csv").write_text(
            f"1234567890,Add.{op}.7.1.{START}\n2234567890,Opdebug.Node_OpDebug.0.1.{START + 9 - device}\n"
        )
    table = ma.read_overflow(str(tmp_path))
    assert table[["scope", "step", "rank"]].values.tolist() == [["net", 5, 1], ["net", 5, 0]]
    assert table["op"].str[:3].tolist() == ["op1", "op0"]
    assert only(folder / "2234567890").op == op
    table.to_parquet(tmp_path / "table.parquet")
    assert pd.read_parquet(tmp_path / "table.parquet")["timestamp"].tolist() == [START + 8, START + 9]


def test_converted_folder_ties_to_the_first_output(tmp_path):
    for part in ("input.0", "output.0", "output.1"):
        np.save(tmp_path / f"Add.add.7.1.{START}.{part}.ND.npy", ONES)
    (tmp_path / f"Opdebug.Node_OpDebug.0.1.{START}.output.0.json").write_text(json.dumps(decode_record(new_record(8))))
    assert only(tmp_path).op_path.endswith("output.0.ND.npy")


def test_doubtful_header_is_suspect_but_still_read(tmp_path):
    write_record(tmp_path, new_record(32, valid=0))
    row = only(tmp_path)
    assert (row.verdict, row.status) == ("suspect", 32)
    assert "valid is 0" in row.reason


def test_each_bad_record_costs_one_row(tmp_path):
    write_record(tmp_path, new_record(32), time=1000)
    bad = [
        write_record(tmp_path, new_record(32, unit=9), time=1001),
        write_record(tmp_path, bytes(100), time=1002),
        write_record(tmp_path, new_record(32)[:60], time=1003),
    ]
    for time, text in enumerate(["", "[]", "7", '{"magic": 1}', '{"AI Core": {"status": -1}}'], 1004):
        bad.append(tmp_path / f"Opdebug.Node_OpDebug.0.1.{time}.output.0.json")
        bad[-1].write_text(text)
    table = ma.read_overflow(tmp_path)
    assert table["verdict"].tolist() == ["overflow"] + ["unreadable"] * len(bad)
    for path, reason in zip(bad, table["reason"][1:], strict=True):
        assert path.name in reason
        with pytest.raises(ma.DumpError, match=re.escape(path.name)):
            ma.read_overflow(path)


def test_no_records_no_path_and_a_renamed_record(tmp_path):
    dump = write_dump(tmp_path, "add", [ONES], number=7)
    table = ma.read_overflow(tmp_path)
    assert table.empty
    assert {"op", "verdict", "meaning"} <= set(table)
    with pytest.raises(FileNotFoundError):
        ma.read_overflow(tmp_path / "absent")
    with pytest.raises(ma.DumpError, match="no overflow record"):
        ma.read_overflow(dump)
    assert only(write_record(tmp_path, new_record(32), name="record")).op == "add"


@given(st.binary(max_size=140), st.booleans())
def test_any_bytes_decode_or_raise_value_error(tail, is_new):
    payload = (b"ZZZZ\0\0\0\0\1\0\0\0" if is_new else b"") + tail
    try:
        event = interpret(decode_record(payload.ljust(2048 * (len(tail) % 2), b"\0")))
    except ValueError:
        return
    assert event.verdict in ("overflow", "clear", "suspect")
