"""Whether a run passes. `assert_healthy`, `--check`, the finding and the explorer all ask here."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.roles import traits_of_type
from msacc_nb.diagnosis.signals import is_missing, is_stray, is_unordered
from msacc_nb.tables import Cause, Relation, Status, Verdict, as_shape, causes_in, cells, has, is_among, words

_MASK_KEY = re.compile(r"(^|[._])mask$")
_WEIGHTS_KEY = re.compile("[0-9]*|input|attn_weights|attentions.*")


class Gate(NamedTuple):
    errors: list[str]
    """What is wrong."""
    gaps: list[str]
    """What was not checked, if that is too much."""
    judged: int
    due: int
    is_fused_away: np.ndarray

    @property
    def failures(self) -> list[str]:
        return self.errors + self.gaps


def gate(table: pd.DataFrame, *, allow_missing: bool = False, min_coverage: float | None = None) -> Gate:
    """A golden that the run lacks fails it, unless that is allowed, or `min_coverage` says how much may be lacking."""
    is_affected, unordered = has(table, Verdict.AFFECTED), is_unordered(table)
    wrong = {
        "suspect": has(table, Verdict.SUSPECT) & ~(is_missing(table) & (allow_missing or min_coverage is not None)),
        "broken by an earlier op": is_affected & ~unordered & ~has(table, Verdict.SUSPECT).any(),
        "off, in an unknown order": is_affected & unordered,
    }
    is_fused_away = _is_fused_away(table)
    excused = _needs_no_check(table) | is_fused_away
    missing = is_missing(table) & ~excused
    lacking = {"unreadable or of another shape": has(table, Status.ERROR)}
    lacking["missing from the run"] = missing & (not allow_missing and min_coverage is None)
    gaps = _counted(lacking) + ([] if allow_missing else list(filter(None, words(table, "absent"))))
    judged = int((has(table, Status.COMPARED) & ~has(table, Verdict.UNKNOWN)).sum())
    due = max(int((~excused & ~(missing & allow_missing)).sum()), judged)
    floor = thresholds.COVERAGE if min_coverage is None else min_coverage
    if not judged or judged < floor * due:
        gaps.append(f"only {judged:,} of {due:,} tensors were judged, under the floor of {floor * 100:g}%")
    return Gate(_counted(wrong), gaps, judged, due, is_fused_away)


def _counted(rows: dict[str, np.ndarray]) -> list[str]:
    counts = ((int(chosen.sum()), what) for what, chosen in rows.items())
    return [f"{count:,} {'tensor' if count == 1 else 'tensors'} {what}" for count, what in counts if count]


def _needs_no_check(table: pd.DataFrame) -> np.ndarray:
    """What has no counterpart in any run, such as a weight, does not count against it."""
    is_compared, is_unmatched = has(table, Status.COMPARED), has(table, Status.UNMATCHED)
    excused = is_unmatched & is_among(table, "io", "input") | is_stray(table)
    excused |= has(table, Verdict.OK) & ~is_compared  # such as a tied weight, which one side saves once
    is_member = has(table, Relation.ONE_TO_MANY, Relation.MANY_TO_MANY)
    if is_member.any() and "origins" in table:
        groups = table["origins"][is_member].map(tuple)
        excused[is_member] |= groups.isin(set(groups[is_compared[is_member]])).to_numpy() & is_unmatched[is_member]
    excused |= is_unmatched & has(table, Relation.INSERTED, Relation.L1_FUSION) | has(table, Relation.NOT_RUN)
    rows = np.flatnonzero(has(table, Verdict.UNKNOWN) & (is_compared | is_unmatched))
    unjudged = table.iloc[rows]
    causes = causes_in(unjudged)
    follows_close_call = np.array([Cause.FOLLOWS_TOKEN in c and Cause.UNCHECKED not in c for c in causes], bool)
    # Scratch space, a flag, or a buffer that is about to be filled holds no result.
    is_no_result = np.array(words(unjudged, "caveat"), bool) & np.array([not found for found in causes], bool)
    excused[rows] |= is_no_result | follows_close_call
    return excused


def _is_fused_away(table: pd.DataFrame) -> np.ndarray:
    """What only eager attention makes: its weights, with any dropout of them, and a mask that a flag can stand for."""
    rows = np.flatnonzero(has(table, Status.MISSING, Status.UNMATCHED))
    away = np.zeros(len(table), bool)
    if not len(rows):
        return away
    done = table[has(table, Status.COMPARED) & ~is_among(table, "io", "input")]
    attending = {
        op
        for op, op_type in zip(words(done, "op"), words(done, "op_type"), strict=True)
        if "attention" in traits_of_type(op_type)
    }
    if not attending:
        return away
    columns = (cells(table.iloc[rows], name) for name in ("op", "parent", "label", "shape", "golden_shape"))
    for row, op, parent, label, shape, golden_shape in zip(rows, *columns, strict=True):
        axes, key = len(as_shape(shape) or as_shape(golden_shape) or ()), label or ""
        is_inside = op in attending or (parent or "").partition("#")[0] in attending
        away[row] = bool(
            (is_inside and axes == 4 and _WEIGHTS_KEY.fullmatch(key)) or (axes > 2 and _MASK_KEY.search(key))
        )
    return away
