"""Small ONNX models, written out node by node."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def node(op_type, inputs, outputs, name="", **attributes):
    return helper.make_node(op_type, inputs.split(), outputs.split(), name, **attributes)


def model_of(nodes, inputs, weights=(), opset=19):
    """`inputs` are arrays of the right type and shape. The last node's first output is the model's."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in inputs.items()
    ]
    output = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    constants = [numpy_helper.from_array(np.asarray(array), name) for name, array in dict(weights).items()]
    graph = helper.make_graph(nodes, "test", declared, [output], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def small_cnn(named=True):
    """The model, and an input."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4, 3, 16, 16)).astype("f4")
    shapes = {"w1": (16, 3, 3, 3), "w2": (16, 16, 3, 3), "w3": (16, 16, 3, 3), "w4": (1024, 32)}
    weights = {name: rng.normal(0, 0.1, shape).astype("f4") for name, shape in shapes.items()}
    nodes = [
        node("Conv", "x w1", "c1", "/conv1/Conv", pads=[1] * 4),
        node("Relu", "c1", "r1", "/relu1/Relu"),
        node("Conv", "r1 w2", "c2", "/conv2/Conv", pads=[1] * 4),
        node("Relu", "c2", "r2", "/relu2/Relu"),
        node("Conv", "r2 w3", "c3", "/conv3/Conv", pads=[1] * 4),
        node("Add", "c3 r1", "sum", "/Add"),
        node("MaxPool", "sum", "pooled", "/pool/MaxPool", kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", "pooled", "flat", "/Flatten"),
        node("MatMul", "flat w4", "y", "/fc/MatMul"),
    ]
    for each in () if named else nodes:
        each.name = ""
    return model_of(nodes, {"x": x}, weights), x
