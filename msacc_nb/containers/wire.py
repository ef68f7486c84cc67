"""Find where a protobuf message's fields lie in a file. The protobuf library cannot do so without loading them."""

from collections.abc import Iterator
from io import FileIO
from typing import NamedTuple

MAX_SPAN_BYTES = 1 << 20


class Field(NamedTuple):
    number: int
    first: int
    value_start: int
    stop: int


def read_span(file: FileIO, start: int, stop: int) -> bytes:
    if stop - start > MAX_SPAN_BYTES:
        raise ValueError(f"its header is above the limit of {MAX_SPAN_BYTES:,} bytes")
    file.seek(start)
    return file.read(stop - start)


def fields(file: FileIO, position: int, stop: int) -> Iterator[Field]:
    """The fields of the message between two positions. Raise ValueError if there is no such message."""
    for _ in range(1 << 16):
        if position == stop:
            return
        head = read_span(file, position, position + 20)
        tag, used = _varint(head, 0)
        if tag < 8 or tag & 7 not in (0, 1, 2, 5):
            raise ValueError("its header is not protobuf")
        value, after = _varint(head, used) if tag & 7 in (0, 2) else (0, used)
        end = position + after + {0: 0, 1: 8, 2: value, 5: 4}[tag & 7]
        if end > stop:
            raise ValueError("it is truncated, or its header is not protobuf")
        yield Field(tag >> 3, position, position + after, end)
        position = end
    raise ValueError("its header has too many fields")


def _varint(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise ValueError("its header is not protobuf")
