"""Dumps of ATB, the library under MindIE: `DEVICE_PID/ROUND/ID_OP/.../after/outtensor0.bin`, and statistic.csv."""

import os
import re
from collections.abc import Iterator

from msacc_nb.containers.atb import MAGIC
from msacc_nb.readers.atb.round import FILE, MOMENTS, OP_FOLDER, Round, file_tensors, is_statistics
from msacc_nb.readers.common.folder import Folder
from msacc_nb.readers.common.places import Place, place_of, process_scope
from msacc_nb.tables import Tensor

LOOKS_FOR = "ATB (MindIE) dumps: ID_OP/after/outtensor0.bin, or their statistic.csv"

_PROCESS = re.compile(r"([0-9]{1,9})_[0-9]+")
_MAX_DEPTH = 16


def read(folder: Folder) -> Iterator[Tensor]:
    tables = [name for name in folder.files if name.lower().endswith(".csv") and is_statistics(folder.head(name))]
    inner = [
        name for name in folder.subfolders if _is_op(folder, name) or (name in MOMENTS and _has_file(folder, name))
    ]
    files = [name for name in folder.files if FILE.fullmatch(name) and os.path.basename(folder.path) in MOMENTS]
    if tables or inner or files:
        folder.take([*tables, *files])
        # Its folders far outnumber its files, so they are read here, where no other source need see them.
        folder.subfolders = [name for name in folder.subfolders if name not in inner]
        home, ops = _round_of(folder)
        place = _place(folder, home)
        if folder.selection.has_place(place.step, place.rank):
            dump = Round(home, folder.selection)
            dump.add_folders(folder.path, ops, inner)
            dump.add_files(folder.path, ops, files)
            for name in tables:
                dump.add_statistics(folder.join(name))
            yield from dump.tensors(place)
    yield from _renamed(folder)


def _round_of(folder: Folder) -> tuple[str, tuple[str, ...]]:
    """The round's folder, and the ops from there down to this folder."""
    home, ops = folder.path, []
    if os.path.basename(home) in MOMENTS:
        home = os.path.dirname(home)
    while OP_FOLDER.fullmatch(os.path.basename(home)):
        home, op = os.path.split(home)
        ops.append(op)
    # With no round above them, they may be any folders that begin with a number.
    return (home, tuple(ops[::-1])) if os.path.basename(home).isdigit() else (folder.path, ())


def _is_op(folder: Folder, name: str) -> bool:
    """Whether tensors lie in its first branch, as they do in each of an op's."""
    path = folder.join(name)
    for _ in range(_MAX_DEPTH):
        if not OP_FOLDER.fullmatch(os.path.basename(path)) or not os.access(path, os.R_OK | os.X_OK):
            return False
        if folder.memo.get("atb round") == folder.path:
            return True
        names = os.listdir(path)
        if any(_has_file(folder, os.path.relpath(f"{path}/{part}", folder.path)) for part in MOMENTS if part in names):
            folder.memo["atb round"] = folder.path
            return True
        inner = [inner for inner in names if OP_FOLDER.fullmatch(inner) and os.path.isdir(os.path.join(path, inner))]
        path = os.path.join(path, min(inner, default=""))
    return False


def _has_file(folder: Folder, moment: str) -> bool:
    try:
        return any(map(FILE.fullmatch, os.listdir(folder.join(moment))))
    except OSError:
        return False


def _place(folder: Folder, home: str) -> Place:
    process_path, step = os.path.split(home)
    process = _PROCESS.fullmatch(os.path.basename(process_path))
    if not (process and step.isdigit() and len(step) < 10):
        return place_of(folder)
    return Place(process_scope(folder, process_path, re.compile(f"{process[1]}_[0-9]+")), int(step), int(process[1]))


def _renamed(folder: Folder) -> Iterator[Tensor]:
    """Files that were copied out of the tree go by their own names."""
    names = [name for name in folder.files if folder.given_file or name.lower().endswith(".bin")]
    names = [name for name in names if folder.head(name).startswith(MAGIC)]
    folder.take(names)
    for name in names:
        stem = os.path.splitext(name)[0]
        for tensor, _ in file_tensors(folder.join(name), stem, "output", 0):
            tensor.scope, tensor.step, tensor.rank = place_of(folder)
            tensor.batch, tensor.file_safe = stem, True
            yield tensor
