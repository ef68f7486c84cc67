"""Write safely: a file appears whole or not at all, and never among the user's dumps."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from msacc_nb.errors import DumpError


def refuse_inside(path: str | os.PathLike[str], dumps: Iterable[object], what: str = "output") -> None:
    """Raise DumpError if `path` is one of the dumps or lies in one. Dumps that are not paths are ignored."""
    target = Path(path).expanduser().resolve()
    for dump in dumps:
        if isinstance(dump, str | os.PathLike) and target.is_relative_to(Path(dump).expanduser().resolve()):
            raise DumpError(f"{path} is inside the dump {dump}, which is never written to. Put the {what} elsewhere.")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a hidden path beside `path`, with the same suffix, and move it into place if the block succeeds."""
    target = Path(path).expanduser()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid4().hex}{target.suffix[:16]}")
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
