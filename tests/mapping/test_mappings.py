import numpy as np
import pandas as pd
import pytest

import msacc_nb as ma
from tests.support.ge import graph_op, write_graph
from tests.support.graphs import goldens, named, row_of, with_status

X = np.array([1.0, 2.0, 3.0], "float32")
ACTUAL, GOLDEN = dict.fromkeys(("007", "NA", "same"), X), dict.fromkeys(("524", "b:output:1", "same"), X)
PAIRS = {"007:output:0": "524:output:0", "NA:output:0": "b:output:1", "same:output:0": "same:output:0"}

# In the form that msaccucmp 26.2.0 writes.
MSACCUCMP = r"""Index,OpType,NPUDump,GroundTruth,TensorIndex,NPUDumpPath,GroundTruthPath
0,TransData,trans_0,*,trans_0:input:0,/n/TransData.trans_0.1.1.17,/g/m_x.0.17.npy
0,TransData,trans_0,*,trans_0:output:0,/n/TransData.trans_0.1.1.17,/g/m_x.0.17.npy
1,Conv2D,m/conv,"m/conv,m/relu",m/conv:input:0,/n/Conv2D.m_conv.2.1.18,/g/m_x.0.17.npy
1,Conv2D,m/conv,"m/conv,m/relu",m/conv:output:0,/n/Conv2D.m_conv.2.1.18,C:\g\m_relu.1.18.npy
2,Data,m/x,m/x,NaN,NaN,NaN
3,Const,"p,q",split,NaN,NaN,NaN
"""


def saved(folder, text):
    (folder / "mapping.csv").write_text(text, encoding="utf-8")
    return folder / "mapping.csv"


@pytest.mark.parametrize(
    "text",
    [
        "tensor,golden_tensor\n007:output:0,524:output:0\nNA:output:0,b:output:1\n",
        "\ufeffMy pairs\n\nNote;Golden;Actual\n;524; 007\n;;\nchecked;b:output:1;NA\n",
    ],
)
def test_a_users_csv(tmp_path, text):
    path = saved(tmp_path, text)
    assert ma.read_mapping(path)["op"].tolist() == ["007", "NA"]
    for mapping in (path, str(path), ma.read_mapping(path)):
        assert goldens(ma.pair(ACTUAL, GOLDEN, mapping=mapping)) == PAIRS


def test_dicts_series_and_tables():
    pairs = {"007": 524, "NA": "b:output:1"}
    table = pd.DataFrame({"tensor": list(pairs), "golden_tensor": list(pairs.values())})
    for mapping in (pairs, pd.Series(pairs), table, table.set_index("tensor"), ma.pair(ACTUAL, GOLDEN, mapping=pairs)):
        assert goldens(ma.pair(ACTUAL, GOLDEN, mapping=mapping)) == PAIRS


def test_a_pair_of_ops_covers_each_slot_and_outranks_the_name():
    slots = ("input:0", "output:0", "output:1")
    golden = {f"{op}:{slot}": X for op in "ab" for slot in slots}
    table = ma.pair({f"a:{slot}": X for slot in slots}, golden, mapping={"a": "b"})
    assert goldens(table) == {f"a:{slot}": f"b:{slot}" for slot in slots}


def test_a_wrong_or_empty_golden_does_not_fall_back_on_the_name():
    values = dict.fromkeys("abc", X)
    table = ma.pair(values, values, mapping={"a": "typo", "b": None})
    assert with_status(table, "unmatched") == ["a:output:0", "b:output:0"]
    assert "no typo:output:0" in row_of(table, "a:output:0")["reason"]
    assert table["tensor"].is_unique


def test_a_later_run_and_a_name_as_spelt_in_a_file(tmp_path):
    np.save(tmp_path / "m_a.npy", X)
    table = ma.pair(tmp_path, {"b": X, "b#1": X}, mapping={"m/a": "b#1"})
    assert goldens(table) == {"m_a:output:0": "b#1:output:0"}


def test_conversions_and_inputs_follow_a_mapped_output(tmp_path):
    ops = [graph_op("a"), graph_op("trans_Cast_0", "Cast", ["a"], []), graph_op("b", inputs=["trans_Cast_0"])]
    actual = dict.fromkeys(("a", "trans_Cast_0", "b:input:0"), X)
    table = ma.pair(actual, {"a": X, "z": X}, graph=write_graph(tmp_path / "g.json", ops), mapping={"a": "z"})
    assert set(goldens(table).items()) == {
        (tensor, "z:output:0") for tensor in table.query("status != 'missing'")["tensor"]
    }


@pytest.mark.parametrize("with_type", [True, False])
def test_msaccucmps_csv(tmp_path, with_type):
    lines = [line.split(",", 2) for line in MSACCUCMP.splitlines(keepends=True)]
    path = saved(tmp_path, MSACCUCMP if with_type else "".join(f"{first},{rest}" for first, _, rest in lines))
    table = ma.read_mapping(path).fillna({"golden_tensor": ""})
    assert table[["tensor", "origins", "golden_tensor", "relation", "group"]].values.tolist() == [
        ["trans_0:output:0", [], "m/x:output:0", "inserted", 0],
        ["m/conv:output:0", ["m/conv", "m/relu"], "m/relu:output:1", "many-to-one", 1],
        ["m/x:output:0", ["m/x"], "m/x:output:0", "one-to-one", 2],
        ["p:output:0", ["split"], "", "one-to-many", 3],
        ["q:output:0", ["split"], "", "one-to-many", 3],
    ]
    pd.testing.assert_frame_equal(ma.read_mapping(pd.read_csv(path)), ma.read_mapping(path))
    actual = dict.fromkeys(("trans_0", "m/conv:input:0", "m/conv"), X)
    paired = ma.pair(actual, dict.fromkeys(("m/x", "m/conv", "m/relu:output:1"), X), mapping=path)
    assert paired["golden_tensor"].tolist() == ["m/x:output:0", "m/x:output:0", "m/relu:output:1"]


def test_an_edited_mapping_table_through_csv_and_parquet(tmp_path):
    ops = [graph_op("x"), graph_op("y"), graph_op("f", inputs=["x"], origins=["a", "b"], outputs=[named("b")])]
    graph = write_graph(tmp_path / "g.json", ops)
    table = ma.read_mapping(graph)
    table.loc[table["op"] == "x", "golden_tensor"] = "image:output:0"
    table.loc[table["op"] == "y", "golden_tensor"] = None
    table.to_csv(tmp_path / "m.csv")
    table.to_parquet(tmp_path / "m.parquet")
    for mapping in (
        table,
        tmp_path / "m.csv",
        pd.read_parquet(tmp_path / "m.parquet"),
        pd.read_csv(tmp_path / "m.csv"),
    ):
        for given in (None, graph):
            golden = dict.fromkeys(("image", "y", "a", "b"), X)
            paired = ma.pair(dict.fromkeys("xyf", X), golden, mapping=mapping, graph=given)
            assert goldens(paired) == {"x:output:0": "image:output:0", "f:output:0": "b:output:0"}
            assert "a:output:0" not in with_status(paired, "missing")
            assert row_of(paired, "f:output:0")["upstream"] == ["x:output:0"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\nc,d\n", "no row with the columns tensor and golden_tensor"),
        ("tensor,golden_tensor\na,b\na,c\n", "two goldens"),
        ("tensor,golden_tensor\na,b,c\n", "more cells"),
        ("Index,NPUDump,GroundTruth,TensorIndex\n", "no rows"),
    ],
)
def test_a_bad_mapping(tmp_path, text, cause):
    with pytest.raises(ma.DumpError, match=cause):
        ma.pair(ACTUAL, GOLDEN, mapping=saved(tmp_path, text))
