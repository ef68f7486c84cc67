"""Arrays that the user handed over, kept under made-up paths so that their rows load like any other."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

import numpy as np

from msacc_nb.core.dtypes import DTYPES, dtype_name
from msacc_nb.core.form import Form
from msacc_nb.errors import DumpError

PREFIX = "memory:"
MAX_COPIED_BYTES = 64 << 20

_bytes: dict[str, np.ndarray] = {}
_paths: dict[tuple[int, int], str] = {}  # so that comparing against one golden again and again keeps it once


def is_in_memory(path: str) -> bool:
    return path.startswith(PREFIX)


def remember(value: object) -> tuple[str, Form]:
    """Keep an array until `forget_arrays`. It is copied, since the caller may reuse its buffer, unless it is huge."""
    data, form = _flattened(value)
    is_huge = data.size > MAX_COPIED_BYTES
    key = (data.__array_interface__["data"][0] if is_huge else zlib.crc32(data.data), data.size)
    path = _paths.get(key)
    if path is None or not (is_huge or np.array_equal(_bytes[path], data)):
        path = _paths[key] = f"{PREFIX}{uuid4().hex}"
        _bytes[path] = data if is_huge else data.copy()
    return path, form


def forget_arrays() -> None:
    """Free the arrays kept from dicts given to `compare` or `read_dump`. Their rows then no longer load."""
    _bytes.clear()
    _paths.clear()


def _flattened(value: object) -> tuple[np.ndarray, Form]:
    """Raise ValueError if it is not numeric."""
    array = _as_array(value)
    name = dtype_name(array.dtype)
    if name not in DTYPES:
        raise ValueError(f"its dtype is {array.dtype}, and only numbers can be compared")
    # ml_dtypes gives a whole byte to each element of a packed type.
    stored = "float32" if DTYPES[name].bits < 8 else ""
    form = Form(name, array.shape, stored_dtype=stored, big_endian=array.dtype.byteorder == ">")
    return np.ascontiguousarray(array, stored or None).reshape(-1).view(np.uint8), form


def _as_array(value: object) -> np.ndarray:
    if type(value).__module__.startswith("torch") and hasattr(value, "detach"):
        tensor = value.detach().cpu().resolve_conj()
        name = dtype_name(str(tensor.dtype))
        if name.startswith(("bfloat", "float8")):  # torch does not hand these to numpy
            return tensor.float().numpy().astype(DTYPES[name].numpy)
        return tensor.numpy()
    return np.asarray(value)


def recall(path: str) -> np.ndarray:
    """The bytes of a remembered array."""
    if path not in _bytes:
        raise DumpError(
            "This tensor came from a dict of arrays, which lasts only as long as the Python process that read it. "
            "Run compare() on the arrays again, or save them as .npy files and compare those."
        )
    return _bytes[path]


@contextmanager
def borrowing(*values: object) -> Iterator[list[tuple[str, Form]]]:
    """Keep arrays only while the block runs."""
    paths = [f"{PREFIX}{uuid4().hex}" for _ in values]
    try:
        forms = []
        for path, value in zip(paths, values, strict=True):
            _bytes[path], form = _flattened(value)
            forms.append(form)
        yield list(zip(paths, forms, strict=True))
    finally:
        for path in paths:
            _bytes.pop(path, None)
