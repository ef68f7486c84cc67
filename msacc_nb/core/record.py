"""The running totals of one comparison: a float64 vector that the kernel fills and `metrics` reads."""

import numpy as np

# The first pass, by how two partial records merge: least, greatest, then sum.
(ACTUAL_MIN, GOLDEN_MIN, FIRST_NONFINITE) = range(3)
(ACTUAL_MAX, GOLDEN_MAX, MAX_ABS) = range(3, 6)
(ELEMENTS, KEPT, ACTUAL_SUM, GOLDEN_SUM) = range(6, 10)
(NONFINITE_MISMATCHES, MASKED, ACTUAL_NAN, ACTUAL_INF, GOLDEN_NAN, GOLDEN_INF, OVERFLOWS) = range(10, 17)
HASH_HIGH, HASH_LOW = 17, 19  # halves, which float64 adds exactly. The golden's follow the actual's
# The second pass: greatest, then sum. A, G and E are the actual, the golden and their difference, each
# multiplied by its unit; A and G have their centre taken off.
(MAX_REL, ACTUAL_UNIT, GOLDEN_UNIT, ERROR_UNIT) = range(21, 25)
(ACTUAL_CENTRE, GOLDEN_CENTRE) = range(25, 27)
(SUM_A, SUM_G, SUM_AA, SUM_GG, SUM_AG, SUM_E, SUM_EE, SUM_ABS, SUM_REL, MISMATCHES) = range(27, 37)
(KL_P, KL_Q, KL_TERMS, SIGNAL_EE, SIGNAL_GG, DIFFERING, AT_EXTREME, UNDERFLOWS) = range(37, 45)
SIZE = 45


def blank(count: int) -> np.ndarray:
    """`count` records that have seen nothing."""
    records = np.zeros((count, SIZE))
    records[:, :ACTUAL_MAX] = np.inf
    records[:, [ACTUAL_MAX, GOLDEN_MAX]] = -np.inf
    return records


def merge_first_pass(parts: np.ndarray) -> np.ndarray:
    """One record from those of a tensor's parts."""
    with np.errstate(over="ignore", invalid="ignore"):
        merged = parts.sum(0)
    merged[:ACTUAL_MAX] = parts[:, :ACTUAL_MAX].min(0)
    merged[ACTUAL_MAX:ELEMENTS] = parts[:, ACTUAL_MAX:ELEMENTS].max(0)
    return merged


def merge_second_pass(parts: np.ndarray) -> np.ndarray:
    """One record from parts that each began as the merged first pass."""
    merged = parts[0].copy()
    merged[MAX_REL] = parts[:, MAX_REL].max()
    merged[SUM_A:] = parts[:, SUM_A:].sum(0)
    return merged
