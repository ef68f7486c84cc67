"""Load the user's plug-ins, with stand-ins for the few modules of msaccucmp that they import."""

import math
import re
import sys
from collections.abc import Callable
from enum import Enum
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from msacc_nb.errors import DumpError, PathNotFoundError
from msacc_nb.readers.msaccucmp.words import NOT_COMPUTED
from msacc_nb.writers.console import complain

ShapeType = Enum("ShapeType", ["Scalar", "Vector", "Matrix", "Tensor"], start=0)


class AlgorithmParameter(SimpleNamespace):
    """The `args` of a metric plug-in."""

    def get_dict(self) -> dict[str, Any]:
        return vars(self)

    get = get_dict


class CompareError(Exception):
    """What a plug-in raises to give up."""


_CONSTANTS = SimpleNamespace(NAN=NOT_COMPUTED, FLOAT_EPSILON=2.0**-52, MINIMUM_VALUE=0.001, C0_AXIS=16, N0_AXIS=16)
_MODULES: dict[str, dict[str, Any]] = {
    "algorithm_manager.algorithm_parameter": {"AlgorithmParameter": AlgorithmParameter},
    "cmp_utils.constant.compare_error": {"CompareError": CompareError},
    "cmp_utils.constant.const_manager": {"ConstManager": _CONSTANTS},
    "cmp_utils.log": {f"print_{level}_log": lambda text: complain(str(text)) for level in ("info", "warn", "error")},
    "cmp_utils.utils_type": {"ShapeType": ShapeType},
    "cmp_utils.utils": {
        "format_value": "{:.6f}".format,
        "least_common_multiple": math.lcm,
        "ceiling_divide": lambda number, divisor: -(-number // divisor),
        "ShapeType": ShapeType,
    },
}


@cache
def offer_msaccucmp_modules() -> None:
    for name, members in _MODULES.items():
        vars(_module(name)).update(members)


def _module(name: str) -> ModuleType:
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__path__ = []
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(_module(parent), child, module)
    return sys.modules[name]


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
