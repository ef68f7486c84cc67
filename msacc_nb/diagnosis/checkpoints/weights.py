"""One side of a row, which can be read in pieces or set against any other."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from msacc_nb.core import Shape
from msacc_nb.measuring.loading import Block, load_tensor, scan_pair
from msacc_nb.tables import FORM_COLUMNS, as_shape, cells, split_tensor_name, words

_LOADING = ("path", "offset", *FORM_COLUMNS)


class SavedWeight(NamedTuple):
    name: str
    row: int
    dtype: str
    shape: Shape
    cells: dict[str, Any]

    def piece(self, window: Sequence[slice]) -> np.ndarray:
        values = load_tensor(self.cells, window=window)
        return values.real.astype(float)

    def scan_against[Result](self, other: SavedWeight, scan: Callable[[Iterator[Block]], Result]) -> list[Result]:
        return scan_pair(self.cells | {f"golden_{name}": other.cells[name] for name in _LOADING}, scan)


def weights_of(table: pd.DataFrame, prefix: str = "") -> dict[int, SavedWeight]:
    """By row, for those that have values. With the prefix "golden_", their goldens."""
    found = {}
    columns = zip(words(table, f"{prefix}tensor"), *(cells(table, prefix + name) for name in _LOADING), strict=True)
    for row, (tensor, *loading) in enumerate(columns):
        own = dict(zip(_LOADING, loading, strict=True), tensor=tensor)
        if own["path"] and own["dtype"] and (shape := as_shape(own["shape"])) is not None:
            found[row] = SavedWeight(split_tensor_name(tensor)[0], row, own["dtype"], shape, own)
    return found
