"""What identifies a row, and the many ways in which a user can name one."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from msacc_nb.errors import DumpError, some
from msacc_nb.tables import Change, texts


class Key(NamedTuple):
    """A row's identity. It holds in any table of the same run, however that is sorted or filtered."""

    scope: str
    step: int | None
    rank: int | None
    tensor: str

    @classmethod
    def of(cls, scope: Any, step: Any, rank: Any, tensor: Any) -> Key:
        step, rank = (None if pd.isna(number) else int(number) for number in (step, rank))
        return cls("" if pd.isna(scope) else str(scope), step, rank, str(tensor))


class Keys:
    """Keys to row positions and back."""

    def __init__(self, table: pd.DataFrame) -> None:
        self._names = np.array(texts(table["tensor"]), object)
        self._where = [table[name].array if name in table else None for name in Key._fields[:3]]
        self._is_removed = table.get("change", pd.Series("", table.index)).isin([Change.REMOVED]).to_numpy()
        self._rows: dict[str, dict[Key, int]] = {}
        self._ops = table["op"] if "op" in table else table["tensor"]

    def at(self, row: int) -> Key:
        scope, step, rank = (None if column is None else column[row] for column in self._where)
        return Key.of(scope, step, rank, self._names[row])

    def row_of(self, key: Key | None) -> int | None:
        return None if key is None else self._rows_of_tensor(key.tensor).get(key)

    def chosen(self, row: int) -> Key:
        """`at`, for a click. If `concat` has left several rows with one key, the key means this one from now on."""
        key = self.at(row)
        self._rows_of_tensor(key.tensor)[key] = row
        return key

    def _rows_of_tensor(self, name: str) -> dict[Key, int]:
        if name not in self._rows:
            # Where fusion changed, a table of regressions has a name twice: as removed, and as it is now.
            rows = sorted(np.flatnonzero(self._names == name).tolist(), key=self._is_removed.__getitem__)
            self._rows[name] = {self.at(row): row for row in reversed(rows)}
        return self._rows[name]

    def resolve(self, value: Any, near: Key | None = None) -> Key:
        """The key for a key, a row, `(step, rank, tensor)`, a tensor's name or an op's.

        A name that several rows have means the one in the scope, step and rank of `near`, or else the first.
        """
        if isinstance(value, Key):
            return value  # it may come from a linked widget, whose table has rows that this one lacks
        if isinstance(value, pd.DataFrame) and len(value) == 1:
            value = value.iloc[0]
        if hasattr(value, "_asdict"):
            value = value._asdict()
        if isinstance(value, Mapping | pd.Series) and "tensor" in value:
            wanted = {name: value[name] for name in Key._fields if name in value}
        elif isinstance(value, tuple | list) and 1 <= len(value) <= len(Key._fields):
            wanted = dict(zip(Key._fields[-len(value) :], value, strict=True))
        elif isinstance(value, str):
            wanted = {"tensor": value}
        else:
            raise DumpError(f"Name a row by its tensor, by (scope, step, rank, tensor) or by itself, not by {value!r}.")
        target = Key.of(*map(wanted.get, Key._fields))
        keys = [self.at(row) for row in self._rows_named(target.tensor)]
        keys = [
            key
            for key in keys
            if all(getattr(key, name) == getattr(target, name) for name in wanted.keys() - {"tensor"})
        ]
        if not keys:
            similar = get_close_matches(target.tensor, dict.fromkeys(self._names[:2000].tolist()))
            raise DumpError(f"The table has no row {value!r}." + f" Did you mean {some(similar)}?" * bool(similar))
        return next((key for key in keys if near and key[:3] == near[:3]), keys[0])

    def _rows_named(self, name: str) -> list[int]:
        for found in (self._names == name, self._names == f"{name}:output:0"):
            if found.any():
                return np.flatnonzero(found).tolist()
        return np.flatnonzero(self._ops.isin([name])).tolist()
