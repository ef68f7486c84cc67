"""Run one ONNX node at a time. Nodes that differ only in their values' names share a session."""

import copy
import re
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from msacc_nb.core import DTYPES, dtype_name
from msacc_nb.errors import DumpError
from msacc_nb.recorders.onnx_model import ExternalWeights, subgraphs, values_read

Value = Any  # an OrtValue: it also holds sequences, and the types that numpy lacks

_MOST_SESSIONS = 256


class Runtime:
    def __init__(self, model: Any, model_path: str) -> None:
        self._model, self._external = model, ExternalWeights(model_path)
        self._weights = {tensor.name: tensor for tensor in model.graph.initializer}
        self._sparse_weights = {tensor.values.name: tensor for tensor in model.graph.sparse_initializer}
        self._optional: dict[str, str] = {}  # the types of optional values, which describe only what they hold
        self._sessions: dict[bytes, Any] = {}
        self._options = onnxruntime.SessionOptions()
        self._options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._options.enable_cpu_mem_arena = False  # an arena would outlive its session for as long as one output does
        self._options.log_severity_level = 4  # failures come as exceptions
        self._options.add_session_config_entry("session.intra_op.allow_spinning", "0")

    def run(self, node: Any, values: Mapping[str, Value]) -> dict[str, Value]:
        """The node's outputs, by name. What is not in `values` must be one of the model's weights."""
        try:
            return self._run(node, values)
        except DumpError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise DumpError(
                f"ONNX Runtime could not run the {node.op_type} node {node.name or node.output[0]!r}: {error}\n"
                "Check the inputs, and that the model runs in an onnxruntime.InferenceSession."
            ) from error

    def _run(self, node: Any, values: Mapping[str, Value]) -> dict[str, Value]:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            return {node.output[0]: self._loaded(node.attribute[0].t)}
        read, outputs = values_read(node), list(filter(None, node.output))
        feeds = {name: values[name] for name in read if name in values}
        weights = [self._weights[name] for name in read if name in self._weights and name not in feeds]
        if not node.domain:  # the runtime's own ops may insist on constants
            feeds, weights = feeds | {tensor.name: self._loaded(tensor) for tensor in weights}, []
        sparse = [self._sparse_weights[name] for name in read if name in self._sparse_weights]
        keeps_names = sparse or weights or any(True for _ in subgraphs(node))
        alias = {name: name if keeps_names else f"v{number}" for number, name in enumerate((*read, *outputs))} | {
            "": ""
        }
        alike = onnx.NodeProto(
            op_type=node.op_type, domain=node.domain, overload=node.overload, attribute=node.attribute
        )
        alike.input.extend(map(alias.get, node.input))
        alike.output.extend(map(alias.get, node.output))
        types = [helper.make_value_info(alias[name], self._type(name, value)) for name, value in feeds.items()]
        results = [helper.make_empty_tensor_value_info(alias[name]) for name in outputs]
        session = self._session(helper.make_graph([alike], "node", types, results, weights, sparse_initializer=sparse))
        for name, output in zip(outputs, session.get_outputs(), strict=True):
            if output.type.startswith("optional"):
                self._optional[name] = output.type
        feeds = {alias[name]: value for name, value in feeds.items() if value.has_value()}  # an empty one crashes it
        return dict(zip(outputs, session.run_with_ort_values(list(map(alias.get, outputs)), feeds), strict=True))

    def _session(self, graph: Any) -> Any:
        if (key := graph.SerializeToString()) in self._sessions:
            return self._sessions[key]
        model = onnx.ModelProto(
            ir_version=max(self._model.ir_version, 4),  # before 4, every weight had to be an input too
            opset_import=self._model.opset_import,
            functions=self._model.functions,
            graph=graph,
        )
        if not any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
            model.opset_import.add(version=13)  # for our own Identity and Cast
        for part in (model.graph, *model.functions):
            self._external.load_graph(part)
        session = onnxruntime.InferenceSession(model.SerializeToString(), self._options, ["CPUExecutionProvider"])
        if len(self._sessions) < _MOST_SESSIONS and model.graph.ByteSize() < 1 << 12:  # else it holds weights
            self._sessions[key] = session
        return session

    def value(self, array: np.ndarray) -> Value:
        if array.dtype.isbuiltin == 1 and array.dtype.kind in "biuf":
            value = onnxruntime.OrtValue.ortvalue_from_numpy(array := np.asarray(array, order="C"))
            value.array = array  # `numpy()` would give a view that does not keep this memory alive
            return value
        return self._through_session(numpy_helper.from_array(array))

    def like(self, value: Value, array: np.ndarray) -> Value:
        """The array, in the value's type."""
        return self.value(array.astype(helper.tensor_dtype_to_np_dtype(value.element_type()), copy=False))

    def _through_session(self, tensor: Any) -> Value:
        node = helper.make_node("Constant", [], ["y"], value=tensor)
        graph = helper.make_graph([node], "value", [], [helper.make_empty_tensor_value_info("y")])
        return self._session(graph).run_with_ort_values(["y"], {})[0]

    def array(self, value: Value) -> tuple[np.ndarray | None, str]:
        """The values and their dtype. Types that npy lacks come as float32; what is not numeric, as None."""
        if not (value.has_value() and value.is_tensor()):
            return None, ""
        spelling = onnx.TensorProto.DataType.Name(value.element_type())
        name = dtype_name(re.sub("(?<=[0-9])E", "_E", spelling, count=1))  # FLOAT8E5M2 is float8_e5m2
        if name not in DTYPES or name == "string":
            return None, ""
        if DTYPES[name].numpy.isbuiltin != 1:
            value = self.run(helper.make_node("Cast", ["x"], ["y"], to=onnx.TensorProto.FLOAT), {"x": value})["y"]
        return value.array if hasattr(value, "array") else value.numpy(), name

    def _type(self, name: str, value: Value) -> Any:
        if name not in self._optional and value.is_tensor():
            return helper.make_tensor_type_proto(value.element_type(), value.shape())
        return _parse_type(self._optional.get(name) or value.data_type())

    def weight(self, name: str) -> np.ndarray | None:
        return numpy_helper.to_array(self._whole(self._weights[name])) if name in self._weights else None

    def weight_value(self, name: str) -> Value:
        return self._loaded(self._weights[name])

    def weight_size(self, name: str) -> int:
        return prod(self._weights[name].dims) if name in self._weights else 0

    def _loaded(self, tensor: Any) -> Value:
        return self.value(numpy_helper.to_array(self._whole(tensor)))

    def _whole(self, tensor: Any) -> Any:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            self._external.load(tensor := copy.deepcopy(tensor))
        return tensor


def _parse_type(spelling: str) -> Any:
    *containers, _, element = spelling.rstrip(")").split("(")  # such as seq(tensor(float))
    kind = helper.make_tensor_type_proto(onnx.TensorProto.DataType.Value(element.upper()), None)
    for container in reversed(containers):
        kind = helper.make_sequence_type_proto(kind) if container == "seq" else helper.make_optional_type_proto(kind)
    return kind
