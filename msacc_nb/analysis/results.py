"""`read_result`: a stored or foreign result as a comparison table, with verdicts."""

import pandas as pd

from msacc_nb.analysis.diagnosis.assessment import assess
from msacc_nb.readers.results import read_columns
from msacc_nb.readers.text import PathLike
from msacc_nb.tables.comparisons import completed, in_column_order


def read_result(path: PathLike) -> pd.DataFrame:
    """Open a stored comparison table, or another tool's result file, for `diagnose` and `explore`.

    Parameters
    ----------
    path
        Our own table as Parquet, CSV or xlsx, or a result file of msaccucmp, msprobe or PyPTO.

    Returns
    -------
    A comparison table. Columns that the file lacks are filled in, and a file with no verdicts is judged.
    """
    stored = read_columns(path)
    table = completed(stored)
    return table if "verdict" in stored else in_column_order(assess(table))
