"""A replayed tensor vouches for all that went into it since the last ones, whether that was dumped or not."""

import numpy as np
import pandas as pd

from msacc_nb.replaying.dumped import Dumped
from msacc_nb.tables import Edges, Status, group_codes, has, is_among, split_tensor_name

_COVERED = "the model has no such tensor, and what is made from it was replayed"


def without_spare_goldens(table: pd.DataFrame) -> pd.DataFrame:
    """The model has more tensors than most dumps. Only one that follows a graph can be said to have stopped early."""
    is_missing, is_compared = has(table, Status.MISSING), has(table, Status.COMPARED)
    last = pd.Series(np.arange(len(table)) * is_compared).groupby(group_codes(table, "step", "rank")).transform("max")
    is_due = (np.arange(len(table)) > last.to_numpy()) & has(table, Edges.GRAPH, Edges.BRIDGED).any()
    is_due &= ~table["op"].isin(table["op"][is_compared & is_among(table, "io", "output")]).to_numpy()  # a cache, say
    table = table[~is_missing | is_due].reset_index(drop=True)
    return table.assign(order=np.arange(len(table)))


def covered_rows(dumped: Dumped, is_replayed: np.ndarray) -> dict[int, str]:
    """Of the rows with no golden, such as a quantiser's scales, or the calls inside a module of an msprobe dump."""
    signals = dumped.signals
    is_covered = is_replayed.copy()
    is_loose = has(signals.table, Status.UNMATCHED) & ~is_replayed
    places = list(
        zip(signals.place.tolist(), (split_tensor_name(name)[0] for name in signals.text("tensor")), strict=True)
    )
    calls = {places[row] for row in np.flatnonzero(is_replayed & signals.is_output).tolist()}
    has_graph = has(signals.table, Edges.GRAPH, Edges.BRIDGED, Edges.INPUTS)
    for row in reversed(range(signals.size)):
        is_covered[row] |= is_loose[row] and (places[row][0], signals.text("parent")[row]) in calls
        if is_covered[row] and has_graph[row]:
            is_covered[dumped.upstream[row]] |= is_loose[dumped.upstream[row]]
    return dict.fromkeys(np.flatnonzero(is_covered & is_loose).tolist(), _COVERED)
