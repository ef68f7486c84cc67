"""What a quantised ONNX model's values stand for in the float model that it was made from."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# ONNX Runtime's quantiser names each value that it adds after the float value, and renames most nodes.
_ADDED = re.compile(r"_(QuantizeLinear_(Input|Output)|DequantizeLinear_Output)(_[0-9]+)?$")
_QUANTISED = "_quantized"
_OUTPUT_SCALE_SLOT = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6, "QGemm": 7, "QLinearConcat": 0}
_KEEPS_SCALE = re.compile(
    "MaxPool|Reshape|Transpose|Flatten|Squeeze|Unsqueeze|Gather|Slice|Split|Pad|Resize|Expand|Identity|Relu|Clip"
)

Lookup = Callable[[str], np.ndarray | None]


class FloatEquivalents:
    """`nodes` are in execution order."""

    def __init__(self, nodes: Sequence[Any]) -> None:
        self._factors: dict[str, tuple[str, ...]] = {}  # an integer value's scale and zero point, by name
        for node in nodes:
            if node.op_type == "DynamicQuantizeLinear":
                self._factors[node.output[0]] = tuple(node.output[1:3])
            elif node.op_type == "DequantizeLinear":
                self._factors.setdefault(node.input[0], tuple(node.input[1:3]))
            elif node.op_type in _OUTPUT_SCALE_SLOT or node.op_type.startswith("QLinear"):
                slot = _OUTPUT_SCALE_SLOT.get(node.op_type, -2)
                if factors := tuple(node.input[slot:][:2]):
                    self._factors[node.output[0]] = factors
            elif _KEEPS_SCALE.fullmatch(node.op_type) and node.input[0] in self._factors:
                parts = node.output if node.op_type == "Split" else node.output[:1]
                self._factors |= dict.fromkeys(parts, self._factors[node.input[0]])
        for node in reversed(nodes):
            if _KEEPS_SCALE.fullmatch(node.op_type) and node.output[0] in self._factors:
                self._factors.setdefault(node.input[0], self._factors[node.output[0]])

    def factors(self, value: str, lookup: Lookup) -> dict[str, float]:
        """The columns with which x = (q - offset) * scale. Empty unless one scale serves the whole value."""
        arrays = [lookup(name) for name in self._factors.get(value, ()) if name]
        numbers = [float(array.item()) for array in arrays if array is not None and array.size == 1]
        if not numbers or len(numbers) < len(arrays):
            return {}
        return {"quant_scale": numbers[0], "quant_offset": sum(numbers[1:], 0.0)}

    def float_name(self, value: str, has_factors: bool) -> str:
        """The float model's name for the value, or "" if the two cannot be compared."""
        if value in self._factors and not has_factors:
            return ""
        return _ADDED.sub("", value).removesuffix(_QUANTISED if has_factors else "")
