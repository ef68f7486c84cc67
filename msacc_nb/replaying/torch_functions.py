"""The function calls of an msprobe dump that has no modules, as at its level L1."""

from typing import Any

import pandas as pd
import torch

from msacc_nb.readers.msprobe.names import parse_call
from msacc_nb.recorders.torch_calls import NameOfCall
from msacc_nb.tables import words

# A mode cannot tell `a + b` from `a.add(b)`, which msprobe counts apart. So the tensor's own methods are passed over.
_FAMILIES = {"Functional": torch.nn.functional, "Torch": torch}
_OF_TORCH = ("matmul", "mm", "bmm", "addmm", "baddbmm", "einsum", "softmax", "relu", "tanh", "sigmoid")


def dumped_functions(dump: pd.DataFrame) -> NameOfCall | None:
    """Names the model's calls as msprobe would."""
    calls = list(map(parse_call, set(words(dump, "op")))) if "msprobe_name" in dump else []
    if not calls or any(call.is_module for call in calls):
        return None
    kinds = {(call.family, call.op_type) for call in calls}
    names = {
        getattr(_FAMILIES[family], name, None): f"{family}.{name}"
        for family, name in kinds
        if family == "Functional" or (family == "Torch" and name in _OF_TORCH)
    }

    def name_of(function: Any, count: int) -> str:
        return f"{names[function]}.{count}.forward" if function in names else ""

    return name_of
