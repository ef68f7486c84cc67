"""One GE file as tensors: as the device wrote it, as its statistics, or as `msaccucmp convert` saved it."""

import math
import os
import re
from collections.abc import Sequence
from typing import Any

from msacc_nb.containers.ge_dump import GeDump, GeTensor, read_ge_header, tensor_form
from msacc_nb.containers.npy import read_npy_header
from msacc_nb.containers.pt import read_pt_header
from msacc_nb.core import Form, dtype_name, layout_name
from msacc_nb.errors import DumpError, explain
from msacc_nb.readers.common.recorded import in_layout, statistic
from msacc_nb.readers.common.sheet import Sheet
from msacc_nb.readers.common.text import column_key, read_rows
from msacc_nb.readers.ge.names import DumpName
from msacc_nb.tables import Tensor

_SUFFIX = re.compile(r"\.(input|output)\.([0-9]{1,6})((?:\.[^.]*){0,3})\.(npy|pt|bin)", re.IGNORECASE)
_NUMBERS = {"maxvalue": "max", "minvalue": "min", "avgvalue": "mean", "l2norm": "l2_norm", "nancount": "nan_count"}


def named_tensor(path: str | None, name: DumpName, io: str = "output", slot: int = 0, error: str = "") -> Tensor:
    """What the file's name alone says."""
    extra = {"task_id": name.task, "stream_id": name.stream}
    return Tensor(
        name.op,
        io,
        slot,
        None,
        path,
        0,
        (name.time, name.number or 0, name.task),
        name.op_type,
        "",
        None,
        None,
        True,
        error,
        "",
        extra,
    )


def read_binary(path: str, name: DumpName) -> list[Tensor]:
    try:
        return tensors_of(path, name, read_ge_header(path))
    except (DumpError, OSError) as error:
        is_litter = name.time < 100 and not name.op_type[0].isupper()  # such as backup.2026.01.02
        return [] if is_litter else [named_tensor(path, name, error=explain(path, error))]


def tensors_of(path: str, name: DumpName, dump: GeDump) -> list[Tensor]:
    tensors = []
    for found in dump.tensors:
        tensor = named_tensor(path, name, found.entry.io, found.slot)
        if dump.op_name:
            tensor.op, tensor.file_safe = dump.op_name, False
        tensors.append(_described(tensor, found))
    return tensors


def _described(tensor: Tensor, found: GeTensor) -> Tensor:
    entry = found.entry
    tensor.form, tensor.offset, tensor.error = entry.form, found.offset, found.error
    extra: dict[str, Any] = {}
    if entry.origin:
        extra["origin"] = entry.origin
    if 0 < entry.address < 1 << 63:
        extra["address"] = entry.address
    if found.absent or (entry.size == 0 and not entry.form.disk_shape):
        extra["excuse"] = f"{tensor.path} describes this tensor but holds no values for it, as for an unused input"
        tensor.path = None
    elif not tensor.error:
        tensor.error = size_fault(tensor.path or "", entry.form, entry.size)
    if extra:
        tensor.extra = {**(tensor.extra or {}), **extra}
    return tensor


def size_fault(path: str, form: Form, size: int) -> str:
    if form.byte_count <= size:
        return ""
    return (
        f"{path} is damaged: {form.describe()} needs {form.byte_count:,} bytes, but it holds {size:,}. Dump it again."
    )


def read_unnamed(path: str) -> list[Tensor]:
    """A file whose name says nothing: hashed with no row in mapping.csv, or renamed by the user."""
    name = os.path.basename(path)
    try:
        dump = read_ge_header(path)
    except (DumpError, OSError) as error:
        if not re.search(r"^[0-9]{8,}$|\.[0-9]{13}", name):
            return []
        hint = " mapping.csv does not list it." * name.isdigit()
        return [Tensor(name, "output", 0, None, path, error=explain(path, error) + hint)]
    return tensors_of(path, DumpName("", name, 0, None, dump.time, None, None, None, None, ""), dump)


def read_old_golden(path: str, op: str, slot: int, time: int) -> Tensor:
    """A .pb or .quant file: a container with one output."""
    tensor = Tensor(op, "output", slot, None, path, when=(time,), file_safe=True)
    try:
        found = next((found for found in read_ge_header(path).tensors if found.entry.io == "output"), None)
        if found is None:
            raise DumpError(f"{path} holds no output tensor. Save the golden again, as .npy.")
    except (DumpError, OSError) as error:
        tensor.error = explain(path, error)
        return tensor
    # Their writers set no format, which reads as NCHW whatever the framework's order was.
    form = found.entry.form._replace(layout="ND") if found.entry.form.layout == "NCHW" else found.entry.form
    return _described(tensor, found._replace(entry=found.entry._replace(form=form, origin="")))


def is_converted(suffix: str) -> bool:
    return _SUFFIX.fullmatch(suffix) is not None


def read_converted(path: str, name: DumpName) -> list[Tensor]:
    match = _SUFFIX.fullmatch(name.suffix)
    if not match:
        return []
    tensor = named_tensor(path, name, match[1].lower(), int(match[2]))
    fields = match[3].split(".")[1:]
    try:
        if match[4].lower() == "bin":
            tensor.form = _raw_form(path, fields)
            tensor.error = size_fault(path, tensor.form, os.path.getsize(path))
        elif match[4].lower() == "pt":
            tensor.form, tensor.offset = read_pt_header(path)
        else:
            form, tensor.offset, tensor.note = read_npy_header(path)
            # The one optional field is a layout, or a shape such as 1x3x4.
            tensor.form = in_layout(form, fields[0]) if fields and fields[0][:1].isalpha() else form
    except (DumpError, OSError) as error:
        tensor.error = explain(path, error)
    return [tensor]


def _raw_form(path: str, fields: list[str]) -> Form:
    if len(fields) != 3 or not re.fullmatch(r"([0-9]+(_[0-9]+)*)?", fields[0]):
        raise DumpError(f"{path} has no SHAPE.DTYPE.FORMAT in its name. Convert it again, or use the original dump.")
    shape = tuple(int(length) for length in fields[0].split("_") if length)
    return in_layout(Form(dtype_name(fields[1]), shape), fields[2])


def read_statistics(path: str, name: DumpName) -> list[Tensor]:
    try:
        sheet = Sheet(path, read_rows(path, _is_header, "the columns Input/Output and Index"))
        if not sheet.rows:
            raise DumpError(f"{path} has a header and no rows. Dump this step again.")
        return [_tensor(name, sheet, sheet.named(row)) for row in sheet.rows]
    except DumpError as error:
        return [named_tensor(path, name, error=str(error))]
    except (ValueError, KeyError, OverflowError) as error:
        return [named_tensor(path, name, error=f"{path} has a damaged row ({error}). Dump this step again.")]


def _is_header(row: Sequence[str]) -> bool:
    return {"inputoutput", "index"} <= set(map(column_key, row))


def _tensor(name: DumpName, sheet: Sheet, cells: dict[str, str]) -> Tensor:
    io = cells["inputoutput"].lower()
    if io not in ("input", "output"):
        raise ValueError(f"{io!r} is neither Input nor Output")
    tensor = named_tensor(None, name, io, int(sheet.number(cells["index"])) % (1 << 31))
    stored = tuple(int(sheet.number(length)) for length in cells["shape"].lower().split("x") if length not in ("-", ""))
    layout, size = layout_name(cells.get("format", "")), int(statistic(sheet, cells.get("datasize", "")) or 0)
    tensor.form = tensor_form(dtype_name(cells["datatype"]), layout, stored, (), "", 1, size)

    def number(key: str) -> float:
        figure = statistic(sheet, cells.get(key, ""))
        return math.nan if figure is None else figure

    numbers = {column: number(key) for key, column in _NUMBERS.items()}
    numbers["inf_count"] = number("negativeinfcount") + number("positiveinfcount")
    tensor.extra = {**(tensor.extra or {}), **numbers}
    return tensor
