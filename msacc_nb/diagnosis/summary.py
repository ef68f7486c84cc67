"""A comparison in a line, and in a paragraph."""

import numpy as np
import pandas as pd

from msacc_nb.diagnosis.gate import Gate, gate
from msacc_nb.diagnosis.savings import savings
from msacc_nb.diagnosis.signals import AGAINST_ZERO, error_of, is_missing, is_stray, is_unordered
from msacc_nb.diagnosis.suspects import SUPPLY_ORDER, cause_numbers, described, recurrence, suspect_rows
from msacc_nb.diagnosis.verdicts import assessed
from msacc_nb.tables import Cause, OrderedBy, Status, Verdict, causes_in, has, is_among, numbers, words

_MOST_LISTED = 3
_NOTABLE = 0.05


def headline(table: pd.DataFrame) -> str:
    """Such as "412 of 430 compared, 2 suspects"."""
    return _headline(table, len(suspect_rows(table)))


def _headline(table: pd.DataFrame, count: int) -> str:
    suspects = "no suspects" if not count else "1 suspect" if count == 1 else f"{count:,} suspects"
    return f"{has(table, Status.COMPARED).sum():,} of {len(table):,} compared, {suspects}"


def finding(table: pd.DataFrame) -> str:
    """The result in plain text: the top suspects with their evidence, and whatever could not be checked.

    >>> from msacc_nb import compare
    >>> print(finding(compare({"a": [1.0, 2.0]}, {"a": [1.0, 2.0]})))
    1 of 1 compared, no suspects.
    Every compared tensor is within what rounding explains.
    """
    table = assessed(table)
    return finding_with(table, gate(table))


def finding_with(table: pd.DataFrame, result: Gate) -> str:
    rows = suspect_rows(table)
    suspects, causes = described(rows), cause_numbers(rows)
    lines = [f"{_headline(table, len(rows))}."]
    for cause in range(min(causes.max(initial=-1) + 1, _MOST_LISTED)):
        row = suspects[causes == cause].iloc[0].to_dict()
        about = ", ".join(filter(None, (row["op_type"], place_of(row))))
        lines.append(f"{cause + 1}. {row['op']}{f' ({about})' if about else ''}: {row['kind']}. {row['evidence']}.")
        if repeats := recurrence(suspects[causes == cause]):
            lines.append(f"   The same fault is in {repeats}.")
        lines.append(f"   Next: {row['next_step']}")
    if unlisted := (causes >= _MOST_LISTED).sum():
        lines.append(f"diagnose() lists {unlisted:,} more.")
    return "\n".join([*lines, *remarks(table, result), *_not_judged(table, ~result.is_fused_away)])


def remarks(table: pd.DataFrame, result: Gate) -> list[str]:
    """What the list of suspects does not say: why it is empty, what order it rests on, and what else to know."""
    has_suspects = has(table, Verdict.SUSPECT).any()
    told = dict.fromkeys(line for text in words(table, "passed_over") for line in text.splitlines())
    skipped = [f"Passed over, {line}." for line in told]
    gaps = [f"Too much is unchecked for the run to pass: {'; '.join(result.gaps)}."] * bool(result.gaps)
    return [
        *([] if has_suspects else _without_suspects(table)),
        *gaps,
        *_on_order(table),
        *_changed_outputs(table),
        *_by_impact(table),
        *skipped,
    ]


def _by_impact(table: pd.DataFrame) -> list[str]:
    """Where a replay shows more error than 16-bit arithmetic leaves, in many ops or in none that is at fault."""
    impact = np.nan_to_num(numbers(table, "impact"))
    is_notable = (impact > 0) & (numbers(table, "local_error") > _NOTABLE)
    if not is_notable.any() or 0 < has(table, Verdict.SUSPECT).sum() <= _MOST_LISTED:
        return []
    rows, shares = savings(table)
    listed = ", ".join(
        f"{op} ({share:.0%})" for op, share in zip(words(rows, "op")[:_MOST_LISTED], shares, strict=False)
    )
    return [f"The largest shares of the output's error come from {listed}. See keep_float32(table, limit=)."]


def _on_order(table: pd.DataFrame) -> list[str]:
    unordered = is_unordered(table) & has(table, Status.COMPARED) & ~is_among(table, "op_type", "Parameter")
    is_suspect = has(table, Verdict.SUSPECT) & ~is_among(table, "op_type", "Parameter")
    if unordered.sum() > 1 or (unordered & has(table, Verdict.AFFECTED)).any():
        effect = (
            "an affected op may have a fault of its own" if is_suspect.any() else "no op is blamed for coming first"
        )
        return [f"The order of execution is unknown, so {effect}. {SUPPLY_ORDER}"]
    guesses = {OrderedBy.TIMES: "the files' times of writing", OrderedBy.NUMBERS: "the numbers in the files' names"}
    return [
        f"The order of execution was taken from {source}. {SUPPLY_ORDER}"
        for basis, source in guesses.items()
        if (has(table, basis) & is_suspect).any()
    ]


def place_of(row: dict) -> str:
    """A row's scope, step and rank, as far as it has them."""
    known = [name for name in ("scope", "step", "rank") if pd.notna(row.get(name)) and row[name] != ""]
    return ", ".join(str(row[name]) if name == "scope" else f"{name} {int(row[name])}" for name in known)


def _without_suspects(table: pd.DataFrame) -> list[str]:
    affected = table[has(table, Verdict.AFFECTED)]
    if len(affected):
        worst = int(np.argmax(np.nan_to_num(error_of(affected), nan=np.inf)))
        subject = f"{len(affected):,} tensors inherit" if len(affected) > 1 else "1 tensor inherits"
        error = error_of(affected)[worst]
        size = f"with a relative error of {error:.3g}" if error < AGAINST_ZERO else "whose error has no finite size"
        size = f"{affected['tensor'].iloc[worst]}, {size}"
        if is_unordered(affected).any():
            return [f"{len(affected):,} of them differ by more than rounding explains. The worst is {size}."]
        return [f"No op here stands out, but {subject} error. The worst is {size}."]
    if has(table, Verdict.OK).any():
        every = "Every other" if (has(table, Verdict.UNKNOWN) & has(table, Status.COMPARED)).any() else "Every"
        return [f"{every} compared tensor is within what rounding explains."]
    return ["Nothing could be judged."]


def _changed_outputs(table: pd.DataFrame) -> list[str]:
    changes = {Cause.TOP_CLASS_CHANGED, Cause.TOKEN_CHANGED}
    is_changed = np.array([not changes.isdisjoint(causes) for causes in causes_in(table)], bool)
    rows = table[is_changed & ~has(table, Verdict.SUSPECT)].head(_MOST_LISTED)
    return [f"{tensor}: {remark}." for tensor, remark in zip(words(rows, "tensor"), words(rows, "remark"), strict=True)]


def _not_judged(table: pd.DataFrame, is_due: np.ndarray) -> list[str]:
    if "local_error" in table:  # a replay vouches for the weights, and for what lies inside the ops
        is_due = is_due & ~(
            has(table, Status.UNMATCHED) & (is_among(table, "io", "input") | np.array(words(table, "caveat"), bool))
        )
    groups = {
        "could not be compared": (has(table, Status.ERROR), "reason", _MOST_LISTED),
        "missing from the run": (is_missing(table) & is_due, "reason", 1),
        "with no golden": (has(table, Status.UNMATCHED) & ~is_stray(table) & is_due, "reason", 1),
        "not read as an op's tensor": (is_stray(table), "reason", _MOST_LISTED),
        "expected to differ, or not settled": (
            has(table, Status.COMPARED) & has(table, Verdict.UNKNOWN),
            "evidence",
            1,
        ),
    }
    lines = []
    for label, (chosen, column, count) in groups.items():
        chosen &= ~has(table, Verdict.OK, Verdict.SUSPECT)  # a weight can be judged without being compared
        first = table[chosen].head(count)
        if len(first):
            examples = [f"{name}: {why}" for name, why in zip(first["tensor"], words(first, column), strict=True)]
            lines.append(f"Not checked, {chosen.sum():,} {label}. " + " | ".join(examples))
    return lines
