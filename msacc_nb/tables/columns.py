"""Read and write a table's columns. An absent one reads as empty, and one that the schema lacks is an error."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.containers.memory import owners
from msacc_nb.tables.schema import COLUMNS, declared

_PATHS = ("path", "golden_path")
_COLUMN_OF = {column.words: name for name, column in COLUMNS.items() if column.words}
_PLAIN = {name: {word: word.value for word in words} for words, name in _COLUMN_OF.items()}


def texts(column: pd.Series) -> list[str]:
    """A text column as a list, with "" for empty cells."""
    return column.to_numpy(object, na_value="").tolist()


def numbers(table: pd.DataFrame, name: str) -> np.ndarray:
    return table[name].to_numpy(float, na_value=np.nan) if declared(name) in table else np.full(len(table), np.nan)


def words(table: pd.DataFrame, name: str) -> list[str]:
    return texts(table[name]) if declared(name) in table else [""] * len(table)


def cells(table: pd.DataFrame, name: str) -> list[Any]:
    """With None for empty ones."""
    return table[name].to_numpy(object, na_value=None).tolist() if declared(name) in table else [None] * len(table)


def is_among(table: pd.DataFrame, name: str, *values: object) -> np.ndarray:
    return table[name].isin(values).to_numpy(bool, copy=True) if declared(name) in table else np.zeros(len(table), bool)


def has(table: pd.DataFrame, *wanted: StrEnum) -> np.ndarray:
    """The rows that have one of these words, all of one column."""
    (name,) = {_COLUMN_OF[type(word)] for word in wanted}
    return is_among(table, name, *(word.value for word in wanted))


def group_codes(table: pd.DataFrame, *names: str) -> np.ndarray:
    """Numbers the distinct combinations of these columns, in order of appearance."""
    codes = np.zeros(len(table), np.int64)
    for name in names:
        if declared(name) in table:
            column, distinct = pd.factorize(table[name])
            codes = pd.factorize(codes * (len(distinct) + 1) + column + 1)[0]
    return codes


def upstream_rows(table: pd.DataFrame, column: str = "upstream") -> list[list[int]]:
    """A column of tensors' names, as positions. Names that the row's scope, step and rank lack are dropped."""
    places = group_codes(table, "scope", "step", "rank").tolist()
    row_of = {key: row for row, key in enumerate(zip(places, words(table, "tensor"), strict=True))}
    listed = (cell if isinstance(cell, list | tuple | np.ndarray) else () for cell in cells(table, column))
    return [
        [row for name in names if (row := row_of.get((place, name))) is not None]
        for place, names in zip(places, listed, strict=True)
    ]


def optional_integers(values: Sequence[int | None]) -> pd.arrays.IntegerArray:
    missing = np.array([value is None for value in values], bool)
    return pd.arrays.IntegerArray(np.array([value or 0 for value in values], np.int64), missing)


def frame(columns: Mapping[str, Any], index: pd.Index | None = None) -> pd.DataFrame:
    """A DataFrame in which tuples stay cells, words become text, and an empty column is not taken for floats."""
    table = pd.DataFrame({name: _column(name, values) for name, values in columns.items()}, copy=False)
    return table if index is None else table.set_axis(index)


def with_columns(table: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """`assign`, without its cost for each column of a wide table."""
    kept = table.drop(columns=[name for name in columns if name in table])
    return pd.concat([kept, frame(columns, table.index)], axis=1)[list(dict.fromkeys([*table, *columns]))]


def _column(name: str, values: Any) -> Any:
    if name in _PATHS and not isinstance(getattr(values, "dtype", None), pd.StringDtype) and (kept := owners(values)):
        return pd.Series(kept, dtype=object)  # pandas' own text type would keep only the characters
    if not isinstance(values, list):
        return values
    if plain := _PLAIN.get(name):
        values = list(map(plain.get, values, values, strict=True))
    first = next((value for value in values if value is not None), None)
    if first is None or isinstance(first, tuple | list | dict):
        return pd.Series(np.fromiter(values, object, len(values)), dtype=object)
    return values
