"""`diagnose`: the ops where error starts, most likely first."""

import re

import numpy as np
import pandas as pd

from msacc_nb.diagnosis.advice import next_step
from msacc_nb.diagnosis.signals import Signals, error_of, is_unordered
from msacc_nb.diagnosis.verdicts import assessed
from msacc_nb.errors import some
from msacc_nb.tables import Cause, Verdict, causes_in, group_codes, has, is_among, words

UNORDERED = "(order unknown)"
SUPPLY_ORDER = (
    "To supply the order, number the files (0_embed.npy, 1_norm.npy), copy them with their times (cp -p), "
    "pass graph=, or give either side as a dict of names and paths in that order."
)

# A number that is followed by a part of the layer, or that counts a word for a layer.
_LAYER_NUMBER = re.compile(r"[0-9]+(?=[./_-][^0-9])|(?:(?<=layer)|(?<=layers)|(?<=block)|(?<=blocks))[./_-]?[0-9]+")
_KEPT = ("op", "tensor", "op_type", "scope", "step", "rank", "score", "kind", "evidence")


def diagnose(table: pd.DataFrame) -> pd.DataFrame:
    """Name the operators where error starts, most likely first, each with its cause. Reads no file.

    Parameters
    ----------
    table
        From `compare`, `judge` or `read_result`.

    Returns
    -------
    A row for each run of a suspect op, and none for a healthy run: `op`, `tensor`, `op_type`, `scope`, `step`,
    `rank`, `score`, `kind`, `evidence`, `next_step` and `rel_l2_error`. If tensors are off, but their order is
    unknown and no op can be blamed, there is one row, whose `op` is ``(order unknown)``.

    >>> from msacc_nb import compare
    >>> diagnose(compare({"a": [2.0, 4.0, 6.0]}, {"a": [1.0, 2.0, 3.0]})).loc[0, ["op", "kind", "evidence"]].tolist()
    ['a', 'scale', 'actual ≈ 2.00 × golden, which explains 100% of the error']
    """
    table = assessed(table)
    rows, off = suspect_rows(table), table[has(table, Verdict.AFFECTED) & is_unordered(table)]
    if len(rows) or off.empty:
        return described(rows)
    worst = off.iloc[[np.argmax(np.nan_to_num(error_of(off), nan=np.inf))]].reset_index(drop=True)
    evidence = f"of the tensors that are off, {len(off):,} in all, this is the worst; {worst['evidence'][0]}"
    return described(worst).assign(op=UNORDERED, op_type="", kind="unknown", evidence=evidence, next_step=SUPPLY_ORDER)


def described(rows: pd.DataFrame) -> pd.DataFrame:
    """`diagnose`'s columns for `suspect_rows`."""
    with np.errstate(all="ignore"):
        signals = Signals(rows)
    steps = pd.Series([next_step(signals, *row) for row in enumerate(causes_in(rows))], dtype=rows["evidence"].dtype)
    return rows.reindex(columns=list(_KEPT)).assign(next_step=steps, rel_l2_error=signals["rel_l2_error"])


def suspect_rows(table: pd.DataFrame) -> pd.DataFrame:
    """The comparison rows behind `diagnose`, in its order."""
    table = assessed(table)
    rows = table[has(table, Verdict.SUSPECT)].reset_index(drop=True)
    ties = [name for name in ("step", "order", "rank", "scope", "tensor") if name in rows]
    rows = rows.sort_values(["score", *ties], ascending=[False] + [True] * len(ties), ignore_index=True)
    call = group_codes(rows, "scope", "step", "rank", "op", "run")
    # An op is ranked by its best row, and shown by its output, whose evidence also names a differing argument.
    shown = pd.Series(is_among(rows, "io", "input")).groupby(call).idxmin().to_numpy()
    return rows.take(shown).reset_index(drop=True).assign(score=rows["score"].groupby(call).max().to_numpy())


def cause_numbers(suspects: pd.DataFrame) -> np.ndarray:
    """Number `suspect_rows` so that one fault has one number, in whichever layers, steps and ranks it recurs."""
    are_parted = [Cause.WEIGHTS_PARTED in causes for causes in causes_in(suspects)]  # all by the same optimiser
    roles = [
        "" if is_parted else _LAYER_NUMBER.sub("#", op)
        for op, is_parted in zip(words(suspects, "op"), are_parted, strict=True)
    ]
    for row, causes in enumerate(causes_in(suspects)):  # two layers' weights may be wrong in different ways
        roles[row] += "".join(causes) * (Cause.WEIGHTS_DIFFER in causes and len(causes) > 1)
    first_kinds: dict[tuple[str, ...], str] = {}
    numbers: dict[tuple[str, ...], int] = {}
    found = []
    for *role, kind in zip(
        roles, words(suspects, "op_type"), words(suspects, "scope"), words(suspects, "kind"), strict=True
    ):
        first = first_kinds.setdefault(tuple(role), kind)
        # Behind the first layer's error, the same fault often shows no form.
        found.append(numbers.setdefault((*role, first if kind == "unknown" or not role[0] else kind), len(numbers)))
    return np.array(found, int)


def recurrence(suspects: pd.DataFrame) -> str:
    """For the rows of one cause: such as "30 layers and 4 steps", or "" for a single row."""
    counts = {noun: suspects[name].nunique() for name, noun in (("op", "layers"), ("step", "steps"), ("rank", "ranks"))}
    counts["calls"] = len(suspects) if max(counts.values()) <= 1 else 0
    names = f" ({some(suspects['op'].unique())})" * (counts["layers"] > 1)
    return " and ".join(f"{count:,} {noun}{names * (noun == 'layers')}" for noun, count in counts.items() if count > 1)
