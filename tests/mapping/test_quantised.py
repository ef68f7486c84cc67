import ml_dtypes
import numpy as np
import pandas as pd
import pytest

import msacc_nb as ma
from tests.support.ge import graph_op, write_golden, write_graph
from tests.support.graphs import goldens, named, row_of

CODES = np.array([-128, -118, -108, 127], "int8")
REAL = np.array([0, 1, 2, 25.5], "float32")
RECORD = 'record {{ key: "{}" value {{ scale_d: 0.1 offset_d: -128 scale_w: 0.5 shift_bit: 1 dst_type: "INT8" }} }}\n'

# conv1, bn1, relu1, conv2, bn2. As in real graphs, the folded ops are in no origin list.
ORIGINAL = [
    graph_op("x"),
    *(
        graph_op(b, inputs=[a])
        for a, b in [("x", "conv1"), ("conv1", "bn1"), ("bn1", "relu1"), ("relu1", "conv2"), ("conv2", "bn2")]
    ),
]
GOLDEN = {"x": REAL, "conv1": -REAL, "bn1": 3 * REAL, "relu1": REAL, "conv2": -REAL, "bn2": 2 * REAL}
DEVICE = [
    graph_op("x"),
    graph_op("conv1.quant", "AscendQuant", ["x"], scale=10.0, offset=-128.0),
    graph_op("first", "Conv2D", ["conv1.quant"], ["conv1", "conv1.dequant", "conv2.quant"], [named("conv2.quant")]),
    graph_op("trans_TransData_0", "TransData", ["first"], []),
    graph_op("second", "Conv2D", ["trans_TransData_0"], ["conv2", "conv2.dequant"], [named("conv2.dequant")]),
]
ACTUAL = {
    "x": REAL,
    **dict.fromkeys(("conv1.quant", "first", "trans_TransData_0", "second:input:0"), CODES),
    "second": 2 * REAL,
}
AMCT = [
    graph_op("conv1.dequant", "AscendDequant", origins=["conv1", "bn1", "relu1"], outputs=[named("relu1")]),
    graph_op("conv2.quant", "AscendQuant", ["conv1.dequant"], []),
    graph_op("conv2.dequant", "AscendDequant", origins=["conv2", "bn2"], outputs=[named("bn2")]),
]


@pytest.fixture
def files(tmp_path):
    (tmp_path / "record.txt").write_text(RECORD.format("conv2"))
    for name, ops in (("device", DEVICE), ("amct", AMCT), ("original", ORIGINAL)):
        write_graph(tmp_path / f"{name}.json", ops)
    return tmp_path


def test_a_plain_table_dict_or_csv(tmp_path):
    table = pd.DataFrame({"tensor": ["q:output:0"], "scale": [0.1], "offset": [-128]})
    (tmp_path / "q.csv").write_text("Tensor;Scale;Offset\nq;0,1;-128\n")
    for quant in (table, table.set_index("tensor"), {"q": (0.1, -128)}, tmp_path / "q.csv"):
        result = ma.compare({"q": CODES, "f": REAL}, {"q": REAL, "f": REAL}, quant=quant)
        assert result["verdict"].tolist() == ["ok", "ok"]
        assert result["max_abs_error"][0] < 1e-12
        np.testing.assert_array_equal(result[["quant_scale", "quant_offset"]], [[0.1, -128], [np.nan, np.nan]])
    assert ma.compare({"q": CODES}, {"q": CODES}, quant=table)["max_abs_error"].tolist() == [0]


def test_without_factors_the_codes_are_compared_and_flagged():
    row = ma.compare({"q": CODES}, {"q": REAL}).iloc[0]
    assert (row["status"], row["verdict"]) == ("compared", "suspect")
    assert "quantised" in f"{row['reason']} {row['evidence']}"


@pytest.mark.parametrize("source", ["json", "tables", "one table", "float model"])
def test_the_json_or_the_float_model_finds_the_tensor_behind_folded_ops(files, source):
    paths = [files / "record.txt", files / "amct.json"]
    tables = list(map(ma.read_quant, paths))
    options = {
        "json": {"quant": paths},
        "tables": {"quant": tables},
        "one table": {"quant": pd.concat(tables)},
        "float model": {"quant": paths[0], "golden_graph": files / "original.json"},
    }
    table = ma.compare(ACTUAL, GOLDEN, graph=files / "device.json", **options[source])
    assert list(goldens(table).values()) == [f"{op}:output:0" for op in ("x", "x", "relu1", "relu1", "relu1", "bn2")]
    assert table["max_abs_error"].max() < 1e-6
    assert set(table["verdict"]) == {"ok"}


def test_with_the_record_alone_no_golden_is_guessed(files):
    table = ma.pair(ACTUAL, GOLDEN, graph=files / "device.json", quant=files / "record.txt")
    assert list(goldens(table)) == ["x:output:0", "conv1.quant:output:0"]
    for tensor in ("first:output:0", "second:output:0"):
        assert "_quant.json" in row_of(table, tensor)["reason"]
    mapped = ma.compare(
        ACTUAL,
        GOLDEN,
        graph=files / "device.json",
        quant=files / "record.txt",
        mapping={"first": "relu1", "second": "bn2"},
    )
    assert mapped["max_abs_error"].count() == len(ACTUAL)
    assert mapped["max_abs_error"].max() < 1e-6


def test_with_the_json_alone_the_record_is_asked_for(files):
    row = row_of(ma.pair(ACTUAL, GOLDEN, graph=files / "device.json", quant=files / "amct.json"), "first:output:0")
    assert (row["status"], row["golden_tensor"]) == ("unmatched", "relu1:output:0")
    assert "record file" in row["reason"]


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_golden_of_the_quantised_model_is_compared_code_for_code(files, dtype):
    golden = {
        "x": REAL,
        "conv1.quant": CODES.astype(dtype),
        "conv2.quant": CODES.astype(dtype),
        "conv2.dequant": 2 * REAL,
    }
    table = ma.compare(ACTUAL, golden, graph=files / "device.json")
    assert table["max_abs_error"].tolist() == [0] * len(ACTUAL)


def test_the_quantised_models_own_dump_against_the_original(files):
    for number, (op, array) in enumerate({"conv2.quant": CODES, "conv2.dequant": 2 * REAL}.items()):
        write_golden(files / "quantised", op, array, number=number)
    table = ma.compare(files / "quantised", GOLDEN, quant=[files / "amct.json", files / "record.txt"])
    assert list(goldens(table).values()) == ["relu1:output:0", "bn2:output:0"]
    assert table["max_abs_error"].max() < 1e-6


def test_sqrt_mode_applies_the_scale_twice(tmp_path):
    ops = [graph_op("x"), graph_op("q", "AscendQuant", ["x"], scale=10**0.5, offset=-128.0, sqrt_mode=True)]
    table = ma.pair({"q": CODES}, {"x": REAL}, graph=write_graph(tmp_path / "g.json", ops))
    assert table.loc[0, ["quant_scale", "quant_offset"]].tolist() == pytest.approx([0.1, -128])


def test_a_float32_dequant_op_and_the_op_after_it_are_compared(tmp_path):
    ops = [
        graph_op("x"),
        graph_op("fc_quant_layer", "AscendQuant", ["x"], scale=10.0, offset=-128.0),
        graph_op("fc", "MatMul", ["fc_quant_layer"]),
        graph_op("fc_dequant_layer", "AscendDequant", ["fc"]),
        graph_op("next", "Relu", ["fc_dequant_layer"]),
    ]
    actual = {
        "x": REAL,
        "fc_quant_layer": CODES,
        "fc": CODES.astype("int32"),
        "fc_dequant_layer": REAL,
        "next": 9 * REAL,
    }
    table = ma.compare(actual, dict.fromkeys(("x", "fc", "next"), REAL), graph=write_graph(tmp_path / "g.json", ops))
    assert table["verdict"].tolist() == ["ok", "ok", "unknown", "ok", "suspect"]
    assert "int32 sum" in table["reason"][2]


def test_a_float_op_whose_name_has_quant_in_it():
    values = dict.fromkeys(("my_quantile", "model.quant"), REAL)
    assert ma.compare(values, values)[["status", "reason"]].values.tolist() == [["compared", ""]] * 2


@pytest.mark.parametrize(
    ("quant", "cause"),
    [
        (pd.DataFrame({"name": ["q"]}), "needs the columns"),
        ({"q": (0, 0)}, "other than 0"),
        (pd.DataFrame({"tensor": ["q", "q"], "scale": [1, 2]}), "two different"),
    ],
)
def test_bad_factors(quant, cause):
    with pytest.raises(ma.DumpError, match=cause):
        ma.pair({"q": CODES}, {"q": REAL}, quant=quant)


@pytest.mark.parametrize("text", ["", "other { a: 1 }", RECORD.format("a")[:-5], "record { value { scale_d: x } }"])
def test_a_bad_record(tmp_path, text):
    (tmp_path / "record.txt").write_text(text)
    with pytest.raises(ma.DumpError, match=r"record\.txt.*AMCT wrote"):
        ma.read_quant(tmp_path / "record.txt")


def test_a_record_describes_a_layers_input_and_not_its_output(files):
    names = ("conv2:input:0", "conv2:output:0")
    table = ma.compare(dict.fromkeys(names, CODES), dict.fromkeys(names, REAL), quant=files / "record.txt")
    assert table["verdict"].tolist() == ["ok", "unknown"]
    assert "Pass graph=" in table["reason"][1]


def test_an_offset_may_be_called_a_zero_point(tmp_path):
    (tmp_path / "q.csv").write_text("tensor,scale,Zero Point\nq,0.1,-128\n")
    factors = {"scale": 0.1, "zero_point": -128}
    for quant in (tmp_path / "q.csv", {"q": factors}, pd.DataFrame([{"tensor": "q", **factors}])):
        assert ma.compare({"q": CODES}, {"q": REAL}, quant=quant)["max_abs_error"][0] < 1e-12


@pytest.mark.parametrize(
    ("actual", "golden"),
    [(np.int16([2, 4]),) * 2, (np.int32([2, 4]),) * 2, (np.int8([2, 4]), np.array([1, 2], ml_dtypes.float8_e5m2))],
)
def test_only_a_golden_of_codes_is_compared_code_for_code(actual, golden):
    assert ma.compare({"q": actual}, {"q": golden}, quant={"q": 0.5})["max_abs_error"][0] == 0
