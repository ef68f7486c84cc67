"""A structure found in a tensor's error."""

from typing import NamedTuple

from msacc_nb.tables import Clue


class Pattern(NamedTuple):
    kind: str
    evidence: str | Clue
    share: float
    """How much of the squared error it explains."""
    excess: float = 0.0
    """Above 1, more than healthy inputs and rounding could produce."""
    signature: str = ""
    """Names a structure too exact to grow out of other faults, so that only the same one upstream explains it."""

    @property
    def fit(self) -> float:
        """Several structures can cover one error, as the last rows do a tail. The more specific one says more."""
        return max(self.share, 0.9) + 0.1 if self.signature else self.share - 0.15 * (self.kind == "channel")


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
