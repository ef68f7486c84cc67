"""Files written by `msaccucmp convert`: one tensor each, named after the dump that held it."""

import os
import re

from msacc_nb.containers.npy import read_npy_header
from msacc_nb.containers.pt import read_pt_header
from msacc_nb.core.dtypes import dtype_name
from msacc_nb.core.form import Form
from msacc_nb.core.layouts import is_plain, layout_name
from msacc_nb.errors import DumpError, explain
from msacc_nb.readers.ge.binary import named_tensor, size_fault
from msacc_nb.readers.ge.names import DumpName
from msacc_nb.tables.tensors import Tensor

_SUFFIX = re.compile(r"\.(input|output)\.([0-9]{1,6})((?:\.[^.]*){0,3})\.(npy|pt|bin)", re.IGNORECASE)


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
            tensor.form = _in_layout(form, fields[0]) if fields and fields[0][:1].isalpha() else form
    except (DumpError, OSError) as error:
        tensor.error = explain(path, error)
    return [tensor]


def _raw_form(path: str, fields: list[str]) -> Form:
    if len(fields) != 3 or not re.fullmatch(r"([0-9]+(_[0-9]+)*)?", fields[0]):
        raise DumpError(f"{path} has no SHAPE.DTYPE.FORMAT in its name. Convert it again, or use the original dump.")
    shape = tuple(int(length) for length in fields[0].split("_") if length)
    return _in_layout(Form(dtype_name(fields[1]), shape), fields[2])


def _in_layout(form: Form, spelling: str) -> Form:
    layout = layout_name(spelling)
    if is_plain(layout):
        return form._replace(layout=layout)
    return form._replace(layout=layout, shape=None, stored_shape=form.shape)
