"""The values behind a row: whole, as a window, block by block, or in row-major slabs."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.containers.box_reader import BoxReader
from msacc_nb.containers.memory import is_in_memory
from msacc_nb.containers.npy import rewritten
from msacc_nb.containers.payload import Stored, cut_short, open_payload
from msacc_nb.core import Box, LayoutError, Placement, Shape, align, as_stored, dtype_of, place, plan_grid
from msacc_nb.errors import DumpError, explain
from msacc_nb.measuring.fingerprints import check_unchanged
from msacc_nb.measuring.jobs import Job, OpenPair, recipe_for
from msacc_nb.measuring.threads import in_shares
from msacc_nb.tables import Row, Status, against_local, factors_in_row, stored_in_row

Window = Sequence[slice] | None
"""A range, with no step, on each leading axis."""
Block = tuple[Shape, np.ndarray, np.ndarray]
"""Its start, the actual and the golden."""
SLAB_ELEMENTS = 1 << 21


def load_tensor(row: Row | pd.DataFrame, *, window: Window = None, stored: bool = False) -> np.ndarray:
    """A row's array, in its own dtype and logical shape, with no padding.

    Parameters
    ----------
    row
        A row of a tensor or comparison table, such as ``table.iloc[3]``.
    window
        Read only this part, as in ``np.s_[0:1, 16:32]``.
    stored
        Give the array as the device stored it, tiles and padding included.
    """
    row = one_row(row)
    if (argument := _argument(row, "")) is not None:
        return argument
    source = _source(row, "")
    with _explained(source.path):
        check_unchanged(row, 0)
        return _load(source, place(as_stored(source.form) if stored else source.form), window)


def load_pair(row: Row | pd.DataFrame, *, window: Window = None, local: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Both arrays of a comparison row as they were compared: one logical shape, and the actual dequantised.

    With `local`, for a row from `replay`, the second is what the reference computes from the actual's upstream values.
    """
    row = against_local(one_row(row)) if local else one_row(row)
    arguments = _argument(row, ""), _argument(row, "golden_")
    if arguments[0] is not None and arguments[1] is not None:
        return arguments[0], arguments[1]
    job = job_of(row)
    with _explained(job.actual.path):
        check_unchanged(row, 0, 1)
        alignment = align(job.actual.form, job.golden.form)
        actual, golden = _load(job.actual, alignment.actual, window), _load(job.golden, alignment.golden, window)
    return (job.quant.applied(actual, _region(alignment.actual.shape, window).start) if job.quant else actual), golden


def load_placed(source: Stored, placement: Placement | None = None) -> np.ndarray:
    """The whole array, in the type that it has on disk."""
    source = source._replace(form=source.form._replace(dtype=source.form.disk_type.name, stored_dtype=""))
    with _explained(source.path):
        return _load(source, placement or place(source.form), None)


def pair_shape(row: Row | pd.DataFrame) -> Shape:
    """The shape that `scan_pair` covers. A complex tensor has a last axis of two reals."""
    job = job_of(row)
    with _explained(job.actual.path):
        return recipe_for(job).grid.shape


def scan_pair[Result](
    row: Row | pd.DataFrame, scan: Callable[[Iterator[Block]], Result], *, window: Window = None
) -> list[Result]:
    """`scan` of each share of a pair's blocks, which are of bounded size. A large pair's shares run on threads.

    A block's arrays are both float32 or both float64. The thread's next read of any tensor overwrites them.
    """
    job = job_of(row)

    def blocks(boxes: Iterator[Box]) -> Iterator[Block]:
        with OpenPair(job) as pair:
            for box in boxes:
                actual, golden, _ = pair.read(box)
                yield box.start, actual.reshape(box.shape), golden.reshape(box.shape)

    with _explained(job.actual.path):
        check_unchanged(one_row(row), 0, 1)
        recipe = recipe_for(job)
        boxes = [box for _, box in _boxes(recipe.placements, _region(recipe.grid.shape, window))]
        return in_shares(lambda share: scan(blocks(share)), boxes)


def job_of(row: Row | pd.DataFrame) -> Job:
    row = one_row(row)
    if "golden_path" not in row:
        raise DumpError("This is not a row of a comparison table. Use load_tensor() for one tensor.")
    return Job(_source(row, ""), _source(row, "golden_"), quant=factors_in_row(row), counted=row.get("counted"))


def one_row(row: Any) -> Row:
    if isinstance(row, pd.DataFrame):
        if len(row) != 1:
            raise DumpError(f"Pass one row, not a table of {len(row)}: for example table.iloc[0].")
        row = row.iloc[0]
    if isinstance(row, pd.Series) and "tensor" not in row:  # from a table indexed by tensor
        return {**row.to_dict(), "tensor": row.name}
    return row._asdict() if hasattr(row, "_asdict") else row


def _argument(row: Row, prefix: str) -> np.ndarray | None:
    """A scalar argument, whose value is in the table and in no file."""
    text = row.get(prefix + "value")
    if isinstance(row.get(prefix + "path"), str) or not isinstance(text, str):
        return None
    try:
        return np.array(json.loads(text))
    except ValueError:
        return None


def _source(row: Row, prefix: str) -> Stored:
    source = stored_in_row(row, prefix)
    why = next((text for name in ("error", "excuse", "reason") if isinstance(text := row.get(name), str) and text), "")
    is_broken = (isinstance(row.get("error"), str) and row["error"]) or (row.get("status") == Status.ERROR and prefix)
    if is_broken or not (source.path and source.form.dtype):
        why = why or "the table has statistics or results only, or the file does not say what it holds"
        raise DumpError(f"{row.get('tensor')} has no {prefix.replace('_', ' ')}values to load: {why}")
    if change := rewritten(source):
        raise DumpError(change)
    return source


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, LayoutError) as error:
        hint = " load_tensor(row, stored=True) gives the array as stored." if isinstance(error, LayoutError) else ""
        raise DumpError(explain(getattr(error, "filename", None) or path, error) + hint) from None


def _region(shape: Shape, window: Window) -> Box:
    parts = [window] if isinstance(window, slice) else list(window or ())
    if len(parts) > len(shape) or any(not isinstance(part, slice) or part.step not in (None, 1) for part in parts):
        raise DumpError(f"A window into shape {list(shape)} is up to {len(shape)} slices with no step, not {window}.")
    ranges = [range(length)[part] for length, part in zip(shape, parts + [slice(None)] * len(shape), strict=False)]
    return Box(tuple(part.start for part in ranges), tuple(map(len, ranges)))


def _boxes(placements: Sequence[Placement], region: Box) -> Iterator[tuple[Box, Box]]:
    """Each box of the region: counted from the region's start, and from the tensor's."""
    for box in plan_grid(placements, region.shape).boxes():
        yield box, box._replace(start=tuple(a + b for a, b in zip(box.start, region.start, strict=True)))


def _load(source: Stored, placement: Placement, window: Window) -> np.ndarray:
    form = source.form
    if not (is_in_memory(source.path) or form.pieces or form.deflated or form.view):
        # Check before allocating, since a header can claim any shape.
        needed, size = source.offset + form.byte_count, os.path.getsize(source.path)
        if size < needed:
            raise cut_short(source.path, needed, size)
    reader = BoxReader(form, placement)
    region = _region(placement.shape, window)
    is_complex = form.disk_type.kind == "complex"
    if is_complex:
        region = Box((*region.start, 0), (*region.shape, 2))
    out = np.empty(region.shape, np.finfo(form.disk_type.numpy).dtype if is_complex else form.disk_type.numpy)
    with closing(open_payload(source)) as payload:
        for target, box in _boxes([reader.placement], region):
            out[target.slices] = reader.values(payload, box).reshape(box.shape)
    if is_complex:
        return out.view(form.disk_type.numpy)[..., 0]
    return _as_declared(out, form.dtype) if form.stored_dtype else out


def _as_declared(stored: np.ndarray, name: str) -> np.ndarray:
    """Narrow to the declared type, unless that would change a value."""
    with np.errstate(invalid="ignore", over="ignore"):
        narrowed = stored.astype(dtype_of(name).numpy)
        return narrowed if np.array_equal(narrowed.astype(stored.dtype), stored, equal_nan=True) else stored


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
