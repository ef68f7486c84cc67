"""Arrays that the user handed over, kept under made-up paths so that their rows load like any other."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

import numpy as np

from msacc_nb.core import DTYPES, Form, dtype_name
from msacc_nb.errors import DumpError

PREFIX = "memory:"
MAX_COPIED_BYTES = 64 << 20


class _Path(str):
    """It owns its array, which so lasts just as long as some table or row has this cell."""

    data: np.ndarray | None
    others: Sequence[str] = ()

    def __deepcopy__(self, _: object) -> _Path:
        return self

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


_live: WeakValueDictionary[str, _Path] = WeakValueDictionary()
_by_contents: WeakValueDictionary[tuple[int, int], _Path] = WeakValueDictionary()  # one golden, many tables


def is_in_memory(path: str) -> bool:
    return path.startswith(PREFIX)


def remember(value: object) -> tuple[str, Form]:
    """It is copied, since the caller may reuse its buffer, unless it is huge."""
    data, form = _flattened(value)
    if data.size > MAX_COPIED_BYTES:
        return _path_of(data), form
    key = (zlib.crc32(data.data), data.size)
    path = _by_contents.get(key)
    if path is None or path.data is None or not np.array_equal(path.data, data):
        path = _by_contents[key] = _path_of(data.copy())
    return path, form


def borrow(value: object) -> tuple[str, Form]:
    data, form = _flattened(value)
    return _path_of(data), form


def owning(paths: Sequence[str]) -> str:
    """A path for the first of these arrays, which keeps them all alive."""
    path = _path_of(recall(paths[0]))
    path.others = owners(paths) or ()
    return path


def _path_of(data: np.ndarray) -> _Path:
    path = _Path(f"{PREFIX}{uuid4().hex}")
    path.data, _live[str(path)] = data, path
    return path


def owners(paths: Iterable[Any]) -> list[Any] | None:
    """These cells, each in the form that keeps its array alive. None if no array is among them."""
    cells = list(paths) if _live else []
    found = [_live.get(cell) if isinstance(cell, str) and is_in_memory(cell) else None for cell in cells]
    return [owner or cell for owner, cell in zip(found, cells, strict=True)] if any(found) else None


def forget_arrays() -> None:
    """Free the arrays from dicts now, though tables still have their rows. Those rows then no longer load."""
    for path in list(_live.values()):
        path.data = None


def _flattened(value: object) -> tuple[np.ndarray, Form]:
    """Raise ValueError if it is not numeric."""
    array = as_array(value)
    name = dtype_name(array.dtype)
    if name not in DTYPES:
        raise ValueError(f"its dtype is {array.dtype}, and only numbers can be compared")
    # ml_dtypes gives a whole byte to each element of a packed type.
    stored = "float32" if DTYPES[name].bits < 8 else ""
    form = Form(name, array.shape, stored_dtype=stored, big_endian=array.dtype.byteorder == ">")
    return np.ascontiguousarray(array, stored or None).reshape(-1).view(np.uint8), form


def as_array(value: object) -> np.ndarray:
    if type(value).__module__.startswith("torch") and hasattr(value, "detach"):
        tensor = value.detach().cpu().resolve_conj()
        name = dtype_name(str(tensor.dtype))
        if name.startswith(("bfloat", "float8")):  # torch does not hand these to numpy
            return tensor.float().numpy().astype(DTYPES[name].numpy)
        return tensor.numpy()
    return np.asarray(value)


def recall(path: str) -> np.ndarray:
    """The bytes of a remembered array."""
    owner = _live.get(path)
    if owner is None or owner.data is None:
        raise DumpError(
            "This tensor came from a dict of arrays, which lasts only as long as its table in the Python process that "
            "read it. Run compare() on the arrays again, or save them as .npy files and compare those."
        )
    return owner.data
