"""Write files as msaccucmp does: readable by their owner alone, and under a short name if theirs is too long."""

import csv
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from uuid import NAMESPACE_DNS, uuid3

import numpy as np

from msacc_nb.containers.atomic import replacing
from msacc_nb.containers.npy import write_parts
from msacc_nb.core import Shape

_MAX_NAME_BYTES = 254


@contextmanager
def private_file(path: Path, *, binary: bool = False) -> Iterator[IO[Any]]:
    with replacing(path) as draft:
        draft.touch(0o600)
        with draft.open("wb") if binary else draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
            yield file


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with private_file(path) as file:
        file.writelines(f"{line}\n" for line in lines)


def write_csv(path: Path, columns: Sequence[tuple[str, Sequence[object]]]) -> None:
    """Titles may repeat. The caller guards the cells that hold users' text."""
    with private_file(path) as file:
        writer = csv.writer(file)
        writer.writerow(title for title, _ in columns)
        writer.writerows(zip(*(cells for _, cells in columns), strict=True))


def write_npy(path: Path, shape: Shape, parts: Iterable[np.ndarray]) -> None:
    with private_file(path, binary=True) as file:
        write_parts(file, shape, parts)


def stamped(folder: Path, start: str, suffix: str) -> Path:
    """`start` and the time. A second run within one second takes the next, so as not to replace the first's file."""
    moment = time.time()
    while (path := folder / f"{start}{time.strftime('%Y%m%d%H%M%S', time.localtime(moment))}{suffix}").exists():
        moment += 1
    return path


def fitting(folder: Path, name: str, index_name: str = "mapping.csv") -> Path:
    """The path for `name`, or for a hash of it that the folder's index then explains."""
    if len(name.encode(errors="replace")) <= _MAX_NAME_BYTES:
        return folder / name
    short = uuid3(NAMESPACE_DNS, name).hex + Path(name).suffix
    index = folder / index_name
    lines = index.read_text("utf-8").splitlines() if index.exists() else []
    write_lines(index, dict.fromkeys([*lines, f"{short},{name}"]))
    return folder / short
