"""Run msaccucmp without CANN. It takes msaccucmp's own arguments, and needs a Python that has mindstudio-probe.

msaccucmp decodes dump headers with a library that ships only in the CANN toolkit. This stands in for that one step.
"""

import importlib
import importlib.util
import runpy
import sys
from pathlib import Path

INPUT = {1: "data_type", 2: "format", 3: "shape", 5: "size", 6: "original_shape", 7: "sub_format", 8: "address"}
OUTPUT = {number + (number > 3): name for number, name in INPUT.items()}
LISTS = {3: ("output", OUTPUT), 4: ("input", INPUT), 5: ("buffer", {3: "size"}), 8: ("space", {3: "size"})}


def varint(data, position):
    value = 0
    for count, byte in enumerate(data[position:]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, position + count + 1
    raise ValueError("the header is cut short")


def fields(data):
    position = 0
    while position < len(data):
        tag, position = varint(data, position)
        value, position = varint(data, position)
        if tag & 7 == 2:
            value, position = data[position : position + value], position + value
        yield tag >> 3, value


def shape(message):
    packed, position, lengths = dict(fields(message)).get(1, b""), 0, []
    while position < len(packed):
        length, position = varint(packed, position)
        lengths.append(length)
    return {"dim": lengths}


def decode(parser):
    data = Path(parser.dump_file_path).read_bytes()
    header = {"version": "2.0"}
    for number, value in fields(data[8 : 8 + parser.header_length]):
        if number in LISTS:
            key, names = LISTS[number]
            item = {names[n]: shape(v) if isinstance(v, bytes) else v for n, v in fields(value) if n in names}
            header.setdefault(key, []).append(item)
        elif number == 6:
            header["op_name"] = value.decode()
        elif number == 7:
            header.setdefault("attr", []).append(dict(zip(("name", "value"), (v.decode() for _, v in fields(value)))))  # noqa: B905
    parser.dump_json_data = header


if __name__ == "__main__":
    home = Path(importlib.util.find_spec("msprobe").origin).parent / "msaccucmp"
    sys.path.insert(0, str(home))
    importlib.import_module("dump_parse.big_dump_data").BigDumpDataParser._parse_dump_to_json = decode
    runpy.run_path(str(home / "msaccucmp.py"), run_name="__main__")
