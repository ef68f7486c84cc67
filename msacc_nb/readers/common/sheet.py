"""A table's cells as text, from CSV or xlsx, with numbers as spreadsheets of any region spell them."""

import re
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from io import BytesIO
from itertools import zip_longest
from statistics import mode
from unicodedata import normalize
from zipfile import BadZipFile, ZipFile

import numpy as np

from msacc_nb.errors import DumpError
from msacc_nb.readers.common.text import MAX_TEXT_BYTES, PathLike, column_key, read_bytes, read_rows
from msacc_nb.tables.formulas import unguarded

BLANKS = frozenset(("", "-", "n/a", "#n/a", "na", "<na>", "none", "null"))
_POINT_NUMBER = re.compile(r"[-+]?[0-9,]*\.[0-9]+(e[-+]?[0-9]+)?", re.IGNORECASE)
_COMMA_NUMBER = re.compile(r"[-+]?[0-9.]*,[0-9]+(e[-+]?[0-9]+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,][0-9]{3})+")
_SPACES = re.compile(r"(?<=[0-9])[\s'’](?=[0-9]{3})")


class Sheet:
    """Columns of stripped text, found by name whatever its case and punctuation. A name may repeat."""

    def __init__(self, path: PathLike, rows: Sequence[Sequence[str]]) -> None:
        self.path = path
        self.header = list(rows[0])
        self.keys = [column_key(name) for name in self.header]
        # Files that were joined end to end repeat their header.
        self.rows = [row for row in rows[1:] if row != rows[0]]
        self._width = max((position + 1 for position, key in enumerate(self.keys) if key), default=0)

    @cached_property
    def _columns(self) -> list[Sequence[str]]:
        return [column[1:] for column in zip_longest(self.header, *self.rows, fillvalue="")]

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return column_key(name) in self.keys

    def named(self, row: Sequence[str]) -> dict[str, str]:
        """A row's cells by `keys`. Raise ValueError if it has more, as unquoted decimal commas give it."""
        if any(row[self._width :]):
            raise ValueError("it has more cells than the header; quote decimal commas, or use points")
        return dict(zip(self.keys, row, strict=False))

    def position(self, name: str) -> int | None:
        return self.keys.index(column_key(name)) if name in self else None

    def cells(self, column: str | int | None) -> Sequence[str]:
        """A column by name or position, as it stands in the file. All "" if there is none."""
        position = self.position(column) if isinstance(column, str) else column
        return [""] * len(self) if position is None else self._columns[position]

    def texts(self, column: str | int | None) -> list[str]:
        """`cells`, without the apostrophes that keep a spreadsheet from running them."""
        return list(map(unguarded, self.cells(column)))

    def numbers(self, column: str | int | None, *, strict: bool = True) -> np.ndarray:
        """Floats, with NaN for a blank. Other text raises DumpError, or is NaN if not `strict`."""
        cells = self.cells(column)
        values = np.full(len(cells), np.nan)
        known: dict[str, float] = {}
        for row, cell in enumerate(cells):
            if cell not in known:
                try:
                    known[cell] = self.number(cell)
                except DumpError:
                    raise
                except ValueError:
                    if strict:
                        raise self.bad_cell(column, cell, "a number") from None
                    known[cell] = np.nan
            values[row] = known[cell]
        return values

    def number(self, cell: str, *, may_group: bool = True) -> float:
        """Raise ValueError for text that is no number. Unless it `may_group` its thousands, any mark is decimal."""
        if "," not in cell and not (cell[-4:-3] == "." and self._decimal_mark == ","):
            try:
                return float(cell)
            except ValueError:
                pass
        text = _SPACES.sub("", normalize("NFKC", unguarded(cell)).replace("−", "-"))
        if text.casefold() in BLANKS:
            return np.nan
        if text in ("#NAME?", "=-inf"):  # what Excel makes of -inf
            return -np.inf
        if text.endswith("%"):
            return self.number(text[:-1].rstrip()) / 100
        if may_group and _GROUPED.fullmatch(text):
            if "," in text and not self._decimal_mark:
                raise DumpError(f"{self.path}: the comma in {cell!r} may mark decimals or thousands. Use a point.")
            return float(
                text.replace(".", "").replace(",", ".") if self._decimal_mark == "," else text.replace(",", "")
            )
        if _COMMA_NUMBER.fullmatch(text):
            return float(text.replace(".", "").replace(",", "."))
        return float(text.replace(",", "") if _POINT_NUMBER.fullmatch(text) else text)

    @cached_property
    def _decimal_mark(self) -> str:
        """The mark in the file's fractions, or "" if none of them settles it."""
        votes = {".": 0, ",": 0}
        for cell in (cell for row in self.rows[:2000] for cell in row if not _GROUPED.fullmatch(cell)):
            votes["."] += bool(_POINT_NUMBER.fullmatch(cell))
            votes[","] += bool(_COMMA_NUMBER.fullmatch(cell))
        return max(votes, key=votes.__getitem__) if any(votes.values()) else ""

    def bad_cell(self, column: str | int | None, cell: str, expected: str) -> DumpError:
        name = self.header[column] if isinstance(column, int) else column
        row = list(self.cells(column)).index(cell) + 1
        return DumpError(
            f"{self.path}: {cell[:80]!r} in column {name}, data row {row}, is not {expected}. "
            "Correct it, or use the file as it was first written."
        )


def read_sheet(path: PathLike, is_header: Callable[[Sequence[str]], bool], expected: str) -> Sheet:
    if not str(path).lower().endswith((".xlsx", ".xlsm")):
        lines = read_rows(path, lambda row: is_header(row) or is_header(_words(row)), expected)
        return Sheet(path, lines if is_header(lines[0]) else _split_at_spaces(path, lines))
    rows: list[list[str]] = []
    for page in _pages(path):
        start = next((number for number, row in enumerate(page[:50]) if is_header(row)), None)
        if start is not None and (not rows or page[start] == rows[0]):  # a long table goes on in further sheets
            rows += page[start:]
    if not rows:
        raise DumpError(f"{path} has no row with {expected}. Check that it is the right file.")
    return Sheet(path, rows)


def _words(row: Sequence[str]) -> list[str]:
    """The titles in a header whose separator is the space."""
    line = ",".join(filter(None, row))
    return line.split(" ") if re.fullmatch(r"[\w ]+", line) else []


def _split_at_spaces(path: PathLike, lines: list[list[str]]) -> list[list[str]]:
    """compare_vector.py writes such a table, with nothing quoted."""
    header, *rows = (",".join(filter(None, line)).split() for line in lines)
    usual = min(len(header), mode(map(len, rows))) if rows else 0
    if uneven := next((row for row in rows if len(row) > usual), None):
        raise DumpError(
            f"{path} is separated by spaces, and the row that starts {' '.join(uneven[:4])!r} has a space in a cell. "
            "Compare again, and write CSV."
        )
    return [header, *rows]


def _pages(path: PathLike) -> list[list[list[str]]]:
    from openpyxl import load_workbook  # slow to import

    data = BytesIO(read_bytes(path))
    try:
        with ZipFile(data) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_TEXT_BYTES:
                raise DumpError(f"{path} unpacks to more than {MAX_TEXT_BYTES >> 20} MiB. Save it as CSV.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles, which we do not read
            book = load_workbook(data, read_only=True, data_only=True)
            pages = []
            for page in book.worksheets:
                page.reset_dimensions()  # the stated size can be wrong
                cells = (["" if cell is None else str(cell).strip() for cell in row] for row in page.values)
                pages.append([row for row in cells if any(row)])
        return pages
    except DumpError:
        raise
    except (BadZipFile, LookupError, OSError, SyntaxError, TypeError, ValueError) as error:
        raise DumpError(f"{path} is not a whole xlsx file ({error}). Save it again, or as CSV.") from None
