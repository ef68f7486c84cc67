"""Take absolute paths out of a table and its messages, and leave op names such as /conv1/Conv alone."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.analysis.views.kinds import stem_of
from msacc_nb.tables import split_tensor_name
from msacc_nb.tables.schema import OP_NAME, columns_for
from msacc_nb.widgets.columns import cell_text, cell_texts

_NAMES = columns_for(OP_NAME)
_STORAGE = ("storage", "offset")

_ROOT = r"(?<![\w.…*/\\)\]}>#%])(?:file://)?(?:~?/|[A-Za-z]:[/\\]+|\\\\+)"
_WORD = r"""[^\s/\\'"`,;:<>|]+"""
# A folder's name may hold spaces, but it does not run on from a word that ends like a file's name or a sentence.
_FOLDER = rf"(?:(?!{_WORD}\.\w*\s){_WORD} +){{0,5}}{_WORD}[/\\]+"
_PATH = re.compile(rf"{_ROOT}(?:{_FOLDER})+")
_REST = re.compile(r"""[^\s'"`,;]*""")


def _is_path_column(column: str) -> bool:
    return stem_of(column) == "path" or stem_of(column).endswith("_path")


def _folders_of(table: pd.DataFrame) -> set[str]:
    """The folders that hold the table's files."""
    paths = (path for name in table if _is_path_column(name) for path in table[name].dropna().tolist())
    return {path[: max(path.rfind("/"), path.rfind("\\"), 0)] for path in paths if isinstance(path, str)} - {""}


class Scrubber:
    """Cuts each path down to its last part.

    >>> scrubber = Scrubber(pd.DataFrame({"tensor": ["/layer1/Conv:output:0"]}))
    >>> scrubber.text("/home/li ming/run/a.npy is cut short, so /layer1/Conv has no golden")
    '…/a.npy is cut short, so /layer1/Conv has no golden'
    """

    def __init__(self, table: pd.DataFrame) -> None:
        self._table = table
        self._names: set[str] | None = None
        # The table's own folders are known exactly, whatever characters they hold.
        folders = sorted(_with_parents(_folders_of(table)), key=len, reverse=True)
        odd = [folder for folder in folders if re.match(_ROOT, folder) and not _PATH.fullmatch(folder + "/")]
        self._odd = re.compile(f"(?:{'|'.join(map(re.escape, odd))})[/\\\\]?") if odd else None

    def table(self) -> pd.DataFrame:
        """Without the columns that say where files are, and with other text scrubbed."""
        table = self._table
        dropped = [name for name in table if _is_path_column(name) or stem_of(name).removeprefix("golden_") in _STORAGE]
        cleaned = {}
        for name in table.columns.difference(dropped):
            if table[name].dtype.kind not in "iufb" and stem_of(name) not in _NAMES and "shape" not in name:
                cells = cell_texts(table[name])
                changes = {cell: new for cell in set(cells) if (new := self.text(cell)) != cell}
                if changes:
                    cleaned[name] = [changes.get(cell, cell) for cell in cells]
        return table.drop(columns=dropped).assign(**cleaned)

    def text(self, text: str) -> str:
        if "/" not in text and "\\" not in text:
            return text
        return _PATH.sub(self._shortened, self._odd.sub("…/", text) if self._odd else text)

    def _shortened(self, match: re.Match[str]) -> str:
        word = _REST.match(match.string, match.start())
        name = split_tensor_name(word[0].rstrip(".:)"))[0] if word else ""
        if name not in self._op_names():
            return "…/"
        return name + self.text(match[0][len(name) :]) if len(match[0]) > len(name) else match[0]

    def _op_names(self) -> set[str]:
        if self._names is None:
            columns = [self._table[name].tolist() for name in self._table if stem_of(name) in _NAMES]
            names = {name for cells in columns for cell in cells for name in _listed(cell) if name[:1] == "/"}
            self._names = {split_tensor_name(name)[0] for name in names}
        return self._names


def _listed(cell: Any) -> Iterable[str]:
    return map(str, cell) if isinstance(cell, list | tuple | np.ndarray) else [cell_text(cell)]


def _with_parents(folders: Iterable[str]) -> set[str]:
    return {folder[: cut.start()] for folder in folders for cut in re.finditer(r"(?<=[^/\\:])(?:[/\\]|$)", folder)}
