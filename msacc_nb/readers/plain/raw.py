"""Files with no header: typed by the other side of a comparison, or described by the user with `read_raw`."""

import os
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any

import pandas as pd

from msacc_nb.core import DTYPES, Form, Shape, check_shape, dtype_name, place
from msacc_nb.core.layouts import BLOCK_ROWS, LAYOUTS, LETTERED, block_widths, is_built_in, is_plain, layout_name
from msacc_nb.errors import DumpError, PathNotFoundError, explain
from msacc_nb.readers.common.folder import Folder
from msacc_nb.readers.common.places import place_of
from msacc_nb.readers.common.strays import RAW_SUFFIXES
from msacc_nb.readers.common.text import PathLike
from msacc_nb.readers.msopprof.cases import SOLE_GOLDEN
from msacc_nb.tables import Tensor, split_tensor_name, tensor_table

LOOKS_FOR = "Raw values: NAME.bin, typed by the other side of a comparison or by read_raw()"


def read_raw(
    path: PathLike,
    dtype: Any,
    shape: int | Iterable[int] | None = None,
    layout: str = "ND",
    *,
    c0: int | None = None,
    stored_shape: Iterable[int] | None = None,
    axes: str = "",
    groups: int = 1,
    name: str | None = None,
) -> pd.DataFrame:
    """Describe a raw .bin file, so that `load_tensor` opens it and `compare` takes it.

    Parameters
    ----------
    path
        Little-endian values with no header, as `ndarray.tofile` writes them.
    dtype
        A NumPy dtype, or a name such as ``"bfloat16"`` or ``"int4"``.
    shape
        The logical shape, without padding. By default, one axis that takes the whole file.
    layout
        How it is stored, such as ``"NC1HWC0"`` or ``"FRACTAL_NZ"``.
    c0, stored_shape
        A tiled layout's block width, or its whole shape on disk. Needed only where the file's size leaves a doubt.
    axes, groups
        The order of the logical axes if it is not NCHW or NCDHW, and a filter's convolution groups.
    name
        The tensor's name. By default, the file's.

    Returns
    -------
    A tensor table of one row.
    """
    path = os.path.abspath(os.path.expanduser(path))
    if not os.path.isfile(path):
        raise PathNotFoundError(f"{path} is no file. Check the path.")
    size, dtype = os.path.getsize(path), dtype_name(dtype)
    if dtype not in DTYPES:
        raise DumpError(f"{dtype!r} is no known dtype. Use one of {', '.join(DTYPES)}.")
    try:
        logical = (size * 8 // DTYPES[dtype].bits,) if shape is None else _shape(shape)
        form = Form(dtype, logical, layout_name(layout), axes=layout_name(axes) if axes else "", groups=groups)
        form = _fitted(form._replace(stored_shape=None if stored_shape is None else _shape(stored_shape)), size, c0)
        place(form)
    except ValueError as error:
        raise DumpError(f"{path} cannot be read so: {error}") from None
    op, io, slot = split_tensor_name(name or os.path.splitext(os.path.basename(path))[0])
    return tensor_table([Tensor(op, io, slot, form, path)])


def _shape(lengths: Any) -> Shape:
    shape = (int(lengths),) if isinstance(lengths, Integral) else tuple(map(int, lengths))
    check_shape(shape)
    return shape


def _fitted(form: Form, size: int, c0: int | None) -> Form:
    """The form with the one stored shape that fills the file."""
    is_settled = form.stored_shape is not None or is_plain(form.layout)
    candidates = [form] if is_settled else list(dict.fromkeys(_tilings(form, c0)))
    fits = [candidate for candidate in candidates if candidate.byte_count == size]
    if len(fits) > 1:
        widths = " or ".join(f"c0={candidate.disk_shape[-1]}" for candidate in fits)
        raise ValueError(f"two block widths fit {form.describe()}, and chips differ in which they use. Pass {widths}.")
    if not fits:
        sizes = " or ".join(dict.fromkeys(f"{candidate.byte_count:,}" for candidate in candidates))
        raise ValueError(f"it has {size:,} bytes, but {form.describe()} takes {sizes}. Check the dtype and shape.")
    return fits[0]


def _tilings(form: Form, c0: int | None) -> Iterator[Form]:
    layout, shape = LAYOUTS.get(form.layout), form.shape or ()
    if layout is None:
        raise ValueError(f"layout {form.layout} is unknown. Use ND, or one of {', '.join([*LETTERED, *LAYOUTS])}.")
    formula = layout.unnamed
    if layout.named and len(shape) == len(layout.axes):
        axes = form.axes or layout.axes
        if sorted(axes) != sorted(layout.axes):
            raise ValueError(f"axes must be an order of the letters {layout.axes}, not {axes!r}.")
        formula, shape = layout.named, tuple(shape[axes.index(letter)] for letter in layout.axes)
        form = form._replace(axes=axes if axes in LETTERED else "")
    if formula is None or len(shape) < 2 or not is_built_in(form.layout):
        raise ValueError(f"shape {list(shape)} does not say how {form.layout} is stored. Pass stored_shape=.")
    for width in [c0] if c0 else block_widths(form.layout, form.disk_type.bits):
        rows = width if form.layout == "FRACTAL_ZZ" else BLOCK_ROWS
        yield form._replace(stored_shape=formula(shape, (rows, width), form.groups).shape)


def read(folder: Folder) -> Iterator[Tensor]:
    names = [name for name in folder.files if name.lower().endswith(RAW_SUFFIXES)]
    folder.take(names)
    scope, step, rank = place_of(folder)
    if not folder.selection.has_place(step, rank):
        return
    for name in names:
        op, path = os.path.splitext(name)[0], folder.join(name)
        if folder.selection.has_op(op, is_file_safe=True):
            tensor = Tensor(op, "output", 0, None, path, 0, (), "", scope, step, rank, True, batch=op)
            if name.lower() == SOLE_GOLDEN and not folder.given_file:
                tensor.extra = {"alias": SOLE_GOLDEN}
            try:
                tensor.form = Form("", (os.path.getsize(path),))
            except OSError as error:
                tensor.error = explain(path, error)
            yield tensor
