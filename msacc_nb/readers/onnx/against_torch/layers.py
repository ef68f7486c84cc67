"""What a module's class says about its nodes."""

import re

from msacc_nb.readers.onnx.against_torch.modules import ModuleCall
from msacc_nb.readers.onnx.against_torch.values import ExportedValue

_ONE_OP = re.compile(
    r"(Conv|ConvTranspose|BatchNorm|MaxPool)[123]d|(LayerNorm|ReLU|LeakyReLU|GELU|Sigmoid|Tanh|Softmax)"
)
_DOES_NOTHING = re.compile(r".*Dropout([123]d)?|Identity|.*DropPath|StochasticDepth")
_MULTIPLIES = re.compile(r"MatMul|Gemm|Conv|Einsum|Attention|LSTM|GRU|RNN|Quant|Loop|Scan|If")
_HAS_WEIGHTS = re.compile(r"Linear|Conv|Norm|Attention|LSTM|GRU|RNN")


def does_nothing(call: ModuleCall) -> bool:
    """In evaluation."""
    return bool(_DOES_NOTHING.fullmatch(call.kind)) and not call.children


def has_weights(call: ModuleCall) -> bool:
    return bool(_HAS_WEIGHTS.search(call.kind)) and not call.children


def is_batch_norm(call: ModuleCall) -> bool:
    return "BatchNorm" in call.kind


def is_product(value: ExportedValue) -> bool:
    """One that a batch norm or a sum can be folded into."""
    return value.op_type in ("Conv", "ConvTranspose", "Gemm")


def multiplies_matrices(value: ExportedValue) -> bool:
    return bool(_MULTIPLIES.search(value.op_type))


def begins_layer(value: ExportedValue, call: ModuleCall) -> bool:
    """Whether the node is the first of one of PyTorch's own layers, so that it reads the layer's very input."""
    return value.op_type in ("Gemm", "MatMul") if call.kind == "Linear" else _is_layer(value, call)


def ends_layer(value: ExportedValue, call: ModuleCall) -> bool:
    return value.op_type in ("Gemm", "Add") if call.kind == "Linear" else _is_layer(value, call)


def _is_layer(value: ExportedValue, call: ModuleCall) -> bool:
    match = _ONE_OP.fullmatch(call.kind)
    return bool(match and (match[1] or match[2]).lower() == value.op_type.lower().removesuffix("alization"))
