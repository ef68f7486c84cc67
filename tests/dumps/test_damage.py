"""Damage costs a row, and a file that has changed is never read by its old description."""

import struct

import numpy as np
import pandas as pd
import pytest

import msacc_nb as ma
from tests.support.ge import START, dims, field, write_dump, write_golden

X = np.arange(1, 13, dtype="float32").reshape(3, 4)


def write_header(folder, outputs, payload):
    header = b"".join(field(3, output) for output in outputs) + field(6, "raw")
    (folder / f"Op.raw.9.1.{START + 9}").write_bytes(struct.pack("<Q", len(header)) + header + payload)


@pytest.mark.parametrize("content", [b"\xff\xfe\x80", b"notes\n", b"\n", b"x" * 200_000], ids=len)
def test_an_unreadable_mapping_csv_costs_one_row(tmp_path, content):
    write_dump(tmp_path, "a", [X])
    write_dump(tmp_path, "long", [X], name="123456789")
    (tmp_path / "mapping.csv").write_bytes(content)
    table = ma.compare(tmp_path, {"a": X, "long": X}).set_index("op")
    assert table["status"].to_dict() == {"mapping.csv": "error", "a": "compared", "long": "compared"}
    assert str(tmp_path / "mapping.csv") in table["reason"]["mapping.csv"]


def test_a_size_beyond_63_bits_costs_its_own_file(tmp_path):
    write_dump(tmp_path, "a", [X])
    described = field(1, 1) + field(3, dims(X.shape))
    write_header(tmp_path, [described + field(6, 2**63 + 1), described + field(6, X.nbytes)], X.tobytes() * 2)
    assert ma.compare(tmp_path, {"a": X})["status"].tolist() == ["compared", "error", "error"]


def test_an_empty_dump_with_a_short_time_is_no_litter(tmp_path):
    for name in ("Add.b.2.2", "backup.2026.01.02"):
        (tmp_path / name).touch()
    table = ma.read_dump(tmp_path)
    assert table["op"].tolist() == ["b"] and "truncated" in table["error"][0]


def test_an_undefined_dtype_compares_with_int8(tmp_path):
    write_header(tmp_path, [field(3, dims([2])) + field(6, 2)], b"\xff\x01")
    assert ma.compare(tmp_path, {"raw": np.int8([-1, 4])})["max_abs_error"].tolist() == [3]


@pytest.mark.parametrize("again", [np.vstack([X, X * 9]), X.astype("float64")])
def test_a_golden_that_was_saved_again_is_not_misread(tmp_path, again):
    write_golden(tmp_path, "a", X)
    listed, table = ma.read_dump(tmp_path), ma.compare({"a": X}, tmp_path)
    write_golden(tmp_path, "a", again)
    with pytest.raises(ma.DumpError, match="has changed"):
        ma.load_pair(table.iloc[0])
    row = ma.compare({"a": X}, listed).iloc[0]
    assert row["status"] == "error" and "has changed" in row["reason"]


def test_a_tensor_table_survives_csv(tmp_path):
    write_dump(tmp_path / "device", "a", [X + 1, np.float32(2)])
    ma.read_dump(tmp_path / "device").to_csv(tmp_path / "tensors.csv")
    table = ma.compare(pd.read_csv(tmp_path / "tensors.csv"), {"a": X, "a:output:1": np.float32(5)})
    assert table["max_abs_error"].tolist() == [1, 3]


def test_a_row_made_by_hand_may_hold_a_path_object(tmp_path):
    X.tofile(tmp_path / "x.bin")
    row = {"tensor": "x:output:0", "path": tmp_path / "x.bin", "dtype": "float32", "shape": X.shape}
    assert np.array_equal(ma.load_tensor(pd.Series(row)), X)
    assert ma.compare(pd.DataFrame([row]), {"x": X + 2})["max_abs_error"].tolist() == [2]
