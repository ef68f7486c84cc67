"""Where a folder sits in `rank_R/NET/GRAPH/ITERATION`."""

import os
import re
from pathlib import PurePath
from typing import NamedTuple

from msacc_nb.readers.common.folder import Folder
from msacc_nb.readers.common.places import Place, place_of

SIDE_FOLDERS = ("graphs", "execution_order", "debug_files")
"""Beside the networks in a rank's folder."""

_NUMBER = re.compile("[0-9]{1,9}")
_RANK = re.compile("rank_([0-9]{1,9})")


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
