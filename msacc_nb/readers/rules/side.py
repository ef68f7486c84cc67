"""One side's tensor table as lists, which the rules of pairing read and amend."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from msacc_nb.containers.payload import Stored
from msacc_nb.core import Form
from msacc_nb.readers.common.graph import Model
from msacc_nb.readers.common.places import Place
from msacc_nb.tables import Relation, cells, forms_of, grouped, split_tensor_name, words


@dataclass
class WantedNames:
    """The names under which each actual row looks for its golden."""

    names: list[tuple[str, ...]]
    """Best first. The row's own name is left out if it is known to mean another tensor in the golden."""
    fixed: set[int] = field(default_factory=set)
    """The rows whose golden was named for them. No rule looks for another."""
    listed: dict[int, str] = field(default_factory=dict)
    """Of those, the ones that were named one by one, with what `reason` says of it."""
    overruled: set[str] = field(default_factory=set)
    """The names that the listed rows would have looked for."""

    @property
    def ops(self) -> Iterator[str]:
        return (split_tensor_name(name)[0] for names in set(self.names) for name in names)


class Side:
    """Lists, because pairing goes row by row, and a DataFrame is a hundred times slower at that."""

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
        self.place = list(map(Place, self.texts("scope"), self.cells("step"), self.cells("rank"), strict=True))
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
        """It is a compiled model's dump, in which an op's name need not be that of the tensor that it holds."""
        self.models: dict[str, Model] = {}
        """The graph of each scope that has one."""

    def texts(self, column: str) -> list[str]:
        return words(self.table, column)

    def cells(self, column: str) -> list[Any]:
        return cells(self.table, column)

    def model(self, row: int) -> Model | None:
        return self.models.get(self.place[row].scope)

    @cached_property
    def labels(self) -> list[str]:
        return self.texts("label")

    @cached_property
    def calls(self) -> list[tuple[str, int]]:
        """The op that each row belongs to, and which call of it this is."""
        return list(zip(self.op, self.run, strict=True))

    @cached_property
    def _locations(self) -> list[tuple[str, int]]:
        return list(zip(self.texts("path"), self.table["offset"].to_numpy("int64").tolist(), strict=True))

    def stored(self, row: int) -> Stored:
        return Stored(*self._locations[row], self.form[row])

    @cached_property
    def rows_by_place(self) -> dict[Place, list[int]]:
        return grouped((place, row) for row, place in enumerate(self.place))

    @cached_property
    def rows_by_scope(self) -> dict[str, list[int]]:
        return grouped((place.scope, row) for place, rows in self.rows_by_place.items() for row in rows)

    @cached_property
    def wanted(self) -> WantedNames:
        """Ask only once a graph has been applied."""
        return WantedNames([self._implied_names(row) for row in range(self.size)])

    def _implied_names(self, row: int) -> tuple[str, ...]:
        own, origin = self.name[row], self.origin[row]
        if origin == own:
            return (own,)
        own_names = () if self.is_misnamed(row) else (own,)
        if self.io[row] == "output":
            return (origin, *own_names) if origin else own_names
        if origin:
            return (*own_names, origin)
        fed_by = self.producers[row]
        return own_names if fed_by is None or len(fed_by) != 1 or self.no_origin[row] else (*own_names, *fed_by)

    def is_misnamed(self, row: int) -> bool:
        """A fused op often bears its first member's name, and that member's golden is another tensor."""
        origins, op = self.origins[row], self.op[row]
        if self.io[row] == "input":
            return origins is not None and op in origins and len(set(origins)) > 1
        if origins is None or (not len(origins) and self.relation[row] != Relation.INSERTED):
            return self.origin[row] not in ("", self.name[row])
        return op in origins and self.origin[row] != self.name[row]

    @cached_property
    def wanted_run(self) -> list[int]:
        """The run of the golden output that each row stands for. For an input, that is its producer's latest."""
        runs = self.run.copy()
        for rows in self.rows_by_place.values() if any(runs) else ():
            latest: dict[str, int] = {}
            for row in rows:
                producers = self.producers[row]
                if self.io[row] == "output":
                    latest[self.name[row]] = self.run[row]
                elif producers is not None and len(producers) == 1:
                    runs[row] = latest.get(producers[0], runs[row])
        return runs
