"""What kind of table this is, and so what is worth showing of it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from msacc_nb.core.metrics import METRICS
from msacc_nb.errors import DumpError, some
from msacc_nb.tables.schema import HIDDEN, NO_METRIC, Change, Verdict, columns_for


@dataclass(frozen=True)
class Kind:
    name: str
    category: str
    """The column that colours a row."""
    columns: tuple[str, ...]
    """Shown at first, if they hold anything."""


_WHERE = ("scope", "step", "rank")  # shown early, since only these tell apart the rows of one name
_REPLAYED, _WHAT = ("local_error", "impact"), ("op_type", "dtype", "shape")
COMPARISON = Kind(
    "comparison",
    "verdict",
    ("verdict", *_WHERE, *_REPLAYED, "rel_l2_error", "cosine", "max_abs_error", "status", *_WHAT, "reason"),
)
REGRESSIONS = Kind(
    "regressions",
    "change",
    ("change", *_WHERE, "rel_l2_error_before", "rel_l2_error_after", "op_type", "verdict_before", "verdict_after"),
)
PAIRING = Kind("pairing", "status", ("status", *_WHERE, "golden_tensor", "op_type", "dtype", "shape", "reason"))
MAPPING = Kind("mapping", "relation", ("relation", "golden_tensor", "op_type", "origins"))
DUMP = Kind("dump", "io", ("op_type", *_WHERE, "dtype", "shape", "layout", "min", "max", "mean", "l2_norm", "error"))
OTHER = Kind("other", "", ())


_SIMILARITIES = ("cosine", "correlation")
_ERRORS = tuple(name for name in METRICS if "error" in name or name in ("rmse", "kl_divergence", "mismatch_ratio"))
_FIRST_METRICS = ("rel_l2_error", "local_error", "impact", "cosine")
_NOT_METRICS = {*columns_for(NO_METRIC), *columns_for(HIDDEN), "first_nonfinite"}


def kind_of(table: pd.DataFrame) -> Kind:
    if "change" in table:
        return REGRESSIONS
    if "verdict" in table or any(name in table for name in (*_ERRORS, "cosine")):
        return COMPARISON
    if "status" in table:
        return PAIRING
    if "relation" in table and "dtype" not in table:
        return MAPPING
    return DUMP if "dtype" in table else OTHER


def floats(column: pd.Series) -> np.ndarray:
    return column.to_numpy(float, na_value=np.nan)


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def metrics_of(table: pd.DataFrame) -> list[str]:
    """What can be plotted, the most telling first. A regression's metric has a column for before and one for after."""
    names = [name for name in table if is_numeric(table[name])]
    if kind_of(table) is REGRESSIONS:
        names = [name.removesuffix("_after") for name in names if name.replace("_after", "_before") in names]
        names = [name for name in names if f"{name}_after" in table]
    usual = ("l2_norm", "elements") if kind_of(table) is DUMP else (*_FIRST_METRICS, *METRICS, "l2_norm")
    first = [name for name in usual if name in names]
    return [name for name in dict.fromkeys(first + names) if name not in _NOT_METRICS]


def choose_metric(table: pd.DataFrame, metric: str | None) -> str | None:
    """Check the user's choice, or take the first metric that has a value. None if the table has no numbers."""
    metrics = metrics_of(table)
    if metric is not None and metric not in metrics:
        raise DumpError(f"The table has no metric {metric!r}. Choose from {some(metrics, 12) or 'none'}.")
    suffix = "_after" if kind_of(table) is REGRESSIONS else ""
    filled = (name for name in metrics if table[name + suffix].notna().any())
    return metric or next(filled, metrics[0] if metrics else None)


def stem_of(name: str) -> str:
    return name.removesuffix("_before").removesuffix("_after")


def worse_direction(name: str) -> int:
    """1 if a larger value is worse, -1 if a smaller one is, and 0 for a column that is no measure of error."""
    stem = stem_of(name)
    return -1 if stem in _SIMILARITIES else int(stem in (*_ERRORS, "local_error"))


def broken_rows(table: pd.DataFrame, name: str = "") -> np.ndarray:
    """Rows with a NaN or inf that the golden lacks. Their metrics cover the finite rest, and can look perfect."""
    counts, largest = (
        column + name.removeprefix(stem_of(name)) for column in ("nonfinite_mismatches", "max_abs_error")
    )
    if counts in table:
        return floats(table[counts]) > 0
    return np.isinf(floats(table[largest])) if largest in table else np.zeros(len(table), bool)


def ranking_values(table: pd.DataFrame, name: str) -> np.ndarray:
    """A column as it sorts and filters: a broken row is as bad as can be."""
    values, direction = floats(table[name]), worse_direction(name)
    return np.where(broken_rows(table, name), direction * np.inf, values) if direction else values


def heights(table: pd.DataFrame, name: str) -> np.ndarray:
    """A column as it is plotted on a log axis: never negative, and higher is worse."""
    values = ranking_values(table, name)
    return np.maximum(1 - values, 0) if worse_direction(name) < 0 else np.abs(values)


def height_label(table: pd.DataFrame, metric: str) -> str:
    if worse_direction(metric) < 0:
        return f"1 − {metric}"
    return f"|{metric}|" if metric in table and (floats(table[metric]) < 0).any() else metric


def positions(table: pd.DataFrame) -> np.ndarray:
    """Each row's place in execution order, from 0."""
    keys = [np.nan_to_num(floats(table[name]), nan=blank) for name, blank in _ORDER if _has_numbers(table, name)]
    places = np.arange(len(table))
    if keys:
        places[np.lexsort(keys)] = np.arange(len(table))
    return places


_ORDER = (("order", np.inf), ("rank", -1), ("step", -1))


def _has_numbers(table: pd.DataFrame, name: str) -> bool:
    return name in table and is_numeric(table[name])


def severity(table: pd.DataFrame) -> np.ndarray:
    """From 0 to 1: how far a flagged row's error is from the table's usual towards its worst. 0 for a healthy row."""
    kind, metric = kind_of(table), choose_metric(table, None)
    if metric is None or not worse_direction(metric) or kind.category not in table:
        return np.zeros(len(table))
    values = heights(table, metric + "_after" * (kind is REGRESSIONS))
    flagged = table[kind.category].isin((Verdict.SUSPECT, Verdict.AFFECTED, Change.REGRESSED)).to_numpy()
    known = values[np.isfinite(values) & (values > 0)]
    low, high = (np.log(np.quantile(known, 0.1)), np.log(known.max())) if known.size else (0, 0)
    if metric == "rel_l2_error" and low < 0:  # one wrong epsilon, off by 9999, would make all else look mild
        high = min(high, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        share = np.nan_to_num((np.log(values) - low + 1) / (high - low + 1), nan=0, posinf=1, neginf=0)
    return np.where(flagged, np.clip(share, 0.15, 1), 0)
