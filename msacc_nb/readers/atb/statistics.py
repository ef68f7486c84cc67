"""statistic.csv: a row for each tensor of a round, with its figures unless only tensors were dumped."""

import re
from collections.abc import Iterator, Sequence

from msacc_nb.containers.atb import atb_form
from msacc_nb.core.dtypes import dtype_name
from msacc_nb.core.layouts import layout_name
from msacc_nb.readers.common.recorded import statistic, statistics_columns
from msacc_nb.readers.common.sheet import Sheet
from msacc_nb.readers.common.text import column_key, read_rows
from msacc_nb.tables.tensors import Tensor

_HEADER = re.compile(rb"device.and.pid", re.IGNORECASE)
_COLUMNS = ("opname", "opid", "inputoutput", "index", "dtype", "format", "shape")
_FIGURES = ("min", "max", "mean", "norm")
_DECIMALS = 6


def is_statistics(head: bytes) -> bool:
    return _HEADER.search(head) is not None


def read_statistics(path: str) -> Iterator[tuple[tuple[str, ...], Tensor]]:
    """Each tensor, after the folders that its op would have. A damaged row costs only itself."""
    sheet = Sheet(path, read_rows(path, _is_header, "the columns Op Name, Op Id, Input/Output, Index and Shape"))
    if not sheet.rows:
        yield ("statistic.csv",), Tensor("", "output", 0, None, error=f"{path} has no rows. Dump this round again.")
    for number, row in enumerate(sheet.rows, 1):
        cells = dict(zip(sheet.keys, row, strict=False))
        ops: tuple[str, ...] = (f"row {number}",)
        tensor = Tensor("", "output", 0, None)
        try:
            ids, names = cells["opid"].split("_"), cells["opname"].split("/")
            if len(ids) != len(names):
                raise ValueError(f"the id {cells['opid']!r} does not fit the name {cells['opname']!r}")
            if cells["inputoutput"].lower() not in ("input", "output"):
                raise ValueError(f"{cells['inputoutput']!r} is neither input nor output")
            tensor.io, tensor.slot = cells["inputoutput"].lower(), int(sheet.number(cells["index"])) % (1 << 31)
            ops = tuple(map("_".join, zip(ids, names, strict=True)))
            _fill(tensor, cells, row, sheet)
        except (ValueError, KeyError, OverflowError) as error:
            problem = "cells are missing" if isinstance(error, KeyError) else error
            tensor.error = f"{path} is damaged in data row {number} ({problem}). Dump this round again."
        yield ops, tensor


def _is_header(row: Sequence[str]) -> bool:
    return set(map(column_key, row)) >= set(_COLUMNS)


def _fill(tensor: Tensor, cells: dict[str, str], row: Sequence[str], sheet: Sheet) -> None:
    dims = tuple(int(sheet.number(length)) for length in cells["shape"].lower().split("x") if length)
    layout = "ND" if cells["format"].lower().startswith("undefined") else layout_name(cells["format"])
    tensor.form = atb_form(dtype_name(cells["dtype"]), layout, dims)
    if tensor.form.disk_type.kind == "complex":  # its figures have commas, and are not quoted
        return
    cells = sheet.named(row)
    low, high, mean, norm = (statistic(sheet, cells[name]) for name in _FIGURES)
    if (low, high, mean, norm) != (None,) * 4:
        tensor.extra = {**statistics_columns(low, high, mean, norm), "decimals": _DECIMALS}
    elif (file := cells.get("tensorpath", "")).endswith(".bin"):
        tensor.error = f"{sheet.path} lists {file}, which is not beside it. Copy or pass the round's whole folder."
