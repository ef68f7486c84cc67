from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import msacc_nb as ma
from msacc_nb import example_run
from msacc_nb.example_run import network
from msacc_nb.example_run.device import SCENARIOS


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("examples")


def compared(run):
    return ma.compare(run.actual, run.golden, graph=run.graph, quant=run.quant)


def snapshot(run):
    return {path: path.read_bytes() for path in run.graph.parent.rglob("*") if path.is_file()}


def test_the_default_run_has_fusion_tiles_and_a_fault_that_cosine_misses(folder):
    run = ma.example(folder=folder)
    table = compared(run)
    assert len(table) > 36
    assert set(table["status"]) == {"compared"}
    assert {"NC1HWC0", "FRACTAL_NZ"} <= set(table["layout"])
    assert {"Cast", "TransData"} <= set(table["op_type"])
    assert "many-to-one" in set(ma.read_mapping(run.graph)["relation"])
    assert table["cosine"].min() > 0.99
    actual, golden = ma.load_pair(table[table["op"] == run.culprit].iloc[0])
    worst = np.abs(actual - golden).max(axis=(0, 2, 3))
    assert np.flatnonzero(worst > 0.02).tolist() == [11, 29]
    assert len({array.argmax() for array in ma.load_pair(table.iloc[-1])}) == 2


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_diagnose_names_the_planted_fault_and_nothing_else(folder, scenario):
    run = ma.example(scenario, folder=folder)
    assert ma.diagnose(compared(run))["op"].tolist() == ([run.culprit] if run.culprit else [])


def test_the_headers_pair_the_run_without_its_graph(folder):
    run = ma.example(folder=folder)
    assert ma.diagnose(ma.compare(run.actual, run.golden))["op"].iloc[0] == run.culprit


def test_a_payload_is_the_golden_in_tiles_of_16_channels(folder):
    run = ma.example(folder=folder)
    data = next(run.actual.rglob("TransData.trans_TransData_1.*")).read_bytes()
    stored = np.frombuffer(data[8 + int.from_bytes(data[:8], "little") :], "<f2").reshape(80, 80, 16)
    image = np.load(next(run.golden.glob("image.0.*.npy")))[0]
    np.testing.assert_array_equal(stored[..., :3], image.transpose(1, 2, 0).astype("f2"))
    assert not stored[..., 3:].any()


def test_the_golden_convolution_agrees_with_torch():
    torch = pytest.importorskip("torch")
    nodes = network.resnet(1.0)
    values = network.run(nodes, network.picture(0))
    node = next(node for node in nodes if node.name == "layer2.0/conv1")
    x, weight = torch.tensor(values[node.inputs[0]]), torch.tensor(node.weights["filter"])
    np.testing.assert_allclose(values[node.name], torch.conv2d(x, weight, stride=2, padding=1), atol=1e-4)


def test_steps_and_inputs(folder):
    table = compared(run := ma.example(steps=2, inputs=True, folder=folder))
    assert table.groupby(["step", "io"]).size().unstack().nunique().tolist() == [1, 1]
    assert "FRACTAL_Z" in set(table["layout"])
    assert ma.diagnose(table).groupby("step")["op"].first().to_dict() == {0: run.culprit, 1: run.culprit}


def test_a_damaged_folder_is_repaired_and_other_files_are_kept(tmp_path):
    run = ma.example(folder=tmp_path)
    note = run.graph.with_name("notes.txt")
    note.write_text("mine")
    before = snapshot(run)
    next(run.golden.iterdir()).unlink()
    run.graph.write_text("{")
    assert ma.example(folder=tmp_path) == run
    assert snapshot(run) == before


def test_concurrent_calls_each_see_a_whole_run(tmp_path, folder):
    def file_count(_):
        return len(ma.read_dump(ma.example(folder=tmp_path).actual))

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(file_count, range(3))) == {len(ma.read_dump(ma.example(folder=folder).actual))}


def test_a_cache_that_cannot_be_written_gives_way_to_a_temporary_folder(tmp_path, monkeypatch):
    (tmp_path / "cache").write_text("a file where the folder should be")
    monkeypatch.setattr(example_run, "user_cache_path", lambda name: tmp_path / "cache" / name)
    monkeypatch.setattr(example_run, "_temporary_folder", lambda: tmp_path / "spare")
    assert ma.example().graph.is_relative_to(tmp_path / "spare")


@pytest.mark.parametrize(("options", "message"), [({"scenario": "int4"}, "int8-healthy"), ({"steps": 0}, "1 to 32")])
def test_bad_options_list_the_choices(options, message):
    with pytest.raises(ValueError, match=message):
        ma.example(**options)
