"""Run a model's nodes in turn, each in an ONNX Runtime session of its own, and save each value as it comes."""

import copy
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from msacc_nb.core import DTYPES, dtype_name
from msacc_nb.errors import DumpError
from msacc_nb.readers.onnx.graph import onnx_ops, value_tensors
from msacc_nb.recorders.onnx_model import ExternalWeights, execution_order, input_arrays, values_read
from msacc_nb.recorders.onnx_quant import FloatEquivalents
from msacc_nb.recorders.output import Draft, attribute_text, simple_attributes
from msacc_nb.tables import Edges, split_tensor_name

Value = Any  # an OrtValue: it also holds sequences, and the types that numpy lacks


class Runtime:
    def __init__(self, model: Any, model_path: str) -> None:
        self._model, self._external = model, ExternalWeights(model_path)
        self._weights = {tensor.name: tensor for tensor in model.graph.initializer}
        self._sparse_weights = {tensor.values.name: tensor for tensor in model.graph.sparse_initializer}
        self._optional: dict[str, str] = {}  # the types of optional values, which describe only what they hold
        self._options = onnxruntime.SessionOptions()
        self._options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._options.enable_cpu_mem_arena = False  # an arena would outlive its session for as long as one output does
        self._options.log_severity_level = 4  # failures come as exceptions
        self._options.add_session_config_entry("session.intra_op.allow_spinning", "0")

    def run(self, node: Any, values: Mapping[str, Value], weights: Any = ()) -> dict[str, Value]:
        """The node's outputs, by name. What is not in `values` must be one of `weights` or of the model's."""
        read, outputs = values_read(node), list(filter(None, node.output))
        feeds = {name: values[name] for name in read if name in values}
        constants = [] if weights else [name for name in read if name not in feeds]
        graph = helper.make_graph(
            [node],
            "node",
            [helper.make_value_info(name, self._type(name, value)) for name, value in feeds.items()],
            list(map(helper.make_empty_tensor_value_info, outputs)),
            [*weights, *(self._weights[name] for name in constants if name in self._weights)],
            sparse_initializer=[self._sparse_weights[name] for name in constants if name in self._sparse_weights],
        )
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
        for output in session.get_outputs():
            if output.type.startswith("optional"):
                self._optional[output.name] = output.type
        feeds = {name: value for name, value in feeds.items() if value.has_value()}  # an empty one crashes the runtime
        return dict(zip(outputs, session.run_with_ort_values(outputs, feeds), strict=True))

    def value(self, array: np.ndarray) -> Value:
        return self.run(helper.make_node("Identity", ["x"], ["y"]), {}, [numpy_helper.from_array(array, "x")])["y"]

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
        return value.numpy(), name

    def _type(self, name: str, value: Value) -> Any:
        if name not in self._optional and value.is_tensor():
            return helper.make_tensor_type_proto(value.element_type(), value.shape())
        return _parse_type(self._optional.get(name) or value.data_type())

    def weight(self, name: str) -> np.ndarray | None:
        if name not in self._weights:
            return None
        tensor = copy.deepcopy(self._weights[name])
        self._external.load(tensor)
        return numpy_helper.to_array(tensor)


def _parse_type(spelling: str) -> Any:
    *containers, _, element = spelling.rstrip(")").split("(")  # such as seq(tensor(float))
    kind = helper.make_tensor_type_proto(onnx.TensorProto.DataType.Value(element.upper()), None)
    for container in reversed(containers):
        kind = helper.make_sequence_type_proto(kind) if container == "seq" else helper.make_optional_type_proto(kind)
    return kind


def run_recorded(model: Any, model_path: str, inputs: Any, draft: Draft) -> None:
    arrays = input_arrays(model.graph, inputs)
    nodes = [model.graph.node[number] for number in execution_order(model.graph.node)]
    recorder = _NodeRecorder(model, nodes, Runtime(model, model_path), draft)
    for name, array in arrays.items():
        recorder.feed(name, array)
    for node in nodes:
        recorder.run(node)


class _NodeRecorder:
    def __init__(self, model: Any, nodes: list[Any], runtime: Runtime, draft: Draft) -> None:
        self._runtime, self._draft = runtime, draft
        self._quantisation = FloatEquivalents(nodes)
        self._live: dict[str, Value] = {}
        self._readers = Counter(name for node in nodes for name in values_read(node))
        self._saved: set[str] = set()
        self._tensors = value_tensors(model.graph)
        draft.ops = [op._replace(attributes=simple_attributes(op.attributes)) for op in onnx_ops(model)]
        self._ops = {op.op: op for op in draft.ops}

    def feed(self, name: str, array: np.ndarray) -> None:
        self._keep({name: self._runtime.value(array)}, [])

    def run(self, node: Any) -> None:
        read = values_read(node)
        try:
            outputs = self._runtime.run(node, self._live)
        except DumpError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise DumpError(
                f"ONNX Runtime could not run the {node.op_type} node {node.name or node.output[0]!r}: {error}\n"
                "Check the inputs, and that the model runs in an onnxruntime.InferenceSession."
            ) from error
        self._keep(outputs, read)

    def _keep(self, outputs: dict[str, Value], read: list[str]) -> None:
        self._live |= outputs
        upstream = [self._tensors[name] for name in read if name in self._saved]
        moment = len(self._draft.entries)
        for name in outputs:
            self._save(name, upstream, moment)
        self._readers.subtract(read)
        for name in (*read, *outputs):
            if not self._readers[name]:
                self._live.pop(name, None)

    def _save(self, name: str, upstream: list[str], moment: int) -> None:
        op, io, slot = split_tensor_name(self._tensors[name])
        array, dtype = self._runtime.array(self._live[name])
        factors = self._quantisation.factors(name, self._lookup)
        self._draft.save(
            array,
            op,
            io,
            slot,
            moment=moment,
            dtype=dtype,
            op_type=self._ops[op].op_type,
            op_attributes=attribute_text(self._ops[op].attributes),
            upstream=upstream,
            edges=Edges.GRAPH,
            label=name,
            value_name=self._quantisation.float_name(name, bool(factors)),
            excuse="" if dtype else "this value is a sequence, a map or text, and only numeric tensors are recorded",
            **factors,
        )
        self._saved.add(name)

    def _lookup(self, name: str) -> np.ndarray | None:
        return self._runtime.array(self._live[name])[0] if name in self._live else self._runtime.weight(name)
