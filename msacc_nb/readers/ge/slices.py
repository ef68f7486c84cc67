"""FFTS+ cuts an op into slices with a file each. This joins them again, without copying a byte."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

from msacc_nb.containers.ge_dump import GeDump, read_ge_header
from msacc_nb.core import Form, Shape, fits, is_plain
from msacc_nb.errors import DumpError, explain
from msacc_nb.readers.ge.files import named_tensor, tensors_of
from msacc_nb.readers.ge.names import FFTS_TASK, DumpName, slice_number, unsliced
from msacc_nb.tables import Tensor

_BAD_ATTRIBUTE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)


class _Slice(NamedTuple):
    path: str
    name: DumpName
    dump: GeDump
    cutting: dict[str, Any]


def read_slices(files: list[tuple[str, DumpName]]) -> Iterator[Tensor]:
    runs: dict[tuple[str, int], list[tuple[str, DumpName]]] = defaultdict(list)
    seen: Counter[tuple[str, int | None]] = Counter()
    for path, name in sorted(files, key=lambda file: file[1].time):
        runs[unsliced(name.op), seen[name.op, name.thread]].append((path, name))
        seen[name.op, name.thread] += 1
    for (op, _), members in runs.items():
        path, name = members[0]
        try:
            slices = []
            for path, name in sorted(members, key=lambda file: (slice_number(file[1].op) or 0, file[1].thread or 0)):
                dump = read_ge_header(path)
                slices.append(_Slice(path, name, dump, json.loads(dump.slicing or "{}")))
            yield from _joined(slices, max(name.time for _, name in members))
        except (DumpError, OSError) as error:
            yield named_tensor(path, name._replace(op=op), error=explain(path, error))
        except _BAD_ATTRIBUTE as error:
            reason = f"{path} is an FFTS+ slice that cannot be joined to the others ({error}). Dump this step again."
            yield named_tensor(path, name._replace(op=op), error=reason)


def slice_tensors(path: str, name: DumpName, dump: GeDump) -> list[Tensor]:
    """One file's tensors. If it is a slice, they have the slice's own extent."""
    if name.task_type != FFTS_TASK:
        return tensors_of(path, name, dump)
    try:
        tensors = _tensors(_Slice(path, name, dump, json.loads(dump.slicing or "{}")), 0, name.time)
    except _BAD_ATTRIBUTE as error:
        raise DumpError(f"{path} is an FFTS+ slice with a damaged description ({error}). Dump it again.") from None
    for tensor in tensors:
        if tensor.form and tensor.form.stored_shape is not None and not fits(tensor.form):
            tensor.form = tensor.form._replace(shape=tensor.form.stored_shape if is_plain(tensor.form.layout) else None)
    return tensors


def read_slice_alone(path: str, name: DumpName) -> list[Tensor]:
    try:
        return slice_tensors(path, name, read_ge_header(path))
    except (DumpError, OSError) as error:
        return [named_tensor(path, name, error=explain(path, error))]


def _joined(slices: list[_Slice], time: int) -> list[Tensor]:
    cutting = slices[0].cutting
    cut_axes = [
        next((axis for axis, n in enumerate(cuts) if n != 1), None) for cuts in cutting.get("outputCutList") or []
    ]
    if all(axis is None for axis in cut_axes):
        slices, cut_axes = [max(slices, key=lambda piece: piece.name.time)], []
    parts = [_tensors(piece, number, time) for number, piece in enumerate(slices)]
    expected = cutting.get("slice_instance_num", len(slices))
    tensors = []
    for position, tensor in enumerate(parts[0]):
        tensor.op = unsliced(tensor.op)
        axis = cut_axes[tensor.slot] if tensor.io == "output" and tensor.slot < len(cut_axes) else None
        if axis is not None:
            tensor = _concatenated([part[position] for part in parts], axis)
            if expected != len(slices):
                tensor.note = f"{len(slices)} of {expected} FFTS+ slices were found beside {tensor.path}"
        elif tensor.io == "input" and len(slices) > 1:
            tensor.extra = {**(tensor.extra or {}), "excuse": "only the first FFTS+ slice of this input is listed"}
        tensors.append(tensor)
    return tensors


def _tensors(piece: _Slice, number: int, time: int) -> list[Tensor]:
    """In automatic mode, the header keeps the whole op's shape, and the attribute gives the slice's."""
    found = list(piece.dump.tensors)
    for position, tensor in enumerate(found):
        ranges = piece.cutting.get(f"{tensor.entry.io}_tensor_slice") if piece.cutting.get("threadMode") else None
        if ranges:
            thread = piece.name.thread if piece.name.thread is not None and piece.name.thread < len(ranges) else number
            extent = tuple(int(axis["higher"]) - int(axis.get("lower", 0)) for axis in ranges[thread][tensor.slot])
            form = tensor.entry.form
            whole = tensor.entry.io == "output" or extent == form.disk_shape
            form = form._replace(
                stored_shape=extent, shape=form.shape if whole else extent if is_plain(form.layout) else None
            )
            found[position] = tensor._replace(entry=tensor.entry._replace(form=form))
    return tensors_of(piece.path, piece.name._replace(time=time), piece.dump._replace(tensors=found))


def _concatenated(parts: list[Tensor], axis: int) -> Tensor:
    broken = next((part for part in parts if part.error or not part.path), None)
    if broken:
        return replace(broken, op=parts[0].op, when=parts[0].when)
    forms = [part.form for part in parts if part.form]
    shapes = [form.disk_shape for form in forms]
    if len({(form.dtype, shape[:axis], shape[axis + 1 :]) for form, shape in zip(forms, shapes, strict=True)}) > 1:
        raise ValueError(f"their types or shapes differ off axis {axis}")
    bits = [prod(shape[axis:]) * forms[0].disk_type.bits for shape in shapes]
    if any(count % 8 for count in bits):
        raise ValueError("they do not end on whole bytes")
    pieces = tuple(
        (os.path.basename(part.path or ""), part.offset, count // 8) for part, count in zip(parts, bits, strict=True)
    )
    whole = forms[0]._replace(stored_shape=_summed(shapes, axis), pieces=pieces)
    return replace(parts[0], form=whole._replace(shape=_logical_shape(whole, forms)))


def _summed(shapes: list[Shape], axis: int) -> Shape:
    return (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])


def _logical_shape(whole: Form, parts: list[Form]) -> Shape | None:
    """A slice's header gives the whole op's logical shape, or its own share of it."""
    shapes = [part.shape for part in parts if part.shape is not None]
    candidates = [shapes[0], *(_summed(shapes, axis) for axis in range(len(shapes[0])))] if shapes else []
    if is_plain(whole.layout) and all(part.shape == part.disk_shape for part in parts):
        return whole.stored_shape
    fitting = (shape for shape in candidates if fits(whole._replace(shape=shape)))
    return next(fitting, whole.stored_shape if is_plain(whole.layout) else None)
