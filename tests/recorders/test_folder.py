"""The folder that both recorders write, and the source that reads it."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import msacc_nb as ma
from msacc_nb.recorders.output import drafting
from tests.support.onnx_models import model_of, node

X = np.array([1.0, -2.0], "f4")


def record(out, *names, **options):
    nodes = [node("Neg", f"v{number}", f"v{number + 1}", name) for number, name in enumerate(names)]
    return ma.record_onnx(model_of(nodes, {"v0": X}), X, out, **options)


def ops_in(folder):
    return ma.read_dump(folder)["op"].tolist()[1:]


def test_an_earlier_recording_is_replaced_only_on_request(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    record(tmp_path, "a", "b")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        record(tmp_path, "c")
    assert ops_in(tmp_path) == ["a", "b"]
    recording = record(tmp_path, "c", overwrite=True)
    assert os.fspath(recording) == str(recording) == str(tmp_path)
    assert ops_in(recording) == ["c"]
    assert len(list(tmp_path.glob("*.npy"))) == 2
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_failed_run_keeps_the_earlier_recording(tmp_path):
    record(tmp_path, "a")
    with pytest.raises(ma.DumpError):
        ma.record_onnx(model_of([node("NoSuchOp", "x", "y")], {"x": X}), X, tmp_path, overwrite=True)
    assert ops_in(tmp_path) == ["a"]


@pytest.mark.parametrize("name", ["mine.npy", "graph.json", "step0/mine.npy"])
def test_a_folder_with_other_data_is_refused_even_with_overwrite(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    with (tmp_path / name).open("wb") as file:
        np.save(file, X)
    with pytest.raises(ma.DumpError, match=name.split("/")[0]):
        record(tmp_path, "a", overwrite=True)
    np.testing.assert_array_equal(np.load(tmp_path / name), X)


def test_two_recorders_do_not_share_a_folder(tmp_path):
    with drafting(tmp_path, "first", overwrite=False), pytest.raises(FileExistsError, match="being recorded"):
        record(tmp_path, "a")


@settings(max_examples=15)
@given(st.lists(st.text(min_size=1, max_size=300), min_size=1, max_size=3, unique=True))
def test_any_names_come_back(tmp_path_factory, names):
    with drafting(tmp_path_factory.mktemp("names"), "model", overwrite=False) as draft:
        for number, name in enumerate(names):
            draft.save(X * number, name, "output", 0, moment=number)
    table = ma.read_dump(draft.recording)
    assert table["op"].tolist() == names
    assert [ma.load_tensor(row)[0] for _, row in table.iterrows()] == list(range(len(names)))


def test_names_that_share_a_spelling_or_are_too_long_for_a_file(tmp_path):
    names = ["a/b.c", "a.b/c", "卷积" * 200, "007"]
    assert ops_in(record(tmp_path, *names)) == names


def test_steps_single_files_and_a_moved_folder(tmp_path):
    for step in (0, 1):
        record(tmp_path / "run" / f"step{step}", "a/b")
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert ma.read_dump(moved, op="a/b")["step"].tolist() == [0, 1]
    assert ma.read_dump(next(moved.glob("step1/a_b.*")))["op"].tolist() == ["a/b"]


def test_a_damaged_or_missing_file_costs_one_row(tmp_path):
    golden, actual = record(tmp_path / "golden", "a", "b", "c"), record(tmp_path / "actual", "a", "b", "c")
    os.truncate(next(actual.path.glob("a.*")), 130)
    next(actual.path.glob("c.*")).unlink()
    assert ma.compare(actual, golden)["status"].tolist() == ["compared", "error", "compared", "error"]


@pytest.mark.parametrize("change", [{"slot": "0"}, {"file": "../other.npy"}, {"upstream": [1]}, {"io": "both"}, None])
def test_a_damaged_index_is_named(change, tmp_path):
    path = record(tmp_path, "a") / "msacc_recording.json"
    index = json.loads(path.read_text())
    index["tensors"][0] |= change or {}
    path.write_text(json.dumps(index)[: None if change else -9])
    with pytest.raises(ma.DumpError, match=r"msacc_recording\.json"):
        ma.read_dump(tmp_path)
    with pytest.raises(FileExistsError, match="new folder"):
        record(tmp_path, "b", overwrite=True)


@pytest.mark.slow
def test_a_missing_extra_is_named(tmp_path):
    code = """if True:
        import sys, msacc_nb
        sys.modules.update(torch=None, onnx=None)
        for record in (msacc_nb.record_torch, msacc_nb.record_onnx):
            try:
                record("model", [], "out")
            except ImportError as error:
                print(error)
    """
    printed = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True).stdout
    assert "msacc-nb[torch]" in printed
    assert "msacc-nb[onnx]" in printed
