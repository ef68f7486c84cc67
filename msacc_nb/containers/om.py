"""An offline model (.om): where its graphs lie. The weights are never read."""

import re
import struct
from typing import BinaryIO

MAGIC = b"IMOD"
MAX_GRAPH_BYTES = 512 << 20

_HEADER_BYTES = 256
_MAX_MODELS = 4096
_MAX_PARTITIONS = 4096
_VERSION_TEXT = re.compile(rb"[ -~]{2}[ -~\0]{2}")  # as a count, it would be 8,224 or more
_FLOW_MODEL = 3
_MODEL_DEF = 0
# The count of entries, and one entry: type, offset, size.
_CURRENT_TABLE = (struct.Struct("<I4x"), struct.Struct("<I4xQQ"))
_OLD_TABLE = (struct.Struct("<I"), struct.Struct("<III"))


def read_model_defs(file: BinaryIO) -> list[bytes]:
    """The serialised ModelDef of each model, the root first. Raise ValueError if the file is damaged."""
    header = _exactly(file, 0, _HEADER_BYTES)
    (old_length,), (models,), (length,) = (
        struct.unpack_from(code, header, offset) for code, offset in (("<I", 76), ("<I", 156), ("<Q", 184))
    )
    if header[80] == 1:
        raise ValueError("it is encrypted")
    if not length and _VERSION_TEXT.fullmatch(header[156:160]):  # the oldest headers have no count of models
        models = 1
    if models > _MAX_MODELS:
        raise ValueError(f"it claims {models:,} models, and the limit is {_MAX_MODELS:,}")
    counter, entry = _CURRENT_TABLE if length or header[82] == _FLOW_MODEL else _OLD_TABLE
    end = _HEADER_BYTES + (length or old_length)
    position, budget, definitions = _HEADER_BYTES, MAX_GRAPH_BYTES, []
    for _ in range(models or 1):
        (count,) = counter.unpack(_exactly(file, position, counter.size))
        if count > _MAX_PARTITIONS:
            raise ValueError(f"it claims {count:,} partitions, and the limit is {_MAX_PARTITIONS:,}")
        table = _exactly(file, position + counter.size, count * entry.size)
        position += counter.size + len(table)
        for kind, _offset, size in entry.iter_unpack(table):  # GE, too, takes them to lie back to back
            if position + size > end:
                raise ValueError("a partition ends beyond the length in its header")
            if kind == _MODEL_DEF:
                if (budget := budget - size) < 0:
                    raise ValueError(f"its graphs are above the limit of {MAX_GRAPH_BYTES >> 20} MiB")
                definitions.append(_exactly(file, position, size))
            position += size
    if not definitions:
        raise ValueError("it holds no graph")
    return definitions


def _exactly(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    data = file.read(size)
    if len(data) < size:
        raise ValueError("it is cut short")
    return data
