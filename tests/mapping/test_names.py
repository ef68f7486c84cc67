"""Pairing by name, by the user's rules, and over runs, steps, ranks and scopes."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import msacc_nb as ma
from tests.support.ge import graph_op, write_dump, write_golden, write_graph
from tests.support.graphs import goldens, named, row_of, with_status

X = np.array([1.0, 2.0, 3.0], "float32")


def arrays(*names):
    return dict.fromkeys(names, X)


def placed(names, **columns):
    return ma.read_dump(arrays(*names)).assign(**columns)


def test_a_hashed_file_pairs_under_its_full_name(tmp_path):
    name = "n" * 300
    write_dump(tmp_path, "", [X], name="1234567890")
    (tmp_path / "mapping.csv").write_text(f"1234567890,Conv2D.{name}.1.1.1760000000000000\n")
    assert goldens(ma.pair(tmp_path, {name: X})) == {f"{name}:output:0": f"{name}:output:0"}


def test_one_file_name_for_two_ops_is_ambiguous_until_the_user_chooses(tmp_path):
    np.save(tmp_path / "a_b_c.0.100.npy", X)
    table = ma.compare(arrays("a/b.c", "a.b/c"), tmp_path)
    assert with_status(table, "unmatched") == ["a/b.c:output:0", "a.b/c:output:0"]
    assert table.query("status == 'unmatched'")["reason"].str.contains("ambiguous").all()
    for mapping in ({"a/b.c": "a_b_c"}, {"a.b/c": None}, {"a/b.c": "a_b_c", "a.b/c": None}):
        assert list(goldens(ma.pair(arrays("a/b.c", "a.b/c"), tmp_path, mapping=mapping))) == ["a/b.c:output:0"]


def test_similar_names_never_match_and_names_stay_text():
    table = ma.pair(arrays("conv1", "524", "007", "NA"), arrays("conv10", "524", "7", "NA"))
    assert with_status(table, "unmatched") == ["conv1:output:0", "007:output:0"]
    assert with_status(table, "missing") == ["conv10:output:0", "7:output:0"]
    assert table.query("status == 'compared'")["op"].tolist() == ["524", "NA"]
    with pytest.raises(ma.DumpError, match=r"(?s)actual: 'conv1:output:0'.*golden: 'conv10:output:0'.*rename="):
        ma.pair(ma.read_dump(arrays("conv1")), ma.read_dump(arrays("conv10")))


def test_two_files_pair_whatever_their_names(tmp_path):
    np.save(tmp_path / "cpu.npy", X)
    dump = write_dump(tmp_path, "add", [X], [X, X])
    assert goldens(ma.pair(dump, str(tmp_path / "cpu.npy"))) == {"add:output:0": "cpu:output:0"}


def test_a_file_is_not_its_own_golden(tmp_path):
    write_golden(tmp_path / "npu", "a", X)
    assert "its own golden" in ma.pair(tmp_path / "npu", tmp_path)["reason"][0]
    assert with_status(ma.pair(tmp_path, tmp_path), "compared") == ["a:output:0"]


def test_repeated_runs_pair_in_numeric_time_order(tmp_path):
    for time, actual, golden in ((999, 5 * X, X), (1000, 2 * X, 2 * X)):
        write_dump(tmp_path / "npu", "add1", [actual], name=f"Add.add1.5.{time}")
        (tmp_path / "cpu").mkdir(exist_ok=True)
        np.save(tmp_path / f"cpu/add1.0.{time}.npy", golden)
    table = ma.compare(tmp_path / "npu", tmp_path / "cpu")
    assert table[["tensor", "golden_tensor", "rel_l2_error"]].values.tolist() == [
        ["add1:output:0", "add1:output:0", 4],
        ["add1#1:output:0", "add1#1:output:0", 0],
    ]


def test_a_golden_that_records_runs_is_not_stretched_over_more():
    table = ma.pair(arrays("a", "b", "a#1", "b#1"), arrays("a", "b", "a#1"))
    assert "no run 2" in row_of(table, "b#1:output:0")["reason"]
    assert goldens(ma.pair(arrays("a", "a#1"), arrays("a")))["a#1:output:0"] == "a:output:0"


def test_an_input_in_a_loop_takes_its_producers_latest_run():
    graph = pd.DataFrame({"op": ["w", "cell"], "inputs": [[], ["w"]]})
    table = ma.pair(
        arrays("w", "cell:input:0", "cell", "cell#1:input:0", "cell#1"), arrays("w", "cell", "cell#1"), graph=graph
    )
    assert goldens(table)["cell#1:input:0"] == "w:output:0"


@pytest.mark.parametrize(
    "rule",
    [
        {r"^net\.": ""},
        [(re.compile(r"net\.(.*)"), r"\1")],
        (r"^net\.", ""),
        {"net.a": "a", "net.b": "b"},
        lambda op: op.removeprefix("net."),
    ],
)
def test_rename_rules(rule):
    table = ma.pair(arrays("net.a", "net.b:output:1", "c"), arrays("a", "b:output:1", "c"), rename=rule)
    assert table["golden_tensor"].tolist() == ["a:output:0", "b:output:1", "c:output:0"]


def test_rename_applies_to_the_name_that_the_graph_gives(tmp_path):
    graph = write_graph(tmp_path / "g.json", [graph_op("f", origins=["m/a", "m/b"], outputs=[named("m/b")])])
    assert goldens(ma.pair(arrays("f"), arrays("b"), graph=graph, rename={"^m/": ""})) == {"f:output:0": "b:output:0"}


@pytest.mark.parametrize("rule", ["abc", {"(": ""}, {"x": r"\3"}, {"a": 1}, 5])
def test_a_bad_rename_rule(rule):
    with pytest.raises(ma.DumpError, match="rename"):
        ma.pair(arrays("a"), arrays("a"), rename=rule)


def test_steps_and_ranks():
    actual = pd.concat([placed("a", step=step, rank=rank) for step in (0, 1) for rank in (0, 1)])
    assert ma.pair(actual, arrays("a"))["status"].tolist() == ["compared"] * 4
    golden = pd.concat([placed("ab", step=step, rank=rank) for step in (1, 2) for rank in (0, 1, 2)])
    table = ma.pair(actual, golden)
    assert table.groupby(["step", "status"]).size().to_dict() == {
        (0, "unmatched"): 2,
        (1, "compared"): 2,
        (1, "missing"): 4,
    }
    assert "none for step 0" in table["reason"][0]
    assert ma.pair(actual, golden, step=1, rank=1)[["rank", "status"]].values.tolist() == [
        [1, "compared"],
        [1, "missing"],
    ]
    assert (
        "rank 3 was paired with the golden's rank 0" in ma.pair(placed("a", rank=3), placed("a", rank=0))["reason"][0]
    )


def test_scopes():
    def scoped(*scopes):
        return pd.concat([placed("a", scope=scope) for scope in scopes])

    table = ma.pair(scoped("one", "two"), scoped("one", "three"))
    assert table[["scope", "status"]].values.tolist() == [
        ["one", "compared"],
        ["two", "unmatched"],
        ["three", "missing"],
    ]
    assert ma.pair(scoped("fused"), scoped("unfused"))["status"].tolist() == ["compared"]
    assert "scopes 'one', 'two'" in ma.pair(arrays("a"), scoped("one", "two"))["reason"][0]


def test_an_op_pattern_opens_only_the_goldens_that_it_needs(tmp_path, monkeypatch):
    from msacc_nb.readers.plain import npy

    ops = [graph_op("attn_fused", origins=["q", "k"], outputs=[named("k")]), graph_op("attn_out"), graph_op("mlp")]
    for number, op in enumerate(("q", "k", "attn_out", "mlp")):
        write_golden(tmp_path / "cpu", op, X, number=number)
    opened, read = [], npy.read_npy_header
    monkeypatch.setattr(npy, "read_npy_header", lambda path: opened.append(path) or read(path))
    table = ma.pair(
        arrays("attn_fused", "mlp"), tmp_path / "cpu", graph=write_graph(tmp_path / "g.json", ops), op="attn*"
    )
    assert table[["golden_tensor", "status"]].values.tolist() == [
        ["k:output:0", "compared"],
        ["attn_out:output:0", "missing"],
    ]
    assert len(opened) == 2


def test_an_alias_follows_shifted_numbers_and_steals_no_golden():
    def aliased(**aliases):
        return placed(aliases, alias=list(aliases.values()), alias_rule="by its rank")

    golden = aliased(op0="first", op1="second")
    table = ma.pair(aliased(op1="first", op2="second"), golden)
    assert goldens(table) == {"op1:output:0": "op0:output:0", "op2:output:0": "op1:output:0"}
    assert table["reason"][0] == "paired with op0:output:0 by its rank"
    assert list(goldens(ma.pair(aliased(op1="", op2="second"), golden))) == ["op1:output:0"]
    assert list(goldens(ma.pair(aliased(op1="new", op2="second"), golden))) == ["op2:output:0"]


NAMES = st.lists(st.text("ab/._ 1:", min_size=1, max_size=4), min_size=1, max_size=8, unique=True)


@given(NAMES, NAMES, st.randoms())
def test_each_name_has_one_row_and_only_equal_names_pair(mine, theirs, random):
    actual, golden = ma.read_dump(arrays("z", *mine)), ma.read_dump(arrays("z", *theirs))
    table = ma.pair(actual.sample(frac=1, random_state=random.randrange(99)), golden)
    assert table.query("status != 'missing'")["op"].tolist() == ["z", *mine]
    assert set(table.query("status == 'compared'")["op"]) == {"z", *mine} & {"z", *theirs}
    assert set(table.query("status == 'missing'")["op"]) == set(theirs) - set(mine)
