"""A tensor in a saved file goes by its key, by its file or by both. Which, the other side's names can tell."""

import os
from collections.abc import Iterable

import pandas as pd

from msacc_nb.readers.rules.side import Side
from msacc_nb.tables.names import file_safe, split_tensor_name, tensor_name


def respelt(side: Side, known: Iterable[str]) -> pd.DataFrame | None:
    """The table with other names for each file of which the other side knows no op. None if no others are known."""
    if "member" not in side.table:
        return None
    keys, spellings = side.texts("member"), set(map(file_safe, known))
    files: dict[str, list[int]] = {}
    for row, path in enumerate(side.texts("path")):
        if keys[row]:
            files.setdefault(path, []).append(row)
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
