"""Run a PyTorch model in another precision, with no second copy of its weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from msacc_nb.core import dtype_name
from msacc_nb.replaying.arithmetic import ELEVEN_BITS, Operands, rounded

_LAYERS = ("linear", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
_PLAIN = ("matmul", "__matmul__", "mm", "bmm", "_grouped_mm", "grouped_mm")
PRODUCTS = {**dict.fromkeys((*_LAYERS, *_PLAIN), 0), **dict.fromkeys(("addmm", "baddbmm", "einsum"), 1)}
"""The position of each one's first factor."""
WHOLE_LAYERS = ("multi_head_attention_forward", "lstm", "gru", "rnn_tanh", "rnn_relu", "bilinear")

_PICKS = ("embedding", "__getitem__")
_ASKS_FORM = ("size", "dim", "numel", "stride", "is_contiguous", "is_floating_point", "__len__", "data_ptr")
_GIVES_VALUES = ("T", "mT", "data")


def mapped(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """A fifth as slow as `tree_map`, which matters for every function that a model calls."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if type(value) is dict:
        return {key: mapped(change, item) for key, item in value.items()}
    return type(value)(mapped(change, item) for item in value) if type(value) in (tuple, list) else value


class Computer:
    """Weights are cast to `dtype` as they are used. Products sum in float32, as a correct kernel's do.

    If the model cannot run in that type, `is_emulated` keeps float32 tensors and rounds every result to it.
    """

    def __init__(self, dtype: str, *, is_narrow: bool, is_emulated: bool = False) -> None:
        self._name, self._is_narrow, self._is_emulated = dtype, is_narrow, is_emulated
        self.dtype = torch.float32 if is_emulated else getattr(torch, dtype)

    def cast(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point() or (tensor.dtype == torch.float64 and not self._is_narrow):
            return tensor
        return rounded(tensor.float(), self._name, torch) if self._is_emulated else tensor.to(self.dtype)

    def call(self, function: Any, name: str, args: Any, kwargs: Any, operands: Operands) -> Any:
        if name == "__get__":
            attribute = getattr(function.__self__, "__name__", "")
            if attribute == "dtype" and _is_weight(args[0]):
                return self.cast(args[0].new_empty(0)).dtype
            if attribute not in _GIVES_VALUES:
                return function(*args, **kwargs)
        if name in _ASKS_FORM:
            return function(*args, **kwargs)
        if name in _PICKS:  # of a large table, only the rows picked are cast
            result = function(*args, **kwargs)
            return self.cast(result) if any(map(_is_weight, args)) else result
        args, kwargs = mapped(lambda tensor: self.cast(tensor) if _is_weight(tensor) else tensor, (args, kwargs))
        if not self._is_narrow:
            return function(*args, **kwargs)
        if name in PRODUCTS and "out" not in kwargs:
            return self._product(function, name, list(args), kwargs, operands)
        if name == "scaled_dot_product_attention":
            return self._attention(*args, **kwargs)
        if name in WHOLE_LAYERS and self._name == "float32":
            args, kwargs = mapped(_in_eleven_bits, (args, kwargs))
        result = function(*args, **kwargs)
        is_new = isinstance(result, torch.Tensor) and result._base is None and not any(result is one for one in args)
        return self.cast(result) if self._is_emulated and is_new else result

    def _product(self, function: Any, name: str, args: list[Any], kwargs: Any, operands: Operands) -> Any:
        first = PRODUCTS[name]
        factors = args[first : first + 2]
        if len(factors) < 2 or not all(isinstance(one, torch.Tensor) and one.is_floating_point() for one in factors):
            return function(*args, **kwargs)
        dtype = min((one.dtype for one in factors), key=lambda dtype: dtype.itemsize)
        if name in _PLAIN and factors[0].shape[-1] == 1:  # rotary angles are such a product, and no kernel narrows them
            return function(*args, **kwargs)
        if name not in _LAYERS and factors[1].ndim != 2:
            operands = Operands()
        least = ELEVEN_BITS if self._name == "float32" else ""
        args, kwargs = mapped(lambda one: one.float() if one.is_floating_point() else one, (args, kwargs))
        for place, wanted in enumerate(reversed(operands), first):
            wanted = (wanted != dtype_name(str(dtype))) * wanted or least
            args[place] = rounded(args[place], wanted, torch, 0 if name in _LAYERS else -1)
        if "grouped" in name:  # it takes only the narrow type on some devices
            args[:2] = (one.to(dtype) for one in args[:2])
        result = function(*args, **kwargs)
        return self.cast(result) if self._is_emulated else result.to(dtype)

    def _attention(
        self,
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> torch.Tensor:
        """With scores and weights rounded, as eager attention has them. A fused kernel leaves less."""
        narrow = partial(rounded, name=ELEVEN_BITS if self._name == "float32" else self._name, xp=torch)
        q, k, v = (narrow(one.float()) for one in (query, key, value))
        if enable_gqa:
            k, v = (one.repeat_interleave(q.shape[-3] // one.shape[-3], -3) for one in (k, v))
        places = [torch.arange(one.shape[-2], device=q.device) for one in (q, k)]
        parts = []
        for rows in places[0].split(max((1 << 22) // max(k[..., 0].numel(), 1), 1)):
            scores = narrow(narrow(q[..., rows, :] @ k.mT) * (q.shape[-1] ** -0.5 if scale is None else scale))
            if is_causal:
                scores = scores.masked_fill(rows[:, None] < places[1], -torch.inf)
            if attn_mask is not None:
                mask = attn_mask.expand(*attn_mask.shape[:-2], len(places[0]), len(places[1]))[..., rows, :]
                scores = scores.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else narrow(scores + mask)
            parts.append(narrow(functional.softmax(scores, -1).nan_to_num()) @ v)
        result = torch.cat(parts, -2)
        return self.cast(result) if self._is_emulated else result.to(query.dtype)


def _is_weight(value: Any) -> bool:
    return isinstance(value, torch.nn.Parameter)


def _in_eleven_bits(tensor: torch.Tensor) -> torch.Tensor:
    return rounded(tensor, ELEVEN_BITS, torch) if tensor.dtype == torch.float32 and tensor.ndim > 1 else tensor
