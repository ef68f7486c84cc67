"""Dumps that MindSpore itself wrote."""

import hashlib
import shutil

import numpy as np
import pytest

import msacc_nb as ma
from msacc_nb.readers.mindspore.ir import read_statements

BN = "Default/bn-BatchNorm2d/BatchNorm-op0"
SOFTMAX = "Default/sm-Softmax/Softmax-op0"
IR = "rank_0/graphs/ms_output_trace_code_graph_0.ir"


@pytest.fixture(scope="module")
def runs(samples):
    return samples / "mindspore"


@pytest.fixture(scope="module")
def table(runs):
    return ma.compare(runs / "bn_eps", runs / "golden")


@pytest.fixture(scope="module")
def edge(runs):
    return ma.read_dump(runs / "edge").set_index("tensor", drop=False)


@pytest.mark.parametrize("step", [0, 1])
def test_each_iteration_pairs_whole(table, step):
    rows = table[table.step == step]
    kinds = np.where(rows.op_type == "Parameter", "parameter", rows.io)
    assert [(kinds == kind).sum() for kind in ("input", "output", "parameter")] == [29, 15, 10]
    assert set(rows.status) == {"compared"}
    assert set(rows["rank"]) == {0}
    assert (rows.max_abs_error > 0).sum() == 12
    assert rows[rows.max_abs_error > 0].tensor.tolist()[:2] == [f"{BN}:input:6", f"{BN}:output:0"]


def test_parameters_come_first_and_ops_follow_the_order_file(table):
    rows = table[table.step == 0]
    assert set(rows.op_type[:10]) == {"Parameter"}
    assert {"bn.gamma", "x"} < set(rows.op[:10])
    ops = rows.op[10:].unique().tolist()
    assert (len(ops), ops[0], ops[5], ops[-1]) == (11, "Default/conv1-Conv2d/Conv2D-op0", BN, SOFTMAX)


@pytest.mark.parametrize(
    ("op", "step", "error", "cosine"),
    [
        (BN, 0, 0.411633, 1),
        (BN, 1, 0.460740, 1),
        (SOFTMAX, 0, 0.0136223, 0.999876317),
        (SOFTMAX, 1, 0.010523, 0.99996825),
    ],
)
def test_errors(table, op, step, error, cosine):
    row = table.set_index(["tensor", "step"]).loc[f"{op}:output:0", step]
    assert row.max_abs_error == pytest.approx(error, rel=5e-5)
    assert row.cosine == pytest.approx(cosine, abs=1e-9)


def test_the_graph_gives_edges_arguments_and_the_users_line(table):
    rows = table[table.step == 0].set_index("tensor")
    assert rows.rel_l2_error[f"{BN}:output:0"] == pytest.approx(0.0465326, rel=1e-5)
    assert rows.upstream[f"{BN}:input:0"] == ["Default/conv2-Conv2d/Conv2D-op0:output:0"]
    assert rows.upstream[f"{BN}:input:1"] == ["bn.gamma:output:0"]
    assert rows.upstream["Default/relu-ReLU/ReLU-op1:input:0"] == [f"{BN}:output:0"]
    assert rows.loc[f"{BN}:input:6", ["label", "value", "golden_value"]].tolist() == ["epsilon", "0.1", "1e-05"]
    assert rows.source[f"{BN}:output:0"].startswith("example/project/net.py:22: x=self.pool(")
    assert rows[rows.caveat.str.len() > 0].index.tolist() == [f"{BN}:output:{slot}" for slot in (1, 2, 3, 4)]
    assert rows.loc["Default/fc-Dense/MatMul-op0:input:0", "shape"] == (2, 96)


def test_diagnose_names_the_batch_norm(table, runs):
    assert set(ma.diagnose(table).op) == {BN}
    assert ma.diagnose(ma.compare(runs / "golden", runs / "golden")).empty


def test_every_edge_joins_equal_tensors(runs):
    rows = ma.read_dump(runs / "golden", step=0).set_index("tensor", drop=False)
    edges = [(name, feeding[0]) for name, feeding in rows.upstream.dropna().items() if feeding]
    assert len(edges) == 20
    for ends in edges:
        np.testing.assert_array_equal(*(ma.load_tensor(rows.loc[name]) for name in ends), strict=True)


@pytest.mark.parametrize(("run", "parameters", "nodes"), [("golden", 10, 26), ("edge", 1, 14)])
def test_the_ir_is_read_whole(runs, run, parameters, nodes):
    types = [statement.op_type for statement in read_statements(runs / run / IR)]
    assert (types.count("Parameter"), len(types) - parameters, types[-1]) == (parameters, nodes, "Return")


def test_read_graph(runs):
    graph = ma.read_graph(runs / "bn_eps" / IR).set_index("op")
    assert graph.attributes[BN]["epsilon"] == 0.1
    assert graph.attributes["Default/conv1-Conv2d/Conv2D-op0"]["kernel_size"] == (3, 3)
    assert list(graph.inputs["Default/relu-ReLU/ReLU-op1"]) == [f"{BN}:output:0"]


@pytest.mark.parametrize(("level", "count"), [("rank_0", 108), ("rank_0/TinyNet/0", 108), ("rank_0/TinyNet/0/1", 54)])
def test_any_level_keeps_names_and_places(runs, level, count):
    dump = ma.read_dump(runs / "golden" / level)
    assert (len(dump), dump.step.iloc[-1], dump["rank"].iloc[-1]) == (count, 1, 0)
    assert BN in set(dump.op)


def test_one_file(runs):
    (path,) = (runs / "golden/rank_0/TinyNet/0/1").glob("Softmax*output*")
    assert ma.read_dump(path)[["tensor", "step"]].values.tolist() == [[f"{SOFTMAX}:output:0", 1]]


def test_a_leaf_that_was_copied_away_still_pairs(runs, tmp_path):
    leaf = shutil.copytree(runs / "bn_eps/rank_0/TinyNet/0/0", tmp_path / "copy")
    table = ma.compare(leaf, runs / "golden/rank_0/TinyNet/0/0")
    assert table.status.tolist() == ["compared"] * 54
    assert ma.diagnose(table).op[0] in (BN, BN.replace("/", "_"))


def test_long_names(edge):
    tanh = edge[edge.op_type == "Tanh"]
    assert [path.rpartition("/")[2] for path in tanh.path] == ["1539995107.npy", "277173927.npy"]
    assert tanh.io.tolist() == ["input", "output"]
    assert tanh.op.iloc[0].endswith("/a_long_attribute_name-Leaf/Tanh-op0")
    assert (len(edge), edge.op.nunique()) == (25, 11)


def test_names_that_disagree_with_the_graph(edge):
    assert "Default_Cast-op1" in edge.path["Default/Cast-op3:output:0"]
    assert "Default_Cast-op0" in edge.note["Default/Cast-op2:output:0"]
    cast = ma.load_tensor(edge.loc["Default/Cast-op2:output:0"])
    assert [test(cast).sum() for test in (np.isposinf, np.isneginf, np.isnan)] == [14, 12, 0]
    assert np.isfinite(ma.load_tensor(edge.loc["Default/Cast-op2:input:0"])).all()
    assert "Expand__Muls_Mul-op0" in edge.path["Expand/_Muls/Mul-op0:output:0"]


def test_shapes_and_attributes(edge):
    unique = edge.loc["Default/Unique-op0:output:0"]
    assert (unique["shape"], ma.load_tensor(unique)[:5].tolist()) == ((64,), [1, 0, 2, -2, -1])
    assert "leftover" in unique.caveat
    assert ma.load_tensor(edge.loc["Default/Reshape-op0:output:0"]).shape == (64,)
    assert '"seed":1,"seed2":2' in edge.op_attributes["Default/StandardNormal-op0:output:0"]


@pytest.fixture(scope="module")
def statistics(samples):
    return [samples / f"ascend/statistics/dump_data{run}" for run in (0, 1)]


@pytest.mark.parametrize(
    ("graph", "step", "count", "ops", "repeats", "differing", "digests"),
    [
        (0, 0, 247, 77, 0, 111, ("6efe2f7722300206", "2ec7e5a012f6c155")),
        (0, 1, 247, 77, 0, 105, ("876493668cf46dec", "b6bebfb16d483152")),
        (1, 1, 24, 6, 12, 12, ("a5df0615d99d9d0c", "393417199626cb81")),
        (2, 1, 45, 7, 0, 0, ("cd68165f2748fb9a", "cd68165f2748fb9a")),
    ],
)
def test_statistics(statistics, tmp_path, graph, step, count, ops, repeats, differing, digests):
    # With no order file beside them, rows stay in the file's order, which the digests assume.
    copies = [shutil.copytree(run / f"rank_0/mnist/{graph}/{step}", tmp_path / run.name) for run in statistics]
    for copy, digest in zip(copies, digests, strict=True):
        dump = ma.read_dump(copy)
        assert (len(dump), dump.op.nunique(), (dump.run > 0).sum()) == (count, ops, repeats)
        assert dump.path.isna().all()
        text = "".join(
            f"{r.op}\t{r.io}\t{r.slot}\t{r.dtype}\t({','.join(map(str, r.shape))})"
            f"\t{r.max:g}\t{r.min:g}\t{r.l2_norm:g}\n"
            for r in dump.itertuples()
        )
        assert hashlib.sha256(text.encode()).hexdigest()[:16] == digest
    table = ma.compare(*copies)
    assert table.basis.tolist() == ["statistics"] * count
    figures = ["max", "min", "l2_norm"]
    assert (table[figures].values != table[[f"golden_{name}" for name in figures]].values).any(
        axis=1
    ).sum() == differing


def test_statistics_of_a_whole_run(statistics):
    table = ma.compare(*statistics)
    assert table.status.tolist() == ["compared"] * 563
    assert table.reason.str.contains("statistics only").all()
    listed = (statistics[0] / "rank_0/execution_order/ms_execution_order_graph_0.csv").read_text().split()[1:]
    assert table[table.step == 0].op.unique().tolist() == listed
    assert len(listed) == 77
    assert table.verdict[0] != "ok"
    assert ma.diagnose(ma.compare(statistics[0], statistics[0])).empty
