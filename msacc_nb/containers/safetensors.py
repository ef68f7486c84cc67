"""Where the tensors of a .safetensors file lie. The library would map the file, and does not tell offsets."""

import os
from functools import lru_cache
from io import FileIO
from typing import Any

import orjson

from msacc_nb.containers.member import Member
from msacc_nb.containers.payload import cut_short
from msacc_nb.core import Form, check_shape
from msacc_nb.errors import DumpError

MAX_HEADER_BYTES = 100_000_000  # the library's own limit

_FIRST_READ = 512
_DTYPES = {
    **{
        f"{letter}{bits}": f"{name}{bits}" for letter, name in (("I", "int"), ("U", "uint")) for bits in (8, 16, 32, 64)
    },
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F6_E2M3": "float6_e2m3fn",
    "F6_E3M2": "float6_e3m2fn",
    "F4": "float4_e2m1fn",
}


def read_safetensors_members(path: str) -> list[Member]:
    """The writer sorts them by dtype and name, so their order says nothing. Raise DumpError for a damaged header."""
    with FileIO(path) as file:
        head = file.read(_FIRST_READ)
        size, start = file.seek(0, os.SEEK_END), 8 + int.from_bytes(head[:8], "little")
        if size < 10 or (head[8:9] == b"{" and size < start <= MAX_HEADER_BYTES):
            raise cut_short(path, max(start, 10) if size >= 8 else 10, size)
        if _FIRST_READ < start <= min(size, MAX_HEADER_BYTES):
            file.seek(0)
            head = file.read(start)
    try:
        entries = orjson.loads(head[8:start]).items()
    except orjson.JSONDecodeError, AttributeError:
        hint = "It is a Git LFS pointer: run git lfs pull." if b"git-lfs" in head[:64] else "Save or copy it again."
        raise DumpError(f"{path} has no safetensors header of up to 100 MB. {hint}") from None
    members = [_member(path, key, entry, start, size) for key, entry in entries if key != "__metadata__"]
    return members or [Member((), None, error=f"{path} holds no tensor.", is_tensor=False)]


def _member(path: str, key: str, entry: Any, start: int, size: int) -> Member:
    try:
        (form, needed), (first, stop) = _form(entry["dtype"], *entry["shape"]), entry["data_offsets"]
        if type(first) is not int or first < 0 or stop - first != needed:
            raise ValueError(f"{form.describe()} does not fill the bytes from {first} to {stop}")
    except (ValueError, LookupError, TypeError) as error:
        cause = error if isinstance(error, ValueError) else "its entry is damaged"
        return Member((key,), None, error=f"{key!r} in {path} cannot be read: {cause}. Save it again.")
    error_text = str(cut_short(path, start + stop, size)) if start + stop > size else ""
    return Member((key,), form, start + min(first, size), error_text)


@lru_cache(maxsize=4096, typed=True)
def _form(dtype: str, *shape: int) -> tuple[Form, int]:
    if dtype not in _DTYPES:
        raise ValueError(f"its dtype {dtype[:80]} is not supported")
    if any(type(length) is not int for length in shape):
        raise TypeError
    check_shape(shape)
    form = Form(_DTYPES[dtype], shape)
    return form, form.byte_count
