import gzip
import json
import struct

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import msacc_nb as ma
from tests.support.ge import graph_op, write_graph
from tests.support.graphs import as_om, as_text, named


def entries(**values):
    return [{"key": key, "value": value} for key, value in values.items()]


CONV = {
    "name": "卷积/a:b",
    "type": "Conv2D",
    "id": 1,
    "stream_id": -1,
    "input": ["x:0", "", "w:2", "x:-1"],
    "attr": entries(
        _datadump_original_op_names={"list": {"s": ["c", "r"], "val_type": "VT_LIST_STRING"}},
        pads={"list": {"i": [0, -1], "val_type": "VT_LIST_INT"}},
        empty={"list": {"val_type": "VT_LIST_INT"}},
        epsilon={"f": "1e-05"},  # atc writes a single float as text, and a list of them widened
        scales={"list": {"f": [0.10000000149011612]}},
        axis={"i": 0},
        bias={"b": False},
        mode={"s": "SAME"},
        to={"dt": 1},
        paddings={"list_list_int": {"list_list_i": [{"list_i": [1, 2]}, {}]}},
        value={"t": {"desc": {"dtype": "DT_INT8", "shape": {"dim": [2]}}, "data": "ab"}},
        tvm_blockdim={"i": 32},
        kernel={"bt": "code"},
    ),
    "output_desc": [
        {
            "dtype": "DT_FLOAT16",
            "layout": "NC1HWC0",
            "shape": {"dim": [1, 1, 2, 2, 16]},
            "attr": entries(
                _datadump_origin_name={"s": "r"},
                origin_shape={"list": {"i": [1, 2, 2, 3]}},
                origin_format={"s": "NHWC"},
            ),
        }
    ],
}
MODEL = {"name": "m", "graph": [{"name": "main", "op": [{"name": "x", "type": "Data", "output_desc": [{}]}, CONV]}]}
ENCODINGS = {
    "m.json": json.dumps(MODEL).encode(),
    "no_suffix": b"\xef\xbb\xbf\n" + json.dumps(MODEL).encode(),
    "ge_proto_00001_Build.txt": as_text(MODEL).encode(),
    "m.om": as_om(MODEL),
    "OLD.OM": as_om(MODEL, old=True),
    # The first headers have the platform's version where later ones count their models.
    "oldest.om": as_om(MODEL, old=True)[:156] + b"1.1.T8.B750".ljust(20, b"\0") + as_om(MODEL, old=True)[176:],
}


def saved(folder, name, data):
    (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return folder / name


@pytest.mark.parametrize("zipped", ["", ".gz"])
@pytest.mark.parametrize("name", ENCODINGS)
def test_every_encoding_gives_the_same_ops(tmp_path, name, zipped):
    table = ma.read_graph(saved(tmp_path, name + zipped, ENCODINGS[name]))
    assert table[["op", "op_type", "inputs", "origins", "id"]].values.tolist() == [
        ["x", "Data", [], [], 0],
        ["卷积/a:b", "Conv2D", ["x:output:0", "w:output:2"], ["c", "r"], 1],
    ]
    assert table["attributes"][1] == {
        "_datadump_original_op_names": ["c", "r"],
        "pads": [0, -1],
        "empty": [],
        "epsilon": 1e-5,
        "scales": [0.1],
        "axis": 0,
        "bias": False,
        "mode": "SAME",
        "to": "float16",
        "paddings": [[1, 2], []],
        "value": {"dtype": "int8", "shape": [2]},
        "tvm_blockdim": 32,
        "kernel": None,
    }
    (output,) = table["outputs"][1]
    assert [output[key] for key in ("origin", "dtype", "layout", "shape", "axes")] == [
        "r",
        "float16",
        "NC1HWC0",
        (1, 2, 2, 3),
        "NHWC",
    ]


def test_op_attributes_leave_out_the_compilers_notes(tmp_path):
    table = ma.pair({CONV["name"]: [1.0]}, {"r": [1.0]}, graph=saved(tmp_path, "m.om", as_om(MODEL)))
    own = ["axis", "bias", "empty", "epsilon", "mode", "paddings", "pads", "scales", "to"]
    assert list(json.loads(table["op_attributes"][0])) == own


@pytest.mark.parametrize("old", [False, True])
def test_an_om_of_several_models(tmp_path, old):
    second = {"graph": [{"name": "body", "op": [{"name": "y", "type": "Relu"}]}]}
    table = ma.read_graph(saved(tmp_path, "m.om", as_om(MODEL, second, old=old)))
    assert table["graph"].tolist() == ["main", "main", "body"]


def test_the_weights_of_an_om_are_not_read(tmp_path):
    """The file is sparse, and its weights would not fit in memory."""
    small, size = as_om(MODEL, weights=b""), 1 << 36
    head = bytearray(small[: 256 + 8 + 3 * 24])
    struct.pack_into("<Q", head, 184, len(small) - 256 + size)
    struct.pack_into("<Q", head, 256 + 8 + 16, size)
    with open(tmp_path / "big.om", "wb") as file:
        file.write(head)
        file.seek(size, 1)
        file.write(small[len(head) :])
    assert len(ma.read_graph(tmp_path / "big.om")) == 2
    (tmp_path / "big.om").unlink()


@pytest.mark.parametrize("encode", [as_om, lambda model: as_text(model).encode()])
def test_compressed_attributes_are_spelt_out(tmp_path, encode):
    names = ["unused"] * 129 + ["_datadump_original_op_names", "_datadump_origin_name", "axis"]
    op = {
        "name": "fused",
        "attr": [{"key": "\0\3\2", "value": {"list": {"i": [1, 0]}}}, {"key": "\0\5\2", "value": {"i": 1}}],
        "output_desc": [{"attr": [{"key": "\0\4\2", "value": {"i": 0}}]}],
    }
    tables = entries(
        attr_name_enum={"list": {"s": names}},
        attr_value_enum={"list": {"s": ["relu", "conv"]}},
        attrs_use_string_value={"list": {"b": [True] * 131 + [False]}},
    )
    path = saved(tmp_path, "model", encode({"graph": [{"op": [op]}], "attr": tables}))
    assert ma.read_graph(path)["attributes"][0] == {"_datadump_original_op_names": ["conv", "relu"], "axis": 1}
    assert ma.read_mapping(path)["golden_tensor"].tolist() == ["relu:output:0"]


def test_ffts_slices_are_one_op(tmp_path):
    ops = [graph_op(f"conv_lxslice{n}", origins=["conv"]) for n in (0, 1)] + [graph_op("add", inputs=["conv_lxslice1"])]
    table = ma.read_graph(write_graph(tmp_path / "g.json", ops))
    assert table[["op", "inputs", "relation"]].values.tolist() == [
        ["conv", [], "one-to-one"],
        ["add", ["conv:output:0"], "one-to-one"],
    ]


def test_the_table_serves_as_the_graph_after_parquet(tmp_path):
    ops = [
        graph_op("x"),
        graph_op("f", inputs=["x"], origins=["a", "b"], outputs=[named("b", 1) | {"origin_shape": [2]}]),
    ]
    path = write_graph(tmp_path / "g.json", ops)
    ma.read_graph(path).drop(columns="attributes").to_parquet(tmp_path / "g.parquet")
    pd.testing.assert_frame_equal(ma.read_mapping(pd.read_parquet(tmp_path / "g.parquet")), ma.read_mapping(path))


def nested(depth):
    return {"func": {"attr": entries(inner=nested(depth - 1))}} if depth else {"i": 1}


def patched(data, offset, code, value):
    data = bytearray(data)
    struct.pack_into(code, data, offset, value)
    return bytes(data)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("empty.txt", b"", "no model graph"),
        ("notes.txt", b"graphs are fun", "no model graph"),
        ("other.json", b'{"graph": 3}', "no model graph"),
        ("list.json", b"[1]", "no model graph"),
        ("cut.json", ENCODINGS["m.json"][:-9], "not valid JSON"),
        ("nameless.json", b'{"graph": [{"op": [{"type": "Add"}]}]}', "has no 'name'"),
        ("id.json", b'{"graph": [{"op": [{"name": "a", "id": 1e30}]}]}', "64-bit"),
        ("cut.txt", as_text(MODEL).encode()[:-9], "cannot be read as a graph"),
        ("deep.txt", b"graph {" + b"a {" * 5000, "limit of 16"),
        ("deep.json", json.dumps({"graph": [{"op": [{"name": "a", "attr": entries(a=nested(17))}]}]}).encode(), "16"),
        ("cut.om", as_om(MODEL)[:400], "cut short"),
        ("secret.om", patched(as_om(MODEL), 80, "B", 1), "encrypted"),
        ("count.om", patched(as_om(MODEL), 256, "<I", 1 << 31), "limit is 4,096"),
        ("size.om", patched(as_om(MODEL), 256 + 8 + 24 + 16, "<Q", 1 << 60), "beyond the length"),
        ("zip.om", b"PK\3\4", "om2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, data, cause):
    with pytest.raises(ma.DumpError, match=f"{name}.*{cause}"):
        ma.read_graph(saved(tmp_path, name, data))


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        ma.read_graph(tmp_path / "none.om")
    with pytest.raises(ma.DumpError, match="is a folder"):
        ma.read_graph(tmp_path)


@given(st.sampled_from(sorted(ENCODINGS)), st.lists(st.tuples(st.integers(0), st.integers(0, 255)), max_size=4))
def test_damage_gives_a_table_or_a_dump_error(tmp_path_factory, name, changes):
    data = bytearray(ENCODINGS[name])
    for position, value in changes:
        data[position * 7919 % len(data)] = value
    try:
        table = ma.read_mapping(saved(tmp_path_factory.mktemp("damaged"), name, bytes(data)))
    except ma.DumpError as error:
        assert name in str(error)
    else:
        assert table["tensor"].is_unique


def test_onnx_names_edges_and_attributes(tmp_path):
    onnx = pytest.importorskip("onnx")
    make, real = onnx.helper, onnx.TensorProto.FLOAT
    x, out, inner = (make.make_tensor_value_info(name, real, [2, 3]) for name in ("x", "out", "inner"))
    body = make.make_graph([make.make_node("Neg", ["b"], ["inner"])], "body", [], [inner])
    nodes = [
        make.make_node("LeakyRelu", ["x"], ["r"], name="w", alpha=0.1),
        make.make_node("Split", ["r"], ["a", "b"], axis=1),
        make.make_node("Clip", ["b", "", "w"], ["c"]),
        make.make_node("If", ["c"], ["out"], name="w", then_branch=body, else_branch=body),
    ]
    graph = make.make_graph(nodes, "g", [x], [out], [make.make_tensor("w", real, [], [1.0])])
    table = ma.read_graph(saved(tmp_path, "m.onnx.gz", make.make_model(graph).SerializeToString()))
    assert table[["op", "op_type", "inputs"]].values.tolist() == [
        ["x", "Data", []],
        ["w_3", "Const", []],
        ["w", "LeakyRelu", ["x:output:0"]],
        ["Split_0", "Split", ["w:output:0"]],
        ["Clip_1", "Clip", ["Split_0:output:1", "w_3:output:0"]],
        ["w_2", "If", ["Clip_1:output:0", "Split_0:output:1"]],
    ]
    assert table["attributes"][2:4].tolist() == [{"alpha": 0.1}, {"axis": 1}]
    with pytest.raises(ma.DumpError, match="not ONNX"):
        ma.read_graph(saved(tmp_path, "bad.onnx", b"\xff" * 20))
