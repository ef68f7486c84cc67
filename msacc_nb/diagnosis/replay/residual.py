"""The structure of what an op's output differs by from its replay."""

from collections.abc import Iterator

import numpy as np

from msacc_nb.diagnosis.allowance import Allowance
from msacc_nb.diagnosis.pattern import Pattern
from msacc_nb.diagnosis.probes import grid, lanes, line, plateau, rearrangement, stretches
from msacc_nb.diagnosis.probes.sample import Sample, scan_of_piece


def structure_of(replay: Sample, epsilon: float, allowance: Allowance) -> Pattern | None:
    """`replay.golden` is what a healthy op makes of the actual inputs."""
    found = (pattern for pattern in _patterns(replay, epsilon, allowance) if pattern and pattern.share >= 0.5)
    return max(found, key=lambda pattern: pattern.fit, default=None)


def _patterns(replay: Sample, epsilon: float, allowance: Allowance) -> Iterator[Pattern | None]:
    actual, expected = replay.actual, replay.golden
    yield line.factor_or_constant(actual, expected)
    yield plateau.clamped(actual, expected)
    scan = scan_of_piece((replay.start, actual, expected))
    yield lanes.channel(lanes.sum_lanes(scan, replay.shape, 1), allowance, np.inf)
    yield grid.even_steps(actual, expected, (actual.min(), actual.max()), epsilon, allowance)
    if replay.is_whole:
        yield stretches.tail(actual.ravel(), expected.ravel(), replay.shape, 0, allowance)
        yield rearrangement.rearranged(actual, expected)
