"""What has been found about each row so far."""

from dataclasses import dataclass

import numpy as np

from msacc_nb.errors import joined
from msacc_nb.tables import Cause, Clue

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

    def __init__(self, size: int) -> None:
        self.excess, self.inherited, self.cap = np.zeros(size), np.zeros(size), np.full(size, np.inf)
        self.texts: dict[str, dict[int, str]] = {name: {} for name in _TEXTS}
        self.clues: dict[int, list[Clue]] = {}
        self.origins: list[Origin] = []

    def noted(self, row: int, found: str | Clue) -> str:
        """Its words. A clue is also kept as the row's."""
        if isinstance(found, Clue):
            self.clues.setdefault(row, []).append(found)
        return str(found)

    def excuse(self, row: int, why: str, *, counts: bool = True) -> None:
        """Leave a row unjudged. It `counts` as unchecked, unless it holds no result."""
        self.texts["caveat"][row] = why
        if counts:
            self.noted(row, Cause.UNCHECKED.given())

    def move(self, row: int, to: int) -> None:
        """Give another row this one's evidence in place of its own."""
        self.inherited[to], self.cap[to] = self.inherited[row], self.cap[row]
        self.clues[to] = self.clues.pop(row, [])
        for cells in self.texts.values():
            cells.pop(to, None)
            if row in cells:
                cells[to] = cells.pop(row)

    def remark(self, row: int, *found: str | Clue) -> None:
        if words := joined(*(self.noted(row, one) for one in found)):
            self.texts["remark"][row] = joined(self.texts["remark"].get(row), words)
