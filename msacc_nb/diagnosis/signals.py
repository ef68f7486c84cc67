"""A comparison table's columns as arrays, with each row's error."""

from functools import cached_property

import numpy as np
import pandas as pd

from msacc_nb.core import Shape, float_limits, masks
from msacc_nb.diagnosis import thresholds
from msacc_nb.tables import (
    Basis,
    Edges,
    OrderedBy,
    Relation,
    Status,
    as_shape,
    cells,
    group_codes,
    has,
    is_among,
    numbers,
    words,
)

AGAINST_ZERO = 1e12
"""Stands for the infinite relative error against a golden of zeros."""


def error_of(table: pd.DataFrame) -> np.ndarray:
    """The relative error that is judged: the best of the measures that each row has."""
    error = np.fmax(numbers(table, "signal_error"), numbers(table, "estimated_error"))
    if np.isnan(error).any():
        from_cosine = np.sqrt(2 * np.maximum(1 - numbers(table, "cosine"), 0))
        changed = np.minimum(numbers(table, "differing"), 1)  # a checksum's difference has no size
        no_difference = np.where(numbers(table, "max_abs_error") == 0, 0, np.nan)
        for fallback in (numbers(table, "rel_l2_error"), from_cosine, changed, no_difference):
            error = np.where(np.isnan(error), fallback, error)
    return error


def is_broken(table: pd.DataFrame) -> np.ndarray:
    """A NaN or an infinity that the other side lacks, at a position that counts."""
    is_in_padding = (numbers(table, "padded") > 0) & np.isfinite(numbers(table, "signal_error"))
    return ((numbers(table, "nonfinite_mismatches") > 0) | np.isinf(numbers(table, "max_abs_error"))) & ~is_in_padding


def is_missing(table: pd.DataFrame) -> np.ndarray:
    """A golden that the run should have matched: not a constant, nor an op that the compiler removed."""
    return has(table, Status.MISSING) & ~has(table, Relation.NOT_RUN) & ~is_stray(table)


def is_stray(table: pd.DataFrame) -> np.ndarray:
    """A file or object in a dump that is none of its ops' tensors."""
    return is_among(table, "stray", True)


def is_unordered(table: pd.DataFrame) -> np.ndarray:
    """Nothing says what feeds the row, or when it ran."""
    return has(table, OrderedBy.UNKNOWN) & has(table, Edges.NONE)


class Signals:
    """`signals["rmse"]` is that column as floats, and `signals.text("op")` a list.

    `error` is over the whole tensor. `level` is the worst of that and the error by token and by channel, so that
    large values hide nothing. `local` is the error of the worst token, channel or element, and `telling` the same
    without a channel that is merely off.
    """

    def __init__(self, table: pd.DataFrame) -> None:
        self.table, self.size = table, len(table)
        self._numbers: dict[str, np.ndarray] = {}
        self._words: dict[str, list[str]] = {}
        self.broken = is_broken(table)
        error = error_of(table)
        self.measured = has(table, Status.COMPARED) & (self.broken | ~np.isnan(error))
        if "caveat" in table:  # it may differ in a healthy run, so it is neither blamed nor an explanation
            self.measured &= ~(np.array(self.text("caveat"), bool) & (self.broken | (error > 0)))
        self.broken &= self.measured
        error = np.where(_is_clamped_constant(self), 0, np.minimum(error, AGAINST_ZERO))
        self.error = np.where(self.measured & ~np.isnan(error), error, 0)
        self.differs = self.measured & (
            (self.error > 0) | self.broken | (has(table, Basis.CHECKSUM) & (self["differing"] > 0))
        )
        self.is_output = ~is_among(table, "io", "input")
        self.summarised = has(table, Basis.STATISTICS)
        self.checksummed = has(table, Basis.CHECKSUM)
        self.place = group_codes(table, "scope", "step", "rank")
        self.rms = np.hypot(self["golden_mean"], self["golden_std"])
        if "golden_l2_norm" in table:
            self.rms = np.where(np.isnan(self.rms), self["golden_l2_norm"] / np.sqrt(self["elements"]), self.rms)
        self.run = np.nan_to_num(self["run"])
        self.masked = np.abs(self["signal_error"] - self["rel_l2_error"]) > 0.01 * self.error
        self._read_dtypes()
        # A wrong index is wholly wrong, however near its value.
        self.error = np.where(self.exact & (self["mismatch_ratio"] > 0), np.sqrt(self["mismatch_ratio"]), self.error)
        self.magnitude = np.fmax(np.abs(self["golden_min"]), np.abs(self["golden_max"]))
        by_lane = np.fmax(self["token_error"], self["channel_error"])
        peak = np.where(self.masked | self.summarised, 0, self["max_abs_error"] / self.magnitude)
        worst = np.fmax.reduce([self["worst_token_error"], self["worst_channel_error"], peak])
        is_sized = self.differs & ~self.exact & (self.error < AGAINST_ZERO)
        self.level = np.fmax(self.error, np.where(is_sized & np.isfinite(by_lane), by_lane, 0))
        self.local = np.fmax(self.level, np.where(is_sized & np.isfinite(worst), worst, self.differs & self.exact))
        # Weights make some channels far more sensitive than others, while tokens are all treated alike.
        channel = np.where(self["worst_channel_error"] > thresholds.GARBAGE, self["worst_channel_error"], 0)
        self.telling = np.fmin(self.local, np.fmax.reduce([self.level, self["worst_token_error"], channel, peak]))
        self.restated = np.zeros(self.size, bool)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._numbers:
            self._numbers[name] = numbers(self.table, name)
        return self._numbers[name]

    def text(self, name: str) -> list[str]:
        if name not in self._words:
            self._words[name] = words(self.table, name)
        return self._words[name]

    @cached_property
    def shapes(self) -> list[Shape]:
        return [as_shape(cell) or () for cell in cells(self.table, "shape")]

    def restate(self, rows: list[int], error: float, local: float) -> None:
        """For rows whose elements do not correspond one to one, so that the table's figures mislead."""
        self.error[rows], self.level[rows], self.local[rows] = error, error, local
        self.telling[rows] = local
        self.broken[rows], self.differs[rows], self.restated[rows] = False, error > 0, True

    @cached_property
    def carried(self) -> np.ndarray:
        """The error that a row hands to its consumers. Read it only once every row has been restated."""
        return np.where(self.broken, np.inf, self.level)

    @cached_property
    def norm_ratio(self) -> np.ndarray:
        return self._ratio(np.hypot(self["actual_mean"], self["actual_std"]), self.rms)

    @cached_property
    def spread_ratio(self) -> np.ndarray:
        return self._ratio(self["actual_std"], self["golden_std"])

    def _ratio(self, actual: np.ndarray, golden: np.ndarray) -> np.ndarray:
        """1 where it cannot be told. Other tools' result files print means and spreads to three decimals."""
        is_lost = has(self.table, Basis.RESULT) & (np.abs(actual - golden) < 0.005)
        return np.where(np.isfinite(actual / golden) & ~self.masked & ~is_lost, actual / golden, 1)

    @cached_property
    def gain(self) -> np.ndarray:
        """The factor k that best fits actual = k × golden."""
        return np.where(
            np.isnan(self["actual_std"] + self["cosine"]) | self.masked, 1, self["cosine"] * self.norm_ratio
        )

    @cached_property
    def shift(self) -> np.ndarray:
        """The mean error, on the scale of `error`."""
        shift = self["mean_error"] / self.rms
        return np.where(np.isfinite(shift) & ~self.masked, shift, 0)

    def _read_dtypes(self) -> None:
        mine, theirs = (_dtype_facts(self.table, name) for name in ("dtype", "golden_dtype"))
        self.step = np.nan_to_num(np.abs(self["quant_scale"]))
        self.epsilon, self.golden_epsilon = np.fmax(mine[0], theirs[0]), theirs[0]
        self.smallest, self.largest = np.fmax(mine[1], theirs[1]), mine[2]
        self.quantised = self.step > 0
        self.integer = (mine[3] > 0) & ~self.quantised
        self.exact = self.integer & (theirs[3] > 0)


def _is_clamped_constant(signals: Signals) -> np.ndarray:
    """Converters to float16 move an epsilon or a mask constant that does not fit to a value that does."""
    is_single = signals["elements"] == 1
    if not is_single.any():
        return is_single
    actual, golden = signals["actual_max"], signals["golden_max"]
    is_clamped = (golden > 0) & (golden < actual) & (actual < 2e-7) | (golden < masks.FLOAT16) & (actual <= masks.USUAL)
    return is_single & is_clamped & is_among(signals.table, "dtype", "float16")


def _dtype_facts(table: pd.DataFrame, column: str) -> np.ndarray:
    """Rows of epsilon, least value, largest value and whether it is an integer; NaN where the dtype is not known."""
    codes, names = pd.factorize(table[column]) if column in table else (np.full(len(table), -1), [])
    facts: list[tuple[float, ...]] = []
    for name in (*names, ""):
        if limits := float_limits(name):
            facts.append((limits.epsilon, limits.smallest, limits.largest, 0))
        else:
            facts.append((0, 0, np.inf, 1) if name else (np.nan,) * 4)
    return np.array(facts, float)[codes].T
