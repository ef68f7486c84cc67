"""What was found is kept as a code, so no wording and no op's name can change what follows from it."""

import json

import numpy as np
import pandas as pd
import pytest

import msacc_nb as ma
from msacc_nb.tables import causes_in
from tests.support.runs import normal

X = normal(8, 64)
SCORES = np.array([[5.0, 5.01, 1.0]], "float16")
RUNS = {
    "shapes_differ": ({"y": X[:4]}, {"y": X}, {}),
    "inputs_differ": ({"input": X * 2}, {"input": X}, {}),
    "looks_quantised": ({"y": np.round(X * 20 + 3).astype("int8")}, {"y": X}, {"scale": 0.05, "offset": 3}),
    "top_class_changed": ({"y": SCORES}, {"y": SCORES[:, [1, 0, 2]]}, {"golden": 0, "actual": 1}),
}


@pytest.mark.parametrize("cause", RUNS)
def test_a_cause_is_stored_with_its_numbers(cause):
    actual, golden, numbers = RUNS[cause]
    (found,) = json.loads(ma.compare(actual, golden)["causes"][0])
    assert found["cause"] == cause
    assert {name: found[name] for name in numbers} == pytest.approx(numbers, rel=0.01)


@pytest.mark.parametrize("cause", RUNS)
def test_a_result_stored_without_causes_gets_them_back(cause, tmp_path):
    table = ma.compare(*RUNS[cause][:2])
    old = table.drop(columns=["causes", "fingerprint", "golden_fingerprint"])
    for opened in (old, pd.concat([old, table]), ma.read_result(ma.write_result(old, tmp_path / "old.csv"))):
        assert {code for codes in causes_in(opened) for code in codes} == {cause}
    assert ma.finding(old) == ma.finding(table)


@pytest.mark.parametrize("name", ["looks quantised", "the inputs differ", "over here, there", "top class"])
def test_an_ops_name_in_the_evidence_is_no_cause(name):
    def run(name):
        return ma.compare({"a": X, name: X, "b": X * 2}, {"a": X, "b": X})

    assert name in ma.diagnose(run(name))["evidence"][0]
    assert ma.diagnose(run(name))["next_step"][0] == ma.diagnose(run("plain"))["next_step"][0]


def test_reworded_messages_change_no_advice(tmp_path):
    table = ma.compare({"input": X * 2, "y": X[:4]}, {"input": X, "y": X})
    reworded = table.assign(evidence="autre chose", pattern_evidence="autre chose", reason="autre chose")
    assert "Feed both runs the same data" in ma.diagnose(reworded)["next_step"][0]
    assert "Due to the different shapes" in ma.to_msaccucmp(reworded, tmp_path / "result.csv").read_text()


def test_a_damaged_cell_is_named():
    with pytest.raises(ma.DumpError, match="`causes` cell"):
        ma.finding(ma.compare({"y": X}, {"y": X}).assign(causes="[1"))
