"""Real runs of PyPTO 0.2."""

import shutil

import numpy as np
import pandas as pd
import pytest

import msacc_nb as ma
from msacc_nb.plots import plot_passes

EXPAND = "Pass_04_ExpandFunction"
PASSES = ["tensor_graph", "Pass_01_AutoCast", "Pass_03_RemoveUndrivenView", EXPAND]
PASSES += ["Pass_12_RemoveRedundantOp", "Pass_26_InferDynShape", "Pass_36_CodegenPreproc"]


@pytest.fixture(scope="module")
def runs(samples):
    return samples / "pypto"


def verify(run):
    return next(run.glob("output/*/verify_*"))


def brief(run):
    return next(run.rglob("verify_result_brief.csv"))


@pytest.mark.parametrize(("name", "rows"), [("tile64", 39), ("tile16", 97), ("badgolden", 11)])
def test_every_level_of_a_run_lists_the_same_tensors(runs, name, rows):
    run = runs / name
    rundata, folder = max(run.rglob("rundata.json")), verify(run)
    table = ma.read_dump(rundata)
    assert len(table) == rows
    assert set(table["error"]) == {""}
    assert set(table["dtype"]) == {"float32"}
    for level in (run, run / "home", rundata.parent, folder.parent, folder, folder / "verify_result_metadata.csv"):
        pd.testing.assert_frame_equal(ma.read_dump(str(level)), table)
    assert ma.read_dump(folder / EXPAND)["path"].tolist() == table.query("scope == @EXPAND")["path"].tolist()
    assert ma.read_dump(table["path"][0])["tensor"].tolist() == [table["tensor"][0]]


def test_passes_are_scopes_and_the_valid_shape_is_the_stored_one(runs):
    table = ma.read_dump(runs / "tile16")
    assert table["scope"].unique().tolist() == PASSES
    sums = table.query("op_type == 'ROWSUM_SINGLE' and slot == 0")
    assert sums["shape"].tolist() == [(8, 1)] * 7
    np.testing.assert_array_equal(ma.load_tensor(sums.iloc[-1]).ravel(), np.fromfile(sums["path"].iloc[-1], "<f4"))


def test_rundata_of_a_run_that_compiled_nothing(runs):
    with pytest.raises(ma.DumpError, match=r"rundata\.json names no output folder"):
        ma.read_dump(min((runs / "tile64").rglob("rundata.json")))


def test_several_runs_stay_apart(runs):
    table = ma.read_dump(runs)
    assert len(table) == 39 + 97 + 11
    assert table["scope"].nunique() == 7 + 7 + 2
    with pytest.raises(ma.DumpError, match="3 verifications"):
        ma.compare_passes(runs)


@pytest.mark.parametrize(
    ("name", "verdicts", "first"),
    [
        ("tile64", ["ok"] * 7, None),
        ("tile16", ["ok"] * 3 + ["suspect"] + ["affected"] * 3, EXPAND),
        ("badgolden", ["suspect", "ok"], "tensor_graph"),
        ("all_passes", ["ok"] * 5 + ["suspect"] + ["affected"] * 31, EXPAND),
    ],
)
def test_brief_file_names_the_first_broken_pass(runs, name, verdicts, first):
    table = ma.read_result(brief(runs / name))
    assert table["verdict"].tolist() == ma.judge(table)["verdict"].tolist() == verdicts
    assert ma.first_broken_pass(table) == first
    assert ma.diagnose(table)["scope"].tolist() == [first] * bool(first)
    assert set(table["rtol"]) == set(table["atol"]) == {0.001}
    assert not table["scope"].str.startswith("Pass_27").any()
    if first == EXPAND:
        assert set(table.query("verdict != 'ok'")["max_abs_error"]) == {0.062499}
    if name != "all_passes":
        assert ma.first_broken_pass(runs / name) == first


@pytest.mark.parametrize(
    ("name", "row", "largest", "relative", "wrong"),
    [("tile16", 3, 0.062499, 0.028232, [1, 2]), ("badgolden", 0, 0.500281, 0.048780, list(range(8)))],
)
def test_figures_agree_with_the_files(runs, name, row, largest, relative, wrong):
    stated = ma.read_result(brief(runs / name)).iloc[row]
    assert stated[["max_abs_error", "max_rel_error", "mismatch_ratio"]].tolist() == [largest, relative, len(wrong) / 8]
    actual, golden = ma.load_pair(stated)
    assert np.flatnonzero(abs(actual - golden) > 0.001 * (abs(actual) + abs(golden)) / 2 + 0.001).tolist() == wrong
    measured = ma.error_by_pass(ma.compare_passes(runs / name)).iloc[row]
    assert measured["max_abs_error"] == pytest.approx(largest, abs=1e-6)
    assert name != "tile16" or stated["mean_abs_error"] == 0.015625


@pytest.mark.parametrize("how", ["folders", "tables", "all passes"])
def test_tiles_meet_their_slices_and_the_row_sum_differs_first(runs, how):
    folder, tensors = verify(runs / "tile16"), ma.read_dump(runs / "tile16")
    if how == "folders":
        table = ma.compare(folder / EXPAND, folder / "tensor_graph")
    elif how == "tables":
        table = ma.compare(tensors.query("scope == @EXPAND"), tensors.query("scope == 'tensor_graph'"))
    else:
        table = ma.compare_passes(folder).query("scope == @EXPAND and op_type != 'PassResult'")
    assert len(table) == 20
    assert table.query("op_type == 'MUL'")[["buffer", "max_abs_error"]].values.tolist() == [[13, 0]] * 4
    assert table.query("op_type == 'PAIRSUM'")["status"].tolist() == ["unmatched"] * 3
    assert table.query("max_abs_error > 0")[["op_type", "buffer"]].values.tolist()[0] == ["ROWSUM_SINGLE", 20]
    assert ma.diagnose(table)["op_type"].tolist() == ["ROWSUM_SINGLE"]


@pytest.mark.parametrize(("later", "earlier", "least"), [(4, 3, 16), (5, 4, 15), (6, 5, 9)])
def test_passes_after_tiling_agree_with_each_other(runs, later, earlier, least):
    folder = verify(runs / "tile16")
    table = ma.compare(folder / PASSES[later], folder / PASSES[earlier])
    assert set(table["status"]) <= {"compared", "unmatched"}
    assert (table["max_abs_error"] == 0).sum() == (table["status"] == "compared").sum() >= least


def test_a_fault_is_blamed_on_its_first_pass_only(runs):
    table = ma.compare_passes(runs / "tile16")
    for judged in (table, ma.judge(table)):
        assert ma.diagnose(judged)[["scope", "op_type"]].values.tolist() == [[EXPAND, "ROWSUM_SINGLE"]]
    assert table.query("scope == @PASSES[-1] and max_abs_error > 0")["verdict"].tolist() == ["affected"] * 3
    assert table.query("status == 'unmatched'")["reason"].str.contains("other pass|scratch").all()


def test_one_pass_of_two_runs(runs):
    table = ma.compare(verify(runs / "tile16") / EXPAND, verify(runs / "tile64") / EXPAND)
    assert table.query("max_abs_error > 0")["op_type"].tolist() == ["ROWSUM_SINGLE", "ASSEMBLE"]


def test_damaged_files_cost_their_rows(runs, tmp_path):
    folder = shutil.copytree(verify(runs / "tile64"), tmp_path / "verify", copy_function=shutil.copyfile)
    cut, gone = (next((folder / EXPAND).glob(f"*~{opcode}~*")) for opcode in ("MUL", "ASSEMBLE"))
    cut.write_bytes(cut.read_bytes()[:100])
    gone.parent.chmod(0o755)
    gone.unlink()
    errors = ma.compare_passes(folder).query("status == 'error'")["reason"].tolist()
    assert [file.name in reason for file, reason in zip((cut, gone), errors, strict=True)] == [True, True]


def test_plot_of_a_brief_file(runs):
    figure = plot_passes(ma.read_result(brief(runs / "all_passes")))
    assert {trace.name: len(trace.x) for trace in figure.data[1:]} == {"agrees": 5, "first broken": 1, "broken": 31}
    assert figure.layout.yaxis.title.text == "max_abs_error"


def test_a_healthy_run_passes_and_says_what_it_passed_over(runs):
    folder = verify(runs / "tile64")
    ma.assert_healthy(table := ma.compare_passes(folder))
    assert "a function's input" in ma.finding(table)
    ma.assert_healthy(folder / EXPAND, folder / "tensor_graph")
