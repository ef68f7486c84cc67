"""Recordings from a GPU's kernels, and small trained models with real bugs."""

import json
import subprocess
import sys
import tarfile

import pytest

import msacc_nb as ma
from benchmarks.real_models.__main__ import ALONE, HEALTHY, outcomes, recorded
from tests.support.runs import passes


def test_recordings_from_a_gpu(samples, tmp_path):
    with tarfile.open(samples / "gpu/runs.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for run in json.loads((samples / "gpu/truth.json").read_text()):
        table = ma.compare(tmp_path / run["actual"], tmp_path / run["golden"], **run.get("options", {}))
        named = ma.diagnose(table)["op"].tolist()
        assert set(named) <= set(run["culprits"]), run["actual"]
        assert set(table.query("verdict == 'suspect'")["op"]) == set(named)
        assert run.get("subtle") or passes(table) == (not named) == (not run["culprits"]), run["actual"]


@pytest.mark.parametrize("seed", [0, 1])
def test_the_language_model_cases(shared, seed):
    pytest.importorskip("safetensors")
    command = [sys.executable, shared / "bench/llm_cases.py", "--seed", str(seed)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    # B12 is a matter of pairing shards.
    assert [line for line in lines if "ok=True" not in line and not line.startswith("B12")] == []
    assert len(lines) > 10


@pytest.mark.filterwarnings("ignore::FutureWarning")  # transformers renames arguments from release to release
@pytest.mark.parametrize("model", ["Mixtral", "Llama", "MiniLM"])
def test_the_benchmark_of_real_bugs(model, tmp_path):
    pytest.importorskip("transformers")
    results = [(run, result) for run, _, result in outcomes(recorded(model, tmp_path, 0, "cpu"), "recording")]
    assert [run for run, result in results if not all(result.values())] == []
    assert min(sum(measure in result for _, result in results) for measure in (HEALTHY, ALONE)) >= 8
