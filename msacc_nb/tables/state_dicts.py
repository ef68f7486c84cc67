"""The keys under which frameworks save a model's weights and buffers."""

import re
from collections.abc import Collection

_KEY = re.compile(
    r"(?:^|\.)(?:(?:weight|bias)(?:_\w+)?|in_proj_(?:weight|bias)|[qkv]_proj_weight"
    r"|running_(?:mean|var)|num_batches_tracked)$"
    # Alone, these could be the names of ops. The first five are MindSpore's.
    r"|\.(?:gamma|beta|embedding_table|moving_(?:mean|variance)|inv_freq|qweight|qzeros|scales|g_idx|\w+_bias)$"
)
_MOST, _NEARLY_ALL = 0.75, 0.9


def is_state_key(name: str) -> bool:
    """
    >>> [is_state_key(name) for name in ("fc.weight", "rnn.bias_hh_l0", "fc.weight.grad", "attn.weights", "gamma")]
    [True, True, False, False, False]
    """
    return bool(_KEY.match(name, max(name.rfind("."), 0)))


def is_checkpoint(ops: Collection[str]) -> bool:
    """Whether all or nearly all of a dump's names are a state dict's keys.

    A model may call a parameter anything, so where most names are the usual keys, their neighbours count too.

    >>> is_checkpoint(["mixer.A_log", "mixer.proj.weight", "mixer.proj.bias", "norm.weight"])
    True
    >>> is_checkpoint(["fc.weight", "fc.bias", "fc"]), is_checkpoint(["x", "fc.weight", "fc.bias"]), is_checkpoint([])
    (False, False, False)
    """
    names = set(ops)
    keys = set(filter(is_state_key, names))
    if not keys or len(keys) < _MOST * len(names):
        return False
    modules = {key[: dot.start()] for key in keys for dot in re.finditer(r"\.", key)}
    if not names.isdisjoint(modules):  # a module's output, so the model ran
        return False
    neighbours = sum(_is_inside(name, modules) for name in names - keys)
    return len(keys) + neighbours >= _NEARLY_ALL * len(names)


def _is_inside(name: str, modules: set[str]) -> bool:
    """Its module may have no usual key, as a layer's fused experts do not."""
    module = name.rpartition(".")[0]
    return (module in modules or module.rpartition(".")[0] in modules) and not is_state_key(module)
