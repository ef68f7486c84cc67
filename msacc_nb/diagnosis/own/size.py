"""How far an op's own error exceeds what a correct kernel leaves."""

from math import prod

import numpy as np

from msacc_nb.diagnosis.own.errors import Figures, by_token
from msacc_nb.diagnosis.signals import Signals

OWN_ERROR = 2.0
OWN_LOCAL_ERROR = 5.0
CLIPPING = 2.0
LUCK = 8.0
CLOSE_CALL = 8.0

CERTAIN = 1e6


def own_excess(own: Signals, noise: Figures, floor: np.ndarray) -> np.ndarray:
    """`own` has each row against its local values, and `floor` is what rounding the row itself leaves."""
    level = np.fmax(by_token(noise), floor)
    # Where a few values carry the tensor, how they round is luck.
    carrying = own["elements"] * np.nan_to_num((own.rms / own.magnitude) ** 2, nan=1)
    tokens = np.array([prod(shape[:-1]) for shape in own.shapes])
    counts = {"signal_error": carrying, "token_error": carrying * tokens, "channel_error": own["elements"] / 4}
    usual = [
        own[name] / np.fmax(noise[name], floor) / (OWN_ERROR * (1 + LUCK / np.fmax(count, 1)))
        for name, count in counts.items()
    ]
    local = [own[name] / np.fmax(noise[name], level) for name in ("worst_token_error", "worst_channel_error")]
    local.append(~own.masked * own["max_abs_error"] / np.fmax(noise["max_abs_error"], 2 * floor * own.magnitude))
    # A calibration clips a few values on purpose.
    excess = np.fmax.reduce(usual)
    excess = np.where(own.quantised, excess / CLIPPING, np.fmax(excess, np.fmax.reduce(local) / OWN_LOCAL_ERROR))
    excess = np.where(own.restated, own.error / (OWN_ERROR * level), excess)
    excess = np.where(own.exact, own.error**2 / (OWN_ERROR * noise["mismatch_ratio"]), excess)
    return np.where(own.broken, CERTAIN, np.where(own.differs, np.fmin(np.nan_to_num(excess), CERTAIN / 10), 0))
