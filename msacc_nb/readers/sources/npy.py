"""NumPy files: goldens named for their op, and bare arrays."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from msacc_nb.containers.ge_codes import file_safe
from msacc_nb.containers.npy import read_npy_header
from msacc_nb.errors import DumpError, explain
from msacc_nb.readers.folder import Folder, Selection
from msacc_nb.readers.places import place_of
from msacc_nb.tables.names import natural_key
from msacc_nb.tables.tensors import Tensor

LOOKS_FOR = "NumPy files: NAME.OUTPUT.TIME.npy, or any NAME.npy"

_GOLDEN = re.compile(r"(.+)\.([0-9]{1,4})\.([0-9]{1,20})", re.DOTALL)
_SLOT = re.compile(r"(.+)[.:](input|output)[.:]([0-9]{1,4})", re.DOTALL)
_MODULE_PATH = re.compile(r"\.[0-9]+(\.|$)")
_LEAST_TIME = 100  # below it, the last number may be a module's index, as in features.0.1

_Identity = tuple[str, str, int, int | None]
"""(op, io, slot, time)."""


def read(folder: Folder) -> Iterator[Tensor]:
    files = [(name, full[:-4]) for name, full in folder.named_files() if full[-4:].lower() == ".npy"]
    folder.take(name for name, _ in files)
    scope, step, rank = place_of(folder)
    if not folder.selection.has_place(step, rank):
        return
    identities = [_identify(stem) for _, stem in files]
    doubts = {row: files[row][1] for row, (_, _, _, time) in enumerate(identities) if _is_short(time)}
    for row in _bare_among(doubts, identities, folder.selection) if doubts else ():
        identities[row] = doubts.pop(row), "output", 0, None
    bare_names = {files[row][0]: stem for row, stem in doubts.items()}
    # Nothing records when a bare file was written, so its name has to give the order.
    bare = sorted({op for op, _, _, time in identities if time is None}, key=natural_key)
    positions = {op: position for position, op in enumerate(bare)}
    for (name, _), (op, io, slot, time) in zip(files, identities, strict=True):
        if not folder.selection.has_op(op, is_file_safe=True):
            continue
        path = folder.join(name)
        tensor = Tensor(
            op, io, slot, None, path, 0, (positions[op] if time is None else time,), "", scope, step, rank, True
        )
        if name in bare_names:
            tensor.extra = {"bare_name": bare_names[name]}
        try:
            tensor.form, tensor.offset, tensor.note = read_npy_header(path)
        except (DumpError, OSError) as error:
            tensor.error = explain(path, error)
        yield tensor


def _is_short(time: int | None) -> bool:
    return time is not None and time < _LEAST_TIME


def _bare_among(doubts: dict[int, str], identities: list[_Identity], selection: Selection) -> list[int]:
    """Those that the files beside them, or the user's choice, show to be bare. Pairing decides about the rest."""
    bare = [op for op, _, _, time in identities if time is None]
    roots, has_modules = {op.partition(".")[0] for op in bare}, any(map(_MODULE_PATH.search, bare))
    return [
        row
        for row, stem in doubts.items()
        if has_modules
        or stem.partition(".")[0] in roots
        or file_safe(stem) in selection.file_safe_ops
        or any(op.startswith(f"{identities[row][0]}.") and fnmatchcase(stem, op) for op in selection.ops or ())
    ]


def _identify(stem: str) -> _Identity:
    if match := _GOLDEN.fullmatch(stem):
        return match[1], "output", int(match[2]), int(match[3])
    if match := _SLOT.fullmatch(stem):
        return match[1], match[2], int(match[3]), None
    return stem, "output", 0, None
