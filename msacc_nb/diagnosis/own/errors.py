"""What a replay measures, and the same as a table that the other stages can read."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.containers.payload import Stored
from msacc_nb.core import record as r
from msacc_nb.core.metrics import summarise
from msacc_nb.tables import Basis, Status, form_columns, has, with_columns

Figures = dict[str, np.ndarray]

_STAND_IN = "the model's own run has no such tensor, so the replayed one is its golden"


@dataclass
class OwnErrors:
    """Records of the measuring pass for each row: of the actual, and of the reference in the actual's precision.

    Both are against `local`, which is what the reference computes from the actual's upstream values.
    """

    errors: np.ndarray
    noises: np.ndarray
    coarseness: np.ndarray
    """For a row that was made or stored in 8 bits or fewer, the error that is usual for that type. Else 0."""
    is_product: np.ndarray
    """The rows that a product with weights went into."""
    order: list[int] = field(default_factory=list)
    """The rows, as the model came to them."""
    local: dict[int, Stored] = field(default_factory=dict)
    copies: set[int] = field(default_factory=set)
    """The rows that only hand on another row's values."""
    why_not: dict[int, str] = field(default_factory=dict)
    """For a row that could not be replayed."""
    covered: dict[int, str] = field(default_factory=dict)
    """The same for one inside an op that was replayed whole."""
    doubtful: dict[int, np.ndarray] = field(default_factory=dict)
    """For a product whose error is only a little above the noise: some of the noise's own values."""
    remarks: dict[int, str] = field(default_factory=dict)
    close_calls: dict[int, float] = field(default_factory=dict)
    """The share of a row's tokens that rounding could have given another expert."""

    @classmethod
    def blank(cls, coarseness: np.ndarray) -> OwnErrors:
        return cls(r.blank(len(coarseness)), r.blank(len(coarseness)), coarseness, np.zeros(len(coarseness), bool))

    @cached_property
    def error(self) -> Figures:
        return summarise(self.errors, np.full(len(self.errors), np.inf))

    @cached_property
    def noise(self) -> Figures:
        return summarise(self.noises, np.full(len(self.noises), np.inf))

    @cached_property
    def is_replayed(self) -> np.ndarray:
        rows = np.arange(len(self.errors))
        return np.isin(rows, [*self.local, *self.copies]) & ~np.isin(rows, list(self.why_not))

    def places(self, prefix: str) -> dict[str, Any]:
        """The columns that say where the local values are."""
        stored = [self.local.get(row) for row in range(len(self.errors))]
        return {
            f"{prefix}path": [one and one.path for one in stored],
            f"{prefix}offset": np.array([one.offset if one else 0 for one in stored], np.int64),
            **form_columns([one and one.form for one in stored], prefix),
        }

    def against_local(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table with the local values as its goldens."""
        size = len(table)
        status = np.where(self.is_replayed, Status.COMPARED.value, Status.UNMATCHED.value)
        blank = {"basis": [Basis.VALUES] * size, "caveat": [""] * size, "causes": [""] * size}
        return with_columns(table, self.error | self.places("golden_") | blank | {"status": status.tolist()})

    def with_stand_ins(self, table: pd.DataFrame) -> pd.DataFrame:
        """In its own run the model may have given an expert other tokens, or none."""
        lacks = self.is_replayed & ~has(table, Status.COMPARED)
        if not lacks.any():
            return table
        return pd.concat([table[~lacks], self.against_local(table)[lacks].assign(reason=_STAND_IN)]).sort_index()


def by_token(figures: Figures) -> np.ndarray:
    """Over the whole tensor, or with each token set against its own size if that shows more."""
    return np.fmax(figures["signal_error"], figures["token_error"])
