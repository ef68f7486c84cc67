"""Read the values of a few candidates, within a budget, and find the structure of their error."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from math import prod
from weakref import proxy

import numpy as np

from msacc_nb.core import Shape
from msacc_nb.diagnosis.allowance import Allowance
from msacc_nb.diagnosis.jumps import NEW
from msacc_nb.diagnosis.pattern import Pattern
from msacc_nb.diagnosis.probes import evenness, grid, lanes, line, rearrangement, stretches
from msacc_nb.diagnosis.probes.nonfinite import golden_peak
from msacc_nb.diagnosis.probes.plateau import measure_plateau, pile_at
from msacc_nb.diagnosis.probes.sample import (
    Cells,
    Sample,
    Scan,
    corner_start,
    read_corner,
    scan_of_piece,
    scan_of_whole,
    without_masks,
)
from msacc_nb.diagnosis.probes.spike import describe_worst
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.table_patterns import Clamp, clamp_of, describe_clamp
from msacc_nb.errors import DumpError
from msacc_nb.measuring.cores import error_by_core
from msacc_nb.measuring.loading import pair_shape

SAMPLE = 1 << 16
LARGEST_LOADED = 1 << 22
"""A test that needs whole tensors skips larger ones."""

_LOADING = ("path", "offset", "dtype", "shape", "layout", "storage")
_CELLS = (
    "tensor",
    "quant_scale",
    "quant_offset",
    "rtol",
    "atol",
    "masked",
    *_LOADING,
    *(f"golden_{name}" for name in _LOADING),
)
_KEPT = 16
_LEAST_SCANNED = 1 << 24
_LONGEST_TAIL = 1 << 20


class Examiner:
    def __init__(self, signals: Signals, read_files: bool) -> None:
        self._signals = signals
        self._columns = {name: signals.table[name].array for name in _CELLS if name in signals.table}
        self._read_files = read_files and "golden_path" in signals.table
        # An op's sample is also the next few ops' input. A cycle here would keep the table's arrays alive.
        self._opened = lru_cache(_KEPT)(partial(Examiner._open, proxy(self)))
        self.corner = lru_cache(_KEPT)(partial(Examiner._corner, proxy(self)))
        self._scans_left = max(_LEAST_SCANNED, 0.1 * np.nansum(signals["elements"]))

    def read[Result](self, row: int, probe: Callable[[Cells, Shape], Result]) -> Result | None:
        """The probe's answer, or None for a row whose values cannot be had."""
        if not self._read_files:
            return None
        try:
            return probe(*self._opened(row))
        except DumpError:
            return None

    def _open(self, row: int) -> tuple[Cells, Shape]:
        cells = {name: column[row] for name, column in self._columns.items()}
        return cells, pair_shape(cells)

    def shape(self, row: int) -> Shape:
        return self.read(row, lambda _, shape: shape) or ()

    def sample(self, row: int, limit: int = SAMPLE) -> Sample | None:
        start = self.read(row, lambda _, shape: corner_start(shape, limit))
        if start is None:
            return None
        return self.corner(row, start) if limit <= SAMPLE else self._corner(row, start)

    def _corner(self, row: int, start: tuple[int, ...]) -> Sample | None:
        return self.read(row, lambda cells, shape: read_corner(cells, shape, start))

    def whole(self, row: int) -> Sample | None:
        return self.sample(row, LARGEST_LOADED) if self._signals["elements"][row] <= LARGEST_LOADED else None

    def patterns(self, row: int, allowance: Allowance, look: int = SAMPLE, thorough: bool = False) -> list[Pattern]:
        """From `look` values or, if `thorough` and while the budget lasts, from the whole tensor."""
        thorough = thorough and self._may_scan(row)
        found = self.read(row, lambda cells, shape: list(self._probe(row, cells, shape, allowance, look, thorough)))
        return [pattern for pattern in found or () if pattern]

    def across_lanes(self, row: int, probe: evenness.Probe) -> list[evenness.Agreement]:
        sample = self.sample(row)
        return probe(*without_masks(sample.actual, sample.golden)) if sample else []

    def overflow(self, row: int, pattern: Pattern) -> Pattern:
        """Add whether the true values are too large for the dtype, or something inside the op went wrong."""
        signals = self._signals
        peak = self.read(row, lambda cells, _: golden_peak(cells)) if self._may_scan(row) else None
        if peak is None or pattern.kind != "overflow":
            return pattern
        limit, dtype = signals.largest[row], signals.text("dtype")[row]
        if peak > limit:
            cause = f"the golden reaches {peak:.6g} there, which exceeds {dtype}'s limit of {limit:.6g}"
        else:
            cause = f"the golden is at most {peak:.4g} there, so a step inside the op overflows or is undefined"
        return pattern._replace(evidence=f"{pattern.evidence}; {cause}")

    def spike(self, row: int) -> Pattern | None:
        """Name the worst element, if it holds a good part of a larger tensor's error."""
        signals = self._signals
        squared = signals["rmse"][row] ** 2 * signals["elements"][row]
        share = signals["max_abs_error"][row] ** 2 / squared
        if not (share > max(0.05, 30 / signals["elements"][row]) and self._may_scan(row)):
            return None
        worst = self.read(row, lambda cells, _: describe_worst(scan_of_whole(cells), squared))
        return Pattern("unknown", f"relative error {signals.error[row]:.3g}; {worst}", share) if worst else None

    def pile(self, row: int, look: int) -> Pattern | None:
        """Values heaped at both ends of the range. It needs no golden in step, so it shows behind any fault."""
        signals = self._signals
        least, most = signals["actual_min"][row], signals["actual_max"][row]
        sample = self.sample(row, look) if 0 < most < signals["golden_max"][row] and least in (0, -most) else None
        if sample is None or signals.epsilon[row] > 0.01 or signals.quantised[row]:
            return None
        count = pile_at(sample.actual, most) + (pile_at(sample.actual, least) if least else 0)
        if count < max(8, 0.002 * sample.actual.size):
            return None
        values = f"{count:,} of {sample.actual.size:,} values"
        evidence = f"{values} stop at {most:.5g} while the golden reaches {signals['golden_max'][row]:.5g}"
        return Pattern("saturation", evidence, 0.6, NEW, "saturation")

    def has_repeats(self, row: int, look: int) -> bool:
        """Whether the ties at the end where the range falls short are no more than the values beside them have."""
        clamp, sample = clamp_of(self._signals, row), self.sample(row, look)
        return bool(
            clamp and sample and (sample.actual == clamp.limit).sum() > 1 and not pile_at(sample.actual, clamp.limit)
        )

    def _may_scan(self, row: int) -> bool:
        """The first scan may be of any size."""
        if self._scans_left <= 0:
            return False
        self._scans_left -= self._signals["elements"][row]
        return True

    def _probe(
        self, row: int, cells: Cells, shape: Shape, allowance: Allowance, look: int, thorough: bool
    ) -> Iterator[Pattern | None]:
        signals = self._signals
        sample = self.sample(row, look)
        if sample is None:
            return
        actual, golden = without_masks(sample.actual, sample.golden)
        if not actual.size:
            return
        thorough = thorough and not sample.is_whole
        piece = scan_of_piece((sample.start, actual, golden))
        if signals.masked[row]:
            yield _masked_scale(actual, golden)
        if self._has_golden_values(row) and (sample.is_whole or thorough or signals["elements"][row] <= 4 * SAMPLE):
            yield self._layout(row, sample)
        clamp = clamp_of(signals, row)
        if clamp and signals["clipped"][row] >= 2 and clamp.lost > 2 * min(allowance.plain, 0.01):
            is_scanned = not sample.is_whole and (thorough or (clamp.lost > 0.1 and self._may_scan(row)))
            yield self._plateau(row, clamp, scan_of_whole(cells) if is_scanned else piece, allowance)
        unit = 1.0 if signals.masked[row] or 1e-6 < signals.rms[row] < 1e6 else signals.rms[row] or 1.0
        all_lanes = lanes.sum_lanes(scan_of_whole(cells) if thorough else piece, shape, unit)
        yield lanes.channel(all_lanes, allowance, least=self._least_zeroed(row, allowance) / unit)
        if sample.is_whole:
            end = actual.ravel(), golden.ravel()
        else:
            end = _flat_end(cells, shape, _LONGEST_TAIL if thorough else look // 4)
        yield stretches.tail(*end, shape, signals["rmse"][row], allowance)
        if signals["blockdim"][row] > 1 and (thorough or sample.is_whole):
            yield stretches.one_core(error_by_core(cells, int(signals["blockdim"][row])))
        if not (signals.integer[row] or signals.quantised[row]):
            extremes, epsilon = (signals["actual_min"][row], signals["actual_max"][row]), signals.epsilon[row]
            steps = grid.even_steps(actual, golden, extremes, epsilon, allowance)
            yield steps or grid.short_mantissa(actual, golden, epsilon, allowance)

    def _least_zeroed(self, row: int, allowance: Allowance) -> float:
        """The least golden value that no healthy op turns into 0. A rectifier may zero any small one."""
        signals = self._signals
        is_exact = allowance.upstream < 2 * allowance.rounding and signals["golden_min"][row] != 0
        is_signed = signals["actual_min"][row] < -0.5 * signals["actual_std"][row]
        share = allowance.rounding if is_exact else 0.2 if is_signed else np.inf
        if allowance.amplified > 4 * allowance.upstream:  # a difference of rounded values is often exactly 0
            share = max(share, 2 * allowance.amplified)
        return max(100 * signals.smallest[row], share * signals.rms[row])

    def _plateau(self, row: int, clamp: Clamp, scan: Scan, allowance: Allowance) -> Pattern | None:
        signals = self._signals
        other_limit = signals["actual_min" if clamp.sign > 0 else "actual_max"][row]
        count, squares, varies = measure_plateau(scan, clamp.limit, clamp.sign, other_limit)
        if not varies:
            return None
        share = min(squares / (signals["rmse"][row] ** 2 * signals["elements"][row]), 1)
        # Rounding puts a few elements at an extreme, a coarse type many, and a quantiser its outliers.
        is_coarse = signals.epsilon[row] > 0.01 or signals.quantised[row]
        is_crowd = count >= 6 + 0.01 * signals["elements"][row] * is_coarse
        is_clear = is_crowd and clamp.lost > 0.1
        is_crowd = is_crowd or (count >= 2 and share > 0.8 and not is_coarse)
        excess = (
            clamp.lost / (4 * (allowance.plain + allowance.rounding)) if is_clear or (is_crowd and share > 0.15) else 0
        )
        evidence = describe_clamp(
            signals, row, clamp, signals["clipped"][row] if np.isclose(clamp.limit, -other_limit) else count
        )
        return Pattern("saturation", evidence, share + 0.02, excess, "saturation" if is_clear else "")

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
        actual, golden = (
            side if np.isfinite(side.sum()) else np.nan_to_num(side, posinf=0, neginf=0) for side in whole[:2]
        )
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


def _flat_end(cells: Cells, shape: Shape, limit: int) -> tuple[np.ndarray, np.ndarray]:
    sample = read_corner(cells, shape, corner_start(shape, limit, contiguous=True))
    return without_masks(sample.actual.ravel(), sample.golden.ravel())


def _masked_scale(actual: np.ndarray, golden: np.ndarray) -> Pattern | None:
    """The table's fit includes the mask constants, which swamp it."""
    found = line.factor_or_constant(actual, golden)
    return found._replace(evidence=f"outside the mask, {found.evidence}") if found else None
