"""The running totals of one comparison: a float64 vector that the kernel fills and `metrics` reads."""

import numpy as np

# The first pass, by how two partial records merge: least, greatest, then sum.
(ACTUAL_MIN, GOLDEN_MIN, FIRST_NONFINITE, MASK_LOW) = range(4)
(ACTUAL_MAX, GOLDEN_MAX, MASK_HIGH, MAX_ABS, ACTUAL_BITS, GOLDEN_BITS) = range(4, 10)
# From the lanes' sums, once those are whole. Each is a square.
(BY_TOKEN, TYPICAL_TOKEN, TYPICAL_CHANNEL, WORST_TOKEN, WORST_CHANNEL, TOKEN_SIZE, EMPTIED) = range(10, 17)
(ELEMENTS, KEPT, ACTUAL_SUM, GOLDEN_SUM) = range(17, 21)
(NONFINITE_MISMATCHES, MASKED, ACTUAL_NAN, ACTUAL_INF, GOLDEN_NAN, GOLDEN_INF, OVERFLOWS) = range(21, 28)
HASH_HIGH, HASH_LOW = 28, 30  # halves, which float64 adds exactly. The golden's follow the actual's
# The second pass: greatest, then sum. A, G and E are the actual, the golden and their difference, each
# multiplied by its unit; A and G have their centre taken off.
(MAX_REL, ACTUAL_UNIT, GOLDEN_UNIT, ERROR_UNIT) = range(32, 36)
(ACTUAL_CENTRE, GOLDEN_CENTRE) = range(36, 38)
(SUM_A, SUM_G, SUM_AA, SUM_GG, SUM_AG, SUM_E, SUM_EE, SUM_ABS, SUM_REL, MISMATCHES) = range(38, 48)
(KL_P, KL_Q, KL_TERMS, SIGNAL_EE, SIGNAL_GG, SHARED_REL, SHARED, DIFFERING, AT_EXTREME, UNDERFLOWS) = range(48, 58)
SIZE = 58


def blank(count: int, lanes: int = 0) -> np.ndarray:
    """`count` records that have seen nothing. In a part's first pass, the two sums of each lane follow the record."""
    records = np.zeros((count, SIZE + 2 * lanes))
    records[:, :ACTUAL_MAX] = np.inf
    records[:, ACTUAL_MAX:MAX_ABS] = -np.inf
    records[:, BY_TOKEN:ELEMENTS] = np.nan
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
