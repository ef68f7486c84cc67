"""Execute every notebook in an empty folder, and check what it finds."""

import json
import re
from pathlib import Path

import nbformat
import papermill
import pytest
from nbclient import NotebookClient

import msacc_nb as ma

FOLDER = Path(__file__).resolve().parents[1] / "notebooks"
NOTEBOOKS = sorted(path.stem for path in FOLDER.glob("*.ipynb"))

# Each runs as a last cell, to hold the notebook to what its text says.
FINDINGS = {
    "quick_start": """
        assert suspects[["op", "kind"]].values.tolist() == [["layer2.1/conv1", "channel"]]
        assert table["cosine"].min() > 0.99
        assert ma.diagnose(replayed)["op"].tolist() == ["layer2.1/conv1"] and replayed["impact"].max() > 0.99
        assert list(bad_channels) == [11, 29] and golden.shape[1] == 40
        assert "layer2.1/conv1" in explorer.selected.tensor and report.stat().st_size < 8e6
    """,
    "replay": """
        assert sorted(suspects["op"]) == sorted(planted) and len(planted) == 3
        assert len(ma.diagnose(two_dumps)) < 3 and ma.diagnose(healthy).empty
    """,
    "port": """
        ma.assert_healthy(healthy)
        assert set(suspects["op"]) == set(ma.diagnose(again)["op"]) == {"blocks.17.attend"}
        assert rows["golden_tensor"].str.contains("layers.[45]").all() and len(rows) == 8
    """,
    "float16_overflow": """
        assert (outputs[0][0] == outputs[1][0]).all()
        assert {"head/norm/square", "head/norm/sum"} <= set(keep.split())
        assert suspects[["op", "kind"]].values.tolist() == [["head/norm/square", "overflow"]] * 2
        assert ma.diagnose(fixed).empty
    """,
    "regression": """
        assert len(before) - len(after) == 8
        assert regressed["op"].iloc[0] == suspects["op"].item() == "layer3.0/conv2"
        assert bad_channels == list(range(48, 56))
        assert errors["guess"] < 0.005 < 0.5 < errors["golden"]
    """,
    "int8": """
        assert suspects[["op", "kind"]].values.tolist() == [["layer2.0/conv2.quant", "saturation"]]
        assert (covered < 0.9).sum() == 1
        assert set(recalibrated["status"]) == {"compared"} and ma.diagnose(recalibrated).empty
    """,
    "dashboard": """
        assert views["Tensor"].selected.tensor == "layer2.1/conv2:output:0"
        assert panel.value.startswith("layer2.1/conv2:output:0: ")
        shown = grid.to_frame()
        assert len(shown) == 15 and shown["rel_l2_error"].is_monotonic_decreasing
    """,
    "template": """
        assert suspects["op"].tolist() == [run.culprit]
    """,
    "record_onnx": """
        assert suspects[["op", "kind"]].values.tolist()[0] == ["image_QuantizeLinear", "saturation"]
        assert ma.diagnose(fixed).empty
    """,
    "record_torch": """
        assert ma.diagnose(healthy).empty
        assert suspects["op"].tolist() == ["block2"]
        assert row["tensor"] == "block2.project:input:0"
        assert "self.attend" in row["source"]
    """,
}


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    """The kernel's working, temporary and cache folders."""
    for variable in ("TMPDIR", "XDG_CACHE_HOME"):
        (tmp_path / variable).mkdir()
        monkeypatch.setenv(variable, str(tmp_path / variable))
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def test_every_finding_has_its_notebook():
    assert set(FINDINGS) <= set(NOTEBOOKS)


@pytest.mark.slow
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_the_notebook_runs_and_finds_what_it_says(name, empty_folder):
    notebook = read(name)
    for optional in re.findall("^import (torch|transformers)", "\n".join(cell.source for cell in notebook.cells), re.M):
        pytest.importorskip(optional)
    notebook.cells.append(nbformat.v4.new_code_cell(FINDINGS.get(name, "")))
    NotebookClient(notebook, timeout=600, store_widget_state=False).execute(cwd=empty_folder)
    outputs = outputs_of(notebook)
    assert outputs
    assert [output.text for output in outputs if "warning" in output.get("text", "").lower()] == []


@pytest.mark.slow
def test_papermill_runs_the_template_on_other_folders(empty_folder, tmp_path):
    run = ma.example("overflow", steps=2, folder=tmp_path)
    paths = {name: str(getattr(run, name)) for name in ("actual", "golden", "graph")}
    parameters = {**paths, "step": 1, "report": "mine.html"}
    papermill.execute_notebook(
        FOLDER / "template.ipynb", empty_folder / "out.ipynb", parameters, cwd=empty_folder, progress_bar=False
    )
    suspects = ma.diagnose(ma.read_result(empty_folder / "result.parquet"))
    assert suspects[["op", "step"]].values.tolist() == [[run.culprit, 1]]
    assert sorted(path.name for path in empty_folder.iterdir()) == ["mine.html", "out.ipynb", "result.parquet"]


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_the_saved_notebook_is_small_and_its_links_work(name):
    notebook = read(name)
    assert "widgets" not in notebook.metadata
    assert bool(outputs_of(notebook)) == (name == "quick_start")
    assert len(json.dumps(notebook)) < 100_000
    text = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert [link for link in re.findall(r"\]\(([^):#]+)[)#]", text) if not (FOLDER / link).exists()] == []


def test_the_saved_quick_start_shows_the_finding_without_a_kernel():
    saved = json.dumps(outputs_of(read("quick_start")))
    assert "layer2.1/conv1" in saved
    assert "data:image/svg+xml" in saved
    assert "widget-view" not in saved
    assert not re.search(r"/(home|root|tmp|Users|opt|work)/", saved)
