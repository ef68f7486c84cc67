import gzip
import hashlib
import re
import stat

import numpy as np
import pytest

import msacc_nb as ma
from benchmarks.parity import dumps
from tests.support.ge import START, graph_op, write_dump, write_golden, write_graph

METRICS = (
    "CosineSimilarity,MaxAbsoluteError,AccumulatedRelativeError,RelativeEuclideanDistance,KullbackLeiblerDivergence,"
    "StandardDeviation,MeanAbsoluteError,RootMeanSquareError,MaxRelativeError,MeanRelativeError"
)
COMPARE = "compare -m device -g golden -f graph.json"
GOOD = ([1.0, 2.0, 3.0], [1.0, 2.0, 3.0])
nan, inf = np.nan, np.inf


def test_the_file_is_msaccucmps_to_the_byte(command, chain):
    done = command(chain({"x": ([1, 2, 3, 5], [1, 2, 0, 4])}))
    assert done.code == 0
    assert re.fullmatch(r"result_[0-9]{14}\.csv", *done.names())
    assert done.file("*").read_bytes().decode().split("\r\n") == [
        f"Index,OpType,NPUDump,DataType,Address,GroundTruth,DataType,TensorIndex,Shape,{METRICS},CompareFailReason",
        "0,Op,x,float32,NaN,x,float32,x:output:0,[4],0.873571,3.000000,0.250000,0.690066,4.257903,"
        '"(2.750;1.479),(1.750;1.479)",1.000000,1.581139,0.250000,0.062500,',
        "",
    ]
    assert stat.S_IMODE(done.file("*").stat().st_mode) == 0o600
    assert "1 of 1 compared, 1 suspect" in done.out


@pytest.mark.parametrize(
    ("actual", "golden", "title", "cell"),
    [
        ([5], [-5], "CosineSimilarity", "-1.000000"),
        ([1e20, 2e20], [1e20, 2e20], "CosineSimilarity", "1.000000"),
        ([1e-20, 0], [-1e-20, 0], "CosineSimilarity", "-1.000000"),
        ([1, 2], [0, 0], "RelativeEuclideanDistance", "inf"),
        ([1, 1], [nan, 1], "MeanRelativeError", "nan"),
        ([1, 1], [nan, 1], "CosineSimilarity", "nan"),
        ([1, -inf], [1, -inf], "CosineSimilarity", "1.000000"),
        (np.int64([16777217]), np.int64([16777216]), "MaxAbsoluteError", "1.000000"),
        (np.complex64([1 + 1j, 2]), np.complex64([1 - 1j, 2]), "MaxAbsoluteError", "2.000000"),
        (np.array([True, False]), np.array([True, True]), "RelativeEuclideanDistance", "0.707107"),
    ],
)
def test_values_that_msaccucmp_gets_wrong(command, chain, actual, golden, title, cell):
    assert command(chain({"x": (actual, golden)})).rows()["x:output:0"][title] == cell


def test_groups_constants_and_gaps_have_msaccucmps_rows(command, tmp_path):
    dumps.network(tmp_path)
    done = command(COMPARE)
    rows = done.rows()
    assert done.code == 0
    assert [(name, row["Index"], row["NPUDump"], row["GroundTruth"]) for name, row in rows.items()] == [
        ("data:output:0", "0", "data", "data"),
        ("trans:output:0", "1", "trans", "*"),
        ("weight", "2", "weight", "*"),
        ("net/conv:input:0", "3", "net/conv", "conv,relu"),
        ("net/conv:output:0", "3", "net/conv", "conv,relu"),
        ("nhwc:output:0", "4", "nhwc", "nhwc"),
        ("part_a:output:0", "5", "part_a,part_b", "split"),
        ("part_b:output:0", "5", "part_a,part_b", "split"),
        ("undumped", "6", "undumped", "undumped"),
        ("no_golden:output:0", "7", "no_golden", "no_golden"),
        ("fc:output:0", "8", "fc", "fc"),
    ]
    assert rows["data:output:0"]["Address"] == "4096"
    assert "no dump file for my output operator" in rows["undumped"]["CompareFailReason"]
    assert "no the ground truth dump file" in rows["no_golden:output:0"]["CompareFailReason"]


def test_two_device_dumps_have_two_addresses_and_list_what_one_lacks(command, tmp_path):
    dumps.two_devices(tmp_path)
    header, *rows = command("compare -m device -g golden").table()
    assert header.count("Address") == 2
    assert [(row[0], row[2], row[5]) for row in rows] == [
        *[("0", "conv", "conv")] * 2,
        ("1", "only_device", "*"),
        ("2", "*", "only_golden"),
    ]


def test_a_cut_file_is_called_truncated_and_not_absent(command, chain, tmp_path):
    line = chain({"a": GOOD, "b": GOOD})
    path = next((tmp_path / "device").glob("Op.b.*"))
    path.write_bytes(path.read_bytes()[:-3])
    reason = command(line).rows()["b:output:0"]["CompareFailReason"]
    assert "truncated" in reason and "no dump file" not in reason


@pytest.mark.parametrize("name", ["sp ace", "dot.g", "my_quantile", "中文", "007"])
def test_names_that_msaccucmp_loses(command, chain, name):
    assert command(chain({name: GOOD})).rows()[f"{name}:output:0"]["CosineSimilarity"] == "1.000000"


@pytest.mark.parametrize("name", ["=1+1", "+x", "-x", "@SUM(A1)", "%x", "a;=b"])
def test_a_formula_stays_text_and_reads_back(command, chain, name):
    done = command(chain({name: GOOD, "b": (None, [1.0])}, {name: "=T"}))
    assert not any(re.search(r"(^|;)[=+\-@%]", cell) for row in done.table() for cell in row)
    assert ma.read_result(done.file("*")).loc[0, ["op", "op_type"]].tolist() == [name, "=T"]


@pytest.mark.parametrize(
    ("flags", "titles"),
    [
        ("-alg 3 0", ["RelativeEuclideanDistance", "CosineSimilarity"]),
        ("--algorithm 7,MaxAbsoluteError,1", ["RootMeanSquareError", "MaxAbsoluteError"]),
        ("-alg ALL -v 1", METRICS.split(",")),
        ("-alg 0,Unknown", ["CosineSimilarity"]),
    ],
)
def test_alg_chooses_and_orders_the_columns(command, chain, flags, titles):
    assert command(f"{chain({'x': GOOD})} {flags}").table()[0][9:-1] == titles


def test_max_takes_the_first_elements_in_row_major_order_but_the_check_sees_all(command, chain):
    done = command(chain({"x": ([[1, 2, 3.5], [9, 9, 9]], [[1, 2, 3], [4, 5, 6]])}), "-max", "3", "--check")
    assert (done.rows()["x:output:0"]["MaxAbsoluteError"], done.code) == ("0.500000", 1)


@pytest.mark.parametrize(
    ("flags", "ids"),
    [("-r 1,6,4", "156"), ("-r 0,6,1", "0123456"), ("-r ,,", "123456"), ("--range=5,-1,1", "56"), ("-s 4,0,99", "04")],
)
def test_range_and_select(command, chain, flags, ids):
    done = command(f"{chain({f'op{n}': GOOD for n in range(7)})} {flags} --check")
    header, *rows = done.table()
    assert (header[1], "".join(row[1] for row in rows), done.code) == ("OpSequence", ids, 0)


def test_select_takes_whole_groups(command, tmp_path):
    dumps.network(tmp_path)
    assert list(command(f"{COMPARE} -s 5").rows()) == ["part_a:output:0", "part_b:output:0"]


def test_overflow_column(command, chain):
    pairs = {
        "hidden_by_nan": (np.float16([inf, nan]), [1, 1]),
        "float32": ([inf, 1], [1, 1]),
        "saturated": (np.float16([-65504, 1]), [-9e4, 1]),
        "no_golden": (np.float16([nan, 65504]), None),
        "fine": (np.float16([6e4, 1]), [6e4, 1]),
        "other_type": GOOD,
    }
    rows = command(chain(pairs), "-overflow_detection").rows()
    assert [row["OverFlow"] for row in rows.values()] == ["YES", "YES", "YES", "YES", "NO", "NaN"]


BAD = ([3.0, -2.0, 1.0], [1.0, 2.0, 3.0])
MASK = (np.float16([1, -inf]), [1, -inf])


@pytest.mark.parametrize(
    ("pairs", "kind", "index", "words"),
    [
        ([GOOD, BAD, (np.float16([65504, 1]), [9e4, 1])], "FP16 Overflow", "2", "limit"),
        ([BAD, BAD], "Input Inconsistent", "0", "different inputs"),
        ([GOOD, GOOD], "Global Consistency", "NA", "post-processing"),
        ([GOOD, BAD, BAD], "Global Consistency", "1", "stays low"),
        ([GOOD, BAD, GOOD], "Global Consistency", "1", "recovers"),
        ([GOOD, ([nan, nan], [1, 2])], "Global Consistency", "1", "op1:output:0: it holds NaN"),
        ([GOOD, ([2, 4, 6], [1, 2, 3])], "Global Consistency", "1", "error starts here"),
        ([GOOD, MASK, BAD], "Global Consistency", "2", "stays low"),
    ],
)
def test_advisor(command, chain, pairs, kind, index, words):
    done = command(chain({f"op{n}": pair for n, pair in enumerate(pairs)}, {"op0": "Data"}), "-advisor")
    lines = done.file("advisor_summary.txt").read_text().splitlines()
    assert lines[:2] == [f"Detection Type: {kind}", f"Operator Index: {index}"]
    assert lines[2].startswith("Expert Advice: ") and words in lines[2] and len(lines) == 3
    again = command(f"advisor -i {done.file('result_*')}")
    assert again.file("advisor_summary.txt").read_text().splitlines()[:2] == lines[:2]


def test_batch_mode_takes_each_devices_numerically_last_step(command, tmp_path):
    dumps.batch(tmp_path)
    line = "compare -m device/20260101000000 -g golden -f graphs"
    done = command(line)
    assert [name[:-18] for name in done.names()] == ["0_main_10_result_", "1_main_0_result_"]
    assert done.rows("0_*")["op:output:0"]["MaxAbsoluteError"] == "10.000000"
    assert [name[:-18] for name in command(f"{line} --step 9").names()] == ["0_main_9_result_"]


def test_a_tree_gets_a_file_for_each_device_and_step(command, tmp_path):
    dumps.batch(tmp_path)
    assert len(command("compare -m device -g golden").names()) == 3
    assert command("compare -m device -g golden --rank 1").rows()["op:output:0"]["MaxAbsoluteError"] == "0.000000"


def test_quantised_origins_are_chained_to_the_float_model(command, tmp_path):
    write_dump(tmp_path / "device", "fused", [np.float32([1, 2])])
    write_golden(tmp_path / "golden", "conv", np.float32([1, 2]))
    write_graph(tmp_path / "graph.json", [graph_op("fused", origins=["conv_dequant_layer"])])
    write_graph(tmp_path / "quant.json", [graph_op("conv_dequant_layer", origins=["conv"])])
    row = command(f"{COMPARE} -q quant.json").rows()["fused:output:0"]
    assert (row["GroundTruth"], row["CosineSimilarity"]) == ("conv", "1.000000")


def test_fusion_on_against_fusion_off(command, tmp_path):
    output = {"_datadump_origin_name": "relu", "_datadump_origin_output_index": 0}
    write_dump(tmp_path / "device", "convrelu", [np.float32([0, 2])])
    write_dump(tmp_path / "golden", "conv", [np.float32([-1, 2])])
    write_dump(tmp_path / "golden", "relu_1", [np.float32([0, 2])], number=1)
    write_graph(tmp_path / "graph.json", [graph_op("convrelu", origins=["conv", "relu"], outputs=[output])])
    write_graph(tmp_path / "off.json", [graph_op("conv"), graph_op("relu_1", "Relu", ["conv"], ["relu"], [output])])
    assert command(f"{COMPARE} -cf off.json").rows()["convrelu:output:0"]["MaxAbsoluteError"] == "0.000000"


def test_ffts_compares_slice_with_slice(command, tmp_path):
    cutting = {"threadMode": 0, "slice_instance_num": 2, "outputCutList": [[2]]}
    for side in ("device", "golden"):
        for n in (0, 1):
            name = f"Op.a_lxslice{n}.1.1.{START + n}.4.0.{n}.0"
            write_dump(tmp_path / side, f"a_lxslice{n}", [np.float32([n, 1])], name=name, attr=cutting)
    assert list(command("compare -m device -g golden").rows()) == ["a:output:0"]
    assert list(command("compare -m device -g golden -ffts").rows()) == ["a_lxslice0:output:0", "a_lxslice1:output:0"]


def test_the_mapping_file_names_both_paths_and_serves_as_pairs(command, tmp_path):
    dumps.network(tmp_path)
    done = command(f"{COMPARE} -map")
    header = "Index,OpType,NPUDump,GroundTruth,TensorIndex,NPUDumpPath,GroundTruthPath"
    assert done.table("mapping_*.csv")[0] == header.split(",")
    assert done.rows("mapping_*.csv")["net/conv:output:0"]["GroundTruthPath"].endswith(f"relu.0.{START + 3}.npy")
    again = command(f"compare -m device -g golden --pairs {done.file('*')}")
    assert again.rows()["net/conv:output:0"]["CosineSimilarity"] == "1.000000"


@pytest.mark.parametrize(
    ("model", "digest"),
    [
        ("nms_onnx_310", "c9a6f9f8c7fc4f0d"),
        ("resnet50_caffe_int8", "cf8d856db5199b38"),
        ("resnet101_onnx_fp16_310", "fd2ad2380a7be3d8"),
        ("resnet101_pytorch_int8_910a", "ac6f82ff9944bec2"),
        ("resnet50_tf_int8_910a", "7dff3ecfc32790c9"),
    ],
)
def test_the_mapping_of_a_real_graph_is_msaccucmps(command, tmp_path, samples, model, digest):
    write_dump(tmp_path / "device", "unrelated", [np.float32([1])])
    write_golden(tmp_path / "golden", "other", np.float32([1]))
    (tmp_path / "graph.json").write_bytes(gzip.decompress((samples / f"ascend/graphs/{model}.json.gz").read_bytes()))
    text = "".join("\t".join(row[:4]) + "\n" for row in command(f"{COMPARE} -map").table("mapping_*")[1:])
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == digest


def test_two_files_only_print(command, tmp_path):
    dumps.files(tmp_path)
    done = command("compare -m a.npy -g b.npy")
    assert "KullbackLeiblerDivergence: 4.257903" in done.out and not done.folder.exists()


def test_file_compare(command, tmp_path):
    dumps.files(tmp_path)
    assert command("file_compare -m a.npy -g b.npy").file("file_result_*.txt").read_text().splitlines() == [
        "CosineSimilarity: 0.873571",
        "MaxAbsoluteError: 3.000000",
        "AccumulatedRelativeError: 0.250000",
        "RelativeEuclideanDistance: 0.690066",
        "MeanAbsoluteError: 1.000000",
        "RootMeanSquareError: 1.581139",
        "MaxRelativeError: 0.250000",
        "MeanRelativeError: 0.062500",
    ]
    np.save(tmp_path / "b.npy", np.zeros((2, 2)))
    done = command("file_compare -m a.npy -g b.npy")
    assert done.code == 2 and "[2, 2]" in done.err


def test_ops_that_msaccucmp_drops_or_merges_keep_their_rows(command, tmp_path):
    """A float dequant and its consumer, the model's own Cast, and origins that join to the same text."""
    values = {"c_dequant_layer": 1.5, "next": 9, "cast": np.int32(1), "first": 1, "second": 1}
    for number, (op, value) in enumerate(values.items()):
        write_dump(tmp_path / "device", op, [np.array([value])], number=number)
        write_golden(tmp_path / "golden", op, np.array([1 if op == "next" else value]), number=number)
    ops = [
        graph_op("c_dequant_layer", "AscendDequant"),
        graph_op("next", inputs=["c_dequant_layer"]),
        graph_op("cast", "Cast", ["c_dequant_layer"]),
        graph_op("first", origins=["ab", "c"], outputs=[{"_datadump_origin_name": "first"}]),
        graph_op("second", origins=["a", "bc"], outputs=[{"_datadump_origin_name": "second"}]),
    ]
    write_graph(tmp_path / "graph.json", ops)
    found = [(row["Index"], float(row["MaxAbsoluteError"])) for row in command(COMPARE).rows().values()]
    assert found == [("0", 0), ("1", 8), ("2", 0), ("3", 0), ("4", 0)]
