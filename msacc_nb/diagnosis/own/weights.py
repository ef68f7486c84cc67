"""Tell wrong weights from wrong arithmetic: only their error is a linear function of the op's input."""

import numpy as np

from msacc_nb.diagnosis.values import Sample

_TOKENS = 128
_SIGNIFICANT = 5.0


def follows_input(given: Sample, made: Sample) -> bool:
    """Whether tokens that are alike have errors that are alike, to the same degree. `made` is against local values."""
    if given.shape[:-1] != made.shape[:-1] or given.start[-1:] != (0,) or made.start[-1:] != (0,):
        return False
    sides = [side.reshape(-1, side.shape[-1]) for side in (given.actual, made.actual - made.golden)]
    inputs, errors = (side[-min(_TOKENS, *map(len, sides)) :].astype(float) for side in sides)
    is_kept = errors.any(1) & inputs.any(1) & np.isfinite(inputs).all(1)
    by_input, by_error = (_likeness(side[is_kept]) for side in (inputs, errors))
    spread = np.linalg.norm(by_input)
    slope = by_input @ by_error / spread**2
    return bool(0.5 < slope < 1.5 and slope * spread * np.sqrt(errors.shape[1]) > _SIGNIFICANT)


def _likeness(tokens: np.ndarray) -> np.ndarray:
    """The cosine of each pair."""
    units = tokens / np.linalg.norm(tokens, axis=1, keepdims=True)
    return (units @ units.T)[np.triu_indices(len(units), 1)]
