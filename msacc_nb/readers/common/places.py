"""The model, step and rank that a folder's path implies."""

import os
import re
from pathlib import PurePath
from typing import NamedTuple

from msacc_nb.readers.common.folder import Folder
from msacc_nb.tables import natural_key

_NUMBER = "[0-9]{1,9}"
# time/device[/model[/model id[/step]]]
_GE_TREE = re.compile(rf".*/[0-9]{{14}}/({_NUMBER})(?:/([^/]+)(?:/({_NUMBER})(?:/({_NUMBER}))?)?)?")
# The same, copied away from its time folder.
_GE_TAIL = re.compile(rf".*?(?:/({_NUMBER}))?/([^/]*[^/0-9][^/]*)/({_NUMBER})/({_NUMBER})")
# TorchAir's and SGLang's folders, which name the rank wherever they stand in a path.
_GLOBAL_RANK = re.compile(rf"(?:worldsize[0-9]+_global_rank|TP[0-9]+_PP[0-9]+_Rank)({_NUMBER})(?:_pid[0-9]+)?")
_LABELLED = re.compile(rf"(?:(step|iter|iteration)|rank|device)[_-]?({_NUMBER})", re.IGNORECASE)


class Place(NamedTuple):
    scope: str
    step: int | None
    rank: int | None


def place_of(folder: Folder, *, from_device: bool = False) -> Place:
    """From GE's tree, or from folders such as `step3` and `rank_0`. Other folders below the top name the scope."""
    path = PurePath(folder.path)
    labelled = _labelled_place(path, len(PurePath(folder.top).parts))
    match = _GE_TREE.fullmatch(path.as_posix()) or (_GE_TAIL.fullmatch(path.as_posix()) if from_device else None)
    if not match or _LABELLED.fullmatch(match[2] or "") or _GLOBAL_RANK.fullmatch(match[2] or ""):
        return labelled
    device, model, model_id, step = match.groups()
    if model_id and _has_other_ids(folder, str(path.parents[1 if step else 0])):
        model = f"{model}/{model_id}"
    rank = labelled.rank if labelled.rank is not None or not device else int(device)
    return Place(model or "", int(step) if step else None, rank)


def process_scope(folder: Folder, path: str, alike: re.Pattern[str]) -> str:
    """A process id differs from run to run, so of several such folders, each goes by its place among them."""
    above, name = os.path.split(path)
    siblings = (
        sorted(filter(alike.fullmatch, os.listdir(above)), key=natural_key) if len(folder.top) < len(path) else []
    )
    return f"process {siblings.index(name)}" if len(siblings) > 1 else ""


def _has_other_ids(folder: Folder, model_path: str) -> bool:
    key = ("model ids", model_path)
    if key not in folder.memo:
        # Only a walk that began above the ids can meet two of them.
        inside = len(model_path) >= len(folder.top)
        folder.memo[key] = inside and sum(name.isdigit() for name in os.listdir(model_path)) > 1
    return folder.memo[key]


def _labelled_place(path: PurePath, top_depth: int) -> Place:
    # Above the top, only folders that lead straight down to it can belong to the dump's tree.
    first = top_depth
    while first > 0 and _LABELLED.fullmatch(path.parts[first - 1]):
        first -= 1
    scope, step, rank = [], None, None
    for depth, part in enumerate(path.parts):
        if named := _GLOBAL_RANK.fullmatch(part):
            rank = int(named[1])
        elif depth < first:
            continue
        elif not (match := _LABELLED.fullmatch(part)):
            scope.append(part)
        elif match[1]:
            step = int(match[2])
        else:
            rank = int(match[2])
    if step is None and scope and re.fullmatch(_NUMBER, scope[-1]):
        step = int(scope.pop())
    return Place("/".join(scope), step, rank)
