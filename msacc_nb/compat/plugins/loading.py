"""Load the user's alg_*.py and convert_*.py files, as msaccucmp does."""

import re
import sys
from collections.abc import Callable
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from msacc_nb.compat.plugins.stand_ins import offer_msaccucmp_modules
from msacc_nb.errors import DumpError, PathNotFoundError


def find_plugins(home: str | None, subfolder: str, start: str) -> dict[str, Path]:
    """The files of one kind, by the part of their name that follows `start`. Source wins over bytecode."""
    if not home:
        return {}
    folder = Path(home).expanduser()
    if not folder.is_dir():
        raise PathNotFoundError(f"-c {home} is not a folder. Pass the one that holds algorithm/ or format_convert/.")
    if not any((folder / name).is_dir() for name in ("algorithm", "format_convert")):
        raise DumpError(f"-c {home} has no folder algorithm/ or format_convert/. Put the plug-ins in those.")
    paths = [*sorted((folder / subfolder).glob("*.pyc")), *sorted((folder / subfolder).glob("*.py"))]
    return {match[1]: path for path in paths if (match := re.fullmatch(rf"{start}(\w+)", path.stem, re.ASCII))}


def load_function(path: Path, name: str) -> Callable[..., Any]:
    offer_msaccucmp_modules()
    if (home := str(path.absolute().parents[1])) not in sys.path:
        sys.path.append(home)  # for the plug-in's own helper modules
    spec = spec_from_file_location(f"{path.parent.name}.{path.stem}", path)
    assert spec and spec.loader  # the suffix is one that Python loads
    module = sys.modules[spec.name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise DumpError(f"The plug-in {path} cannot be loaded ({type(error).__name__}: {error}). Correct it.") from None
    function = getattr(module, name, None)
    if not callable(function):
        raise DumpError(f"The plug-in {path} has no function {name}(). Add it.")
    return function
