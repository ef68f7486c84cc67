"""The files of the TensorDump op: the user's name, the dtype, and a count of all the tensors saved before."""

import re
from collections.abc import Iterator

from msacc_nb.containers.npy import read_npy_header
from msacc_nb.errors import DumpError, explain
from msacc_nb.readers.common.folder import Folder
from msacc_nb.readers.common.places import place_of
from msacc_nb.readers.common.recorded import as_declared
from msacc_nb.tables.tensors import Tensor

_NAME = re.compile(
    r"(.+)_(bool|u?int(?:8|16|32|64)|bfloat16|float(?:16|32|64)|complex(?:64|128))_(0|[1-9][0-9]{0,17})\.npy", re.DOTALL
)


def read_tensor_dumps(folder: Folder) -> Iterator[Tensor]:
    """The count gives the order. It and the dtype stay out of the op's name, as they differ between runs."""
    files = _files(folder.files)
    if not files:
        return
    folder.take(file[0] for file in files)
    scope, step, rank = place_of(folder)
    if not folder.selection.has_place(step, rank):
        return
    for file in files:
        op, dtype, count = file.groups()
        if folder.selection.has_op(op, is_file_safe=True):
            path = folder.join(file[0])
            tensor = Tensor(op, "output", 0, None, path, 0, (int(count),), "", scope, step, rank, True)
            tensor.extra = {"bare_name": file[0].removesuffix(".npy")}
            try:
                form, tensor.offset, tensor.note = read_npy_header(path)
                tensor.form = as_declared(form, dtype) if dtype == "bfloat16" else form
            except (DumpError, OSError) as error:
                tensor.error = explain(path, error)
            yield tensor


def _files(names: list[str]) -> list[re.Match[str]]:
    """People choose such names too, so all of a folder's arrays must have one, and no op may repeat a count."""
    files = []
    for name in names:
        if name.endswith(".npy"):
            if not (file := _NAME.fullmatch(name)):
                return []
            files.append(file)
    return files if len({file.group(1, 3) for file in files}) == len(files) else []
