"""Run a model's nodes in turn, and save each value as it comes."""

from collections import Counter
from typing import Any

import numpy as np

from msacc_nb.readers.onnx.exporters import export_notes
from msacc_nb.readers.onnx.graph import onnx_ops, value_tensors
from msacc_nb.recorders.onnx_inputs import input_arrays
from msacc_nb.recorders.onnx_model import execution_order, values_read
from msacc_nb.recorders.onnx_quant import FloatEquivalents
from msacc_nb.recorders.onnx_runtime import Runtime, Value
from msacc_nb.recorders.output import Draft, attribute_text, simple_attributes
from msacc_nb.tables import Edges, split_tensor_name


def run_recorded(model: Any, runtime: Runtime, inputs: Any, draft: Draft) -> None:
    arrays = input_arrays(model.graph, inputs)
    nodes = [model.graph.node[number] for number in execution_order(model.graph.node)]
    recorder = _NodeRecorder(model, nodes, runtime, draft)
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
        self._notes = dict(export_notes(model.graph))
        self._results = {value.name: place for place, value in enumerate(model.graph.output)}
        draft.ops = [op._replace(attributes=simple_attributes(op.attributes)) for op in onnx_ops(model)]
        self._ops = {op.op: op for op in draft.ops}

    def feed(self, name: str, array: np.ndarray) -> None:
        self._keep({name: self._runtime.value(array)}, [])

    def run(self, node: Any) -> None:
        self._keep(self._runtime.run(node, self._live), values_read(node))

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
            result=self._results.get(name),
            **self._notes.get(name, {}),
            **factors,
        )
        self._saved.add(name)

    def _lookup(self, name: str) -> np.ndarray | None:
        return self._runtime.array(self._live[name])[0] if name in self._live else self._runtime.weight(name)
