"""An ONNX model as the reference. ONNX Runtime lacks the narrow types, so weights and values are rounded to them."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.errors import DumpError, some
from msacc_nb.measuring.loading import in_numpy_type, load_tensor
from msacc_nb.readers.onnx.graph import value_tensors
from msacc_nb.recorders.onnx_inputs import input_arrays
from msacc_nb.recorders.onnx_model import execution_order, load_model, values_read
from msacc_nb.recorders.onnx_run import run_recorded
from msacc_nb.recorders.onnx_runtime import Runtime, Value
from msacc_nb.recorders.output import Draft
from msacc_nb.replaying.arithmetic import ELEVEN_BITS, Arithmetic, rounded
from msacc_nb.replaying.reference import Course, Moment, Reference, Result, Site, Visit, Work

Pairing = Callable[[pd.DataFrame, dict[str, np.ndarray]], pd.DataFrame]

_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "LSTM", "GRU", "RNN", "Attention")
_FOLDED = ("BatchNormalization", "Add", "Relu", "Clip")  # a compiler makes these part of the product before them
_RANDOM = ("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Multinomial", "Bernoulli")


class OnnxReference(Reference):
    def __init__(self, model: Any, inputs: dict[Moment, Any], dumps: dict[Moment, pd.DataFrame], pair: Pairing) -> None:
        self._model, path = load_model(model)
        graph, self.moments = self._model.graph, list(inputs)
        self.runtime, self.tensors = Runtime(self._model, path), value_tensors(graph)
        self.nodes = [graph.node[number] for number in execution_order(graph.node)]
        self.reads = [values_read(node) for node in self.nodes]
        self.weights = {tensor.name for tensor in graph.initializer}
        self.results = [value.name for value in graph.output]
        self._inputs = {
            moment: input_arrays(graph, self._dumped_inputs(dumps[moment], pair) if given is None else given)
            for moment, given in inputs.items()
        }

    def _dumped_inputs(self, dump: pd.DataFrame, pair: Pairing) -> dict[str, np.ndarray]:
        """A device dumps no input, but the cast or the op that takes one in may hold it."""
        names = {
            self.tensors[value.name]: value.name for value in self._model.graph.input if value.name not in self.weights
        }
        try:
            table = pair(dump, {tensor: np.zeros(0) for tensor in names}).query("status != 'missing'")
            rows = {row["golden_tensor"]: row for row in reversed(table.to_dict("records"))}
        except DumpError:
            rows = {}
        if lacking := [name for tensor, name in names.items() if tensor not in rows]:
            raise DumpError(f"The dump does not hold the model's input {some(lacking)}. Pass inputs=.")
        return {name: in_numpy_type(load_tensor(rows[tensor] | {"status": ""})) for tensor, name in names.items()}

    def record(self, drafts: dict[Moment, Draft]) -> None:
        for moment, draft in drafts.items():
            run_recorded(self._model, self.runtime, self._inputs[moment], draft)

    def run(self, course: Course, visit: Visit, arithmetic: Arithmetic | None = None) -> list[Result]:
        runs = (_GraphRun(self, course, moment, visit, arithmetic) for moment in self.moments)
        return [
            result for run, inputs in zip(runs, self._inputs.values(), strict=True) for result in run.results(inputs)
        ]


class _GraphRun:
    def __init__(
        self, model: OnnxReference, course: Course, moment: Moment, visit: Visit, arithmetic: Arithmetic | None
    ) -> None:
        self._model, self._runtime, self._course = model, model.runtime, course
        self._visit, self._arithmetic, self._moment = visit, arithmetic, moment
        self._rows = {value: course.rows_at(moment, tensor) for value, tensor in model.tensors.items()}
        self._live: dict[str, dict[int, Value]] = {}  # by the dump's row, or by -1 for the model's own value
        self._work: dict[str, Work] = {}
        self._constants = set(model.weights)
        self._targets: dict[str, int] = {}  # the next dumped row that each value goes into
        self._readers: dict[str, set[str]] = {}
        for node, read in zip(reversed(model.nodes), reversed(model.reads), strict=True):
            target = self._target(node)
            self._targets |= {} if target is None else dict.fromkeys(read, target)
            for name in read:
                self._readers.setdefault(name, set()).add(node.op_type)

    def _target(self, node: Any) -> int | None:
        own = (rows[0] for name in node.output if (rows := self._rows.get(name)))
        return next(own, next((self._targets[name] for name in node.output if name in self._targets), None))

    def results(self, inputs: dict[str, np.ndarray]) -> list[Result]:
        model = self._model
        readers = Counter([*model.results, *(name for read in model.reads for name in read)])
        for name, array in inputs.items():
            self._keep(name, self._runtime.value(array), Work(0), is_rounded=True)
        for node, read in zip(model.nodes, model.reads, strict=True):
            self._run(node, read)
            readers.subtract(read)
            for name in (*read, *node.output):
                if not readers[name]:
                    self._live.pop(name, None)
        values = ((name, self._runtime.array(self._given(name, None))[0]) for name in model.results)
        return [Result(name, array) for name, array in values if array is not None and array.dtype.kind == "f"]

    def _run(self, node: Any, read: list[str]) -> None:
        target, work = self._target(node), Work.RANDOM if node.op_type in _RANDOM else Work(0)
        is_weighted = any(name in self._model.weights or name in self._constants for name in read)
        for name in read:
            work |= self._work.get(name, Work(0))
        if is_weighted and node.op_type in _PRODUCTS:
            work |= Work.PRODUCT
        elif any(self._runtime.weight_size(name) > 4 for name in read):
            work |= Work.WEIGHTS
        feeds = {name: self._given(name, target) for name in read if name in self._live or not node.domain}
        if self._constants.issuperset(read) and node.op_type not in _RANDOM:
            self._constants.update(node.output)
        elif self._arithmetic:
            feeds = {name: self._as_operand(node, name, value, target, is_weighted) for name, value in feeds.items()}
        for name, value in self._runtime.run(node, feeds).items():
            is_folded = Work.PRODUCT in work and self._readers.get(name, {""}).issubset(_FOLDED)
            self._keep(name, value, work, is_rounded=not is_folded and name not in self._constants)

    def _given(self, name: str, target: int | None) -> Value:
        if name not in self._live:
            return self._runtime.weight_value(name)
        versions = self._live[name]
        wanted = [row for row in self._course.parents[target] if row in versions] if target is not None else []
        return versions[wanted[0]] if wanted else next(iter(versions.values()))

    def _as_operand(self, node: Any, name: str, value: Value, target: int | None, is_weighted: bool) -> Value:
        arithmetic = self._arithmetic
        assert arithmetic is not None
        is_weight = name in self._constants
        if node.op_type in _PRODUCTS and name in node.input[:2]:
            operands = arithmetic.usual if target is None else arithmetic.operands[target]
            wanted = (operands.weights if is_weight else operands.values) * is_weighted
            usual = ELEVEN_BITS if arithmetic.dtype == "float32" else arithmetic.dtype * is_weight
            is_by_row = node.op_type == "Conv" or any(one.name == "transB" and one.i for one in node.attribute)
            return self._rounded(value, wanted or usual, 0 if is_by_row else -1)
        is_folded = node.op_type == "BatchNormalization" and Work.PRODUCT in self._work.get(node.input[0], Work(0))
        # A Gather's output is rounded in place of its whole table. The others' floats decide a shape.
        is_spared = node.op_type in ("Gather", "Resize", "Upsample", "Range")
        return self._rounded(value, arithmetic.dtype) if is_weight and not (is_folded or is_spared) else value

    def _rounded(self, value: Value, dtype: str, channel_axis: int = 0) -> Value:
        if dtype in ("", "float32") or not (value.has_value() and value.data_type() == "tensor(float)"):
            return value
        return self._runtime.value(np.asarray(rounded(self._runtime.array(value)[0], dtype, np, channel_axis)))

    def _keep(self, name: str, value: Value, work: Work, *, is_rounded: bool) -> None:
        rows, versions = self._rows.get(name), {}
        if rows and (array := self._runtime.array(value)[0]) is not None:
            own = array.astype(np.float32) if array.dtype == np.float16 else array
            versions = self._visit(
                Site(rows, lambda: own, own.dtype.name, work, spot=(self._moment, self._model.tensors[name]))
            )
        if versions:
            self._live[name] = {row: self._runtime.like(value, values) for row, values in versions.items()}
            return
        is_sized = (
            is_rounded and self._arithmetic and self._readers.get(name, {""}).isdisjoint(("Resize", "Cast", "Floor"))
        )
        self._live[name] = {
            -1: self._rounded(value, self._arithmetic.dtype) if is_sized and self._arithmetic else value
        }
        self._work[name] = work
