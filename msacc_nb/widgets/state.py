"""What linked widgets share, as traits: the selection, the filters and the user's notes."""

from collections.abc import Iterable, Mapping
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd
import traitlets as t

from msacc_nb.analysis.views.kinds import choose_metric, is_numeric
from msacc_nb.errors import DumpError
from msacc_nb.widgets.contents import Contents
from msacc_nb.widgets.keys import Key
from msacc_nb.widgets.sheet import DISMISSED, NOTE, OP_CLASS, ShownTable

SHARED = ("selected", "search", "filters", "sort", "notes", "dismissed", "_revision")


# The browser knows a row by its place in the widget's own copy of the table, which never changes.
def _to_row(key: Key | None, state: State) -> int | None:
    return state._sheet.keys.row_of(key)


def _to_key(row: int | None, state: State) -> Key | None:
    return None if row is None else state._sheet.keys.chosen(row)


def notes_by_row(notes: Mapping[Key, str], sheet: ShownTable) -> dict[str, str]:
    return {str(row): note for key, note in notes.items() if (row := sheet.keys.row_of(key)) is not None}


def rows_of(keys: Iterable[Key], sheet: ShownTable) -> list[int]:
    return sorted(row for row in map(sheet.keys.row_of, keys) if row is not None)


def _notes_from_browser(notes: dict[str, str], state: State) -> dict[Key, str]:
    elsewhere = {key: note for key, note in state.notes.items() if _to_row(key, state) is None}
    return elsewhere | {state._sheet.keys.at(int(row)): note for row, note in notes.items()}


def _dismissed_from_browser(rows: list[int], state: State) -> frozenset[Key]:
    return frozenset(
        [*(key for key in state.dismissed if _to_row(key, state) is None), *map(state._sheet.keys.at, rows)]
    )


class State(t.HasTraits):
    """Each trait takes several spellings and keeps one. Assign a new value to change it."""

    _open: Contents | None = None

    selected = t.Any(None).tag(sync=True, to_json=_to_row, from_json=_to_key)
    search = t.Unicode().tag(sync=True)
    filters: Any = t.Dict().tag(sync=True)
    sort = t.Any(None).tag(sync=True)
    columns: Any = t.List().tag(sync=True)
    metric = t.Unicode(None, allow_none=True).tag(sync=True)
    notes: Any = t.Dict().tag(
        sync=True, to_json=lambda notes, state: notes_by_row(notes, state._sheet), from_json=_notes_from_browser
    )
    dismissed = t.Any(frozenset()).tag(
        sync=True, to_json=lambda keys, state: rows_of(keys, state._sheet), from_json=_dismissed_from_browser
    )
    _revision = t.Int().tag(sync=True)  # counts relocations

    @property
    def _contents(self) -> Contents:
        if self._open is None:
            raise DumpError("This widget was closed, and no longer holds its table. Call explore() again.")
        return self._open

    @property
    def _sheet(self) -> ShownTable:
        return self._contents.sheet

    def annotated(self) -> pd.DataFrame:
        """Every row, with the notes and dismissals as columns. `explore` and `to_html` read those back."""
        table, notes = self._sheet.given, notes_by_row(self.notes, self._sheet)
        if not (self.notes or self.dismissed or NOTE in table or DISMISSED in table):
            return table.copy()
        dismissed = np.isin(np.arange(len(table)), rows_of(self.dismissed, self._sheet))
        return table.assign(**{NOTE: [notes.get(str(row), "") for row in range(len(table))], DISMISSED: dismissed})

    @t.validate("selected")
    def _valid_selected(self, proposal: Any) -> Key | None:
        near = self._trait_values.get("selected")
        near = near if isinstance(near, Key) else None
        return None if proposal.value is None else self._sheet.keys.resolve(proposal.value, near)

    @t.validate("notes")
    def _valid_notes(self, proposal: Any) -> dict[Key, str]:
        return {self._sheet.keys.resolve(name): str(note) for name, note in proposal.value.items() if note}

    @t.validate("dismissed")
    def _valid_dismissed(self, proposal: Any) -> frozenset[Key]:
        names = [proposal.value] if isinstance(proposal.value, str | Key) else proposal.value
        return frozenset(map(self._sheet.keys.resolve, names))

    @t.validate("metric")
    def _valid_metric(self, proposal: Any) -> str | None:
        return choose_metric(self._sheet.table, proposal.value)

    @t.validate("columns")
    def _valid_columns(self, proposal: Any) -> list[str]:
        self._sheet.check_columns(proposal.value)
        return list(dict.fromkeys(["tensor", *proposal.value]))

    @t.validate("sort")
    def _valid_sort(self, proposal: Any) -> tuple[str, str] | None:
        if proposal.value is None:
            return None
        name, direction = (proposal.value, "ascending") if isinstance(proposal.value, str) else proposal.value
        if direction not in ("ascending", "descending"):
            raise DumpError(f"`sort` is a column and 'ascending' or 'descending', not {proposal.value!r}.")
        self._check_known([name])
        return name, direction

    @t.validate("filters")
    def _valid_filters(self, proposal: Any) -> dict[str, Any]:
        self._check_known(proposal.value.keys() - {OP_CLASS})
        return {name: self._condition(name, wanted) for name, wanted in proposal.value.items()}

    def _check_known(self, names: Iterable[str]) -> None:
        self._sheet.check_columns(names, *self._linked_columns())

    def _linked_columns(self) -> Iterable[str]:
        """Columns that only a linked widget's table has. A filter on one leaves this table whole."""
        return ()

    def _condition(self, name: str, wanted: Any) -> list[Any] | dict[str, float]:
        if isinstance(wanted, Mapping):
            if wanted.keys() - {"min", "max"} or (
                name in self._sheet.table and not is_numeric(self._sheet.table[name])
            ):
                raise DumpError(f"A range is {{'min': ..., 'max': ...}} on a numeric column, not {name}: {wanted!r}.")
            return {end: float(bound) for end, bound in wanted.items() if bound is not None and isfinite(bound)}
        values = wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
        return [value.item() if hasattr(value, "item") else value for value in values]
