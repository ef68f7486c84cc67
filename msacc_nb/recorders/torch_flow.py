"""Follow values through the functional ops between modules, to learn which recorded tensors each came from."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

OBJECT_DEPTH = 3  # an encoder-decoder's cache holds two caches, which hold layers


class Provenance(NamedTuple):
    sources: frozenset[str] = frozenset()
    """Recorded tensors. Empty for a constant."""
    computed: bool = False
    """Ops that were not recorded lie between them and this value."""


def tensors_in(
    value: Any, label: str = "", closed: tuple[int, ...] = (), *, objects: int = 0
) -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors in nested tuples, lists, dicts and dataclasses, each with the keys that lead to it.

    Other objects' public attributes are searched `objects` deep. `closed` has the ids of containers to pass over.
    """
    if isinstance(value, torch.Tensor) and not is_lazy(value):
        yield label, value
        return
    if id(value) in closed:
        return
    items: Any = ()
    if isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, tuple | list):
        items = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    elif objects and is_holder(value):
        objects -= 1
        items = ((name, item) for name, item in vars(value).items() if not name.startswith("_"))
    for key, item in items:
        path = f"{label}.{key}" if label else str(key)
        yield from tensors_in(item, path, (*closed, id(value)), objects=objects)  # it may hold itself


def is_holder(value: Any) -> bool:
    """An object that may carry tensors, as a distribution or an attention cache does. Code and modules are not."""
    return hasattr(value, "__dict__") and not (callable(value) or isinstance(value, ModuleType | torch.Tensor))


class Flow(TorchFunctionMode):
    """Holds no tensor alive. `guess` gives the sources of one made where torch cannot see, as through numpy."""

    def __init__(self, guess: Callable[[], frozenset[str]]) -> None:
        super().__init__()
        self.paused = False
        self._guess = guess
        # Views share a storage, so a write through one reaches the others. A mark counts the writes it includes.
        self._marks = WeakIdKeyDictionary()
        self._writes = WeakIdKeyDictionary()

    def mark(self, tensor: torch.Tensor, lineage: Provenance) -> None:
        self._marks[tensor] = lineage, len(self._writes.get(storage_of(tensor), ()))

    def lineage(self, tensor: torch.Tensor) -> Provenance:
        if tensor not in self._marks:
            return Provenance() if isinstance(tensor, torch.nn.Parameter) else Provenance(self._guess(), True)
        lineage, included = self._marks[tensor]
        later = self._writes.get(storage_of(tensor), ())[included:]
        return Provenance(lineage.sources.union(*later), True) if later else lineage

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.paused:
            return function(*args, **kwargs)
        given = [tensor for _, tensor in tensors_in((args, kwargs))]
        versions = list(map(version_of, given))
        result = function(*args, **kwargs)
        written = [tensor for tensor, version in zip(given, versions, strict=True) if version_of(tensor) != version]
        made = [tensor for _, tensor in tensors_in(result) if not any(tensor is other for other in given)]
        if written or made:
            read = _values_read(getattr(function, "__name__", ""), given)
            sources = frozenset().union(*(self.lineage(tensor).sources for tensor in read))
            for tensor in written:
                self._writes.setdefault(storage_of(tensor), []).append(sources)
            for tensor in made:
                self.mark(tensor, Provenance(sources, True))
        return result


def _values_read(function: str, given: list[torch.Tensor]) -> list[torch.Tensor]:
    """Some functions take only a shape or a dtype from an argument."""
    if function in ("to", "type_as", "view_as", "reshape_as", "expand_as"):
        return given[:1]
    return given[1:] if function.endswith("_like") or function.startswith("new_") else given


def version_of(tensor: torch.Tensor) -> int:
    """Rises with each write in place."""
    return 0 if tensor.is_inference() else tensor._version


def storage_of(tensor: torch.Tensor) -> Any:
    try:
        return tensor.untyped_storage()
    except RuntimeError:  # a sparse tensor has none, nor has one inside vmap
        return tensor
