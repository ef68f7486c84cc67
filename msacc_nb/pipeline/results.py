"""`read_result`: a stored or foreign result as a comparison table, with verdicts."""

import pandas as pd

from msacc_nb.diagnosis.assessment import assess
from msacc_nb.measuring.statistics import compare_statistics
from msacc_nb.pairing.edges import table_edges
from msacc_nb.readers.common.text import PathLike
from msacc_nb.readers.graphs.load import Graph
from msacc_nb.readers.result import read_columns
from msacc_nb.tables import Edges, Status, completed, frame, in_column_order

_JUDGEMENTS = ("upstream_error", "verdict", "noise", "score", "kind", "evidence")


def read_result(path: PathLike, *, graph: Graph | None = None, guess_dtypes: bool = True) -> pd.DataFrame:
    """Open a stored comparison table, or another tool's result file, for `diagnose` and `explore`.

    Parameters
    ----------
    path
        Our own table as Parquet, CSV or xlsx, or a result file of msaccucmp, msprobe or PyPTO.
    graph
        The model's graph, for a file that does not say which op feeds which. Without it, an op is taken
        to be fed by its dumped inputs, or else by the op before it.
    guess_dtypes
        msaccucmp shows bfloat16 as float32 and float8 as float64. By default such rows are taken for the narrow
        type if their errors look like its rounding. Pass False if you know that the types are as shown.

    Returns
    -------
    A comparison table. Columns that the file lacks are filled in, and a file with no verdicts is judged.
    """
    stored = read_columns(path, guess_dtypes=guess_dtypes)
    table = completed(stored)
    if "l2_norm" in stored and "verdict" not in stored:
        table = compare_statistics(table)
    knows_edges = any(name in stored and stored[name].notna().all() for name in ("edges", "upstream"))
    if not knows_edges:
        table[["upstream", "edges"]] = _edges(table.assign(upstream=stored.get("upstream")), graph)
    if all(name in stored for name in _JUDGEMENTS):
        return table
    kept = {name: table[name] for name in _JUDGEMENTS if name in stored}
    return in_column_order(assess(table, read_files=False).assign(**kept))


def _edges(table: pd.DataFrame, graph: Graph | None) -> pd.DataFrame:
    """Among the compared rows only: a constant that was listed but never dumped feeds no error."""
    compared = table[table["status"] == Status.COMPARED]
    found = dict(zip(compared.index, zip(*table_edges(compared, graph), strict=True), strict=True))
    rows = [found.get(row, ([], Edges.NONE)) for row in table.index]
    return frame({"upstream": [row[0] for row in rows], "edges": [row[1] for row in rows]})
