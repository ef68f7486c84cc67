"""Element types: how many bits each takes, and what its codes mean."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import ml_dtypes
import numpy as np


@dataclass(frozen=True)
class DType:
    """One element type.

    `kind` is "bool", "int", "float", "complex", or "opaque" where the coding is not public.
    `numpy` holds one loaded element. A type that numpy and ml_dtypes lack has `decode`, from codes to values.
    """

    name: str
    bits: int
    kind: str
    numpy_name: str
    decode: Callable[[np.ndarray], np.ndarray] | None = None
    high_bit_first: bool = False

    @cached_property
    def numpy(self) -> np.dtype:
        return np.dtype(getattr(ml_dtypes, self.numpy_name, self.numpy_name))

    @property
    def has_table(self) -> bool:
        """Whether a lookup table decodes it."""
        return self.bits <= 16

    def byte_count(self, elements: int) -> int:
        return -(-elements * self.bits // 8)


def _hifloat8(code: int) -> float:
    sign, body = (-1.0 if code & 0x80 else 1.0), code & 0x7F
    if body == 0:
        return np.nan if code else 0.0
    if body == 0x6F:
        return sign * np.inf
    # A prefix says how the remaining bits divide into exponent and mantissa.
    for prefix, exponent_bits, mantissa_bits in ((0b11, 4, 1), (0b10, 3, 2), (0b01, 2, 3), (0b001, 1, 3), (1, 0, 3)):
        if body >> (exponent_bits + mantissa_bits) == prefix:
            exponent = 0
            if exponent_bits:
                half = 1 << (exponent_bits - 1)
                field = body >> mantissa_bits
                exponent = (half + field % half) * (-1 if field & half else 1)
            return sign * 2.0**exponent * (1 + body % (1 << mantissa_bits) / (1 << mantissa_bits))
    return sign * 2.0 ** (body - 23)


def _float4_e1m2(codes: np.ndarray) -> np.ndarray:
    return np.where(codes & 8, -0.25, 0.25) * (codes & 7)


def _native(kind: str, *names: str) -> list[DType]:
    return [DType(name, np.dtype(name).itemsize * 8, kind, name) for name in names]


def _extended(kind: str, **bits: int) -> list[DType]:
    return [DType(name, count, kind, name) for name, count in bits.items()]


def _opaque(**bits: int) -> list[DType]:
    return [DType(name, count, "opaque", "uint8") for name, count in bits.items()]


_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_STORED_AS_INTEGER = {
    **{f"q{name}": name for name in ("int8", "int16", "int32", "uint8", "uint16")},
    "dual_sub_int8": "int8",
    "dual_sub_uint8": "uint8",
    "resource": "int64",
}

DTYPES: dict[str, DType] = {
    dtype.name: dtype
    for dtype in (
        *_native("bool", "bool"),
        *_native("int", *_INTEGERS),
        *_native("float", "float16", "float32", "float64"),
        *_native("complex", "complex64", "complex128"),
        *_extended("float", bfloat16=16, float8_e4m3fn=8, float8_e5m2=8, float8_e8m0fnu=8),
        *_extended("float", float8_e4m3fnuz=8, float8_e5m2fnuz=8, float8_e4m3b11fnuz=8, float8_e4m3=8, float8_e3m4=8),
        *_extended("float", float6_e3m2fn=6, float6_e2m3fn=6, float4_e2m1fn=4),
        *_extended("int", int4=4, uint4=4, int2=2, uint2=2),
        *(DType(name, np.dtype(base).itemsize * 8, "int", base) for name, base in _STORED_AS_INTEGER.items()),
        DType("hifloat8", 8, "float", "float32", np.vectorize(_hifloat8, otypes=[float])),
        DType("float4_e1m2", 4, "float", "float32", _float4_e1m2),
        DType("uint1", 1, "int", "uint8", high_bit_first=True),
        DType("complex32", 32, "complex", "complex64"),
        DType("undefined", 8, "opaque", "int8"),
        *_opaque(hifloat4=4, hifloat4_scale=8, string=8, string_ref=8, dual=8, variant=8),
    )
}

_SPELLINGS = {
    "float": "float32",
    "fp32": "float32",
    "double": "float64",
    "fp64": "float64",
    "long": "int64",
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "bool_": "bool",
    "float8_e8m0": "float8_e8m0fnu",
    "float6_e3m2": "float6_e3m2fn",
    "float6_e2m3": "float6_e2m3fn",
    "float4_e2m1": "float4_e2m1fn",
}


def dtype_name(spelling: object) -> str:
    """Our name for a dtype as any tool spells it. An unknown one comes back in lower case.

    >>> [dtype_name(name) for name in ("DT_FLOAT", "torch.bfloat16", "kNumberTypeFloat16", "BF16", np.int8)]
    ['float32', 'bfloat16', 'float16', 'bfloat16', 'int8']
    """
    name = spelling if isinstance(spelling, str) else np.dtype(spelling).name  # type: ignore[call-overload]
    name = name.strip().lower()
    for prefix in ("dt_", "torch.", "mindspore.", "knumbertype"):
        name = name.removeprefix(prefix)
    return _SPELLINGS.get(name, name)


def dtype_of(name: str) -> DType:
    """The type of that name. One that we do not know is opaque bytes."""
    return DTYPES.get(name) or DType(name, 8, "opaque", "uint8")


@cache
def value_table(name: str) -> np.ndarray:
    """The value of every code of a type of 16 bits or fewer, in float32, which holds them all exactly.

    The table covers whole bytes, so no stored code can index outside it.

    >>> value_table("bfloat16")[[0x3F80, 0xC000]].tolist()
    [1.0, -2.0]
    """
    dtype = dtype_of(name)
    word = np.dtype("uint16" if dtype.bits > 8 else "uint8")
    codes = (np.arange(256**word.itemsize) % (1 << dtype.bits)).astype(word)
    if dtype.decode:
        return dtype.decode(codes).astype(np.float32)
    with np.errstate(invalid="ignore"):  # signalling NaNs are among the codes
        return (codes != 0 if dtype.kind == "bool" else codes.view(dtype.numpy)).astype(np.float32)


@dataclass(frozen=True)
class Limits:
    """What a float type can hold. `epsilon` is the gap above 1, and `smallest` the least positive value."""

    largest: float
    smallest: float
    epsilon: float


@cache
def float_limits(name: str) -> Limits | None:
    """The limits of a float or complex type; None for any other.

    >>> float_limits("float16")
    Limits(largest=65504.0, smallest=5.960464477539063e-08, epsilon=0.0009765625)
    """
    dtype = dtype_of(name)
    if dtype.kind == "complex":
        return float_limits(f"float{dtype.bits // 2}")
    if dtype.kind != "float":
        return None
    if not dtype.has_table:
        info = np.finfo(dtype.numpy)
        return Limits(float(info.max), float(info.smallest_subnormal), float(info.eps))
    table = value_table(name)
    values = np.unique(table[np.isfinite(table)]).astype(float)
    return Limits(float(values[-1]), float(values[values > 0][0]), float(values[values > 1][0] - 1))


@cache
def default_tolerance(*names: str) -> tuple[float, float]:
    """`(rtol, atol)` for the coarsest of these types: about one step of it at 1. Integers get (0, 0).

    >>> default_tolerance("float16", "float32"), default_tolerance("int64", "int32")
    ((0.001, 0.001), (0.0, 0.0))
    """
    epsilon = max((limits.epsilon for name in names if (limits := float_limits(name))), default=0.0)
    tolerance = next((bound for bound in (0.0, 1e-9, 1e-5, 1e-3, 1e-2) if epsilon <= bound), epsilon)
    return tolerance, tolerance
