"""The pairs that keep the order of both runs, and what lies between them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

from msacc_nb.pairing.by_value.limits import ORDER_SLACK
from msacc_nb.readers.rules.alignment import longest_chain
from msacc_nb.tables import grouped


class Chain:
    """The longest run of (actual, golden) positions in which neither goes back.

    >>> chain = Chain([(0, 0), (1, 9), (2, 2), (5, 4), (6, 7)], (7, 10))
    >>> chain.around(3), chain.around(2)
    ((2, 4), (0, 4))
    """

    def __init__(self, links: Iterable[tuple[int, int]], sizes: tuple[int, int]) -> None:
        links = sorted(links)
        rising = ((number, golden * len(links) + number) for number, (_, golden) in enumerate(links))  # with no ties
        kept = [links[number] for number, _ in longest_chain(rising)]
        self._links = links
        self._mine, self._theirs = map(list, zip((-1, -1), *kept, sizes, strict=True))

    @property
    def is_orderly(self) -> bool:
        """Otherwise one side's order is not that in which it ran, and says nothing."""
        spans = ((golden, *self.around(position)) for position, golden in self._links)
        near = sum(before - ORDER_SLACK <= golden <= after + ORDER_SLACK for golden, before, after in spans)
        return 4 * near >= 3 * len(self._links) and 2 * (len(self._mine) - 2) >= len(self._links)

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
