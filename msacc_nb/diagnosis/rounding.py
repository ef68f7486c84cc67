"""The relative error that rounding leaves in each row: from its dtype, the grid its values lie on, and `precision=`."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.core import dtype_name, dtype_of, float_limits
from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.forms.levels import FORMATS, even_step
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.values import RowValues
from msacc_nb.errors import DumpError, some
from msacc_nb.tables import is_among

Precision = Any | Mapping[str, Any] | None
"""A dtype or its name, or a dict of them by shell pattern of the op."""

_FEWEST = 16  # fewer values can lie on a grid by chance
_PROBED_ROWS, _PROBED_VALUES = 7, 2048
_INT8_STEPS = 254


def noise_of_type(name: str) -> float:
    """0 for a type that rounds nothing. Quantised values are taken to reach `bits` times their usual size.

    >>> [round(noise_of_type(name), 4) for name in ("bfloat16", "int8", "int64")]
    [0.0016, 0.018, 0.0]
    """
    if limits := float_limits(name):
        return thresholds.ROUNDING_RMS * limits.epsilon
    dtype = dtype_of(name)
    return float(2 * dtype.bits / 2**dtype.bits / 12**0.5) if dtype.kind == "int" and dtype.bits <= 8 else 0.0


def declared_noise(precision: Precision, ops: list[str]) -> np.ndarray:
    codes, names = pd.factorize(declared_types(precision, ops))
    return np.array([noise_of_type(name) if name else 0.0 for name in names])[codes]


def declared_types(precision: Precision, ops: list[str]) -> np.ndarray:
    """For each op, or "". Where patterns overlap, the first holds."""
    types = np.full(len(ops), "", object)
    by_pattern = {} if precision is None else precision if isinstance(precision, Mapping) else {"*": precision}
    for pattern, spelling in reversed(list(by_pattern.items())):
        name = str(getattr(spelling, "__name__", spelling))
        dtype = "float16" if name.lower() in ("tf32", "hf32") else dtype_name(name)
        if not noise_of_type(dtype):
            raise DumpError(f"precision= takes a type such as 'bfloat16', 'float8_e4m3fn' or 'int8', not {name!r}.")
        matches = [op == pattern or fnmatchcase(op, str(pattern)) for op in ops]
        if not any(matches):
            raise DumpError(f"precision= has the pattern {pattern!r}, which fits no op. There are {some(ops)}.")
        types[matches] = dtype
    return types


def rounding_noise(signals: Signals, values: RowValues) -> np.ndarray:
    """It also coarsens `signals.epsilon` where the values show a narrower type than their dtype."""
    signals.epsilon = np.fmax(signals.epsilon, _grid_epsilon(signals))
    underflow = np.nan_to_num(signals.smallest / 12**0.5 / signals.rms, posinf=0)
    underflow = np.minimum(underflow, np.fmax(thresholds.MOST_UNDERFLOW, 3 * signals.epsilon))
    # A step far coarser than the golden's range needs is a fault of calibration, not rounding.
    span = np.where(
        is_among(signals.table, "dtype", "int8", "uint8"), signals["golden_max"] - signals["golden_min"], np.nan
    )
    step = np.where(signals["elements"] > 256, np.fmin(signals.step, span / 64), signals.step)
    if _is_dequantised(signals, values):
        step = 2 * signals.magnitude / _INT8_STEPS
    steps = np.nan_to_num(step / 12**0.5 / signals.rms, posinf=0)
    noise = np.hypot(thresholds.ROUNDING_RMS * signals.epsilon, np.hypot(underflow, steps))
    only_cosine = np.isnan(signals["rel_l2_error"]) & ~signals.checksummed
    noise = np.where(np.isnan(noise) | only_cosine, np.fmax(noise, thresholds.SIX_DECIMALS), noise)
    return np.where(signals.exact, 0, noise)


def _floats(signals: Signals) -> np.ndarray:
    return signals.measured & ~signals.integer & ~signals.quantised & (signals["elements"] >= _FEWEST)


def _grid_epsilon(signals: Signals) -> np.ndarray:
    """A 16-bit golden may be saved as float32, and so may a whole run. One such op among others is a fault."""
    floats, epsilon = _floats(signals), np.full(signals.size, np.nan)
    is_wide = [is_among(signals.table, name, "float32") for name in ("dtype", "golden_dtype")]
    for bits in FORMATS:
        is_golden_narrow = is_wide[1] & floats & (signals["golden_bits"] == bits) & (bits >= 7)
        epsilon[is_golden_narrow] = 2.0**-bits
        on_grid = floats & is_wide[0] & (signals["actual_bits"] == bits) & (signals.differs | is_golden_narrow)
        if on_grid.sum() > thresholds.WIDENED_SHARE * floats.sum():
            return np.where(signals.integer, np.nan, np.fmax(epsilon, 2.0**-bits))
    return epsilon


def _is_dequantised(signals: Signals, values: RowValues) -> bool:
    """Whether the run was int8 throughout, and saved as floats."""
    floats = _floats(signals)
    rows = np.flatnonzero(floats & (signals.error > signals.epsilon) & (signals.epsilon < thresholds.ELEVEN_BITS))
    if len(rows) < max(3, thresholds.WIDENED_SHARE * floats.sum()):
        return False

    def has_steps(row: int) -> bool:
        sample = values.sample(row, _PROBED_VALUES)
        step = sample and even_step(np.unique(np.nan_to_num(sample.actual)).astype(float), signals.epsilon[row])
        return bool(step and signals.magnitude[row] / step > 100)

    probed = rows[np.linspace(0, len(rows) - 1, min(len(rows), _PROBED_ROWS)).astype(int)].tolist()
    return sum(map(has_steps, probed)) > thresholds.WIDENED_SHARE * len(probed)
