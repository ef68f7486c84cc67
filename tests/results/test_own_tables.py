import csv
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import msacc_nb as ma
from msacc_nb.tables import schema
from msacc_nb.tables.comparisons import COMPARISON_COLUMNS, completed
from msacc_nb.tables.formulas import guarded, unguarded
from tests.support.ge import Dumped, write_dump, write_golden
from tests.support.tiling import nc1hwc0

NUMERIC = (schema.FLOAT, schema.INTEGER, schema.OPTIONAL_INTEGER, schema.FLAG)
STORED = Path(__file__).with_name("stored")
NAMES = ["007", "NA", "1-2", "=cmd|x", "-x", 'it\'s, "so"', "卷积", "nan"]
X = np.linspace(-1, 2, 24, dtype="float32").reshape(1, 3, 2, 4)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("run")
    for step in (9, 10):
        for number, name in enumerate(NAMES):
            values = X.astype("float16") * (2 if number >= 3 and step == 10 else 1)
            dumped = Dumped(nc1hwc0(values), "NC1HWC0", X.shape)
            write_dump(home / f"device/step{step}", name, [dumped], number=number)
        write_dump(home / f"device/step{step}", "scalar", [np.float32(np.nan)], number=20)
        write_dump(home / f"device/step{step}", "alone", [X], number=21)
    for number, name in enumerate([*NAMES, "absent"]):
        write_golden(home / "golden", name, X, number=number)
    write_golden(home / "golden", "scalar", np.float32(1), number=20)
    return home


@pytest.fixture(scope="module")
def table(home):
    return ma.compare(home / "device", home / "golden", extra_metrics={"peak": lambda a, g: float(a.max())})


def through_parquet(table, path):
    table.to_parquet(path)
    pd.read_parquet(path).to_csv(path)  # now with arrays for cells


SAVERS = {
    "to_parquet": lambda table, path: table.to_parquet(path),
    "indexed": lambda table, path: table.set_index("tensor").to_parquet(path),
    "to_csv": lambda table, path: table.to_csv(path),
    "no index": lambda table, path: table.to_csv(path, index=False),
    "indexed csv": lambda table, path: table.set_index(["step", "tensor"]).to_csv(path),
    "semicolons": lambda table, path: table.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig"),
    "through parquet": through_parquet,
    "write_result": ma.write_result,
}


@pytest.mark.parametrize("saver", SAVERS)
def test_a_table_comes_back_exactly(table, tmp_path, saver):
    SAVERS[saver](table, tmp_path / "t.csv")
    back = ma.read_result(tmp_path / "t.csv")
    pd.testing.assert_frame_equal(back, completed(table), check_exact=True, check_like=True)
    assert back["op"].tolist()[: len(NAMES)] == NAMES
    assert (back["shape"][0], back["upstream"][1]) == ((1, 3, 2, 4), ["007:output:0"])
    assert np.array_equal(ma.load_pair(back.iloc[0])[0], X.astype("float16"))
    pd.testing.assert_frame_equal(ma.diagnose(back), ma.diagnose(table))


def test_completed_changes_no_value(table):
    known = [name for name in table if schema.STORED.get(name) in NUMERIC]
    pd.testing.assert_frame_equal(completed(table)[known], table[known], check_dtype=False)
    assert set(table) - set(schema.STORED) == {"peak"}, "a new column needs its kind, or CSV loses its type"


def as_excel_shows(cell):
    if cell in ("True", "False"):
        return cell.upper()
    if cell in ("inf", "nan"):
        return cell
    try:
        return f"{float(cell):.9G}"
    except ValueError:
        return {"1-2": "02-Jan"}.get(cell, cell)


def test_a_csv_that_excel_saved_again(table, tmp_path):
    path = ma.write_result(table, tmp_path / "t.csv")
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = [list(map(as_excel_shows, row)) for row in csv.reader(file)]
    assert not any(cell[:1] in "=+@" or cell == "-x" for row in rows for cell in row if cell)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["Nightly run"], [], *rows, ["Total", *[""] * (len(rows[0]) - 1)]])
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([None, *row])
    book.save(tmp_path / "t.xlsx")
    for saved in (path, tmp_path / "t.xlsx"):
        pd.testing.assert_frame_equal(ma.read_result(saved), completed(table), rtol=1e-8, check_dtype=False)


def test_a_few_columns_are_enough(table, tmp_path):
    table[["step", "tensor", "dtype", "rel_l2_error"]].to_csv(tmp_path / "t.csv")
    back = ma.read_result(tmp_path / "t.csv")
    assert set(COMPARISON_COLUMNS) <= set(back)
    assert ma.diagnose(back)[["op", "step"]].values.tolist() == [["=cmd|x", 10]]
    with pytest.raises(ma.DumpError, match="no values"):
        ma.load_tensor(back.iloc[0])


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_an_empty_table(table, tmp_path, name):
    back = ma.read_result(ma.write_result(table.head(0), tmp_path / name))
    assert back.empty and ma.diagnose(back).empty


@pytest.mark.parametrize("name", ["0.1.0.parquet", "0.1.0.csv"])
def test_the_result_of_an_earlier_release_opens(name):
    table = ma.read_result(STORED / name)
    assert set(COMPARISON_COLUMNS) <= set(table)
    assert table["op"].tolist() == ["007", "conv", "relu", "extra", "head"]
    assert table["verdict"].tolist() == ["ok", "suspect", "affected", "unknown", "unknown"]
    assert (table["shape"][1], table["upstream"][1]) == ((1, 3, 2, 4), ["007:output:0"])
    assert table["rel_l2_error"][1] == pytest.approx(0.5, abs=1e-3)
    assert ma.diagnose(ma.judge(table))[["op", "kind"]].values.tolist() == [["conv", "scale"]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "no row with"),
        (b"a,b\n1,2\n", "no row with"),
        (b"PAR1 and no more", "not a whole Parquet"),
        (b"tensor,cosine\nx,high\n", "'high' in column cosine, data row 1"),
        (b"tensor,status,step\nx,compared,1.5\n", "not a whole number"),
        (b"tensor,status,shape\nx,compared,(1 x 3)\n", "not a shape"),
        (b"tensor;rel_l2_error\nx;1,234\n", "decimals or thousands"),
        (b"tensor,status,cosine,rmse\nx,compared,1,0\ny,comp", "middle of a row"),
    ],
)
def test_bad_files_are_named(tmp_path, content, words):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(ma.DumpError, match=f"bad.*{words}"):
        ma.read_result(tmp_path / "bad")


def test_a_folder_or_nothing(tmp_path):
    with pytest.raises(ma.DumpError, match="is a folder"):
        ma.read_result(tmp_path)
    with pytest.raises(FileNotFoundError):
        ma.read_result(tmp_path / "absent.csv")


@given(st.text("'=+-@%; a\t", max_size=8))
def test_guarding_can_be_undone(text):
    assert unguarded(guarded(text)) == text
    assert not any(part.lstrip()[:1] in tuple("=+-@") for part in guarded(text).split(";"))


def test_relocate_keeps_each_step_with_its_own_file(table, home, tmp_path):
    shutil.copytree(home, tmp_path / "copy")
    next((tmp_path / "copy/device/step9").glob("Op.007.*")).unlink()
    for actual in ("copy", "copy/device"):
        moved = ma.relocate(table, tmp_path / actual, golden=tmp_path / "copy/golden")
        assert moved["path"].dropna().tolist() == [
            path.replace(str(home), str(tmp_path / "copy")) for path in table["path"].dropna()
        ]
    assert ma.load_pair(moved.iloc[1])[1].tolist() == X.tolist()
    with pytest.raises(ma.DumpError, match="does not exist"):
        ma.load_tensor(moved.iloc[0])
    with pytest.raises(ma.DumpError, match="holds none"):
        ma.relocate(table, tmp_path / "copy/golden")
