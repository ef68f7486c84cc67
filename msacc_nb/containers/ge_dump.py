"""The header of one GE operator dump, in the current, old or nano container."""

import os
import struct
from collections.abc import Iterator
from functools import lru_cache
from io import FileIO
from typing import NamedTuple

from google.protobuf.message import DecodeError

from msacc_nb.containers import wire
from msacc_nb.containers.ge_codes import ge_dtype, ge_format, runtime_dtype
from msacc_nb.containers.payload import cut_short
from msacc_nb.containers.protos import message_classes
from msacc_nb.core import LETTERED, MAX_RANK, Form, Shape, is_plain
from msacc_nb.errors import DumpError

MAX_TENSORS = 1 << 16
MAX_HEADER_BYTES = 16 << 20

_TENSOR = "1 data_type int32; 2 format int32; 3 shape Shape"
MESSAGES = message_classes(
    "ge_dump",
    {
        # Tensors stay bytes here: a run repeats few descriptions, so each is parsed once.
        "DumpData": "1 version bytes; 2 dump_time uint64; 3 output bytes*; 4 input bytes*; 5 buffer Buffer*; "
        "6 op_name bytes; 7 attr Attr*; 8 space Buffer*",
        "Shape": "1 dim uint64*",
        "OriginalOp": "1 name bytes; 2 output_index uint32; 4 format int32",
        "Buffer": "3 size uint64",
        "Attr": "1 name bytes; 2 value bytes",
        "output": f"{_TENSOR}; 4 original_op OriginalOp; 6 size uint64; 7 original_shape Shape; 8 sub_format int32;"
        "9 address uint64",
        "input": f"{_TENSOR}; 5 size uint64; 6 original_shape Shape; 7 sub_format int32; 8 address uint64",
    },
)
_DumpData = MESSAGES["DumpData"]
_TENSOR_FIELDS = {3: ("output", 5), 4: ("input", 4)}  # in DumpData, with the number of their own `data` field
_FIRST_READ = 1024
_NANO_MAGIC = b"\x5a\x5a\x5a\x5a"

# dtype, format, address type; for outputs the origin's index, dtype and format; address, offset, size; nested length
_RECORDS = {4: ("input", struct.Struct("<3i3QI")), 5: ("output", struct.Struct("<6i3QI"))}


class HeaderEntry(NamedTuple):
    """One tensor as the header describes it."""

    io: str
    form: Form
    size: int
    address: int
    origin: str
    """The golden tensor that the compiler names for it, or ""."""


class GeTensor(NamedTuple):
    entry: HeaderEntry
    slot: int
    offset: int
    error: str = ""
    absent: bool = False
    """The writer described it but left its values out."""


class GeDump(NamedTuple):
    op_name: str
    tensors: list[GeTensor]
    time: int = 0
    slicing: str = ""
    """The first attribute's text: in an FFTS+ slice, JSON that says how the op was cut."""
    buffers: tuple[tuple[str, int, int], ...] = ()
    """("l1buffer" or "space", offset, size)."""


def check_count(count: int) -> None:
    if count > MAX_TENSORS:
        raise ValueError(f"it lists {count:,} tensors, and the limit for one op is {MAX_TENSORS:,}")


def tensor_form(dtype: str, layout: str, stored: Shape, logical: Shape, axes: str, groups: int, size: int) -> Form:
    """An empty `logical` means that the header gives none, unless the tensor is a scalar."""
    if max(len(stored), len(logical)) > MAX_RANK:
        raise ValueError(f"a shape has over {MAX_RANK} axes")
    if any(length >= 1 << 63 for length in logical):  # a dynamic axis, written as -1
        logical = ()
    if layout in ("RESERVED", "ALL", "NULL"):
        layout = "ND"
    if dtype in ("undefined", "string", "string_ref", "dual", "variant") or dtype.startswith("unknown"):
        return Form(dtype, (size,))  # the element size is unknown, so all that we have is bytes
    axes = axes if axes in LETTERED else ""
    shape = logical or (stored if is_plain(layout) else None)
    if not logical and layout in LETTERED and len(layout) == len(stored) and sorted(axes) == sorted(layout):
        shape = tuple(stored[layout.index(letter)] for letter in axes)
    return Form(dtype, shape, layout, None if shape == stored else stored, axes=axes, groups=max(groups, 1))


def read_ge_header(path: str) -> GeDump:
    """Raise DumpError if the header is unreadable. A tensor that is cut short carries its own `error`."""
    with FileIO(path) as file:
        head = file.read(_FIRST_READ)
        size = file.seek(0, os.SEEK_END)
        length = int.from_bytes(head[:8], "little")
        try:
            if size >= 8 and 0 < length <= min(size - 8, MAX_HEADER_BYTES):
                if length + 8 > len(head):
                    file.seek(0)
                    head = file.read(length + 8)
                return _read_framed(path, head[8 : length + 8], size)
            if size < 8 or 0 < length <= MAX_HEADER_BYTES:
                raise cut_short(path, 8 + length * (size >= 8), size)
            return _read_old(file, size)
        except DumpError:
            raise
        except (DecodeError, ValueError) as error:
            raise DumpError(f"{path} is damaged or is no GE dump ({error}). Dump or copy it again.") from None


def _read_framed(path: str, header: bytes, size: int) -> GeDump:
    start = 8 + len(header)
    if header.startswith(_NANO_MAGIC):
        return GeDump("", _lay_out(path, read_entries(header), start, size))
    data = _DumpData.FromString(header)
    check_count(len(data.input) + len(data.output) + len(data.buffer) + len(data.space))
    entries = [_entry("input", raw) for raw in data.input] + [_entry("output", raw) for raw in data.output]
    if not (entries or data.op_name or data.version):
        raise ValueError("its header describes nothing")
    extras = [(kind, item.size) for kind, items in (("l1buffer", data.buffer), ("space", data.space)) for item in items]
    tensors = _lay_out(path, entries, start, size, sum(nbytes for _, nbytes in extras))
    buffers, position = [], size
    for kind, nbytes in reversed(extras):
        position -= nbytes
        buffers.append((kind, position, nbytes))
    slicing = _text(data.attr[0].value) if data.attr else ""
    return GeDump(_text(data.op_name), tensors, data.dump_time, slicing, tuple(buffers[::-1]))


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")


@lru_cache(maxsize=1024)
def _entry(io: str, raw: bytes) -> HeaderEntry:
    tensor = MESSAGES[io].FromString(raw)
    origin, axes = "", ""
    if io == "output" and tensor.HasField("original_op"):
        source = tensor.original_op
        origin = f"{_text(source.name)}:output:{source.output_index}" if source.name else ""
        # NCHW is 0, so an unnamed origin with no format says nothing.
        axes = ge_format(source.format)[0] if source.name or source.format else ""
    layout, groups = ge_format(tensor.format)
    stored, logical = tuple(tensor.shape.dim), tuple(tensor.original_shape.dim)
    form = tensor_form(
        ge_dtype(tensor.data_type), layout, stored, logical, axes, tensor.sub_format or groups, tensor.size
    )
    return HeaderEntry(io, form, tensor.size, tensor.address, origin)


def _lay_out(path: str, entries: list[HeaderEntry], position: int, size: int, trailing: int = 0) -> list[GeTensor]:
    """Payloads follow the header back to back, inputs first."""
    shortfall = position + sum(entry.size for entry in entries) + trailing - size
    # The writer leaves out a tensor with no address, yet keeps its size. Older writers set no address at all.
    skips = shortfall > 0 and shortfall == sum(entry.size for entry in entries if not entry.address)
    skips = skips and any(entry.address for entry in entries)
    tensors, slots = [], {"input": 0, "output": 0}
    for entry in entries:
        absent = skips and not entry.address and entry.size > 0
        stop = position + (0 if absent else entry.size)
        error = str(cut_short(path, stop, size)) if stop > size and entry.size else ""
        tensors.append(GeTensor(entry, slots[entry.io], min(position, size), error, absent))  # a size can lie
        slots[entry.io] += 1
        position = stop
    if shortfall > 0 and not skips and any(entry.address for entry in entries):
        _doubt_positions(path, tensors, size + shortfall, size)
    return tensors


def _doubt_positions(path: str, tensors: list[GeTensor], needed: int, size: int) -> None:
    """In a truncated file, nothing tells whether a tensor with no address was left out, so what follows is lost."""
    first = next((i for i, t in enumerate(tensors) if t.entry.size and not t.entry.address), len(tensors))
    tensors[first:] = [tensor._replace(error=str(cut_short(path, needed, size))) for tensor in tensors[first:]]


def _read_old(file: FileIO, size: int) -> GeDump:
    """The old container is one message with the payloads inside, so we step over those and parse the rest."""
    name, tensors = b"", []
    slots = {"input": 0, "output": 0}
    for field in wire.fields(file, 0, size):
        if field.number == 6:
            name = wire.read_span(file, field.value_start, field.stop)
        elif field.number in _TENSOR_FIELDS:
            io, data_number = _TENSOR_FIELDS[field.number]
            inner = list(wire.fields(file, field.value_start, field.stop))
            data = next((part for part in inner if part.number == data_number), wire.Field(0, 0, 0, 0))
            described = b"".join(
                wire.read_span(file, part.first, part.stop) for part in inner if part.number != data_number
            )
            size_field = MESSAGES[io](size=data.stop - data.value_start)
            tensors.append(
                GeTensor(_entry(io, described + size_field.SerializeToString()), slots[io], data.value_start)
            )
            slots[io] += 1
    if not tensors:
        raise ValueError("it holds no tensor")
    return GeDump(_text(name), sorted(tensors, key=lambda tensor: tensor.entry.io))


def read_entries(header: bytes) -> list[HeaderEntry]:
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


def _entries(tag: int, data: bytes) -> Iterator[HeaderEntry]:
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
        yield HeaderEntry(
            io, tensor_form(runtime_dtype(dtype), layout, stored, logical, axes, groups, size), size, address, origin
        )
