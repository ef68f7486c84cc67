"""Read the values of a few candidates, within a budget, and find the structure of their error."""

from collections.abc import Callable, Iterator
from math import prod
from typing import TypeVar

import numpy as np

from msacc_nb.analysis.diagnosis.allowance import Allowance
from msacc_nb.analysis.diagnosis.pattern import Pattern, explains, near_one
from msacc_nb.analysis.diagnosis.probes import grid, lanes, rearrangement, stretches
from msacc_nb.analysis.diagnosis.probes.sample import Cells, Sample, read_sample, without_masks
from msacc_nb.analysis.diagnosis.signals import Signals
from msacc_nb.analysis.loading import iter_pair, pair_shape
from msacc_nb.core.form import Shape
from msacc_nb.errors import DumpError

SAMPLE = 1 << 16
LARGEST_LOADED = 1 << 22
"""A test that needs whole tensors skips larger ones."""

_LOADING = ("path", "offset", "dtype", "shape", "layout", "storage")
_CELLS = ("tensor", "quant_scale", "quant_offset", *_LOADING, *(f"golden_{name}" for name in _LOADING))
_LEAST_SCANNED = 1 << 24
_LONGEST_TAIL = 1 << 20

Result = TypeVar("Result")


class Examiner:
    def __init__(self, signals: Signals, read_files: bool) -> None:
        self._signals = signals
        self._columns = {name: signals.table[name].array for name in _CELLS if name in signals.table}
        self._read_files = read_files and "golden_path" in signals.table
        self._scans_left = max(_LEAST_SCANNED, 0.1 * np.nansum(signals["elements"]))

    def read(self, row: int, probe: Callable[[Cells, Shape], Result]) -> Result | None:
        """The probe's answer, or None for a row whose values cannot be had."""
        if not self._read_files:
            return None
        cells = {name: column[row] for name, column in self._columns.items()}
        try:
            return probe(cells, pair_shape(cells))
        except DumpError:
            return None

    def sample(self, row: int, limit: int = SAMPLE) -> Sample | None:
        return self.read(row, lambda cells, shape: read_sample(cells, shape, limit))

    def whole(self, row: int) -> Sample | None:
        return self.sample(row, LARGEST_LOADED) if self._signals["elements"][row] <= LARGEST_LOADED else None

    def patterns(self, row: int, allowance: Allowance, thorough: bool) -> list[Pattern]:
        """From a sample or, if `thorough` and while the budget lasts, from the whole tensor."""
        elements = self._signals["elements"][row]
        thorough = thorough and elements > SAMPLE and self._scans_left > 0
        self._scans_left -= elements * thorough
        found = self.read(row, lambda cells, shape: list(self._probe(row, cells, shape, allowance, thorough)))
        return [pattern for pattern in found or () if pattern]

    def _probe(
        self, row: int, cells: Cells, shape: Shape, allowance: Allowance, thorough: bool
    ) -> Iterator[Pattern | None]:
        signals = self._signals
        sample = read_sample(cells, shape, SAMPLE)
        actual, golden = without_masks(sample.actual, sample.golden)
        if not actual.size:
            return
        if signals.masked[row]:
            yield _masked_scale(actual, golden)
        if self._has_golden_values(row) and (sample.is_whole or thorough):
            yield self._layout(row, sample)
        blocks = _blocks(cells) if thorough else [(sample.start, actual, golden)]
        unit = signals.rms[row] if signals.rms[row] > 0 and not signals.masked[row] else 1.0
        is_exact = allowance.upstream < 2 * allowance.rounding
        yield lanes.channel(lanes.sum_lanes(blocks, shape, unit), allowance, is_exact)
        if not sample.is_whole:
            end = _flat_end(cells, shape, _LONGEST_TAIL if thorough else SAMPLE // 4)
        else:
            end = actual.ravel(), golden.ravel()
        yield stretches.tail(*end, prod(shape), signals["rmse"][row], allowance)
        if (cores := signals["blockdim"][row]) > 1 and (thorough or sample.is_whole) and cores <= prod(shape):
            yield stretches.by_core(cells, shape, int(cores))
        if not (signals.integer[row] or signals.quantised[row]):
            extremes, epsilon = (signals["actual_min"][row], signals["actual_max"][row]), signals.epsilon[row]
            yield grid.even_steps(actual, golden, extremes, epsilon, allowance) or grid.short_mantissa(
                actual, golden, epsilon, allowance
            )

    def _has_golden_values(self, row: int) -> bool:
        """Whether the mean and spread agree far better than the elements do."""
        signals = self._signals
        apart = max(abs(signals[f"actual_{name}"][row] - signals[f"golden_{name}"][row]) for name in ("mean", "std"))
        is_large = signals["rmse"][row] > 0.03 * signals["golden_std"][row]
        return bool(signals.masked[row] or (is_large and apart < 0.25 * signals["rmse"][row]))

    def _layout(self, row: int, sample: Sample) -> Pattern | None:
        signals = self._signals
        whole = sample if sample.is_whole else self.whole(row)
        if whole is None:
            return self._layout_of_large(row, sample.shape)
        actual, golden = (np.nan_to_num(side, posinf=0, neginf=0) for side in whole[:2])
        is_scrambled = signals["correlation"][row] < 0.9
        return rearrangement.rearranged(actual, golden) or (
            rearrangement.reordered(actual, golden) if is_scrambled else None
        )

    def _layout_of_large(self, row: int, shape: Shape) -> Pattern | None:
        """The batch axis seldom moves, so its last item may show what happened to the others."""
        signals = self._signals
        item = self.sample(row, prod(shape[1:])) if 1 < prod(shape[1:]) <= LARGEST_LOADED else None
        if item and (found := rearrangement.rearranged(*without_masks(item.actual, item.golden))):
            return found
        spread = signals["golden_std"][row]
        figures = ("mean", "std", "min", "max")
        apart = max(abs(signals[f"actual_{name}"][row] - signals[f"golden_{name}"][row]) for name in figures)
        if apart < 0.01 * signals.magnitude[row] and signals["rmse"][row] > 0.5 * spread:
            correlation = f"their correlation is {signals['correlation'][row]:.2f}"
            return Pattern("layout", f"mean, spread and range match the golden's, but {correlation}", 0.9)
        return None


def _blocks(cells: Cells) -> Iterator[lanes.Block]:
    for box, actual, golden in iter_pair(cells):
        yield (box.start, *without_masks(actual, golden))


def _flat_end(cells: Cells, shape: Shape, limit: int) -> tuple[np.ndarray, np.ndarray]:
    sample = read_sample(cells, shape, limit, contiguous=True)
    return without_masks(sample.actual.ravel(), sample.golden.ravel())


def _masked_scale(actual: np.ndarray, golden: np.ndarray) -> Pattern | None:
    """The table's fit includes the mask constants, which swamp it."""
    error = np.subtract(actual, golden, dtype=float)
    total, kept = np.square(error).sum(), np.count_nonzero((actual != 0) | (golden != 0))
    slope, mean = (error * golden).sum() / np.square(golden, dtype=float).sum(), error.sum() / max(kept, 1)
    share, kind, formula = max(
        (slope * (error * golden).sum() / total, "scale", f"{near_one(1 + slope)} × golden"),
        (mean * error.sum() / total, "offset", f"golden {mean:+.3g}"),
    )
    return Pattern(kind, f"outside the mask, actual ≈ {formula}, {explains(share)}", share) if share > 0.7 else None
