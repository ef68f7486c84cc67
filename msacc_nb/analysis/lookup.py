"""Find the rows that a user means."""

import pandas as pd

from msacc_nb.errors import DumpError, some
from msacc_nb.tables import Edges, Status, has, is_among, split_tensor_name, tensor_name


def rows_named(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """The rows of a tensor, in every step and rank. An op's name means its output 0, and a golden's name serves too."""
    tensor = tensor_name(*split_tensor_name(name))
    ran = ~has(table, Status.MISSING)
    by_name, by_golden = is_among(table, "tensor", tensor), is_among(table, "golden_tensor", tensor)
    for chosen in (by_name & ran, by_golden & is_among(table, "io", "output") & ran, by_name, by_golden):
        if chosen.any():
            return table[chosen]
    raise DumpError(f"No tensor is named {name!r}. The table's last are {some(table['tensor'][::-1])}.")


def rows_beside(table: pd.DataFrame, row: pd.Series) -> pd.DataFrame:
    """Those of the row's scope, step and rank."""
    for name in table.columns.intersection(["scope", "step", "rank"]):
        table = table[table[name].isna() if pd.isna(row[name]) else is_among(table, name, row[name])]
    return table


def output_rows(table: pd.DataFrame, name: str | None) -> pd.DataFrame:
    """The compared rows of this name or, with none, the outputs that no op consumes."""
    named = table[is_among(table, "io", "output")] if name is None else rows_named(table, name)
    rows = named[has(named, Status.COMPARED) & (named["elements"] > 0)].sort_values("order", kind="stable")
    if rows.empty:
        raise DumpError(f"{name or 'No output'} has{' no' if name else ''} compared values. See the `reason` column.")
    if name is not None:
        return rows
    if has(table, Edges.GRAPH).any():
        consumed = {tensor for tensors in table["upstream"] for tensor in tensors}
        if len(unconsumed := rows[~rows["tensor"].isin(consumed)]):
            return unconsumed
    return rows[rows["op"] == rows.groupby(["scope", "step", "rank"], dropna=False)["op"].transform("last")]
