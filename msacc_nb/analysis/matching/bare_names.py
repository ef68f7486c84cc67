"""`features.0.1.npy` is output 0 of `features`, or the op `features.0.1`. The other side's names tell which."""

from collections.abc import Callable, Iterable
from itertools import chain

import pandas as pd

from msacc_nb.analysis.matching.chosen import Chosen
from msacc_nb.analysis.matching.renaming import Rename, renamer
from msacc_nb.analysis.matching.side import Side
from msacc_nb.analysis.matching.wishes import Wishes
from msacc_nb.containers.ge_codes import file_safe
from msacc_nb.tables.names import natural_key, split_tensor_name, tensor_name


def bare_actual(actual: Side, golden: Side, chosen: Chosen, rename: Rename) -> pd.DataFrame | None:
    """The table with its doubtful files named as bare arrays, or None if nothing calls for that."""
    if "bare_name" not in actual.table:
        return None
    in_graphs = (op for model in actual.models.values() for op in model.ops)
    known = chain(golden.op, chosen.ops, in_graphs, _crossed_files(actual, golden))
    return _renamed(actual, known, renamer(rename, {*actual.op, *actual.texts("bare_name")}))


def bare_golden(golden: Side, wishes: Wishes) -> pd.DataFrame | None:
    if "bare_name" not in golden.table:
        return None
    return _renamed(golden, (split_tensor_name(name)[0] for names in wishes.names for name in names), None)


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
    # What passed for times gave the order. Now the names do, as for any bare files.
    keys = [
        (step or 0, rank or 0, natural_key(op)) for (_, step, rank), op in zip(side.place, table["op"], strict=True)
    ]
    table = table.take(sorted(range(side.size), key=keys.__getitem__)).reset_index(drop=True)
    return table.drop(columns="bare_name").assign(order=range(side.size))


def _crossed_files(actual: Side, golden: Side) -> set[str]:
    """All doubtful files, if one that both sides have would not pair with its namesake as a run of an op."""
    runs = dict(zip(golden.texts("bare_name"), golden.run, strict=True))
    mine = dict(zip(actual.texts("bare_name"), actual.run, strict=True))
    return set(mine) if any(stem and runs.get(stem, run) != run for stem, run in mine.items()) else set()
