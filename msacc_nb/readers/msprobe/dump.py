"""msprobe dumps of PyTorch and MindSpore eager runs: `stepN/rankR/dump.json`, and the tensors beside it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from msacc_nb.errors import DumpError
from msacc_nb.readers.common.folder import Folder
from msacc_nb.readers.common.places import Place, place_of, process_scope
from msacc_nb.readers.common.strays import find_strays
from msacc_nb.readers.common.text import read_json
from msacc_nb.readers.msprobe.index import DATA_FOLDER, INDEX, SAVED_INDEX, is_index, read_calls
from msacc_nb.readers.msprobe.ordering import FileLeaves, leaves_of_files
from msacc_nb.readers.msprobe.process import Process
from msacc_nb.tables import Tensor, passed_over

LOOKS_FOR = "msprobe dumps: dump.json or debug.json, or files such as Functional.linear.0.forward.output.0.pt"

_PROCESS = re.compile("proc[0-9]+|pid[0-9]+|rank")
_RANK = re.compile("rank[0-9]+")
_STEP = re.compile("step([0-9]{1,9})")


def read(folder: Folder) -> Iterator[Tensor]:
    if any(map(_RANK.fullmatch, folder.subfolders)):
        yield from _data_loaders(folder)
    indexes = [name for name in folder.files if name.endswith(("json", "JSON")) and _is_index(folder, name)]
    loose = leaves_of_files(folder.path, folder.files)
    if not (indexes or any(loose)):
        return
    if folder.given_file and loose.captured:  # its number depends on the files beside it
        beside = leaves_of_files(folder.path, os.listdir(folder.path)).captured
        loose.captured.update((name, beside[name]) for name in folder.files)
    scope, step, rank = _place(folder)
    wanted = folder.selection.has_place(step, rank)
    found = [calls for name in indexes if (calls := read_calls(folder.join(name)) if wanted else {}) is not None]
    if indexes and not found:
        return
    folder.take([*loose.names, *indexes, "stack.json", "construct.json"])
    if indexes:
        folder.subfolders = [name for name in folder.subfolders if name != DATA_FOLDER]
    if wanted:
        calls = found[0] if len(found) == 1 else {name: record for calls in found for name, record in calls.items()}
        process = _indexed(folder, calls, loose) if indexes else _from_files(folder, loose)
        tensors = process.tensors(folder.selection)
        inner = [name for name in process.unread if os.path.isdir(os.path.join(process.data, name))]
        folder.subfolders += [os.path.join(DATA_FOLDER, name) for name in inner]
        for tensor in (*tensors, *find_strays(replace(folder, path=process.data, files=process.unread), ())):
            tensor.scope, tensor.step, tensor.rank = scope, step, rank
            yield tensor


def _data_loaders(folder: Folder) -> Iterator[Tensor]:
    """The processes of a distributed run that have no rank."""
    names = [name for name in folder.subfolders if re.fullmatch("proc[0-9]+", name)]
    folder.subfolders = [name for name in folder.subfolders if name not in names]
    scope, step, _ = place_of(folder)
    for name in names:
        yield passed_over(
            name, "a process with no rank, such as a data loader. Pass its folder to read it", scope, step
        )


def _is_index(folder: Folder, name: str) -> bool:
    process = os.path.basename(folder.path)
    if name == INDEX or (name == SAVED_INDEX and (_PROCESS.fullmatch(process) or _RANK.fullmatch(process))):
        return True
    try:
        return (folder.given_file or name == SAVED_INDEX) and is_index(read_json(folder.join(name)))
    except DumpError:
        return False  # the source whose file it is will say what is wrong


def _indexed(folder: Folder, calls: dict[str, Any], loose: FileLeaves) -> Process:
    data = folder.join(DATA_FOLDER)
    if os.path.isdir(data):
        return Process(folder.path, calls, data, os.listdir(data))
    return Process(folder.path, calls, folder.path, loose.names, loose)


def _from_files(folder: Folder, loose: FileLeaves) -> Process:
    """The user named the files or their folder, which is also the way round a dump.json that a crash cut short."""
    if os.path.basename(folder.path) != DATA_FOLDER:
        return Process("", {}, folder.path, loose.names, loose)
    home, calls = os.path.dirname(folder.path), None
    for index in (INDEX, SAVED_INDEX):
        with suppress(DumpError):
            calls = calls or read_calls(os.path.join(home, index))
    return Process(home, calls or {}, folder.path, loose.names, loose, only_files=folder.given_file)


def _place(folder: Folder) -> Place:
    """A process id differs from run to run, so it is no part of the place."""
    path, process = folder.path, ""
    if os.path.basename(path) == DATA_FOLDER:
        path = os.path.dirname(path)
    above, name = os.path.split(path)
    if os.path.basename(above) == DATA_FOLDER and (_PROCESS.fullmatch(name) or _RANK.fullmatch(name)):
        # Under ACL graphs, a step's files lie here until it ends.
        steps = [int(match[1]) for match in map(_STEP.fullmatch, os.listdir(os.path.dirname(above))) if match]
        return Place("", max(steps, default=-1) + 1, int(name[4:13]) if _RANK.fullmatch(name) else None)
    if _PROCESS.fullmatch(name):
        path, process = above, process_scope(folder, path, _PROCESS)
    scope, step, rank = place_of(replace(folder, path=path, top=min(folder.top, path, key=len)))
    return Place("/".join(filter(None, (scope, process))), step, rank)
