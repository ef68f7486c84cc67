import numpy as np
import pytest

import msacc_nb as ma


@pytest.fixture
def run(tmp_path):
    return ma.example(folder=tmp_path)


def test_a_model_stands_in_for_the_golden(command, run, tmp_path):
    np.load(run.inputs).tofile(tmp_path / "image.bin")
    for inputs in ("", f"--inputs {run.inputs}", "--inputs image.bin", "--inputs image=image.bin"):
        outcome = command(f"compare -m {run.actual} -f {run.graph} --model {run.model} {inputs} --check")
        assert (outcome.code, f"1. {run.culprit} " in outcome.out, "its own error" in outcome.out) == (1, True, True)
        assert len(outcome.rows()) > 40


def test_a_report_and_a_table_that_outlasts_the_command(command, run, tmp_path):
    outcome = command(
        f"report -m {run.actual} -f {run.graph} --model {run.model} --model_run kept --save table.parquet"
    )
    page = outcome.file("report_*.html").read_text()
    assert (outcome.code, run.culprit in page, str(tmp_path) in page) == (0, True, False)
    row = ma.read_result(tmp_path / "table.parquet").query("verdict == 'suspect'")
    assert np.subtract(*ma.load_pair(row, local=True)).std(axis=(0, 2, 3)).argsort()[-2:].tolist() in (
        [11, 29],
        [29, 11],
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "--model is required"),
        ("-g golden --inputs x.npy", "--inputs needs --model"),
        ("-g golden --model {model}", "cannot go with"),
        ("--model {graph}", "not an ONNX model"),
        ("--model {model} --inputs short.bin", "short.bin has 3 values"),
        ("--model {model} --inputs short.bin short.bin", "but 2 were given"),
        ("--model {model} --inputs absent.npy", "absent.npy does not exist"),
    ],
)
def test_mistakes_are_explained(command, run, tmp_path, flags, words):
    np.zeros(3, "f4").tofile(tmp_path / "short.bin")
    outcome = command(f"compare -m {run.actual} -f {run.graph} {flags.format(model=run.model, graph=run.graph)}")
    assert outcome.code in (2, 3) and words in outcome.err
