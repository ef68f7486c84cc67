"""How data travels to the browser, in a message or in the report. web/loader.js undoes it."""

import gzip
import struct
from typing import Any

import numpy as np
import orjson

_ALIGNMENT = 8


def pack(content: Any, level: int = 1) -> bytes:
    """Gzip of: the length of some JSON, that JSON, and the bytes of each NumPy array that it stands in for."""
    buffers: list[bytes] = []
    size = 0

    def stand_in(value: Any) -> Any:
        nonlocal size
        if not isinstance(value, np.ndarray):
            return value.item()
        array = value.astype(np.float64) if value.dtype.kind in "iu" and value.itemsize == 8 else value
        buffers.append(_padded(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes(), b"\0"))
        start, size = size, size + len(buffers[-1])
        return {"$array": array.dtype.name, "shape": array.shape, "start": start}

    header = _padded(orjson.dumps(content, default=stand_in), b" ")
    return gzip.compress(b"".join([struct.pack("<Q", len(header)), header, *buffers]), level, mtime=0)


def _padded(data: bytes, filler: bytes) -> bytes:
    return data + filler * (-len(data) % _ALIGNMENT)
