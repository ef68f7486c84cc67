"""What has been found about each row so far."""

from dataclasses import dataclass

import numpy as np

_TEXTS = ("pattern", "pattern_evidence", "remark", "error_source", "caveat")


@dataclass
class Origin:
    """A row where error starts."""

    row: int
    excess: float
    background: float
    """The error that its inputs already had."""
    is_random: bool = False
    reached: bool = False
    """Whether a consumer shows its error."""


class Trace:
    """The evidence columns. `texts` holds only the cells that are not empty."""

    def __init__(self, upstream: np.ndarray, excess: np.ndarray) -> None:
        self.upstream, self.excess = upstream, excess
        self.inherited = np.zeros(len(excess))
        self.cap = np.full(len(excess), np.inf)
        self.texts: dict[str, dict[int, str]] = {name: {} for name in _TEXTS}
        self.origins: list[Origin] = []

    def remark(self, row: int, words: str) -> None:
        if words:
            self.texts["remark"][row] = "; ".join(filter(None, (self.texts["remark"].get(row), words)))
