"""Read a row's values, and find the forms of its error."""

from collections.abc import Iterator
from math import prod

import numpy as np

from msacc_nb.core import Shape, masks
from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.forms import figures, lanes, levels, order, stretches
from msacc_nb.diagnosis.forms.form import ErrorForm, explains, near_one, signed, squares, token_rows
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.roles import traits_of
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.size.growth import Allowance
from msacc_nb.diagnosis.values import (
    LARGEST_LOADED,
    SAMPLE,
    Cells,
    RowValues,
    Sample,
    Scan,
    corner_start,
    read_corner,
    scan_of_piece,
    scan_of_whole,
    without_masks,
)
from msacc_nb.measuring.cores import error_by_core
from msacc_nb.measuring.loading import Block, scan_pair
from msacc_nb.tables import Row

_LONGEST_TAIL = 1 << 20
_FEWEST_TOKENS = 4


class Examiner:
    def __init__(self, signals: Signals, lineage: Lineage, values: RowValues) -> None:
        self._signals, self._lineage, self._values = signals, lineage, values

    def forms(self, row: int, allowance: Allowance, *, scans: bool, look: int = SAMPLE) -> list[ErrorForm]:
        """From `look` values or, if it `scans`, from the whole tensor wherever a form may be local."""
        found = self._values.read(row, lambda cells, _: list(self._probe(row, cells, allowance, scans, look)))
        return [form for form in found or () if form]

    def even_forms(self, row: int) -> list[ErrorForm]:
        """Only those that cover the whole tensor, so that any sample shows them."""
        sample = self._values.sample(row, SAMPLE // 4)
        return [form for form in self._even(row, *without_masks(*sample[:2])) if form] if sample else []

    def of_residual(self, row: int, sample: Sample, allowance: Allowance) -> list[ErrorForm]:
        """`sample.golden` is what a healthy op makes of the actual inputs."""
        actual, golden = sample[:2]
        scan, ends = scan_of_piece((sample.start, actual, golden)), [(x.max(), x.min()) for x in (actual, golden)]
        found = [
            _factor_or_constant(actual, golden),
            levels.plateau(scan, figures.clamp_between(*ends), -ends[0][0], is_coarse=False),
            levels.even_steps(actual, golden, ends[0], self._signals.epsilon[row]),
            *self._by_lane(row, scan, sample.shape, allowance, actual.size),
        ]
        if sample.is_whole:
            found += [stretches.tail(actual.ravel(), golden.ravel(), sample.shape, 0), order.rearranged(actual, golden)]
        return [form for form in found if form]

    def overflow(self, row: int, form: ErrorForm) -> ErrorForm:
        """Add whether the true values are too large for the dtype, or something inside the op went wrong."""
        peak = self._values.read(row, lambda cells, _: golden_peak(cells))
        if peak is None or form.kind != "overflow":
            return form
        limit, dtype = self._signals.largest[row], self._signals.text("dtype")[row]
        if peak > limit:
            cause = f"the golden reaches {peak:.6g} there, which exceeds {dtype}'s limit of {limit:.6g}"
        else:
            cause = f"the golden is at most {peak:.4g} there, so a step inside the op overflows or is undefined"
        return form._replace(evidence=f"{form.evidence}; {cause}")

    def _probe(
        self, row: int, cells: Cells, allowance: Allowance, scans: bool, look: int
    ) -> Iterator[ErrorForm | None]:
        signals, sample = self._signals, self._values.sample(row, look)
        if sample is None or not sample.actual.size:
            return
        actual, golden = without_masks(sample.actual, sample.golden)
        is_all, shape = scans or sample.is_whole, sample.shape
        scan = scan_of_whole(cells) if scans and not sample.is_whole else scan_of_piece((sample.start, actual, golden))
        squared = signals["rmse"][row] ** 2 * signals["elements"][row]
        yield from self._even(row, actual, golden)
        yield from self._by_lane(row, scan, shape, allowance, prod(shape) if is_all else actual.size)
        is_large = signals.error[row] > 0.03 or signals["rmse"][row] > 0.1 * signals["golden_std"][row]
        if is_large and (is_all or prod(shape) <= 4 * SAMPLE):
            yield self._order(row, sample)
        clamp = figures.clamp_of(signals, row)
        if clamp and signals["clipped"][row] >= 2 and clamp.lost > signals.epsilon[row]:
            other_limit = signals["actual_min" if clamp.sign > 0 else "actual_max"][row]
            yield levels.plateau(scan, clamp, other_limit, signals.epsilon[row] > 0.01 or signals.quantised[row])
        start = corner_start(shape, _LONGEST_TAIL if scans else look // 4, contiguous=True)
        end = sample if sample.is_whole else read_corner(cells, shape, start)
        yield stretches.tail(*without_masks(end.actual.ravel(), end.golden.ravel()), shape, squared)
        if signals["blockdim"][row] > 1 and is_all:
            yield stretches.one_core(error_by_core(cells, int(signals["blockdim"][row])))
        share = signals["max_abs_error"][row] ** 2 / squared
        if is_all and share > max(0.05, 30 / prod(shape)) and (worst := stretches.worst_element(scan, squared)):
            yield ErrorForm(
                "unknown",
                f"relative error {signals.error[row]:.3g}; {worst}",
                max(share, 0.5),
                detail=-0.3 * (share < 0.95),
            )

    def _even(self, row: int, actual: np.ndarray, golden: np.ndarray) -> Iterator[ErrorForm | None]:
        signals = self._signals
        if signals.masked[row] and (found := _factor_or_constant(actual, golden)):  # masks swamp the table's fit
            yield found._replace(evidence=f"outside the mask, {found.evidence}")
        if signals.integer[row] or signals.quantised[row]:
            return
        yield _added_vector(actual, golden, self._terms(row, actual.shape))
        extremes, bits = (signals["actual_min"][row], signals["actual_max"][row]), signals["actual_bits"][row]
        yield levels.even_steps(actual, golden, extremes, signals.epsilon[row])
        if (
            actual.dtype == np.float32
            and 2**-bits > 3 * signals.epsilon[row]
            and signals["golden_bits"][row] > bits + 1
        ):
            yield levels.short_mantissa(actual, golden, int(bits))

    def _terms(self, row: int, shape: Shape) -> lanes.Terms:
        has_heads = "attention" in traits_of(self._signals, self._lineage.host(row))
        is_image = len(shape) > 3 and not has_heads and (shape[2] == shape[3] or len(shape) > 4)
        return lanes.Terms(shape, is_image, has_heads)

    def _by_lane(
        self, row: int, scan: Scan, shape: Shape, allowance: Allowance, elements: int
    ) -> Iterator[ErrorForm | None]:
        terms = self._terms(row, shape)
        for sums in lanes.sum_lanes(scan, shape):
            least = allowance.least_emptied**2 * elements / len(sums.indices)
            yield from lanes.in_lanes(sums, terms, allowance.rounding, least)
            if sums.axis == terms.token_axis and elements == prod(shape):
                yield lanes.along_tokens(sums, terms.token, thresholds.FORM_GROWTH * allowance.brought)

    def _order(self, row: int, sample: Sample) -> ErrorForm | None:
        signals, shape = self._signals, sample.shape
        # Moving values leaves their mean and their spread.
        apart = max(abs(signals[f"actual_{name}"][row] - signals[f"golden_{name}"][row]) for name in ("mean", "std"))
        if apart > 0.25 * signals["rmse"][row] and not signals.masked[row]:
            return None
        has_heads = not self._terms(row, shape).is_image
        heads = order.moved_heads(*without_masks(*sample[:2]), has_heads) if sample.start[-1:] == (0,) else None
        # The batch axis seldom moves, so of a large tensor the last item may show what happened to the others.
        part = self._values.sample(
            row, prod(shape) if prod(shape) <= LARGEST_LOADED else min(prod(shape[1:]), LARGEST_LOADED)
        )
        if part is None:
            return None
        actual, golden = without_masks(part.actual, part.golden)
        if found := order.rearranged(actual, golden):
            return heads if heads and heads.share > found.share + 0.01 else found
        if heads or signals["correlation"][row] > 0.9:
            return heads
        if part.is_whole:
            return order.reordered(actual, golden)
        ends = max(abs(signals[f"actual_{name}"][row] - signals[f"golden_{name}"][row]) for name in ("min", "max"))
        words = f"mean, spread and range match the golden's, but their correlation is {signals['correlation'][row]:.2f}"
        return ErrorForm("layout", words, 0.9) if max(apart, ends) < 0.01 * signals.magnitude[row] else None


def _factor_or_constant(actual: np.ndarray, golden: np.ndarray) -> ErrorForm | None:
    """Elements that are 0 on both sides do not count."""
    error = np.subtract(actual, golden, dtype=float)
    along, kept = (error * golden).sum(), np.count_nonzero((actual != 0) | (golden != 0))
    slope, mean = along / squares(golden), error.sum() / max(kept, 1)
    factor = figures.line("scale", f"{near_one(1 + slope)} × golden", slope * along / squares(error))
    constant = figures.line("offset", f"golden {signed(mean)}", mean * error.sum() / squares(error))
    return max(
        (form for form in (factor, constant) if form.share > thresholds.CLEAR_SHARE),
        key=lambda form: form.share,
        default=None,
    )


def _added_vector(actual: np.ndarray, golden: np.ndarray, terms: lanes.Terms) -> ErrorForm | None:
    if actual.ndim < 2 or (actual.ndim > 3 and not terms.is_image):
        return None
    every = token_rows(actual - golden, terms.is_image)
    error = every[every.any(1)]  # padding has none
    if len(error) < max(_FEWEST_TOKENS, len(every) / 2):
        return None
    added = len(error) * squares(error.mean(0, dtype=float))
    share, size = added / squares(error), np.sqrt(added / squares(golden))
    if not share > 0.8:
        return None
    evidence = f"one vector is added to every {'pixel' if terms.is_image else terms.token}, {explains(share)}"
    return ErrorForm("offset", evidence, share, size, "vector", detail=-0.12)


def golden_peak(row: Row) -> float:
    """The golden's largest finite magnitude, masks aside, where the actual is NaN or infinite."""

    def peak(blocks: Iterator[Block]) -> float:
        lost = (g[~np.isfinite(a) & np.isfinite(g) & ~masks.is_constant(g)] for _, a, g in blocks)
        return max((float(np.abs(values).max(initial=0)) for values in lost), default=0.0)

    return max(scan_pair(row, peak))
