"""A log axis with a lane below for exact zeros and one above for NaN and inf, so that no row falls off it."""

from math import ceil, floor, log10

import numpy as np

from msacc_nb.plots.style import Spec, axis

_LIMIT = 28  # decades either way; the browser gets heights as float32, and the lanes lie further out


class LogAxis:
    """
    >>> scale = LogAxis(np.array([0, 1e-8, 1e-3]))
    >>> [label for _, label in scale.ticks()]
    ['0', '1e-8', '1e-7', '1e-6', '1e-5', '1e-4', '1e-3']
    """

    def __init__(self, values: np.ndarray) -> None:
        known = np.clip(values[np.isfinite(values) & (values > 0)], 10.0**-_LIMIT, 10.0**_LIMIT)
        self.low, self.high = (floor(log10(known.min())), ceil(log10(known.max()))) if known.size else (-1, 0)
        self.high = max(self.high, self.low + 1)
        self._gap = (self.high - self.low) / 7
        self.has_zero, self.has_top = bool((values == 0).any()), bool(np.isinf(values).any())
        self.zero, self.top = 10.0 ** (self.low - self._gap), 10.0 ** (self.high + self._gap)

    def place(self, values: np.ndarray) -> np.ndarray:
        inside = np.clip(values, 10.0**-_LIMIT, 10.0**_LIMIT)
        return np.where(values == 0, self.zero, np.where(np.isinf(values), self.top, inside))

    @property
    def range(self) -> tuple[float, float]:
        """In decades."""
        return self.low - self._gap * (0.4 + self.has_zero), self.high + self._gap * (0.5 + self.has_top)

    def ticks(self) -> list[tuple[float, str]]:
        powers = range(self.low, self.high + 1, ceil((self.high - self.low) / 6))
        ticks = [(10.0**power, f"{10.0**power:g}" if -2 <= power <= 3 else f"1e{power}") for power in powers]
        return [(self.zero, "0")] * self.has_zero + ticks + [(self.top, "NaN, inf")] * self.has_top

    def spec(self, title: str) -> Spec:
        values, labels = zip(*self.ticks(), strict=True)
        return axis(title, type="log", range=self.range, tickvals=values, ticktext=labels)
