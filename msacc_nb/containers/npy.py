"""The header of a NumPy .npy file."""

import os
import re
import warnings
from collections.abc import Iterable
from functools import lru_cache
from io import BytesIO, FileIO
from threading import Lock
from tokenize import TokenError
from typing import IO, NamedTuple

import numpy as np

from msacc_nb.containers.payload import Stored, cut_short
from msacc_nb.core import DTYPES, Form, Shape, check_shape, row_major_strides
from msacc_nb.errors import DumpError

MAGIC = b"\x93NUMPY"
MAX_HEADER_BYTES = 10_000  # numpy's own limit

# np.save writes ml_dtypes' types under these codes, and MindSpore writes '<h2' or '<E2'.
_ASSUMED = {"V2": "bfloat16", "h2": "bfloat16", "E2": "bfloat16", "f1": "float8_e5m2"}
_FILTERS = Lock()  # two threads inside catch_warnings at once could leave every warning ignored


class NotNumbersError(DumpError):
    """The file is whole, and holds objects or text."""


class NpyHeader(NamedTuple):
    form: Form
    offset: int
    note: str
    """What had to be assumed."""


def read_npy_header(path: str) -> NpyHeader:
    """Raise DumpError for a file that is damaged, truncated or holds Python objects."""
    with FileIO(path) as file:
        head = file.read(128)
        offset = header_length(head)
        if 128 < offset <= MAX_HEADER_BYTES:
            head += file.read(offset - 128)
        size = file.seek(0, os.SEEK_END)
    if size < 10 or (head.startswith(MAGIC) and size < offset <= MAX_HEADER_BYTES):
        raise cut_short(path, max(offset, 10), size)
    try:
        header, needed = parse_npy_header(head)
    except ValueError as error:
        kind = NotNumbersError if isinstance(error, NotNumbersError) else DumpError
        raise kind(f"{path} cannot be read: {error}. Save it again with numpy.save, as a numeric array.") from None
    if size < needed:
        raise cut_short(path, needed, size)
    return header


def header_length(head: bytes) -> int:
    length_bytes = 2 if head[6:7] == b"\x01" else 4
    return 8 + length_bytes + int.from_bytes(head[8 : 8 + length_bytes], "little")


def parse_npy_header(head: bytes) -> tuple[NpyHeader, int]:
    """The header at the start of these bytes, and the size of the whole file. Raise ValueError if it is damaged."""
    return _parse(head[: header_length(head)])


def rewritten(source: Stored) -> str:
    """Why a row no longer describes its npy file, or "". Goldens are often saved again under the same name."""
    form = source.form
    if form.view:
        return next(filter(None, map(rewritten, source.sources)), "")
    if not (source.path.lower().endswith(".npy") and form.dtype in DTYPES) or form.strides:  # a window has strides
        return ""
    try:
        now = read_npy_header(source.path)
    except DumpError, OSError:
        return ""  # reading its values will say why
    if (now.offset, now.form.byte_count) == (source.offset, form.byte_count):
        return ""
    return (
        f"{source.path} has changed since it was listed: it held {form.describe()}, and now holds "
        f"{now.form.describe()}. Read or compare the dump again."
    )


@lru_cache(maxsize=4096)
def _parse(head: bytes) -> tuple[NpyHeader, int]:
    """A run has few distinct headers, and parsing one costs more than comparing a small tensor."""
    assumed = next((name for code, name in _ASSUMED.items() if any(f"'{o}{code}'".encode() in head for o in "<|")), "")
    stream = BytesIO(re.sub(rb"'[<|]f1'", b"'|V1'", re.sub(rb"'<[hE]2'", b"'<V2'", head)))
    major, _ = np.lib.format.read_magic(stream)
    read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    try:
        with _FILTERS, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # numpy remarks on old headers that it reads well
            shape, fortran_order, dtype = read(stream)
    except SyntaxError, TokenError, TypeError, IndexError, RecursionError, MemoryError, OverflowError:
        raise ValueError("its header is damaged") from None
    if dtype.hasobject:
        raise NotNumbersError("it holds pickled Python objects (dtype object), which are never loaded")
    if dtype.kind in "SU":
        raise NotNumbersError("it holds text")
    name = assumed or dtype.name
    if name not in DTYPES or dtype.names:
        raise ValueError(f"its dtype {dtype} does not say what kind of number it holds")
    shape = tuple(map(int, shape))
    check_shape(shape)
    strides = row_major_strides(shape[::-1])[::-1] if fortran_order else None
    form = Form(name, shape, strides=strides, big_endian=dtype.byteorder == ">")
    note = f"the npy file names no known dtype, so {assumed} was assumed" if assumed else ""
    return NpyHeader(form, len(head), note), len(head) + form.byte_count


def write_parts(file: IO[bytes], shape: Shape, parts: Iterable[np.ndarray]) -> None:
    """Save an array from its parts in row-major order, of which there is at least one."""
    for number, part in enumerate(parts):
        if number == 0:
            header = np.lib.format.header_data_from_array_1_0(part) | {"shape": shape, "fortran_order": False}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(part.tobytes())
