"""The names of files and folders that MindSpore's releases have written."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, NamedTuple

from msacc_nb.core import Form
from msacc_nb.readers.common.folder import Folder
from msacc_nb.readers.common.places import Place, place_of
from msacc_nb.readers.ge.names import parse_dump_name

_NPY = re.compile(r"\.(input|output)\.([0-9]{1,6})(?:\.([^.]*)(?:\.(\w+))?)?\.npy", re.IGNORECASE)
_RAW = re.compile(r"\.(input|output)\.([0-9]{1,6})\.([A-Z]\w*)\.([A-Z]\w*)")
_EARLY = re.compile(
    r"(.+)_(input|output)_([0-9]{1,6})_shape((?:_[0-9]{1,18})*)_([A-Za-z]+[0-9]*)_([A-Za-z]\w*)\.bin", re.DOTALL
)
# Releases of the `--` spelling leave the dots in a parameter's name.
_DOTTED = re.compile(r"Parameter\.([^.]*\..*)(\.0\.0\.[0-9]{10,20}\.output\.0\.\w+\.npy)", re.DOTALL)
_NUMBERED = re.compile(r"(.*)-op([0-9]{1,9})", re.DOTALL)
SIDE_FOLDERS = ("graphs", "execution_order", "debug_files")
"""Beside the networks in a rank's folder."""

_NUMBER = re.compile("[0-9]{1,9}")
_RANK = re.compile("rank_([0-9]{1,9})")


@dataclass(slots=True)
class DumpedFile:
    """A file or a row of statistic.csv, before the graph has had its say."""

    op_type: str
    op: str
    time: int
    io: str = ""
    """Empty for a CANN binary file, which holds all of an op's slots."""
    slot: int = 0
    layout: str = ""
    dtype: str = ""
    path: str | None = None
    container: str = ""
    """npy, raw or cann; empty for statistics."""
    shape: tuple[int, ...] | None = None
    """Of a raw file, if its name gives it."""
    form: Form | None = None
    offset: int = 0
    error: str = ""
    extra: dict[str, Any] = field(default_factory=dict)


def split_number(op: str) -> tuple[str, int | None]:
    """
    >>> split_number("Default/Cast-op12"), split_number("bn_gamma")
    (('Default/Cast', 12), ('bn_gamma', None))
    """
    match = _NUMBERED.fullmatch(op)
    return (match[1], int(match[2])) if match else (op, None)


def parse_name(name: str, path: str, *, in_tree: bool) -> DumpedFile | None:
    """None for a name that is not MindSpore's. msaccucmp writes some of the same ones, so outside a tree, be sure."""
    if dotted := _DOTTED.fullmatch(name):
        entry = parse_name(f"Parameter._{dotted[2]}", path, in_tree=in_tree)
        return entry and replace(entry, op=dotted[1])
    stem = parse_dump_name(name)
    if stem is None:
        return _early(name, path) if name.endswith(".bin") else None
    if stem.task_type is not None or stem.is_overflow_record:
        return None
    if not stem.suffix:
        is_ours = in_tree and split_number(stem.op)[1] is not None
        return DumpedFile(stem.op_type, stem.op, stem.time, path=path, container="cann") if is_ours else None
    match = _NPY.fullmatch(stem.suffix) or _RAW.fullmatch(stem.suffix)
    if not match:
        return None
    io, slot, layout, dtype = match.groups("")
    is_shape = not layout[:1].isalpha()
    if not (dtype or in_tree or layout == "DefaultFormat" or stem.op_type == "Parameter" or "-op" in stem.op):
        return None
    container = "npy" if match.re is _NPY else "raw"
    return DumpedFile(
        stem.op_type, stem.op, stem.time, io.lower(), int(slot), "" if is_shape else layout, dtype, path, container
    )


def _early(name: str, path: str) -> DumpedFile | None:
    match = _EARLY.fullmatch(name)
    if not match:
        return None
    op = match[1].replace("--", "/")
    stem, number = split_number(op)
    op_type = "Parameter" if number is None else stem.rpartition("/")[2]
    shape = tuple(map(int, match[4].split("_")[1:]))
    # These names hold no time. The op's number is the best guess at its order.
    return DumpedFile(op_type, op, number or 0, match[2], int(match[3]), match[6], match[5], path, "raw", shape)


class Location(NamedTuple):
    place: Place
    graph: int | None = None
    root: str = ""
    """The rank's folder, if this is MindSpore's own tree."""


def locate(folder: Folder) -> Location:
    path = PurePath(folder.path)
    is_leaf = _NUMBER.fullmatch(path.parent.name) and (_NUMBER.fullmatch(path.name) or path.name == "constants")
    if not is_leaf or len(path.parts) < 4 or _NUMBER.fullmatch(path.parents[2].name):
        return Location(place_of(folder, from_device=True))
    root = path.parents[2]
    rank = _RANK.fullmatch(root.name)
    # Constants are written once, with the graph's first iteration.
    steps = [path.name] if path.name != "constants" else filter(_NUMBER.fullmatch, os.listdir(path.parent))
    place = Place(_scope(folder, path, bool(rank)), min(map(int, steps), default=None), int(rank[1]) if rank else None)
    is_root = rank or any(os.path.isdir(root / name) for name in SIDE_FOLDERS)
    return Location(place, int(path.parent.name), str(root) if is_root else "")


def _scope(folder: Folder, leaf: PurePath, has_rank: bool) -> str:
    """Graphs share a scope, as their numbers shift between runs. Networks and runs get one if there are several."""
    depth = len(PurePath(folder.top).parts)
    scope = list(leaf.parts[depth : -4 if has_rank else -3])
    root = leaf.parents[2]
    if len(root.parts) >= depth:
        if (key := ("mindspore networks", root)) not in folder.memo:
            names = (name for name in os.listdir(root) if name not in SIDE_FOLDERS and not name.startswith("."))
            folder.memo[key] = sum(os.path.isdir(root / name) for name in names)
        scope += [leaf.parts[-3]] * (folder.memo[key] > 1)
    return "/".join(scope)
