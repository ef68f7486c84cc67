"""The pairs that keep the order of both runs, and what lies between them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

from msacc_nb.tables import grouped


class Chain:
    """The longest run of (actual, golden) positions in which neither goes back.

    >>> chain = Chain([(0, 0), (1, 9), (2, 2), (5, 4), (6, 7)], (7, 10))
    >>> chain.around(3), chain.around(2)
    ((2, 4), (0, 4))
    """

    def __init__(self, links: Iterable[tuple[int, int]], sizes: tuple[int, int]) -> None:
        links = sorted(links)
        tails: list[int] = []
        lengths = []
        for _, golden in links:
            length = bisect_right(tails, golden)
            tails[length : length + 1] = [golden]
            lengths.append(length)
        kept: list[tuple[int, int]] = []
        for link, length in zip(reversed(links), reversed(lengths), strict=True):
            if length == len(tails) - 1 - len(kept):
                kept.append(link)
        self.is_orderly = 4 * len(kept) >= 3 * len(links)
        """Otherwise one side's order is not that in which it ran, and says nothing."""
        self._mine, self._theirs = map(list, zip((-1, -1), *reversed(kept), sizes, strict=True))

    def around(self, position: int) -> tuple[int, int]:
        """The golden positions of the links before and after it."""
        return self._theirs[bisect_left(self._mine, position) - 1], self._theirs[bisect_right(self._mine, position)]

    def expected(self, position: int) -> int:
        """The golden position that is as far between its neighbours."""
        before, after = bisect_left(self._mine, position) - 1, bisect_right(self._mine, position)
        share = (position - self._mine[before]) / (self._mine[after] - self._mine[before])
        return self._theirs[before] + int(share * (self._theirs[after] - self._theirs[before]))

    def gaps(self, mine: dict[int, int], theirs: dict[int, int]) -> Iterator[tuple[list[int], list[int]]]:
        """The rows of each side that lie between the same two links. Each dict gives rows their positions."""
        goldens = grouped((bisect_left(self._theirs, position), row) for row, position in theirs.items())
        for gap, rows in grouped((bisect_right(self._mine, position), row) for row, position in mine.items()).items():
            yield rows, goldens.get(gap, [])
