"""Follow a result through a compiler's passes, to the first that breaks it."""

from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.diagnosis.assessment import assess
from msacc_nb.diagnosis.ruling import ruled
from msacc_nb.diagnosis.signals import is_broken
from msacc_nb.errors import DumpError
from msacc_nb.pipeline.comparison import compare
from msacc_nb.readers.common.text import PathLike
from msacc_nb.readers.pypto.folders import FIRST_GRAPH
from msacc_nb.readers.pypto.passes import RESULT_TYPE, read_passes
from msacc_nb.tables import Status, Verdict, has, is_among, numbers

_METRICS = ("rel_l2_error", "max_abs_error", "mismatch_ratio")


def compare_passes(
    run: PathLike, *, rtol: float | None = None, atol: float | None = None, **options: Any
) -> pd.DataFrame:
    """Compare a PyPTO program's tensors after every pass with those before any, from the saved files.

    Parameters
    ----------
    run
        A rundata.json, or any folder that holds or points to one verification.
    rtol, atol
        With either, these decide whether a pass is broken. By default PyPTO's own verdicts do.
    **options
        Further arguments of `compare`.

    Returns
    -------
    A comparison table whose `scope` is the pass. Each pass has a row for each op output, and then one for
    each of its results, of `op_type` ``PassResult``. That of ``tensor_graph`` is against the user's golden.
    """
    table = compare(*read_passes(run), rtol=rtol, atol=atol, **options)
    if rtol is not None or atol is not None:
        table = table.drop(columns="pypto_result", errors="ignore")
    return _blame_once(_heed_pypto(table))


def _heed_pypto(table: pd.DataFrame) -> pd.DataFrame:
    """PyPTO's check can be stricter than ours. A pass that it fails must not look healthy, so elements decide there."""
    excused = table["scope"][is_among(table, "pypto_result", "fail") & has(table, Verdict.OK)]
    strict = table["scope"].isin(excused)
    return pd.concat([table[~strict], assess(table[strict], by_tolerance=True)]).sort_index() if strict.any() else table


def _blame_once(table: pd.DataFrame) -> pd.DataFrame:
    """A tensor that stays about as wrong as an earlier pass left it has inherited that pass's error."""
    suspects = table[has(table, Verdict.SUSPECT) & ~is_among(table, "scope", FIRST_GRAPH)]
    # A result is named after its pass.
    names = [name.replace(scope, "") for name, scope in zip(suspects["tensor"], suspects["scope"], strict=True)]
    first = suspects.groupby(np.array(names, object))[["scope", "max_abs_error"]].transform("first")
    repeats = suspects[
        (suspects["scope"] != first["scope"]) & (suspects["max_abs_error"] <= 2 * first["max_abs_error"])
    ]
    if repeats.empty:
        return table
    table.loc[repeats.index, "error_source"] = first["scope"]
    table.loc[repeats.index, "inherited_excess"] = repeats["excess"]
    table.loc[repeats.index, "excess"] = 0.0
    return ruled(table)


def error_by_pass(table: pd.DataFrame) -> pd.DataFrame:
    """Sum up a comparison by compiler pass, in the order in which the passes ran.

    Parameters
    ----------
    table
        From `compare_passes`, from `read_result`, or any comparison whose `scope` is a pass.

    Returns
    -------
    A row per `pass_name`: whether it is `broken` (missing if nothing could be judged); the worst `rel_l2_error`,
    `max_abs_error` and `mismatch_ratio` of its results; its `tensors`, how many were `compared`; and the
    `first_suspect` among them. A pass that has no result rows is judged by all of its rows.
    """
    if not (isinstance(table, pd.DataFrame) and {"scope", "verdict", "order"} <= set(table)):
        raise DumpError("Pass a comparison table, from compare_passes() or read_result().")
    table = table.sort_values("order", kind="stable", ignore_index=True)
    passes = table["scope"].to_numpy(object, na_value="")
    is_result = pd.Series((numbers(table, "is_result") > 0) | is_among(table, "op_type", RESULT_TYPE))
    counts = is_result | ~is_result.groupby(passes).transform("any").astype(bool)
    columns = {
        "broken": _failures(table).where(counts),
        **{name: pd.Series(numbers(table, name)).where(counts) for name in _METRICS},
        "tensors": table["tensor"],
        "compared": has(table, Status.COMPARED),
        "first_suspect": table["tensor"].where(has(table, Verdict.SUSPECT)),
    }
    ways = {
        **dict.fromkeys(("broken", *_METRICS), "max"),
        "tensors": "size",
        "compared": "sum",
        "first_suspect": "first",
    }
    summary = pd.DataFrame(columns).groupby(passes, sort=False).agg(ways)
    return summary.astype({"broken": "boolean"}).rename_axis("pass_name").reset_index()


def first_broken_pass(table: pd.DataFrame | PathLike) -> str | None:
    """Name the first pass whose result is wrong, or None if every pass is right.

    ``"tensor_graph"`` means that the program differs from its golden before any pass has run.
    `table` is as for `error_by_pass`, or a run for `compare_passes`.
    """
    summary = error_by_pass(table if isinstance(table, pd.DataFrame) else compare_passes(table))
    broken = summary["pass_name"][summary["broken"].fillna(False)]
    unjudged = summary["pass_name"][summary["broken"].isna()]
    if broken.empty and len(unjudged):
        raise DumpError(f"No pass is known to be broken, but {unjudged.iloc[0]} could not be judged. See its `reason`.")
    return broken.iloc[0] if len(broken) else None


def _failures(table: pd.DataFrame) -> pd.Series:
    """1, 0 or NaN for each row. PyPTO's verdict comes first, except that 0.2 lets a NaN pass."""
    conditions = {
        1: is_broken(table) | is_among(table, "pypto_result", "fail", "exception"),
        0: is_among(table, "pypto_result", "pass") | has(table, Verdict.OK),
    }
    flagged = np.where(has(table, Verdict.SUSPECT, Verdict.AFFECTED), 1, np.nan)
    return pd.Series(np.select(list(conditions.values()), list(conditions), flagged))
