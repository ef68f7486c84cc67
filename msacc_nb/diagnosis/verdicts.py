"""`judge`: new verdicts from a table alone."""

import numpy as np
import pandas as pd

from msacc_nb.diagnosis.assessment import assess
from msacc_nb.diagnosis.ruling import ruled
from msacc_nb.diagnosis.signals import error_of
from msacc_nb.errors import DumpError
from msacc_nb.tables import Status, completed, has, is_among, numbers

_WORSE = 2.0
_MUCH_WORSE = 3.0
_LEAST_NOISE = 1e-6


def judge(table: pd.DataFrame, *, sensitivity: float = 1.0, baseline: pd.DataFrame | None = None) -> pd.DataFrame:
    """Judge a comparison again, more or less strictly, without reading a file.

    Parameters
    ----------
    table
        From `compare` or `read_result`. It may be filtered, sorted or joined to others.
    sensitivity
        2 flags errors half as large as the default does, and 0.5 only those twice as large.
        A NaN or an infinity that the golden lacks is never ``ok``.
    baseline
        The table of a run known to be good. Its errors are taken as the noise level, tensor by tensor.

    Returns
    -------
    A copy with new `verdict`, `score`, `kind` and `evidence`.

    >>> from msacc_nb import compare
    >>> table = compare({"a": [1.0, 2.0, 3.1]}, {"a": [1.0, 2.0, 3.0]})
    >>> table["verdict"][0], judge(table, sensitivity=0.01)["verdict"][0], judge(table, baseline=table)["verdict"][0]
    ('suspect', 'ok', 'ok')
    """
    if not (isinstance(sensitivity, int | float | np.number) and 0 < sensitivity < np.inf):
        raise DumpError(f"sensitivity must be a number above 0, such as 0.5 or 2, not {sensitivity!r}.")
    table = assessed(table)
    return ruled(table, float(sensitivity), None if baseline is None else _against(table, assessed(baseline)))


def assessed(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its evidence. One from before it was kept, or built by hand, gets what its metrics show."""
    if not isinstance(table, pd.DataFrame):
        raise DumpError(f"Pass a table from compare() or read_result(), not {type(table).__name__}.")
    if "tensor" not in table and "tensor" in table.index.names:
        table = table.reset_index()
    if {"excess", "verdict", "op"} <= set(table) and not np.isnan(numbers(table, "excess")).all():
        return table
    if not {"rel_l2_error", "cosine", "verdict"} & set(table):
        raise DumpError("This table has no metrics. Pass one from compare() or read_result().")
    return assess(completed(table), read_files=False).set_axis(table.index)


def _against(table: pd.DataFrame, baseline: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """`excess` and `inherited_excess`, with the baseline's errors as the noise."""
    known_error, known_upstream, known_excess = _looked_up(table, baseline)
    excess, inherited = numbers(table, "excess"), numbers(table, "inherited_excess")
    noise = np.fmax(numbers(table, "noise"), _LEAST_NOISE)
    with np.errstate(all="ignore"):
        growth = error_of(table) / (known_error + noise)
        upstream_growth = numbers(table, "upstream_error") / (known_upstream + noise)
        has_structure = ~is_among(table, "pattern", "", "unknown")
        is_new = (excess > _WORSE * known_excess) & (has_structure | (growth > 1.5))
        is_new |= numbers(table, "nonfinite_mismatches") > 0
        starts = np.where(upstream_growth < _WORSE, growth / np.fmax(upstream_growth, 1) / _MUCH_WORSE, 0)
    own = np.fmax(np.where(is_new, excess, 0), np.minimum(starts, 1e5))
    carried = np.where(upstream_growth > 1.2, growth / _WORSE, 0)
    is_known = ~np.isnan(known_error) & ~np.isnan(excess)
    return np.where(is_known, own, excess), np.where(is_known, carried, inherited)


def _looked_up(table: pd.DataFrame, baseline: pd.DataFrame) -> np.ndarray:
    """The baseline's error, upstream error and excess for each row: its worst over steps and ranks."""
    figures = pd.DataFrame(
        {"error": error_of(baseline), **{name: numbers(baseline, name) for name in ("upstream_error", "excess")}}
    ).where(has(baseline, Status.COMPARED)[:, None].repeat(3, axis=1))
    found = np.full((len(table), 3), np.nan)
    for keys in (["scope", "tensor"], ["tensor"], ["golden_tensor"]):
        if set(keys) <= set(table) & set(baseline):
            worst = figures.groupby([baseline[key].to_numpy(object) for key in keys]).max()
            wanted = pd.MultiIndex.from_frame(table[keys].astype(object)) if len(keys) > 1 else table[keys[0]]
            found = np.where(np.isnan(found[:, :1]), worst.reindex(wanted).to_numpy(), found)
    if len(table) and np.isnan(found[:, 0]).all():
        raise DumpError("The baseline has none of this table's tensors. Pass a good run of the same model.")
    return found.T
