"""Hooks that stop a PyTorch model at each dumped tensor, and put other values in its place."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from msacc_nb.core import dtype_name
from msacc_nb.diagnosis import thresholds
from msacc_nb.recorders.torch_calls import CallListener, Labelled, ModelCall, NameOfCall, StandIns
from msacc_nb.recorders.torch_flow import storage_of, version_of
from msacc_nb.recorders.torch_hooks import array_of
from msacc_nb.replaying.arithmetic import Arithmetic, Operands
from msacc_nb.replaying.reference import Course, Moment, Site, Visit, Work
from msacc_nb.replaying.torch_arithmetic import PRODUCTS, WHOLE_LAYERS, Computer
from msacc_nb.tables import tensor_name

_GATHERS = ("sort", "argsort", "nonzero", "topk")
_DRAWS = ("rand", "randn", "randint", "randperm", "bernoulli", "multinomial", "normal", "uniform")


class _Choice(NamedTuple):
    """A top-k, and the calls that were open around it."""

    around: list[ModelCall]
    close_calls: np.ndarray


class Forcer(CallListener):
    """For one moment's calls of the model."""

    def __init__(
        self,
        model: torch.nn.Module,
        course: Course,
        visit: Visit,
        computer: Computer | None,
        arithmetic: Arithmetic | None,
        moment: Moment,
    ) -> None:
        super().__init__()
        self._model, self._course, self._moment, self._visit = model, course, moment, visit
        self._computer, self._arithmetic = computer, arithmetic
        self._mode = _Mode(self)
        self._work = Work(0)
        self._gathering: ModelCall | None = None
        self._choice: _Choice | None = None
        self._held = WeakIdKeyDictionary()  # by tensor: the row whose values it has, and its version then
        self._settled = WeakIdKeyDictionary()  # by storage: the version at which it held a dumped tensor
        self._made = WeakIdKeyDictionary()  # the storages of this pass. Any other is the model's, or the user's

    @contextmanager
    def forcing(self, functions: NameOfCall | None) -> Iterator[None]:
        with self._mode, self.listening(self._model, functions):
            yield

    def entered(self, call: ModelCall, inputs: Labelled) -> StandIns:
        return self._stop(call, "input", inputs)

    def left(self, call: ModelCall, outputs: Labelled) -> StandIns:
        if self._gathering is call:
            self._gathering = None
        stand_ins = self._stop(call, "output", outputs)
        if self._choice and call in self._choice.around and self._output_rows(call):
            self._choice = None
        return stand_ins

    def _output_rows(self, call: ModelCall) -> list[int]:
        return self._course.rows_at(self._moment, tensor_name(call.op, "output", 0, call.run))

    def _stop(self, call: ModelCall, io: str, tensors: Labelled) -> StandIns:
        stand_ins: StandIns = {}
        work, has_stopped = self._work | (Work.GATHERING if self._gathering else Work(0)), False
        with self._mode.paused():
            for slot, (_, tensor) in enumerate(tensors):
                spot = self._moment, tensor_name(call.op, io, slot, call.run)
                if not self._course.is_watched(*spot):
                    continue
                rows = self._course.rows_at(*spot)
                row, version = self._held.get(tensor, (None, None))
                held = row if version == version_of(tensor) else None
                has_stopped |= held is None and bool(rows)
                close_calls = self._choice.close_calls if self._choice else None
                site = Site(
                    rows, partial(_values, tensor), dtype_name(str(tensor.dtype)), work, held, close_calls, spot
                )
                if (versions := self._visit(site)) and (values := versions.get(rows[0])) is not None:
                    given = self._put(tensor, values)
                    self._held[given] = rows[0], version_of(given)
                    stand_ins |= {} if given is tensor else {id(tensor): given}
        self._work = Work(0) if has_stopped else self._work
        return stand_ins

    def _put(self, tensor: torch.Tensor, values: np.ndarray) -> torch.Tensor:
        """In place, so that every other name for the tensor sees it: unless those must keep what they have."""
        if tensor.is_quantized or tensor.layout != torch.strided:
            return tensor
        new, storage = torch.from_numpy(values).to(tensor.device, tensor.dtype), storage_of(tensor)
        is_taken = storage not in self._made or self._settled.get(storage) == version_of(tensor)
        if is_taken or 0 in tensor.stride() or tensor.is_inference():
            tensor = tensor if torch.equal(new, tensor) else new
        else:
            tensor.copy_(new)
        self._made[storage_of(new)] = True
        self._settled[storage_of(tensor)] = version_of(tensor)
        return tensor

    def compute(self, function: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(function, "__name__", "")
        if self._computer:
            operands = self._operands() if name in PRODUCTS else Operands()
            result = self._computer.call(function, name, args, kwargs, operands)
        else:
            result = function(*args, **kwargs)
        if made := [
            one for one in (result if isinstance(result, tuple) else [result]) if isinstance(one, torch.Tensor)
        ]:
            given = [one for one in (*args, *kwargs.values()) if isinstance(one, torch.Tensor)]
            for storage in map(storage_of, made):
                if not any(storage is storage_of(one) for one in given):
                    self._made[storage] = True
            self._note(name, args, kwargs, made[0])
        return result

    def _note(self, name: str, args: Any, kwargs: Any, result: torch.Tensor) -> None:
        if name != "__get__" and any(isinstance(one, torch.nn.Parameter) for one in (*args, *kwargs.values())):
            self._work |= Work.PRODUCT if name in PRODUCTS or name in WHOLE_LAYERS else Work.WEIGHTS
        if name in _GATHERS or (name == "where" and len(args) == 1):
            self._gathering = self._gathering or (self.open[-1] if self.open else None)
            if name == "topk":
                self._choice = _Choice([*self.open], _close_calls(self._course.epsilon, *args, **kwargs))
        elif name == "cos":
            self._work |= Work.ANGLES
        elif name.removesuffix("_").removesuffix("_like") in _DRAWS or _drops(name, args, kwargs):
            # One number only decides whether a layer is dropped, and some models draw it in evaluation too.
            self._work |= Work.RANDOM if result.ndim else Work(0)

    def _operands(self) -> Operands:
        """Those of the innermost call that the dump holds."""
        if not self._arithmetic:
            return Operands()
        rows = next(filter(None, map(self._output_rows, reversed(self.open))), None)
        return self._arithmetic.operands[rows[0]] if rows else self._arithmetic.usual


class _Mode(TorchFunctionMode):
    def __init__(self, forcer: Forcer) -> None:
        super().__init__()
        self._compute, self._is_paused = forcer.compute, False

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return function(*args, **kwargs or {}) if self._is_paused else self._compute(function, args, kwargs or {})


def _values(tensor: torch.Tensor) -> np.ndarray | None:
    return array_of(tensor.float() if tensor.dtype == torch.float16 else tensor)[0]


def _drops(name: str, args: Any, kwargs: Any) -> bool:
    if name == "scaled_dot_product_attention":
        return bool(kwargs.get("dropout_p", args[4] if len(args) > 4 else 0))
    return "dropout" in name and bool(kwargs.get("training") and kwargs.get("p"))


def _close_calls(
    epsilon: float, input: Any, k: int, dim: int = -1, largest: bool = True, *_: Any, **__: Any
) -> np.ndarray:
    """For each token, whether the last score chosen is within rounding's reach of the first that is not."""
    scores = input.float().movedim(dim, -1) * (1 if largest else -1)
    if not 0 < k < scores.shape[-1]:
        return np.zeros(0, bool)
    last, first_out = scores.topk(k + 1).values[..., -2:].unbind(-1)
    size = last if scores.min() >= 0 else torch.maximum(last.abs(), scores.nan_to_num(neginf=0).std(-1))
    return (last - first_out <= thresholds.CLOSE_CALL * epsilon * size).flatten().numpy(force=True)
