"""Write a GE model, given as its JSON form, as protobuf text and as .om, using nothing from msacc_nb."""

import struct

from tests.support.ge import field, varint

_NUMBERS = {
    "model": {"name": 1, "graph": 7, "attr": 11},
    "graph": {"name": 1, "op": 6},
    "op": {"name": 1, "type": 2, "input": 5, "attr": 10, "id": 21, "stream_id": 22, "output_desc": 34},
    "output_desc": {"dtype": 2, "shape": 3, "layout": 4, "attr": 5},
    "shape": {"dim": 1},
    "attr": {"key": 1, "value": 2},
    "value": {"list": 1, "s": 2, "i": 3, "f": 4, "b": 5, "bt": 7, "t": 12, "list_list_int": 14, "dt": 15},
    "list": {"s": 2, "i": 3, "f": 4, "b": 5, "val_type": 20},
    "t": {"desc": 1, "data": 2},
    "list_list_int": {"list_list_i": 1},
    "list_list_i": {"list_i": 1},
}
_NUMBERS["desc"] = _NUMBERS["output_desc"]
_ENUMS = {"DT_FLOAT": 1, "DT_FLOAT16": 2, "DT_INT8": 3, "VT_LIST_STRING": 1, "VT_LIST_INT": 2}


def _fields(message):
    for name, value in message.items():
        for item in value if isinstance(value, list) else [value]:
            yield name, item


def as_text(message):
    lines = []
    for name, item in _fields(message):
        if isinstance(item, dict):
            lines.append(f"{name} {{\n{as_text(item)}\n}}")
        elif isinstance(item, str) and item not in _ENUMS and name != "f":
            lines.append('{}: "{}"'.format(name, "".join(f"\\{byte:03o}" for byte in item.encode())))
        else:
            lines.append(f"{name}: {str(item).lower() if isinstance(item, bool) else item}")
    return "\n".join(lines)


def as_bytes(message, kind="model"):
    parts = []
    for name, item in _fields(message):
        number = _NUMBERS[kind][name]
        if isinstance(item, dict):
            parts.append(field(number, as_bytes(item, name)))
        elif name == "f":
            parts.append(varint(number << 3 | 5) + struct.pack("<f", float(item)))
        elif isinstance(item := _ENUMS.get(item, item), str):
            parts.append(field(number, item))
        else:
            parts.append(varint(number << 3) + varint(int(item)))
    return b"".join(parts)


def as_om(*models, old=False, weights=b"\xff" * 37):
    """The weights come first, and leave what follows unaligned."""
    body = b""
    for model in models:
        partitions = [(1, weights), (0, as_bytes(model)), (2, b"tasks")]
        body += struct.pack("<I" if old else "<I4x", len(partitions))
        offset = 0
        for kind, data in partitions:
            body += struct.pack("<III" if old else "<I4xQQ", kind, offset, len(data))
            offset += len(data)
        body += b"".join(data for _, data in partitions)
    header = bytearray(256)
    struct.pack_into("<4sII", header, 0, b"IMOD", 256, 0x10000000 if old else 0x20000000)
    struct.pack_into("<I", header, 156, 0 if len(models) == 1 else len(models))
    struct.pack_into(*(("<I", header, 76) if old else ("<Q", header, 184)), len(body))
    return bytes(header) + body


def named(origin, slot=0):
    """The attributes of an output that names its golden."""
    return {"_datadump_origin_name": origin, "_datadump_origin_output_index": slot}


def goldens(table):
    """The golden of each compared row."""
    compared = table[table["status"] == "compared"]
    return dict(zip(compared["tensor"], compared["golden_tensor"], strict=True))


def with_status(table, status):
    return table.loc[table["status"] == status, "tensor"].tolist()


def row_of(table, tensor):
    (position,) = (table["tensor"] == tensor).to_numpy().nonzero()[0]
    return table.iloc[position]
