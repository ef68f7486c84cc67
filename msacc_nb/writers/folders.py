"""Where the command may write."""

import os
from collections.abc import Iterable
from pathlib import Path

from msacc_nb.containers.atomic import refuse_inside
from msacc_nb.errors import DumpError, PathError


def output_folder(text: str, dumps: Iterable[str | None], flag: str = "-out") -> Path:
    """Checked before any work is done, and made only when a file is written."""
    folder = Path(text or os.curdir).expanduser()
    refuse_inside(folder.absolute(), dumps, f"output ({flag})")
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        kind = DumpError if folder.is_file() else PathError
        raise kind(f"{nearest} is not a folder that you can write to. Pass another with {flag}.")
    return folder
