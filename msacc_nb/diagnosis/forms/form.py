"""A form found in a tensor's error, and words for its figures."""

from typing import NamedTuple

import numpy as np

from msacc_nb.tables import Clue


class ErrorForm(NamedTuple):
    kind: str
    evidence: str | Clue
    share: float
    """How much of the squared error it explains."""
    size: float = 0.0
    """The relative error that it accounts for, against the values where it lies."""
    mark: str = ""
    """Names a form so exact that neither rounding nor another form grows into it."""
    detail: float = 0.0
    """Several forms can cover one error, as the last rows do a tail. This favours the one that says more."""

    @property
    def fit(self) -> float:
        return (max(self.share, 0.8) if self.mark and self.share > 0.15 else self.share) + self.detail

    def with_details(self, other: ErrorForm | None) -> ErrorForm:
        return other._replace(evidence=f"{self.evidence}; {other.evidence}") if other else self


def listed(indices: np.ndarray, one: str = "index", several: str = "indices") -> str:
    """
    >>> listed(np.array([4])), listed(np.array([1, 16, 17, 18]), "token", "tokens")
    ('index 4', 'tokens 1, 16 to 18')
    """
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    parts = [f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs[:4]]
    more = f" and {sum(map(len, runs[4:]))} more" if len(runs) > 4 else ""
    return f"{one if len(indices) == 1 else several} {', '.join(parts)}{more}"


def squares(values: np.ndarray) -> np.float64:
    flat = values.ravel()
    return np.einsum("i,i->", flat, flat, dtype=float)


def token_rows(values: np.ndarray, is_image: bool) -> np.ndarray:
    """A row for each token or pixel, and a column for each channel."""
    axis = 1 if is_image else -1
    return np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])


def percent(share: float) -> str:
    """
    >>> percent(0.9984), percent(0.5), percent(0.00012)
    ('99.8%', '50%', '0.012%')
    """
    return f"{100 * min(share, 1):.3g}%"


def explains(share: float) -> str:
    return f"which explains {percent(share)} of the error"


def signed(value: float) -> str:
    return f"{'−' if value < 0 else '+'} {abs(value):.3g}"


def near_one(factor: float) -> str:
    """With enough digits to tell it from 1.

    >>> near_one(1.1), near_one(1.00123), near_one(0.000123)
    ('1.10', '1.0012', '0.000123')
    """
    if not 0.1 <= abs(factor) < 1e4:
        return f"{factor:.3g}"
    digits = next((count for count in range(2, 9) if abs(factor - 1) >= 9.5 * 10.0**-count), 2)
    return f"{factor:.{digits}f}"
