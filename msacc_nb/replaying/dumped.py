"""The dump's tensors as the reference model holds them: where each lies in it, and its values in the model's shape."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from msacc_nb.core import Form, Placement, align, dtype_name, masks
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.measuring.loading import load_placed
from msacc_nb.replaying.arithmetic import Operands
from msacc_nb.replaying.reference import Moment, Visit
from msacc_nb.replaying.views import ThroughViews, Wanted, views_of_model
from msacc_nb.tables import Cause, Status, causes_in, cells, factors_of, grouped, has, stored_of, upstream_rows, words

MOST_PARENTS = 32
_CODES = ("int8", "uint8", "int4", "uint4")


class Match(NamedTuple):
    """A row's values beside the model's. Both have the row's shape."""

    actual: np.ndarray
    own: np.ndarray
    counted: np.ndarray | None
    """The positions that are no padding."""
    model_shape: tuple[int, ...]
    offsets: np.ndarray | None
    """Where each element lies in the model's tensor, if its axes are in another order."""

    def for_model(self, values: np.ndarray) -> np.ndarray:
        """A kernel may leave anything in the padding. What would get past a mask gives way to the model's own."""
        if self.counted is not None and values.dtype.kind == "f":
            values = np.where(self.counted | (np.abs(values) < -masks.USUAL), values, self.own)
        if self.offsets is None:
            return values.reshape(self.model_shape)
        flat = np.empty(values.size, values.dtype)
        flat[self.offsets] = values
        return flat.reshape(self.model_shape)


class Dumped:
    """`before` has the rows that only convert another row's tensor, such as a cast's output, with that other row."""

    def __init__(
        self, signals: Signals, goldens: Mapping[Moment, pd.DataFrame], counted: Mapping[int, np.ndarray]
    ) -> None:
        table = signals.table
        self.signals, self._counted = signals, counted
        self.stored, self.factors, self.upstream = stored_of(table), factors_of(table), upstream_rows(table)
        self.moments: list[Moment] = list(zip(cells(table, "step"), cells(table, "rank"), strict=True))
        names, is_compared = signals.text("golden_tensor"), has(table, Status.COMPARED)
        # In its own run the model may give an expert other tokens, or none.
        is_misshapen = np.array([Cause.SHAPES_DIFFER in causes for causes in causes_in(table)], bool)
        is_unclaimed = has(table, Status.UNMATCHED) & ~np.array(names, bool)
        wanted = [
            name or tensor * free
            for name, tensor, free in zip(names, signals.text("tensor"), is_unclaimed.tolist(), strict=True)
        ]
        is_due = (is_compared | is_misshapen | is_unclaimed) & [
            bool(one.path and one.form.dtype) for one in self.stored
        ]
        recorded = {(moment, name) for moment, golden in goldens.items() for name in words(golden, "tensor")}
        self.views = views_of_model(table, self.moments, dict(goldens))
        self.is_computed = {row for row, view in self.views.items() if view.expression.computes}
        """The rows that no tensor of the model holds, and so cannot be put into it."""
        self._read = {spot for row in self.is_computed for spot in self.views[row].sources}
        self._rows = grouped(
            (key, row)
            for row in np.flatnonzero(is_due).tolist()
            for key in (
                dict.fromkeys(self.views[row].sources) if row in self.views else [(self.moments[row], wanted[row])]
            )
            if row not in self.is_computed and (key not in recorded or not is_unclaimed[row])
        )
        self._is_paired = (is_compared | is_misshapen).tolist()
        self.before = {
            row: earlier[-1]
            for rows in self._rows.values()
            for row in rows[1:]
            if (earlier := [parent for parent in self.listed_parents[row] if parent in rows and parent < row])
        }

    def rows_at(self, moment: Moment, name: str) -> list[int]:
        return self._rows.get((moment, name), [])

    def is_watched(self, moment: Moment, name: str) -> bool:
        return (moment, name) in self._rows or (moment, name) in self._read

    def through_views(self, visit: Visit, wanted: Wanted) -> Visit:
        def held(row: int) -> int | None:
            return next((parent for parent in self.listed_parents[row] if self.are_equal(row, parent)), None)

        return ThroughViews(self.views, held, visit, wanted) if self.views else visit

    @cached_property
    def listed_parents(self) -> list[list[int]]:
        """The paired rows that the dump says feed each row, across any that have no golden."""
        found: list[list[int]] = []
        for row, parents in enumerate(self.upstream):
            behind = ([parent] if self._is_paired[parent] else found[parent] for parent in parents if parent < row)
            found.append(sorted({one for rows in behind for one in rows})[-MOST_PARENTS:])
        return found

    @cached_property
    def fed_codes(self) -> list[Operands]:
        """An op that takes in quantised values has quantised weights too."""
        signals = self.signals
        found: list[Operands] = []
        passed_on: list[Operands] = []
        for row, parents in enumerate(self.upstream):
            found.append(max((passed_on[parent] for parent in parents if parent < row), default=Operands()))
            dtype, is_paired = signals.text("dtype")[row], self._is_paired[row]
            if dtype in _CODES and (signals.quantised[row] or "Quant" in signals.text("op_type")[row]):
                passed_on.append(Operands(dtype, "" if is_paired else dtype))  # paired, they are rounded already
            else:
                passed_on.append(found[row] if row in self.before or not is_paired else Operands())
        return found

    def are_equal(self, row: int, other: int) -> bool:
        hashes, shapes = self.signals.text("fingerprint"), self.signals.shapes
        is_plain = not (self.factors[row] or self.factors[other])
        return is_plain and bool(hashes[row]) and (hashes[row], shapes[row]) == (hashes[other], shapes[other])

    def matched(self, row: int, values: np.ndarray) -> Match:
        """Raise LayoutError if the shapes cannot agree."""
        stored = self.stored[row]
        alignment = align(stored.form, Form(dtype_name(values.dtype), values.shape))
        actual = load_placed(stored, alignment.actual)
        if factors := self.factors[row]:
            actual = factors.applied(actual).astype(np.float32)
        elif stored.form.disk_type.kind == "float" and actual.itemsize < 4:
            actual = actual.astype(np.float32)
        offsets = _offsets(alignment.golden)
        own = values.reshape(actual.shape) if offsets is None else values.ravel()[offsets]
        return Match(actual, own, self._counted.get(row), values.shape, offsets)


def _offsets(placement: Placement) -> np.ndarray | None:
    if placement.row_major:
        return None
    return np.broadcast_to(placement.offsets(*np.indices(placement.shape, sparse=True)), placement.shape)
