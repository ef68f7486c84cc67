"""Rows that nothing pairs with, and results that are compared again."""

import inspect

import numpy as np

import msacc_nb as ma
from msacc_nb.readers.ge import files as ge_files
from tests.support.ge import Dumped, graph_op, write_dump, write_golden, write_graph

X = np.float32([1, 2, 3])


def test_an_ambiguous_golden_is_not_reported_as_a_crash(tmp_path):
    write_golden(tmp_path, "a_b_c", X)
    table = ma.compare({"a/b.c": X, "a.b/c": X}, tmp_path)
    assert table["status"].tolist() == ["unmatched"] * 2
    assert table["reason"].str.contains("ambiguous").all()


def test_a_golden_that_was_saved_twice_is_pointed_out(tmp_path):
    for number in (0, 1):
        write_golden(tmp_path, "a", X, number=number)
    first, second = ma.pair({"a": X}, tmp_path)["reason"]
    assert not first and "remove the older files" in second


def test_rows_of_a_result_can_be_compared_again(tmp_path):
    run = ma.example(inputs=True, folder=tmp_path)
    columns = ["tensor", "golden_tensor", "status", "verdict", "rel_l2_error"]
    direct = ma.compare(run.actual, run.golden, graph=run.graph)
    for first in (direct, ma.compare(run.actual, run.golden)):
        assert ma.compare(first, run.golden, graph=run.graph)[columns].equals(direct[columns])


def test_compare_takes_every_argument_of_pair():
    assert inspect.signature(ma.pair).parameters.keys() <= inspect.signature(ma.compare).parameters.keys()


def test_choosing_an_op_opens_only_its_files_in_a_golden_of_the_same_build(tmp_path, monkeypatch):
    for side in ("device", "golden"):
        for number, op in enumerate("abc"):
            write_dump(tmp_path / side, op, [Dumped(X, origin=f"net/{op}")], number=number)
    opened, read = [], ge_files.read_ge_header
    monkeypatch.setattr(ge_files, "read_ge_header", lambda path: opened.append(path) or read(path))
    assert ma.pair(tmp_path / "device", tmp_path / "golden", op="b")["status"].tolist() == ["compared"]
    assert len(opened) == 2


def test_the_graph_of_another_model_is_pointed_out(tmp_path):
    graph, values = write_graph(tmp_path / "g.json", [graph_op("other")]), {"a": X, "b": X}
    first, second = ma.pair(values, values, graph=graph)["reason"]
    assert "the graph has none of the dumped ops" in first and not second


def test_a_folder_of_several_runs_is_pointed_out(tmp_path):
    for number in (0, 1):
        write_dump(tmp_path / f"2026010100000{number}/0/net/1/0", "a", [X], number=number)
    for golden in ({"a": X}, tmp_path / "20260101000000"):
        assert "Pass one run's folder" in ma.pair(tmp_path, golden)["reason"][1]
