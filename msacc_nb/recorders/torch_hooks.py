"""Hooks that save what enters and leaves each module."""

import inspect
import linecache
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from msacc_nb.core import dtype_name
from msacc_nb.errors import DumpError
from msacc_nb.readers.common.graph import Op, Output
from msacc_nb.recorders.output import Draft, attribute_text, simple_attributes
from msacc_nb.recorders.torch_calls import CallListener, Labelled, ModelCall, NameOfCall, undisturbed, unwrapped
from msacc_nb.recorders.torch_flow import Flow, Provenance, tensors_in, version_of
from msacc_nb.recorders.torch_state import copied_arguments
from msacc_nb.tables import Edges, tensor_name

_NOT_USERS_CODE = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)


def run_recorded(module: Any, inputs: Any, draft: Draft) -> None:
    module = unwrapped(module)
    with undisturbed(module):
        args, kwargs = copied_arguments(inputs, module)
        with recorded(module, draft):
            module(*args, **kwargs)


@contextmanager
def recorded(
    model: torch.nn.Module, draft: Draft, functions: NameOfCall | None = None, *, shares_files: bool = False
) -> Iterator[None]:
    """Save each call of the model that is made inside. With `shares_files`, each tensor is written once."""
    recorder = _Recorder(model, draft, shares_files)
    with recorder.flow, recorder.listening(model, functions):
        yield
    if not draft.entries:
        raise DumpError("No tensor entered or left the model. Pass `inputs` as a tensor, a tuple or a dict of them.")


@dataclass
class _OpenCall:
    """What has been recorded of a call that has not ended."""

    columns: dict[str, str]
    inputs: list[tuple[torch.Tensor, Provenance]] = field(default_factory=list)
    """Each with the lineage that it had outside."""
    input_names: list[str] = field(default_factory=list)
    inner_outputs: list[str] = field(default_factory=list)


class _Recorder(CallListener):
    def __init__(self, model: torch.nn.Module, draft: Draft, shares_files: bool) -> None:
        super().__init__()
        self._shares_files = shares_files
        self._files = WeakIdKeyDictionary()  # by tensor: its version when it was saved, and its file
        self._draft = draft
        self._saved: dict[ModelCall, _OpenCall] = {}
        self._moment = 0
        self._producers: dict[str, str] = {}  # of each recorded input, the output that the graph shows feeding it
        self.flow = Flow(self._seen_by_caller)
        for part in model.modules():
            for _, constant in tensors_in(vars(part)):
                self.flow.mark(constant, Provenance())

    def _seen_by_caller(self) -> frozenset[str]:
        inside = [self._saved[call] for call in self.open if call in self._saved][-1:]
        return frozenset(name for saved in inside for name in (*saved.input_names, *saved.inner_outputs))

    @contextmanager
    def _saving(self) -> Iterator[None]:
        self._moment += 1
        self.flow.paused = True
        try:
            yield
        finally:
            self.flow.paused = False

    def entered(self, call: ModelCall, inputs: Labelled) -> None:
        is_inner = len(self.open) > 1
        columns = {
            "op_type": call.op_type,
            "op_attributes": attribute_text(simple_attributes(call.settings)),
            "parent": self.open[-2].name if is_inner else "",
            "source": _calling_line() if is_inner else "",
        }
        saved = _OpenCall(columns)
        with self._saving():
            for slot, (label, tensor) in enumerate(inputs):
                lineage = self.flow.lineage(tensor)
                name = self._save(call, columns, "input", slot, label, tensor, lineage)
                self._producers[name] = self._producer(f"{call.name}({label})", lineage)
                saved.inputs.append((tensor, lineage))
                saved.input_names.append(name)
            # Inside the module, these values are its inputs.
            for (tensor, _), name in zip(saved.inputs, saved.input_names, strict=True):
                self.flow.mark(tensor, Provenance(frozenset([name])))
        self._saved[call] = saved

    def left(self, call: ModelCall, outputs: Labelled) -> None:
        saved = self._saved[call]
        with self._saving():
            lineages = [self.flow.lineage(tensor) for _, tensor in outputs]
            names = [
                self._save(call, saved.columns, "output", slot, label, tensor, self._cause(saved, lineages[slot]))
                for slot, (label, tensor) in enumerate(outputs)
            ]
            for tensor, outside in saved.inputs:
                if not self.flow.lineage(tensor).computed:
                    self.flow.mark(tensor, outside)
            for (_, tensor), name in zip(outputs, names, strict=True):
                self.flow.mark(tensor, Provenance(frozenset([name])))
        del self._saved[call]
        if len(self.open) > 1:
            self._saved[self.open[-2]].inner_outputs += names
        feeding = [self._producers[name] for name in saved.input_names]
        op_type, attributes = call.op_type, simple_attributes(call.settings)
        self._draft.ops.append(Op(call.name, op_type, feeding, [], attributes, [Output()] * len(names)))

    @staticmethod
    def _cause(saved: _OpenCall, lineage: Provenance) -> Provenance | None:
        """None for a module that calls no other and reads only its inputs: the ops inside are the module itself."""
        is_plain = saved.input_names and not saved.inner_outputs and lineage.sources <= set(saved.input_names)
        return None if is_plain else lineage

    def _save(
        self,
        call: ModelCall,
        columns: dict[str, str],
        io: str,
        slot: int,
        label: str,
        tensor: Any,
        lineage: Provenance | None,
    ) -> str:
        array, fields = array_of(tensor)
        if lineage:
            edges = Edges.BRIDGED if lineage.computed and lineage.sources else Edges.GRAPH
            fields |= {"upstream": sorted(lineage.sources), "edges": edges}
        fields |= {"run": call.run, "moment": self._moment, "label": label, **columns}
        # Slots shift when one run has a further result or argument, such as a loss or a mask. Keys do not.
        fields["alias"] = label and f"{call.op}:{io}:{label}"
        version, file = self._files.get(tensor, (None, ""))
        file = self._draft.save(array, call.op, io, slot, file * (version == version_of(tensor)), **fields)
        if self._shares_files:
            self._files[tensor] = version_of(tensor), file
        return tensor_name(call.op, io, slot, call.run)

    def _producer(self, stand_in: str, lineage: Provenance) -> str:
        """A graph has one producer for each input, so one op stands in for whatever was not recorded."""
        feeding = list(dict.fromkeys(self._producers.get(name, name) for name in sorted(lineage.sources)))
        if len(feeding) == 1 and not lineage.computed:
            return feeding[0]
        op_type = "Functional" if feeding else "Const" if len(self.open) > 1 else "Data"
        self._draft.ops.append(Op(stand_in, op_type, feeding, [], {}, [Output()]))
        return tensor_name(stand_in, "output", 0)


def _calling_line() -> str:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_NOT_USERS_CODE):
        if frame.f_code is run_recorded.__code__:
            return ""
        frame = frame.f_back
    code = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip() if frame else ""
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}: {code}" if frame and code else ""


def array_of(tensor: torch.Tensor) -> tuple[np.ndarray | None, dict[str, Any]]:
    """Its values, which may share its memory, and the fields of its index entry."""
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
