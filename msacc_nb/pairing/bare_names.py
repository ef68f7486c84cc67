"""`features.0.1.npy` is output 0 of `features`, or the op `features.0.1`. The other side's names tell which."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import pandas as pd

from msacc_nb.pairing.listed import ListedPairs
from msacc_nb.pairing.renaming import Rename, renamer
from msacc_nb.readers.common.order import infer_order
from msacc_nb.readers.rules.side import Side
from msacc_nb.tables.columns import optional_integers
from msacc_nb.tables.names import file_safe, tensor_name


def bare_actual(actual: Side, golden: Side, listed: ListedPairs, rename: Rename) -> pd.DataFrame | None:
    """The table with its doubtful files named as bare arrays, or None if nothing calls for that."""
    if "bare_name" not in actual.table:
        return None
    in_graphs = (op for model in actual.models.values() for op in model.ops)
    known = chain(golden.op, listed.ops, in_graphs, _crossed_files(actual, golden))
    return _renamed(actual, known, renamer(rename, {*actual.op, *actual.texts("bare_name")}))


def bare_golden(golden: Side, actual: Side) -> pd.DataFrame | None:
    if "bare_name" not in golden.table:
        return None
    return _renamed(golden, actual.wanted.ops, None)


def _renamed(side: Side, known: Iterable[str], rename: Callable[[str], str] | None) -> pd.DataFrame | None:
    spellings = set(map(file_safe, known))

    def is_known(op: str) -> bool:
        return file_safe(op) in spellings or (rename is not None and file_safe(str(rename(op))) in spellings)

    stems = {row: stem for row, stem in enumerate(side.texts("bare_name")) if stem}
    if not any(map(is_known, stems.values())):
        return None
    rows = [row for row, stem in stems.items() if is_known(stem) or not is_known(side.op[row])]
    table, names = side.table.reset_index(drop=True), [stems[row] for row in rows]
    table.loc[rows, "op"], table.loc[rows, "tensor"] = names, [tensor_name(name, "output", 0) for name in names]
    table.loc[rows, ["slot", "run"]] = 0
    # What passed for times gave the order. Now it has to be found as for any bare files.
    ops, paths = table["op"].tolist(), side.texts("path")
    keys: dict[int, tuple[int, ...]] = {}
    columns: dict[int, dict[str, Any]] = {}
    for place, members in side.rows_by_place.items():
        order = infer_order({ops[row]: paths[row] for row in members})
        positions = {op: position for position, op in enumerate(order.names)}
        keys |= {row: (place[1] or 0, place[2] or 0, positions[ops[row]]) for row in members}
        columns |= {row: order.columns(ops[row]) for row in members}
    table["ordered_by"] = [columns[row].get("ordered_by") for row in range(side.size)]
    table["written"] = optional_integers([columns[row].get("written") for row in range(side.size)])
    table = table.take(sorted(range(side.size), key=keys.__getitem__)).reset_index(drop=True)
    return table.drop(columns="bare_name").assign(order=range(side.size))


def _crossed_files(actual: Side, golden: Side) -> set[str]:
    """All doubtful files, if one that both sides have would not pair with its namesake as a run of an op."""
    runs = dict(zip(golden.texts("bare_name"), golden.run, strict=True))
    mine = dict(zip(actual.texts("bare_name"), actual.run, strict=True))
    return set(mine) if any(stem and runs.get(stem, run) != run for stem, run in mine.items()) else set()
