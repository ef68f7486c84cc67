"""How far a row's error exceeds what its inputs bring, and how much its op may make of that."""

from collections import defaultdict
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from msacc_nb.core import Shape
from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.roles import is_gradient, traits_of
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.size.feeders import Feeders
from msacc_nb.tables import group_codes

_FEWEST_PEERS = 4


class Allowance(NamedTuple):
    """Relative errors that a healthy op may show."""

    upstream: float
    """The worst input's."""
    usual: float
    """What an op of this kind makes of it, given the golden's values."""
    at_most: float
    """What it could make of it. This is only an estimate, for an op that cannot be recomputed."""
    local: float
    """The worst input's, in its worst token, channel or element."""
    rounding: float
    floor: float
    """What the op's own arithmetic leaves."""
    least_emptied: float
    """The least golden value that no healthy op turns into 0."""
    token_share: float
    """The share of `upstream` that the inputs have by token. The rest lies in small channels, which weigh little."""
    worst_token: float
    """The inputs' error in their worst token."""

    @property
    def brought(self) -> float:
        return self.upstream + self.rounding


class Growth:
    """`aggregate` and `local` are each row's error over its inputs' and its rounding, with no regard to its op.

    `over_nearest` is `aggregate` if only the nearest of guessed inputs counts.
    """

    def __init__(self, signals: Signals, lineage: Lineage, noise: np.ndarray) -> None:
        self._signals, self._lineage, self.noise = signals, lineage, noise
        kernel = np.where(signals.epsilon < 1e-10, thresholds.FLOAT64_KERNEL, thresholds.FLOAT32_KERNEL)
        kernel[signals.quantised] = thresholds.FLOAT32_KERNEL
        self.rounding = np.hypot(np.maximum(noise, kernel), lineage.hidden_noise)
        self.floor = np.maximum(thresholds.ROUNDINGS_PER_OP * self.rounding, thresholds.ELEVEN_BITS)
        self.floor[signals.summarised] *= thresholds.STATISTICS_SLACK
        self.upstream = lineage.worst(signals.carried)
        self._by_token = np.minimum(np.maximum(signals.error, signals["token_error"]), signals.level)
        self.aggregate = np.nan_to_num(signals.level / np.hypot(self.upstream, self.floor))
        self.over_nearest = np.nan_to_num(signals.level / np.hypot(lineage.likeliest(signals.carried), self.floor))
        self.is_residue = self._residues()
        self.local = np.nan_to_num(signals.local / (lineage.worst(signals.local) + self.floor))

    def allowance(self, row: int, feeders: Feeders) -> Allowance:
        """What these parents explain. They may be fewer than the row has."""
        signals, lineage, parents = self._signals, self._lineage, feeders.parents
        traits = traits_of(signals, row) | traits_of(signals, lineage.host(row)) & {"attention"}
        is_guessed, elements = lineage.guessed[row], signals["elements"]
        near = lineage.likely(row, parents)
        weights = np.array([1 if p in near or p in feeders.shown else thresholds.FAR_BACK for p in parents])
        is_negligible = self.is_residue[parents] & (signals["rmse"][parents] < self.floor[row] * signals.rms[row])
        weights = weights * ~is_negligible
        usual = at_most = upstream = float((signals.carried[parents] * weights).max(initial=0))
        for parent, weight in zip(parents, weights, strict=True):
            is_off = signals.differs[parent] or signals.summarised[parent]  # equal summaries may hide rounding
            if is_off and weight and (weight == 1 or elements[parent] == elements[row]):
                acting = traits | {"adding"} if parent in feeders.shown else traits
                ways = self._amplified(row, parent, acting, is_nearest=not is_guessed or parent == parents[0])
                usual, at_most = max(usual, weight * ways[0]), max(at_most, weight * max(ways))
        if "attention" in traits or not feeders.is_sum:
            at_most = max(at_most, self._through_scores(row, near, traits))
        has_gap = is_guessed or lineage.bridged[row] or ("product" not in traits and _is_gated(signals, row, parents))
        gap = thresholds.ACROSS_GAP if has_gap and not self._has_calm_peers(row) else 1
        if is_guessed and not parents:  # its inputs were not dumped either
            gap *= thresholds.ACROSS_GAP
        elif (is_guessed or "attention" in traits) and _is_lone_token(signals, row):
            gap *= thresholds.LONE_TOKEN if is_guessed else thresholds.LONE_QUERY
        room = gap * (1 + (elements[row] < thresholds.FEW_ELEMENTS))
        rounding = float(self.rounding[row])
        floor = max(self.floor[row], thresholds.ROUNDINGS_PER_OP * rounding * gap)
        floor = rounding if parents and self._is_plain_float32(row, upstream, traits) else floor
        local = float(signals.local[parents][weights > 0].max(initial=0))
        emptied = self._least_emptied(row, upstream, usual)
        by_token = (self._by_token[parents] * weights).max(initial=0)  # NaN unless all have tokens
        share = float(by_token / upstream) if is_guessed and by_token > 0 else 1
        token = float(np.fmax.reduce(signals["worst_token_error"][parents], initial=upstream * share))
        return Allowance(upstream, usual * room, at_most * room, local, rounding, float(floor), emptied, share, token)

    def excess(self, row: int, allowance: Allowance, amplified: float) -> float:
        """Above 1, the error's size alone convicts an op that may turn its inputs' error into `amplified`."""
        signals = self._signals
        if np.isinf(allowance.upstream):
            return 0.0
        limit = thresholds.GROWTH * np.hypot(amplified, allowance.floor)
        share = allowance.token_share if amplified <= allowance.usual else 1  # an estimate rests on the channels' error
        token_limit = thresholds.GROWTH * np.hypot(amplified * share, allowance.floor)
        if allowance.upstream and self._makes_massive_values(row, allowance):
            return float(
                np.fmax(signals["typical_token_error"][row] / token_limit, signals["channel_error"][row] / limit)
            )
        aggregate = np.fmax(signals.level[row] / limit, self._by_token[row] / token_limit)
        if "stepped" in traits_of(signals, row) and allowance.upstream:  # a flipped element is wholly wrong
            return float(aggregate)
        local = amplified * (allowance.local / allowance.upstream if allowance.upstream else 1) + allowance.floor
        return float(max(aggregate, signals.telling[row] / (thresholds.LOCAL_GROWTH * local)))

    def _has_calm_peers(self, row: int) -> bool:
        """Whether the same step of the other layers, known by its shapes, shows that nothing in the gap amplifies."""
        signals, lineage = self._signals, self._lineage
        if not (lineage.guessed[row] and lineage.has_parents[row] and self.over_nearest[row] > thresholds.GROWTH):
            return False
        step = signals.shapes[row], signals.shapes[lineage.parents(row)[0]]
        peers = self._peers[step] if step[0] != step[1] else []  # too many kinds of op keep a shape
        return len(peers) > _FEWEST_PEERS and bool((self.over_nearest[peers] > thresholds.CALM_GROWTH).sum() <= 1)

    @cached_property
    def _peers(self) -> dict[tuple[Shape, Shape], list[int]]:
        signals, lineage, peers = self._signals, self._lineage, defaultdict(list)
        for row in np.flatnonzero(signals.differs & lineage.has_parents & ~lineage.is_copy).tolist():
            peers[signals.shapes[row], signals.shapes[lineage.parents(row)[0]]].append(row)
        return peers

    def _residues(self) -> np.ndarray:
        """Rows whose true value is 0, as the gradient of a key's bias is, so that a relative error means nothing."""
        signals, lineage = self._signals, self._lineage
        is_large = (signals.level > thresholds.UNSETTLED_DRIFT) & ~signals.broken
        epsilon = np.fmax(signals.golden_epsilon, 1e-7)
        found = (
            is_large & (epsilon < 1e-4) & (signals.rms < thresholds.CANCELLED * epsilon * lineage.worst(signals.rms))
        )
        for row in np.flatnonzero(is_large & ~found & found.any()).tolist():
            before = [parent for parent in lineage.parents(row) if found[parent]]
            found[row] = signals.level[row] < thresholds.GROWTH * signals.level[before].max(initial=0)
        return np.asarray(found)

    def _makes_massive_values(self, row: int, allowance: Allowance) -> bool:
        """Then a token on the verge of one is very sensitive, and only the usual token can be held to its inputs."""
        signals, lineage = self._signals, self._lineage
        if not (lineage.guessed[row] or lineage.bridged[row]):
            return False
        rows = [row, *lineage.likely(row, lineage.parents(row))]
        crest, *before = signals.magnitude[rows] / signals["token_size"][rows]
        is_verge = signals["max_abs_error"][row] < thresholds.GROWTH * allowance.worst_token * signals.magnitude[row]
        is_new = crest > thresholds.LOOK_GROWTH * np.fmax.reduce(before, initial=0)
        return bool(is_verge and is_new and crest > thresholds.MASSIVE)

    @cached_property
    def _smallness(self) -> np.ndarray:
        """How many times smaller each golden is than in the usual call of its op."""
        signals = self._signals
        calls = pd.Series(signals.rms).groupby(group_codes(signals.table, "scope", "rank", "op", "io", "slot"))
        return np.asarray(calls.transform("median") / signals.rms)

    def _amplified(self, row: int, parent: int, traits: frozenset[str], is_nearest: bool) -> tuple[float, float]:
        """What one parent's error becomes: usually, and at most."""
        signals = self._signals
        error, absolute = signals.level[parent], signals["rmse"][parent]
        is_blind = signals.summarised[parent] or not signals.text("golden_path")[row]
        if signals.summarised[parent]:
            error = thresholds.STATISTICS_SLACK * error + self.noise[parent]
        if signals.summarised[parent] or np.isnan(absolute):
            absolute = error * signals.rms[parent]
        if signals.exact[parent] or signals.restated[parent]:
            return error, error
        if is_gradient(signals, row) and not is_gradient(signals, parent) and "exponential" not in traits:
            return (max(error, np.sqrt(error)),) * 2  # a forward value multiplies or gates a gradient
        # A sum or a difference keeps its inputs' absolute error, however small the result is.
        carry = absolute / signals["rmse"][row] * signals.error[row]
        carry = absolute / signals.rms[row] if signals.rms[row] else carry
        terms = signals["elements"][parent] / signals["elements"][row]
        is_untyped = not signals.text("op_type")[row]
        spread = np.fmin(signals["golden_std"][row] / signals.rms[row], 1)  # less of a mean is left to dwarf the error
        ways = [
            (True, error),
            (signals["golden_std"][parent] > 0 and terms >= 1, absolute / signals["golden_std"][parent] * spread),
            ("adding" in traits or is_blind, carry),
            (is_nearest and _is_reduced(signals.shapes[parent], signals.shapes[row]), carry / terms**0.25),
            ("summing" in traits, carry * np.sqrt(terms)),
            ("exponential" in traits or (is_blind and is_untyped and signals.magnitude[row] <= 1), absolute),
            ("stepped" in traits, np.sqrt(error)),
        ]
        if _is_lone_token(signals, row):  # its terms may happen to cancel, while their error does not
            ways.append((signals.rms[row] > 0, error * self._smallness[row] / max(self._smallness[parent], 1)))
        usual = np.nanmax([way for applies, way in ways if applies])
        if "singular" in traits:  # elements near zero decide the result
            nearest_zero = max(signals["golden_min"][parent], -signals["golden_max"][parent])
            return usual, np.fmin(signals["max_rel_error"][parent], absolute / max(nearest_zero, 0.0))
        return usual, usual

    def _through_scores(self, row: int, parents: list[int], traits: frozenset[str]) -> float:
        """Attention's error is that of its scores, whose size is a query's times a key's."""
        signals = self._signals
        parents = [parent for parent in parents if signals.differs[parent] and not signals.integer[parent]]
        if not parents or not ("attention" in traits or self._lineage.bridged[row] or not signals.text("op_type")[row]):
            return 0.0
        size, *sizes = np.fmin(signals["token_size"][[row, *parents]], signals.rms[[row, *parents]])
        sizes.sort()
        # With no such type, only a result far smaller than its inputs hints at attention.
        if "attention" not in traits and not (sizes[-1] > 3 * size and len(signals.shapes[row]) < 4):
            return 0.0
        scores = sizes[-1] * (sizes[-1] if _is_fused(signals, row, parents) else sizes[-2])
        are_weights = len(signals.shapes[row]) == 4 and signals["golden_min"][row] >= 0
        gain = thresholds.SCORE_GAIN * (thresholds.GROWTH if are_weights else 1)  # the values average some of it away
        return float(np.nan_to_num(gain * scores**thresholds.SCORE_POWER * signals.level[parents].max()))

    def _is_plain_float32(self, row: int, upstream: float, traits: frozenset[str]) -> bool:
        """An op that is known to multiply no matrices, and to have exact inputs."""
        lineage = self._lineage
        return (
            max(self.rounding[row], upstream) <= thresholds.FLOAT32_KERNEL
            and not (lineage.guessed[row] or lineage.bridged[row] or self._signals.summarised[row])
            and "plain" in traits
            and traits.isdisjoint({"product", "attention", "fused", "summing"})
        )

    def _least_emptied(self, row: int, upstream: float, usual: float) -> float:
        """A rectifier may zero any small value, and a difference of rounded values is often exactly 0."""
        signals = self._signals
        is_exact = upstream < 2 * self.rounding[row] and signals["golden_min"][row] != 0
        is_signed = signals["actual_min"][row] < -0.5 * signals["actual_std"][row]
        share = self.rounding[row] if is_exact else max(0.1, 4 * usual) if is_signed else np.inf
        size = np.fmin(signals.rms[row], signals["token_size"][row])
        return float(max(100 * signals.smallest[row], 2 * signals.step[row], share * size))


def _is_lone_token(signals: Signals, row: int) -> bool:
    """With no batch axis, only a later call or a part of the golden tells a token from one sample's features."""
    shape, is_decoding = signals.shapes[row], bool(signals.run[row] or signals.text("golden_view")[row])
    return len(shape) > 2 - is_decoding and prod(shape[:-1]) == 1


def _is_gated(signals: Signals, row: int, parents: list[int]) -> bool:
    """One half of its input gates the other, as in SwiGLU: several steps, of which the dump has none."""
    shape = signals.shapes[row]
    return len(parents) == 1 and len(shape) > 1 and signals.shapes[parents[0]] == (*shape[:-1], 2 * shape[-1])


def _is_fused(signals: Signals, row: int, parents: list[int]) -> bool:
    """Whether the largest parent holds both queries and keys, and so is wider than the result."""
    largest = max(parents, key=lambda parent: signals.rms[parent])
    return len(parents) == 1 or bool(signals["elements"][largest] > signals["elements"][row])


def _is_reduced(shape: Shape, result: Shape) -> bool:
    """Whether `result` is `shape` with some axes summed away.

    >>> _is_reduced((4, 7, 9), (4, 1, 9)), _is_reduced((4, 7, 9), (4, 7, 3))
    (True, False)
    """
    lengths = iter(shape)
    return prod(result) < prod(shape) and all(length in lengths for length in result if length > 1)
