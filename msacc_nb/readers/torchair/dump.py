"""What TorchAir dumps when it runs an FX graph op by op. Its compiled graphs leave GE dumps."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from msacc_nb.containers.npy import NotNumbersError, read_npy_header
from msacc_nb.errors import DumpError, explain
from msacc_nb.readers.common.folder import Folder
from msacc_nb.readers.common.places import Place, place_of
from msacc_nb.readers.msprobe.names import Call, Leaf, caveat_of, slot_of
from msacc_nb.tables import Tensor, passed_over

LOOKS_FOR = "TorchAir FX dumps: NODE-TARGET.OUTPUT.0.TIME.npy"

_NAME = re.compile(r"([^-]+)-(.+)\.(INPUT|OUTPUT)\.([0-9]{1,4}(?:\.[0-9]{1,4})?)\.([0-9]{1,20})\.npy", re.DOTALL)
_UNNAMED_GRAPH = re.compile(r"gm_[0-9]+_dump")


def read(folder: Folder) -> Iterator[Tensor]:
    files = [match for name in folder.files if "PUT." in name and (match := _NAME.fullmatch(name))]
    if not files:
        return
    folder.take(match[0] for match in files)
    scope, step, rank = _place(folder)
    for match in files if folder.selection.has_place(step, rank) else ():
        name, (node, target, io, key, time) = match[0], match.groups()
        if not folder.selection.has_op(node):
            continue
        op_type = target.split(".")[1] if "." in target else target  # aten.add.Tensor
        path = folder.join(name)
        tensor = Tensor(node, io.lower(), slot_of(key), None, path, 0, (int(time),), op_type, scope, step, rank)
        if io == "OUTPUT" and (caveat := caveat_of(Call(node, "Aten", op_type, "forward"), Leaf(node, "output", key))):
            tensor.extra = {"caveat": caveat}
        try:
            tensor.form, tensor.offset, tensor.note = read_npy_header(path)
        except NotNumbersError:  # every argument is saved
            tensor = passed_over(name, "a value that is no number, such as None or a dtype", scope, step, rank)
        except (DumpError, OSError) as error:
            tensor.error = explain(path, error)
        yield tensor


def _place(folder: Folder) -> Place:
    """A graph with no name is known by the time of its making, which differs from run to run."""
    home, name = os.path.split(folder.path)
    if _UNNAMED_GRAPH.fullmatch(name):  # 7.1.0 puts the step first
        scope, step, rank = place_of(replace(folder, path=home, top=min(folder.top, os.path.dirname(home), key=len)))
        return Place("/".join(filter(None, (scope, _numbered(home, name)))), step, rank)
    above, graph = os.path.split(home)
    scope, step, rank = place_of(replace(folder, top=min(folder.top, above, key=len)) if name.isdigit() else folder)
    if _UNNAMED_GRAPH.fullmatch(graph):
        scope = scope.replace(graph, _numbered(above, graph))
    return Place(scope, step, rank)


def _numbered(home: str, graph: str) -> str:
    return f"graph {sorted(filter(_UNNAMED_GRAPH.fullmatch, os.listdir(home))).index(graph)}"
