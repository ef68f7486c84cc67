"""Our own table, stored as Parquet."""

import os

import pandas as pd

from msacc_nb.errors import DumpError, PathNotFoundError, explain
from msacc_nb.readers.common.text import PathLike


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
