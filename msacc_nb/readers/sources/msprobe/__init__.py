"""msprobe dumps of PyTorch and MindSpore eager runs: `stepN/rankR/dump.json`, and the tensors beside it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from msacc_nb.errors import DumpError
from msacc_nb.readers.folder import Folder
from msacc_nb.readers.places import Place, place_of
from msacc_nb.readers.sources.msprobe.index import DATA_FOLDER, INDEX, is_index, read_calls
from msacc_nb.readers.sources.msprobe.process import Process, leaf_of_file
from msacc_nb.readers.text import read_json
from msacc_nb.tables.names import natural_key
from msacc_nb.tables.tensors import Tensor

LOOKS_FOR = "msprobe dumps: dump.json, or files such as Functional.linear.0.forward.output.0.pt"

_PROCESS = re.compile("proc[0-9]+|rank")
_RANK = re.compile("rank[0-9]+")


def read(folder: Folder) -> Iterator[Tensor]:
    if any(map(_RANK.fullmatch, folder.subfolders)):  # the other processes of a distributed run load data
        folder.subfolders = [name for name in folder.subfolders if not re.fullmatch("proc[0-9]+", name)]
    index = next((name for name in folder.files if _is_index(folder, name)), None)
    loose = [name for name in folder.files if "ward." in name or "_grad." in name]
    loose = [name for name in loose if leaf_of_file(name)]
    if not (index or loose):
        return
    scope, step, rank = _place(folder)
    wanted = folder.selection.has_place(step, rank)
    calls = read_calls(folder.join(index)) if index and wanted else {}
    if calls is None:
        return
    folder.take([*loose, index or "", "stack.json", "construct.json"])
    folder.subfolders = [name for name in folder.subfolders if name != DATA_FOLDER]
    if wanted:
        process = _indexed(folder, calls, loose) if index else _from_files(folder, loose)
        for tensor in process.tensors(folder.selection):
            tensor.scope, tensor.step, tensor.rank = scope, step, rank
            yield tensor


def _is_index(folder: Folder, name: str) -> bool:
    if name == INDEX or not (folder.given_file and name.lower().endswith(".json")):
        return name == INDEX
    try:
        return is_index(read_json(folder.join(name)))
    except DumpError:
        return False  # the source whose file it is will say what is wrong


def _indexed(folder: Folder, calls: dict[str, Any], loose: list[str]) -> Process:
    data = folder.join(DATA_FOLDER)
    if os.path.isdir(data):
        return Process(folder.path, calls, data, os.listdir(data))
    return Process(folder.path, calls, folder.path, loose)


def _from_files(folder: Folder, names: list[str]) -> Process:
    """The user named the files or their folder, which is also the way round a dump.json that a crash cut short."""
    if os.path.basename(folder.path) != DATA_FOLDER:
        return Process("", {}, folder.path, names)
    home, calls = os.path.dirname(folder.path), None
    with suppress(DumpError):
        calls = read_calls(os.path.join(home, INDEX))
    return Process(home, calls or {}, folder.path, names, only_files=folder.given_file)


def _place(folder: Folder) -> Place:
    """A process id differs from run to run, so it is no part of the place."""
    path, process = folder.path, ""
    if os.path.basename(path) == DATA_FOLDER:
        path = os.path.dirname(path)
    if _PROCESS.fullmatch(os.path.basename(path)):
        path, process = os.path.split(path)
    scope, step, rank = place_of(replace(folder, path=path, top=min(folder.top, path, key=len)))
    if process and len(folder.top) <= len(path):
        siblings = sorted(filter(_PROCESS.fullmatch, os.listdir(path)), key=natural_key)
        if len(siblings) > 1:
            scope = "/".join(filter(None, (scope, f"process {siblings.index(process)}")))
    return Place(scope, step, rank)
