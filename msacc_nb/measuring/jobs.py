"""One pair of tensors to measure, and the reading of it box by box."""

from collections.abc import Sequence
from functools import cache, lru_cache
from math import prod
from operator import mul
from typing import NamedTuple, Self

import numpy as np

from msacc_nb.containers.box_reader import FLOAT64, BoxReader
from msacc_nb.containers.payload import Stored, open_payload
from msacc_nb.core import (
    Alignment,
    Box,
    Factors,
    Form,
    Grid,
    Shape,
    align,
    blocks,
    float_limits,
    plan_grid,
    row_major_strides,
)
from msacc_nb.core.compiled import kernels
from msacc_nb.core.lanes import LanePlan

_WHOLE = np.zeros(1, np.int64)


class Job(NamedTuple):
    """Paths and numbers only, so that it can go to another process."""

    actual: Stored
    golden: Stored
    rtol: float = 0.0
    atol: float = 0.0
    quant: Factors | None = None
    """They dequantise the actual."""
    counted: np.ndarray | None = None
    """Booleans that broadcast to the pair's shape. Elsewhere both sides are read as NaN, which no sum includes."""


class Recipe:
    """Whatever depends only on a pair's two forms. A run has few distinct ones."""

    def __init__(self, actual: Form, golden: Form, alignment: Alignment) -> None:
        self.actual = BoxReader(actual, alignment.actual, "actual")
        self.golden = BoxReader(golden, alignment.golden, "golden")
        self.placements = [self.actual.placement, self.golden.placement]
        self.grid: Grid = plan_grid(self.placements)
        self.box_count = prod(self.grid.counts)
        self.only_box = self.grid.boxes()[0] if self.box_count == 1 else None
        self.elements = prod(self.grid.shape)
        self.lanes = LanePlan(self.grid.shape)
        self.strides = row_major_strides(self.grid.shape)
        self.narrow = self.actual.fits_float32 and self.golden.fits_float32
        limits = [float_limits(form.dtype) for form in (actual, golden)]
        self.lowest = tuple(-limit.largest if limit else -np.inf for limit in limits)
        self.smallest = limits[0].smallest if limits[0] else 0.0

    def parts(self, elements: int) -> list[range]:
        """The boxes' numbers, in runs of about this many elements."""
        step = max(self.box_count * elements // max(self.elements, 1), 1)
        return [range(start, start + step) for start in range(0, max(self.box_count, 1), step)]

    def add_to_fingerprints(self, box: Box, actual: np.ndarray, golden: np.ndarray, record: np.ndarray) -> None:
        if actual.size:
            first = sum(map(mul, box.start, self.strides, strict=True))
            starts = _WHOLE if self.only_box else _run_starts(box.shape, self.grid.shape)
            kernels().fingerprint(actual.view(np.uint32), golden.view(np.uint32), actual.size, first, starts, record)


@lru_cache(maxsize=64)
def _run_starts(box: Shape, shape: Shape) -> np.ndarray:
    """The flat index, from the box's corner, of each stretch that it has in the tensor's row-major order."""
    cut = max((axis for axis in range(len(shape)) if box[axis] != shape[axis]), default=0)
    return np.array(row_major_strides(shape)[:cut], np.int64) @ np.indices(box[:cut]).reshape(cut, prod(box[:cut]))


def recipe_for(job: Job) -> Recipe:
    return _recipe(job.actual.form, job.golden.form, align(job.actual.form, job.golden.form), blocks.BLOCK_ELEMENTS)


@lru_cache(maxsize=4096)
def _recipe(actual: Form, golden: Form, alignment: Alignment, _block_elements: int) -> Recipe:
    return Recipe(actual, golden, alignment)


class OpenPair:
    """Both tensors of a job, open for reading."""

    def __init__(self, job: Job) -> None:
        self.job, self.recipe, self._quant = job, recipe_for(job), job.quant
        self._actual = open_payload(job.actual)
        try:
            self._golden = open_payload(job.golden)
        except BaseException:
            self._actual.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._actual.close()
        self._golden.close()

    @property
    def is_narrow(self) -> bool:
        """Whether `read` gives float32."""
        return self.recipe.narrow and not self._quant

    def read(
        self, box: Box, out: Sequence[np.ndarray | None] = (None, None), record: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The box of each side, flat, both float32 or both float64, in buffers that the next read overwrites.

        With float64 comes the residual: what rounding took from the difference of two wide integers.
        A narrow pair can be given the two arrays to fill. `record` gets the box added to its fingerprints.
        """
        recipe = self.recipe
        actual, golden = (
            recipe.actual.numbers(self._actual, box, out[0]),
            recipe.golden.numbers(self._golden, box, out[1]),
        )
        if record is not None:
            recipe.add_to_fingerprints(box, actual, golden, record)
        if self.is_narrow:
            return *self._without_padding(box, actual, golden), None
        wide_actual, wide_golden = recipe.actual.widened(actual), recipe.golden.widened(golden)
        rounded_off = 0.0 if self._quant else _rounded_off(actual, wide_actual) - _rounded_off(golden, wide_golden)
        residual = (
            rounded_off if isinstance(rounded_off, np.ndarray) else _zeros(actual.size.bit_length())[: actual.size]
        )
        if self._quant:
            (scale, offset), boxed = self._quant.over(box), wide_actual.reshape(box.shape)
            boxed -= offset
            boxed *= scale
        return *self._without_padding(box, wide_actual, wide_golden), residual

    def _without_padding(self, box: Box, actual: np.ndarray, golden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.job.counted is not None:
            is_padding = ~np.broadcast_to(self.job.counted, self.recipe.grid.shape)[box.slices]
            for side in (actual, golden):
                np.copyto(side.reshape(box.shape), np.nan, where=is_padding)
        return actual, golden


@cache
def _zeros(bits: int) -> np.ndarray:
    """Shared by all threads, since the kernel at most moves them about."""
    return np.zeros(1 << bits)


def _rounded_off(numbers: np.ndarray, wide: np.ndarray) -> np.ndarray | float:
    if numbers.dtype.kind not in "iu" or numbers.itemsize < 8 or -(2**53) <= numbers.min() <= numbers.max() <= 2**53:
        return 0.0
    low = numbers & 2047  # what is left has 53 bits, so float64 holds it
    return ((numbers - low).astype(FLOAT64) - wide) + low
