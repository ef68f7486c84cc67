"""Error that keeps to some tokens, channels or heads. Rounding spreads over all of them."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from msacc_nb.core import Box, Shape
from msacc_nb.core.lanes import SMALLEST_LANE, LanePlan, channel_axes
from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.forms.form import ErrorForm, explains, listed, near_one
from msacc_nb.diagnosis.forms.order import HEAD_SIZES
from msacc_nb.diagnosis.values import Scan
from msacc_nb.measuring.loading import Block

_FEWEST_ON_A_SIDE = 4


class Lanes(NamedTuple):
    """Sums of error², golden² and actual², for those indices of one axis that hold anything."""

    axis: int
    indices: np.ndarray
    errors: np.ndarray
    goldens: np.ndarray
    actuals: np.ndarray

    @property
    def relative(self) -> np.ndarray:
        return np.sqrt(self.errors / np.maximum(self.goldens, np.median(self.goldens) / SMALLEST_LANE))

    def share(self, chosen: np.ndarray) -> float:
        return float(self.errors[chosen].sum() / self.errors.sum())

    def size(self, chosen: np.ndarray) -> float:
        return float(np.sqrt(self.errors[chosen].sum() / self.goldens[chosen].sum()))

    def factor(self) -> np.ndarray:
        """What each lane of the golden is best multiplied by."""
        return np.asarray((self.actuals + self.goldens - self.errors) / (2 * self.goldens))


class Terms(NamedTuple):
    """What a tensor's axes mean, as far as its shape and its op tell."""

    shape: Shape
    is_image: bool
    has_heads: bool

    @property
    def token_axis(self) -> int | None:
        axes = [axis for axis in range(len(self.shape)) if axis not in channel_axes(self.shape)]
        return None if self.is_image else max(reversed(axes), key=self.shape.__getitem__, default=None)

    @property
    def token(self) -> str:
        return "token" if len(self.shape) > 2 else "row"


def sum_lanes(scan: Scan, shape: Shape) -> list[Lanes]:
    plan = LanePlan(shape)

    def sums(blocks: Iterator[Block]) -> np.ndarray:
        totals = np.zeros((2, 2, plan.size))
        for start, *sides in blocks:
            actual, golden = (np.ascontiguousarray(side, np.result_type(*sides)).ravel() for side in sides)
            plan.add(Box(start, sides[0].shape), actual, golden, totals[0])
            plan.add(Box(start, sides[0].shape), golden, actual, totals[1])
        return totals

    (errors, goldens), (_, actuals) = np.sum(scan(sums), 0)
    found = []
    for axis, (first, count, shift, _) in enumerate(plan.axes.T):
        used = first + np.flatnonzero((errors + goldens)[first : first + count] > 0)
        if len(shape) > 1 and len(used) > 1 and errors[used].any():
            found.append(Lanes(axis, (used - first) << shift, errors[used], goldens[used], actuals[used]))
    return found


def in_lanes(lanes: Lanes, terms: Terms, rounding: float, least: float) -> Iterator[ErrorForm]:
    """A lane of zeros counts, however small a share of the error it has, if its golden's squares exceed `least`."""
    is_tokens = lanes.axis == terms.token_axis
    kind, relative = "position" if is_tokens else "channel", lanes.relative

    def form(chosen: np.ndarray, how: str, mark: str = "", detail: float = -0.1) -> ErrorForm:
        where, count = _where(lanes, chosen, terms)
        # Single elements, and lanes that are nearly empty, take any form by chance.
        is_thin = max(terms.shape) == prod(terms.shape) or (
            mark != "zero" and lanes.relative[chosen].max() < lanes.size(chosen) / 2
        )
        mark = "" if is_thin and not (count >= 3 and lanes.share(chosen) > 0.5) else mark
        evidence = f"{where} {'is' if count == 1 else 'are'} {how}, {explains(lanes.share(chosen))}"
        return ErrorForm(kind, evidence, lanes.share(chosen), lanes.size(chosen), mark, detail)

    is_zero = lanes.actuals == 0
    if 0 < is_zero.mean() < 1:
        yield form(
            is_zero,
            "all zero",
            "zero" * bool(lanes.goldens[is_zero].max() > least),
            0.01 - 0.1 * (is_zero.mean() > 0.5),
        )
    factors = np.nan_to_num(lanes.factor(), nan=1, posinf=1, neginf=1)
    middle = np.median(factors)
    if middle > 0.3 and _is_one_run(is_opposed := factors < -0.5 * middle):
        yield form(is_opposed, "negated", "" if is_tokens else "run", 0.01)
    is_raised = factors - middle > max(0.5 * middle, thresholds.LANE_STANDS_OUT * np.median(np.abs(factors - middle)))
    if middle > 0.3 and not is_tokens and _is_one_run(is_raised):
        yield form(is_raised, f"{near_one(np.median(factors[is_raised]))} × golden", "run", -0.11)
    usual = max(np.quantile(relative, 0.15), rounding)
    bad = relative > min(np.sqrt(usual * relative.max()), max(thresholds.LANE_STANDS_OUT * usual, relative.max() / 300))
    if 0 < bad.mean() < 1 and np.median(relative[bad]) > thresholds.LANE_STANDS_OUT * np.median(relative[~bad]):
        factor = np.average(factors[bad], weights=lanes.goldens[bad]) if lanes.goldens[bad].any() else 1
        if (factor - 1) ** 2 > 0.9 * lanes.size(bad) ** 2 and abs(factor) > 0.1:
            is_gross = bool(abs(factor - 1) > (0.4 if is_tokens else 0.05) and lanes.share(bad) > 0.8)
            yield form(bad, "negated" if abs(factor + 1) < 0.1 else f"{near_one(factor)} × golden", "scaled" * is_gross)
        elif (bad.mean() <= 0.5 and max(terms.shape) < prod(terms.shape)) or _head_size(lanes, bad, terms):
            yield form(bad, f"off by {lanes.size(bad):.3g} (relative)", detail=-0.15)


def _is_one_run(chosen: np.ndarray) -> bool:
    """Three or more neighbours and no other, which chance does not give."""
    where = np.flatnonzero(chosen)
    return len(chosen) / 2 > len(where) >= 3 and where[-1] - where[0] < len(where)


def _where(lanes: Lanes, chosen: np.ndarray, terms: Terms) -> tuple[str, int]:
    indices = lanes.indices[chosen]
    if size := _head_size(lanes, chosen, terms):
        heads = np.flatnonzero(np.bincount(indices // size) > size / 2)
        return f"{listed(heads, 'head', 'heads')} (of {terms.shape[lanes.axis] // size})", len(heads)
    if lanes.axis == terms.token_axis:
        return f"{listed(indices, terms.token, terms.token + 's')} (axis {lanes.axis})", len(indices)
    return f"axis {lanes.axis}, {listed(indices)}", len(indices)


def _head_size(lanes: Lanes, chosen: np.ndarray, terms: Terms) -> int:
    """How many of the axis' indices make a head, if whole heads are chosen; else 0."""
    if not (terms.has_heads and lanes.axis == channel_axes(terms.shape)[0]):
        return 0
    if len(terms.shape) > 3:
        return 1
    for size in (size for size in HEAD_SIZES if terms.shape[-1] % size == 0 and size < terms.shape[-1]):
        shares = np.bincount(lanes.indices // size, chosen, terms.shape[-1] // size) / size
        if (np.abs(shares - 0.5) > 0.35).all() and shares.min() < 0.5 < shares.max():
            return size
    return 0


def along_tokens(lanes: Lanes, token: str, healthy: float) -> ErrorForm | None:
    """Error that starts at some position, or grows with it. Tokens within `healthy`, or before a leap, are right."""
    relative, indices, leap = lanes.relative, lanes.indices, _leap(lanes)
    bad = relative > max(healthy, 0.02 * np.median(relative[len(relative) // 2 :]))
    bad = np.arange(len(bad)) >= leap if leap else bad
    start = int(np.argmax(bad))
    quarters = [np.mean(part) for part in np.array_split(relative[start:], 4)] if len(bad) - start >= 8 else [1] * 4
    grows = bool((np.diff(quarters) > 0).all() and quarters[-1] > 2 * quarters[0])
    # A massive first token only dwarfs its error.
    is_right = start and lanes.errors[:start].mean() < np.median(lanes.errors[start:]) / 4
    is_right = leap or (is_right and (grows or np.median(relative[start:]) > 4 * relative[:start].max()))
    if not (bad[start:].mean() > 0.7 and (is_right or (grows and not start))):
        return None
    parts = []
    if start:
        right = f"{listed(indices[:start], token, token + 's')} {'is' if start == 1 else 'are'} right"
        parts.append(f"{right}, and error starts at {token} {indices[start]}")
    if grows:
        likeness = ", as a RoPE fault does" * (token == "token" and start < len(bad) / 4)
        parts.append(f"it grows with position{likeness}, from {quarters[0]:.2g} to {quarters[-1]:.2g}")
    parts += [f"the relative error there is {lanes.size(bad):.3g}"] * (not grows)
    return ErrorForm("position", "; ".join(parts), 0.9 if start > 1 else 0.7, lanes.size(bad), "leap" * bool(leap))


def _leap(lanes: Lanes) -> int:
    """The position from which nearly every token is far worse than nearly every earlier one, or 0.

    The earlier ones show what the op makes of rounding, however much its values might let it amplify that.
    """
    if len(lanes.indices) < 2 * _FEWEST_ON_A_SIDE:
        return 0
    levels = np.log(np.maximum(lanes.relative, lanes.relative.max() / 1e3))
    between = (np.median(levels[:_FEWEST_ON_A_SIDE]) + np.median(levels[-_FEWEST_ON_A_SIDE:])) / 2
    start = int(np.argmin(np.cumsum(levels - between))) + 1
    if not _FEWEST_ON_A_SIDE <= start <= len(levels) - _FEWEST_ON_A_SIDE:
        return 0
    sizes = (lanes.relative, np.sqrt(lanes.errors))  # a smaller golden alone makes no leap
    return start * all(np.quantile(x[start:], 0.1) > thresholds.GROWTH * np.quantile(x[:start], 0.9) for x in sizes)
