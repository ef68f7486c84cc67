import re

import numpy as np
import pandas as pd
import pytest

import msacc_nb as ma
from msacc_nb.plots import plot_passes
from tests.support.pypto import PASSES, write_run

both_versions = pytest.mark.parametrize("newer", [False, True], ids=["0.2", "newer"])
NEW_HEADER = "B>PHASE_NAME,IO_FLAG,AB>RESULT,AB>rtol/atol,AB>fail_cnt/warn_cnt/tol_cnt,"
NEW_HEADER += "AB>total_cnt/zero_cnt/infnan_cnt,AB>mre,AB>mae,AB>mae_top8,A>infnan,B>infnan\n"


@both_versions
def test_healthy_run_is_exact_though_buffers_are_saved_half_written(tmp_path, newer):
    write_run(tmp_path, newer=newer, loops=2)
    table = ma.compare_passes(next(tmp_path.rglob("rundata.json")))
    assert set(table["max_abs_error"].dropna()) == {0}
    assert set(table.query("status != 'compared'")["op_type"]) == {"MULS"}
    assert table.query("scope == @PASSES[1]")["status"].tolist() == ["compared"] * 14
    assert ma.first_broken_pass(table) is None
    assert ma.diagnose(table).empty


@both_versions
@pytest.mark.parametrize("culprit", PASSES[1:])
def test_first_broken_pass_even_outside_the_corner_that_pypto_checks(tmp_path, newer, culprit):
    write_run(tmp_path, newer=newer, broken_from=culprit, loops=2)
    table = ma.compare_passes(tmp_path)
    table.sample(frac=1, random_state=0).to_parquet(tmp_path / "table.parquet")
    summary = ma.error_by_pass(pd.read_parquet(tmp_path / "table.parquet"))
    assert summary["pass_name"].tolist() == PASSES
    assert summary["broken"].tolist() == [PASSES.index(culprit) <= number for number in range(4)]
    assert ma.first_broken_pass(table) == culprit
    expected = "i=1/MULS_32:output:0" if culprit == PASSES[1] else "i=1/COPY_OUT_3[0,8]:output:0"
    assert summary["first_suspect"].dropna().iloc[0] == expected
    assert plot_passes(table).layout.title.text == f"First broken: {culprit}"


def test_nan_breaks_a_pass_that_pypto_passed(tmp_path):
    folder = write_run(tmp_path, broken_from=PASSES[1], factor=np.nan)
    assert set(ma.read_result(folder / "verify_result_brief.csv")["pypto_result"]) == {"pass"}
    table = ma.compare_passes(folder)
    assert ma.first_broken_pass(table) == PASSES[1]
    assert "NaN, inf" in plot_passes(table).layout.yaxis.ticktext


def test_own_tolerance_replaces_pyptos_verdict(tmp_path):
    write_run(tmp_path, broken_from=PASSES[1], factor=2.01)
    assert ma.first_broken_pass(tmp_path) == PASSES[1]
    assert ma.error_by_pass(ma.compare_passes(tmp_path))["first_suspect"][1] == "MULS_32:output:0"
    assert ma.first_broken_pass(ma.compare_passes(tmp_path, rtol=0.1)) is None


def test_tiles_pair_by_id_after_their_buffers_are_split(tmp_path):
    folder = write_run(tmp_path, broken_from=PASSES[2])
    table = ma.compare(folder / PASSES[2], folder / PASSES[1])
    assert table["status"].tolist() == ["compared"] * 6
    assert "a result or its reference" in ma.finding(table)
    assert ma.diagnose(table)["op"].tolist() == ["MULS_32"]
    assert ma.read_dump(folder, op="MULS_3*")["scope"].tolist() == PASSES[1:3]


@both_versions
def test_result_rows_open_their_files(tmp_path, newer):
    folder = write_run(tmp_path, newer=newer, broken_from=PASSES[2], loops=2)
    for path in folder.glob("*.csv"):
        table = ma.read_result(path)
        assert ma.diagnose(table)["tensor"].tolist() == [f"i=1/{PASSES[2]}:output:0"]
        actual, golden = ma.load_pair(table.iloc[-1])
        assert actual.shape == golden.shape == (4, 16 if newer else 8)
        assert ("checked only the first [4, 8] of [4, 16]" in table["reason"].iloc[-1]) != newer


def test_newer_figures(tmp_path):
    rows = [
        "tensor_graph,a2,PASS,0.001/0.002,0/0/1,8/0/0,0,0,0,0,0",
        "Pass_01_A,o0,FAIL,0.001/0.002,0/2/1,8/0/0,0.125,0.005,0.5,0,0",
        "Pass_02_B,o0,FAIL,0.001/0.002,0/2/1,8/0/0,0.005,0.125,0.5,0,0",
        "Pass_03_C,o0,PASS,0.001/0.002,0/0/1,8/0/0,0,0,0,0,0",
        "Pass_04_D,o0,PASS,0.001/0.002,0/0/1,8/0/1,0,0,0,0,1",
        "Pass_05_E,,EXCEPTION,,,,,,,,",
    ]
    path = tmp_path / "verify_graph_result_brief.csv"
    path.write_text(NEW_HEADER + "\n".join(rows))
    table = ma.read_result(path)
    assert table["verdict"].tolist() == ["ok", "suspect", "affected", "ok", "suspect", "unknown"]
    figures = table.loc[1:2, ["mean_abs_error", "mean_rel_error", "mismatch_ratio", "atol"]]
    assert figures.values.tolist() == [[0.125, 0.005, 0.25, 0.002]] * 2
    assert ma.error_by_pass(table)["broken"].tolist() == [False, True, True, False, True, True]
    assert plot_passes(table).layout.yaxis.title.text == "mismatch_ratio"


@pytest.mark.parametrize(("row", "said"), [("P,o0,MAYBE", "'MAYBE'"), ("P,o0,FAIL,0.1", "'0.1'"), ("", "no rows")])
def test_damaged_brief_is_named(tmp_path, row, said):
    (tmp_path / "brief.csv").write_text(NEW_HEADER + row)
    with pytest.raises(ma.DumpError, match=f"brief.csv.*{said}"):
        ma.read_result(tmp_path / "brief.csv")


@pytest.mark.parametrize("name", ["rundata.json", "verify_result_metadata.csv"])
def test_damaged_index_is_named(tmp_path, name):
    write_run(tmp_path)
    next(tmp_path.rglob(name)).write_text('{"compute_gra')
    with pytest.raises(ma.DumpError, match=re.escape(name)):
        ma.read_dump(tmp_path)


def test_metadata_cut_in_a_row_costs_that_row_and_its_file(tmp_path):
    path = write_run(tmp_path) / "verify_result_metadata.csv"
    path.write_text(path.read_text()[:-60])
    errors = ma.read_dump(tmp_path).query("error != ''")["error"].tolist()
    assert ["damaged row" in errors[0], "does not list 1 of the files" in errors[1], len(errors)] == [True, True, 2]


def test_what_is_missing_is_said(tmp_path):
    folder = write_run(tmp_path)
    for file in (folder / PASSES[2]).iterdir():
        file.unlink()
    assert ma.error_by_pass(ma.compare_passes(folder).drop(columns="pypto_result"))["broken"][2] is pd.NA
    (folder / "verify_result_metadata.csv").unlink()
    with pytest.raises(ma.DumpError, match="pass_verify_save_tensor"):
        ma.read_dump(next(tmp_path.rglob("rundata.json")))
    with pytest.raises(ma.DumpError, match="read_result"):
        ma.compare_passes(folder)


def test_csv_files_saved_again_with_a_total_give_the_same_table(tmp_path):
    folder = write_run(tmp_path, broken_from=PASSES[3])
    before = ma.compare_passes(folder)
    for path in folder.glob("*.csv"):
        table = pd.read_csv(path)
        table.insert(0, "No.", range(1, len(table) + 1))
        path.write_text("Run of Monday\n" + table.to_csv(index=False, sep=";") + "Total;;\n", "utf-8-sig")
    pd.testing.assert_frame_equal(ma.compare_passes(folder), before)
    assert len(ma.read_result(folder / "verify_result_brief.csv")) == 4


def test_passes_that_a_cut_metadata_file_has_lost_are_not_called_healthy(tmp_path):
    write_run(tmp_path, broken_from=PASSES[3])
    next(tmp_path.rglob("*brief.csv")).unlink()
    metadata = next(tmp_path.rglob("*metadata.csv"))
    text = metadata.read_text()
    metadata.write_text(text[: text.rindex("\n", 0, text.index(PASSES[3])) + 1])
    table = ma.compare_passes(tmp_path)
    assert str(metadata) in table.query("scope == @PASSES[3]")["reason"].item()
    with pytest.raises(ValueError, match=PASSES[3]):
        ma.first_broken_pass(table)


def test_a_row_cut_inside_its_function_s_name_renames_no_op(tmp_path):
    write_run(tmp_path)
    whole = ma.read_dump(tmp_path)
    metadata = next(tmp_path.rglob("*metadata.csv"))
    text, function = metadata.read_text(), pd.read_csv(metadata)["verifyType"].iloc[-1]
    metadata.write_text(text[: text.rindex(function) + 2])
    assert set(ma.read_dump(tmp_path).query("error == ''")["op"]) <= set(whole["op"])
