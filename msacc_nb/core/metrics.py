"""Turn the kernel's totals into the metric columns, for many tensors at once."""

import numpy as np

from msacc_nb.core import masks
from msacc_nb.core import record as r

METRICS = (
    *("cosine", "rel_l2_error", "max_abs_error", "mean_abs_error", "rmse"),
    *("max_rel_error", "mean_rel_error", "sum_rel_error", "kl_divergence"),
    *("actual_mean", "actual_std", "golden_mean", "golden_std"),
    *("elements", "mismatch_ratio", "nonfinite_mismatches"),
)
"""What `metrics` returns. docs/metrics.md defines these and the facts."""

_FROM_LANES = {
    "token_error": r.BY_TOKEN,
    "typical_token_error": r.TYPICAL_TOKEN,
    "worst_token_error": r.WORST_TOKEN,
    "channel_error": r.TYPICAL_CHANNEL,
    "worst_channel_error": r.WORST_CHANNEL,
    "token_size": r.TOKEN_SIZE,
    "emptied_size": r.EMPTIED,
}
LANE_FACTS = tuple(_FROM_LANES)

FACTS = (
    *("signal_error", "mean_error", "fit_scale", "fit_offset", "correlation"),
    *("actual_min", "actual_max", "golden_min", "golden_max"),
    *("actual_nan", "actual_inf", "golden_nan", "golden_inf", "first_nonfinite"),
    *("masked", "differing", "clipped", "underflowed"),
    *("actual_bits", "golden_bits"),
    *LANE_FACTS,
)
"""What the same pass learns about the error's structure."""

FLAGS = ("overflow", "underflow")

_COUNTS = {
    "elements": r.ELEMENTS,
    "nonfinite_mismatches": r.NONFINITE_MISMATCHES,
    "masked": r.MASKED,
    "actual_nan": r.ACTUAL_NAN,
    "actual_inf": r.ACTUAL_INF,
    "golden_nan": r.GOLDEN_NAN,
    "golden_inf": r.GOLDEN_INF,
    "clipped": r.AT_EXTREME,
    "underflowed": r.UNDERFLOWS,
    "actual_bits": r.ACTUAL_BITS,
    "golden_bits": r.GOLDEN_BITS,
}
_RANGES = {
    "actual_min": r.ACTUAL_MIN,
    "actual_max": r.ACTUAL_MAX,
    "golden_min": r.GOLDEN_MIN,
    "golden_max": r.GOLDEN_MAX,
}
_UNDERFLOW_SHARE = 0.01


def summarise(records: np.ndarray, largest: np.ndarray) -> dict[str, np.ndarray]:
    """METRICS, FACTS and FLAGS for each record. `largest` is the most that each actual type holds."""
    total = records.T.copy()
    with np.errstate(all="ignore"):
        is_real = ~masks.is_one_mask(*total[[r.MASK_LOW, r.MASK_HIGH, r.GOLDEN_MAX]]) & (total[r.MASK_LOW] < 0)
        columns = _from_sums(total)
    for field, sign in ((r.NONFINITE_MISMATCHES, 1), (r.OVERFLOWS, 1), (r.MASKED, -1)):
        total[field] += sign * total[r.MASKED] * is_real  # values that only looked like a mask's, one by one
    broken = total[r.NONFINITE_MISMATCHES] > 0
    nothing_kept = total[r.KEPT] == 0
    for values in columns.values():
        values[nothing_kept] = 0.0
    for name in ("cosine", "fit_scale", "correlation"):
        columns[name][total[r.MAX_ABS] == 0] = 1.0
    for values in columns.values():
        values[nothing_kept & broken] = np.nan
    columns |= {name: total[field] for name, field in _COUNTS.items()}
    columns |= {name: np.where(nothing_kept, np.nan, total[field]) for name, field in _RANGES.items()}
    columns |= {name: np.sqrt(total[field]) for name, field in _FROM_LANES.items()}
    columns["max_abs_error"] = np.where(broken, np.inf, total[r.MAX_ABS])
    columns["mismatch_ratio"] = (total[r.MISMATCHES] + total[r.NONFINITE_MISMATCHES]) / np.maximum(total[r.ELEMENTS], 1)
    columns["differing"] = total[r.DIFFERING] + total[r.NONFINITE_MISMATCHES]
    columns["first_nonfinite"] = np.where(total[r.FIRST_NONFINITE] < np.inf, total[r.FIRST_NONFINITE], np.nan)
    columns["overflow"] = _overflowed(total, largest)
    columns["underflow"] = total[r.UNDERFLOWS] > _UNDERFLOW_SHARE * total[r.ELEMENTS]
    return {name: columns[name] for name in (*METRICS, *FACTS, *FLAGS)}


def _from_sums(total: np.ndarray) -> dict[str, np.ndarray]:
    n = total[r.KEPT]
    a_unit, g_unit, e_unit = total[r.ACTUAL_UNIT], total[r.GOLDEN_UNIT], total[r.ERROR_UNIT]
    a_shift, g_shift = total[r.SUM_A] / n, total[r.SUM_G] / n
    a_mean, g_mean = total[r.ACTUAL_CENTRE] + a_shift, total[r.GOLDEN_CENTRE] + g_shift
    a_var, g_var = np.maximum(total[r.SUM_AA] / n - a_shift**2, 0), np.maximum(total[r.SUM_GG] / n - g_shift**2, 0)
    covariance = total[r.SUM_AG] / n - a_shift * g_shift
    a_rms, g_rms, e_rms = np.sqrt(a_var + a_mean**2), np.sqrt(g_var + g_mean**2), np.sqrt(total[r.SUM_EE] / n)
    cosine = np.where(a_rms * g_rms > 0, (covariance + a_mean * g_mean) / (a_rms * g_rms), 0)
    rel_l2 = np.where(e_rms > 0, np.where(g_rms > 0, e_rms / g_rms * (g_unit / e_unit), np.inf), 0)
    rel_l2[(a_rms == 0) & (g_rms > 0)] = 1  # the two norms are summed differently, and would miss it by a digit
    slope = np.where(g_var > 0, covariance / g_var, a_mean / g_mean)
    has_signal = (total[r.SIGNAL_GG] > 0) | (total[r.SIGNAL_EE] > 0)
    signal = np.where(has_signal, np.sqrt(total[r.SIGNAL_EE] / total[r.SIGNAL_GG]), rel_l2)
    return {
        "cosine": np.clip(cosine, -1, 1),
        "rel_l2_error": rel_l2,
        "mean_abs_error": total[r.SUM_ABS] / n / e_unit,
        "rmse": e_rms / e_unit,
        "max_rel_error": total[r.MAX_REL].copy(),
        "mean_rel_error": total[r.SUM_REL] / n,
        "sum_rel_error": total[r.SUM_REL].copy(),
        "kl_divergence": np.where(
            e_rms > 0,
            np.maximum(total[r.KL_TERMS] / total[r.KL_P] + np.log(total[r.KL_Q] / total[r.KL_P]), 0),
            0,
        ),
        "actual_mean": a_mean / a_unit,
        "actual_std": np.sqrt(a_var) / a_unit,
        "golden_mean": g_mean / g_unit,
        "golden_std": np.sqrt(g_var) / g_unit,
        "signal_error": np.fmax(signal, np.sqrt(total[r.SHARED_REL] / total[r.SHARED])),
        "mean_error": total[r.SUM_E] / n / e_unit,
        "fit_scale": slope * (g_unit / a_unit),
        "fit_offset": (a_mean - slope * g_mean) / a_unit,
        "correlation": np.clip(covariance / np.sqrt(a_var * g_var), -1, 1),
    }


def _overflowed(total: np.ndarray, largest: np.ndarray) -> np.ndarray:
    """An infinity that the golden lacks, NaN for a value out of range, or a value stuck at the type's limit."""
    at_top = (total[r.ACTUAL_MAX] >= largest) & (total[r.GOLDEN_MAX] != total[r.ACTUAL_MAX])
    at_bottom = (total[r.ACTUAL_MIN] <= -largest) & (total[r.GOLDEN_MIN] != total[r.ACTUAL_MIN])
    return (total[r.OVERFLOWS] > 0) | at_top | at_bottom
