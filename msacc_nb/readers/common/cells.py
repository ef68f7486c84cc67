"""Cells of a table that a user made, filtered or brought back from Parquet."""

import ast
import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from msacc_nb.tables import split_tensor_name

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


def cells(table: pd.DataFrame, column: str) -> list[Any]:
    """With None for empty cells, and throughout if there is no such column."""
    return table[column].to_numpy(object, na_value=None).tolist() if column in table else [None] * len(table)


def text_cells(table: pd.DataFrame, column: str) -> list[str]:
    return [_text(cell) for cell in cells(table, column)]


def name_cells(table: pd.DataFrame, column: str) -> list[list[str]]:
    """Each cell is several names, one name or none."""
    return [
        [_text(name) for name in cell] if isinstance(cell, Iterable) and not isinstance(cell, str) else _listed(cell)
        for cell in cells(table, column)
    ]


def _listed(cell: Any) -> list[str]:
    name = _text(cell)
    return written_list(name) if is_written_list(name) else [name] if name else []


def is_written_list(text: str) -> bool:
    return text == "[]" or (text.startswith(("['", '["')) and text.endswith("]"))


def written_list(text: str) -> list[str]:
    """A list or an array of names as DataFrame.to_csv writes it.

    >>> written_list("['a', 'b,c']"), written_list("['a' 'b']")
    (['a', 'b,c'], ['a', 'b'])
    """
    return [ast.literal_eval(name) if "\\" in name else name[1:-1] for name in _QUOTED.findall(text)]


def _text(cell: Any) -> str:
    """pandas turns the name 524 into a float if its column has a gap."""
    return "" if cell is None else str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def whole_name(name: str) -> str:
    """
    >>> whole_name("conv"), whole_name("conv:input:1"), whole_name("")
    ('conv:output:0', 'conv:input:1', '')
    """
    return "{}:{}:{}".format(*split_tensor_name(name)) if name else ""
