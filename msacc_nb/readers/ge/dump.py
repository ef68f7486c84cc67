"""Ascend GE dumps: the device's binary files, and what msaccucmp and the runtime write beside them."""

import re
from collections.abc import Iterator

from msacc_nb.errors import joined
from msacc_nb.readers.common.folder import Folder
from msacc_nb.readers.common.places import place_of
from msacc_nb.readers.ge.files import (
    is_converted,
    read_binary,
    read_converted,
    read_old_golden,
    read_statistics,
    read_unnamed,
)
from msacc_nb.readers.ge.names import FFTS_TASK, DumpName, parse_dump_name, unsliced
from msacc_nb.readers.ge.slices import read_slice_alone, read_slices
from msacc_nb.tables import Tensor

LOOKS_FOR = "Ascend GE dumps: TYPE.NAME.TASK.STREAM.TIME, their converted or statistics files, .pb and .quant goldens"

_OTHER_SUFFIXES = (".npy", ".bin", ".raw", ".data", ".json", ".csv", ".txt")
_ENDS_IN_TIME = re.compile(r"\.[0-9]{13,20}(\.FFTSPLUS)?(\.[0-9]+)*$")
_OLD_GOLDEN = re.compile(r"(.+)\.([0-9]{1,4})\.([0-9]{1,20})\.(?:pb|quant)", re.DOTALL | re.IGNORECASE)


def read(folder: Folder) -> Iterator[Tensor]:
    scope, step, rank = place_of(folder, from_device=True)
    if not (folder.files and folder.selection.has_place(step, rank)):
        return
    tensors = list(_read_files(folder))
    for tensor in tensors:
        tensor.scope, tensor.step, tensor.rank = scope, step, rank
    if tensors:
        _note_other_run(folder, tensors)
    yield from tensors


def _note_other_run(folder: Folder, tensors: list[Tensor]) -> None:
    """Each run adds a time folder to the dump path, so the folder above them holds every op several times."""
    key = ("ge folder", tensors[0].scope, tensors[0].step, tensors[0].rank)
    first_path, first = folder.memo.setdefault(key, (folder.path, tensors))
    if first is tensors:
        return
    ops = {tensor.op for tensor in first}
    note = f"{first_path} holds another run of this op on the same device and step. Pass one run's folder"
    for tensor in tensors:
        if tensor.op in ops:
            tensor.note = joined(tensor.note, note)


def _read_files(folder: Folder) -> Iterator[Tensor]:
    taken: list[str] = []
    binaries: list[tuple[str, DumpName]] = []
    derived: list[tuple[str, DumpName]] = []
    for name, full_name in folder.named_files():
        if golden := _OLD_GOLDEN.fullmatch(full_name):
            taken.append(name)
            if folder.selection.has_op(golden[1], is_file_safe=True):
                yield read_old_golden(folder.join(name), golden[1], int(golden[2]), int(golden[3]))
        elif parsed := parse_dump_name(full_name):
            if not parsed.suffix or parsed.suffix.lower() == ".csv" or is_converted(parsed.suffix):
                taken.append(name)
                wanted = folder.selection.has_op(unsliced(parsed.op), is_file_safe=True)
                if wanted and not parsed.is_overflow_record:
                    (derived if parsed.suffix else binaries).append((folder.join(name), parsed))
        elif _may_be_dump(name, folder) and (tensors := read_unnamed(folder.join(name))):
            taken.append(name)
            yield from tensors
    folder.take(taken)

    merging = not folder.selection.keep_slices
    yield from read_slices([file for file in binaries if merging and file[1].task_type == FFTS_TASK])
    for path, parsed in binaries:
        if parsed.task_type != FFTS_TASK:
            yield from read_binary(path, parsed)
        elif not merging:
            yield from read_slice_alone(path, parsed)
    yield from _read_derived(derived, {parsed[:-1] for _, parsed in binaries} if derived else set())


def _may_be_dump(name: str, folder: Folder) -> bool:
    """Raw values can parse as the old container by accident, so a suffix that says otherwise is believed."""
    return name.isdigit() or (
        (folder.given_file or bool(_ENDS_IN_TIME.search(name))) and not name.lower().endswith(_OTHER_SUFFIXES)
    )


def _read_derived(files: list[tuple[str, DumpName]], dumped: set[tuple[object, ...]]) -> Iterator[Tensor]:
    """Each tensor once: from its binary file if that is here, else converted, else as statistics."""
    seen = set()
    for path, parsed in sorted(files, key=lambda file: (file[1].suffix.lower() == ".csv", file[0].endswith(".bin"))):
        if parsed[:-1] in dumped:
            continue
        for tensor in (
            read_statistics(path, parsed) if parsed.suffix.lower() == ".csv" else read_converted(path, parsed)
        ):
            if (key := (parsed[:-1], tensor.io, tensor.slot)) not in seen:
                seen.add(key)
                yield tensor
