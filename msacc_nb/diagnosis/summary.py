"""A comparison in a line, and in a paragraph."""

import numpy as np
import pandas as pd

from msacc_nb.diagnosis.signals import error_of, is_among, is_missing, is_stray, is_unordered, words
from msacc_nb.diagnosis.suspects import diagnose, suspect_rows
from msacc_nb.diagnosis.verdicts import assessed
from msacc_nb.tables.tensors import BY_NUMBERS, BY_TIMES

_MOST_LISTED = 3
_SUPPLY_ORDER = (
    "To supply it, number the files (0_embed.npy, 1_norm.npy), copy them with their times (cp -p), pass graph=, "
    "or give either side as a dict of names and paths in that order."
)


def headline(table: pd.DataFrame) -> str:
    """Such as "412 of 430 compared, 2 suspects"."""
    count = len(suspect_rows(table))
    suspects = "no suspects" if not count else "1 suspect" if count == 1 else f"{count:,} suspects"
    return f"{is_among(table, 'status', 'compared').sum():,} of {len(table):,} compared, {suspects}"


def finding(table: pd.DataFrame) -> str:
    """The result in plain text: the top suspects with their evidence, and whatever could not be checked.

    >>> from msacc_nb import compare
    >>> print(finding(compare({"a": [1.0, 2.0]}, {"a": [1.0, 2.0]})))
    1 of 1 compared, no suspects.
    Every compared tensor is within what rounding explains.
    """
    table = assessed(table)
    suspects = diagnose(table)
    lines = [f"{headline(table)}."]
    for number, row in enumerate(suspects.head(_MOST_LISTED).to_dict("records"), 1):
        about = ", ".join(filter(None, (row["op_type"], place_of(row))))
        lines.append(f"{number}. {row['op']}{f' ({about})' if about else ''}: {row['kind']}. {row['evidence']}.")
        lines.append(f"   Next: {row['next_step']}")
    if len(suspects) > _MOST_LISTED:
        lines.append(f"diagnose() lists {len(suspects) - _MOST_LISTED:,} more.")
    return "\n".join([*lines, *remarks(table), *_not_judged(table)])


def remarks(table: pd.DataFrame) -> list[str]:
    """What the list of suspects does not say: why it is empty, what order it rests on, and what else to know."""
    table = assessed(table)
    has_suspects = is_among(table, "verdict", "suspect").any()
    told = dict.fromkeys(line for text in words(table, "passed_over") for line in text.splitlines())
    skipped = [f"Passed over, {line}." for line in told]
    return [*([] if has_suspects else _without_suspects(table)), *_on_order(table), *_changed_outputs(table), *skipped]


def _on_order(table: pd.DataFrame) -> list[str]:
    unordered = is_unordered(table) & _is_compared(table) & ~is_among(table, "op_type", "Parameter")
    is_suspect = is_among(table, "verdict", "suspect")
    if unordered.sum() > 1 or (unordered & is_among(table, "verdict", "affected")).any():
        effect = (
            "an affected op may have a fault of its own" if is_suspect.any() else "no op is blamed for coming first"
        )
        return [f"The order of execution is unknown, so {effect}. {_SUPPLY_ORDER}"]
    guesses = {BY_TIMES: "the files' times of writing", BY_NUMBERS: "the numbers in the files' names"}
    return [
        f"The order of execution was taken from {source}. {_SUPPLY_ORDER}"
        for basis, source in guesses.items()
        if (is_among(table, "ordered_by", basis) & is_suspect).any()
    ]


def place_of(row: dict) -> str:
    """A row's scope, step and rank, as far as it has them."""
    known = [name for name in ("scope", "step", "rank") if pd.notna(row.get(name)) and row[name] != ""]
    return ", ".join(str(row[name]) if name == "scope" else f"{name} {int(row[name])}" for name in known)


def _without_suspects(table: pd.DataFrame) -> list[str]:
    affected = table[is_among(table, "verdict", "affected")]
    if len(affected):
        worst = int(np.argmax(np.nan_to_num(error_of(affected), nan=np.inf)))
        subject = f"{len(affected):,} tensors inherit" if len(affected) > 1 else "1 tensor inherits"
        size = f"{affected['tensor'].iloc[worst]}, with a relative error of {error_of(affected)[worst]:.3g}"
        if is_unordered(affected).any():
            return [f"{len(affected):,} of them differ by more than rounding explains. The worst is {size}."]
        return [f"No op here stands out, but {subject} error. The worst is {size}."]
    if is_among(table, "verdict", "ok").any():
        every = "Every other" if (is_among(table, "verdict", "unknown") & _is_compared(table)).any() else "Every"
        return [f"{every} compared tensor is within what rounding explains."]
    return ["Nothing could be judged."]


def _changed_outputs(table: pd.DataFrame) -> list[str]:
    pairs = zip(words(table, "tensor"), words(table, "remark"), words(table, "verdict"), strict=True)
    return [
        f"{tensor}: {remark}." for tensor, remark, verdict in pairs if "top class" in remark and verdict != "suspect"
    ][:_MOST_LISTED]


def _not_judged(table: pd.DataFrame) -> list[str]:
    groups = {
        "could not be compared": (is_among(table, "status", "error"), "reason"),
        "missing from the run": (is_missing(table), "reason"),
        "with no golden": (is_among(table, "status", "unmatched") & ~is_stray(table), "reason"),
        "not read as an op's tensor": (is_stray(table), "reason"),
        "expected to differ": (_is_compared(table) & is_among(table, "verdict", "unknown"), "evidence"),
    }
    lines = []
    for label, (chosen, column) in groups.items():
        first = table[chosen].head(_MOST_LISTED if label.startswith(("could", "not read")) else 1)
        if len(first):
            examples = [f"{name}: {why}" for name, why in zip(first["tensor"], words(first, column), strict=True)]
            lines.append(f"Not checked, {chosen.sum():,} {label}. " + " | ".join(examples))
    return lines


def _is_compared(table: pd.DataFrame) -> np.ndarray:
    return is_among(table, "status", "compared")
