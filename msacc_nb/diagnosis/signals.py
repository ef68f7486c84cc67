"""A comparison table's columns as arrays, with each row's error and the rounding that its dtype explains."""

from functools import cached_property

import numpy as np
import pandas as pd

from msacc_nb.core import dtype_of, float_limits, masks
from msacc_nb.tables import Basis, Edges, OrderedBy, Relation, Status, group_codes, has, is_among, numbers, words

ROUNDING_RMS = 0.21
"""Rounding to nearest leaves this root-mean-square relative error, in units of the type's epsilon."""

_SIX_DECIMALS = 1e-3  # the least error that a cosine printed to six decimals can show
_AGAINST_ZERO = 1e12  # stands for the infinite relative error against a golden of zeros
_MOST_UNDERFLOW = 0.03  # past this share, values lost below a 16-bit type's range are a fault, not rounding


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
    """A NaN or an infinity that the other side lacks."""
    return (numbers(table, "nonfinite_mismatches") > 0) | np.isinf(numbers(table, "max_abs_error"))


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
    """`signals["rmse"]` is that column as floats, and `signals.text("op")` a list."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table, self.size = table, len(table)
        self._numbers: dict[str, np.ndarray] = {}
        self._words: dict[str, list[str]] = {}
        self.broken = is_broken(table)
        error = error_of(table)
        self.measured = has(table, Status.COMPARED) & (self.broken | ~np.isnan(error))
        self.excused = np.zeros(self.size, bool)
        if "caveat" in table:  # it may differ in a healthy run, so it is neither blamed nor an explanation
            self.excused = np.array(self.text("caveat"), bool) & (self.broken | (error > 0))
        self.measured &= ~self.excused
        self.broken &= self.measured
        error = np.where(_is_clamped_constant(self), 0, np.minimum(error, _AGAINST_ZERO))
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

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._numbers:
            self._numbers[name] = numbers(self.table, name)
        return self._numbers[name]

    def text(self, name: str) -> list[str]:
        if name not in self._words:
            self._words[name] = words(self.table, name)
        return self._words[name]

    @cached_property
    def carried(self) -> np.ndarray:
        """The error that a row hands to its consumers."""
        return np.where(self.broken, np.inf, self.error)

    @cached_property
    def magnitude(self) -> np.ndarray:
        return np.fmax(np.abs(self["golden_min"]), np.abs(self["golden_max"]))

    @cached_property
    def peak(self) -> np.ndarray:
        """The worst element's error, as a share of the largest golden value."""
        return np.where(self["max_abs_error"] > 0, self["max_abs_error"] / self.magnitude, 0)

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
        step = np.nan_to_num(np.abs(self["quant_scale"]))
        self.epsilon, self.golden_epsilon = np.fmax(mine[0], theirs[0]), theirs[0]
        self.smallest, self.largest = np.fmax(mine[1], step / 50), mine[2]
        self.quantised = step > 0
        self.integer = (mine[3] > 0) & ~self.quantised
        self.exact = self.integer & (theirs[3] > 0)
        underflow = np.nan_to_num(np.fmax(mine[1], theirs[1]) / 12**0.5 / self.rms, posinf=0)
        underflow = np.minimum(underflow, np.fmax(_MOST_UNDERFLOW, 3 * self.epsilon))
        # A step far coarser than the golden's range needs is a fault of calibration, not rounding.
        needed = np.where(
            is_among(self.table, "dtype", "int8", "uint8"), self["golden_max"] - self["golden_min"], np.nan
        )
        step = np.where(self["elements"] > 256, np.fmin(step, needed / 64), step)
        steps = np.nan_to_num(step / 12**0.5 / self.rms, posinf=0)
        noise = np.hypot(ROUNDING_RMS * self.epsilon, np.hypot(underflow, steps))
        only_cosine = np.isnan(self["rel_l2_error"]) & ~self.checksummed
        noise = np.where(np.isnan(noise) | only_cosine, np.fmax(noise, _SIX_DECIMALS), noise)
        self.noise = np.where(self.exact, 0, noise)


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


def is_byte(dtype: str) -> bool:
    """Whether it is an integer type that quantised models compute in."""
    return dtype_of(dtype).kind == "int" and dtype_of(dtype).bits <= 8
