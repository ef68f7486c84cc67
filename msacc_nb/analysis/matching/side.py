"""One side's tensor table as lists, which the stages of matching read and amend."""

from typing import Any

import pandas as pd

from msacc_nb.core.form import Form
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
        self.producers: list[Any] = self.cells("upstream")
        """The tensors that feed the row, dumped or not; None where unknown."""
        self.aliases = self.texts("alias")
        self.from_device = "task_id" in table and bool(table["task_id"].notna().any())

    def texts(self, column: str) -> list[str]:
        return texts(self.table[column]) if column in self.table else [""] * self.size

    def cells(self, column: str) -> list[Any]:
        """The column, with None for empty cells."""
        if column not in self.table:
            return [None] * self.size
        return self.table[column].to_numpy(object, na_value=None).tolist()

    def rows_by_place(self) -> dict[Place, list[int]]:
        rows: dict[Place, list[int]] = {}
        for row, place in enumerate(self.place):
            rows.setdefault(place, []).append(row)
        return rows
