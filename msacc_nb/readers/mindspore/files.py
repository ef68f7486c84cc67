"""Open one dumped file for its form."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import product
from math import prod

import numpy as np

from msacc_nb.containers.ge_dump import read_ge_header
from msacc_nb.containers.npy import read_npy_header
from msacc_nb.containers.payload import cut_short
from msacc_nb.core import BLOCK_ROWS, LAYOUTS, Form, Shape, dtype_name, dtype_of, is_plain, row_major_strides
from msacc_nb.errors import DumpError, explain
from msacc_nb.readers.common.recorded import as_declared, in_layout
from msacc_nb.readers.mindspore.names import DumpedFile

_STORED_RANKS = {"NC1HWC0": 5, "NC1HWC0_C04": 5, "NDC1HWC0": 6, "C1HWNCoC0": 6, "FRACTAL_Z": 4, "FRACTAL_Z_3D": 4}


def opened(entry: DumpedFile) -> list[DumpedFile]:
    """The file's tensors, with their forms or an error."""
    if entry.path is None:
        return [entry]
    try:
        if entry.container == "cann":
            return _cann_tensors(entry, entry.path)
        if entry.container == "raw":
            form = _raw_form(entry, entry.path)
        else:
            form, entry.offset, _ = read_npy_header(entry.path)
            if form.shape == () and entry.io == "input" and not form.big_endian:
                for value in np.fromfile(entry.path, form.disk_type.numpy, 1, offset=entry.offset):
                    entry.extra["value"] = str(value).lower()
        entry.form = in_dumped_layout(as_declared(form, dtype_name(entry.dtype)), entry.layout)
        if entry.container == "npy" and not entry.dtype and _is_tiled_under_its_logical_shape(entry.form):
            entry.form = _tiled(entry.form, entry.path, os.path.getsize(entry.path) - entry.offset)
    except (DumpError, OSError) as error:
        entry.io, entry.error = entry.io or "output", explain(entry.path, error)
    return [entry]


def _is_tiled_under_its_logical_shape(form: Form) -> bool:
    """`file_format: npy` untiles only tensors of four axes. The rest keep the device's bytes and the host's header."""
    shape = form.disk_shape
    if form.layout == "FRACTAL_NZ":
        return len(shape) < 4 or shape[-2:] not in ((16, 16), (16, 32))
    return len(shape) != _STORED_RANKS.get(form.layout, len(shape))


def _tiled(form: Form, path: str, size: int) -> Form:
    shape, layout = form.disk_shape, LAYOUTS[form.layout]
    formulas = [(layout.unnamed, (1, 1, *shape)[-max(2, len(shape)) :])]
    formulas += [(layout.named, shape if len(shape) > 3 else (1, *shape, 1, 1, 1)[:4])]
    for (formula, axes), width in product(formulas, (32, 16) if form.disk_type.bits == 8 else (16,)):
        with suppress(ValueError):  # the formula is for another rank
            stored = formula(axes, (BLOCK_ROWS, width), 1).shape if formula else None
            if stored and form.disk_type.byte_count(prod(stored)) == size:
                # With strides of its own, the form is not checked against the header again.
                return form._replace(shape=shape, stored_shape=stored, strides=row_major_strides(stored))
    if len(shape) == 1 and size == form.byte_count:  # a sample
        return form
    raise DumpError(
        f"{path} has {size:,} bytes of values, which is not {list(shape)} as {form.layout}. "
        "Copy it again, or dump with file_format set to bin."
    )


def _cann_tensors(entry: DumpedFile, path: str) -> list[DumpedFile]:
    tensors = []
    for found in read_ge_header(path).tensors:
        form, size = found.entry.form, found.entry.size
        tensor = replace(entry, io=found.entry.io, slot=found.slot, form=form, offset=found.offset, extra={})
        if found.absent or not (size or form.disk_shape):
            tensor.path, tensor.extra["excuse"] = None, f"{path} describes this tensor but holds no values for it"
        else:
            tensor.error = found.error or (
                str(cut_short(path, form.byte_count, size)) if size < form.byte_count else ""
            )
        tensors.append(tensor)
    return tensors


def _raw_form(entry: DumpedFile, path: str) -> Form:
    dtype, size = dtype_name(entry.dtype), os.path.getsize(path)
    if entry.shape is None:
        return Form(dtype, (size * 8 // dtype_of(dtype).bits,))
    form = Form(dtype, () if entry.shape == (0,) and size else entry.shape)  # a scalar's name says shape_0
    if size < form.byte_count:
        raise cut_short(path, form.byte_count, size)
    return form


def in_dumped_layout(form: Form, spelling: str) -> Form:
    return in_layout(form, "ND" if spelling.lower() in ("channelfirst", "channellast") else spelling)


@lru_cache(maxsize=4096)
def with_logical_shape(form: Form, shape: Shape | None, stored: Shape | None) -> Form:
    """Apply the graph's shapes. Reshape's output, for one, is dumped in the shape of its input."""
    on_disk = form.disk_shape
    if shape is None or shape == form.shape:
        return form
    if is_plain(form.layout):
        is_transposed = form.layout != "ND" and sorted(shape) == sorted(on_disk)
        is_reshape = prod(shape) == prod(on_disk) and form.strides is None and not is_transposed
        return form._replace(shape=shape, stored_shape=on_disk, layout="ND") if is_reshape else form
    if form.shape is not None:
        return form
    if shape == on_disk:  # named for the device's layout, but converted to the host's
        return form._replace(layout="ND", shape=shape, stored_shape=None)
    is_flat = len(on_disk) == 1 and stored is not None and prod(stored) == on_disk[0]
    return form._replace(shape=shape, stored_shape=stored if is_flat else on_disk)
