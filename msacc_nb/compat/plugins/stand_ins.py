"""Stand-ins for the few modules of msaccucmp that plug-ins import, since most began as copies of its own."""

import math
import sys
from enum import Enum
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any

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
