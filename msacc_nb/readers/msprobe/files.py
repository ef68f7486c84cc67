"""Tensor files that no index lists: what their names say, and the order of their calls."""

import os
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from msacc_nb.errors import DumpError
from msacc_nb.readers.common.order import Order, infer_order
from msacc_nb.readers.msprobe.aclgraph import captured_leaves
from msacc_nb.readers.msprobe.index import DATA_FOLDER
from msacc_nb.readers.msprobe.names import Leaf, parse_call, parse_leaf
from msacc_nb.readers.msprobe.ordering import order_by_hierarchy
from msacc_nb.tables.names import natural_key


class FileLeaves(NamedTuple):
    """The leaf that each file holds, going by its name."""

    eager: dict[str, Leaf]
    captured: dict[str, Leaf]
    """Those dumped under ACL graphs."""

    @property
    def names(self) -> list[str]:
        return [*self.eager, *self.captured]


def leaves_of_files(folder: str, names: Collection[str]) -> FileLeaves:
    likely = (name.rpartition(".") for name in names if "ward" in name or "_grad." in name or ".debug." in name)
    eager = {f"{stem}.{end}": leaf for stem, _, end in likely if end in ("pt", "npy") and (leaf := parse_leaf(stem))}
    others = [name for name in names if name.endswith(".pt") and name not in eager]
    return FileLeaves(eager, captured_leaves(others, is_data_folder=DATA_FOLDER in folder.split(os.sep)[-2:]))


def recovered_order(home: str, files: dict[str, str]) -> Order:
    """`files` has each call's last. Copying them changes their times, so construct.json is the better witness."""
    with suppress(DumpError):
        if files and (calls := order_by_hierarchy(files, home)):
            return Order(calls, "", {})
    return infer_order(files, _inner_first)


def _inner_first(name: str) -> tuple[Any, ...]:
    """Sorts the API calls first, and each module after those inside it."""
    call = parse_call(name)
    return natural_key(f"{call.module_path}\uffff{name}" if call.is_module else f"\0{name}")
