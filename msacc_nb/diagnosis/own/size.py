"""How far an op's own error exceeds what a correct kernel leaves."""

from math import prod

import numpy as np
import pandas as pd

from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.own.errors import Figures, by_token
from msacc_nb.diagnosis.roles import traits_of
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.size.scoring import CERTAIN
from msacc_nb.tables import group_codes

_USUAL = ("signal_error", "token_error", "channel_error")
_WORST = ("worst_token_error", "worst_channel_error")


def own_excess(own: Signals, noise: Figures, floor: np.ndarray) -> np.ndarray:
    """`own` has each row against its local values, and `floor` is what rounding the row itself leaves."""
    # The noise of one token is a single draw, so the decoding steps of an op share the worst of theirs.
    alike = group_codes(own.table, "op", "io", "slot", "elements")
    noise = noise | {name: pd.Series(noise[name]).groupby(alike).transform("max").to_numpy() for name in _USUAL}
    # Float32's noise allows for factors that are cut to 11 bits, which shrinks a product. Rounded ones leave less.
    is_rounded = (
        (own.epsilon < 1e-6)
        & (own.gain > 1 - thresholds.SHRUNK)
        & ["product" in traits_of(own, row) for row in range(own.size)]
    )
    spare = np.where(is_rounded & (by_token(noise) < 4 * thresholds.ELEVEN_BITS), thresholds.TRUNCATION, 1)
    noise |= {name: noise[name] / spare for name in _USUAL}
    level, tokens = np.fmax(by_token(noise), floor), np.array([max(prod(shape[:-1]), 1) for shape in own.shapes])
    # Where a few values carry the tensor, how they round is luck.
    carrying = own["elements"] * np.nan_to_num((own.rms / own.magnitude) ** 2, nan=1)
    counts = (carrying, carrying * tokens, own["elements"] / 4)
    usual = [
        own[name]
        / np.fmax(noise[name], floor)
        / (1 + thresholds.LUCK / np.fmax(count, 1) + thresholds.TOKENS_LUCK / tokens)
        for name, count in zip(_USUAL, counts, strict=True)
    ]
    worst = [own[name] / np.fmax(noise[name], level) for name in _WORST]
    worst.append(~own.masked * own["max_abs_error"] / np.fmax(noise["max_abs_error"], 2 * floor * own.magnitude))
    excess = np.fmax.reduce(usual) / thresholds.OWN_ERROR
    excess = np.where(
        own.quantised, excess / thresholds.CLIPPING, np.fmax(excess, np.fmax.reduce(worst) / thresholds.OWN_LOCAL_ERROR)
    )
    excess = np.where(own.restated, own.error / (thresholds.OWN_ERROR * level), excess)
    excess = np.where(own.exact, own.error**2 / (thresholds.OWN_ERROR * noise["mismatch_ratio"]), excess)
    return np.where(own.broken, CERTAIN, np.where(own.differs, np.fmin(np.nan_to_num(excess), CERTAIN / 10), 0))
