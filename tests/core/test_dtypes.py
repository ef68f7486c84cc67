import math

import ml_dtypes
import numpy as np
import pytest

import msacc_nb as ma
from tests.support.ge import Dumped, write_dump

NAN, INF = math.nan, math.inf


def dumped(folder, code, raw, count):
    return write_dump(folder, "op", [Dumped(np.frombuffer(bytes(raw), np.uint8), dtype=code, stored_shape=(count,))])


def decoded(folder, code, raw, count):
    """The values by `load_tensor`, after checking that the kernel decodes the same ones."""
    path = dumped(folder, code, raw, count)
    array = ma.load_tensor(ma.read_dump(path).iloc[0])
    with np.errstate(invalid="ignore"):
        values = array.astype(complex if array.dtype.kind == "c" else float)
    assert ma.compare(path, {"op": values}).iloc[0][["max_abs_error", "masked"]].tolist() == [0, 0]
    return values


def packed(codes, bits):
    number = sum(code << bits * position for position, code in enumerate(codes))
    return number.to_bytes(-(-len(codes) * bits // 8), "little")


def minifloat(code, exponent_bits, mantissa_bits, bias):
    sign = -1 if code >> exponent_bits + mantissa_bits else 1
    exponent, mantissa = divmod(code % (1 << exponent_bits + mantissa_bits), 1 << mantissa_bits)
    return sign * (bool(exponent) + mantissa / 2**mantissa_bits) * 2.0 ** (max(exponent, 1) - bias)


def ieee(code, exponent_bits, mantissa_bits):
    exponent, mantissa = divmod(code % (1 << exponent_bits + mantissa_bits), 1 << mantissa_bits)
    value = minifloat(code, exponent_bits, mantissa_bits, 2 ** (exponent_bits - 1) - 1)
    return value if exponent < 2**exponent_bits - 1 else NAN if mantissa else math.copysign(INF, value)


def hifloat8(code):
    special = {0x00: 0, 0x80: NAN, 0x6F: INF, 0xEF: -INF}
    sign, text = -1 if code >> 7 else 1, f"{code & 127:07b}"
    if code in special or text.startswith("0000"):
        return special.get(code, sign * 2.0 ** ((code & 7) - 23))
    prefix, width = next(
        pair for pair in {"11": 4, "10": 3, "01": 2, "001": 1, "0001": 0}.items() if text.startswith(pair[0])
    )
    exponent_text, mantissa_text = text[len(prefix) :][:width], text[len(prefix) + width :]
    exponent = int("1" + exponent_text[1:], 2) * (-1 if exponent_text[0] == "1" else 1) if width else 0
    return sign * 2.0**exponent * int("1" + mantissa_text, 2) / 2 ** len(mantissa_text)


SMALL_TYPES = {
    "float16": (2, 16, lambda code: ieee(code, 5, 10)),
    "bfloat16": (27, 16, lambda code: ieee(code, 8, 7)),
    "float8_e5m2": (34, 8, lambda code: ieee(code, 5, 2)),
    "float8_e4m3fn": (35, 8, lambda code: NAN if code & 127 == 127 else minifloat(code, 4, 3, 7)),
    "float8_e8m0fnu": (36, 8, lambda code: NAN if code == 255 else 2.0 ** (code - 127)),
    "hifloat8": (33, 8, hifloat8),
    "float6_e3m2fn": (37, 6, lambda code: minifloat(code, 3, 2, 3)),
    "float6_e2m3fn": (38, 6, lambda code: minifloat(code, 2, 3, 1)),
    "float4_e2m1fn": (39, 4, lambda code: (0, 0.5, 1, 1.5, 2, 3, 4, 6)[code & 7] * (-1 if code & 8 else 1)),
    "float4_e1m2": (40, 4, lambda code: (code & 7) * (-0.25 if code & 8 else 0.25)),
    "int4": (28, 4, lambda code: code - 16 * (code > 7)),
    "int2": (30, 2, lambda code: code - 4 * (code > 1)),
    "uint2": (31, 2, int),
    "bool": (11, 8, bool),
    "int8": (3, 8, lambda code: code - 256 * (code > 127)),
    "qint8": (18, 8, lambda code: code - 256 * (code > 127)),
    "dual_sub_int8": (14, 8, lambda code: code - 256 * (code > 127)),
    "quint8": (21, 8, int),
    "qint16": (19, 16, lambda code: code - 65536 * (code > 32767)),
    "quint16": (22, 16, int),
}


@pytest.mark.parametrize("name", SMALL_TYPES)
def test_every_code(tmp_path, name):
    number, bits, value = SMALL_TYPES[name]
    codes = [*range(1 << bits), 1]  # an odd count ends inside a byte
    raw = np.array(codes, "<u2").tobytes() if bits == 16 else packed(codes, bits)
    np.testing.assert_array_equal(decoded(tmp_path, number, raw, len(codes)), list(map(value, codes)))
    assert ma.read_dump(tmp_path)["dtype"].tolist() == [name]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_half_code_reaches_the_kernel_as_numpy_widens_it(dtype):
    codes = np.arange(1 << 16, dtype="u2").view(dtype)
    with np.errstate(invalid="ignore"):
        found = ma.metrics(codes, codes.astype("f4"))
    assert (found.max_abs_error, found.nonfinite_mismatches, found.elements) == (0, 0, 1 << 16)


@pytest.mark.parametrize(
    ("number", "raw", "values"),
    [
        (33, [0x01, 0x08, 0x10, 0x18, 0x6E, 0xEF], [2**-22, 1, 2, 0.5, 32768, -INF]),
        (35, [0x7F, 0xFF, 0x7E], [NAN, NAN, 448]),
        (34, [0xFC], [-INF]),
        (27, [0x80, 0x3F, 0x00, 0xC0], [1, -2]),
        (28, [0xF1, 0x08], [1, -1, -8]),
        (29, [0b1010_0000, 0b1000_0000], [1, 0, 1, 0, 0, 0, 0, 0, 1]),
        (20, [0xFE, 0xFF, 0xFF, 0xFF], [-2]),
        (23, [5, 0, 0, 0, 0, 0, 0, 0], [5]),
        (32, [0x00, 0x3C, 0x00, 0xC0], [1 - 2j]),
        (16, np.array([1, -2, 3, 4], "<f4").tobytes(), [1 - 2j, 3 + 4j]),
        (17, np.array([1, -2], "<f8").tobytes(), [1 - 2j]),
    ],
)
def test_hand_worked_bytes(tmp_path, number, raw, values):
    np.testing.assert_array_equal(decoded(tmp_path, number, raw, len(values)), values)


@pytest.mark.parametrize(("number", "bits"), [(31, 2), (28, 4), (38, 6)])
def test_packed_codes_across_box_edges(tmp_path, small_blocks, number, bits):
    codes = np.random.default_rng(0).integers(0, 1 << bits - 1, 7 * 333).tolist()
    raw = np.frombuffer(packed(codes, bits), np.uint8)
    row = ma.read_dump(write_dump(tmp_path, "op", [Dumped(raw, dtype=number, stored_shape=(7, 333))])).iloc[0]
    small_blocks(64)
    expected = codes if bits < 6 else [minifloat(code, 2, 3, 1) for code in codes]
    assert ma.load_tensor(row).astype(float).ravel().tolist() == expected


@pytest.mark.parametrize("number", [41, 13, 99])
def test_an_unknown_coding_compares_only_with_its_like(tmp_path, number):
    actual, same, other = (
        dumped(tmp_path / name, number, raw, 4)
        for name, raw in zip("abc", (b"\x12\x34",) * 2 + (b"\x12\x35",), strict=True)
    )
    assert ma.compare(actual, same).iloc[0][["status", "max_abs_error"]].tolist() == ["compared", 0]
    assert ma.compare(actual, other).iloc[0].verdict != "ok"
    row = ma.compare(actual, {"op": np.ones(4)}).iloc[0]
    assert row.status == "error"
    assert "no known coding" in row.reason
