"""Which of the golden's tokens each of the actual's is, where one side decodes, packs or pads them otherwise."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from msacc_nb.pairing.by_value.passes import ModelPass, token_cuts
from msacc_nb.pairing.by_value.samples import CHANNELS, UNREADABLE, Gatherer, positions, spread_over, tamed
from msacc_nb.tables import grouped

_ANCHORS = 6
_SAME_TOKEN, _SAME_ROW = 0.99, 0.9999  # cosines: across the two runs, and within the golden
_SURE_RUN = 3
_AT_ONCE = 1 << 22


@dataclass(eq=False)
class TokenMap:
    """For each token of an actual pass, in its grid's order: a golden pass, and a token of it or -1 for padding."""

    goldens: list[ModelPass]
    passes: np.ndarray
    tokens: np.ndarray
    ends: np.ndarray
    """The last token of each sequence, which may be the only one to get logits."""

    @classmethod
    def one_to_one(cls, actual: ModelPass, golden: ModelPass) -> TokenMap:
        count = actual.token_count * (actual.token_count == golden.token_count)
        tokens = np.arange(count)
        if count and actual.grid != golden.grid:
            tokens = tokens.reshape(golden.grid).T.ravel() if actual.grid == golden.grid[::-1] else tokens
        return cls([golden], np.zeros(count, int), tokens, tokens[:0])

    @cached_property
    def main(self) -> ModelPass:
        """The golden pass that has most of them."""
        return self.goldens[np.bincount(self.passes[self.tokens >= 0], minlength=1).argmax()]

    @cached_property
    def is_plain(self) -> bool:
        return len(self.tokens) in (0, self.main.token_count) and bool(np.all(self.tokens == range(len(self.tokens))))


class _Lines(NamedTuple):
    """All passes' tokens, sequence by sequence."""

    order: np.ndarray
    """Their numbers, which run on from pass to pass."""
    line: np.ndarray


def map_tokens(actual: list[ModelPass], golden: list[ModelPass]) -> tuple[list[TokenMap], np.ndarray] | None:
    """One for each actual pass, and which golden sequences they draw on. None if the tokens are not the golden's."""
    masks = [list(map(_real_tokens, passes)) for passes in (actual, golden)]
    real = [
        np.concatenate(
            [np.ones(one.token_count, bool) if mask is None else mask for one, mask in zip(*side, strict=True)]
        )
        for side in zip((actual, golden), masks, strict=True)
    ]
    if not (real[0].all() or real[1].all()):  # both are padded, so padding has its like
        real = [np.ones_like(one) for one in real]
    labels = _labels(actual, golden)
    tries = (
        (_Matcher(labels, mine, theirs), mine, theirs)
        for mine, theirs in product(_line_orders(actual, real[0]), _line_orders(golden, real[1]))
    )
    matcher, mine, theirs = max(tries, key=lambda one: one[0].merit)
    spots = matcher.spots
    if not (spots >= 0).any() and len(spots) == len(theirs.order):
        spots = np.arange(len(spots))
    elif len(actual) + len(golden) > 2 or (spots >= 0).any():
        spots = matcher.continued()
    may_be_padded = mine.line[-1] == 0 < theirs.line[-1] and all(mask is None for mask in masks[1])
    if not _is_credible(
        spots, labels[0][mine.order], mine, theirs, is_one_pass=len(actual) == 1, may_be_padded=may_be_padded
    ):
        return None
    found = np.full(len(real[0]), -1)
    found[mine.order[spots >= 0]] = theirs.order[spots[spots >= 0]]
    lines = np.full(len(found), -1)
    lines[mine.order[spots >= 0]] = theirs.line[spots[spots >= 0]]
    starts = np.cumsum([0, *(one.token_count for one in golden)])
    maps, bounds = [], np.cumsum([one.token_count for one in actual])[:-1]
    for numbers, line in zip(np.split(found, bounds), np.split(lines, bounds), strict=True):
        passes = np.searchsorted(starts, numbers.clip(0), "right") - 1
        ends = sorted({one: token for token, one in enumerate(line.tolist()) if one >= 0}.values())
        maps.append(TokenMap(golden, passes, np.where(numbers >= 0, numbers - starts[passes], -1), np.array(ends, int)))
    return maps, np.isin(np.unique(theirs.line), lines)


def _is_credible(
    spots: np.ndarray, labels: np.ndarray, mine: _Lines, theirs: _Lines, *, is_one_pass: bool, may_be_padded: bool
) -> bool:
    """Only padding may be left out, and one pass may stop short of the golden's text only if that `may_be_padded`."""
    is_mapped = spots >= 0
    edges = np.flatnonzero((is_mapped[1:] != is_mapped[:-1]) & (mine.line[1:] == mine.line[:-1]))
    has_holes = (is_mapped[edges[:-1]] & (mine.line[edges[1:]] == mine.line[edges[:-1]])).any()
    if has_holes or not np.isin(mine.line, mine.line[is_mapped]).all():
        return False
    is_whole = is_mapped.sum() == np.isin(theirs.line, theirs.line[spots[is_mapped]]).sum()
    if not len(left_out := labels[~is_mapped]):
        return bool(is_whole or may_be_padded or not is_one_pass)
    is_padding = theirs.line[-1] == 0 < mine.line[-1] or (len(left_out) > 1 and np.ptp(left_out) == 0)
    return bool(is_whole and (is_padding or not is_one_pass))


def _line_orders(passes: list[ModelPass], real: np.ndarray) -> Iterator[_Lines]:
    """A grid is (batch, tokens), or the other way round."""
    starts = np.cumsum([0, *(one.token_count for one in passes)])
    grids = [start + np.arange(one.token_count).reshape(one.grid) for start, one in zip(starts, passes, strict=False)]
    for turned in (grids, [grid.T for grid in grids]):
        is_steady = len({len(grid) for grid in turned}) == 1
        if is_steady or turned is grids:
            lines = list(np.hstack(turned)) if is_steady else [line for grid in turned for line in grid]
            order = np.concatenate(lines)
            line = np.repeat(np.arange(len(lines)), list(map(len, lines)))
            yield _Lines(order[real[order]], line[real[order]])


def _real_tokens(one: ModelPass) -> np.ndarray | None:
    """False for those that its attention mask marks as padding. None if it has no mask."""
    masks = (row for row in one.rows.values() if "attention_mask" in (one.side.labels[row], one.side.op[row]))
    mask = _token_rows(one, next((row for row in masks if len(one.shape(row)) == 2), None))
    return mask[:, 0] > 0 if mask is not None and mask.any() and np.isin(mask, (0, 1)).all() else None


def _token_rows(one: ModelPass, row: int | None) -> np.ndarray | None:
    """Some channels of every token."""
    if row is None or not (one.side.form[row].is_numeric and (cuts := token_cuts(one.shape(row), one.grid))):
        return None
    channels = spread_over(cuts[0].lengths(one.shape(row))[1], CHANNELS)
    wanted = positions(one.shape(row), cuts[0], np.arange(one.token_count), channels)
    try:
        return tamed(Gatherer(one.side.form[row], wanted).read(one.side.stored(row)))
    except UNREADABLE:
        return None


def _anchors(passes: list[ModelPass]) -> Iterator[tuple[int, np.ndarray]]:
    """The width and the tokens of each tensor of floats that all passes have, from the first on."""
    first, seen = passes[0], set()
    for name, row in islice(first.rows.items(), 16 * _ANCHORS):
        start = _token_rows(first, row) if "float" in first.side.form[row].dtype else None
        if start is not None and start.tobytes() not in seen:
            seen.add(start.tobytes())
            parts = [start, *(part for one in passes[1:] if (part := _token_rows(one, one.rows.get(name))) is not None)]
            if len(parts) == len(passes):
                yield token_cuts(first.shape(row), first.grid)[0].lengths(first.shape(row))[1], np.concatenate(parts)


def _labels(actual: list[ModelPass], golden: list[ModelPass]) -> tuple[np.ndarray, np.ndarray]:
    """A number for each token of each side, which equal tokens share. It is negative if the golden has none such."""
    best = np.full(sum(one.token_count for one in actual), -1), np.zeros(sum(one.token_count for one in golden), int)
    theirs = list(islice(_anchors(golden), _ANCHORS))
    for (width, mine), (other_width, other) in product(islice(_anchors(actual), _ANCHORS), theirs):
        if width == other_width and len(distinct := np.unique(other, axis=0)) > 1:
            centre, scale = distinct.mean(0), distinct.astype(float).std(0) + 1e-30
            mine_, other_, known = (_unit((rows - centre) / scale) for rows in (mine, other, distinct))
            kinds = _nearest(known, known, _SAME_ROW)
            labels = np.append(kinds, -1)[_nearest(mine_, known, _SAME_TOKEN)]
            if (labels >= 0).sum() > (best[0] >= 0).sum():
                others = -3 - np.unique(mine, axis=0, return_inverse=True)[1].ravel()
                best = np.where(labels >= 0, labels, others), kinds[_nearest(other_, known, 0)]
            if 2 * (best[0] >= 0).sum() > min(len(mine), len(other)):
                break
    return best


def _unit(rows: np.ndarray) -> np.ndarray:
    return (rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-30)).astype(np.float32)


def _nearest(rows: np.ndarray, known: np.ndarray, least: float) -> np.ndarray:
    """The first of the known rows that is as near as any, or -1."""
    found = []
    for part in np.array_split(rows, 1 + len(rows) * len(known) // _AT_ONCE):
        cosines = part @ known.T
        top = cosines.max(1, keepdims=True)
        found.append(np.where(top[:, 0] >= least, (cosines >= top * _SAME_ROW).argmax(1), -1))
    return np.concatenate(found)


class _Matcher:
    """Lays runs of the actual's tokens on the golden's. `spots` has each one's position among those, or -1."""

    def __init__(self, labels: tuple[np.ndarray, np.ndarray], mine: _Lines, theirs: _Lines) -> None:
        self._mine, self._theirs = labels[0][mine.order].tolist(), np.append(labels[1][theirs.order], -2)
        self._line, self._their_line = mine.line.tolist(), np.append(theirs.line, -1)
        self.spots, self._owners = np.full(len(self._mine), -1), np.full(len(self._theirs), -1)
        where = grouped((label, spot) for spot, label in enumerate(self._theirs.tolist()))
        position = runs = 0
        while position < len(self._mine):
            length = self._lay(position, np.array(where.get(self._mine[position], ()), int))
            position, runs = position + max(length, 1), runs + bool(length)
        self.merit = int((self.spots >= 0).sum()) - 0.9 * runs

    def _lay(self, position: int, starts: np.ndarray) -> int:
        starts = starts[self._owners[starts] < 0]
        if not len(starts):
            return 0
        line, lengths, alive = self._their_line, np.zeros(len(starts), int), np.arange(len(starts))
        for ahead in range(position, len(self._mine)):
            spots = starts[alive] + ahead - position
            is_free = (self._owners[spots] < 0) & (line[spots] == line[starts[alive]])
            alive = alive[is_free & (self._theirs[spots] == self._mine[ahead])]
            if self._line[ahead] != self._line[position] or not len(alive):
                break
            lengths[alive] += 1
        # A sequence starts at its beginning, and goes on from where it was.
        merits = lengths + _SURE_RUN * ((line[starts - 1] != line[starts]) | (self._owners[starts - 1] >= 0))
        start, length = int(starts[merits.argmax()]), int(lengths[merits.argmax()])
        if merits.max() < min(_SURE_RUN, len(self._mine)):
            return 0
        back = self._reach_back(position, start)
        for offset in range(-back, length):
            self._own(position + offset, start + offset)
        return length

    def _reach_back(self, position: int, start: int) -> int:
        """How many tokens an earlier run took from the head of this one, as when the padding is the first token."""
        for back in range(1, min(position, start) + 1):
            mine, theirs = position - back, start - back
            if self._mine[mine] != self._theirs[theirs] or self._line[mine] != self._line[position]:
                break
            if self._their_line[theirs] != self._their_line[start]:
                break
            opens = self._their_line[theirs - 1] != self._their_line[theirs] or self._line[mine - 1] != self._line[mine]
            if opens or (self.spots[mine] < 0 and self._mine[mine - 1] != self._theirs[theirs - 1]):
                return back
        return 0

    def _own(self, position: int, spot: int) -> None:
        if self._owners[spot] >= 0:
            self.spots[self._owners[spot]] = -1
        self._owners[self.spots[position]] = -1
        self.spots[position], self._owners[spot] = spot, position

    def continued(self) -> np.ndarray:
        """A token that equals none is still the one after its predecessor, or before its successor."""
        line, theirs = self._line, self._their_line
        if line[-1] == theirs[-2] and not (self.spots >= 0).any():
            for number in set(line) & set(theirs.tolist()):
                self._own(line.index(number), int(np.argmax(theirs == number)))
        for step, order in ((1, range(1, len(line))), (-1, reversed(range(len(line) - 1)))):
            for position in order:
                spot = int(self.spots[position - step])
                is_next = spot >= 0 and line[position - step] == line[position] and theirs[spot + step] == theirs[spot]
                if is_next and self.spots[position] < 0 and self._owners[spot + step] < 0:
                    self._own(position, spot + step)
        return self.spots
