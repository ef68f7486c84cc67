import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import msacc_nb as ma
from benchmarks.pretrained_conversions import converted, scale_weight
from msacc_nb.recorders.onnx_run import _NodeRecorder
from tests.support import ge
from tests.support.onnx_models import model_of, node, small_cnn

X = np.array([[1.0, -2.0], [3.0, 4.0]], "f4")


def values_of(recording):
    return {row["tensor"]: ma.load_tensor(row) for _, row in ma.read_dump(recording).dropna(subset="path").iterrows()}


def test_every_value_agrees_with_the_whole_model_and_the_model_is_unchanged(tmp_path):
    model, x = small_cnn()
    before = model.SerializeToString()
    values = values_of(ma.record_onnx(model, x, tmp_path))
    assert model.SerializeToString() == before
    assert list(values) == ["x:output:0", *(f"{each.name}:output:0" for each in model.graph.node)]
    (whole,) = onnxruntime.InferenceSession(before).run(None, {"x": x})
    np.testing.assert_allclose(values["/fc/MatMul:output:0"], whole, atol=1e-4)
    np.testing.assert_array_equal(values["/relu1/Relu:output:0"], np.maximum(values["/conv1/Conv:output:0"], 0))


def test_edges_and_attributes_need_no_graph_argument(tmp_path):
    recording = ma.record_onnx(*small_cnn(), tmp_path)
    rows = ma.compare(recording, recording).set_index("op")
    assert list(rows.loc["/Add", "upstream"]) == ["/conv3/Conv:output:0", "/relu1/Relu:output:0"]
    graph = ma.read_graph(recording.graph).set_index("op")
    assert list(graph.loc["/conv2/Conv", "inputs"]) == ["/relu1/Relu:output:0", "w2:output:0"]
    assert list(graph.loc["/pool/MaxPool", "attributes"]["strides"]) == [2, 2]


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("kind", ["float16", "float16 inside", "QDQ", "QOperator", "dynamic"])
def test_a_conversion_is_clean_until_a_weight_is_wrong(kind, named, tmp_path):
    model, x = small_cnn(named)
    golden = ma.record_onnx(model, x, tmp_path / "golden")
    table = ma.compare(ma.record_onnx(converted(model, {"x": x}, kind, tmp_path), x, tmp_path / "healthy"), golden)
    compared = table[table["status"] == "compared"]
    assert compared["golden_tensor"].nunique() >= 7
    assert "missing" not in set(table["status"])
    assert 1e-4 < compared["rel_l2_error"].max() < 0.06
    assert ma.diagnose(table).empty
    itself = ma.pair(tmp_path / "healthy", tmp_path / "healthy")
    assert itself["golden_tensor"].tolist() == itself["tensor"].tolist()

    scale_weight(model, "w3", 1.5)
    table = ma.compare(ma.record_onnx(converted(model, {"x": x}, kind, tmp_path), x, tmp_path / "faulty"), golden)
    (suspect,) = ma.diagnose(table)["tensor"]
    assert (
        table.set_index("tensor").loc[suspect, "golden_tensor"] == ("/conv3/Conv" if named else "Conv_4") + ":output:0"
    )


def test_a_recording_is_the_golden_of_a_device_dump(tmp_path):
    nodes = [node("Mul", "x x", "square", "/block.0/Mul"), node("Neg", "square", "n"), node("Relu", "n", "y", "/act")]
    golden = ma.record_onnx(model_of(nodes, {"x": X}), X, tmp_path / "golden")
    ge.write_dump(tmp_path / "npu", "x", [X], op_type="Data")
    ge.write_dump(tmp_path / "npu", "fused", [(-X * X).astype("f2")], number=1)
    ge.write_dump(tmp_path / "npu", "/act", [np.zeros((2, 2), "f2")], number=2)
    fused = ge.graph_op("fused", "Mul", ["x"], ["/block.0/Mul", "Neg_0"], [{"_datadump_origin_name": "Neg_0"}])
    graph = ge.write_graph(
        tmp_path / "g.json", [ge.graph_op("x", "Data"), fused, ge.graph_op("/act", "Relu", ["fused"])]
    )
    table = ma.compare(tmp_path / "npu", golden, graph=graph)
    assert table["golden_tensor"].tolist() == ["x:output:0", "Neg_0:output:0", "/act:output:0"]
    assert table["max_abs_error"].tolist() == [0, 0, 0]


def test_subgraphs_sequences_and_omitted_outputs(tmp_path):
    def branch(op_type):
        output = helper.make_tensor_value_info("r", TensorProto.FLOAT, None)
        return helper.make_graph([node(op_type, "joined", "r")], op_type, [], [output])

    nodes = [
        node("ConcatFromSequence", "parts", "joined", "join", axis=0),
        node("SplitToSequence", "x", "parts", "split", axis=1),
        helper.make_node("Unique", ["x"], ["sorted", "", "inverse"], "unique"),
        node("If", "flag", "y", "if", then_branch=branch("Neg"), else_branch=branch("Abs")),
    ]
    inputs = {"x": X, "flag": np.array(True)}
    recording = ma.record_onnx(model_of(nodes, inputs), list(inputs.values()), tmp_path)
    values, rows = values_of(recording), ma.compare(recording, recording).set_index("op")
    assert values["if:output:0"].ravel().tolist() == [-1, -3, 2, -4]
    assert values["unique:output:2"].tolist() == [1, 0, 2, 3]
    assert "join:output:0" in rows.loc["if", "upstream"]
    assert "sequence" in rows.loc["split", "reason"]


@pytest.mark.parametrize(("code", "dtype"), [("BFLOAT16", "bfloat16"), ("FLOAT8E4M3FN", "float8_e4m3fn")])
def test_types_that_numpy_lacks(code, dtype, tmp_path):
    x = np.array([1.2345, -7.7], "f4")
    nodes = [node("Cast", "x", "n", "narrow", to=getattr(TensorProto, code)), node("Cast", "n", "y", "wide", to=1)]
    values = values_of(ma.record_onnx(model_of(nodes, {"x": x}), x, tmp_path))
    assert values["narrow:output:0"].dtype == getattr(ml_dtypes, dtype)
    assert values["narrow:output:0"].tolist() == values["wide:output:0"].tolist() != x.tolist()


def test_external_weights(tmp_path):
    model, x = small_cnn()
    inline = ma.record_onnx(model, x, tmp_path / "inline")
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    table = ma.compare(ma.record_onnx(str(tmp_path / "m.onnx"), {"x": x}, tmp_path / "external"), inline)
    assert table["max_abs_error"].tolist() == [0] * 10


def test_only_values_that_are_still_needed_stay_in_memory(tmp_path, monkeypatch):
    held, run = [], _NodeRecorder.run
    monkeypatch.setattr(_NodeRecorder, "run", lambda self, each: (run(self, each), held.append(len(self._live))))
    ma.record_onnx(*small_cnn(), tmp_path)
    assert held == [1, 1, 2, 2, 2, 1, 1, 1, 0]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"image": X}, "inputs are 'x', but 'image'"),
        ([X, X], "2 were given"),
        (X[0], r"shape \[2, 2\], not \[2\]"),
        (X / 2, "must be int64"),
    ],
)
def test_wrong_inputs_are_named(inputs, message, tmp_path):
    with pytest.raises(ma.DumpError, match=message):
        ma.record_onnx(model_of([node("Neg", "x", "y")], {"x": X.astype("i8")}), inputs, tmp_path)


def test_a_failing_node_is_named_and_leaves_nothing(tmp_path):
    model = model_of([node("Reshape", "x shape", "y", "bad")], {"x": X}, {"shape": [3]})
    with pytest.raises(ma.DumpError, match="Reshape node 'bad'"):
        ma.record_onnx(model, X, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("content", [None, b"", b"not a model"])
def test_a_file_that_is_no_model_is_named(content, tmp_path):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ma.DumpError, match=r"m\.onnx"):
        ma.record_onnx(tmp_path / "m.onnx", X, tmp_path / "out")


def test_optional_values_full_and_empty(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        g (float[2, 2] x) => (float[2, 2] y, bool has) {
            full = Optional(x)
            y = OptionalGetElement(full)
            empty = Optional<type = float[2]>()
            has = OptionalHasElement(empty)
        }
    """)
    values = values_of(ma.record_onnx(model, X, tmp_path))
    np.testing.assert_array_equal(values["OptionalGetElement_1:output:0"], X)
    assert not values["OptionalHasElement_3:output:0"]


@pytest.fixture
def blobs(tmp_path):
    """A model with external weights, and a `snapshot` folder of links to both, as Hugging Face's cache has."""
    for name in ("blobs", "snapshot"):
        (tmp_path / name).mkdir()
    onnx.save(small_cnn()[0], tmp_path / "blobs/m.onnx", save_as_external_data=True, location="m.data")
    for name in ("m.onnx", "m.data"):
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / f"{name}.blob")
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}.blob")
    return tmp_path / "blobs"


def test_external_weights_behind_a_cache_s_links(blobs, tmp_path):
    model, x = small_cnn()
    linked = ma.record_onnx(tmp_path / "snapshot/m.onnx", x, tmp_path / "linked")
    assert set(ma.compare(linked, ma.record_onnx(model, x, tmp_path / "plain"))["max_abs_error"]) == {0}


@pytest.mark.parametrize("damage", ["cannot be read", "does not exist", "outside the model's folder"])
def test_bad_external_weights_are_named(damage, blobs, tmp_path):
    data = blobs / "m.data.blob"
    data.rename(tmp_path / "elsewhere")
    if damage == "cannot be read":
        data.write_bytes(b"cut")
    elif damage != "does not exist":
        data.symlink_to(tmp_path / "elsewhere")
    with pytest.raises(ValueError, match=rf"snapshot/m\.data.*{damage}.*Copy"):
        ma.record_onnx(tmp_path / "snapshot/m.onnx", small_cnn()[1], tmp_path / "out")


def test_text_is_listed_without_a_file(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        g (float[2, 2] x) => (float[2, 2] y) {
            text = Cast<to = 8>(x)
            y = Cast<to = 1>(text)
        }
    """)
    recording = ma.record_onnx(model, X, tmp_path)
    assert ma.compare(recording, recording)["status"].tolist() == ["compared", "unmatched", "compared"]
