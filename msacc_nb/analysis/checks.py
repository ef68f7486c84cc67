"""Checks that end in a sentence: an assertion for tests, and whether a dump shows the failure at all."""

import os
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from msacc_nb.analysis.lookup import output_rows
from msacc_nb.diagnosis.gate import gate
from msacc_nb.diagnosis.summary import finding_with
from msacc_nb.diagnosis.verdicts import assessed
from msacc_nb.errors import DumpError, some
from msacc_nb.measuring.loading import load_pair, load_tensor
from msacc_nb.pipeline.comparison import compare, metrics
from msacc_nb.readers.dump import Dump, read_dump

_FAR_WORSE = 4.0


class Reproduction(NamedTuple):
    reproduces: bool
    evidence: str

    def __bool__(self) -> bool:
        return self.reproduces

    def __str__(self) -> str:
        return self.evidence


def assert_healthy(
    actual: Dump,
    golden: Dump | None = None,
    *,
    allow_missing: bool = False,
    min_coverage: float | None = None,
    **options: Any,
) -> None:
    """Fail a test, with the finding as its message, unless the run matches its golden.

    It fails on a suspect, on error that has built up, on a tensor, step or rank that is unreadable or absent, and if
    under 90% of the tensors could be judged.

    Parameters
    ----------
    actual, golden
        Two dumps, as for `compare`; or one comparison table.
    allow_missing
        Pass although the run lacks some of the golden's tensors, steps or ranks, as when only part was dumped.
    min_coverage
        The share of tensors that must have been judged. If it is given, missing ones only count against it.
    **options
        For `compare`.

    >>> assert_healthy({"y": [2.0, 4.0]}, {"y": [2.0, 4.0]})
    """
    __tracebackhide__ = True
    if golden is None and options:
        raise DumpError(f"{some(options)} can only apply to two dumps. Pass the golden too, or use judge().")
    table = assessed(actual) if golden is None else compare(actual, golden, **{"progress": False, **options})
    if min_coverage is not None and not 0 <= min_coverage <= 1:
        raise DumpError(f"min_coverage is a share from 0 to 1, not {min_coverage!r}.")
    if (result := gate(table, allow_missing=allow_missing, min_coverage=min_coverage)).failures:
        raise AssertionError(finding_with(table, result))


def check_reproduction(table: pd.DataFrame, undumped: Any, tensor: str | None = None) -> Reproduction:
    """Check that the dumped run fails as the real one does. Dumping can turn off fusion, and the fault with it.

    Parameters
    ----------
    table
        The dumped run's comparison.
    undumped
        The model's output from a run with dumping off, on the same input: an array or a file.
    tensor
        Which output that is. By default, the last one of its size.

    Returns
    -------
    `reproduces`, and the `evidence` in words.

    >>> from msacc_nb import compare
    >>> check_reproduction(compare({"y": [1.0, 2.0]}, {"y": [1.0, 2.0]}), [1.0, float("nan")]).reproduces
    False
    """
    values = load_tensor(read_dump(undumped)) if isinstance(undumped, str | os.PathLike) else np.asarray(undumped)
    rows = output_rows(assessed(table), tensor)
    fitting = rows[rows["elements"] == values.size]
    if fitting.empty:
        raise DumpError(f"No output has {values.size:,} elements; there are {some(rows['tensor'])}. Pass tensor=.")
    row = fitting.iloc[-1]
    if (fitting["tensor"] == row["tensor"]).sum() > 1:
        raise DumpError(f"{row['tensor']} has several steps or ranks. Filter the table to the one that was rerun.")
    golden = load_pair(row)[1]
    real = metrics(values if values.ndim == golden.ndim else values.reshape(golden.shape), golden)
    real_error, dumped_error = (
        np.inf if side["nonfinite_mismatches"] else side["rel_l2_error"] for side in (real, row)
    )
    both = f"{row['tensor']} has {_size(row)} with dumping on, and {_size(real)} with it off"
    noise = max(row["noise"], 1e-4)
    if real_error > _FAR_WORSE * (dumped_error + noise):
        advice = "Dumping can turn fusion off, so dump only a few ops, or switch fusion rules off one by one"
        return Reproduction(False, f"This dump does not reproduce the failure: {both}. {advice}.")
    if dumped_error > _FAR_WORSE * (real_error + noise):
        return Reproduction(False, f"This dump shows a failure that the real run does not have: {both}.")
    return Reproduction(True, f"This dump behaves as the real run does: {both}.")


def _size(figures: pd.Series) -> str:
    count = figures["nonfinite_mismatches"]
    return f"{count:,.0f} NaN or infinite values" if count else f"a relative error of {figures['rel_l2_error']:.3g}"
