"""Files and objects in a dump that are none of its ops' tensors. They take no part in pairing, and are reported."""

import filecmp
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.core import Form
from msacc_nb.readers.rules import Side
from msacc_nb.tables import KEY, Edges, Status, describe_passed_over, file_safe, frame, grouped

_KEPT = (*KEY, "op", "op_type", "io", "slot", "run")


def rows_to_set_aside(actual: Side, golden: Side) -> tuple[np.ndarray, np.ndarray]:
    """Of each side. A stray stays if the other side has its tensor, or if it is all there is."""
    mine, theirs = (np.array(side.texts("stray"), bool) for side in (actual, golden))
    if not (mine.any() or theirs.any()):
        return mine, theirs
    offered = grouped((file_safe(name), other) for other, name in enumerate(golden.name))
    paths = actual.texts("path"), golden.texts("path")
    staying: tuple[list[int], list[int]] = [], []
    wanting = grouped((file_safe(name), row) for row, names in enumerate(actual.wanted.names) for name in names)
    for name, rows in wanting.items():
        others = offered.get(name, [])
        if others and (mine[rows].any() or theirs[others].any()):
            row, other = rows[0], others[0]
            are_strays = mine[rows].all() and theirs[others].all()
            if not are_strays or _are_a_pair(actual.form[row], golden.form[other], paths[0][row], paths[1][other]):
                staying[0].extend(rows if mine[rows].all() else ())
                staying[1].extend(others if theirs[others].all() else ())
    mine[staying[0]] = theirs[staying[1]] = False
    return mine & ~mine.all(), theirs & ~theirs.all()


def _are_a_pair(actual: Form, golden: Form, path: str, golden_path: str) -> bool:
    """Two strays of one name, if they can be compared, or are raw values that differ and so must not pass."""
    if actual.shape is None or golden.shape is None:
        return False
    try:
        return bool(actual.dtype or golden.dtype) or not filecmp.cmp(path, golden_path, shallow=False)
    except OSError:
        return True


def with_strays(table: pd.DataFrame, actual: pd.DataFrame, golden: pd.DataFrame) -> pd.DataFrame:
    """The comparison, and after it these rows of each side's tensor table."""
    sides = ((actual, Status.UNMATCHED, "path"), (golden, Status.MISSING, "golden_path"))
    parts = [
        rows[list(_KEPT)].assign(status=status.value, reason=rows["stray"], **{path: rows["path"]})
        for rows, status, path in sides
        if len(rows)
    ]
    if not parts:
        return table
    rows = pd.concat(parts).reset_index(drop=True)
    blanks: dict[str, Any] = {name: [[] for _ in rows.index] for name in ("upstream", "origins") if name in table}
    added = rows.assign(**frame(blanks), offset=0, golden_offset=0, edges=Edges.NONE.value, stray=True, causes="")
    joined = pd.concat([table.assign(stray=False), added.dropna(axis=1, how="all")], ignore_index=True)
    is_new = ~joined.duplicated(list(KEY))
    return joined[is_new].reset_index(drop=True).assign(order=np.arange(is_new.sum()))


def with_passed_over(table: pd.DataFrame, sides: Iterable[Side], goldens: Iterable[tuple[str, str]]) -> pd.DataFrame:
    """The first row tells what the readers passed over, and of these goldens, (name, why), which get no row."""
    told = [text for side in sides if "passed_over" in side.table for text in side.table["passed_over"].dropna()]
    lines = dict.fromkeys(line for text in (*told, describe_passed_over(goldens)) for line in text.splitlines())
    return table.assign(passed_over=["\n".join(lines), *[None] * (len(table) - 1)]) if lines else table
