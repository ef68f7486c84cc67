"""Files from Huawei's toolchain, against facts and digests that were taken from them without msacc_nb."""

import hashlib
import json
from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest

import msacc_nb as ma
from tests.support.ge import Dumped, write_dump

read_graph = cache(ma.read_graph)


class Facts(NamedTuple):
    ops: int
    common: str
    longest_name: int
    inputs: dict
    origin_lists: tuple
    """Ops with a list, with an empty one, with several entries; the longest; with a repeat; names claimed twice."""
    layouts: str
    dtypes: str
    op_digest: str
    map_digest: str = ""


IMAGE = (1, 3, 224, 224)
GRAPHS = {
    "nms_onnx_310.json.gz": Facts(
        19, "Cast 5 Const 4 Data 2 Transpose 2", 46,
        {"boxes_all": ((1000, 80, 4), "float32"), "scores_all": ((1000, 80), "float32")}, (9, 5, 0, 1, 0, 1),
        "ND 17 NCHW 4", "float16 11 float32 4 int32 4 int64 2", "4387808d104e6395", "c9a6f9f8c7fc4f0d",
    ),
    "resnet50_caffe_int8.json.gz": Facts(
        224, "Const 161 Conv2D 53 TransData 2 Pooling 2", 85, {"data": (IMAGE, "float16")}, (222, 166, 56, 5, 0, 0),
        "NC1HWC0 123 NCHW 58 FRACTAL_Z 54", "int8 102 float16 78 int32 53 float32 2",
        "6c3949308870ac0d", "cf8d856db5199b38",
    ),
    "resnet101_onnx_fp16_310.json.gz": Facts(
        327, "Const 211 Conv2D 104 TransData 4 Cast 2", 23, {"input": (IMAGE, "float32")}, (323, 218, 104, 4, 0, 0),
        "NCHW 108 NC1HWC0 107 FRACTAL_Z 104 FRACTAL_NZ 3 ND 3", "float16 322 float32 2 int64 1",
        "12beb3b18c38656a", "fd2ad2380a7be3d8",
    ),
    "resnet101_pytorch_int8_910a.json.gz": Facts(
        432, "Const 315 Conv2D 104 TransData 4 Cast 2", 53, {"input": ((16, 3, 224, 224), "float32")},
        (429, 322, 105, 5, 0, 0), "NC1HWC0 241 ND 107 FRACTAL_Z 105 NCHW 4 FRACTAL_NZ 3",
        "int8 204 float16 149 int32 104 float32 2 int64 1", "5711b56eccf3149b", "ac6f82ff9944bec2",
    ),
    "resnet50_tf_int8_910a.json.gz": Facts(
        229, "Const 161 Conv2D 53 AscendAntiQuant 3 Cast 2", 284, {"input": ((16, 224, 224, 3), "float32")},
        (226, 166, 58, 10, 1, 0), "NC1HWC0 124 NHWC 59 FRACTAL_Z 54", "int8 102 float16 79 int32 54 float32 2",
        "47dd1519c6c7933c", "7dff3ecfc32790c9",
    ),
    "hpa_stage01_before_fusion.txt.gz": Facts(
        103, "Const 50 Conv2D 25 LeakyRelu 24 Data 1", 16, {"data": ((1, 3, 512, 512), "float32")},
        (50, 50, 0, 0, 0, 0), "NCHW 103", "float32 103", "ededf647fa4be7bc",
    ),
    "hpa_stage35_after_fusion.txt.gz": Facts(
        86, "Const 50 Conv2D 25 TransData 6 Cast 2", 18, {"data": ((1, 3, 512, 512), "float32")},
        (84, 59, 25, 2, 0, 0), "NCHW 34 NC1HWC0 27 FRACTAL_Z 25", "float16 83 float32 3", "d33981039b05f4f9",
    ),
    "conv2d_dynamic_910b_build.txt.gz": Facts(
        8, "Data 3 TransData 3 Conv2D 1 NetOutput 1", 18,
        {"Conv2D1_in_0": (None, "float32"), "Conv2D1_in_1": (None, "float32"), "Conv2D1_in_2": ((16,), "float32")},
        (4, 4, 0, 0, 0, 0), "NCHW 4 NC1HWC0 2 FRACTAL_Z 1 ND 1", "float32 8", "d885fab7c027b328",
    ),
}  # fmt: skip


@pytest.fixture
def graph(samples):
    return lambda name: read_graph(samples / "ascend/graphs" / name)


def counts(text):
    words = text.split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=True))


def digest(rows):
    return hashlib.sha256("".join("\t".join(row) + "\n" for row in rows).encode()).hexdigest()[:16]


def test_every_sample_is_covered(samples):
    assert {path.name for path in (samples / "ascend/graphs").iterdir()} == set(GRAPHS)


@pytest.mark.parametrize("name", GRAPHS)
def test_ops_origins_and_outputs(graph, name):
    table, facts = graph(name), GRAPHS[name]
    assert (len(table), table["graph"].nunique(), table["op"].str.len().max()) == (facts.ops, 1, facts.longest_name)
    assert digest(zip(table["op"], table["op_type"], map(",".join, table["origins"]), strict=True)) == facts.op_digest
    assert counts(facts.common).items() <= Counter(table["op_type"]).items()
    data = table[table["op_type"] == "Data"]
    assert {op.op: (op.outputs[0]["stored_shape"], op.outputs[0]["dtype"]) for op in data.itertuples()} == facts.inputs

    lengths = table["origins"].map(len)
    claims = Counter(origin for origins in table["origins"] for origin in set(origins))
    assert facts.origin_lists == (
        (table["made_up"] | (lengths > 0)).sum(),
        table["made_up"].sum(),
        (lengths > 1).sum(),
        lengths.max(),
        sum(len(set(origins)) < len(origins) for origins in table["origins"]),
        sum(count > 1 for count in claims.values()),
    )
    outputs = [output for outputs in table["outputs"] for output in outputs]
    assert Counter(output["layout"] for output in outputs) == counts(facts.layouts)
    assert Counter(output["dtype"] for output in outputs) == counts(facts.dtypes)

    mapping = ma.read_mapping(table)
    assert len(mapping) == len(outputs)
    assert {tensor for inputs in table["inputs"] for tensor in inputs} <= set(mapping["tensor"])  # no control edges


@pytest.mark.parametrize("name", [name for name, facts in GRAPHS.items() if facts.map_digest])
def test_groups_are_msaccucmps(graph, name):
    rows = []
    for number, group in graph(name).groupby("group"):
        for op in group.itertuples():
            truth = "*" if op.made_up else ",".join(op.origins or [op.op])
            rows.append((str(number), op.op_type, ",".join(group["op"]), truth))
    assert digest(rows) == GRAPHS[name].map_digest


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("resnet50_caffe_int8.json.gz", 12),
        ("resnet101_pytorch_int8_910a.json.gz", 29),
        ("resnet50_tf_int8_910a.json.gz", 9),
    ],
)
def test_an_op_with_a_float16_and_an_int8_output_has_two_goldens(graph, name, count):
    doubles = [outputs for outputs in graph(name)["outputs"] if len(outputs) == 2]
    assert len(doubles) == count
    for first, second in doubles:
        assert {(output["dtype"], output["stored_shape"][-1]) for output in (first, second)} == {
            ("float16", 16),
            ("int8", 32),
        }
        assert first["origin"] != second["origin"]


def test_a_constant_does_not_take_the_golden_of_the_op_that_does_the_work(graph):
    goldens = ma.read_mapping(graph("nms_onnx_310.json.gz")).set_index("tensor")["golden_tensor"]
    assert goldens.isna()["PartitionedCall_Gather_1221_const_data_2:output:0"]
    # The compiler says the same of the Cast that follows.
    assert goldens["PartitionedCall_Gather_1221_gatherv2_3:output:0"] == goldens["trans_Cast_7:output:0"]
    assert goldens["Cast_1206:output:0"] == "Cast_1206:output:0"


def test_long_names_and_unknown_shapes(graph):
    table = graph("resnet50_tf_int8_910a.json.gz")
    assert table.loc[table["op"].str.len() > 255, "op_type"].tolist() == ["Conv2D"] * 15
    dynamic = graph("conv2d_dynamic_910b_build.txt.gz")
    assert sum(output["stored_shape"] is None for outputs in dynamic["outputs"] for output in outputs) == 7


def test_an_origin_format_of_the_wrong_rank(graph, tmp_path):
    table = graph("resnet101_onnx_fp16_310.json.gz")
    op = table[table["op"] == "Gemm_353"].iloc[0]
    assert [op["outputs"][0][key] for key in ("axes", "shape", "stored_shape")] == ["NCHW", (1, 1000), (63, 1, 16, 16)]
    stored = np.zeros((63, 1, 16, 16), "float16")
    stored[:, 0, 0, :] = np.arange(1008).reshape(63, 16)
    write_dump(tmp_path, op["op"], [Dumped(stored, "FRACTAL_NZ")])
    row = ma.compare(tmp_path, {"Gemm_353": np.arange(1000.0)[None]}, graph=table).iloc[0]
    assert (row["elements"], row["max_abs_error"]) == (1000, 0)
    assert set(json.loads(row["op_attributes"])) <= {"transpose_x1", "transpose_x2", "offset_x"}


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("resnet50_caffe_record.txt.gz", (54, 26561, -6798, "conv1", 1.07450986, -14, "09dd7327291e8592")),
        ("small_pytorch_int8_record.txt", (9, 114, -632, "conv_bn1.0", 0.039215364, -128, "ca357ff9b9ead200")),
    ],
)
def test_amct_records(samples, graph, name, facts):
    table = ma.read_quant(samples / "ascend/amct" / name)
    scales = np.concatenate([[row.scale_d, *row.scale_w] for row in table.itertuples()]).astype("<f4")
    layer, scale, offset = table.loc[0, ["layer", "scale_d", "offset_d"]]
    found = (len(table), len(scales) - len(table), table["offset_d"].sum(), layer, pytest.approx(scale), offset)
    assert (*found, hashlib.sha256(scales.tobytes()).hexdigest()[:16]) == facts
    assert table["scale_w"].map(len).all()
    if "caffe" in name:
        assert set(table["layer"]) <= set(graph("resnet50_caffe_int8.json.gz")["origins"].explode())


def test_a_mindspore_graph(samples):
    path = min((samples / "mindspore/golden").rglob("*.ir"))
    table = ma.read_graph(path).set_index("op")
    assert table.loc["Default/bn-BatchNorm2d/BatchNorm-op0", "inputs"][0] == "Default/conv2-Conv2d/Conv2D-op0:output:0"
