"""Result files, ours and other tools', as the columns of a comparison table.

A format is one module, named in `vendors.RESULT_FORMATS`, with three names:

- ``LOOKS_FOR``, words for the error about a file of no known format;
- ``is_header(keys)``, which gets a row's cells as a set of `column_key`;
- ``read(sheet)``, which gives a DataFrame with `tensor` and whichever other columns the file has.
"""

from collections.abc import Sequence
from types import ModuleType

import pandas as pd

from msacc_nb.readers.common.gc_pause import collection_paused
from msacc_nb.readers.common.sheet import read_sheet
from msacc_nb.readers.common.text import PathLike, column_key
from msacc_nb.readers.msaccucmp import result as msaccucmp
from msacc_nb.readers.msaccucmp.result import with_likely_dtypes
from msacc_nb.readers.own.result import is_parquet, read_parquet
from msacc_nb.readers.vendors import RESULT_FORMATS, modules


@collection_paused()
def read_columns(path: PathLike, *, guess_dtypes: bool = True) -> pd.DataFrame:
    """What the file holds, in our column names."""
    if is_parquet(path):
        return read_parquet(path)
    formats = modules(RESULT_FORMATS)

    def format_of(row: Sequence[str]) -> ModuleType | None:
        keys = set(map(column_key, row))
        return next((module for module in formats if module.is_header(keys)), None)

    expected = "the header of " + ", or of ".join(module.LOOKS_FOR for module in formats)
    sheet = read_sheet(path, lambda row: format_of(row) is not None, expected)
    module = next(module for module in formats if module is format_of(sheet.header))
    table = module.read(sheet)
    return with_likely_dtypes(table) if guess_dtypes and module is msaccucmp else table
