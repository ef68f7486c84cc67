"""A column as the browser holds it: numbers in a typed array, or text as codes into its sorted values."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from msacc_nb.analysis.views.kinds import floats
from msacc_nb.plots.style import COLOURS
from msacc_nb.tables import texts

_CATEGORIES = ("verdict", "verdict_before", "verdict_after", "change", "status", "relation")
_LISTS = (list, set, frozenset)
_LARGEST_EXACT = 2**53


def is_number(column: pd.Series) -> bool:
    """Integers that float64 would round, such as addresses, go as text."""
    if column.dtype.kind in "iu":
        return not (np.abs(floats(column)) >= _LARGEST_EXACT).any()
    return column.dtype.kind == "f"


def cell_text(value: Any) -> str:
    """
    >>> cell_text((1, 64, 7)), cell_text(["a", "b"]), cell_text(()), cell_text(None)
    ('1×64×7', 'a, b', 'scalar', '')
    """
    if isinstance(value, str):
        return value
    if isinstance(value, np.ndarray):  # Parquet gives shapes and lists back as arrays
        value = tuple(value.ravel().tolist()) if value.dtype.kind in "iu" else value.ravel().tolist()
    if isinstance(value, _LISTS):
        return ", ".join(map(str, value))
    if isinstance(value, tuple):
        return (", " if value and isinstance(value[0], str) else "×").join(map(str, value)) or "scalar"
    return "" if pd.isna(value) is True else str(value)


def _shape_text(value: tuple[Any, ...]) -> str:
    try:
        return _remembered_text(value)
    except TypeError:  # it holds a list or the like
        return cell_text(value)


_remembered_text = lru_cache(4096)(cell_text)  # a run has few distinct shapes


def cell_texts(column: pd.Series) -> list[str]:
    cells: list[Any] = texts(column)
    return [
        cell if type(cell) is str else _shape_text(cell) if type(cell) is tuple else cell_text(cell) for cell in cells
    ]


def _encoded(cells: list[str]) -> pa.DictionaryArray:
    return pa.array(cells, pa.large_string()).dictionary_encode()


def ranked(name: str, cells: list[str]) -> tuple[np.ndarray, list[str]]:
    """Codes and values, in an order that puts layer2 before layer10, and a suspect before a healthy row."""
    encoded = _encoded(cells)
    values = encoded.dictionary
    if name in _CATEGORIES:
        keys = pc.index_in(values, pa.array(list(COLOURS), pa.large_string()))
    else:
        padded = pc.replace_substring_regex(pc.utf8_lower(values), "([0-9]+)", r"00000000\1")
        keys = pc.replace_substring_regex(padded, "0*([0-9]{9})", r"\1")
    order = pc.sort_indices(keys).to_numpy()
    ranks = np.empty(len(order), np.min_scalar_type(len(order)))
    ranks[order] = np.arange(len(order))
    return ranks[encoded.indices.to_numpy()], values.take(order).to_pylist()


def encode_unsorted(cells: list[str]) -> dict[str, Any]:
    encoded = _encoded(cells)
    return {"codes": encoded.indices.to_numpy(), "values": encoded.dictionary.to_pylist()}


def encode(name: str, column: pd.Series, *, compact: bool = False) -> dict[str, Any]:
    """`compact` rounds to float32 where that changes only digits beyond the seventh."""
    if not is_number(column):
        codes, values = ranked(name, cell_texts(column))
        return {"codes": codes, "values": values}
    wide = floats(column)
    with np.errstate(all="ignore"):
        narrow = wide.astype(np.float32)
        is_whole = np.array_equal(wide, np.rint(wide), equal_nan=True)
        fits = np.allclose(narrow, wide, rtol=1e-7 * (compact and not is_whole), atol=0, equal_nan=True)
    return {"numbers": narrow if fits else wide}
