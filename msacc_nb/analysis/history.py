"""Error across steps, ranks and runs."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from msacc_nb.analysis.lookup import rows_named
from msacc_nb.diagnosis.suspects import described, suspect_rows
from msacc_nb.diagnosis.verdicts import assessed
from msacc_nb.errors import DumpError
from msacc_nb.tables import Verdict, has

_OVER_TIME = ("scope", "step", "rank", "tensor", "verdict", "rel_l2_error", "cosine", "max_abs_error", "noise")


def first_diverging_step(table: pd.DataFrame) -> int | None:
    """The first step in which a tensor is worse than rounding explains, or None if there is none."""
    table = _with(assessed(table), "step")
    steps = table.loc[has(table, Verdict.SUSPECT, Verdict.AFFECTED), "step"].dropna()
    return int(steps.min()) if len(steps) else None


def differing_ranks(table: pd.DataFrame) -> pd.DataFrame:
    """Find the ranks on which error starts, leaving out those that only receive it through a collective op.

    Returns
    -------
    `diagnose`'s top row for each such rank, at its first such step. `ranks_alike` counts the ranks that have a
    suspect in that op and step: 1 points to a device or its data, and all of them to the op. The rarest come first.
    """
    suspects = described(suspect_rows(_with(assessed(table), "rank")))
    alike = suspects.groupby(["scope", "step", "op"], dropna=False)["rank"].transform("nunique")
    suspects = suspects.assign(ranks_alike=alike)
    in_order = suspects.sort_values(["step", "ranks_alike", "score"], ascending=[True, True, False], kind="stable")
    first = in_order.drop_duplicates("rank").reset_index(drop=True)
    return first[["rank", "step", "ranks_alike", *first.columns.drop(["rank", "step", "ranks_alike"])]]


def error_over_time(tables: pd.DataFrame | Mapping[str, pd.DataFrame], tensor: str) -> pd.DataFrame:
    """One tensor's error in each step and rank, of one run or of several.

    Parameters
    ----------
    tables
        A comparison table, or several by label, such as ``{"monday": first, "tuesday": second}``.
    tensor
        A tensor's name, its op's, or its golden's. The golden's name follows it through a change of fusion.

    Returns
    -------
    A row for each step and rank, in order, with the verdict and the errors. Several tables add `build`, the label.
    """
    if isinstance(tables, Mapping):
        parts = [error_over_time(table, tensor).assign(build=label) for label, table in tables.items()]
        if not parts:
            raise DumpError("Pass at least one comparison table.")
        return pd.concat(parts, ignore_index=True)[["build", *_OVER_TIME]]
    rows = rows_named(assessed(tables), tensor).sort_values(["step", "rank", "order"], ignore_index=True)
    return rows.reindex(columns=list(_OVER_TIME))


def _with(table: pd.DataFrame, column: str) -> pd.DataFrame:
    if len(table) and (column not in table or np.all(table[column].isna())):
        raise DumpError(f"This table has no {column}s. Compare the folder that holds every {column} of the run.")
    return table
