"""Our own table as Parquet, CSV or xlsx: from `write_result`, from pandas, or saved again by a spreadsheet."""

import os
import re
from collections.abc import Callable, Collection
from typing import Any

import pandas as pd

from msacc_nb.errors import DumpError, PathNotFoundError, explain
from msacc_nb.readers.common.cells import written_list
from msacc_nb.readers.common.sheet import Sheet
from msacc_nb.readers.common.text import PathLike, column_key
from msacc_nb.tables import as_shape, frame, optional_integers, split_tensor_name
from msacc_nb.tables.formulas import unguarded
from msacc_nb.tables.schema import STORED, Holds

LOOKS_FOR = "our own table (tensor, status, rel_l2_error, ...)"

_NAMES = {column_key(name): name for name in STORED}
_FLAGS = {"true": True, "false": False, "1": True, "0": False, "1.0": True, "0.0": False, "": None}
_FLAGS |= {"wahr": True, "falsch": False, "vrai": True, "faux": False, "yes": True, "no": False}
_TOLD_BY = frozenset(map(column_key, ("status", "verdict", "rel_l2_error", "cosine", "max_abs_error")))


def is_header(keys: Collection[str]) -> bool:
    return "tensor" in keys and not _TOLD_BY.isdisjoint(keys)


def read(sheet: Sheet) -> pd.DataFrame:
    _refuse_cut_file(sheet)
    sheet = _without_remarks(sheet)
    columns: dict[str, Any] = {}
    for position, (title, key) in enumerate(zip(sheet.header, sheet.keys, strict=True)):
        name = _NAMES.get(key, unguarded(title))
        if title and not title.startswith("Unnamed: ") and name not in columns:
            columns[name] = _READERS.get(STORED.get(name), _inferred)(sheet, position)
    if "op" in columns:
        columns["op"] = list(map(_op_name, columns["tensor"], columns["op"], strict=True))
    for prefix in ("", "golden_"):
        if f"{prefix}storage" in columns and f"{prefix}dtype" in columns:  # only a row with no form has None here
            cells = zip(columns[f"{prefix}storage"], columns[f"{prefix}dtype"], strict=True)
            columns[f"{prefix}storage"] = [storage or ("" if dtype else None) for storage, dtype in cells]
    return frame(columns)


def _refuse_cut_file(sheet: Sheet) -> None:
    """A spreadsheet may drop the empty cells that end each row, but not those of the last row alone."""
    lengths = list(map(len, sheet.rows))
    if len(lengths) > 1 and lengths[-1] < len(sheet.header) - 1 < min(lengths[:-1]):
        raise DumpError(f"{sheet.path} ends in the middle of a row, so rows may be lost. Copy it again.")


def _without_remarks(sheet: Sheet) -> Sheet:
    """Drop what a person added below the header or the table, such as units or totals."""
    names, statuses = sheet.cells("tensor"), sheet.cells("status" if "status" in sheet else "tensor")
    rows = [row for row, name, status in zip(sheet.rows, names, statuses, strict=True) if status or ":" in name]
    return sheet if len(rows) == len(sheet) else Sheet(sheet.path, [sheet.header, *rows])


def _op_name(tensor: str, op: str) -> str:
    """A spreadsheet turns 007 into 7 and 1-2 into a date, but leaves `tensor` alone."""
    name = split_tensor_name(tensor)[0]
    return op if name == op or name.startswith(f"{op}#") else re.sub(r"#[0-9]+$", "", name)


def _integers(sheet: Sheet, position: int) -> Any:
    values: list[int | None] = []
    for cell, number in zip(sheet.cells(position), sheet.numbers(position).tolist(), strict=True):
        if number == number and not (number.is_integer() and abs(number) < 2**63):
            raise sheet.bad_cell(position, cell, "a whole number")
        values.append(None if number != number else int(cell) if cell.isdecimal() else int(number))
    return optional_integers(values)


def _each(parse: Callable[[str], Any], expected: str) -> Callable[[Sheet, int], list[Any]]:
    def read_column(sheet: Sheet, position: int) -> list[Any]:
        parsed = {}
        for cell in dict.fromkeys(sheet.cells(position)):
            try:
                parsed[cell] = parse(unguarded(cell))
            except KeyError, SyntaxError, ValueError:
                raise sheet.bad_cell(position, cell, expected) from None
        return [parsed[cell] for cell in sheet.cells(position)]

    return read_column


def _shape(cell: str) -> tuple[int, ...] | None:
    """
    >>> _shape("(1, 3)"), _shape("[ 1 64]"), _shape("()"), _shape("")
    ((1, 3), (1, 64), (), None)
    """
    shape = as_shape(cell)
    if cell and shape is None:
        raise ValueError(cell)
    return shape


def _names(cell: str) -> list[str]:
    if cell and not (cell[0] in "([" and cell[-1] in ")]"):
        raise ValueError(cell)
    return written_list(cell)


def _inferred(sheet: Sheet, position: int) -> Any:
    """A column of the user's own, such as an extra metric or a note."""
    cells = set(sheet.cells(position)) - {""}
    if cells and {cell.lower() for cell in cells} <= {"true", "false"}:
        return _READERS[Holds.FLAG](sheet, position)
    if any(re.match(r"0[0-9]", cell) for cell in cells):
        return sheet.texts(position)
    try:
        if cells and all(re.fullmatch(r"-?[0-9]{1,18}", cell) for cell in sheet.cells(position)):
            return _integers(sheet, position)
        return sheet.numbers(position)
    except DumpError:
        return sheet.texts(position)


_READERS: dict[Holds | None, Callable[[Sheet, int], Any]] = {
    Holds.TEXT: Sheet.texts,
    Holds.OPTIONAL_TEXT: lambda sheet, position: [text or None for text in sheet.texts(position)],
    Holds.FLOAT: Sheet.numbers,
    Holds.INTEGER: _integers,
    Holds.OPTIONAL_INTEGER: _integers,
    Holds.FLAG: _each(lambda cell: _FLAGS[cell.lower()], "True or False"),
    Holds.SHAPE: _each(_shape, "a shape"),
    Holds.NAMES: _each(_names, "a list of names"),
}


def is_parquet(path: PathLike) -> bool:
    name = os.path.expanduser(path)
    if os.path.isdir(name):
        raise DumpError(f"{name} is a folder. Pass the result file in it, or give dump folders to compare().")
    try:
        with open(name, "rb") as file:
            return file.read(4) == b"PAR1"
    except OSError as error:
        raise (PathNotFoundError if isinstance(error, FileNotFoundError) else DumpError)(explain(name, error)) from None


def read_parquet(path: PathLike) -> pd.DataFrame:
    import pyarrow

    try:
        table = pd.read_parquet(os.path.abspath(os.path.expanduser(path)))
    except (pyarrow.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        raise DumpError(f"{path} is not a whole Parquet file ({error}). Copy it again.") from None
    # A table that was saved indexed by tensor gets that column back.
    named = [name for name in table.index.names if name is not None and name not in table]
    table = (table.reset_index(named) if named else table).reset_index(drop=True)
    if "tensor" not in table:
        raise DumpError(f"{path} has no column 'tensor', so it is no result. Save the table that compare() returns.")
    return table
