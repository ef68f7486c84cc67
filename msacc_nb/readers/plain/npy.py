"""NumPy files: goldens named for their op, and bare arrays."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import pairwise

from msacc_nb.containers.npy import read_npy_header
from msacc_nb.errors import DumpError, explain
from msacc_nb.readers.common.folder import Folder, Selection
from msacc_nb.readers.common.places import place_of
from msacc_nb.readers.common.strays import as_stray
from msacc_nb.tables import Tensor, file_safe

LOOKS_FOR = "NumPy files: NAME.OUTPUT.TIME.npy, or any NAME.npy"

_GOLDEN = re.compile(r"(.+)\.([0-9]{1,4})\.([0-9]{1,20})", re.DOTALL)
_SLOT = re.compile(r"(.+)[.:](input|output)[.:]([0-9]{1,4})", re.DOTALL)
_MODULE_PATH = re.compile(r"\.[0-9]+(\.|$)")
_LEAST_TIME = 100  # below it, the last number may be a module's index, as in features.0.1
_MODEL_OUTPUT = re.compile(r"output_[0-9]+")
_TIME_FOLDER = re.compile(r"[0-9]{14}")
_SPARE_INPUT = "an input of the original model's op, which the device's op need not have"

_Identity = tuple[str, str, int, int | None]
"""(op, io, slot, time)."""


def read(folder: Folder) -> Iterator[Tensor]:
    files = [(name, full[:-4]) for name, full in folder.named_files() if full[-4:].lower() == ".npy"]
    if not files:
        return
    folder.take(name for name, _ in files)
    scope, step, rank = place_of(folder)
    if not folder.selection.has_place(step, rank):
        return
    identities = [_identify(stem) for _, stem in files]
    doubts = {row: files[row][1] for row, (_, _, _, time) in enumerate(identities) if _is_short(time)}
    for row in _bare_among(doubts, identities, folder.selection) if doubts else ():
        identities[row] = doubts.pop(row), "output", 0, None
    bare_names = {files[row][0]: stem for row, stem in doubts.items()}
    inputs = _offline_inputs(identities)
    is_timed = _times_tell(identities)
    is_beside_device = all(_MODEL_OUTPUT.fullmatch(stem) for _, stem in files) and _is_beside_device_dump(folder)
    for (name, _), (op, io, slot, time) in zip(files, identities, strict=True):
        extra = {"bare_name": bare_names[name]} if name in bare_names else None
        if time is not None and op in inputs:
            op, io, extra = inputs[op], "input", {"excuse": _SPARE_INPUT}
        if not folder.selection.has_op(op, is_file_safe=True):
            continue
        path = folder.join(name)
        tensor = Tensor(op, io, slot, None, path, 0, (time or 0,), "", scope, step, rank, True, extra=extra)
        if time is None or not is_timed:
            tensor.batch = op
        if is_beside_device:
            tensor.scope, tensor.step = "", None  # its folder is named for the time
            as_stray(tensor, f"{path} is the whole model's output, and no op's. check_reproduction() takes it")
        try:
            tensor.form, tensor.offset, tensor.note = read_npy_header(path)
        except (DumpError, OSError) as error:
            tensor.error = explain(path, error)
        yield tensor


def _offline_inputs(identities: list[_Identity]) -> dict[str, str]:
    """`msprobe offline_dump` saves input N of each NODE as output N of `input_NODE`, just before NODE's own."""
    timed = [(time, not op.startswith("input_"), op) for op, _, _, time in identities if time is not None]
    if all(is_output for _, is_output, _ in timed):
        return {}
    ops = list(dict.fromkeys(op for _, _, op in sorted(timed)))
    known, has_one_time = set(ops), len({time for time, _, _ in timed}) == 1
    following = {op: op.removeprefix("input_") for op in ops} if has_one_time else dict(pairwise(ops))
    # A node may have such a name itself. It then has inputs of its own.
    inputs = {op: node for op, node in following.items() if op == f"input_{node}" and f"input_{op}" not in known}
    inputs = {op: node for op, node in inputs.items() if node in known}
    return inputs if 3 * len(inputs) > len(ops) else {}


def _times_tell(identities: list[_Identity]) -> bool:
    """Not if one time was put into all the names, or into most."""
    timed = {op: time for op, _, _, time in identities if time is not None}
    return 2 * len(set(timed.values())) > len(timed) or any(map(_is_short, timed.values()))


def _is_beside_device_dump(folder: Folder) -> bool:
    above, name = os.path.split(folder.path)
    if len(folder.top) > len(above):
        return False
    if ("time folders", above) not in folder.memo:
        folder.memo["time folders", above] = list(filter(_TIME_FOLDER.fullmatch, os.listdir(above)))
    return any(other != name for other in folder.memo["time folders", above][:2])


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
