"""How data travels to the browser, in a message or in the report. web/loader.js undoes it."""

import gzip
import struct
from typing import Any

import numpy as np
import orjson


def pack(content: Any, level: int = 1) -> bytes:
    """Gzip of: the length of some JSON, that JSON, and the bytes of each NumPy array that it stands in for.

    An array has the lowest byte of every element first, then the next, and so on, which compresses far better.
    """
    buffers: list[bytes] = []
    size = 0

    def stand_in(value: Any) -> Any:
        nonlocal size
        if not isinstance(value, np.ndarray):
            return value.item()
        array = value.astype(np.float64) if value.dtype.kind in "iu" and value.itemsize == 8 else value
        flat = array.astype(array.dtype.newbyteorder("<"), copy=False).ravel()
        buffers.append(flat.view(np.uint8).reshape(-1, flat.itemsize).T.tobytes())
        start, size = size, size + len(buffers[-1])
        return {"$array": array.dtype.name, "shape": array.shape, "start": start}

    header = orjson.dumps(content, default=stand_in)
    return gzip.compress(b"".join([struct.pack("<Q", len(header)), header, *buffers]), level, mtime=0)
