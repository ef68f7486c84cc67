"""A row's values and their error, block by block: of a pair, or of a tensor that has no golden."""

from collections.abc import Callable, Iterator
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from msacc_nb.analysis.views.slicing import Slicing
from msacc_nb.core import MAX_BLOCK_ELEMENTS, Grid, Shape
from msacc_nb.errors import DumpError
from msacc_nb.measuring.elements import exact_difference, mask_positions
from msacc_nb.measuring.loading import load_pair, load_tensor, one_row, pair_shape, scan_pair
from msacc_nb.measuring.threads import in_shares
from msacc_nb.tables import Row, Status, as_shape


class ErrorBlock(NamedTuple):
    """`error` is |actual − golden|. It is NaN or inf only where the sides disagree about such a value."""

    start: Shape
    sides: tuple[np.ndarray, ...]
    error: np.ndarray


class Values:
    """Raises DumpError for a row that has no values to read. A scalar is a vector of one."""

    def __init__(self, row: Row | pd.DataFrame) -> None:
        self.row = row = one_row(row)
        golden = row.get("golden_path")
        self.has_golden = isinstance(golden, str) and bool(golden) and row.get("status") == Status.COMPARED
        if self.has_golden:
            shape, probes = pair_shape(row), load_pair(row, window=_nothing(pair_shape(row), row))
        else:
            shape = as_shape(row.get("shape")) or ()
            probes = (load_tensor(row, window=[slice(0, 0)] if shape else None),)  # type: ignore[assignment]
            shape = (*shape, 2) if probes[0].dtype.kind == "c" else shape
        if not prod(shape):
            raise DumpError(f"This tensor is empty: its shape is {list(shape)}.")
        self._is_scalar, self.shape = not shape, shape or (1,)
        self.is_integer = [probe.dtype.kind in "iub" for probe in probes]
        """Of each side."""
        is_wide = all(probe.dtype.kind in "iu" for probe in probes) and any(probe.itemsize == 8 for probe in probes)
        self.is_wide_integer = is_wide and not _fits_float64(row)
        self.dtypes = [probe.dtype if self.is_wide_integer else np.dtype("float64") for probe in probes]
        self._has_masks = bool(pd.notna(row.get("masked")) and row.get("masked"))

    def scan[Result](self, slicing: Slicing, function: Callable[[Iterator[ErrorBlock]], Result]) -> list[Result]:
        """`function` of each share of the blocks, in order."""
        if self.has_golden and not self.is_wide_integer:
            return scan_pair(
                self.row,
                lambda pairs: function(
                    self._block(at or (0,), tuple(map(np.atleast_1d, sides))) for at, *sides in pairs
                ),
                window=None if self._is_scalar else slicing.window,
            )
        boxes = [
            box._replace(start=tuple(a + b for a, (b, _) in zip(box.start, slicing.ranges, strict=True)))
            for box in Grid(slicing.shape, _slab(slicing.shape)).boxes()
        ]
        return in_shares(lambda share: function(self._block(box.start, self._load(box.slices)) for box in share), boxes)

    def _load(self, window: tuple[slice, ...]) -> tuple[np.ndarray, ...]:
        if self.has_golden:
            return tuple(map(np.atleast_1d, load_pair(self.row, window=None if self._is_scalar else window)))
        rank = len(as_shape(self.row.get("shape")) or ())
        array = load_tensor(self.row, window=window[:rank])
        if array.dtype.kind == "c":
            array = np.stack([array.real, array.imag], -1)[..., window[-1]]
        with np.errstate(invalid="ignore"):
            return (np.atleast_1d(array).astype(self.dtypes[0]),)

    def _block(self, start: Shape, sides: tuple[np.ndarray, ...]) -> ErrorBlock:
        if len(sides) == 1:
            return ErrorBlock(start, sides, np.abs(sides[0].astype(np.float64)))
        actual, golden = sides
        if self.is_wide_integer:
            return ErrorBlock(start, sides, exact_difference(actual, golden))
        with np.errstate(invalid="ignore", over="ignore"):
            error = actual - golden
            np.abs(error, out=error)
            if not np.isfinite(error.max()):
                # Finite values of opposite sign can overflow the subtraction.
                error[np.isinf(error) & np.isfinite(actual) & np.isfinite(golden)] = np.finfo(error.dtype).max
                error[(actual == golden) | (np.isnan(actual) & np.isnan(golden))] = 0
        if self._has_masks:
            error.flat[mask_positions(self.row, actual.ravel().astype(float), golden.ravel().astype(float))] = 0
        return ErrorBlock(start, sides, error)


def _fits_float64(row: Row) -> bool:
    """Above 2^53 it cannot tell neighbouring integers apart."""
    ends = [row.get(f"{side}_{end}", np.nan) for side in ("actual", "golden") for end in ("min", "max")]
    return all(pd.notna(end) and abs(end) < 2**52 for end in ends)


def _nothing(shape: Shape, row: Row) -> list[slice] | None:
    """A window that reads no element, where the shape allows one."""
    is_complex_scalar = len(shape) == 1 and str(row.get("dtype")).startswith("complex")
    return [slice(0, 0)] if shape and not is_complex_scalar else None


def _slab(shape: Shape) -> Shape:
    """The largest box of whole trailing axes that is small enough to read at once."""
    lengths, room = [], MAX_BLOCK_ELEMENTS // 2
    for length in reversed(shape):
        lengths.append(max(min(length, room), 1))
        room //= length
    return tuple(reversed(lengths))
