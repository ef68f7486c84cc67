"""`write_result`: the whole comparison table, in a file that `read_result` opens."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.containers.atomic import replacing
from msacc_nb.errors import DumpError
from msacc_nb.readers.common.text import PathLike
from msacc_nb.tables.formulas import guarded
from msacc_nb.tables.schema import STORED, Holds

SUFFIXES = (".parquet", ".csv")


def write_result(table: pd.DataFrame, path: PathLike) -> Path:
    """Save a table with all its columns, as Parquet or as a CSV that is safe to open in a spreadsheet.

    Parameters
    ----------
    table
        A comparison table, whole or filtered.
    path
        A name that ends in ``.parquet`` or ``.csv``. The file appears whole or not at all.
    """
    target = Path(path).expanduser()
    if target.suffix.lower() not in SUFFIXES:
        raise DumpError(f"{path} must end in .parquet or .csv, so that its format is known.")
    if any(name is not None and name not in table for name in table.index.names):
        table = table.reset_index()
    with replacing(target) as draft:
        if target.suffix.lower() == ".parquet":
            table.to_parquet(draft, index=False)
        else:
            cells = {guarded(str(name)): _for_spreadsheet(table[name], STORED.get(name)) for name in table}
            # Excel takes a file with no byte-order mark for the local code page.
            pd.DataFrame(cells).to_csv(draft, index=False, encoding="utf-8-sig", lineterminator="\r\n")
    return target


def _for_spreadsheet(column: pd.Series, kind: Holds | None) -> Any:
    if pd.api.types.is_numeric_dtype(column):
        return column.array
    cells = column.to_numpy(object, na_value=None).tolist()
    # NumPy would print a long array with an ellipsis.
    cells = [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells]
    return [cell if cell is None else guarded(str(tuple(cell) if kind is Holds.SHAPE else cell)) for cell in cells]
