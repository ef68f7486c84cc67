"""Bugs as they occur in kernels and ports. Each is planted in one module, and changes only what runs inside it."""

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import NamedTuple
from unittest import mock

import torch
from torch.nn import functional

_attend = functional.scaled_dot_product_attention


class Bug(NamedTuple):
    fits: Callable
    """Whether a module can have it."""
    plant: Callable
    way: str = "fused"


def swapping(owner, name, replacement, module):
    """While the module runs, `owner.name` is the replacement."""
    forward = module.forward

    @wraps(forward)
    def changed(*args, **kwargs):
        with mock.patch.object(owner, name, replacement):
            return forward(*args, **kwargs)

    module.forward = changed


def in_attention(change, way="fused"):
    """`change` takes and returns the query, key, value, additive mask and scale."""

    def attend(q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, enable_gqa=False):
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
        mask = q.new_zeros(q.shape[2], k.shape[2])
        if is_causal:
            mask = mask.masked_fill(_behind(mask) < 0, -torch.inf)
        if attn_mask is not None:
            mask = mask + (torch.where(attn_mask, 0, -torch.inf) if attn_mask.dtype == torch.bool else attn_mask)
        *tensors, scale = change(q, k, v, mask.to(q.dtype), scale or q.shape[-1] ** -0.5)
        return _attend(*tensors, scale=scale)

    return Bug(_is_attention, partial(swapping, functional, "scaled_dot_product_attention", attend), way)


def _behind(mask):
    """How far each key lies behind each query."""
    queries, keys = (torch.arange(n, device=mask.device) for n in mask.shape[-2:])
    return queries[:, None] + len(keys) - len(queries) - keys


def _is_attention(module):
    inner = list(module.modules())[1:]
    return "Attention" in type(module).__name__ and not any("Attention" in type(x).__name__ for x in inner)


def _heads_swapped(q, k, v, mask, scale):
    order = [q.shape[1] - 1, *range(1, q.shape[1] - 1), 0]
    return q, k[:, order], v[:, order], mask, scale


def _stale_slot(q, k, v, mask, scale):
    if q.shape[2] == 1 and k.shape[2] > 14:
        k, v = (torch.cat([x[:, :, :14], x[:, :, 5:6], x[:, :, 15:]], 2) for x in (k, v))
    return q, k, v, mask, scale


def _unmasked_tail(q, k, v, mask, scale):
    spare = -k.shape[2] % 32
    return q, *(functional.pad(x, (0, 0, 0, spare)) for x in (k, v)), functional.pad(mask, (0, spare)), scale


def _rope_pairing(module):
    def interleaved(x):
        return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)

    swapping(sys.modules[type(module).__module__], "rotate_half", interleaved, module)


def _rope_precision(module):
    def tables(x, position_ids):
        angles = (position_ids[..., None] * module.inv_freq.bfloat16()).repeat(1, 1, 2)
        return angles.cos().to(x.dtype), angles.sin().to(x.dtype)

    module.forward = tables


def _is_product(module):
    return type(module).__name__ in ("Linear", "Conv1D") and max(module.weight.shape) < 10_000


def _narrow_accumulator(module):
    @wraps(module.forward)
    def product(x):
        weight = module.weight.T if isinstance(module, torch.nn.Linear) else module.weight
        total = x.new_zeros(*x.shape[:-1], weight.shape[1])
        for start in range(0, len(weight), 2):
            total += x[..., start : start + 2] @ weight[start : start + 2]
        return total if module.bias is None else total + module.bias

    module.forward = product


def _around(change):
    """`change` takes the module, its input and its right `forward`."""

    def plant(module):
        forward = module.forward
        module.forward = wraps(forward)(lambda x: change(module, x, forward))

    return plant


def _before(change):
    return _around(lambda module, x, forward: forward(change(x)))


def _after(change):
    return _around(lambda module, x, forward: change(module, x, forward(x)))


def _is_norm(module):
    return type(module).__name__.endswith(("LayerNorm", "RMSNorm"))


def _is_activation(module):
    return type(module).__name__.endswith("Activation")


def _variance_of_a_longer_row(module, x, y):
    """The load has no tail mask, so a part of the next row is summed too."""
    squares = x.float().square()
    own, spill = squares.sum(-1, keepdim=True), squares.roll(-1, -2)[..., : x.shape[-1] // 3].sum(-1, keepdim=True)
    return y * (own / (own + spill)).sqrt().to(y.dtype)


def _wrong_epsilon(module):
    setattr(module, "eps" if hasattr(module, "eps") else "variance_epsilon", 1e-2)


def _without_last(count, x):
    return torch.cat([x[..., :-count], torch.zeros_like(x[..., -count:])], -1)


def _is_wide_convolution(module):
    return isinstance(module, torch.nn.Conv1d | torch.nn.Conv2d) and module.padding[0] > 0


BUGS = {
    "softmax scale": in_attention(lambda q, k, v, mask, scale: (q, k, v, mask, scale * 0.71)),
    "causal mask one too far": in_attention(
        lambda q, k, v, mask, scale: (q, k, v, mask.masked_fill(_behind(mask) == -1, 0), scale)
    ),
    "window mask": in_attention(
        lambda q, k, v, mask, scale: (q, k, v, mask.masked_fill(_behind(mask) >= 16, -torch.inf), scale)
    ),
    "head mapping": in_attention(_heads_swapped),
    "stale cache slot": in_attention(_stale_slot, "decoding"),
    "attention without its tail mask": in_attention(_unmasked_tail),
    "RoPE pairing": Bug(
        lambda module: _is_attention(module) and hasattr(sys.modules[type(module).__module__], "rotate_half"),
        _rope_pairing,
    ),
    "RoPE precision": Bug(lambda module: hasattr(module, "inv_freq"), _rope_precision),
    "narrow accumulator": Bug(_is_product, _narrow_accumulator),
    "bias added twice": Bug(
        lambda module: _is_product(module) and module.bias is not None, _after(lambda module, x, y: y + module.bias)
    ),
    "last block of a sum dropped": Bug(_is_product, _before(partial(_without_last, 16))),
    "norm without its tail mask": Bug(_is_norm, _after(_variance_of_a_longer_row)),
    "epsilon": Bug(lambda module: _is_norm(module) or "BatchNorm" in type(module).__name__, _wrong_epsilon),
    "another activation": Bug(_is_activation, _after(lambda module, x, y: x * torch.sigmoid(1.702 * x))),
    "convolution padding": Bug(_is_wide_convolution, lambda module: setattr(module, "padding_mode", "replicate")),
    "convolution without its last channels": Bug(
        lambda module: isinstance(module, torch.nn.Conv2d) and module.in_channels > 16,
        _before(lambda x: _without_last(4, x.movedim(1, -1)).movedim(-1, 1)),
    ),
}
