"""statistic.csv: a row of figures for each tensor, in place of its values or beside them."""

import math
import re
from collections.abc import Sequence
from typing import Any

from msacc_nb.core import Form, check_shape, dtype_name
from msacc_nb.readers.common.recorded import statistic, statistics_columns
from msacc_nb.readers.common.sheet import Sheet
from msacc_nb.readers.common.text import column_key, read_rows
from msacc_nb.readers.mindspore.files import in_dumped_layout
from msacc_nb.readers.mindspore.names import DumpedFile

_SYNONYMS = {
    "inputoutput": "io",
    **dict.fromkeys(("l2normvalue", "l2value"), "l2norm"),
    "md5value": "md5",
    "timestamp": "time",
}
_NEEDED = {"opname", "io", "slot", "shape"}
_SHAPE = re.compile(r"[-(\[]?[0-9,; ]*[)\]]?")  # a spreadsheet takes (512) for -512


def read_statistics(path: str) -> list[DumpedFile]:
    """A damaged row costs only itself."""
    header, *rows = read_rows(path, lambda row: set(_keys(row)) >= _NEEDED, "the columns Op Name, IO, Slot and Shape")
    keys = _keys(header)
    while not keys[-1]:
        keys.pop()
    sheet = Sheet(path, [keys, *(_with_whole_shape(row, keys.index("shape")) for row in rows if row != header)])
    entries: list[DumpedFile] = []
    for number, row in enumerate(sheet.rows, 1):
        cells = dict(zip(keys, row, strict=False))
        # The rows are in the order of writing, which a timestamp no longer shows once a spreadsheet has rounded it.
        time = max(_time(sheet, cells.get("time", "")), entries[-1].time + 1 if entries else 0)
        entry = DumpedFile(cells.get("optype", ""), cells.get("opname") or f"row {number}", time, "output")
        try:
            _fill(entry, sheet, sheet.named(row))
        except (ValueError, KeyError) as error:
            problem = "cells are missing" if len(cells) < len(keys) else error
            entry.error = f"{path} is damaged in data row {number} ({problem}). Dump this step again."
        entries.append(entry)
    empty = f"{path} has a header and no rows. The run may have stopped here: dump this step again."
    return entries or [DumpedFile("", "statistic.csv", 0, "output", error=empty)]


def _keys(header: Sequence[str]) -> list[str]:
    return [_SYNONYMS.get(key, key) for key in map(column_key, header)]


def _time(sheet: Sheet, cell: str) -> int:
    try:
        return int(statistic(sheet, cell) or 0)
    except ValueError, OverflowError:
        return 0


def _with_whole_shape(row: list[str], start: int) -> list[str]:
    """One writer leaves `(2,3)` unquoted."""
    if start >= len(row) or not row[start].startswith(("(", "[")) or row[start].endswith((")", "]")):
        return row
    end = next((index for index in range(start, len(row)) if row[index].endswith((")", "]"))), len(row)) + 1
    return [*row[:start], ",".join(row[start:end]), *row[end:]]


def _fill(entry: DumpedFile, sheet: Sheet, cells: dict[str, str]) -> None:
    if cells["io"].lower() not in ("input", "output"):
        raise ValueError(f"{cells['io']!r} is neither input nor output")
    entry.io, entry.slot = cells["io"].lower(), int(cells["slot"].removesuffix(".0")) % (1 << 31)
    if len(cells) < len(sheet.keys) or not _SHAPE.fullmatch(cells["shape"]):
        raise ValueError(f"{cells['shape']!r} is no shape")
    shape = tuple(map(int, re.findall("[0-9]+", cells["shape"])))
    check_shape(shape)
    entry.dtype = dtype_name(cells.get("datatype") or "undefined")
    entry.form = in_dumped_layout(Form(entry.dtype, shape), cells.get("format", ""))
    if entry.dtype.startswith("unsupported"):
        entry.extra["excuse"] = f"MindSpore computes no statistics for its data type, {entry.dtype}"
        return
    entry.extra = _figures(sheet, cells, is_empty=0 in shape)
    if shape == () and entry.io == "input" and entry.extra["max"] is not None:
        number = entry.extra["max"]
        entry.extra["value"] = str(bool(number)).lower() if entry.dtype == "bool" else f"{number:g}"


def _figures(sheet: Sheet, cells: dict[str, str], *, is_empty: bool) -> dict[str, Any]:
    low, high, mean, norm, nans, *infinities = (
        statistic(sheet, cells.get(key, ""))
        for key in ("minvalue", "maxvalue", "avgvalue", "l2norm", "nancount", "negativeinfcount", "positiveinfcount")
    )
    if is_empty:
        return statistics_columns(None, None, None, 0.0)
    if nans is None and cells.get("maxvalue", "").lower() == "null":  # it has no finite element
        high = math.nan
    # These extremes leave infinities out, where those of other tools do not.
    low, high = -math.inf if infinities[0] else low, math.inf if infinities[1] else high
    figures = statistics_columns(low, high, mean, norm)
    if nans is not None:
        figures["nan_count"] = nans
    if infinities != [None, None]:
        figures["inf_count"] = max(sum(count or 0.0 for count in infinities), figures.get("inf_count", 0.0))
    if re.fullmatch("[0-9a-fA-F]{8,}", checksum := cells.get("md5") or cells.get("sha1", "")):
        figures["checksum"] = checksum.lower()
    return figures
