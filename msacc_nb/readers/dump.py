"""`read_dump`: any dump as a tensor table."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain
from numbers import Integral
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.containers.npy import rewritten
from msacc_nb.errors import DumpError, some
from msacc_nb.readers.common.folder import Selection, walk
from msacc_nb.readers.common.gc_pause import collection_paused
from msacc_nb.readers.common.order import order_saved
from msacc_nb.readers.common.strays import find_strays
from msacc_nb.readers.plain.arrays import read_arrays
from msacc_nb.readers.vendors import KERNEL_CASES, LAST_RESORTS, SOURCES, modules
from msacc_nb.tables import Tensor, as_tensor_table, stored_of, tensor_table, texts

_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".xz", ".7z", ".rar")
_NOT_UTF8 = "{} has a name that is not UTF-8, as in a zip from Windows. Rename it, for example with convmv."

type Dump = str | os.PathLike[str] | pd.DataFrame | Mapping[Any, Any] | np.ndarray
Numbers = int | Iterable[int] | None
Patterns = str | Iterable[str] | None


def read_dump(
    path: Dump, *, step: Numbers = None, rank: Numbers = None, op: Patterns = None, keep_slices: bool = False
) -> pd.DataFrame:
    """List a dump's tensors, from headers only.

    Parameters
    ----------
    path
        A file, a folder at any level of a tool's tree, a tensor table, or a dict of arrays.
    step, rank, op
        Read only these. `op` is a name or a shell pattern such as ``"*attn*"``, or several.
        Files outside the selection are not opened.
    keep_slices
        List the slices of an FFTS+ op one by one, where by default they are joined.

    Returns
    -------
    A row per tensor, in execution order. A file that cannot be read has a row that says why in `error`.

    >>> read_dump({"conv": np.zeros((1, 3), "float16")})[["tensor", "dtype", "shape"]].values.tolist()
    [['conv:output:0', 'float16', (1, 3)]]
    """
    return read_selection(path, replace(selection_of(step, rank, op), keep_slices=keep_slices))


def selection_of(step: Numbers, rank: Numbers, op: Patterns) -> Selection:
    def numbers(value: Any) -> frozenset[int] | None:
        return None if value is None else frozenset(map(int, [value] if isinstance(value, Integral | str) else value))

    return Selection(numbers(step), numbers(rank), None if op is None else (op,) if isinstance(op, str) else tuple(op))


@collection_paused()
def read_selection(dump: Dump, selection: Selection) -> pd.DataFrame:
    if isinstance(dump, pd.DataFrame):
        table = as_tensor_table(dump)
        if selection != Selection():
            cells = (table[name].to_numpy(object, na_value=None) for name in ("step", "rank", "op", "file_safe"))
            table = table[np.fromiter((_is_selected(selection, *row) for row in zip(*cells, strict=True)), bool)]
        stale = [
            error or rewritten(source) for error, source in zip(texts(table["error"]), stored_of(table), strict=True)
        ]
        return table.assign(error=stale)
    if isinstance(dump, np.ndarray):
        dump = {"array": dump}
    if isinstance(dump, Mapping):
        tensors = read_arrays(dump, lambda path: _read_tree(path, Selection()))
    elif isinstance(dump, str | os.PathLike):
        tensors = _read_tree(dump, selection)
    else:
        raise TypeError(f"A dump is a path, a tensor table or a dict of arrays, not {type(dump).__name__}.")
    if selection != Selection():
        tensors = [t for t in tensors if _is_selected(selection, t.step, t.rank, t.op, t.file_safe)]
    return tensor_table(tensors)


def _is_selected(selection: Selection, step: int | None, rank: int | None, op: str, file_safe: bool) -> bool:
    return selection.has_place(step, rank) and selection.has_op(op, is_file_safe=file_safe)


def _read_tree(given: str | os.PathLike[str], selection: Selection) -> list[Tensor]:
    path = os.path.abspath(os.path.expanduser(given))
    if _printable(path) != path:
        raise DumpError(_NOT_UTF8.format(_printable(path)))
    looked_for = ""
    for names in (SOURCES, *((name,) for name in LAST_RESORTS)):
        sources = modules(names)
        tensors, strays, untaken = _offer(path, selection, sources)
        if tensors:
            tensors += strays if names != (KERNEL_CASES,) else ()  # its other files are the kernel's inputs
            return [tensor if (tensor.path or "").isascii() else _storable(tensor) for tensor in tensors]
        looked_for += "".join(f"\n- {source.LOOKS_FOR}" for source in sources)
    if replace(selection, keep_slices=False) != Selection():
        parts = {"step": selection.steps, "rank": selection.ranks, "op": selection.ops}
        chosen = "; ".join(f"{word} {some(values)}" for word, values in parts.items() if values)
        raise DumpError(
            f"{path} holds no tensor of the chosen step, rank or op ({chosen}). An op goes by its name in this dump, "
            "which fusion may have changed. See read_dump(path) for those it has."
        )
    found = f"It holds {some(untaken)}." if untaken else "It holds no files."
    if any(name.lower().endswith(_ARCHIVES) for name in untaken):
        found += " Unpack an archive first."
    raise DumpError(f"{path} is not a dump. {found} Pass a file or folder with one of these:{looked_for}")


def _printable(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _storable(tensor: Tensor) -> Tensor:
    """A table holds only Unicode, so a file whose path is in another encoding costs a row."""
    path = _printable(tensor.path or "")
    if path == tensor.path:
        return tensor
    names = {name: _printable(getattr(tensor, name)) for name in ("op", "op_type", "scope")}
    return replace(tensor, path=None, form=None, error=_NOT_UTF8.format(path), note="", extra=None, **names)  # type: ignore[arg-type]


def _offer(
    path: str, selection: Selection, sources: list[ModuleType]
) -> tuple[list[Tensor], Iterable[Tensor], list[str]]:
    """The tensors that the sources find, the files like tensors that none took, and a few names that none took."""
    tensors: list[Tensor] = []
    strays: list[Iterable[Tensor]] = []  # lazy: they matter only if this round finds a dump
    untaken: list[str] = []
    for number, folder in enumerate(walk(path, selection)):
        if isinstance(folder, DumpError):
            if number == 0:
                raise folder
            tensors.append(Tensor(f"unreadable folder {number}", "output", 0, None, error=_printable(str(folder))))
            continue
        found = [tensor for source in sources for tensor in source.read(folder)]
        if found:
            order_saved(found)
        tensors += found
        for name, fault in folder.faults.items():
            label = os.path.relpath(folder.join(name), folder.top)
            tensors.append(Tensor(_printable(label), "output", 0, None, error=_printable(fault)))
        if folder.files:
            strays.append(find_strays(folder, {tensor.op for tensor in found}))
        untaken += folder.files[: 5 - len(untaken)]
    return tensors, chain.from_iterable(strays), untaken
