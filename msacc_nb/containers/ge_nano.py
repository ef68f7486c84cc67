"""The nano container's header: tags, lengths and values in place of protobuf."""

import struct
from collections.abc import Iterator

from msacc_nb.containers.ge_codes import ge_format, runtime_dtype
from msacc_nb.containers.ge_header import Entry, check_count, tensor_form

MAGIC = b"\x5a\x5a\x5a\x5a"

# dtype, format, address type; for outputs the origin's index, dtype and format; address, offset, size; nested length
_RECORDS = {4: ("input", struct.Struct("<3i3QI")), 5: ("output", struct.Struct("<6i3QI"))}


def read_entries(header: bytes) -> list[Entry]:
    """Inputs, then outputs. Raise ValueError for a damaged header."""
    try:
        entries = [entry for tag, value in _tagged(header[8:]) if tag in _RECORDS for entry in _entries(tag, value)]
    except struct.error:
        raise ValueError("its nano header ends too soon") from None
    return sorted(entries, key=lambda entry: entry.io)


def _tagged(data: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position < len(data):
        tag, length = struct.unpack_from("<II", data, position)
        (value,) = struct.unpack_from(f"{length}s", data, position + 8)
        yield tag, value
        position += 8 + length


def _entries(tag: int, data: bytes) -> Iterator[Entry]:
    io, record = _RECORDS[tag]
    (count,), position = struct.unpack_from("<I", data), 4
    check_count(count)
    for _ in range(count):
        dtype, packed_format, _, *source, address, _, size, length = record.unpack_from(data, position)
        nested = dict(_tagged(struct.unpack_from(f"{length}s", data, position + record.size)[0]))
        position += record.size + length
        stored, logical = (tuple(n for (n,) in struct.iter_unpack("<Q", nested.get(key, b""))) for key in (0, 1))
        name = nested.get(2, b"").rstrip(b"\0").decode(errors="replace")
        origin = f"{name}:output:{source[0]}" if name and source else ""
        axes = ge_format(source[2])[0] if source and (name or source[2]) else ""
        layout, groups = ge_format(packed_format)
        yield Entry(
            io, tensor_form(runtime_dtype(dtype), layout, stored, logical, axes, groups, size), size, address, origin
        )
