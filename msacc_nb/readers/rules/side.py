"""One side's tensor table as lists, which the stages of matching read and amend."""

from functools import cached_property
from typing import Any

import pandas as pd

from msacc_nb.core.form import Form
from msacc_nb.readers.common.cells import cells
from msacc_nb.readers.common.model import Model
from msacc_nb.tables.storage import forms_of, texts

Place = tuple[str, int | None, int | None]
"""(scope, step, rank)."""


class Side:
    """Lists, because matching goes row by row, and a DataFrame is a hundred times slower at that."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table
        self.size = len(table)
        self.tensor, self.op, self.op_type, self.io = map(self.texts, ("tensor", "op", "op_type", "io"))
        self.slot: list[int] = table["slot"].astype("int64").tolist()
        self.run: list[int] = table["run"].astype("int64").tolist()
        self.name = self.tensor.copy()
        """`tensor` without the number of its run."""
        for row in (row for row, run in enumerate(self.run) if run):
            self.name[row] = f"{self.op[row]}:{self.io[row]}:{self.slot[row]}"
        self.file_safe: list[bool] = table["file_safe"].tolist()
        self.place: list[Place] = list(zip(self.texts("scope"), self.cells("step"), self.cells("rank"), strict=True))
        self.form: list[Form] = forms_of(table)
        self.origin = self.texts("origin")
        """The tensor of the original model that the row stands for, where a header or a graph says."""
        self.no_origin = [""] * self.size
        """Why a graph says that the row has no counterpart of the same name in the original model."""
        self.origins: list[Any] = self.cells("origins")
        self.relation = self.texts("relation")
        self.attributes = self.texts("op_attributes")
        self.upstream: list[Any] = self.cells("upstream")
        """The tensors that feed the row, dumped or not, if the dump itself says."""
        self.producers = self.upstream.copy()
        """The same, or else what a graph says."""
        self.aliases = self.texts("alias")
        self.ordered_by = self.texts("ordered_by")
        self.from_device = "task_id" in table and bool(table["task_id"].notna().any())
        self.models: dict[str, Model] = {}
        """The graph of each scope that has one."""

    def texts(self, column: str) -> list[str]:
        return texts(self.table[column]) if column in self.table else [""] * self.size

    def cells(self, column: str) -> list[Any]:
        return cells(self.table, column)

    def model(self, row: int) -> Model | None:
        return self.models.get(self.place[row][0])

    @cached_property
    def rows_by_place(self) -> dict[Place, list[int]]:
        rows: dict[Place, list[int]] = {}
        for row, place in enumerate(self.place):
            rows.setdefault(place, []).append(row)
        return rows

    @cached_property
    def rows_by_scope(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for place, members in self.rows_by_place.items():
            rows.setdefault(place[0], []).extend(members)
        return rows
