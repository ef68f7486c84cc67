"""The generations, spellings and traps that the real samples lack."""

import numpy as np
import pytest

import msacc_nb as ma
from msacc_nb.errors import DumpError
from msacc_nb.readers.mindspore.graph import RankGraph
from msacc_nb.readers.mindspore.ir import read_kernels
from tests.support.ge import write_dump
from tests.support.mindspore import COLUMNS, START, write_ir, write_statistics, write_tensor

X = np.arange(1, 7, dtype="float32").reshape(2, 3)
MATRIX = "<Tensor[Float32], (2, 3)>"
RELU = "Default/ReLU-op0"


@pytest.fixture
def leaf(tmp_path):
    path = tmp_path / "run/rank_0/Net/0/0"
    path.mkdir(parents=True)
    return path


def only(path):
    (row,) = (row for _, row in ma.read_dump(path).iterrows())
    return row


@pytest.mark.parametrize(
    "tail",
    [
        ".DefaultFormat.Float32.npy",
        ".NCHW.float32.npy",
        ".DefaultFormat.npy",
        ".2x3.npy",
        ".ND.FLOAT.npy",
        ".ChannelFirst.npy",
    ],
)
def test_npy_name_generations(leaf, tail):
    write_ir(leaf.parents[2], [("PrimFunc_ReLU(I64(0))", RELU, MATRIX)])
    write_tensor(leaf, RELU, X, tail=tail)
    row = only(leaf)
    assert (row.tensor, row.op_type, row.step, row["rank"]) == (f"{RELU}:output:0", "ReLU", 0, 0)
    np.testing.assert_array_equal(ma.load_tensor(row), X, strict=True)


@pytest.mark.parametrize(
    ("stored", "tail", "dtype", "values"),
    [
        (np.float32([1, -2]), ".DefaultFormat.BFloat16.npy", "bfloat16", [1, -2]),
        (np.uint16([0x3F80, 0xC000]), ".DefaultFormat.bfloat16.npy", "bfloat16", [1, -2]),
        (np.int8([7, -8]), ".DefaultFormat.Int4.npy", "int4", [7, -8]),
        (np.uint8([1, 0]), ".DefaultFormat.UInt1.npy", "uint1", [1, 0]),
        (np.uint16([0x3F80, 0xC000]), ".ND.BF16", "bfloat16", [1, -2]),
        (np.uint8([0x87]), ".ND.INT4", "int4", [7, -8]),
    ],
)
def test_the_name_gives_the_true_dtype(leaf, stored, tail, dtype, values):
    write_tensor(leaf, RELU, stored, tail=tail)
    row = only(leaf)
    assert (row["dtype"], ma.load_tensor(row).astype(float).tolist()) == (dtype, values)


def test_a_header_that_numpy_cannot_parse(leaf):
    path = write_tensor(leaf, RELU, np.uint16([0x3F80, 0xC000]), tail=".DefaultFormat.BFloat16.npy")
    path.write_bytes(path.read_bytes().replace(b"<u2", b"<h2"))
    assert ma.load_tensor(only(leaf)).astype(float).tolist() == [1, -2]


def tiled(image):
    stored = np.full((1, 1, 2, 2, 16), 9, "float16")
    stored[0, 0, :, :, :3] = image[0].transpose(1, 2, 0)
    return stored


IMAGE = np.arange(12, dtype="float16").reshape(1, 3, 2, 2)


def test_a_device_layout_takes_its_shape_from_the_graph_or_the_golden(leaf, tmp_path):
    write_tensor(leaf, RELU, tiled(IMAGE), tail=".NC1HWC0.Float16.npy")
    write_tensor(tmp_path / "golden", RELU, IMAGE)
    assert ma.compare(leaf, tmp_path / "golden")[["elements", "max_abs_error"]].values.tolist() == [[12, 0]]
    write_ir(leaf.parents[2], [("ReLU(I64(0))", RELU, "<Tensor[Float16], (1, 3, 2, 2)>")])
    np.testing.assert_array_equal(ma.load_tensor(only(leaf)), IMAGE, strict=True)


def test_early_raw_files(tmp_path):
    folder = tmp_path / "Net/device_1/iteration_2"
    folder.mkdir(parents=True)
    (folder / "Default--conv_1--Conv2D-op3_output_0_shape_1_1_2_2_16_Float16_NC1HWC0.bin").write_bytes(
        tiled(IMAGE).tobytes()
    )
    (folder / "Default--Mul-op10_input_1_shape_0_kNumberTypeFloat32_DefaultFormat.bin").write_bytes(b"\0\0\0\x40")
    (folder / "Default--Mul-op10_output_0_shape_4_Float32_DefaultFormat.bin").write_bytes(bytes(15))
    dump = ma.read_dump(tmp_path)
    assert dump.tensor.tolist() == [
        "Default/conv_1/Conv2D-op3:output:0",
        "Default/Mul-op10:input:1",
        "Default/Mul-op10:output:0",
    ]
    assert (dump.op_type[0], dump.step[0], dump["rank"][0], ma.load_tensor(dump.iloc[1]).tolist()) == (
        "Conv2D",
        2,
        1,
        2,
    )
    assert "truncated" in dump.error[2]
    assert ma.compare(dump[:1], {"Default/conv_1/Conv2D-op3": IMAGE}).max_abs_error[0] == 0


def test_an_asynchronous_dump_and_its_conversion_are_read_once(leaf):
    write_ir(leaf.parents[2], [("ReLU(I64(0))", RELU, MATRIX)])
    write_dump(leaf, "", [X], [-X], name=f"ReLU.Default_ReLU-op0.0.0.{START}")
    write_tensor(leaf, RELU, X, tail=".2x3.npy")
    dump = ma.read_dump(leaf.parents[3])
    assert dump.tensor.tolist() == [f"{RELU}:input:0", f"{RELU}:output:0"]
    assert ma.load_tensor(dump.iloc[0]).tolist() == (-X).tolist()


def test_short_names_are_looked_up(leaf):
    write_ir(leaf.parents[2], [("ReLU(I64(0))", "Default/block/ReLU-op12", MATRIX)])
    write_tensor(leaf, "ReLU-op12", X)
    assert only(leaf).op == "Default/block/ReLU-op12"


def test_a_number_is_not_reassigned_against_the_dtype(leaf):
    write_ir(leaf.parents[2], [("Cast(I64(0))", "Default/Cast-op2", "<Tensor[Int32], (2, 3)>")])
    write_tensor(leaf, "Default/Cast-op0", X)
    assert only(leaf).op == "Default_Cast-op0"


def test_the_dtype_picks_among_ops_that_were_not_all_dumped(leaf):
    casts = [("Cast(I64(0))", "Default/Cast-op2", "<Tensor[Int32], (2, 3)>"), ("Cast(%0)", "Default/Cast-op3", MATRIX)]
    write_ir(leaf.parents[2], casts)
    write_tensor(leaf, "Default/Cast-op1", X)
    assert only(leaf).op == "Default/Cast-op3"


def test_graph_numbers_may_shift_too(tmp_path):
    for run, first in (("actual", 1), ("golden", 0)):
        for position in range(2):
            folder = tmp_path / f"{run}/rank_0/Net/{first + position}/0"
            write_tensor(folder, f"Default/Mul-op{position}", X * (position + 1), time=position)
    assert ma.compare(tmp_path / "actual", tmp_path / "golden").max_abs_error.tolist() == [0, 0]
    write_ir(tmp_path / "golden/rank_0", [("Mul(I64(0))", "Default/Mul-op1", MATRIX)], number=1)
    assert ma.compare(tmp_path / "actual", tmp_path / "golden").max_abs_error.tolist() == [0, 0]


def test_numbers_that_shift_between_runs(tmp_path):
    for run, first in (("actual", 1), ("golden", 0)):
        for position in range(2):
            write_tensor(tmp_path / run, f"Default/Mul-op{first + position}", X * (position + 1), time=position)
    table = ma.compare(tmp_path / "actual", tmp_path / "golden")
    assert table.golden_tensor.tolist() == ["Default_Mul-op0:output:0", "Default_Mul-op1:output:0"]
    assert table.max_abs_error.tolist() == [0, 0]
    assert table.reason.str.contains("-opN").all()


def test_ranks_graphs_iterations_and_constants(tmp_path):
    for rank in (0, 1):
        net = tmp_path / f"rank_{rank}/Net"
        for step in (9, 10):
            write_tensor(net / f"1/{step}", "Default/Add-op0", X, time=10 * step)
            write_tensor(net / f"0/{step}", RELU, X, time=10 * step + 1)
        write_tensor(net / "0/constants", "data-1", X)
    dump = ma.read_dump(tmp_path)
    assert dump.query("rank == 1")[["step", "graph", "op_type"]].values.tolist() == [
        *([9, 0, "Parameter"], [9, 1, "Add"], [9, 0, "ReLU"], [10, 1, "Add"], [10, 0, "ReLU"])
    ]
    assert set(dump.scope) == {""}
    assert set(ma.compare(tmp_path, tmp_path).status) == {"compared"}


def test_the_ge_backends_tree(tmp_path):
    write_tensor(tmp_path / "rank_3/20250101120000/step_5", RELU, X, tail=".ND.FLOAT.npy")
    assert only(tmp_path)[["step", "rank"]].tolist() == [5, 3]


def test_a_selection_opens_nothing_else(leaf):
    write_tensor(leaf, RELU, X)
    write_tensor(leaf, "Default/Add-op0", X).write_bytes(b"")
    (leaf.parent / "1").mkdir()
    (leaf.parent / "1/statistic.csv").write_text("damaged")
    assert ma.read_dump(leaf.parent, step=0, op="Default/Re*").error.tolist() == [""]


def test_a_damaged_file_costs_one_row(leaf):
    write_tensor(leaf, RELU, X)
    path = write_tensor(leaf, "Default/Add-op0", X, time=1)
    path.write_bytes(path.read_bytes()[:-1])
    good, bad = ma.read_dump(leaf).error
    assert not good
    assert f"{path} is truncated" in bad


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("graphs/ms_output_trace_code_graph_0.ir", "subgraph @g() {\n  %0(x) = ReLU("),
        ("graphs/ms_output_trace_code_graph_0.ir", ""),
        ("execution_order/ms_execution_order_graph_0.csv", "\0\0\0"),
        ("Net/0/0/statistic.csv", "Op Type,Op Na"),
    ],
)
def test_a_damaged_index_is_named(leaf, name, content):
    write_tensor(leaf, RELU, X)
    path = leaf.parents[2] / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(content)
    with pytest.raises(DumpError, match=path.name):
        ma.read_dump(leaf)


def test_edges_cross_undumped_ops(leaf):
    nodes = [
        ("ReLU(I64(0))", RELU),
        ("Reshape(%0, (I64(2), I64(3)))", "Default/Reshape-op0"),
        ("Neg(%1)", "Default/Neg-op0"),
    ]
    write_ir(leaf.parents[2], [(*node, MATRIX) for node in nodes])
    write_tensor(leaf, RELU, X)
    write_tensor(leaf, "Default/Neg-op0", -X, time=1)
    assert ma.pair(leaf, leaf).loc[1, ["upstream", "edges"]].tolist() == [[f"{RELU}:output:0"], "bridged"]


def test_a_weight_that_the_step_updates_comes_after_its_optimiser(leaf):
    nodes = [
        ("Load(%para1_w, UMonad[U])", "Default/Load-op0"),
        ("ReLU(%0)", RELU),
        ("SGD(%para1_w, %1, UMonad[U])", "Default/SGD-op0"),
    ]
    weight = "%para1_w: <Ref[Tensor[Float32]], (2, 3), ref_key=w>  :  IsWeight: true"
    write_ir(leaf.parents[2], [(*node, MATRIX) for node in nodes], [weight])
    for time, (op, io) in enumerate(
        [
            (RELU, "input"),
            (RELU, "output"),
            ("Default/SGD-op0", "input"),
            ("Default/SGD-op0", "output"),
            ("w", "output"),
        ]
    ):
        write_tensor(leaf, op, X, io, time=time)
    upstream = ma.read_dump(leaf).set_index("tensor").upstream
    assert upstream[f"{RELU}:input:0"] == []
    assert upstream["Default/SGD-op0:input:0"] == [f"{RELU}:output:0"]
    assert (upstream.index[-1], upstream.iloc[-1]) == ("w:output:0", ["Default/SGD-op0:output:0", f"{RELU}:output:0"])


def test_a_loop_body_inherits_from_the_graph_before_it(tmp_path):
    values = np.random.default_rng(0).normal(size=(8, 32)).astype("float32")
    handed_in = ["%para1_: <Tensor[Float32], (8, 32)>  :  IsWeight: false", "%para2_u: <UMonad, NoShape>"]
    for run, scale in (("actual", 1.2), ("golden", 1)):
        rank = tmp_path / run / "rank_0"
        write_ir(rank, [("Mul(%para1_фx, F32(2), %para2_u)", "Default/Mul-op0", "")], handed_in, number=1)
        write_tensor(rank / "Net/0/0", RELU, values, "input")
        write_tensor(rank / "Net/0/0", RELU, scale * values.clip(0), time=1)
        write_tensor(rank / "Net/1/0", "Default/Mul-op0", np.float32(2), "input", 1, time=2)
        write_tensor(rank / "Net/1/0", "Default/Mul-op0", 2 * scale * values.clip(0), time=3)
    table = ma.compare(tmp_path / "actual", tmp_path / "golden")
    assert table.edges.iloc[-1] == "order"
    assert ma.diagnose(table).op.tolist() == ["Default_ReLU-op0"]


OLDER_IR = """#IR entry      : @kernel_graph_0
%para1_x : <Tensor[Float16], (1, 3, 2, 2)>  :  <Float16xDefaultFormat[const vector][1, 3, 2, 2]>  :  IsWeight:false
subgraph @kernel_graph_0() {
  %0(equivout) = Split(%para1_x) {instance name: s} primitive_attrs: {axis: 1, note: "a, (b", keep: true}
      : (<Tensor[Float16], (1, 3, 2, 2)>) -> (<Tuple[Tensor[Float16],Tensor[Int32]], TupleShape((1, 3, 2, 2), (-1))>)
      : (<Float16xDefaultFormat[const vector][1, 3, 2, 2]>) -> (<Float16xNC1HWC0[const vector][1, 1, 2, 2, 16]>, <Int32xDefaultFormat[const vector][-1]>)
      : (Default/Split-op1)
      # In file /home/me/net.py(175)/        return self.split(x / 2)/
      # In file /env/site-packages/mindspore/nn/cell.py(3)/  y = op(x)/
  %1([CNode]3) = TupleGetItem(%0, 1)
  %2([CNode]4) = MakeTuple(%1, %para1_x)
  %3(out) = Concat(2.5, %2)
      : (<Tuple[Tensor[Int32]]>) -> (<Tensor[Int32], ()>)
      : full_name_with_scope: (Default/Concat-op2)
  Return(%3)
}
"""  # noqa: E501


def test_an_older_ir(tmp_path):
    (tmp_path / "old.ir").write_text(OLDER_IR)
    _, split, concat = read_kernels(tmp_path / "old.ir")
    assert split.op.attributes == {"axis": 1, "note": "a, (b", "keep": True}
    assert [output[2:6] for output in split.op.outputs] == [
        ("float16", "NC1HWC0", (1, 1, 2, 2, 16), (1, 3, 2, 2)),
        ("int32", "", None, None),
    ]
    assert split.source == "/home/me/net.py:175: return self.split(x / 2)"
    assert concat.op[:3] == ("Default/Concat-op2", "Concat", ["", "Default/Split-op1:output:1", "x:output:0"])


FIXED = "Max Value,Min Value,Avg Value,Count,Negative Zero Count,Positive Zero Count,NaN Count,Negative Inf Count,Positive Inf Count,Zero Count,L2 Value,MD5"  # noqa: E501


def test_the_fixed_statistics_columns(leaf):
    rows = [
        ("a-op0", "float32", "(2,3)", f"6,1,3.5,6,0,6,0,0,0,0,9.53939,{'0f' * 16}"),
        ("b-op0", "float16", "(4)", "null,null,null,4,0,0,3,0,1,0,nan,"),
        ("c-op0", "bool", "()", "True,False,0.5,1,0,1,0,0,0,0,1,"),
        ("d-op0", "unsupported(12)", "(4)", "0,0,0,0,0,0,0,0,0,0,0,"),
    ]
    dump = ma.read_dump(write_statistics(leaf, rows, FIXED))
    assert dump.loc[0, ["shape", "max", "min", "mean", "l2_norm", "checksum"]].tolist() == [
        (2, 3),
        6,
        1,
        3.5,
        9.53939,
        "0f" * 16,
    ]
    assert dump.loc[1, ["nan_count", "inf_count"]].tolist() == [3, 1]
    assert dump.loc[2, ["max", "min"]].tolist() == [1, 0]
    assert ma.compare(leaf, leaf).status.tolist() == ["compared"] * 3 + ["unmatched"]


def test_statistics_with_an_unquoted_shape_and_a_cut_row(leaf):
    header = COLUMNS.replace("IO", "Input/Output").replace("Shape", "Format,Shape")
    lines = [
        f"{header},Max Value,l2norm",
        "Add,a,1,2,3,output,0,24,FLOAT,ND,(2,3),6,9.5",
        "Add,b,1,2,4,output,0,24,FLOAT,ND,(2,3),6",
    ]
    (leaf / "statistic.csv").write_text("\n".join(lines))
    dump = ma.read_dump(leaf)
    assert dump.loc[0, ["dtype", "shape", "max", "l2_norm"]].tolist() == ["float32", (2, 3), 6, 9.5]
    assert "statistic.csv is damaged in data row 2" in dump.error[1]


def test_statistics_after_a_spreadsheet(leaf):
    lines = [
        "Run 7",
        "",
        f"{COLUMNS},Max Value".upper().replace(",", ";"),
        "Z;z;0;0;1,72E+15;output;0;8;float32;-512;0,5",
        "A;a;0;0;1,72E+15;Output;0;8;float32;(2,3);2",
    ]
    (leaf / "statistic.csv").write_text("\r\n".join(lines), "utf-8-sig")
    assert ma.read_dump(leaf)[["op", "shape", "max"]].values.tolist() == [["z", (512,), 0.5], ["a", (2, 3), 2]]


def test_statistics_with_no_rows_cost_a_row(leaf):
    assert "has a header and no rows" in only(write_statistics(leaf, [])).error


def test_files_win_over_their_statistics(leaf):
    write_statistics(
        leaf, [("Default_ReLU-op0", "float32", "(2,3)", "6,1,9.5"), ("Default_Add-op0", "float32", "(2,3)", "6,1,9.5")]
    )
    write_tensor(leaf, RELU, X)
    assert ma.read_dump(leaf).path.notna().tolist() == [True, False]


def numbered_runs(tmp_path, actual, golden):
    for run, numbers in (("actual", actual), ("golden", golden)):
        for position, number in enumerate(numbers):
            write_tensor(tmp_path / run, f"Default/Mul-op{number}", X * (position + 1), time=position)
        write_tensor(tmp_path / run, RELU, X, time=9)
    return tmp_path / "actual", tmp_path / "golden"


def test_a_shifted_number_does_not_pair_where_the_counts_differ(tmp_path):
    runs = numbered_runs(tmp_path, (1, 2, 3), (0, 1))
    row = ma.compare(*runs).set_index("op").loc["Default_Mul-op1"].query("status != 'missing'").iloc[0]
    assert row.status == "unmatched"
    assert "3 such ops here and 2 in the golden" in row.reason
    chosen = ma.compare(*runs, mapping={"Default_Mul-op1": "Default_Mul-op0"})
    assert chosen.query("op == 'Default_Mul-op1' and status == 'compared'").max_abs_error.tolist() == [0]


def test_a_run_that_stopped_early_pairs_by_number_and_says_so(tmp_path):
    table = ma.compare(*numbered_runs(tmp_path, (0, 1), (0, 1, 2))).query("op_type == 'Mul'")
    assert table.status.tolist() == ["compared", "compared", "missing"]
    assert table.reason[:2].str.contains("2 such ops here and 3 in the golden").all()


def test_a_sampled_tensor_says_so(leaf):
    rank = leaf.parents[2]
    (rank / ".dump_metadata").mkdir()
    (rank / ".dump_metadata/data_dump.json").write_text('{"e2e_dump_settings": {"sample_mode": 1, "sample_num": 4}}')
    whole = "<Tensor[Float32], (4)>"
    write_ir(rank, [("ReLU(I64(0))", RELU, MATRIX), ("Abs(%0)", "Default/Abs-op0", whole)])
    write_tensor(leaf, RELU, X.ravel()[[0, 1, 4, 5]], tail=".FRACTAL_NZ.Float32.npy")
    write_tensor(leaf, "Default/Abs-op0", X.ravel()[:4], time=1)
    alike = ma.compare(leaf, leaf)
    assert alike.status.tolist() == ["compared", "compared"]
    assert alike.reason.str.contains("sample_mode kept only 4 values").tolist() == [True, False]
    row = ma.compare(leaf, {RELU: X}).iloc[0]
    assert row.status == "error"
    assert "sample_mode" in row.reason


def test_a_network_input_is_told_from_a_weight(samples):
    table = ma.read_dump(samples / "mindspore/golden", step=0).query("op_type == 'Parameter'")
    assert table.query("label == 'input'").op.tolist() == ["x"]


def test_many_iterations_cost_one_pass_over_the_graph(leaf, monkeypatch):
    passes = []
    identify = RankGraph.identify
    monkeypatch.setattr(RankGraph, "identify", lambda *arguments: passes.append(1) or identify(*arguments))
    write_ir(leaf.parents[2], [("ReLU(I64(0))", RELU, MATRIX)])
    for step in range(5):
        write_tensor(leaf.with_name(str(step)), RELU, X, time=step)
    assert ma.read_dump(leaf.parent).op.tolist() == [RELU] * 5
    assert len(passes) == 1


@pytest.mark.parametrize("index", [None, "1539995107.npy,Tanh.Default_a_long_na"])
def test_a_hashed_file_that_lost_its_name_points_to_mapping_csv(leaf, index):
    write_tensor(leaf, RELU, X)
    np.save(leaf / "1539995107.npy", X)
    if index:
        (leaf / "mapping.csv").write_text(index)
    table = ma.read_dump(leaf.parents[2])
    assert table[["step", "rank"]].values.tolist() == [[0, 0], [0, 0]]
    assert table.error.str.contains("mapping.csv is missing or cut short").sum() == 1


def test_a_second_run_into_one_folder_is_pointed_out(leaf):
    for start in (0, 100, 60_000_000):
        write_tensor(leaf, RELU, X, time=start)
        write_tensor(leaf, "weight", X, time=start + 1, op_type="Parameter")
        if start == 100:  # a graph that runs twice in one iteration
            assert not any(ma.read_dump(leaf)["note"])
            for path in sorted(leaf.iterdir())[1::2]:
                path.unlink()
    with pytest.warns(UserWarning, match="several runs.*Remove the older files"):
        assert "several runs" in ma.read_dump(leaf)["note"].iloc[0]


def test_a_file_manager_s_copy_is_no_second_run_of_its_op(leaf):
    write_tensor(leaf, RELU, X)
    (path,) = leaf.iterdir()
    path.with_stem(f"{path.stem} (1)").write_bytes(path.read_bytes())
    assert set(ma.read_dump(leaf)["run"]) == {0}
