"""Keep a recorded run from changing the user's model and inputs."""

import copy
import pickle
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch.nn.parameter import is_lazy
from torch.utils._pytree import tree_map

from msacc_nb.recorders.torch_flow import OBJECT_DEPTH, is_holder, tensors_in


def copied_arguments(inputs: Any, model: torch.nn.Module) -> tuple[Any, Any]:
    """Positional and keyword arguments. They are copies, since the model may write into a tensor or grow a cache."""
    is_positional = isinstance(inputs, tuple | list) and not hasattr(inputs, "_fields")
    call = ((), dict(inputs)) if isinstance(inputs, Mapping) else (tuple(inputs) if is_positional else (inputs,), {})
    # deepcopy refuses a tensor that has a history, so it is handed the clones.
    clones: dict[int, Any] = {id(tensor): tensor.clone() for _, tensor in tensors_in(call, objects=OBJECT_DEPTH)}
    clones |= {id(part): part for part in model.modules()}

    def copied(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return torch.from_numpy(value.copy())
        if not (isinstance(value, torch.Tensor) or is_holder(value)):
            return value
        try:
            return copy.deepcopy(value, clones)
        except TypeError, RuntimeError, pickle.PicklingError:  # it holds a lock or an open file
            return value

    return tree_map(copied, call)


@contextmanager
def state_kept(model: torch.nn.Module) -> Iterator[None]:
    """A BatchNorm would learn from the recorded batch, and a module that caches would remember it."""
    with ExitStack() as stack:
        for part in model.modules():
            # A lazy module's first run builds it, and that cannot be undone.
            if not any(map(is_lazy, (*part.parameters(recurse=False), *part.buffers(recurse=False)))):
                _keep(part, stack)
        yield


def _keep(part: torch.nn.Module, stack: ExitStack) -> None:
    """Attributes go back together with buffers: a cached table must keep the length that its module has noted."""
    for container in (vars(part), *vars(part).values()):
        if isinstance(container, dict | list | set) and type(container).__module__ in ("builtins", "collections"):
            stack.callback(_refill, container, container.copy())
    for buffer in part.buffers(recurse=False):
        stack.callback(_put_back, buffer, buffer.clone())


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(contents)


def _put_back(buffer: torch.Tensor, values: torch.Tensor) -> None:
    if buffer.shape != values.shape:  # an observer grows its own
        buffer.data = values
    elif _can_change(buffer) and not torch.equal(buffer, values):
        buffer.data.copy_(values)


def _can_change(buffer: torch.Tensor) -> bool:
    return buffer.layout == torch.strided and not (buffer.is_inference() or buffer.is_meta or 0 in buffer.stride())
