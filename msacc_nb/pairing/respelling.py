"""A hand-saved file's name can be read in several ways. The other side's names tell which."""

import os
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import pandas as pd

from msacc_nb.pairing.given_names import ListedPairs, Rename, renamer
from msacc_nb.readers.common.order import infer_order
from msacc_nb.readers.rules import Side
from msacc_nb.tables import file_safe, grouped, optional_integers, split_tensor_name, tensor_name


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
        keys |= {row: (place.step or 0, place.rank or 0, positions[ops[row]]) for row in members}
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


def respelt(side: Side, known: Iterable[str]) -> pd.DataFrame | None:
    """The table with other names for each file of which the other side knows no op. None if no others are known."""
    if "member" not in side.table:
        return None
    keys, spellings = side.texts("member"), set(map(file_safe, known))
    files = grouped((path, row) for row, path in enumerate(side.texts("path")) if keys[row])
    taken = set(zip(side.place, side.op, strict=True))
    names: dict[int, tuple[str, str, int]] = {}
    for path, rows in files.items():
        if not spellings.isdisjoint(file_safe(side.op[row]) for row in rows):
            continue
        stem, place = os.path.splitext(os.path.basename(path))[0], side.place[rows[0]]
        for others in ([f"{stem}.{keys[row]}" for row in rows], [keys[row] for row in rows], [stem] * (len(rows) == 1)):
            ops = [split_tensor_name(name)[0] for name in others]
            if not spellings.isdisjoint(map(file_safe, ops)) and taken.isdisjoint((place, op) for op in ops):
                taken.update((place, op) for op in ops)
                names |= dict(zip(rows, map(split_tensor_name, others), strict=True))
                break
    if not names:
        return None
    table = side.table.reset_index(drop=True)
    for column, cells in zip(("op", "io", "slot"), zip(*names.values(), strict=True), strict=True):
        table.loc[list(names), column] = list(cells)
    table.loc[list(names), "tensor"] = [tensor_name(*name) for name in names.values()]
    table.loc[list(names), "run"] = 0
    return table
