"""`relocate`: point a stored result at dumps that have moved."""

import os
import re
from collections import Counter

import pandas as pd

from msacc_nb.containers.memory import is_in_memory
from msacc_nb.errors import DumpError, PathNotFoundError, explain, some
from msacc_nb.readers.common.text import PathLike
from msacc_nb.tables import texts, with_columns, words


def relocate(table: pd.DataFrame, actual: PathLike | None = None, golden: PathLike | None = None) -> pd.DataFrame:
    """A copy of a table whose rows load from the dumps' new folders.

    Parameters
    ----------
    table
        A comparison or tensor table.
    actual, golden
        Where each dump is now: the folder that was given to `compare`, or any other level of its tree
        that has all its files below it. A side that is left out keeps its paths.
    """
    moved = {}
    for column, folder in (("path", actual), ("golden_path", golden)):
        if folder is not None:
            moved[column] = _moved(texts(table[column]) if column in table else [], folder)
    if golden is not None and any(local := words(table, "local_path")):  # it lies among a replay's goldens
        pairs = zip(local, texts(table["golden_path"]), moved["golden_path"], strict=True)
        homes = {path: _beside(path, old, new) for path, old, new in pairs if path and old and new}
        moved["local_path"] = [homes.get(path) for path in local]
    return with_columns(table, moved)


def _beside(path: str, old: str, new: str) -> str:
    """Where `path` is now, if it moved together with `old`."""
    steps, other = (re.split(r"[/\\]", one) for one in (path, old))
    return os.path.normpath(os.path.join(new, *[".."] * (len(other) - len(steps) + 1), steps[-1]))


def _moved(paths: list[str], folder: PathLike) -> list[str | None]:
    home = os.path.abspath(os.path.expanduser(folder))
    if not os.path.exists(home):
        raise PathNotFoundError(explain(home, FileNotFoundError()))
    # The table may come from another operating system.
    parts = {path: re.split(r"[/\\]", path) for path in paths if path and not is_in_memory(path)}
    if not parts:
        raise DumpError(f"The table names no files to look for in {home}. Run compare() on the dumps themselves.")
    if os.path.isfile(home) and len(parts) == 1:
        return [home if path in parts else path or None for path in paths]
    # One cut for all paths, so that a lost file cannot be taken for its namesake in another step.
    shared = len(os.path.commonprefix([steps[:-1] for steps in parts.values()]))  # noqa: RUF071
    sample = list(parts.values())[:: 1 + len(parts) // 50]
    found = Counter(cut for cut in range(shared + 1) for steps in sample if os.path.isfile(_below(home, steps, cut)))
    if not found:
        names = some("/".join(steps[shared:]) for steps in sample)
        raise DumpError(f"{home} holds none of the table's files ({names}). Pass the folder that does.")
    cut = found.most_common(1)[0][0]
    return [_below(home, parts[path], cut) if path in parts else path or None for path in paths]


def _below(home: str, steps: list[str], cut: int) -> str:
    return os.path.join(home, *steps[cut:])
