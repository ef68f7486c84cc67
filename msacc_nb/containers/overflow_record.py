"""A device's overflow record, decoded from either binary layout into the JSON form that msaccucmp writes."""

import struct
from typing import Any

from msacc_nb.containers.ge_dump import read_ge_header
from msacc_nb.errors import DumpError

Record = dict[str, Any]

MAGIC = 0x5A5A5A5A
RECORD_BYTES = 2048
AI_CORE, DHA, L2 = "AI Core", "DHA Atomic Add", "L2 Atomic Add"

_TASK = ("model_id", "stream_id", "task_id", "task_type")
_CORE = (*_TASK, "context_id", "thread_id", "pc_start", "para_base", "core_id", "block_id")
UNIT_FIELDS = {
    "AIC": _CORE,
    "AIV": _CORE,
    "AICPU": (*_TASK, "context_id", "cpu_id", "thread_id"),
    "SDMA": (*_TASK, "context_id", "thread_id", "src_addr", "dst_addr", "channel_id"),
}
"""The new layout's units in the order of their codes, each with the words before its status."""

_OLD_UNITS = {
    DHA: (0, 512, ("status",)),
    L2: (128, 768, ("status",)),
    AI_CORE: (256, 1024, ("kernel_code", "block_idx", "status")),
}
"""Where a unit's task is, where its status block is, and what that holds."""

_ADDRESSES = ("pc_start", "para_base", "kernel_code", "src_addr", "dst_addr")
_HEADER = struct.Struct("<6I")


def read_binary_record(path: str) -> Record:
    """The record in an `Opdebug.Node_OpDebug.*` file. Raise DumpError if it holds none."""
    found = next((tensor for tensor in read_ge_header(path).tensors if tensor.entry.io == "output"), None)
    if found and found.error:
        raise DumpError(found.error)
    with open(path, "rb") as file:
        file.seek(found.offset if found else 0)
        payload = file.read(min(found.entry.size, RECORD_BYTES + 1) if found else 0)
    try:
        return decode_record(payload)
    except ValueError as error:
        raise DumpError(f"{path} is damaged or is no overflow record: {error}. Copy it again.") from None


def decode_record(payload: bytes) -> Record:
    """Raise ValueError for bytes that fit neither layout.

    >>> decode_record(bytes(1040) + b"\\x20" + bytes(1007))["AI Core"]["status"]
    32
    """
    if int.from_bytes(payload[:4], "little") == MAGIC:
        try:
            return _decode_new(payload)
        except struct.error:
            raise ValueError(f"its {len(payload)} bytes end before its status") from None
    if len(payload) != RECORD_BYTES:
        raise ValueError(f"its output is not {RECORD_BYTES:,} bytes long")
    return {
        unit: _words(payload, task, (*_TASK, "pc_start", "para_base")) | _words(payload, status, names)
        for unit, (task, status, names) in _OLD_UNITS.items()
    }


def unit_name(code: int) -> str:
    if code >= len(UNIT_FIELDS):
        raise ValueError(f"it names unit {code}, and only 0 to {len(UNIT_FIELDS) - 1} are known")
    return list(UNIT_FIELDS)[code]


def status_words(unit: str, version: int) -> int:
    return 4 if version == 1 and unit in ("AIC", "AIV") else 1


def _decode_new(payload: bytes) -> Record:
    magic, version, valid, code, reserved, length = _HEADER.unpack_from(payload)
    unit = unit_name(code)
    data = _words(payload, _HEADER.size, UNIT_FIELDS[unit])
    status = struct.unpack_from(f"<{status_words(unit, version)}Q", payload, _HEADER.size + 8 * len(data))
    data["status"] = status[0] if len(status) == 1 else list(status)
    return {
        "magic": hex(magic),
        "version": version,
        "acc_list": {"valid": valid, "acc_type": unit, "rsv": reserved, "data_len": length, "data": data},
    }


def _words(payload: bytes, offset: int, names: tuple[str, ...]) -> Record:
    values = struct.unpack_from(f"<{len(names)}Q", payload, offset)
    return {name: hex(value) if name in _ADDRESSES else value for name, value in zip(names, values, strict=True)}
