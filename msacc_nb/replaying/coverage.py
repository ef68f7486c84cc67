"""A replayed tensor vouches for all that went into it since the last ones, whether that was dumped or not."""

import numpy as np
import pandas as pd

from msacc_nb.replaying.dumped import Dumped
from msacc_nb.tables import ROOT, Edges, Status, group_codes, has, is_among

_COVERED = "it needs no check of its own, since what is made from it was replayed"


def without_spare_goldens(table: pd.DataFrame) -> pd.DataFrame:
    """The model has more tensors than most dumps. Only a recording, or a dump with a graph, must reach its end."""
    is_missing, is_compared = has(table, Status.MISSING), has(table, Status.COMPARED)
    is_whole = "relation" in table or "value_name" in table or (is_compared & is_among(table, "op", ROOT)).any()
    is_due = _is_after(table, is_compared) & is_whole
    is_due &= ~table["op"].isin(table["op"][is_compared & is_among(table, "io", "output")]).to_numpy()  # a cache, say
    table = table[~is_missing | is_due].reset_index(drop=True)
    return table.assign(order=np.arange(len(table)))


def covered_rows(dumped: Dumped, is_replayed: np.ndarray, reordered: list[int]) -> dict[int, str]:
    """Of the rows with no golden, such as a quantiser's scales, or the calls inside a module of an msprobe dump."""
    signals = dumped.signals
    is_covered = is_replayed.copy()
    is_loose = has(signals.table, Status.UNMATCHED) & ~is_replayed
    has_graph = has(signals.table, Edges.GRAPH, Edges.BRIDGED, Edges.INPUTS)
    is_inside = is_loose & is_among(signals.table, "direction", "forward")
    is_inside[reordered] = is_loose[reordered] = True
    is_covered |= is_inside & ~_is_after(signals.table, is_replayed)
    for row in reversed(range(signals.size)):
        if is_covered[row] and has_graph[row]:
            is_covered[dumped.upstream[row]] |= is_loose[dumped.upstream[row]]
    return dict.fromkeys(np.flatnonzero(is_covered & is_loose).tolist(), _COVERED)


def _is_after(table: pd.DataFrame, chosen: np.ndarray) -> np.ndarray:
    """Whether each row comes after all the chosen ones of its step and rank."""
    rows = np.arange(len(table))
    return rows > pd.Series(rows * chosen).groupby(group_codes(table, "step", "rank")).transform("max").to_numpy()
