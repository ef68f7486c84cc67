"""A tensor file of ATB, the library under MindIE: lines of `name=value` up to `$End=1`, then the bytes."""

import os
from functools import lru_cache
from io import FileIO
from typing import NamedTuple

from msacc_nb.containers.ge_codes import ge_format, runtime_dtype
from msacc_nb.containers.payload import cut_short
from msacc_nb.core import BLOCK_ROWS, LETTERED, Form, Shape, block_widths, check_shape, dtype_of, is_plain
from msacc_nb.errors import DumpError

MAGIC = b"$Version="

_END = b"$End=1\n"
_MAX_HEADER_BYTES = 1024


class AtbRecord(NamedTuple):
    form: Form
    offset: int
    same_as: str
    """If the writer left the values out: the name of the file that has them."""
    has_values: bool


def read_atb_records(path: str) -> list[AtbRecord]:
    """The writer appends, so a file has one record for each time that it was written."""
    records: list[AtbRecord] = []
    with FileIO(path) as file:
        head, start = file.read(_MAX_HEADER_BYTES), 0
        size = file.seek(0, os.SEEK_END)
        while not records or head.startswith(MAGIC):
            end = head.find(_END)
            if end < 0 and len(head) < _MAX_HEADER_BYTES and MAGIC.startswith(head[: len(MAGIC)]):
                raise cut_short(path, size + 1, size)
            try:
                form, length, same_as = _parse(head[: max(end, 0)])
            except (ValueError, KeyError) as error:
                cause = error if isinstance(error, ValueError) else f"no {error.args[0]}= line"
                raise DumpError(f"{path} has a damaged ATB header ({cause}). Dump or copy it again.") from None
            offset = start + end + len(_END)
            start = offset + length
            if start > size:
                raise cut_short(path, start, size)
            records.append(AtbRecord(form, offset, same_as, length > 0 or not form.byte_count))
            head = file.read(_MAX_HEADER_BYTES) if start < size and file.seek(start) else b""
    return records


@lru_cache(maxsize=4096)
def _parse(header: bytes) -> tuple[Form, int, str]:
    fields = dict(line.partition("=")[::2] for line in header.decode().splitlines())
    dims = tuple(int(length) for length in fields["dims"].split(",") if length)
    layout = "ND" if int(fields["format"]) < 0 else ge_format(int(fields["format"]))[0]
    form, length = atb_form(runtime_dtype(int(fields["dtype"])), layout, dims), int(fields["$Object.Length"])
    if length and length < form.byte_count:
        raise ValueError(f"{form.describe()} needs {form.byte_count:,} bytes, and it has {length:,}")
    return form, length, fields.get("data", "")


def atb_form(dtype: str, layout: str, dims: Shape) -> Form:
    """Raise ValueError for a shape that no tensor has."""
    check_shape(dims)
    if is_plain(layout):
        return Form(dtype, dims, layout if layout in LETTERED and len(layout) == len(dims) else "ND")
    if layout.startswith("FRACTAL_NZ") and len(dims) == 2:  # a weight, by its logical shape
        width = block_widths(layout, dtype_of(dtype).bits)[0]
        return Form(dtype, dims, layout, (-(-dims[1] // width), -(-dims[0] // BLOCK_ROWS), BLOCK_ROWS, width))
    if layout.startswith("FRACTAL_NZ") and len(dims) == 4 and not dims[2] % BLOCK_ROWS:
        dims = (*dims[:2], dims[2] // BLOCK_ROWS, BLOCK_ROWS, dims[3])  # ATB does not split the rows into blocks
    return Form(dtype, None, layout, dims)
