"""What an op's type says about how it treats error: the catalogue's classes, and hints from its spelling."""

import re
from functools import lru_cache

import numpy as np

from msacc_nb.diagnosis.signals import Signals
from msacc_nb.tables import Edges
from msacc_nb.tables.op_catalog import classes_of, weight_label

SOURCE_TYPES = ("Data", "RefData", "Const", "Constant", "Parameter", "Variable", "Placeholder", "Input", "GetNext")

_MATRIX = r"conv|matmul|gemm|linear|dense|^b?mm$|addmm|einsum"
_HINTS = {
    # The output's relative error is the input's absolute error.
    "exponential": r"softmax|exp(?!and|ert)|sigmoid|tanh|attention|attn|entropy|sin(?!gle)|cos|lstm|gru|softplus",
    # A tiny change flips a few elements, which are then wholly wrong.
    "stepped": r"grad|backward|backprop|sign|round|floor|ceil|where|select|quant|threshold|mod$",
    # Elements near zero decide the result.
    "singular": r"div|recip|rsqrt|log(?!it|ical)|pow|inv|^tan$",
    "summing": r"sum|grad|backward|backprop",
    "tie_breaking": r"arg_?m(ax|in)|top_?k|sort|nms|greater|less|equal|^(gt|lt|ge|le|eq|ne|max|min)$",
    "accumulating": _MATRIX,
    "matrix": _MATRIX,
    # A wrong factor in the input counts twice.
    "multiplying": r"mul|square|pow|var|attention|einsum|bmm|elu|swish|silu|exp|softmax",
    "weight": r"weight|bias|parameter|^const|^variable",
}
_PATTERNS = {name: re.compile(pattern, re.IGNORECASE) for name, pattern in _HINTS.items()}
_INPUT_NAME = re.compile(r"^x[0-9]*$|input|image|img|data|pixel|token|ids$", re.IGNORECASE)


@lru_cache(maxsize=4096)
def _traits(spelling: str) -> frozenset[str]:
    return classes_of(spelling) | {name for name, pattern in _PATTERNS.items() if pattern.search(spelling)}


def traits_of(signals: Signals, row: int) -> frozenset[str]:
    """With no type, the end of the op's name stands in for it."""
    op = signals.text("op")[row]
    traits = _traits(signals.text("op_type")[row] or op.rpartition("/")[2])
    return traits | _traits("backward") if is_gradient(signals, row) else traits


def is_product(signals: Signals, row: int) -> bool:
    """Whether the op's type says that it is a matrix product or a convolution."""
    return bool(signals.text("op_type")[row]) and "matrix" in traits_of(signals, row)


def weighted_axis(signals: Signals, row: int, inputs: list[int]) -> int | None:
    """The channel axis of a product that is linear in its one wrong input. Attention's scores are not."""
    if not (is_product(signals, row) and len(inputs) == 1 and "shape" in signals.table):
        return None
    cells = (signals.table["shape"].iloc[index] for index in (row, inputs[0]))
    shape, before = (tuple(cell) if np.iterable(cell) else () for cell in cells)
    if len(shape) < 2 or is_gradient(signals, row):
        return None
    if "conv" in signals.text("op_type")[row].lower():
        has_plane_first = len(shape) == 4 and shape[1] == shape[2] != shape[3]  # a tiled layout may stand for NHWC
        return -1 if has_plane_first or signals.text("layout")[row] == "NHWC" else 1
    return -1 if shape[:-1] == before[:-1] and shape[-1] != shape[-2] else None


def is_gradient(signals: Signals, row: int) -> bool:
    op = signals.text("op")[row]
    return ".backward" in op or ".parameters_grad" in op


def weight_name(signals: Signals, row: int) -> str:
    """What the row is called if it is a weight, or ""."""
    op_type, label = signals.text("op_type")[row], signals.text("label")[row]
    if signals.is_output[row]:
        return "weight" if op_type in SOURCE_TYPES and "weight" in _traits(op_type) and label != "input" else ""
    return label if "weight" in _traits(label) else weight_label(op_type, int(signals["slot"][row]))


def is_model_input(signals: Signals, row: int) -> bool:
    """Data that was fed, not computed. With no type, a first op counts if it is named as inputs are."""
    if weight_name(signals, row):
        return False
    op_type, is_first = signals.text("op_type")[row], signals["order"][row] == 0
    if not signals.is_output[row]:
        return bool(is_first)
    if op_type:
        return op_type in SOURCE_TYPES
    return bool(_INPUT_NAME.search(signals.text("op")[row]) and (is_first or signals.text("edges")[row] == Edges.GRAPH))
