"""What has been found about each row so far."""

from dataclasses import dataclass

import numpy as np

from msacc_nb.errors import joined
from msacc_nb.tables import Clue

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
        self.clues: dict[int, list[Clue]] = {}
        self.origins: list[Origin] = []

    def noted(self, row: int, found: str | Clue) -> str:
        """Its words. A clue is also kept as the row's."""
        if isinstance(found, Clue):
            self.clues.setdefault(row, []).append(found)
        return str(found)

    def remark(self, row: int, *found: str | Clue) -> None:
        if words := joined(*(self.noted(row, one) for one in found)):
            self.texts["remark"][row] = joined(self.texts["remark"].get(row), words)
