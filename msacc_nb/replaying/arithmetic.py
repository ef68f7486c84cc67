"""The precision in which the actual ran, and rounding to it in numpy or torch."""

from math import log2
from typing import Any, NamedTuple

import numpy as np

from msacc_nb.core import dtype_of, float_limits
from msacc_nb.diagnosis.rounding import Precision, declared_types, noise_of_type
from msacc_nb.diagnosis.signals import Signals

ELEVEN_BITS = "tf32"
_HALF_TYPES = {2.0**-7: "bfloat16", 2.0**-10: "float16"}
_HUGE = 1e30  # a mask's constant must stay finite, since it may be multiplied by 0
_NARROW_SHARE = 0.2  # autocast leaves most tensors in float32


class Operands(NamedTuple):
    """What a product with weights narrows its factors to."""

    weights: str = ""
    values: str = ""


class Arithmetic(NamedTuple):
    dtype: str
    """The run's usual type."""
    stored: list[str]
    """The type whose grid each row's values lie on."""
    operands: list[Operands]
    """For the op that makes each row."""
    usual: Operands
    """For any other op."""

    def coarseness(self, is_quantised: np.ndarray) -> np.ndarray:
        rows = zip(self.stored, self.operands, is_quantised.tolist(), strict=True)
        names = [stored if is_code else operands.weights for stored, operands, is_code in rows]
        usual = {name: noise_of_type(name) if name and dtype_of(name).bits <= 8 else 0.0 for name in set(names)}
        return np.array([usual[name] for name in names])


def arithmetic_of(signals: Signals, precision: Precision, fed_codes: list[Operands]) -> Arithmetic:
    """`fed_codes` is what the dump's own quantised tensors show."""
    is_float = signals.measured & (signals.epsilon > 0)
    stored = [
        _HALF_TYPES.get(epsilon, dtype) if dtype == "float32" else dtype
        for epsilon, dtype in zip(signals.epsilon.tolist(), signals.text("dtype"), strict=True)
    ]
    declared = declared_types(precision, signals.text("op")).tolist()
    halves = [(wanted if wanted in _HALF_TYPES.values() else own) for wanted, own in zip(declared, stored, strict=True)]
    shares = {name: np.mean(np.array(halves)[is_float] == name) for name in _HALF_TYPES.values() if is_float.any()}
    dtype = next((name for name, share in shares.items() if share >= _NARROW_SHARE), "float32")
    operands = [
        _operands(wanted) if wanted else shown if any(shown) else _operands(half * (half in shares))
        for wanted, shown, half in zip(declared, fed_codes, halves, strict=True)
    ]
    return Arithmetic(dtype, stored, operands, _operands(declared[0] * (len(set(declared)) == 1)))


def _operands(name: str) -> Operands:
    """Integers of under 8 bits serve for weights alone."""
    return Operands(name, "" if name and dtype_of(name).kind == "int" and dtype_of(name).bits < 8 else name)


def rounded(values: Any, name: str, xp: Any = np, channel_axis: int = 0) -> Any:
    """Float32 values on a type's grid, without its overflow. `xp` is numpy or torch.

    A type of 8 bits is scaled to the tensor's range, and a smaller one to each channel's: the coarsest in common use.

    >>> rounded(np.float32([1.003, 1e5]), "bfloat16").tolist(), rounded(np.float32([127, 1.4]), "int8").tolist()
    ([1.0, 99840.0], [127.0, 1.0])
    """
    if name != ELEVEN_BITS and (not name or dtype_of(name).bits > 16 or 0 in values.shape):
        return values
    values = values.clip(-_HUGE, _HUGE)
    if name == ELEVEN_BITS:  # some kernels round, and some only cut
        return (values.view(xp.int32) & -(1 << 13)).view(xp.float32)
    limits, bits = float_limits(name), dtype_of(name).bits
    step: Any = limits.smallest if limits else 1.0
    if bits <= 8 or not limits:
        others = tuple(axis for axis in range(values.ndim) if bits >= 8 or axis != channel_axis % values.ndim)
        peak = xp.amax(abs(values), axis=others, keepdims=True).clip(1e-30)
        step = step * peak / (limits.largest if limits else 2 ** (bits - 1) - 1)
    if name != "bfloat16":  # its range is float32's
        values = xp.round(values / step) * step
    return _shortened(values, -int(log2(limits.epsilon)), xp) if limits else values


def _shortened(values: Any, bits: int, xp: Any) -> Any:
    dropped = 23 - bits
    return ((values.view(xp.int32) + (1 << dropped - 1)) & -(1 << dropped)).view(xp.float32)
