"""The CSV of per-tensor statistics that the device writes in place of an op's dump."""

import math
from collections.abc import Sequence

from msacc_nb.containers.ge_header import tensor_form
from msacc_nb.core.dtypes import dtype_name
from msacc_nb.core.layouts import layout_name
from msacc_nb.errors import DumpError
from msacc_nb.readers.common.recorded import statistic
from msacc_nb.readers.common.sheet import Sheet
from msacc_nb.readers.common.text import column_key, read_rows
from msacc_nb.readers.ge.binary import named_tensor
from msacc_nb.readers.ge.names import DumpName
from msacc_nb.tables.tensors import Tensor

_NUMBERS = {"maxvalue": "max", "minvalue": "min", "avgvalue": "mean", "l2norm": "l2_norm", "nancount": "nan_count"}


def read_statistics(path: str, name: DumpName) -> list[Tensor]:
    try:
        sheet = Sheet(path, read_rows(path, _is_header, "the columns Input/Output and Index"))
        if not sheet.rows:
            raise DumpError(f"{path} has a header and no rows. Dump this step again.")
        return [_tensor(name, sheet, sheet.named(row)) for row in sheet.rows]
    except DumpError as error:
        return [named_tensor(path, name, error=str(error))]
    except (ValueError, KeyError, OverflowError) as error:
        return [named_tensor(path, name, error=f"{path} has a damaged row ({error}). Dump this step again.")]


def _is_header(row: Sequence[str]) -> bool:
    return {"inputoutput", "index"} <= set(map(column_key, row))


def _tensor(name: DumpName, sheet: Sheet, cells: dict[str, str]) -> Tensor:
    io = cells["inputoutput"].lower()
    if io not in ("input", "output"):
        raise ValueError(f"{io!r} is neither Input nor Output")
    tensor = named_tensor(None, name, io, int(sheet.number(cells["index"])) % (1 << 31))
    stored = tuple(int(sheet.number(length)) for length in cells["shape"].lower().split("x") if length not in ("-", ""))
    layout, size = layout_name(cells.get("format", "")), int(statistic(sheet, cells.get("datasize", "")) or 0)
    tensor.form = tensor_form(dtype_name(cells["datatype"]), layout, stored, (), "", 1, size)

    def number(key: str) -> float:
        figure = statistic(sheet, cells.get(key, ""))
        return math.nan if figure is None else figure

    numbers = {column: number(key) for key, column in _NUMBERS.items()}
    numbers["inf_count"] = number("negativeinfcount") + number("positiveinfcount")
    tensor.extra = {**(tensor.extra or {}), **numbers}
    return tensor
