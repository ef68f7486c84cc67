"""The user's own metrics, as further columns."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.core import dtype_name, dtype_of
from msacc_nb.errors import DumpError, joined, some
from msacc_nb.measuring.loading import load_pair
from msacc_nb.tables import Basis, Status

Metric = Callable[[np.ndarray, np.ndarray], Any]
ExtraMetrics = Mapping[str, Metric] | Iterable[Metric] | Metric | None


def name_metrics(metrics: ExtraMetrics, taken: Iterable[str]) -> dict[str, Metric]:
    """Each function under its key or its own name, which must be new."""
    if isinstance(metrics, Mapping):
        named = list(metrics.items())
    else:
        functions = [metrics] if callable(metrics) else list(metrics or ())
        named = [(getattr(function, "__name__", repr(function)), function) for function in functions]
    names = [name for name, _ in named]
    clashes = sorted({name for name in names if names.count(name) > 1} | set(names).intersection(taken))
    if clashes:
        raise DumpError(f"The column {some(clashes)} is taken. Pass extra_metrics as a dict, with other names as keys.")
    return dict(named)


def add_metrics(table: pd.DataFrame, metrics: Mapping[str, Metric]) -> pd.DataFrame:
    """A function that raises costs one cell, and the row's `reason` says why."""
    columns: dict[str, list[Any]] = {name: [np.nan] * len(table) for name in metrics}
    reasons = table["reason"].tolist()
    for position, row in enumerate(table.drop(columns=["fingerprint", "golden_fingerprint"]).to_dict("records")):
        if row["status"] != Status.COMPARED or row["basis"] != Basis.VALUES:
            continue
        failures = []
        try:
            arrays = [_prepared(array) for array in load_pair(row)]
        except DumpError as error:
            arrays, failures = [], [str(error)]
        for name, metric in metrics.items() if arrays else ():
            try:
                value = metric(*arrays)
                columns[name][position] = value.item() if isinstance(value, np.generic) else value
            except Exception as error:
                failures.append(f"the metric {name} raised {type(error).__name__}: {error}")
        reasons[position] = joined(reasons[position], *failures)
    return table.assign(reason=reasons, **columns)


def _prepared(array: np.ndarray) -> np.ndarray:
    """Wide enough to square without overflow, and read-only, since the next metric gets the same array."""
    dtype = dtype_of(dtype_name(array.dtype))
    if dtype.has_table and (dtype.kind == "float" or dtype.bits < 8):
        array = array.astype(np.float32)
    array.flags.writeable = False
    return array
