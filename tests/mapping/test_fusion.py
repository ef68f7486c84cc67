import json

import numpy as np
import pandas as pd
import pytest

import msacc_nb as ma
from tests.support.ge import Dumped, graph_op, write_dump, write_golden, write_graph
from tests.support.graphs import goldens, named, row_of, with_status

X = np.array([-1.5, 2.25, 3.0], "float32")
FLOAT = {"x": X, "conv": 2 * X, "relu": np.maximum(2 * X, 0), "top": np.maximum(2 * X, 0) + 1}
# The fused op bears its first member's name.
FUSED = [
    graph_op("x", "Data"),
    graph_op("trans_Cast_0", "Cast", ["x"], []),
    graph_op("trans_TransData_1", "TransData", ["trans_Cast_0"], []),
    graph_op("weight", "Const", origins=[]),
    graph_op("conv", "Conv2D", ["trans_TransData_1", "weight"], ["conv", "relu"], [named("relu")]),
    graph_op("top", "Add", ["conv"]),
]
FUSED_VALUES = {"x": X, "trans_Cast_0": X, "trans_TransData_1": X, "conv": FLOAT["relu"], "top": FLOAT["top"]}
UNFUSED = [
    graph_op("x", "Data"),
    graph_op("conv", "Conv2D", ["x"], ["conv"]),
    graph_op("trans_Cast_0", "Cast", ["conv"], []),
    graph_op("relu_kernel", "Relu", ["trans_Cast_0"], ["relu"]),
    graph_op("top", "Add", ["relu_kernel"]),
]
UNFUSED_VALUES = {"x": X, "conv": 2 * X, "trans_Cast_0": 2 * X, "relu_kernel": FLOAT["relu"], "top": FLOAT["top"]}


def dumped(folder, values, ops=()):
    """With `ops`, the inputs are dumped too."""
    inputs = {op["name"]: [values.get(edge[:-2], X) for edge in op["input"]] for op in ops}
    for number, (op, array) in enumerate(values.items()):
        write_dump(folder, op, [array], inputs.get(op, ()), number=number)
    return folder


@pytest.fixture
def graph(tmp_path):
    return lambda ops, name="g.json": write_graph(tmp_path / name, ops)


@pytest.mark.parametrize("load", [str, ma.read_graph, ma.read_mapping])
def test_fused_ops_conversions_and_inputs(tmp_path, graph, load):
    table = ma.compare(dumped(tmp_path / "npu", FUSED_VALUES, FUSED), FLOAT, graph=load(graph(FUSED)))
    found = goldens(table)
    assert found["conv:output:0"] == found["top:input:0"] == "relu:output:0"
    assert found["trans_TransData_1:output:0"] == found["conv:input:0"] == "x:output:0"
    assert table["max_abs_error"].max() == 0
    assert (with_status(table, "unmatched"), with_status(table, "missing")) == (["conv:input:1"], [])
    assert "made up weight" in row_of(table, "conv:input:1")["reason"]


def test_a_fused_op_never_falls_back_on_its_first_members_golden(graph):
    table = ma.pair(FUSED_VALUES, {"x": X, "conv": 2 * X}, graph=graph(FUSED))
    assert "has no relu:output:0" in row_of(table, "conv:output:0")["reason"]


def test_every_relation(graph):
    ops = [
        graph_op("same"),
        graph_op("renamed", origins=["old"], outputs=[{}, {}]),
        graph_op("ab", origins=["a", "b"], outputs=[named("b", 2), {}]),
        graph_op("part1", origins=["c"], _datadump_is_multiop=True),
        graph_op("part2", origins=["c"], outputs=[named("c")], _datadump_is_multiop=True),
        graph_op("de1", origins=["d", "e"], outputs=[named("d")]),
        graph_op("de2", origins=["d", "e"], outputs=[named("e")]),
        graph_op("l1a", origins=["f"], outputs=[named("f")], _L1_fusion_sub_graph_no="7"),
        graph_op("l1b", origins=["g"], outputs=[named("g")], _L1_fusion_sub_graph_no="7"),
        graph_op("clean", origins=[]),
    ]
    table = ma.read_mapping(graph(ops)).fillna({"golden_tensor": ""})
    assert table[["tensor", "golden_tensor", "relation", "group"]].values.tolist() == [
        ["same:output:0", "same:output:0", "one-to-one", 0],
        ["renamed:output:0", "old:output:0", "one-to-one", 1],
        ["renamed:output:1", "old:output:1", "one-to-one", 1],
        ["ab:output:0", "b:output:2", "many-to-one", 2],
        ["ab:output:1", "", "many-to-one", 2],
        ["part1:output:0", "", "one-to-many", 3],
        ["part2:output:0", "c:output:0", "one-to-many", 3],
        ["de1:output:0", "d:output:0", "many-to-many", 4],
        ["de2:output:0", "e:output:0", "many-to-many", 4],
        ["l1a:output:0", "f:output:0", "l1-fusion", 5],
        ["l1b:output:0", "g:output:0", "l1-fusion", 5],
        ["clean:output:0", "", "inserted", 6],
    ]
    golden = dict.fromkeys(("c", "f", "g"), X)
    paired = ma.pair(dict.fromkeys(("part1", "part2", "l1b"), X), golden, graph=graph(ops))
    assert paired["status"].tolist() == ["unmatched", "compared", "compared"]  # f stayed in the L1 buffer
    # Without its sibling, the inner part must not turn into the whole op.
    filtered = ma.read_graph(graph(ops)).query("op != 'part2'")
    assert with_status(ma.pair({"part1": X, "l1b": X}, golden, graph=filtered), "unmatched") == ["part1:output:0"]


def test_a_models_own_cast_keeps_its_golden(graph):
    values = {"x": np.array([0.9, 1.9], "float32"), "cast": np.array([0, 1], "int32")}
    for origins in (None, ["cast"]):
        table = ma.compare(values, values, graph=graph([graph_op("x"), graph_op("cast", "Cast", ["x"], origins)]))
        assert table["max_abs_error"].tolist() == [0, 0]


def test_origins_that_join_to_one_text_are_two_groups(graph):
    table = ma.read_mapping(graph([graph_op("p", origins=["ab", "c"]), graph_op("q", origins=["a", "bc"])]))
    assert table[["group", "relation"]].values.tolist() == [[0, "many-to-one"], [1, "many-to-one"]]


def test_a_bare_output_shifts_no_other_and_an_unlisted_one_borrows_no_golden(graph):
    op = graph_op("f", origins=["a", "b"], outputs=[{}, named("b")])
    del op["output_desc"][0]["attr"]
    table = ma.pair({f"f:output:{slot}": X for slot in range(3)}, {"a": X, "b": X}, graph=graph([op]))
    assert goldens(table) == {"f:output:1": "b:output:0"}


def test_a_producer_with_a_colon_in_its_name(graph):
    ops = [graph_op("onnx::Add_3"), graph_op("y", inputs=["onnx::Add_3:0"])]
    assert goldens(ma.pair({"y:input:0": X}, {"onnx::Add_3": X}, graph=graph(ops))) == {
        "y:input:0": "onnx::Add_3:output:0"
    }


def test_the_graph_gives_the_goldens_axes(tmp_path, graph):
    golden = np.arange(8, dtype="float16").reshape(1, 2, 2, 2)  # NHWC, in a shape that would also fit NCHW
    stored = np.zeros((1, 1, 2, 2, 16), "float16")
    stored[0, 0, :, :, :2] = golden[0]
    write_dump(tmp_path / "npu", "trans_TransData_0", [Dumped(stored, "NC1HWC0")])
    ops = [
        graph_op("x", outputs=[{"origin_format": "NHWC", "origin_shape": [1, 2, 2, 2]}]),
        graph_op("trans_TransData_0", "TransData", ["x"], []),
    ]
    assert ma.compare(tmp_path / "npu", {"x": golden}, graph=graph(ops))["max_abs_error"].tolist() == [0]


@pytest.mark.parametrize("with_inputs", [False, True])
def test_fusion_on_against_off_and_back(tmp_path, graph, with_inputs):
    on = dumped(tmp_path / "on", FUSED_VALUES, FUSED if with_inputs else ())
    off = dumped(tmp_path / "off", UNFUSED_VALUES, UNFUSED if with_inputs else ())
    fused, unfused = graph(FUSED, "on.json"), graph(UNFUSED, "off.json")
    table = ma.compare(on, off, graph=fused, golden_graph=unfused)
    assert goldens(table)["conv:output:0"] == "relu_kernel:output:0"
    assert goldens(table)["trans_Cast_0:output:0"] == "x:output:0"  # the other build's is another tensor
    assert (table["max_abs_error"].max(), with_status(table, "missing")) == (0, [])

    back = ma.compare(off, on, graph=unfused, golden_graph=fused)
    assert goldens(back)["relu_kernel:output:0"] == "conv:output:0"
    assert "conv:output:0" in with_status(back, "unmatched")
    assert back["max_abs_error"].max() == 0


def test_an_unfused_device_golden_without_its_graph(tmp_path, graph):
    off = dumped(tmp_path / "off", {"x": X, "conv": 2 * X, "trans_Cast_0": 2 * X, "relu": FLOAT["relu"]})
    table = ma.compare(dumped(tmp_path / "on", FUSED_VALUES), off, graph=graph(FUSED))
    assert goldens(table)["conv:output:0"] == "relu:output:0"
    assert table["max_abs_error"].max() == 0


@pytest.mark.parametrize("argument", [None, "graph", "mapping"])
def test_device_against_device_pairs_every_tensor_with_its_twin(tmp_path, graph, argument):
    runs = [dumped(tmp_path / name, FUSED_VALUES, FUSED) for name in "ab"]
    table = ma.pair(*runs, **({argument: graph(FUSED)} if argument else {}))
    assert table["golden_tensor"].tolist() == table["tensor"].tolist()


@pytest.mark.parametrize("with_original_graph", [False, True])
def test_dump_headers_name_the_golden(tmp_path, graph, with_original_graph):
    write_dump(tmp_path / "npu", "conv", [Dumped(FLOAT["relu"], origin="relu")])
    original = graph([graph_op("conv"), graph_op("relu", inputs=["conv"])]) if with_original_graph else None
    assert goldens(ma.pair(tmp_path / "npu", FLOAT, graph=original)) == {"conv:output:0": "relu:output:0"}


def test_a_crash_leaves_missing_rows_in_their_place(tmp_path, graph):
    for number, (op, array) in enumerate({**FLOAT, "tail/end": X}.items()):
        write_golden(tmp_path / "cpu", op, array, number=number)
    ops = [*FUSED, graph_op("tail/end", inputs=["top"])]
    table = ma.pair({"x": X, "top": X}, tmp_path / "cpu", graph=graph(ops))
    assert table[["tensor", "status"]].values.tolist() == [
        ["x:output:0", "compared"],
        ["relu:output:0", "missing"],
        ["top:output:0", "compared"],
        ["tail/end:output:0", "missing"],
    ]
    assert "conv (Conv2D) was not dumped" in table["reason"][1]
    assert table.loc[2, ["upstream", "edges"]].tolist() == [["x:output:0"], "bridged"]


@pytest.mark.parametrize("edge", ["a", ["a"], ["a:0", "b:-1"], ["a:output:0"]])
def test_a_hand_made_graph(edge):
    table = pd.DataFrame({"op": ["a", "b", "c"], "op_type": ["Data", "Mul", "Add"], "inputs": [None, ["a"], edge]})
    values = dict.fromkeys("abc", X)
    assert ma.pair(values, values, graph=table)["upstream"].tolist() == [[], ["a:output:0"], ["a:output:0"]]
    assert ma.read_mapping(table)["golden_tensor"].tolist() == [f"{op}:output:0" for op in "abc"]


def test_a_graph_with_gaps_does_not_make_an_op_look_like_a_model_input(graph):
    table = ma.read_graph(graph([graph_op("a"), graph_op("b", inputs=["a"]), graph_op("c", inputs=["b"])]))
    for partial in (table.query("op != 'b'"), table[["op", "op_type"]]):
        row = ma.pair({"a": X, "c": X}, {"a": X, "c": X}, graph=partial).iloc[1]
        assert (row["upstream"], row["edges"]) == (["a:output:0"], "order")


def test_edges_run_through_a_subgraph(tmp_path):
    call = graph_op("call", "PartitionedCall", ["a"]) | {"subgraph_name": ["body"]}
    body = [
        graph_op("arg", "Data", _parent_node_index=0),
        graph_op("b", inputs=["arg"]),
        graph_op("out", "NetOutput", ["b"]),
    ]
    graphs = [
        {"name": "root", "op": [graph_op("a"), call, graph_op("c", inputs=["call"])]},
        {"name": "body", "op": body},
    ]
    (tmp_path / "g.json").write_text(json.dumps({"graph": graphs}))
    values = dict.fromkeys("abc", X)
    table = ma.pair(values, values, graph=tmp_path / "g.json")
    assert table["upstream"].tolist() == [[], ["a:output:0"], ["b:output:0"]]


def test_a_long_undumped_chain_and_a_cycle():
    names = [f"n{number}" for number in range(5000)]
    inputs = [[], ["n0", "n4998"], *([name] for name in names[1:-1])]
    values = {"n0": X, "n4999": X}
    table = ma.pair(values, values, graph=pd.DataFrame({"op": names, "inputs": inputs}))
    assert table["upstream"][1] == ["n0:output:0"]


def test_each_model_of_a_tree_gets_its_own_graph(tmp_path):
    graphs = tmp_path / "graphs"
    graphs.mkdir()
    (graphs / "fusion_result.json").write_text('{"passes": []}')
    for model in ("encoder", "decoder"):
        write_graph(graphs / f"{model}.json", [graph_op("fused", origins=["a", model], outputs=[named(model)])])
        write_dump(tmp_path / f"npu/20260101000000/0/{model}/1/0", "fused", [X])
    files = sorted(graphs.glob("*coder.json"))
    for given in (graphs, files, {path.stem: path for path in files}):
        table = ma.pair(tmp_path / "npu", {"encoder": X, "decoder": X}, graph=given)
        assert table["golden_tensor"].tolist() == [f"{scope}:output:0" for scope in table["scope"]]
        assert len(table) == 2
    with pytest.raises(ma.DumpError, match="Say which is meant"):
        ma.pair({"fused": X}, {"encoder": X}, graph=graphs)
    (graphs / "encoder.json").write_text('{"graph": [')
    with pytest.raises(ma.DumpError, match=r"encoder\.json is not valid JSON"):
        ma.pair(tmp_path / "npu", {"encoder": X}, graph=graphs)


def test_of_the_parts_of_an_l1_group_only_the_last_holds_the_whole_output(graph):
    ops = [graph_op(f"part{n}", origins=["c"], outputs=[named("c")], _L1_fusion_sub_graph_no="0") for n in (0, 1)]
    table = ma.compare({"part0": X * [1, 0, 0], "part1": X}, {"c": X}, graph=graph(ops))
    assert table["verdict"].tolist() == ["unknown", "ok"]
    assert "result is part1:output:0" in table["reason"][0]


def test_an_ffts_name_finds_its_op(graph):
    ops = [graph_op("part_sgt_graph_0/f_lxslice0", origins=["a", "b"], outputs=[named("b")])]
    assert goldens(ma.pair({ops[0]["name"]: X}, {"b": X}, graph=graph(ops))) == {"f:output:0": "b:output:0"}


def test_swapped_dumps_are_refused_and_the_remedy_works(tmp_path, graph):
    device = dumped(tmp_path / "npu", FUSED_VALUES)
    with pytest.raises(ma.DumpError, match="Swap the two dumps"):
        ma.pair(FLOAT, device, graph=graph(FUSED))
    table = ma.compare(FLOAT, device, golden_graph=graph(FUSED))
    assert (table["max_abs_error"].max(), with_status(table, "unmatched")) == (0, ["conv:output:0"])
