"""The table behind a set of linked widgets, and the rows that their filters leave."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.analysis.views.kinds import COMPARISON, DUMP, kind_of, positions, ranking_values
from msacc_nb.diagnosis.verdicts import assessed
from msacc_nb.errors import DumpError, some
from msacc_nb.pipeline.results import read_result
from msacc_nb.tables import as_shape, completed, grouped, texts
from msacc_nb.tables.op_catalog import classes_of, weight_label
from msacc_nb.widgets.columns import cell_texts, is_number, ranked
from msacc_nb.widgets.keys import Key, Keys

NOTE, DISMISSED = "user_note", "dismissed"
"""The columns in which a table carries what the user added."""
OP_CLASS = "op_class"
"""A filter, though no column: an op can be of several classes."""

type TableLike = pd.DataFrame | str | os.PathLike[str]
Filters = Mapping[str, Any]

_NEEDED = frozenset(("op", "op_type", "status", "verdict", "reason", "upstream", "order", "rel_l2_error"))
_SEARCHED = ("op_type", "golden_tensor", "origins", "label")


class ShownTable:
    """`given` is the user's table. `table` has the same rows, numbered from 0, and the columns that views add."""

    def __init__(self, table: TableLike) -> None:
        given = read_result(table) if isinstance(table, str | os.PathLike) else table
        if not isinstance(given, pd.DataFrame):
            raise DumpError(f"Pass a table, as from compare() or read_dump(), not a {type(table).__name__}.")
        self.given = given.copy()  # later edits by the user must not shift rows under the browser
        self.table = _prepared(self.given)
        self.kind = kind_of(self.table)
        self.keys = Keys(self.table)

    def __len__(self) -> int:
        return len(self.table)

    def has_values(self, name: str) -> bool:
        if name not in self.table:
            return False
        cells = self.table[name].dropna()
        if isinstance(cells.dtype, pd.StringDtype):
            return bool((cells != "").any())
        return any(not isinstance(cell, str | list) or len(cell) for cell in cells.to_numpy())

    def default_columns(self) -> list[str]:
        """The tensor, and those of this kind's usual columns that tell rows apart."""
        names = [name for name in self.kind.columns or self.table if name != "position" and self.has_values(name)]
        dull = {*Key._fields[:3], "status"} - {self.kind.category}
        same = {name for name in dull if name in names and self.table[name].nunique(dropna=False) == 1}
        return list(dict.fromkeys(["tensor", *(name for name in names if name not in same)]))

    def annotations(self) -> tuple[dict[Key, str], frozenset[Key]]:
        """The notes and dismissals that the table came with."""
        notes = texts(self.table[NOTE]) if NOTE in self.table else []
        dismissed = np.flatnonzero(self.table[DISMISSED].isin([True])).tolist() if DISMISSED in self.table else []
        by_key = {self.keys.at(row): str(note) for row, note in enumerate(notes) if note}
        return by_key, frozenset(map(self.keys.at, dismissed))

    @cached_property
    def classes(self) -> dict[str, list[str]]:
        """The op types of each class that the table has."""
        op_types = self.table["op_type"].dropna().unique() if "op_type" in self.table else ()
        return dict(sorted(grouped((name, op_type) for op_type in op_types for name in classes_of(op_type)).items()))

    @cached_property
    def aliases(self) -> list[str]:
        """What a search looks at besides the tensor's name."""
        names, found = cell_texts(self.table["tensor"]), [""] * len(self)
        for column in filter(self.table.__contains__, _SEARCHED):
            words = self.table[column]
            if column == "golden_tensor" and "io" in self.table:  # an input's golden is named after another op
                words = words.mask(self.table["io"].isin(["input"]))
            cells = zip(found, cell_texts(words), names, strict=True)
            found = [old if new in name else f"{old} {new}" for old, new, name in cells]
        return found

    def check_columns(self, names: Any, *extra: str) -> None:
        if unknown := [name for name in names if name not in self.table and name not in extra]:
            raise DumpError(f"The table has no column {some(unknown)}. It has {some(self.table, 12)}.")

    def shown(self, search: str, filters: Filters, sort: tuple[str, str] | None) -> np.ndarray:
        """The rows that pass, in order. web/rows.js does the same for the browser."""
        passes = np.ones(len(self), bool)
        if words := search.lower().split():
            cells = zip(cell_texts(self.table["tensor"]), self.aliases, strict=True)
            passes &= np.array([all(word in f"{a} {b}".lower() for word in words) for a, b in cells], bool)
        for name, wanted in filters.items():
            passes &= self._passing(name, wanted)
        rows = np.flatnonzero(passes)
        if sort is None or sort[0] not in self.table:
            return rows
        name, direction = sort
        column = self.table[name]
        values = ranking_values(self.table, name) if is_number(column) else ranked(name, cell_texts(column))[0] * 1.0
        return rows[np.argsort(-values[rows] if direction == "descending" else values[rows], kind="stable")]

    def _passing(self, name: str, wanted: Any) -> np.ndarray:
        if name == OP_CLASS:
            name, wanted = "op_type", [op_type for one in wanted for op_type in self.classes.get(one, ())]
        if name not in self.table:  # set by a linked widget that has another table
            return np.ones(len(self), bool)
        if not is_number(self.table[name]):
            return pd.Series(cell_texts(self.table[name]), dtype=object).isin([str(one) for one in wanted]).to_numpy()
        values = ranking_values(self.table, name)
        if isinstance(wanted, Mapping):
            return (values >= wanted.get("min", -np.inf)) & (values <= wanted.get("max", np.inf))
        return np.isin(values, wanted)


def _prepared(given: pd.DataFrame) -> pd.DataFrame:
    is_keyed = "tensor" not in given and "tensor" in given.index.names
    table = given.reset_index(drop=not is_keyed).rename(columns=str)
    table = table.loc[:, ~table.columns.duplicated()]
    if "tensor" not in table:
        if "op" not in table and len(table):
            raise DumpError("This table has no column 'tensor'. Pass one from compare(), read_dump() or the like.")
        table = table.assign(tensor=table["op"] if "op" in table else pd.Series(dtype=object))
    kind = kind_of(table)
    if kind is COMPARISON:
        table = table if _NEEDED.issubset(table.columns) else completed(table)
        table = assessed(table) if len(table) else table  # so that the rows show the verdicts that diagnose() sees
    added: dict[str, Any] = {"position": positions(table)}
    if kind is DUMP and "shape" in table and "elements" not in table:
        added["elements"] = [
            np.nan if shape is None else float(np.prod(shape)) for shape in map(as_shape, table["shape"])
        ]
    if {"io", "slot", "op_type"} <= set(table) and (inputs := table["io"].isin(["input"]).to_numpy()).any():
        labels = texts(table["label"]) if "label" in table else [""] * len(table)
        op_types, slots = texts(table["op_type"]), table["slot"].tolist()
        for row in np.flatnonzero(inputs).tolist():
            labels[row] = labels[row] or weight_label(op_types[row], slots[row])
        added["label"] = labels
    return table.assign(**added)
