"""Hooks that save what enters and leaves each module."""

import inspect
import linecache
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from msacc_nb.core import dtype_name
from msacc_nb.errors import DumpError
from msacc_nb.readers.common.graph import Op, Output
from msacc_nb.recorders.output import Draft, attribute_text, simple_attributes
from msacc_nb.recorders.torch_flow import OBJECT_DEPTH, Flow, Provenance, is_holder, tensors_in
from msacc_nb.recorders.torch_state import copied_arguments, state_kept
from msacc_nb.tables import Edges, tensor_name

ROOT = "(root)"

_PARALLEL = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
_NOT_USERS_CODE = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)


def run_recorded(module: Any, inputs: Any, draft: Draft) -> None:
    module = _unwrapped(module)
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise TypeError(f"record_torch needs a torch.nn.Module that is not scripted, not {type(module).__name__}.")
    recorder = _Recorder(module, draft)
    with ExitStack() as stack:
        # Inference mode keeps no count of writes in place.
        for context in (torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng([]), state_kept(module)):
            stack.enter_context(context)
        stack.enter_context(_eagerly())
        args, kwargs = copied_arguments(inputs, module)
        for name, part in module.named_modules():
            if not isinstance(part, torch.jit.ScriptModule) and not hasattr(part, "_orig_mod"):
                enter = partial(recorder.enter, name.replace("._orig_mod", "") or ROOT)
                stack.enter_context(part.register_forward_pre_hook(enter, with_kwargs=True))
                stack.enter_context(part.register_forward_hook(recorder.leave))
        with recorder.flow:
            module(*args, **kwargs)
    if not draft.entries:
        raise DumpError("No tensor entered or left the model. Pass `inputs` as a tensor, a tuple or a dict of them.")


def _unwrapped(module: Any) -> Any:
    """Without the wrappers that compile or spread a model, whose names would not pair with a plain run's."""
    while isinstance(module, _PARALLEL) or hasattr(module, "_orig_mod"):
        module = module.module if isinstance(module, _PARALLEL) else module._orig_mod
    return module


def _eagerly() -> AbstractContextManager[Any]:
    """Hooks cannot run inside a compiled part. The compiler is slow to import, so it is asked only if it is in use."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


@dataclass
class _Call:
    """One run of one module."""

    module: torch.nn.Module
    op: str
    run: int
    columns: dict[str, str]
    lent: tuple[int, ...]
    """An attention cache that each layer is given and hands on is a result only of the whole model."""
    inputs: list[tuple[torch.Tensor, Provenance]] = field(default_factory=list)
    """Each with the lineage that it had outside."""
    input_names: list[str] = field(default_factory=list)
    inner_outputs: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.op}#{self.run}" if self.run else self.op


class _Recorder:
    def __init__(self, model: torch.nn.Module, draft: Draft) -> None:
        self._draft = draft
        self._runs: Counter[str] = Counter()
        self._open: list[_Call] = []
        self._moment = 0
        self._producers: dict[str, str] = {}  # of each recorded input, the output that the graph shows feeding it
        self.flow = Flow(self._seen_by_caller)
        for part in model.modules():
            for _, constant in tensors_in(vars(part)):
                self.flow.mark(constant, Provenance())

    def _seen_by_caller(self) -> frozenset[str]:
        return frozenset(name for call in self._open[-1:] for name in (*call.input_names, *call.inner_outputs))

    @contextmanager
    def _saving(self) -> Iterator[None]:
        self._moment += 1
        self.flow.paused = True
        try:
            yield
        finally:
            self.flow.paused = False

    def enter(self, op: str, module: torch.nn.Module, args: Any, kwargs: Any) -> None:
        columns = {
            "op_type": type(module).__name__,
            "op_attributes": attribute_text(simple_attributes(vars(module))),
            "parent": self._open[-1].name if self._open else "",
            "source": _calling_line() if self._open else "",
        }
        call = _Call(module, op, self._runs[op], columns, _objects_among((args, kwargs)) if self._open else ())
        self._runs[op] += 1
        with self._saving():
            for slot, (label, tensor) in enumerate(tensors_in(_by_parameter(module, args, kwargs))):
                lineage = self.flow.lineage(tensor)
                name = self._save(call, "input", slot, label, tensor, lineage)
                self._producers[name] = self._producer(f"{call.name}({label})", lineage)
                call.inputs.append((tensor, lineage))
                call.input_names.append(name)
            # Inside the module, these values are its inputs.
            for (tensor, _), name in zip(call.inputs, call.input_names, strict=True):
                self.flow.mark(tensor, Provenance(frozenset([name])))
        self._open.append(call)

    def leave(self, module: torch.nn.Module, args: Any, result: Any) -> None:
        while self._open[-1].module is not module:  # an inner call raised, and the model caught it
            self._open.pop()
        call = self._open[-1]
        with self._saving():
            given = tensors_in(result, closed=call.lent, objects=OBJECT_DEPTH)
            outputs = [(label, tensor, self.flow.lineage(tensor)) for label, tensor in given]
            names = [
                self._save(call, "output", slot, label, tensor, self._cause(call, lineage))
                for slot, (label, tensor, lineage) in enumerate(outputs)
            ]
            for tensor, outside in call.inputs:
                if not self.flow.lineage(tensor).computed:
                    self.flow.mark(tensor, outside)
            for (_, tensor, _), name in zip(outputs, names, strict=True):
                self.flow.mark(tensor, Provenance(frozenset([name])))
        self._open.pop()
        if self._open:
            self._open[-1].inner_outputs += names
        feeding = [self._producers[name] for name in call.input_names]
        attributes = simple_attributes(vars(module))
        self._draft.ops.append(Op(call.name, type(module).__name__, feeding, [], attributes, [Output()] * len(names)))

    @staticmethod
    def _cause(call: _Call, lineage: Provenance) -> Provenance | None:
        """None for a module that calls no other and reads only its inputs: the ops inside are the module itself."""
        is_plain = call.input_names and not call.inner_outputs and lineage.sources <= set(call.input_names)
        return None if is_plain else lineage

    def _save(
        self, call: _Call, io: str, slot: int, label: str, tensor: torch.Tensor, lineage: Provenance | None
    ) -> str:
        array, fields = _values(tensor)
        if lineage:
            edges = Edges.BRIDGED if lineage.computed and lineage.sources else Edges.GRAPH
            fields |= {"upstream": sorted(lineage.sources), "edges": edges}
        fields |= {"run": call.run, "moment": self._moment, "label": label, **call.columns}
        # Slots shift when one run has a further result or argument, such as a loss or a mask. Keys do not.
        fields["alias"] = label and f"{call.op}:{io}:{label}"
        self._draft.save(array, call.op, io, slot, **fields)
        return tensor_name(call.op, io, slot, call.run)

    def _producer(self, stand_in: str, lineage: Provenance) -> str:
        """A graph has one producer for each input, so one op stands in for whatever was not recorded."""
        feeding = list(dict.fromkeys(self._producers.get(name, name) for name in sorted(lineage.sources)))
        if len(feeding) == 1 and not lineage.computed:
            return feeding[0]
        op_type = "Functional" if feeding else "Const" if self._open else "Data"
        self._draft.ops.append(Op(stand_in, op_type, feeding, [], {}, [Output()]))
        return tensor_name(stand_in, "output", 0)


def _by_parameter(module: torch.nn.Module, args: Any, kwargs: Any) -> dict[Any, Any]:
    """In the order of `forward`'s parameters, so that slots do not depend on how the call was written."""
    try:
        return dict(inspect.signature(module.forward).bind_partial(*args, **kwargs).arguments)
    except TypeError, ValueError:  # the call is about to fail with a better message, or forward is built in
        return {**dict(enumerate(args)), **kwargs}


def _objects_among(arguments: Any) -> tuple[int, ...]:
    """The ids of those that show no tensor unless they are opened."""
    return tuple(id(value) for value in tree_leaves(arguments) if is_holder(value) and not any(tensors_in(value)))


def _calling_line() -> str:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_NOT_USERS_CODE):
        if frame.f_code is run_recorded.__code__:
            return ""
        frame = frame.f_back
    code = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip() if frame else ""
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}: {code}" if frame and code else ""


def _values(tensor: torch.Tensor) -> tuple[np.ndarray | None, dict[str, Any]]:
    fields: dict[str, Any] = {}
    try:
        tensor = tensor.detach().cpu()
        if tensor.is_quantized and tensor.qscheme() == torch.per_tensor_affine:
            fields = {"quant_scale": float(tensor.q_scale()), "quant_offset": float(tensor.q_zero_point())}
            tensor = tensor.int_repr()
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
        dtype = dtype_name(str(tensor.dtype))
        array = (tensor.float() if dtype.startswith(("bfloat", "float8")) else tensor).numpy(force=True)
    except (TypeError, RuntimeError) as error:
        return None, {"excuse": f"torch gave no array for this tensor, so it was not recorded: {error}"[:300]}
    return array, {"dtype": dtype, **fields}
