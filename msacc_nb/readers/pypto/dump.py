"""The tensors that PyPTO saves after each compiler pass, and those that a program saves with `pass_verify_save`."""

import os
import re
from collections.abc import Iterator
from math import prod

from msacc_nb.core import Form
from msacc_nb.errors import DumpError, explain
from msacc_nb.readers.common.folder import Folder
from msacc_nb.readers.common.places import place_of
from msacc_nb.readers.common.text import read_rows
from msacc_nb.readers.pypto.cells import parse_dtype, parse_shape
from msacc_nb.readers.pypto.folders import find_verifications
from msacc_nb.readers.pypto.tensors import fit_to_file, read_tensors
from msacc_nb.tables import Tensor

LOOKS_FOR = (
    "PyPTO runs: rundata.json, a verify folder with its metadata CSV, a pass folder, or pass_verify_save's files"
)
_NAME = re.compile(r"(.*)_([0-9]{16})\.data", re.DOTALL)
# By their numbers. 17 and 18 are the two 8-bit floats, in an order that depends on the release.
_DTYPES = {
    **dict(enumerate(("INT4", "INT8", "INT16", "INT32", "INT64", "FP8", "FP16", "FP32", "BF16", "HF4", "HF8"))),
    **dict(enumerate(("UINT8", "UINT16", "UINT32", "UINT64", "BOOL", "DOUBLE"), 11)),
    **dict(enumerate(("FP8E8M0", "FP4_E2M1X2", "FP4_E1M2X2", "FP4_E2M1", "FP4_E1M2"), 19)),
}


def read(folder: Folder) -> Iterator[Tensor]:
    runs: list[tuple[str, list[Tensor]]] = folder.memo.setdefault("pypto runs", [])
    for verification in find_verifications(folder):
        tensors = list(read_tensors(verification, folder.selection))
        runs.append((_run_name(verification.metadata), tensors))
        # A scope needs its run's name only once a second run turns up, and then the first run's need it too.
        for name, members in runs if len(runs) == 2 else runs[2:][-1:]:
            for tensor in members:
                tensor.scope = f"{name}/{tensor.scope}"
        yield from tensors
    yield from read_saved(folder)


def _run_name(metadata: str) -> str:
    """The nearest folder with a time in its name."""
    output, verify = os.path.split(os.path.dirname(metadata))
    return os.path.basename(output) if verify == "verify" else verify


def read_saved(folder: Folder) -> Iterator[Tensor]:
    named = (file for name in folder.files if name.endswith(".data") and (file := _NAME.fullmatch(name)))
    files = [file for file in named if os.path.isfile(folder.join(_description(file[0])))]
    if not files:
        return
    folder.take(name for file in files for name in (file[0], _description(file[0])))
    scope, step, rank = place_of(folder)
    for file in files:
        if folder.selection.has_place(step, rank) and folder.selection.has_op(file[1]):
            path = folder.join(file[0])
            tensor = Tensor(file[1], "output", 0, None, path, 0, (int(file[2]),), "", scope, step, rank)
            try:
                _describe(tensor, _description(path))
            except (DumpError, OSError) as error:
                tensor.error = explain(_description(path), error)
            yield tensor


def _description(data: str) -> str:
    return f"{data.removesuffix('.data')}.csv"


def _describe(tensor: Tensor, path: str) -> None:
    rows = read_rows(path, lambda row: list(row[:2]) == ["key", "value"], "the columns key and value")
    cells = {row[0]: row[1] for row in rows if len(row) > 1}
    shape = parse_shape(f"[{cells.get('shape', '?').replace('x', ',')}]")
    code, count = cells.get("dtype", ""), cells.get("element_count", "")
    if shape is None or not (re.fullmatch("[0-9]{1,3}", code) and re.fullmatch("[0-9]{1,18}", count)):
        raise DumpError(f"{path} lacks a dtype, a shape or an element_count. Copy it again if it was cut short.")
    if int(count) != prod(shape) and len(shape) > 1:
        raise DumpError(
            f"{path} describes a {list(shape)} corner of a buffer of {int(count):,} values, and not that buffer's "
            "shape. Save a whole tensor, not a view."
        )
    if int(code) not in _DTYPES:
        tensor.note = f"PyPTO's dtype {code} is not the same in every release, so its bytes are compared"
    fit_to_file(tensor, [Form(parse_dtype(_DTYPES.get(int(code), "undefined")), (int(count),))])
    tensor.form = tensor.form and tensor.form._replace(shape=shape)
