"""`read_quant`: what AMCT, Ascend's quantiser, wrote about each layer."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import pandas as pd

from msacc_nb.containers.protos import message_classes
from msacc_nb.errors import DumpError
from msacc_nb.readers.common.ops import Op, Output, link_outputs
from msacc_nb.readers.common.sheet import read_sheet
from msacc_nb.readers.common.text import PathLike, column_key, read_text
from msacc_nb.readers.graphs.load import first_bytes, load_graph, suffix_of
from msacc_nb.readers.graphs.mapping import SHEET_SUFFIXES
from msacc_nb.tables.columns import frame

MAX_RECORD_BYTES = 128 << 20
OFFSET_TITLES = ("offset", "zero_point")
"""ONNX and PyTorch use the second. Passing it over would shift every value."""

_MESSAGES = {
    "Records": "1 record Entry*",
    "Entry": "1 key string; 2 value Layer",
    "Layer": "1 scale_d float; 2 offset_d int32; 3 scale_w float*; 4 offset_w int32*",
}
_NAN = float("nan")
_BLANK = {"op_type": "", "scale_d": _NAN, "offset_d": _NAN}
_LISTS = ("scale_w", "offset_w", "origins", "golden_tensors", "inputs")


def read_quant(path: PathLike) -> pd.DataFrame:
    """Read AMCT's record file or its JSON: a row per layer, in file order.

    Parameters
    ----------
    path
        The scale and offset record (protobuf text), or the ``*_quant.json`` that msaccucmp takes as ``-q``.
        A CSV with the columns `tensor`, `scale` and `offset` gives just those.

    Returns
    -------
    `layer`. From a record: `scale_d` and `offset_d`, which describe the layer's input as
    ``x = (q - offset_d) * scale_d``, and the lists `scale_w` and `offset_w`. From the JSON: `op_type`, `inputs`,
    `origins`, and `golden_tensors`, the float model's tensor for each output. Pass it to `compare` as `quant=`.
    """
    if suffix_of(path) in SHEET_SUFFIXES:
        return _plain_table(path)
    is_json = suffix_of(path) == ".json" or first_bytes(path).startswith(b"{")
    rows = _from_graph(load_graph(path)) if is_json else _from_records(path)
    columns = {name: [row.get(name, blank) for row in rows] for name, blank in {"layer": "", **_BLANK}.items()}
    return frame(columns | {name: [row.get(name, []) for row in rows] for name in _LISTS})


def _plain_table(path: PathLike) -> pd.DataFrame:
    expected = "the columns tensor, scale and offset"
    sheet = read_sheet(path, lambda row: {"tensor", "scale"} <= set(map(column_key, row)), expected)
    if any(any(row[len(sheet.header) :]) for row in sheet.rows):
        raise DumpError(f"{path} has a row with more cells than its header. Write numbers with a decimal point.")
    offsets = sheet.numbers(next((title for title in OFFSET_TITLES if title in sheet), None))
    return frame({"tensor": sheet.texts("tensor"), "scale": sheet.numbers("scale"), "offset": offsets})


def _from_graph(ops: list[Op]) -> list[dict[str, Any]]:
    links = link_outputs([op if op.outputs else op._replace(outputs=[Output()]) for op in ops])
    return [
        {
            "layer": op.op,
            "op_type": op.op_type,
            "inputs": op.inputs,
            "origins": op.origins,
            "golden_tensors": [links[f"{op.op}:output:{slot}"].golden_tensor for slot in range(len(op.outputs) or 1)],
        }
        for op in ops
    ]


@cache
def _records_class() -> Any:
    return message_classes("amct", _MESSAGES)["Records"]


def _from_records(path: PathLike) -> list[dict[str, Any]]:
    from google.protobuf import text_format  # slow to import

    remedy = "Pass the record file or the *_quant.json that AMCT wrote."
    try:
        parsed = text_format.Parse(read_text(path, MAX_RECORD_BYTES), _records_class()(), allow_unknown_field=True)
    except (text_format.ParseError, RecursionError, DeprecationWarning) as error:
        raise DumpError(f"{path} is not an AMCT record ({str(error)[:200]}). {remedy}") from None
    rows = list(_layers(parsed.record))
    if not rows:
        raise DumpError(f"{path} has no `record {{ key ... value ... }}` of a quantised layer. {remedy}")
    return rows


def _layers(records: Iterable[Any]) -> Iterable[dict[str, Any]]:
    for record in records:
        if record.HasField("value"):  # the others hold a KV cache's factors
            value, has_input = record.value, record.value.HasField("scale_d")
            yield {
                "layer": record.key,
                "scale_d": value.scale_d if has_input else _NAN,
                "offset_d": float(value.offset_d) if has_input else _NAN,
                "scale_w": list(value.scale_w),
                "offset_w": list(value.offset_w),
            }
