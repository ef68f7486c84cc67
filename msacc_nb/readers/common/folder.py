"""One folder of a dump, as the sources see it, and the walk over a whole tree."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import translate
from functools import cached_property
from io import FileIO
from typing import Any

from msacc_nb.errors import DumpError, PathNotFoundError, explain
from msacc_nb.readers.common.text import read_rows
from msacc_nb.tables import file_safe, natural_key

_HEAD_BYTES = 512
_UNNAMED = re.compile(r"\.[^_].*\.(npy|npz|pt|safetensors)")  # as a hook names the root module's output
_HASHED = re.compile(r"([0-9]+|[0-9a-f]{32})(\.\w+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Selection:
    """The part of a dump that the user asked for. A source asks before it opens a file."""

    steps: Collection[int] | None = None
    ranks: Collection[int] | None = None
    ops: Collection[str] | None = None
    """Shell patterns, such as `*attn*`."""
    file_safe_ops: Collection[str] = frozenset()
    """Ops that are wanted besides those in `ops`, as spelt in file names: the goldens of the chosen ones."""
    keep_slices: bool = False
    """List FFTS+ slices one by one, under their whole names."""

    def has_place(self, step: int | None = None, rank: int | None = None) -> bool:
        """A dump with no step or rank stands for each."""
        has_step = self.steps is None or step is None or step in self.steps
        return has_step and (self.ranks is None or rank is None or rank in self.ranks)

    def has_op(self, name: str, *, is_file_safe: bool = False) -> bool:
        if self.ops is None or file_safe(name) in self.file_safe_ops:
            return True
        names, patterns = self._spellings[is_file_safe]
        name = file_safe(name) if is_file_safe else name
        return name in names or any(pattern.match(name) for pattern in patterns)

    @cached_property
    def _spellings(self) -> list[tuple[set[str], list[re.Pattern[str]]]]:
        """`ops` as they are and as file names spell them. Plain names go in a set, since there may be thousands."""
        spellings = [set(map(spell, self.ops or ())) for spell in (str, file_safe)]
        return [(ops, [re.compile(translate(op)) for op in ops if set(op) & set("*?[")]) for ops in spellings]


@dataclass
class Folder:
    """A source takes the files that are its own out of `files`, and may drop `subfolders` that need no visit."""

    path: str
    """Absolute."""
    files: list[str]
    subfolders: list[str]
    selection: Selection = Selection()
    top: str = ""
    """The folder at which the walk began."""
    given_file: bool = False
    """The user named this one file, so a source may accept it under a name that it would pass over."""
    memo: dict[Any, Any] = field(default_factory=dict)
    """Shared by all folders of one walk, for whatever a source should work out only once."""
    faults: dict[str, str] = field(default_factory=dict)
    """Why a file that describes the others, by its name, could not be read."""

    def join(self, name: str) -> str:
        return f"{self.path.rstrip(os.sep)}{os.sep}{name}"

    def take(self, names: Iterable[str]) -> None:
        taken = set(names)
        self.files = [name for name in self.files if name not in taken]

    def head(self, name: str) -> bytes:
        """A file's first bytes; none if it cannot be read."""
        if name not in self._heads:
            try:
                with FileIO(self.join(name)) as file:
                    self._heads[name] = file.read(_HEAD_BYTES)
            except OSError:
                return b""
        return self._heads[name]

    @cached_property
    def _heads(self) -> dict[str, bytes]:
        return {}

    @cached_property
    def full_names(self) -> dict[str, str]:
        """Hashed file name -> the over-long name that it stands for, from the folder's mapping.csv."""
        if not any(_HASHED.fullmatch(name) for name in self.files if len(name) < 48):
            return {}
        names: dict[str, str] = {}
        for index in (name for name in os.listdir(self.path) if name.lower() == "mapping.csv"):
            try:
                names |= _read_names(self.join(index))
            except (DumpError, OSError) as error:
                self.faults[index] = explain(self.join(index), error)
        return names

    def named_files(self) -> list[tuple[str, str]]:
        """(name on disk, full name) of each file that no source has taken."""
        full_names = self.full_names
        return [(name, full_names.get(name, name)) for name in self.files]


def _read_names(path: str) -> dict[str, str]:
    rows = read_rows(path, _is_mapping_row, "a file's short name and its full name") if os.path.getsize(path) else []
    # The writer does not quote, so a comma in the full name splits it.
    return {row[0]: ",".join(filter(None, row[1:])) for row in rows if _is_mapping_row(row)}


def _is_mapping_row(row: Any) -> bool:
    return len(row) > 1 and bool(_HASHED.fullmatch(row[0]) and row[1])


def walk(path: str, selection: Selection) -> Iterator[Folder | DumpError]:
    """Each folder from the top down, or the error that hides it. Hidden entries and loops are passed over."""
    if not os.path.exists(path):
        raise PathNotFoundError(explain(path, FileNotFoundError()))
    memo: dict[Any, Any] = {}
    if os.path.isfile(path):
        yield Folder(os.path.dirname(path), [os.path.basename(path)], [], selection, os.path.dirname(path), True, memo)
        return
    real_top = os.path.realpath(path)
    visited = set()
    # Links go last, so that a folder which is also linked to (`latest`) is read under its own name.
    pending = [path]
    links: list[str] = []
    while pending or links:
        current = pending.pop() if pending else links.pop(0)
        real = os.path.realpath(current)
        if real in visited or real_top.startswith(real.rstrip(os.sep) + os.sep):
            continue
        visited.add(real)
        try:
            folder = Folder(current, *_listing(current), selection, path, False, memo)
        except OSError as error:
            yield DumpError(explain(current, error))
            continue
        yield folder
        for name in sorted(folder.subfolders, key=natural_key, reverse=True):
            (links if os.path.islink(folder.join(name)) else pending).append(folder.join(name))


def _listing(path: str) -> tuple[list[str], list[str]]:
    files, subfolders = [], []
    with os.scandir(path) as entries:
        for entry in entries:
            if (entry.name.startswith(".") and not _UNNAMED.fullmatch(entry.name)) or entry.name == "__MACOSX":
                continue
            if entry.is_symlink():
                if os.path.isdir(entry):
                    subfolders.append(entry.name)
                elif os.path.isfile(entry) or not os.path.exists(entry):  # a broken link costs a row
                    files.append(entry.name)
            elif entry.is_dir():
                subfolders.append(entry.name)
            elif entry.is_file():
                files.append(entry.name)
    return sorted(files), subfolders
