"""What AMCT wrote about each layer, what `quant=` says, and what the names of AMCT's own ops mean."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from msacc_nb.containers.memory import as_array
from msacc_nb.containers.protos import message_classes
from msacc_nb.core import Factors, Shape, factors_for
from msacc_nb.errors import DumpError, some
from msacc_nb.readers.common.cells import cells, name_cells, text_cells, whole_name
from msacc_nb.readers.common.graph import Op, Output, link_outputs
from msacc_nb.readers.common.sheet import read_sheet
from msacc_nb.readers.common.text import PathLike, column_key, read_text
from msacc_nb.readers.graphs.load import first_bytes, load_graph, suffix_of
from msacc_nb.readers.graphs.mapping import SHEET_SUFFIXES
from msacc_nb.tables import file_safe, frame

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
type _Source = PathLike | pd.DataFrame | Mapping[str, Any]
type Quant = _Source | Sequence[_Source]


# Caffe's, TensorFlow's and PyTorch's. The group is the layer or, for TensorFlow, the layer's scope.
_NAMES = {
    "anti_quant": re.compile(
        r"(.+?)(?:(?:_[0-9]+)?_anti_quant_layer|/anti_quant[_0-9]*/(?:Ascend)?AntiQuant|\.anti_quant)"
    ),
    "dequant": re.compile(r"(.+?)(?:_dequant_layer|(?:/dequant[_0-9]*)?/AscendDequant|\.dequant)"),
    "quant": re.compile(r"(.+?)(?:(?:_[0-9]+)?_quant_layer|(?:/act_quant[_0-9]*)?/AscendQuant|\.quant)"),
}
_ENDINGS = ("quant_layer", "Quant", "quant")
ROLES_BY_TYPE = {"AscendQuant": "quant", "AscendDequant": "dequant", "AscendAntiQuant": "anti_quant"}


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


def role_of(name: str) -> tuple[str, str]:
    """("quant", "dequant" or "anti_quant"; the layer that the op was added for), or two empty texts.

    >>> role_of("res2a_0_quant_layer"), role_of("Conv_1.dequant"), role_of("my_quantile")
    (('quant', 'res2a'), ('dequant', 'Conv_1'), ('', ''))
    """
    if name.endswith(_ENDINGS):
        for role, pattern in _NAMES.items():
            if match := pattern.fullmatch(name):
                return role, match[1]
    return "", ""


class Layer(NamedTuple):
    """An op of the quantised model."""

    name: str
    op_type: str
    inputs: list[str]
    origins: list[str]
    golden_tensors: list[str]


class GivenFactors(NamedTuple):
    """As `quant=` has them. Where there are several, only the tensor's shape tells how they lie."""

    scale: np.ndarray
    offset: np.ndarray
    axis: int | None
    group_size: int | None

    def over(self, name: str, shape: Shape | None) -> Factors:
        if self.scale.size == self.offset.size == 1:
            return Factors(self.scale.item(), self.offset.item())
        try:
            return factors_for(shape or (), *self)
        except ValueError as error:
            raise DumpError(f"The scales in quant= do not fit {name}, of shape {list(shape or ())}: {error}.") from None


class QuantFacts:
    def __init__(self, quant: Quant | None) -> None:
        self.by_tensor: dict[str, GivenFactors] = {}
        self.by_layer: dict[str, GivenFactors] = {}
        """Those of the layer's input."""
        self.layers: dict[str, Layer] = {}
        for source in [] if quant is None else quant if isinstance(quant, list | tuple) else [quant]:
            self._add(_as_table(source))
        self.by_file_name = {file_safe(name): layer for name, layer in self.layers.items()}
        self.tensors_by_file_name = {file_safe(name): name for name in self.by_tensor}

    def _add(self, table: pd.DataFrame) -> None:
        titles = {column_key(title): title for title in table}
        offsets = next((titles[key] for key in map(column_key, OFFSET_TITLES) if key in titles), "offset")
        if not ({"tensor", "scale"} <= set(table) or "layer" in table):
            raise DumpError(
                f"quant= needs the columns tensor, scale and offset, or a table from read_quant(), not {some(table)}."
            )
        for name, factors in _factors(table, "tensor", "scale", offsets):
            earlier: Any = self.by_tensor.setdefault(whole_name(name), factors)
            if not all(np.array_equal(*pair) for pair in zip(earlier, list[Any](factors), strict=True)):
                raise DumpError(
                    f"quant= gives {name} two different scales or offsets. Keep one row. It may hold an array of them."
                )
        self.by_layer.update(_factors(table, "layer", "scale_d", "offset_d"))
        texts = (text_cells(table, name) for name in ("layer", "op_type"))
        lists = (name_cells(table, name) for name in ("inputs", "origins", "golden_tensors"))
        self.layers |= {layer.name: layer for layer in map(Layer, *texts, *lists, strict=True) if layer.golden_tensors}


def _as_table(source: _Source) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return (
            source.reset_index()
            if source.index.name in ("tensor", "layer") and source.index.name not in source
            else source
        )
    if isinstance(source, str | os.PathLike):
        return read_quant(source)
    if not isinstance(source, Mapping):
        raise TypeError(f"quant= takes paths, tables or a dict, not {type(source).__name__}.")
    if {"tensor", "scale"} <= source.keys():
        return pd.DataFrame([source] if isinstance(source["tensor"], str) else source)
    rows = []
    for name, value in source.items():
        numbers = value if isinstance(value, list | tuple) and len(value) == 2 else (value, 0)
        given = value if isinstance(value, Mapping) else dict(zip(("scale", "offset"), numbers, strict=True))
        rows.append({**given, "tensor": name})
    table = pd.DataFrame(rows)
    return table.reindex(columns=list(dict.fromkeys(("tensor", "scale", *table))))


def _factors(table: pd.DataFrame, key: str, scales: str, offsets: str) -> Iterator[tuple[str, GivenFactors]]:
    columns = (cells(table, name) for name in (scales, offsets, "axis", "group_size"))
    for name, scale, offset, *layout in zip(text_cells(table, key), *columns, strict=True):
        if not name or (scale is None and key == "layer"):
            continue
        try:
            scale_array, offset_array = (
                as_array(one).astype(float) for one in (scale, 0 if offset is None else offset)
            )
            axis, group_size = (None if one is None else int(one) for one in layout)
            is_sound = bool(scale_array.size and scale_array.all() and np.isfinite(scale_array).all())
            is_sound = is_sound and bool(np.isfinite(offset_array).all()) and (group_size is None or group_size > 0)
        except TypeError, ValueError:
            is_sound = False
        if not is_sound:
            raise DumpError(
                f"quant= gives {name} the scale {str(scale)[:80]} and the offset {str(offset)[:80]}. "
                "Give finite numbers, a scale other than 0, and whole numbers for any axis and group_size."
            )
        yield name, GivenFactors(scale_array, offset_array, axis, group_size)
