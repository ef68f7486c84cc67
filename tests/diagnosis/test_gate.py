"""`assert_healthy`, `--check`, the finding and the explorer pass and fail the same runs."""

import numpy as np
import pandas as pd
import pytest

import msacc_nb as ma
from msacc_nb.cli import main
from msacc_nb.widgets.finding import finding
from msacc_nb.widgets.sheet import ShownTable
from tests.support.runs import chain, dump_at, noisy, passes


def at(name, numbers, dtype):
    return pd.concat([dump_at(chain(3, dtype), **{name: number}) for number in numbers])


def drifting():
    golden = chain(20, np.float32)
    return {name: noisy(x, 3e-4 * 1.5**i, i) for i, (name, x) in enumerate(golden.items())}, golden


RUNS = {
    "healthy": (lambda: (chain(20), chain(20, np.float32)), ""),
    "drift": (drifting, "error builds up"),
    "steps": (lambda: (at("step", [0, 1], "f2"), at("step", range(8), "f4")), "lacks 6 of the golden's 8 steps"),
    "one rank": (lambda: (at("rank", [0], "f2"), at("rank", range(8), "f4")), "lacks 7 of the golden's 8 ranks"),
    "a lost rank": (lambda: (at("rank", range(7), "f2"), at("rank", range(8), "f4")), "3 tensors missing"),
    "no goldens": (lambda: (chain(20), chain(1, np.float32)), "only 1 of 20 tensors were judged"),
    "a lost tensor": (lambda: (chain(19), chain(20, np.float32)), "1 tensor missing"),
}


@pytest.mark.parametrize("name", RUNS)
def test_every_gate_agrees_and_says_why(name, tmp_path):
    make, words = RUNS[name]
    table = ma.compare(*make())
    stored = ma.write_result(table, tmp_path / "result.parquet")
    assert words in ma.finding(table)
    assert passes(table) == passes(ma.read_result(stored)) == (not words)
    assert main(["report", str(stored), "-o", str(tmp_path / "page.html"), "--check"]) == bool(words)
    assert (finding(ShownTable(table))["tone"] == "good") == (not words)


def test_what_was_left_out_on_purpose_passes():
    actual, golden = RUNS["steps"][0]()
    assert passes(actual, golden, step=[0, 1])
    assert passes(actual, golden, allow_missing=True)
    assert passes(*RUNS["no goldens"][0](), min_coverage=0.05)
    assert passes(*RUNS["a lost tensor"][0](), min_coverage=0.95)
    assert not passes(*RUNS["a lost tensor"][0](), min_coverage=0.96)
