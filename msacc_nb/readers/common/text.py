"""Text files as people save them: JSON and CSV, plain or gzipped, with errors that name the file."""

import csv
import gzip
import io
import json
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

from msacc_nb.errors import DumpError, PathNotFoundError, explain

MAX_TEXT_BYTES = 512 << 20
MAX_GZIP_RATIO = 200  # real graphs reach 50

PathLike = str | os.PathLike[str]


@contextmanager
def opened(path: PathLike) -> Iterator[BinaryIO]:
    """The file for reading, unpacked if its name ends in .gz. Failures in the block name the file."""
    name = os.path.expanduser(path)
    try:
        with gzip.open(name) if name.lower().endswith(".gz") else open(name, "rb") as file:
            yield cast(BinaryIO, file)
    except DumpError:
        raise
    except FileNotFoundError as error:
        raise PathNotFoundError(explain(name, error)) from None
    except IsADirectoryError:
        raise DumpError(f"{name} is a folder. Pass the file in it.") from None
    except EOFError, zlib.error, gzip.BadGzipFile:
        raise DumpError(f"{name} is not a whole gzip file. Copy it again.") from None
    except OSError as error:
        raise DumpError(explain(name, error)) from None


def read_bytes(path: PathLike, limit: int = MAX_TEXT_BYTES) -> bytes:
    with opened(path) as file:
        size = os.fstat(file.fileno()).st_size
        if isinstance(file, gzip.GzipFile):  # measure first, so that a bomb is refused without being held
            limit = min(limit, max(MAX_GZIP_RATIO * size, 16 << 20))
            size = file.seek(limit + 1)
        if size > limit:
            raise _too_large(os.fspath(path), limit)
        file.seek(0)
        return file.read(size)


def _too_large(name: str, limit: int) -> DumpError:
    return DumpError(f"{name} is above the limit of {limit >> 20} MiB for such a file. Check that it is the right one.")


def read_text(path: PathLike, limit: int = MAX_TEXT_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DumpError(f"{path} is not UTF-8 text (byte {error.start:,}). Save it as UTF-8.") from None


def parse_json(text: str, path: PathLike) -> Any:
    """Bare NaN and Infinity are accepted, since Python's writers emit them."""
    try:
        document = json.loads(text)
        if "\\ud" in text or "\\uD" in text:
            # This raises on half a surrogate pair, which no table can hold.
            json.dumps(document, ensure_ascii=False).encode()
        return document
    except MemoryError:
        raise DumpError(f"{path} does not fit in memory once parsed. Check that it is the right file.") from None
    except (ValueError, RecursionError) as error:
        raise DumpError(
            f"{path} is not valid JSON ({error}). Repair it, or copy it again if it was cut short."
        ) from None


def read_json(path: PathLike, limit: int = MAX_TEXT_BYTES) -> Any:
    return parse_json(read_text(path, limit), path)


def read_rows(path: PathLike, is_first_row: Callable[[Sequence[str]], bool], expected: str) -> list[list[str]]:
    """A CSV file's rows as stripped text, from the first that `is_first_row` accepts, usually the header.

    The separator is the first of comma, semicolon, tab and bar that gives such a row. Titles above it,
    empty rows and empty leading columns are dropped. `expected` describes that row for the error.
    """
    text = read_text(path)
    for separator in ",;\t|":
        try:
            head = _rows(text[: 1 << 18], separator)[:50]
            start = next((number for number, row in enumerate(head) if is_first_row(row[_indent(row) :])), None)
            if start is not None:
                rows = _rows(text, separator)[start:]
                indent = _indent(rows[0])
                return [row[indent:] for row in rows if any(row[indent:])] if indent else rows
        except csv.Error as error:
            raise DumpError(f"{path} is not valid CSV ({error}). Save it again as CSV.") from None
    raise DumpError(f"{path} has no row with {expected}. Check that it is the right file, and save it as CSV.")


def _rows(text: str, separator: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return [row for cells in reader if any(row := [cell.strip() for cell in cells])]


def _indent(row: Sequence[str]) -> int:
    return next(number for number, cell in enumerate(row) if cell)


def column_key(name: object) -> str:
    """A header cell without case, spaces or punctuation, for looking it up.

    >>> column_key(" Golden_Tensor ") == column_key("golden tensor")
    True
    """
    return "".join(character for character in str(name).casefold() if character.isalnum())
