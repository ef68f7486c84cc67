"""Write GE dumps, goldens and graphs by hand, using nothing from msacc_nb."""

import json
import re
import struct
from dataclasses import dataclass

import numpy as np

START = 1_760_000_000_000_000
DTYPES = {"float32": 1, "float16": 2, "int8": 3, "uint8": 4, "int16": 5, "uint16": 6, "int32": 7, "int64": 8}
DTYPES |= {"uint32": 9, "uint64": 10, "bool": 11, "float64": 12, "complex64": 16, "complex128": 17, "bfloat16": 27}
DTYPES |= {"float8_e5m2": 34, "float8_e4m3fn": 35}
FORMATS = {"NCHW": 0, "NHWC": 1, "ND": 2, "NC1HWC0": 3, "FRACTAL_Z": 4, "NC1HWC0_C04": 12, "FRACTAL_Z_C04": 13}
FORMATS |= {"CHWN": 14, "HWCN": 16, "C1HWNCoC0": 25, "NDHWC": 27, "FRACTAL_ZZ": 28, "FRACTAL_NZ": 29, "NCDHW": 30}
FORMATS |= {"DHWCN": 31, "NDC1HWC0": 32, "FRACTAL_Z_3D": 33, "DHWNC": 36, "FRACTAL_Z_3D_TRANSPOSE": 37}
FORMATS |= {"FRACTAL_ZN_LSTM": 38, "C1HWC0": 49, "FRACTAL_NZ_C0_8": 54}


def varint(value):
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, value):
    if isinstance(value, str):
        value = value.encode()
    if isinstance(value, bytes):
        return varint(number << 3 | 2) + varint(len(value)) + value
    return varint(number << 3) + varint(value) if value else b""


def dims(shape):
    return field(1, b"".join(map(varint, shape)))


@dataclass
class Dumped:
    """A stored array and its header fields. `dtype` and `stored_shape` override the array's own."""

    array: np.ndarray
    layout: str | int = "ND"
    shape: tuple | None = None
    dtype: int | None = None
    stored_shape: tuple | None = None
    groups: int = 0
    origin: str = ""
    origin_slot: int = 0
    axes: str = ""
    address: int = 0
    left_out: bool = False

    def header(self, io, inline=False):
        shift = io == "output"
        data = self.array.tobytes()
        parts = [
            field(1, DTYPES[self.array.dtype.name] if self.dtype is None else self.dtype),
            field(2, FORMATS.get(self.layout, self.layout)),
            field(3, dims(self.array.shape if self.stored_shape is None else self.stored_shape)),
            field(4 + shift, data) if inline else field(5 + shift, len(data)),
            field(6 + shift, dims(self.shape)) if self.shape is not None else b"",
            field(7 + shift, self.groups),
            field(8 + shift, self.address),
        ]
        if shift and (self.origin or self.axes):
            parts.append(
                field(4, field(1, self.origin) + field(2, self.origin_slot) + field(4, FORMATS[self.axes or "ND"]))
            )
        return field(3 if shift else 4, b"".join(parts))


def file_safe(name):
    return re.sub(r"[./\\ ]", "_", name)


def dump_bytes(op, outputs, inputs=(), attr=None, old=False):
    outputs, inputs = ([t if isinstance(t, Dumped) else Dumped(np.asarray(t)) for t in ts] for ts in (outputs, inputs))
    header = field(1, "2.0") + b"".join(t.header("output", old) for t in outputs)
    header += b"".join(t.header("input", old) for t in inputs) + field(6, op)
    if attr is not None:
        header += field(7, field(1, "ffts") + field(2, json.dumps(attr)))
    if old:
        return header
    payload = b"".join(t.array.tobytes() for t in (*inputs, *outputs) if not t.left_out)
    return struct.pack("<Q", len(header)) + header + payload


def write_dump(folder, op, outputs, inputs=(), *, op_type="Op", number=0, name=None, **options):
    """`number` is the op's place in execution order."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / (name or f"{op_type}.{file_safe(op)}.{number}.1.{START + number}")
    path.write_bytes(dump_bytes(op, outputs, inputs, **options))
    return path


def write_golden(folder, op, array, *, slot=0, number=0):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{file_safe(op)}.{slot}.{START + number}.npy"
    np.save(path, array)
    return path


def _attr(key, value):
    if isinstance(value, list):
        kind = "i" if value and isinstance(value[0], int) else "s"
        return {"key": key, "value": {"list": {kind: value} if value else {}}}
    return {"key": key, "value": {{str: "s", bool: "b", int: "i", float: "f"}[type(value)]: value}}


def graph_op(name, op_type="Op", inputs=(), origins=None, outputs=({},), **attributes):
    """`inputs` are producers' names, with `:N` unless it is 0. `outputs` hold each output's attributes."""
    if origins is not None:
        attributes["_datadump_original_op_names"] = list(origins)
    return {
        "name": name,
        "type": op_type,
        "input": [edge if re.search(r":-?\d+$", edge) or not edge else f"{edge}:0" for edge in inputs],
        "attr": [_attr(*pair) for pair in attributes.items()],
        "output_desc": [{"attr": [_attr(*pair) for pair in output.items()]} for output in outputs],
    }


def write_graph(path, ops, name="main"):
    path.write_text(json.dumps({"graph": [{"name": name, "op": [{"id": i, **op} for i, op in enumerate(ops)]}]}))
    return path
