"""Pack overflow records by hand, at the offsets that Huawei documents."""

import struct

import numpy as np

from tests.support.ge import START, write_dump

NONE = 65535
_OLD = {"dha": (0, 512), "l2": (128, 768), "core": (256, 1040)}


def old_record(task=7, stream=1, **status):
    """`status` gives each unit's: core, dha or l2."""
    payload = bytearray(2048)
    for unit, value in status.items():
        info, at = _OLD[unit]
        struct.pack_into("<6Q", payload, info, 3, stream, task, 0, 0xABC0, 0xDEF0)
        struct.pack_into("<Q", payload, at, value)
    struct.pack_into("<2Q", payload, 1024, 0x1234, 5)
    return bytes(payload)


def new_record(status, task=7, stream=1, *, unit=1, context=NONE, thread=NONE, valid=1, model=3):
    """`status` is a number, or four for version 1. `unit` is 0 AIC, 1 AIV, 2 AICPU or 3 SDMA."""
    words = status if isinstance(status, list) else [status]
    tail = {2: [9, thread], 3: [thread, 0x10, 0x20, 4]}.get(unit, [thread, 0xABC0, 0xDEF0, 2, 5])
    data = [model, stream, task, 0, context, *tail, *words]
    header = struct.pack("<6I", 0x5A5A5A5A, len(words) == 4, valid, unit, 0, 8 * len(data))
    return (header + struct.pack(f"<{len(data)}Q", *data)).ljust(2048, b"\0")


def write_record(folder, payload, *, time=START + 8, name=None):
    name = name or f"Opdebug.Node_OpDebug.99.1.{time}"
    return write_dump(folder, "Node_OpDebug", [np.frombuffer(payload, np.uint8)], name=name)
