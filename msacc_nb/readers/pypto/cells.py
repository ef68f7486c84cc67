"""The cells that both of PyPTO's CSV files share, whichever version spelt them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from msacc_nb.core import Shape, check_shape, dtype_name
from msacc_nb.readers.common.sheet import Sheet

_PASS_COLUMNS = ("passName", "PHASE_NAME", "B>PHASE_NAME")
_SHAPE = re.compile(r"\[\s*((?:[0-9]{1,18}\s*,\s*)*[0-9]{1,18})?\s*\]")
_DTYPES = {
    "fp8": "float8_e4m3fn",
    "fp8e4m3": "float8_e4m3fn",
    "fp8e5m2": "float8_e5m2",
    "fp8e8m0": "float8_e8m0fnu",
    "hf8": "hifloat8",
    "hf4": "hifloat4",
    "fp4_e2m1": "float4_e2m1fn",
    "fp4_e1m2": "float4_e1m2",
}


class Context(NamedTuple):
    """One run of one of the program's functions."""

    function: str
    loop: str


def without_notes(sheet: Sheet) -> Sheet:
    """Drop totals and the like. PyPTO's rows name a pass or, if cut short, at least begin with their number."""
    passes = sheet.cells(next(filter(sheet.__contains__, _PASS_COLUMNS), None))
    rows = [row for row, name in zip(sheet.rows, passes, strict=True) if name or row[0].isdecimal()]
    return sheet if len(rows) == len(sheet) else Sheet(sheet.path, [sheet.header, *rows])


def records(sheet: Sheet, spellings: Mapping[str, Sequence[str]]) -> Iterator[dict[str, str]]:
    """Each row, with a column under the first of its spellings that the file has, and the pass's as "pass"."""
    spellings = {"pass": _PASS_COLUMNS, **spellings}
    columns = [sheet.cells(next(filter(sheet.__contains__, names), None)) for names in spellings.values()]
    return (dict(zip(spellings, cells, strict=True)) for cells in zip(*columns, strict=True))


@lru_cache(maxsize=4096)
def parse_shape(text: str) -> Shape | None:
    """A shape or an offset; None for any other text.

    >>> parse_shape("[8, 64]"), parse_shape("[8,1]"), parse_shape("[8, 1], [8, 1]")
    ((8, 64), (8, 1), None)
    """
    match = _SHAPE.fullmatch(text)
    if not match:
        return None
    shape = tuple(int(length.strip()) for length in match[1].split(",")) if match[1] else ()
    try:
        check_shape(shape)
    except ValueError:
        return None
    return shape


@lru_cache(maxsize=256)
def parse_dtype(text: str) -> str:
    name = dtype_name(text)
    return _DTYPES.get(name, name)


def parse_slot(flag: str) -> int:
    """
    >>> parse_slot("output2"), parse_slot("o1"), parse_slot("")
    (2, 1, 0)
    """
    match = re.search("[0-9]{1,9}$", flag)
    return int(match[0]) if match else 0


def prefixes(contexts: Sequence[Context]) -> dict[Context, str]:
    """What goes before an op's name: its function and its loop indexes, where the file has more than one.

    >>> list(prefixes([Context("f", "i=0"), Context("f", "i=1")]).values())
    ['i=0/', 'i=1/']
    """
    distinct = dict.fromkeys(contexts)
    varies = [len(set(filter(None, parts))) > 1 for parts in zip(*distinct, strict=True)]
    return {
        context: "".join(f"{part}/" for part, shown in zip(context, varies, strict=True) if shown and part)
        for context in distinct
    }
