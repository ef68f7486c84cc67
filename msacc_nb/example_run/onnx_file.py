"""The example's model as an ONNX file. It is written field by field, since the onnx package is optional."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from msacc_nb.containers.protos import message_classes
from msacc_nb.example_run.network import INPUT, Node

# The part of onnx.proto that this model needs.
_MESSAGES = {
    "Model": "1 ir_version int64; 7 graph Graph; 8 opset_import Opset*",
    "Opset": "2 version int64",
    "Graph": "1 node Node*; 2 name string; 5 initializer Tensor*; 11 input Value*; 12 output Value*",
    "Node": "1 input string*; 2 output string*; 3 name string; 4 op_type string; 5 attribute Attribute*",
    "Attribute": "1 name string; 2 f float; 3 i int64; 8 ints int64*; 20 type int32",
    "Tensor": "1 dims int64*; 2 data_type int32; 8 name string; 9 raw_data bytes",
    "Value": "1 name string; 2 type Type",
    "Type": "1 tensor_type TensorType",
    "TensorType": "1 elem_type int32; 2 shape Shape",
    "Shape": "1 dim Axis*",
    "Axis": "1 dim_value int64",
}
_IR_VERSION, _OPSET = 7, 12  # the last whose reductions all take their axes as an attribute
_FLOAT = 1
_ATTRIBUTES = {float: ("f", 1), int: ("i", 2), list: ("ints", 7)}
_TYPES = {
    "Conv2D": "Conv",
    "BatchNorm": "BatchNormalization",
    "MatMulV2": "Gemm",
    "Square": "Mul",
    "RealDiv": "Div",
    "SoftmaxV2": "Softmax",
}
_NORM_WEIGHTS = ("scale", "offset", "mean", "variance")


def onnx_model(name: str, nodes: Sequence[Node], values: dict[str, np.ndarray]) -> bytes:
    """`values` are those of one run, for their shapes."""
    weights = [
        {
            "name": f"{node.name}/{label}",
            "dims": weight.shape,
            "data_type": _FLOAT,
            "raw_data": weight.astype("<f4").tobytes(),
        }
        for node in nodes
        for label, weight in node.weights.items()
    ]
    ends = {side: [_described(end, values[end])] for side, end in (("input", INPUT), ("output", nodes[-1].name))}
    graph = {"name": name, "node": list(map(_node, nodes)), "initializer": weights, **ends}
    model = message_classes("example", _MESSAGES)["Model"]
    return model(ir_version=_IR_VERSION, graph=graph, opset_import=[{"version": _OPSET}]).SerializeToString()


def _described(name: str, value: np.ndarray) -> dict[str, Any]:
    shape = {"dim": [{"dim_value": length} for length in value.shape]}
    return {"name": name, "type": {"tensor_type": {"elem_type": _FLOAT, "shape": shape}}}


def _node(node: Node) -> dict[str, Any]:
    labels = _NORM_WEIGHTS if node.op_type == "BatchNorm" else node.weights
    inputs = [*node.inputs * (1 + (node.op_type == "Square")), *(f"{node.name}/{label}" for label in labels)]
    attributes = [
        {"name": name, _ATTRIBUTES[type(value)][0]: value, "type": _ATTRIBUTES[type(value)][1]}
        for name, value in _attributes(node).items()
    ]
    op_type = _TYPES.get(node.op_type, node.op_type)
    return {"name": node.name, "op_type": op_type, "input": inputs, "output": [node.name], "attribute": attributes}


def _attributes(node: Node) -> dict[str, Any]:
    given = node.attributes
    if "strides" in given:
        size = given["ksize"][-1] if "ksize" in given else node.weights["filter"].shape[-1]
        return {"kernel_shape": [size] * 2, "strides": given["strides"][2:], "pads": [size // 2] * 4}
    return {"axes": given["axes"], "keepdims": int(given.get("keep_dims", False))} if "axes" in given else given
