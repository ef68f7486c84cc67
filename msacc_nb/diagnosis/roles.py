"""What an op's stated type, and a framework's own keys, say about a row. An op's name says nothing."""

import re
from functools import lru_cache

from msacc_nb.diagnosis.signals import Signals
from msacc_nb.tables import Edges
from msacc_nb.tables.op_catalog import classes_of, is_weight_label, weight_label

SOURCE_TYPES = ("Data", "RefData", "Const", "Constant", "Parameter", "Variable", "Placeholder", "Input", "GetNext")

_WORDS = {
    "product": "conv convolution matmul gemm linear dense mm bmm addmm einsum mat",
    "convolution": "conv convolution",
    "attention": "attention attn sdpa",
    "exponential": "softmax exp sigmoid tanh entropy sin cos lstm gru softplus",
    "stepped": "grad backward backprop sign round floor ceil where select quant quantize threshold mod",
    "singular": "div truediv reciprocal rsqrt sqrt log pow inv tan",
    "adding": "add adds sub subs rsub cumsum",
    "summing": "sum grad backward backprop",
    "choosing": "arg argmax argmin topk top sort nms greater less equal gt lt ge le eq ne max min router",
    "plain": "add sub mul div norm normalization relu gelu silu swish elu pool sqrt rsqrt square concat transpose "
    "reshape pad",
}
_TRAITS = {trait: set(words.split()) for trait, words in _WORDS.items()}
_WORD = re.compile(r"(?:[RG]e|Si)LU|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_STATE_KEY = re.compile(r"(?:^|\.)(weight|bias|exp_avg|exp_avg_sq|momentum_buffer|running_mean|running_var)$")
_INPUT_NAME = re.compile(r"^x[0-9]*$|input|image|img|data|pixel|token|ids$", re.IGNORECASE)


@lru_cache(maxsize=4096)
def traits_of_type(op_type: str) -> frozenset[str]:
    """The catalogue's classes, and what the type's whole words tell.

    >>> sorted(traits_of_type("LlamaAttention")), sorted(traits_of_type("BackgroundHead"))
    (['attention'], [])
    """
    words = {word.lower() for word in _WORD.findall(op_type)}
    traits = {trait for trait, telling in _TRAITS.items() if words & telling}
    # In a fused AddRmsNorm or QuantMatmul, the main op decides what becomes of error.
    is_fused = ("norm" in words or "product" in traits) and "summing" not in traits
    return classes_of(op_type) | (traits - {"adding", "stepped"} if is_fused else traits)


def traits_of(signals: Signals, row: int) -> frozenset[str]:
    """Of the op that made the row, which for an input is not the row's own op."""
    traits = traits_of_type(signals.text("op_type")[row]) if signals.is_output[row] else frozenset()
    return traits | traits_of_type("grad") if is_gradient(signals, row) else traits


def is_gradient(signals: Signals, row: int) -> bool:
    return signals.text("direction")[row] in ("backward", "parameters_grad") or (
        signals.text("op")[row].endswith(".grad")
    )


def weight_name(signals: Signals, row: int) -> str:
    """What the row is called if it is a weight or an optimiser's state, or ""."""
    op_type, label = signals.text("op_type")[row], signals.text("label")[row]
    if not signals.is_output[row]:
        return label if is_weight_label(label) else weight_label(op_type, int(signals["slot"][row]))
    if not op_type:
        return key[1] if (key := _STATE_KEY.search(signals.text("op")[row])) else ""
    return "weight" if op_type in ("Const", "Constant", "Parameter", "Variable") and label != "input" else ""


def is_model_input(signals: Signals, row: int) -> bool:
    """Data that was fed, not computed. It only chooses the words for a suspect, so a first op's name may hint."""
    op_type, is_first = signals.text("op_type")[row], signals["order"][row] == 0
    if not signals.is_output[row]:
        return bool(is_first or signals.text("label")[row] == "input_ids")
    if op_type:
        return op_type in SOURCE_TYPES
    return bool(_INPUT_NAME.search(signals.text("op")[row]) and (is_first or signals.text("edges")[row] == Edges.GRAPH))
