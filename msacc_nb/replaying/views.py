"""Rows whose golden is a view: of several of the model's tensors, of a part of one, or worked out from some."""

from collections.abc import Callable
from itertools import accumulate
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from msacc_nb.core import Box, Expression, row_major_strides
from msacc_nb.core.expressions import parse
from msacc_nb.pairing.given_views import located, parts_of
from msacc_nb.replaying.reference import Moment, Site, Spot, Versions, Visit, Work
from msacc_nb.tables import Status, as_shape, has, words

Wanted = Callable[[int, np.ndarray], np.ndarray | None]
"""Given a row and the model's values for it: what the model is to go on with, or None to leave it alone."""


class ViewOfModel(NamedTuple):
    sources: list[Spot]
    expression: Expression
    sizes: list[int]

    def origins(self) -> np.ndarray:
        """Where each element is from, counting on from source to source. For a view that only moves them."""
        starts = [0, *accumulate(self.sizes)]
        shapes = _source_shapes(self.expression)

        def numbered(number: int, box: Box) -> np.ndarray:
            steps = zip(np.ogrid[box.slices], row_major_strides(shapes[number]), strict=True)
            return np.broadcast_to(sum((index * step for index, step in steps), starts[number]), box.shape)

        return self.expression.read_flat(0, prod(self.expression.shape), numbered)


def _source_shapes(expression: Expression) -> dict[int, tuple[int, ...]]:
    if expression.kind == "source":
        return {expression.numbers[0]: expression.shape}
    return {number: shape for operand in expression.operands for number, shape in _source_shapes(operand).items()}


def views_of_model(
    table: pd.DataFrame, moments: list[Moment], goldens: dict[Moment, pd.DataFrame]
) -> dict[int, ViewOfModel]:
    texts, names, found = words(table, "golden_view"), words(table, "golden_tensor"), {}
    rows = np.flatnonzero(np.array(texts, bool) & has(table, Status.COMPARED)).tolist()
    shapes = {
        (moment, name): as_shape(shape) or ()
        for moment, golden in (goldens.items() if rows else ())
        for name, shape in zip(words(golden, "tensor"), golden["shape"], strict=True)
    }
    for row in rows:
        sources = [located(part, moments[row]) for part in parts_of(names[row])]
        if all(spot in shapes for spot in sources):
            lengths = tuple(shapes[spot] for spot in sources)
            found[row] = ViewOfModel(sources, parse(texts[row], lengths), list(map(prod, lengths)))
    return found


class ThroughViews:
    """A visit for which each such row is one tensor of the model, made when the last of its sources is.

    A row that only moves elements is put into the model, part by part. One that adds or multiplies cannot be.
    `held` gives the row that one only repeats.
    """

    def __init__(
        self, views: dict[int, ViewOfModel], held: Callable[[int], int | None], visit: Visit, wanted: Wanted
    ) -> None:
        self._views, self._held, self._visit, self._wanted = views, held, visit, wanted
        self._readers: dict[Spot, list[int]] = {}
        for row, view in views.items():
            for spot in dict.fromkeys(view.sources):
                self._readers.setdefault(spot, []).append(row)
        self._seen: dict[int, dict[Spot, np.ndarray]] = {}

    def __call__(self, site: Site) -> Versions:
        if site.spot not in self._readers or (first := site.values()) is None:
            return self._visit(site._replace(rows=[row for row in site.rows if row not in self._views]))
        plain = [row for row in site.rows if row not in self._views]
        values, versions = first, {}
        # In the dump's order, so that each row starts from what the rows before it have left.
        for row in sorted({*self._readers[site.spot], *plain[:1]}):
            if row in self._views:
                values = self._through(row, site, values)
            else:
                versions = self._visit(site._replace(rows=plain, values=lambda now=values: now))  # type: ignore[misc]
                values = versions.get(row, values)
        return {} if values is first or not site.rows else dict.fromkeys(site.rows, values) | versions

    def _through(self, row: int, site: Site, values: np.ndarray) -> np.ndarray:
        view, seen = self._views[row], self._seen.setdefault(row, {})
        seen[site.spot] = np.array(values)
        if any(one.size != view.sizes[view.sources.index(spot)] for spot, one in seen.items()):
            return values  # in this run the model took another course
        is_whole, moves = seen.keys() >= set(view.sources), not view.expression.computes

        def read(number: int, box: Box) -> np.ndarray:
            tensor = seen.get(view.sources[number])
            return np.zeros(box.shape, values.dtype) if tensor is None else tensor[box.slices]

        own = view.expression.read_flat(0, prod(view.expression.shape), read).reshape(view.expression.shape)
        if is_whole:
            work = site.work if moves else Work(0)
            self._visit(Site([row], lambda: own, site.dtype, work, self._held(row)))
            del self._seen[row]
        if not moves or (wanted := self._wanted(row, own)) is None:
            return values
        origins, changed = view.origins(), np.array(values)
        for start, spot in zip(accumulate([0, *view.sizes]), view.sources, strict=False):
            is_here = (origins >= start) & (origins < start + values.size) & (spot == site.spot)
            changed.reshape(-1)[origins[is_here] - start] = wanted.reshape(-1)[is_here]
        return changed
