"""Align two sequences of calls in order, in time that grows as their length."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise

import numpy as np

type Match = tuple[int, int]
type Scores = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""The worth of pairing each of some items with each of some others: a matrix, with -inf where they cannot pair."""
type Marks = Callable[[int], Iterable[Hashable]]
"""An item's keys. One that each sequence has just once is a landmark."""

_WINDOW = 192
_GAP = 1.0
"""What a gap costs, however long, so that chance likeness does not break up a run of pairs."""


class Aligner:
    def __init__(self, scores: Scores, marks: tuple[Marks, Marks]) -> None:
        self._scores, self._marks = scores, marks

    def align(self, first: Sequence[int], second: Sequence[int], *, may_stop: bool = False) -> list[Match]:
        """The pairs of items, in order, that are worth most. With `may_stop`, either sequence may end early."""
        mine, theirs = np.array(first, np.intp), np.array(second, np.intp)
        cuts = self._landmarks(first, second) if len(first) * len(second) > _WINDOW**2 else []
        matches: list[Match] = []
        for start, end in pairwise([(0, 0), *cuts, (len(first), len(second))]):
            parts = mine[start[0] : end[0]], theirs[start[1] : end[1]]
            matches += self._by_windows(*parts, may_stop=may_stop and end[0] == len(first))
        return matches

    def _landmarks(self, first: Sequence[int], second: Sequence[int]) -> list[Match]:
        """Places to cut both at, which carry the alignment over a gap that is longer than a window."""
        mine, theirs = _single_marks(first, self._marks[0]), _single_marks(second, self._marks[1])
        chain = longest_chain({(place, theirs[mark]) for mark, place in mine.items() if mark in theirs})
        shifts = [there - here for here, there in chain]
        cuts = [(-_WINDOW, 0)]
        for index in range(1, len(chain) - 1):
            # Marks that meet by chance do not keep in step.
            if shifts[index - 1] == shifts[index] == shifts[index + 1]:
                has_jumped = abs(shifts[index] - (cuts[-1][1] - cuts[-1][0])) > _WINDOW // 8
                if has_jumped or chain[index][0] - cuts[-1][0] >= _WINDOW // 4:
                    cuts.append(chain[index])
        return cuts[1:]

    def _by_windows(self, first: np.ndarray, second: np.ndarray, *, may_stop: bool) -> list[Match]:
        """Only the first half of a window's pairs is kept, since the rest has not seen what follows."""
        matches: list[Match] = []
        while len(first) and len(second):
            is_last = len(first) * len(second) <= _WINDOW**2
            mine, theirs = (first, second) if is_last else (first[:_WINDOW], second[:_WINDOW])
            found = best_path(self._scores(mine, theirs), may_stop=may_stop or not is_last)
            kept = found if is_last else found[: max((len(found) + 1) // 2, _WINDOW // 16)]
            matches += [(int(mine[here]), int(theirs[there])) for here, there in kept]
            if is_last:
                break
            # Calls that pair with nothing are more likely the longer side's.
            done = kept[-1] if kept else (_WINDOW // 2, -1) if len(first) > len(second) else (-1, _WINDOW // 2)
            first, second = first[done[0] + 1 :], second[done[1] + 1 :]
        return matches


def _single_marks(items: Sequence[int], marks: Marks) -> dict[Hashable, int]:
    placed = [(mark, place) for place, item in enumerate(items) for mark in set(marks(item))]
    counts = Counter(mark for mark, _ in placed)
    return {mark: place for mark, place in placed if counts[mark] == 1}


def best_path(scores: np.ndarray, *, may_stop: bool = False) -> list[Match]:
    """The cells, each below and right of the last, with the highest sum less the cost of the gaps between them.

    >>> best_path(np.array([[2.0, 2.0, -np.inf], [-np.inf, -np.inf, 2.0]]))
    [(0, 1), (1, 2)]
    """
    rows, columns = scores.shape
    ending = np.full((rows + 1, columns + 1), -np.inf)  # the best sum of a path that ends in each cell
    ending[0, 0] = 0
    within = np.zeros((rows + 1, columns + 1))  # and of one that ends there or before
    for row in range(rows):
        ending[row + 1, 1:] = scores[row] + np.maximum(ending[row, :-1], within[row, :-1] - _GAP)
        np.maximum(within[row], np.maximum.accumulate(ending[row + 1]), out=within[row + 1])
    path: list[Match] = []
    row, column, gap = rows, columns, 0.0 if may_stop else _GAP
    while True:
        if ending[row, column] < within[row, column] - gap:
            best = within[row, column]
            row = int(np.searchsorted(within[: row + 1, column], best))
            column = int(np.argmax(ending[row, : column + 1]))
        if not row:
            return path[::-1]
        row, column, gap = row - 1, column - 1, _GAP
        path.append((row, column))


def longest_chain(matches: Iterable[Match]) -> list[Match]:
    """The most of them that rise on both sides.

    >>> longest_chain([(0, 0), (1, 5), (2, 1), (3, 2)])
    [(0, 0), (2, 1), (3, 2)]
    """
    ends: list[int] = []
    tails: list[Match] = []
    before: dict[Match, Match | None] = {}
    for match in sorted(set(matches), key=lambda match: (match[0], -match[1])):
        length = bisect_left(ends, match[1])
        before[match] = tails[length - 1] if length else None
        ends[length : length + 1], tails[length : length + 1] = [match[1]], [match]
    chain, link = [], tails[-1] if tails else None
    while link:
        chain.append(link)
        link = before[link]
    return chain[::-1]
