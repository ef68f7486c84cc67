"""Bare .bin files, which take their dtype and shape from whatever they are compared with."""

import os
from collections.abc import Iterator

from msacc_nb.core.form import Form
from msacc_nb.errors import explain
from msacc_nb.readers.common.folder import Folder
from msacc_nb.readers.common.places import place_of
from msacc_nb.readers.common.strays import RAW_SUFFIXES
from msacc_nb.readers.msopprof.files import SOLE_GOLDEN
from msacc_nb.tables.tensors import Tensor

LOOKS_FOR = "Raw values: NAME.bin, typed by the other side of a comparison or by read_raw()"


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
