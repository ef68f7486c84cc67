import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pandas as pd
import pytest

import msacc_nb as ma
from tests.support.ge import START, write_dump

X = np.arange(24, dtype="f4").reshape(2, 3, 4)


@pytest.mark.parametrize("saved", [X, np.asfortranarray(X), X.astype(">f4"), X.astype(">f2"), X.astype(">i8")])
def test_order_and_endianness(tmp_path, saved):
    np.save(tmp_path / "x.npy", saved)
    for actual in (tmp_path, {"x": saved}):
        row = ma.compare(actual, {"x": X}).iloc[0]
        assert row.max_abs_error == 0
        np.testing.assert_array_equal(ma.load_tensor(row), X)


@pytest.mark.parametrize("code", [b"|V2", b"<V2", b"<h2"])
def test_two_byte_words_are_taken_as_bfloat16(tmp_path, code):
    path = tmp_path / "x.npy"
    np.save(path, np.array([0, 0x3F80, 0x4000, 0x4040], "<u2"))
    path.write_bytes(path.read_bytes().replace(b"<u2", code))
    row = ma.compare(path, {"x": np.float32([0, 1, 2, 3])}).iloc[0]
    assert (row.verdict, row["dtype"]) == ("ok", "bfloat16")
    assert "bfloat16 was assumed" in row.reason


def test_one_byte_words_are_not_guessed(tmp_path):
    np.save(tmp_path / "x.npy", X.astype(ml_dtypes.float8_e4m3fn))
    assert "does not say what kind of number" in ma.read_dump(tmp_path)["error"][0]


def test_names(tmp_path):
    for name in (
        f"dot.g.1.{START}.npy",
        "layer10.npy",
        "layer2.npy",
        "007.npy",
        "NA.NPY",
        "fc.input.1.npy",
        "h.0.mlp.npy",
    ):
        with open(tmp_path / name, "wb") as file:
            np.save(file, X)
    assert ma.read_dump(tmp_path)["tensor"].tolist() == [
        *("007:output:0", "NA:output:0", "fc:input:1", "h.0.mlp:output:0"),
        *("layer2:output:0", "layer10:output:0", "dot.g:output:1"),
    ]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_bad_files_cost_a_row_each_and_no_pickle_runs(tmp_path):
    actual = tmp_path / "实际 dump"
    actual.mkdir()
    for name in "abcdefg":
        np.save(actual / f"{name}.npy", X)
    np.save(actual / "b.npy", np.array([Trap(str(tmp_path / "ran"))], object))
    (actual / "c.npy").write_bytes((actual / "a.npy").read_bytes()[:-1])
    (actual / "d.npy").write_bytes(b"")
    (actual / "e.npy").write_bytes((actual / "a.npy").read_bytes().replace(b"(2, 3, 4)", b"(2, 3, 4("))
    (actual / "f.npy").unlink()
    (actual / "f.npy").symlink_to("gone.npy")
    table = ma.compare(actual, dict.fromkeys("abcdefg", X))
    assert table["status"].tolist() == ["compared", *["error"] * 5, "compared"]
    for name, cause, reason in zip(
        "bcdef", ("pickled", "truncated", "truncated", "damaged", "not exist"), table["reason"][1:6], strict=True
    ):
        assert f"{name}.npy" in reason
        assert cause in reason
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("spoil", [os.unlink, lambda path: os.truncate(path, 140)])
def test_a_file_that_goes_or_shrinks_after_listing(tmp_path, spoil):
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", X)
    listed = ma.read_dump(tmp_path)
    spoil(tmp_path / "a.npy")
    table = ma.compare(listed, dict.fromkeys("ab", X))
    assert table[["status", "verdict"]].values.tolist() == [["error", "unknown"], ["compared", "ok"]]
    with pytest.raises(ma.DumpError, match=r"a\.npy"):
        ma.load_tensor(listed.iloc[0])


def test_litter_and_loops_are_passed_over(tmp_path):
    dump = tmp_path / "dump"
    path = write_dump(dump / "step1", "op", [X])
    np.save(tmp_path / "outside.npy", X)
    for name in (".DS_Store", f"._{path.name}", "notes.txt", "backup.2026.01.02", "2026", "settings.json", "x.bin"):
        (path.parent / name).write_text("{}")
    for name, target in {"loop": ".", "up": "..", "self": "self", "latest": "step1"}.items():
        (dump / name).symlink_to(target)
    os.mkfifo(dump / "pipe.npy")
    assert ma.read_dump(dump)[["tensor", "scope", "step"]].values.tolist() == [["op:output:0", "", 1]]


def test_a_path_that_is_no_dump_says_what_was_looked_for(tmp_path):
    (tmp_path / "notes.txt").write_text("x")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(ma.DumpError, match=r"(?s)is not a dump.*notes\.txt.*TYPE\.NAME.*\.npy"):
            ma.read_dump(path)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        ma.read_dump(tmp_path / "typo")


def test_a_tensor_table_survives_pandas(tmp_path):
    for number, op in enumerate(("007", "NA", "c")):
        write_dump(tmp_path / "dump", op, [X + number], number=number)
    ma.read_dump(tmp_path / "dump").to_parquet(tmp_path / "t.parquet")
    stored = pd.read_parquet(tmp_path / "t.parquet")
    shuffled = pd.concat([stored.query("op == 'NA'"), stored.query("op == '007'")])
    table = ma.compare(shuffled, {"007": X, "NA": X})
    assert table[["op", "max_abs_error"]].values.tolist() == [["007", 0], ["NA", 1]]


def test_rows_from_a_dict_load_only_while_the_process_lives(tmp_path):
    table = ma.compare({"x": X + 1}, {"x": X})
    np.testing.assert_array_equal(ma.load_pair(table.iloc[0])[0], X + 1)
    table.to_parquet(tmp_path / "t.parquet")
    code = "import sys, msacc_nb, pandas; msacc_nb.load_pair(pandas.read_parquet(sys.argv[1]).iloc[0])"
    later = subprocess.run([sys.executable, "-c", code, tmp_path / "t.parquet"], capture_output=True, text=True)
    assert "came from a dict of arrays" in later.stderr


def test_a_reused_buffer_does_not_change_a_finished_row():
    buffer = X.copy()
    row = ma.compare({"x": buffer}, {"x": X}).iloc[0]
    buffer += 1
    np.testing.assert_array_equal(ma.load_pair(row)[0], X)
    ma.forget_arrays()
    with pytest.raises(ma.DumpError, match="dict of arrays"):
        ma.load_pair(row)


def test_a_name_in_another_encoding_costs_a_row(tmp_path):
    name = os.fsdecode("模型".encode("gbk"))
    (tmp_path / name).mkdir()
    for path in ("x.npy", f"{name}.npy"):
        np.save(tmp_path / path, X)
    table = ma.compare(tmp_path, {"x": X})
    assert table["status"].tolist() == ["compared", "error"]
    assert "not UTF-8" in table["reason"][1]
    with pytest.raises(ma.DumpError, match="not UTF-8"):
        ma.read_dump(tmp_path / name)


def test_wrong_paths_and_choices_name_the_remedy(tmp_path):
    (tmp_path / "run.tar.gz").write_bytes(b"\x1f\x8b")
    with pytest.raises(ma.DumpError, match="Unpack an archive"):
        ma.read_dump(tmp_path / "run.tar.gz")
    with pytest.raises(ma.DumpError, match="is a folder"):
        ma.read_quant(tmp_path)
    np.save(tmp_path / "a.npy", [1.0])
    with pytest.raises(ma.DumpError, match="op 'conv'"):
        ma.read_dump(tmp_path, op="conv")
