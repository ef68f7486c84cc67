"""A PyTorch module as the reference."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from inspect import signature
from itertools import chain, groupby, starmap
from typing import Any

import pandas as pd
import torch
from torch.utils._pytree import tree_map_only

from msacc_nb.errors import DumpError
from msacc_nb.recorders.output import Draft
from msacc_nb.recorders.torch_calls import undisturbed, unwrapped
from msacc_nb.recorders.torch_flow import tensors_in
from msacc_nb.recorders.torch_hooks import recorded
from msacc_nb.recorders.torch_state import copied_arguments
from msacc_nb.replaying.arithmetic import Arithmetic, rounded
from msacc_nb.replaying.reference import Course, Moment, Reference, Result, Visit
from msacc_nb.replaying.torch_arithmetic import Computer
from msacc_nb.replaying.torch_forcing import Forcer
from msacc_nb.replaying.torch_functions import dumped_functions
from msacc_nb.replaying.torch_inputs import CACHES, continues, dumped_calls

Around = Callable[[Moment], AbstractContextManager[Any]]


class TorchReference(Reference):
    def __init__(self, model: Any, inputs: dict[Moment, Any], dumps: dict[Moment, pd.DataFrame]) -> None:
        self._model, self.moments = unwrapped(model), list(inputs)
        self._calls = {
            moment: dumped_calls(self._model, dumps[moment]) if given is None else [given]
            for moment, given in inputs.items()
        }
        self._is_from_dump = any(given is None for given in inputs.values())
        self._functions = dumped_functions(pd.concat(dumps.values()))
        self.frequencies = "float32" if any(starmap(_is_frequencies, self._model.named_buffers())) else None
        self._cache_name = next((name for name in CACHES if name in signature(self._model.forward).parameters), "")
        first = next(chain(self._model.parameters(), self._model.buffers()), torch.empty(0))
        weight = next((one for one in self._model.parameters() if one.is_floating_point()), torch.empty(0))
        self._device, self._dtype = first.device, weight.dtype
        self._is_wide = all(one.itemsize >= 4 for one in self._model.parameters() if one.is_floating_point())

    def record(self, drafts: dict[Moment, Draft]) -> None:
        with _explained("the inputs that the dump holds", ", or pass inputs=") if self._is_from_dump else nullcontext():
            self._drive(lambda moment: recorded(self._model, drafts[moment], self._functions, shares_files=True), None)

    def run(self, course: Course, visit: Visit, arithmetic: Arithmetic | None = None) -> list[Result]:
        def attempt(computer: Computer | None) -> list[Result]:
            forcer = partial(Forcer, self._model, course, visit, computer, arithmetic)
            return self._drive(lambda moment: forcer(moment).forcing(self._functions), computer)

        if not arithmetic:
            with _explained("the dump's values"):
                return attempt(None if self._is_wide else Computer("float32", is_narrow=False))
        try:
            return attempt(Computer(arithmetic.dtype, is_narrow=True))
        except RuntimeError, TypeError:  # this device lacks a kernel for the type, or the model mixes in its own
            return attempt(Computer(arithmetic.dtype, is_narrow=True, is_emulated=True))

    def _drive(self, around: Around, computer: Computer | None) -> list[Result]:
        model, results = self._model, []
        for _, moments in groupby(sorted(self.moments, key=lambda moment: moment[1] or 0), lambda moment: moment[1]):
            with undisturbed(model):  # a rank's steps share the model's state
                self._cast_buffers(computer)
                cache = None
                for moment in moments:
                    if moment[0] and cache is None and self._continues(self._calls[moment][0]):
                        raise DumpError(
                            f"Step {moment[0]} goes on from an attention cache. Replay the steps before it too."
                        )
                    calls = [self._prepared(inputs, computer) for inputs in self._calls[moment]]
                    with around(moment):
                        for call in calls:
                            result = call(cache)
                            cache = _cache_in(result)
                            results += [result if isinstance(result, torch.Tensor) else dict(tensors_in(result))]
        return [found for result in results for found in _main_output(result)]

    def _continues(self, inputs: Any) -> bool:
        return isinstance(inputs, Mapping) and bool(self._cache_name) and continues((), inputs)

    def _cast_buffers(self, computer: Computer | None) -> None:
        for part in self._model.modules():
            for name, buffer in part._buffers.items():
                if _is_frequencies(name, buffer):
                    part._buffers[name] = rounded(buffer, self.frequencies or "", torch)
                elif computer and buffer is not None:
                    part._buffers[name] = computer.cast(buffer)

    def _prepared(self, inputs: Any, computer: Computer | None) -> Callable[[Any], Any]:
        """A function of the last call's attention cache."""
        if callable(inputs):
            return lambda _: inputs(self._model)
        args, kwargs = tree_map_only(
            torch.Tensor, lambda one: self._placed(one, computer), copied_arguments(inputs, self._model)
        )
        goes_on = continues(args, kwargs)
        name = self._cache_name or CACHES[-1]
        return lambda cache: self._model(*args, **kwargs | ({name: cache} if goes_on and cache is not None else {}))

    def _placed(self, tensor: torch.Tensor, computer: Computer | None) -> torch.Tensor:
        """The inputs of a 16-bit run on a device serve the reference too."""
        is_other_type = tensor.is_floating_point() and (self._is_from_dump or tensor.itemsize < 4)
        tensor = tensor.to(self._device, self._dtype if is_other_type else tensor.dtype)
        return computer.cast(tensor) if computer else tensor


@contextmanager
def _explained(given: str, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except DumpError:
        raise
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise DumpError(f"The model fails on {given}: {error}\nCheck that it is the dumped model{remedy}.") from error


def _is_frequencies(name: str, buffer: Any) -> bool:
    return (
        buffer is not None and "freq" in name.rpartition(".")[2] and buffer.dtype == torch.float32 and buffer.ndim == 1
    )


def _cache_in(result: Any) -> Any:
    return next((result[name] for name in CACHES if name in result), None) if isinstance(result, dict) else None


def _main_output(result: Any) -> Iterator[Result]:
    """The first that is more than a loss."""
    floats = [(label, tensor) for label, tensor in tensors_in(result) if tensor.is_floating_point()]
    for label, tensor in sorted(floats, key=lambda item: item[1].numel() <= 1)[:1]:
        yield Result(label, tensor.float().numpy(force=True))
