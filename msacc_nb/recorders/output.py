"""The folder that a recorder fills: one tensor at a time, and visible only once it is whole."""

import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from msacc_nb.errors import DumpError
from msacc_nb.readers.common.graph import Op
from msacc_nb.readers.common.text import PathLike
from msacc_nb.readers.dump import read_dump
from msacc_nb.readers.own.recording import INDEX, VERSION, IndexEntry, read_index
from msacc_nb.tables import file_safe
from msacc_nb.writers.ge_graph import graph_json

GRAPH = "graph.json"

_DRAFT = ".msacc_recording"  # hidden, so readers pass it over
_NAME_BYTES = 200


class FolderInUseError(DumpError, FileExistsError):
    """The folder already holds something that a recording must not mix with."""


@dataclass(frozen=True)
class Recording(os.PathLike[str]):
    """A recorded run. Pass it wherever a dump's path goes."""

    path: Path

    @property
    def graph(self) -> Path:
        """The model's graph, for `read_graph`."""
        return self.path / GRAPH

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__

    def __truediv__(self, name: str) -> Path:
        return self.path / name


class Draft:
    """A recorder saves each tensor as it comes, and lists the graph's ops in `ops`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.recording = Recording(folder.parent)
        self.entries: list[IndexEntry] = []
        self.ops: list[Op] = []
        self._start = time.time_ns() // 1000

    def save(self, array: np.ndarray | None, op: str, io: str, slot: int, name: str = "", /, **fields: Any) -> str:
        """Return its file, which is `name` if one holds it already. `fields` are the rest of its index entry."""
        if array is not None and not name:
            # Outputs are named as Huawei's tools name goldens, so those tools can use them too.
            stem = re.sub(r'[\0-\x1f<>:"|?*]', "_", file_safe(op)).encode()[:_NAME_BYTES].decode(errors="ignore")
            name = f"{stem}{'.input' * (io == 'input')}.{slot}.{self._start + len(self.entries)}.npy"
            np.save(self.folder / name, np.asarray(array, order="C"))
        entry = {"file": name, "op": op, "op_type": "", "io": io, "slot": slot, "run": 0, "dtype": ""}
        self.entries.append(entry | {key: value for key, value in fields.items() if value not in ("", None)})
        return name


def attribute_text(attributes: Mapping[str, Any]) -> str:
    return orjson.dumps(attributes, option=orjson.OPT_SORT_KEYS).decode() if attributes else ""


def simple_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The settings among them: public names with a number, a text, or a short list of one kind of those.

    >>> simple_attributes({"eps": 0.1, "stride": (2, 2), "_cache": 1, "table": object(), "limit": float("inf")})
    {'eps': 0.1, 'stride': (2, 2), 'limit': 'inf'}
    """
    simple = {}
    for name, value in attributes.items():
        items = value if isinstance(value, list | tuple) else [value]
        kinds = set(map(type, items))
        if name[:1] != "_" and len(kinds) <= 1 and kinds <= {bool, int, float, str} and len(str(value)) <= 200:
            fits_json = kinds <= {str} or all(abs(item) < (np.inf if float in kinds else 1 << 63) for item in items)
            simple[name] = (tuple(value) if isinstance(value, tuple) else value) if fits_json else str(value)
    return simple


@contextmanager
def drafting(out: PathLike, model: str, overwrite: bool) -> Iterator[Draft]:
    """If the block fails, the folder keeps what it had."""
    folder = Path(out).expanduser().absolute()
    earlier = _earlier_files(folder, overwrite)
    draft = Draft(folder / _DRAFT)
    if overwrite:
        shutil.rmtree(draft.folder, ignore_errors=True)
    try:
        draft.folder.mkdir(parents=True)
    except FileExistsError:
        raise FolderInUseError(
            f"{folder} is being recorded into, or its recording was killed. Pass overwrite=True, or another folder."
        ) from None
    try:
        yield draft
        (draft.folder / GRAPH).write_bytes(graph_json(model, draft.ops))
        (draft.folder / INDEX).write_bytes(orjson.dumps({"version": VERSION, "tensors": draft.entries}))
        for name in earlier:
            (folder / name).unlink(missing_ok=True)
        # The index goes first: if this is interrupted, it names the files that are missing.
        for name in (INDEX, GRAPH, *{entry["file"] for entry in draft.entries} - {""}):
            (draft.folder / name).replace(folder / name)
    finally:
        shutil.rmtree(draft.folder, ignore_errors=True)


def _earlier_files(folder: Path, overwrite: bool) -> set[str]:
    """The files of the recording that is to be replaced. Raise if anything else would be read with the new one."""
    if not folder.exists():
        return set()
    if not folder.is_dir():
        raise FolderInUseError(f"{folder} is a file. Pass a new or empty folder to record into.")
    earlier: set[str] = set()
    if (folder / INDEX).exists():
        if not overwrite:
            raise FolderInUseError(f"{folder} holds an earlier recording. Pass another folder, or overwrite=True.")
        try:
            earlier = {GRAPH, *(entry["file"] for entry in read_index(folder / INDEX))} - {""}
        except DumpError as error:
            raise FolderInUseError(
                f"{folder / INDEX} cannot be read, so the earlier recording's files are unknown. Pass a new folder."
            ) from error
    for path in folder.iterdir():
        is_foreign = path.name not in earlier and path.name != INDEX and not path.name.startswith(".")
        if is_foreign and (path.name == GRAPH or path.is_dir() or _is_dump(path)):
            raise FolderInUseError(f"{folder} holds {path.name}, which is not part of a recording. Pass a new folder.")
    return earlier


def _is_dump(path: Path) -> bool:
    try:
        return len(read_dump(path)) > 0
    except DumpError:
        return False
