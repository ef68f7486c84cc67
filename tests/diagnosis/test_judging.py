"""Judging works on the table alone."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import msacc_nb as ma
from tests.support.runs import graph, normal, one, suspects, verdicts, with_errors

OPS = graph(a="Data", b="Conv2D a", c="Conv2D b", d="Conv2D c", e="Conv2D a")
ERRORS = {"a": 0.0005, "b": 0.05, "c": 0.06, "d": 0.06, "e": 0.0015}


@pytest.fixture(scope="module")
def table():
    return with_errors(ERRORS, OPS)


def test_a_stored_result_is_diagnosed_without_its_dumps(tmp_path):
    golden = normal(8, 32)
    actual = golden.copy()
    actual[:, 5:7] = 0
    for name, values in (("a.npy", actual), ("g.npy", golden)):
        np.save(tmp_path / name, values)
    table = ma.compare(tmp_path / "a.npy", tmp_path / "g.npy")
    table.to_parquet(tmp_path / "result.parquet")
    table.to_csv(tmp_path / "result.csv", index=False)
    for name in ("a.npy", "g.npy"):
        (tmp_path / name).unlink()
    stored = [pd.read_parquet(tmp_path / "result.parquet"), *map(ma.read_result, tmp_path.glob("result.*"))]
    for copy in stored:
        found = ma.diagnose(ma.judge(copy))
        assert found[["kind", "evidence"]].values.tolist() == [
            ["channel", "axis 1, indices 5 to 6 are all zero, which explains 100% of the error"]
        ]


@given(st.lists(st.integers(0, 4), unique=True), st.sampled_from([0.01, 1, 3]))
def test_filtering_and_shuffling_change_no_verdict(table, rows, sensitivity):
    whole, part = (ma.judge(side, sensitivity=sensitivity) for side in (table, table.iloc[rows]))
    columns = ["verdict", "score", "evidence"]
    assert part[columns].values.tolist() == whole.iloc[rows][columns].values.tolist()
    assert suspects(part) == [op for op in suspects(whole) if op in set(part["op"])]


def test_joined_tables_keep_their_suspects(table):
    joined = pd.concat([table.assign(scope="x"), table.assign(scope="y")])
    assert ma.diagnose(ma.judge(joined))[["scope", "op"]].values.tolist() == [["x", "b"], ["y", "b"]]
    assert suspects(table.set_index("tensor")) == ["b"]


def test_sensitivity_moves_the_threshold_and_leaves_the_table_alone(table):
    kept = table.copy()
    assert set(ma.judge(table, sensitivity=0.01)["verdict"]) == {"ok"}
    assert suspects(ma.judge(table, sensitivity=2.5)) == ["b", "e"]
    pd.testing.assert_frame_equal(ma.judge(ma.judge(table, sensitivity=0.01)), kept)
    pd.testing.assert_frame_equal(table, kept)


def test_no_sensitivity_or_baseline_passes_a_nan():
    table = one([1.0, np.nan], [1.0, 2.0]).to_frame().T.infer_objects()
    assert ma.judge(table, sensitivity=1e-12)["verdict"][0] != "ok"
    assert ma.judge(table, baseline=table)["verdict"][0] != "ok"


def test_a_baseline_excuses_the_error_that_it_has(table):
    assert set(ma.judge(table, baseline=with_errors({op: 0.9 * e for op, e in ERRORS.items()}, OPS))["verdict"]) == {
        "ok"
    }
    worse = with_errors(ERRORS | {"c": 0.25, "d": 0.25}, OPS)
    expected = {"a": "ok", "b": "ok", "c": "suspect", "d": "affected", "e": "ok"}
    assert verdicts(ma.judge(worse, baseline=table)) == expected


def test_a_quiet_baseline_reveals_a_small_fault():
    quiet = dict.fromkeys("abcde", 1e-6)
    table = with_errors(quiet | {"c": 1e-4, "d": 1e-4}, OPS)
    assert suspects(table) == []
    assert suspects(ma.judge(table, baseline=with_errors(quiet, OPS))) == ["c"]


@pytest.mark.parametrize("sensitivity", [0, -1, np.nan, "high"])
def test_a_bad_sensitivity_is_refused(table, sensitivity):
    with pytest.raises(ma.DumpError, match="sensitivity"):
        ma.judge(table, sensitivity=sensitivity)


def test_other_tables_are_refused(table):
    with pytest.raises(ma.DumpError, match="no metrics"):
        ma.diagnose(ma.read_dump({"a": [1.0]}))
    with pytest.raises(ma.DumpError, match="none of this table's tensors"):
        ma.judge(table, baseline=with_errors({"z": 0.1}))


def test_a_healthy_run_has_an_empty_list_with_the_usual_columns():
    found = ma.diagnose(with_errors({"a": 0, "b": 1e-7}))
    assert found.empty
    assert {"op", "tensor", "score", "kind", "evidence", "next_step"} <= set(found)
