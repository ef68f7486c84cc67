"""A run that was computed in a coarse type but saved in a wider one, as bfloat16 often is in .npy files."""

import numpy as np

from msacc_nb.diagnosis.examiner import Examiner
from msacc_nb.diagnosis.probes.grid import even_step, mantissa_bits
from msacc_nb.diagnosis.signals import ROUNDING_RMS, Signals

_PROBED_ROWS = 7
_PROBED_VALUES = 2048
_KNOWN_MANTISSAS = (10, 7, 3, 2)
_INT8_STEPS = 254


def allow_for_widening(signals: Signals, examiner: Examiner) -> None:
    """If nearly the whole run lies on one coarse grid, that grid is its rounding. In one op it would be a fault."""
    floats = signals.measured & ~signals.integer & ~signals.quantised & (signals["elements"] >= 16)
    rows = np.flatnonzero(floats & (signals.error > 5 * signals.noise))
    if len(rows) < max(4, 0.8 * floats.sum()):
        return
    probed = rows[np.linspace(0, len(rows) - 1, min(len(rows), _PROBED_ROWS)).astype(int)].tolist()
    grids = [_grid_of(signals, examiner, row) for row in probed]
    common = max(set(grids), key=grids.count)
    if not common or grids.count(common) < 0.7 * len(grids):
        return
    if common == _INT8_STEPS:
        noise = np.nan_to_num(2 * signals.magnitude / _INT8_STEPS / 12**0.5 / signals.rms, posinf=0)
    else:
        signals.epsilon = np.where(signals.integer, signals.epsilon, np.fmax(signals.epsilon, 2.0**-common))
        noise = ROUNDING_RMS * signals.epsilon
    signals.noise = np.where(signals.integer, signals.noise, np.maximum(signals.noise, noise))


def _grid_of(signals: Signals, examiner: Examiner, row: int) -> int:
    """A float type's mantissa bits, `_INT8_STEPS`, or 0."""
    sample = examiner.sample(row, _PROBED_VALUES)
    if sample is None:
        return 0
    values = sample.actual[np.isfinite(sample.actual)]
    bits = mantissa_bits(values) if values.size else 0
    if bits in _KNOWN_MANTISSAS and 2.0**-bits > 2 * signals.epsilon[row]:
        return bits
    step = even_step(np.unique(values).astype(float), signals.epsilon[row])
    return _INT8_STEPS if step and signals.magnitude[row] / step > 100 else 0
