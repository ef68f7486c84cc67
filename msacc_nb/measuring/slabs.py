"""A tensor in row-major order, a bounded part at a time and in its own dtype, for whatever lists or saves it."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from msacc_nb.core.dtypes import dtype_of
from msacc_nb.core.form import Shape
from msacc_nb.measuring.loading import job_of, load_pair, pair_shape
from msacc_nb.tables.storage import Row

SLAB_ELEMENTS = 1 << 21


def slab_windows(shape: Shape, order: Sequence[int] | None = None, whole_axes: int = 0) -> Iterator[tuple[slice, ...]]:
    """Windows into `shape` that, each transposed by `order` and joined, give the transposed tensor's elements.

    The last `whole_axes` are never cut.

    >>> list(slab_windows((2, 3)))
    [(slice(0, 2, None), slice(0, 3, None))]
    """
    order = list(range(len(shape)) if order is None else order)
    turned = [shape[axis] for axis in order]
    if len(shape) <= whole_axes or 0 in shape:
        yield ()
        return
    last = len(shape) - whole_axes - 1
    cut = next((axis for axis in range(last) if prod(turned[axis + 1 :]) <= SLAB_ELEMENTS), last)
    step = max(SLAB_ELEMENTS // prod(turned[cut + 1 :]), 1)
    for outer in np.ndindex(*turned[:cut]):
        for start in range(0, turned[cut], step):
            parts = [slice(i, i + 1) for i in outer] + [slice(start, min(start + step, turned[cut]))]
            parts += [slice(0, length) for length in turned[cut + 1 :]]
            yield tuple(parts[order.index(axis)] for axis in range(len(shape)))


def logical_shape(row: Row) -> Shape:
    """The shape of the arrays that `load_pair` gives."""
    shape = pair_shape(row)
    return shape[:-1] if job_of(row).actual.form.disk_type.kind == "complex" else shape


def pair_slabs(row: Row, order: Sequence[int] | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Both tensors of a comparison row as flat parts, in types that NumPy itself has."""
    shape = logical_shape(row)
    order = range(len(shape)) if order is None else order
    for window in slab_windows(shape, order):
        actual, golden = (in_numpy_type(array.transpose(order)).ravel() for array in load_pair(row, window=window))
        yield actual, golden


def in_numpy_type(array: np.ndarray) -> np.ndarray:
    """bfloat16, float8, int4 and the like, widened without loss to a type that any program can read."""
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.float32 if dtype_of(array.dtype.name).kind == "float" else np.int8)
