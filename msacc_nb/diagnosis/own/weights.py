"""Tell wrong weights from wrong arithmetic: only their error is a linear function of the op's input."""

import numpy as np

from msacc_nb.diagnosis.values import Sample

TOKENS, CHANNELS = 128, 512
"""How many of the last are looked at."""

_SIGNIFICANT = 5.0
_DIRECTIONS, _FEWEST_TOKENS, _FEWEST_CHANNELS = 4, 16, 32


def follows_input(given: Sample, made: Sample) -> bool:
    """Whether tokens that are alike have errors that are alike, to the same degree. `made` is against local values."""
    if not (sides := _by_token(given, made)):
        return False
    by_input, by_error = map(_likeness, sides)
    spread = np.linalg.norm(by_input)
    slope = by_input @ by_error / spread**2
    return bool(0.5 < slope < 1.5 and slope * spread * np.sqrt(sides[1].shape[1]) > _SIGNIFICANT)


def linear_growth(given: Sample, made: Sample, noise: np.ndarray) -> float:
    """How much more than the noise the error gathers in the few directions in which the tokens differ most.

    A large bias makes the output's rounding as large as a fault in the weights. But rounding has no direction.
    """
    sides = _by_token(given, made, noise)
    if not sides or len(sides[0]) < _FEWEST_TOKENS or sides[1].shape[1] < _FEWEST_CHANNELS:
        return 0.0
    sizes = np.linalg.norm(sides[0], axis=1, keepdims=True)
    inputs, *errors = (side / sizes - (side / sizes).mean(0) for side in sides)
    directions = np.linalg.eigh(inputs @ inputs.T).eigenvectors[:, ::-1]
    energies = (np.square(directions.T @ side).sum(1) for side in errors)
    actual, healthy = (energy[:_DIRECTIONS].mean() / energy[_DIRECTIONS:].mean() for energy in energies)
    return float(np.nan_to_num(actual / healthy, posinf=0))


def last_tokens(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, values.shape[-1])[-TOKENS:, -CHANNELS:].astype(float)


def _by_token(given: Sample, made: Sample, *more: np.ndarray) -> list[np.ndarray]:
    """The inputs and errors of the same tokens, without padding."""
    if len(made.shape) < 2 or given.shape[:-1] != made.shape[:-1]:
        return []
    sides = [given.actual.reshape(-1, given.actual.shape[-1]), last_tokens(made.actual - made.golden), *more]
    sides = [side[-min(map(len, sides)) :].astype(float) for side in sides]
    is_kept = sides[0].any(1) & sides[1].any(1) & np.isfinite(sides[0]).all(1)
    return [side[is_kept] for side in sides]


def _likeness(tokens: np.ndarray) -> np.ndarray:
    """The cosine of each pair."""
    units = tokens / np.linalg.norm(tokens, axis=1, keepdims=True)
    return (units @ units.T)[np.triu_indices(len(units), 1)]
