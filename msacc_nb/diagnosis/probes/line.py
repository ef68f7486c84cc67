"""A wrong factor or a wrong constant, fitted to values rather than to the table's figures."""

import numpy as np

from msacc_nb.diagnosis.pattern import Pattern, explains, near_one, signed


def factor_or_constant(actual: np.ndarray, golden: np.ndarray) -> Pattern | None:
    """Elements that are 0 on both sides do not count."""
    error = np.subtract(actual, golden, dtype=float)
    total, kept = np.square(error).sum(), np.count_nonzero((actual != 0) | (golden != 0))
    slope, mean = (error * golden).sum() / np.square(golden, dtype=float).sum(), error.sum() / max(kept, 1)
    share, kind, formula = max(
        (slope * (error * golden).sum() / total, "scale", f"{near_one(1 + slope)} × golden"),
        (mean * error.sum() / total, "offset", f"golden {signed(mean)}"),
    )
    return Pattern(kind, f"actual ≈ {formula}, {explains(share)}", share) if share > 0.7 else None
