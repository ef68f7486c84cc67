"""The metadata CSV, which has a row for each output of each op, after each pass."""

import os
import re
from typing import NamedTuple

from msacc_nb.core import Shape
from msacc_nb.errors import DumpError
from msacc_nb.readers.common.sheet import read_sheet
from msacc_nb.readers.common.text import column_key
from msacc_nb.readers.pypto.cells import Context, parse_dtype, parse_shape, parse_slot, records, without_notes

_SPELLINGS = {
    "function": ("verifyType", "PATH_FUNC:func_magicname"),
    "loop": ("loopInfo", "LOOP_INFO"),
    "opcode": ("opCode", ":opcode"),
    "op": ("opMagic", ":opmagic"),
    "flag": ("ioflag", "OP_IO_FLAG"),
    "magic": ("tensorMagic", ":magic"),
    "buffer": ("rawTensorMagic", ":rawmagic"),
    "leaf": ("funcID", "FUNC:funcmagic"),
    "call": ("callopMagic", "ROOT_CALL:opmagic"),
    "call_buffer": ("callopRawMagic", "ROOT_CALL:rawmagic"),
    "dtype": ("outputDtype", ":datatype"),
    "shape": ("outputValidShape", ":validshape"),
    "buffer_shape": (":rawshape",),
    # Without punctuation, 0.2's `offset` and the later `:offset` are one name for two things.
    "start": ("tensorOffset", ":offset"),
    "copy_start": ("OP_ATTR_SYM_OFFSET", "offset"),
    "input_shape": ("inputValidShape", "INPUT:validshape"),
    "file": ("outputTensor", "FILENAME"),
    "inputs": ("inputTensors", "INPUT:FILENAMES"),
    "symbol": ("outputSymbol", ":symbol"),
    "result": ("verifyResult",),
}
_SAME_OP = ("pass", "function", "loop", "call", "op")
_NEEDED = [set(map(column_key, _SPELLINGS[key])) for key in ("opcode", "magic", "buffer", "shape", "file")]


class OpOutput(NamedTuple):
    """One row. PyPTO calls an id a magic, and a buffer a raw tensor."""

    pass_name: str
    context: Context
    opcode: str
    slot: int
    magic: str
    buffer: str
    leaf: str
    """The function that the op is in, once the graph has been cut into functions."""
    call: str
    call_buffer: str
    """The caller's buffer that a copy reads or writes."""
    dtype: str
    shape: Shape | None
    buffer_shape: Shape | None
    start: Shape | None
    """The tile's place in its buffer."""
    copy_start: Shape | None
    """Where a view or a copy reads or writes."""
    input_shape: Shape | None
    """None if it has several inputs."""
    file: str
    inputs: list[str]
    symbol: str


def is_metadata_header(keys: set[str]) -> bool:
    return all(keys & spellings for spellings in _NEEDED)


def read_metadata(path: str) -> list[OpOutput]:
    """In execution order. Raise DumpError if the file has no such header."""
    sheet = read_sheet(path, lambda row: is_metadata_header(set(map(column_key, row))), "PyPTO's metadata columns")
    if "verifyResult" in sheet and "passName" not in sheet:
        raise DumpError(f"{path} names no passes, as before PyPTO 0.1.1. Repeat the verification with a later release.")
    outputs: list[OpOutput] = []
    last: dict[str, str] = {}
    for row in records(without_notes(sheet), _SPELLINGS):
        # Later versions list the user's golden here too, and 0.1 its checks.
        if row["pass"] == "user_golden" or row["result"] not in ("", "-"):
            continue
        if row["file"] and row["file"] == last.get("file"):  # it stands in for an output that was not computed
            continue
        if row["op"] and not row["flag"] and all(row[key] == last.get(key) for key in _SAME_OP):
            row["flag"] = str(outputs[-1].slot + 1)  # 0.1 does not number an op's outputs
        last = dict(row)
        outputs.append(_output(row))
    return outputs


def _output(row: dict[str, str]) -> OpOutput:
    for key in ("magic", "buffer", "leaf", "call", "call_buffer"):
        row[key] = row[key].removesuffix(".0")  # pandas saves a column with gaps as floats
    return OpOutput(
        pass_name=os.path.basename(row["pass"]),
        context=Context(row["function"], row["loop"]),
        opcode=row["opcode"].upper(),
        slot=parse_slot(row["flag"]),
        magic=row["magic"],
        buffer=row["buffer"],
        leaf=row["leaf"],
        call=row["call"],
        call_buffer=row["call_buffer"],
        dtype=parse_dtype(row["dtype"]),
        shape=parse_shape(row["shape"]),
        buffer_shape=parse_shape(row["buffer_shape"]),
        start=parse_shape(row["start"]),
        copy_start=parse_shape(row["copy_start"]),
        input_shape=parse_shape(row["input_shape"]),
        file=os.path.basename(row["file"]),
        inputs=re.findall(r"[^,;\s]+", row["inputs"]),
        symbol=row["symbol"],
    )
