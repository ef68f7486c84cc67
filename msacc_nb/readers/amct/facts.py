"""What `quant=` says, and what the names that AMCT gives to its own ops mean."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from msacc_nb.errors import DumpError, some
from msacc_nb.readers.amct.files import OFFSET_TITLES, read_quant
from msacc_nb.readers.common.cells import cells, name_cells, text_cells, whole_name
from msacc_nb.readers.common.text import PathLike, column_key
from msacc_nb.readers.rules.pairs import Factors
from msacc_nb.tables.names import file_safe

_Source: TypeAlias = PathLike | pd.DataFrame | Mapping[str, Any]
Quant: TypeAlias = _Source | Sequence[_Source]


_BY_CHANNEL = "Factors for each channel are not supported: apply them to load_tensor(row), and compare that array."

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


class QuantFacts:
    def __init__(self, quant: Quant | None) -> None:
        self.by_tensor: dict[str, Factors] = {}
        self.by_layer: dict[str, Factors] = {}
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
            if self.by_tensor.setdefault(whole_name(name), factors) != factors:
                raise DumpError(f"quant= gives {name} two different scales or offsets. Keep one. {_BY_CHANNEL}")
        self.by_layer.update(_factors(table, "layer", "scale_d", "offset_d"))
        texts = (text_cells(table, name) for name in ("layer", "op_type"))
        lists = (name_cells(table, name) for name in ("inputs", "origins", "golden_tensors"))
        self.layers |= {layer.name: layer for layer in map(Layer, *texts, *lists) if layer.golden_tensors}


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


def _factors(table: pd.DataFrame, key: str, scales: str, offsets: str) -> Iterator[tuple[str, Factors]]:
    for name, scale, offset in zip(text_cells(table, key), cells(table, scales), cells(table, offsets), strict=True):
        if not name or (scale is None and key == "layer"):
            continue
        if np.size(scale) > 1 or np.size(offset) > 1:
            raise DumpError(f"quant= gives {name} several scales or offsets. {_BY_CHANNEL}")
        try:
            factors = float(scale), 0.0 if offset is None else float(offset)
        except (TypeError, ValueError):
            factors = math.nan, math.nan
        if not (factors[0] and all(map(math.isfinite, factors))):
            raise DumpError(
                f"quant= gives {name} the scale {scale} and the offset {offset}. "
                "Give one finite number for each, and a scale other than 0."
            )
        yield name, factors
