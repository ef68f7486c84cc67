"""GE's numbers for data types and formats."""

from msacc_nb.core import dtype_name

GE_DTYPES: dict[int, str] = dict(
    enumerate(
        f"DT_{name}"
        for name in """
        UNDEFINED FLOAT FLOAT16 INT8 UINT8 INT16 UINT16 INT32 INT64 UINT32 UINT64 BOOL DOUBLE STRING DUAL_SUB_INT8
        DUAL_SUB_UINT8 COMPLEX64 COMPLEX128 QINT8 QINT16 QINT32 QUINT8 QUINT16 RESOURCE STRING_REF DUAL VARIANT BF16
        INT4 UINT1 INT2 UINT2 COMPLEX32 HIFLOAT8 FLOAT8_E5M2 FLOAT8_E4M3FN FLOAT8_E8M0 FLOAT6_E3M2 FLOAT6_E2M3
        FLOAT4_E2M1 FLOAT4_E1M2 HIFLOAT4 HIFLOAT4_SCALE
        """.split()  # noqa: SIM905
    )
)
"""As dumps and graphs number them."""

_RUNTIME_TO_DUMP = {
    0: 1,
    1: 2,
    2: 3,
    3: 7,
    4: 4,
    6: 5,
    7: 6,
    8: 9,
    9: 8,
    10: 10,
    11: 12,
    12: 11,
    28: 0,
    **{code: code for code in range(13, 28)},
    **{code: code - 1 for code in range(29, 44)},
}

GE_FORMATS: dict[int, str] = dict(
    enumerate(
        """
        NCHW NHWC ND NC1HWC0 FRACTAL_Z NC1C0HWPAD NHWC1C0 FSR_NCHW FRACTAL_DECONV C1HWNC0 FRACTAL_DECONV_TRANSPOSE
        FRACTAL_DECONV_SP_STRIDE_TRANS NC1HWC0_C04 FRACTAL_Z_C04 CHWN FRACTAL_DECONV_SP_STRIDE8_TRANS HWCN
        NC1KHKWHWC0 BN_WEIGHT FILTER_HWCK HASHTABLE_LOOKUP_LOOKUPS HASHTABLE_LOOKUP_KEYS HASHTABLE_LOOKUP_VALUE
        HASHTABLE_LOOKUP_OUTPUT HASHTABLE_LOOKUP_HITS C1HWNCoC0 MD NDHWC FRACTAL_ZZ FRACTAL_NZ NCDHW DHWCN NDC1HWC0
        FRACTAL_Z_3D CN NC DHWNC FRACTAL_Z_3D_TRANSPOSE FRACTAL_ZN_LSTM FRACTAL_Z_G RESERVED ALL NULL ND_RNN_BIAS
        FRACTAL_ZN_RNN NYUV NYUV_A NCL FRACTAL_Z_WINO C1HWC0 FRACTAL_NZ_C0_16 FRACTAL_NZ_C0_32 FRACTAL_NZ_C0_2
        FRACTAL_NZ_C0_4 FRACTAL_NZ_C0_8
        """.split()  # noqa: SIM905
    )
) | {255: "MAX"}


def ge_dtype(code: int) -> str:
    """
    >>> ge_dtype(27), ge_dtype(99)
    ('bfloat16', 'unknown_99')
    """
    return dtype_name(GE_DTYPES[code]) if code in GE_DTYPES else f"unknown_{code}"


def runtime_dtype(code: int) -> str:
    """Nano dumps and `dt` attributes use the runtime's numbers.

    >>> runtime_dtype(0), runtime_dtype(29)
    ('float32', 'int4')
    """
    return ge_dtype(_RUNTIME_TO_DUMP[code]) if code in _RUNTIME_TO_DUMP else f"unknown_{code}"


def ge_format(packed: int) -> tuple[str, int]:
    """The layout and the convolution groups in a packed format integer.

    >>> ge_format(67108867), ge_format(4 | 32 << 8)
    (('NC1HWC0', 1), ('FRACTAL_Z', 32))
    """
    code = packed & 0xFF
    return GE_FORMATS.get(code, f"UNKNOWN_{code}"), max(packed >> 8 & 0xFFFF, 1)
