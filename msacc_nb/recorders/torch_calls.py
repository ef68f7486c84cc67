"""The calls of a model's modules, and the tensors that enter and leave each, under the names that a dump gives them."""

import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from msacc_nb.recorders.torch_flow import OBJECT_DEPTH, is_holder, tensors_in
from msacc_nb.recorders.torch_state import state_kept
from msacc_nb.tables import ROOT

Labelled = list[tuple[str, torch.Tensor]]
"""A call's inputs or outputs, slot by slot."""
StandIns = dict[int, torch.Tensor]
"""Tensors that the model is to go on with, by the id of the one that each replaces."""
NameOfCall = Callable[[Any, int], str]
"""For a torch function and how often it has been called before: the name of this call, or "" to pass it over."""

_PARALLEL = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


def unwrapped(module: Any) -> torch.nn.Module:
    """Without the wrappers that compile or spread a model, whose names would not pair with a plain run's."""
    while isinstance(module, _PARALLEL) or hasattr(module, "_orig_mod"):
        module = module.module if isinstance(module, _PARALLEL) else module._orig_mod
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise TypeError(f"The model must be a torch.nn.Module that is not scripted, not {type(module).__name__}.")
    return module


@contextmanager
def undisturbed(model: torch.nn.Module) -> Iterator[None]:
    """Whatever runs inside leaves the model as it was."""
    devices = [one for one in {weight.device for weight in model.parameters()} if one.type not in ("cpu", "meta")]
    same_numbers = torch.random.fork_rng(devices, device_type=devices[0].type) if devices else torch.random.fork_rng([])
    # Inference mode keeps no count of writes in place.
    with torch.inference_mode(False), torch.no_grad(), same_numbers, state_kept(model), _eagerly():
        yield


def _eagerly() -> AbstractContextManager[Any]:
    """Hooks cannot run inside a compiled part. The compiler is slow to import, so it is asked only if it is in use."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


@dataclass(eq=False)
class ModelCall:
    """One run of one module or function."""

    module: Any
    op: str
    run: int
    lent: tuple[int, ...]
    """An attention cache that each layer is given and hands on is a result only of the whole model."""

    @property
    def name(self) -> str:
        return f"{self.op}#{self.run}" if self.run else self.op

    @property
    def op_type(self) -> str:
        return type(self.module).__name__ if isinstance(self.module, torch.nn.Module) else self.module.__name__

    @property
    def settings(self) -> dict[str, Any]:
        return vars(self.module) if isinstance(self.module, torch.nn.Module) else {}


class CallListener:
    """`open` holds the calls that have begun and not ended, outermost first. It includes the one being heard of."""

    def __init__(self) -> None:
        self.open: list[ModelCall] = []
        self._runs: Counter[str] = Counter()

    def entered(self, call: ModelCall, inputs: Labelled) -> StandIns | None:
        raise NotImplementedError

    def left(self, call: ModelCall, outputs: Labelled) -> StandIns | None:
        raise NotImplementedError

    @contextmanager
    def listening(self, model: torch.nn.Module, functions: NameOfCall | None = None) -> Iterator[None]:
        """Enter it after any mode that should not see the listener's own calls."""
        with ExitStack() as stack:
            for name, part in model.named_modules():
                if not isinstance(part, torch.jit.ScriptModule) and not hasattr(part, "_orig_mod"):
                    enter = partial(self._enter, name.replace("._orig_mod", "") or ROOT)
                    stack.enter_context(part.register_forward_pre_hook(enter, with_kwargs=True))
                    stack.enter_context(part.register_forward_hook(self._leave))
            if functions:
                stack.enter_context(_FunctionCalls(self, functions))
            yield

    def hear(self, op: str, function: Any, args: Any, kwargs: Any) -> Any:
        """Call a function, whose arguments go by their position or keyword. Weights are left out."""
        self.open.append(call := ModelCall(function, op, 0, ()))
        given = tensors_in({**dict(enumerate(args)), **kwargs})
        stand_ins = self.entered(call, [one for one in given if not isinstance(one[1], torch.nn.Parameter)])
        args, kwargs = _replaced((args, kwargs), stand_ins) or (args, kwargs)
        result = function(*args, **kwargs)
        stand_ins = self.left(call, list(tensors_in(result)))
        self.open.pop()
        return _replaced(result, stand_ins) if stand_ins else result

    def _enter(self, op: str, module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
        self.open.append(ModelCall(module, op, self._runs[op], _objects_among((args, kwargs)) if self.open else ()))
        self._runs[op] += 1
        stand_ins = self.entered(self.open[-1], list(tensors_in(_by_parameter(module, args, kwargs))))
        return _replaced((args, kwargs), stand_ins)

    def _leave(self, module: torch.nn.Module, args: Any, result: Any) -> Any:
        while self.open[-1].module is not module:  # an inner call raised, and the model caught it
            self.open.pop()
        call = self.open[-1]
        stand_ins = self.left(call, list(tensors_in(result, closed=call.lent, objects=OBJECT_DEPTH)))
        self.open.pop()
        return _replaced(result, stand_ins)


class _FunctionCalls(TorchFunctionMode):
    def __init__(self, listener: CallListener, name_of: NameOfCall) -> None:
        super().__init__()
        self._listener, self._name_of = listener, name_of
        self._counts: Counter[Any] = Counter()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (self._listener.open and (op := self._name_of(function, self._counts[function]))):
            return function(*args, **kwargs or {})
        self._counts[function] += 1
        return self._listener.hear(op, function, args, kwargs or {})


def _replaced(value: Any, stand_ins: StandIns | None) -> Any:
    """None tells torch to keep what it has."""
    return tree_map(lambda leaf: stand_ins.get(id(leaf), leaf), value) if stand_ins else None


def _by_parameter(module: torch.nn.Module, args: Any, kwargs: Any) -> dict[Any, Any]:
    """In the order of `forward`'s parameters, so that slots do not depend on how the call was written."""
    try:
        return dict(inspect.signature(module.forward).bind_partial(*args, **kwargs).arguments)
    except TypeError, ValueError:  # the call is about to fail with a better message, or forward is built in
        return {**dict(enumerate(args)), **kwargs}


def _objects_among(arguments: Any) -> tuple[int, ...]:
    """The ids of those that show no tensor unless they are opened."""
    return tuple(id(value) for value in tree_leaves(arguments) if is_holder(value) and not any(tensors_in(value)))
