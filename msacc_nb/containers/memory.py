"""Arrays that the user handed over, kept under made-up paths so that their rows load like any other."""

from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

import numpy as np

from msacc_nb.core.dtypes import DTYPES, dtype_name
from msacc_nb.core.form import Form
from msacc_nb.errors import DumpError

PREFIX = "memory:"

_bytes: dict[str, np.ndarray] = {}
_paths: dict[tuple[int, int], str] = {}


def is_in_memory(path: str) -> bool:
    return path.startswith(PREFIX)


def remember(value: object) -> tuple[str, Form]:
    """Keep an array for the life of the process, by reference if it is contiguous."""
    data, form = _flattened(value)
    path = _paths.setdefault((data.__array_interface__["data"][0], data.size), f"{PREFIX}{uuid4().hex}")
    _bytes[path] = data
    return path, form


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
            "This tensor came from a dict of arrays in a Python process that has ended, so its values are gone. "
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
