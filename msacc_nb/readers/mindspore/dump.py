"""MindSpore graph-mode dumps: tensors or statistics, named and linked by the graph beside them."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from operator import attrgetter

from msacc_nb.containers.npy import read_npy_header
from msacc_nb.errors import DumpError, explain, joined
from msacc_nb.readers.common.folder import Folder
from msacc_nb.readers.common.places import place_of
from msacc_nb.readers.common.recorded import as_declared
from msacc_nb.readers.mindspore.graph import RankGraph
from msacc_nb.readers.mindspore.iteration import Iterations, read_iteration
from msacc_nb.readers.mindspore.names import SIDE_FOLDERS, DumpedFile, locate, parse_name
from msacc_nb.readers.mindspore.statistics import read_statistics
from msacc_nb.tables import Tensor, file_safe

LOOKS_FOR = (
    "MindSpore graph-mode dumps: TYPE.NAME.TASK.STREAM.TIME.IO.SLOT.FORMAT[.DTYPE].npy, statistic.csv, "
    "or TensorDump's NAME_DTYPE_NUMBER.npy"
)

_HASHED = re.compile(r"[0-9]{6,}\.npy")
_GRAPH_FILE = re.compile(r"ms_(output_trace_code|(global_)?execution_order)_graph_[0-9]+\.(ir|pb|csv)")
_RESTART_MICROSECONDS = 1_000_000
_NO_TIMES = "these file names hold no time, so the ops are in the order of their -opN numbers"
_RERUN = "{} seems to hold the files of several runs, and the oldest pair first. Remove the older files, or dump afresh"
_NAME = re.compile(
    r"(.+)_(bool|u?int(?:8|16|32|64)|bfloat16|float(?:16|32|64)|complex(?:64|128))_(0|[1-9][0-9]{0,17})\.npy", re.DOTALL
)


def read(folder: Folder) -> Iterator[Tensor]:
    if folder.path != folder.top and os.path.basename(folder.path) in SIDE_FOLDERS:
        folder.take(filter(_GRAPH_FILE.fullmatch, folder.files))
    yield from read_tensor_dumps(folder)
    if not folder.files:
        return
    (scope, step, rank), number, root = locate(folder)
    is_wanted = folder.selection.has_place(step, rank)
    if root and not is_wanted:
        folder.take(folder.files)
        return
    files = {
        name: entry
        for name, full_name in folder.named_files()
        if (root or "put." in full_name or "_shape_" in full_name)  # spares the other sources' files a parse
        and (entry := parse_name(full_name, folder.join(name), in_tree=bool(root)))
    }
    if root and not folder.given_file:
        files |= _nameless(folder)
    tables = [name for name in folder.files if _is_statistics(name, folder.given_file)]
    folder.take([*files, *tables])
    if not (is_wanted and (files or tables)):
        return
    entries = _without_conversions(list(files.values()))
    for name in tables:
        rows = read_statistics(folder.join(name))
        _name_as_in_rows(entries, rows)
        entries += _lacking_files(rows, entries)
    if (key := ("mindspore graph", root, number)) not in folder.memo:
        folder.memo[key] = Iterations(RankGraph(root, number))
    doubt = _RERUN.format(folder.path) if _has_two_runs(entries) else ""
    if doubt and _RERUN not in folder.memo:  # once is enough for a thousand iterations
        folder.memo[_RERUN] = True
        warnings.warn(f"{doubt}.", stacklevel=2)
    guess = _NO_TIMES if any(entry.shape is not None for entry in entries) else ""
    for tensor in read_iteration(entries, folder.memo[key], folder.selection):
        tensor.note = joined(doubt, guess, tensor.note)
        tensor.scope, tensor.step, tensor.rank = scope, step, rank
        yield tensor


def _nameless(folder: Folder) -> dict[str, DumpedFile]:
    """The files whose over-long names were replaced by digits, where mapping.csv does not give them back."""
    fault = f"{folder.join('mapping.csv')} is missing or cut short"
    return {
        name: DumpedFile("", name.removesuffix(".npy"), 0, "output", error=f"{fault}, so {name} has no name. Copy it.")
        for name, full_name in folder.named_files()
        if _HASHED.fullmatch(name) and (full_name == name or not full_name.endswith(".npy"))
    }


def _has_two_runs(entries: list[DumpedFile]) -> bool:
    """MindSpore does not clear the folder. The parameters end a run, so a long pause after them is a restart."""
    seen: set[str] = set()
    ordered = sorted(entries, key=attrgetter("time"))
    for entry, following in pairwise(ordered):
        if entry.op_type == "Parameter" and following.op_type != "Parameter" and following.op in seen:
            return following.time - entry.time > max(_RESTART_MICROSECONDS, entry.time - ordered[0].time)
        seen.add(entry.op)
    return False


def _is_statistics(name: str, is_given: bool) -> bool:
    name = name.lower()
    return name == "statistic.csv" or (is_given and "statistic" in name and name.endswith(".csv"))


def _without_conversions(entries: list[DumpedFile]) -> list[DumpedFile]:
    """A CANN file and the npy files that were converted from it hold the same tensors."""
    binaries = {(entry.op, entry.time) for entry in entries if entry.container == "cann"}
    return [entry for entry in entries if entry.container == "cann" or (entry.op, entry.time) not in binaries]


def _name_as_in_rows(files: list[DumpedFile], rows: list[DumpedFile]) -> None:
    """Recent releases give statistic.csv the real names, and the files flattened ones."""
    names = {file_safe(row.op): row.op for row in rows}
    for file in files:
        file.op = names.get(file.op, file.op)


def _lacking_files(rows: list[DumpedFile], files: list[DumpedFile]) -> list[DumpedFile]:
    """With `saved_data: full`, a tensor has a row and a file. The file says more."""
    spare = Counter((file.op, file.io, file.slot) for file in files)
    lacking = []
    for row in rows:
        spare[row.op, row.io, row.slot] -= 1
        if spare[row.op, row.io, row.slot] < 0 and not spare[row.op, "", 0]:
            lacking.append(row)
    return lacking


def read_tensor_dumps(folder: Folder) -> Iterator[Tensor]:
    """The count gives the order. It and the dtype stay out of the op's name, as they differ between runs."""
    files = _files(folder.files)
    if not files:
        return
    folder.take(file[0] for file in files)
    scope, step, rank = place_of(folder)
    if not folder.selection.has_place(step, rank):
        return
    for file in files:
        op, dtype, count = file.groups()
        if folder.selection.has_op(op, is_file_safe=True):
            path = folder.join(file[0])
            tensor = Tensor(op, "output", 0, None, path, 0, (int(count),), "", scope, step, rank, True)
            tensor.extra = {"bare_name": file[0].removesuffix(".npy")}
            try:
                form, tensor.offset, tensor.note = read_npy_header(path)
                tensor.form = as_declared(form, dtype) if dtype == "bfloat16" else form
            except (DumpError, OSError) as error:
                tensor.error = explain(path, error)
            yield tensor


def _files(names: list[str]) -> list[re.Match[str]]:
    """People choose such names too, so all of a folder's arrays must have one, and no op may repeat a count."""
    files = []
    for name in names:
        if name.endswith(".npy"):
            if not (file := _NAME.fullmatch(name)):
                return []
            files.append(file)
    return files if len({file.group(1, 3) for file in files}) == len(files) else []
