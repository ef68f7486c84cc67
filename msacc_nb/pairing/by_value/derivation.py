"""Search the goldens near a tensor's place for those that it is made from: fused, cut, summed or rotated."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import combinations, pairwise, product
from operator import itemgetter

import numpy as np

from msacc_nb.pairing.by_value.limits import WEAK
from msacc_nb.pairing.by_value.patterns import Evidence, NamePattern
from msacc_nb.pairing.by_value.recipes import Multiplied, Rotated, Summed, ViewRecipe, origins, recuts
from msacc_nb.pairing.by_value.samples import sketched_channels, spread_over
from msacc_nb.tables import grouped

_REACH = 12
_WIDEST, _WIDEST_HEAD, _MOST_WIDTHS = 1 << 18, 512, 6
_CHANNELS = 61  # a prime, so that they fall on all places within a head

_Found = tuple[float, Sequence[int], ViewRecipe]


class Derivation:
    """`shares` is the number of ranks that may each hold a part. Weights are only ever cut and joined."""

    def __init__(self, evidence: Evidence, shares: int) -> None:
        self._evidence, self._mine, self._theirs = evidence, evidence.mine, evidence.theirs
        self._shares = sorted({shares, 1}, reverse=True)  # the first rank's shard is also a fused golden's first part
        self._evened = lru_cache(maxsize=64)(lambda other: _evened(self._theirs.sample(other)))

    def patterns(self, row: int, given: Sequence[int] = ()) -> Iterator[NamePattern]:
        """The best of each kind. With `given`, from these golden rows alone."""
        for way, entry in self._mine.entries[row].items():
            if way.summed or self._mine.kinds[entry][1] > _WIDEST:
                continue
            rows = given or self._around(row)
            others = [
                other
                for golden in rows
                for its, other in self._theirs.entries[golden].items()
                if its.token_count == way.token_count and self._theirs.kinds[other][1] <= _WIDEST
            ]
            searches = [self._recut] if self._evidence.are_weights else [self._recut, self._combined, self._rotated]
            for search in searches:
                tried = (found for shares in self._shares for found in search(entry, others, shares))
                distance, goldens, recipe = min(tried, key=itemgetter(0), default=(WEAK, (), ViewRecipe()))
                if distance < WEAK:
                    yield self._evidence.pattern(entry, goldens, recipe)

    def _around(self, row: int) -> list[int]:
        centre = self._evidence.chain.expected(self._mine.born[row])
        places = sorted(range(centre - _REACH, centre + _REACH + 1), key=lambda place: abs(place - centre))
        near = [self._usual_rows[place] for place in places if 0 <= place < len(self._usual_rows)]
        namesake = [other] if (other := self._evidence.namesakes.get(row)) is not None else []
        return namesake + [
            one for one in near if [self._theirs.born[one]] != [self._theirs.born[it] for it in namesake]
        ]

    @cached_property
    def _usual_rows(self) -> list[int]:
        """Of the rows that hold each distinct golden, the one whose family is largest."""
        families = self._theirs.families
        holders = grouped((born, row) for row, born in self._theirs.born.items())
        return [max(rows, key=lambda row: len(families.members[families.of[row][0]])) for rows in holders.values()]

    def _recut(self, entry: int, others: list[int], shares: int) -> Iterator[_Found]:
        """All ways to cut goldens of the same widths are tried at once, each part against every golden of its width."""
        width = self._mine.kinds[entry][1]
        by_width = grouped((self._theirs.kinds[other][1], other) for other in others)
        channels = spread_over(width, min(width, _CHANNELS))
        sample = _evened(self._mine.sample(entry))[:, channels]
        best: list[tuple[float, list[int], ViewRecipe]] = []
        for widths, recipes in recuts(width, shares, tuple(sorted(list(by_width)[:_MOST_WIDTHS]))).items():
            source, channel = origins(recipes, widths, tuple(channels.tolist()))
            totals, picks = np.zeros(len(recipes)), np.zeros((0, len(recipes)), int)
            for number, length in enumerate(widths):
                candidates, is_from = np.array(by_width[length]), source == number
                offered = np.array([self._evened(other)[:, channel * is_from] for other in by_width[length]])
                products, squares = (
                    (term.sum(1) * is_from).sum(-1) for term in (offered * sample[:, None], offered**2)
                )
                cosines = products / np.sqrt(squares * (is_from @ (sample**2).sum(0)) + 1e-30)
                cosines[(candidates[:, None, None] == picks).any(1)] = -len(widths)
                picks = np.vstack([picks, candidates[cosines.argmax(0)]])
                totals += cosines.max(0) * is_from.mean(1)
            best.append((totals.max(), picks[:, totals.argmax()].tolist(), recipes[totals.argmax()]))
        for _, goldens, recipe in sorted(best, key=lambda found: -found[0])[:2]:
            if len(set(goldens)) == len(goldens):
                yield self._evidence.distance_as_made(entry, goldens, recipe), goldens, recipe

    def _combined(self, entry: int, others: list[int], shares: int) -> Iterator[_Found]:
        width = self._mine.kinds[entry][1]
        others = sorted(other for other in others if self._theirs.kinds[other][1] == width * shares)
        if pairs := list(combinations(range(len(others)), 2)):
            samples = np.array(
                [np.take_along_axis(self._theirs.sample(o), sketched_channels(width), 1) for o in others]
            )
            first, second = samples[np.array(pairs).T]
            for recipe, made in ((Summed(shares), first + second), (Multiplied(shares), first * second)):
                distances = self._evidence.distances_to(entry, made)
                yield distances.min(), [others[number] for number in pairs[distances.argmin()]], recipe

    def _rotated(self, entry: int, others: list[int], shares: int) -> Iterator[_Found]:
        """Where only part of each head turns, that must show: turning less is nearer to any wrong rotation."""
        distance, (count, width) = self._evidence.distance_as_made, self._mine.kinds[entry]
        others = [other for other in others if self._theirs.kinds[other][1] == width * shares]
        for tables, other in product(self._rotary_tables, others):
            its_count, turned = self._theirs.kinds[tables[0]]
            for head in (turned, 2 * turned, 4 * turned) if its_count == count and other not in tables else ():
                if width % head == 0:
                    far = distance(entry, (other, *tables), recipe := Rotated(shares, head))
                    if head == turned or far < distance(entry, [other], ViewRecipe(shares)):
                        yield far, (other, *tables), recipe

    @cached_property
    def _rotary_tables(self) -> list[tuple[int, int]]:
        """Neighbours whose squares add up to a constant are cosines and sines."""
        theirs, found = self._theirs, []
        narrow = [entry for entry in theirs.twins if theirs.kinds[entry][1] <= _WIDEST_HEAD][:64]
        for entries in grouped((theirs.kinds[entry], entry) for entry in narrow).values():
            for tables in pairwise(entries):
                squares = np.square(theirs.sketches.values[list(tables)], dtype=float).sum(0)
                if theirs.kinds[tables[0]][1] % 2 == 0 and np.ptp(squares) < 0.05 * squares.mean():
                    found.append(tables)
        return found[:4]


def _evened(sample: np.ndarray) -> np.ndarray:
    """So that no token and no channel outweighs the rest in a cosine."""
    roots = np.sign(sample) * np.sqrt(np.abs(sample) / (np.abs(sample).mean(1, keepdims=True) + 1e-30))
    return roots - roots.mean(1, keepdims=True)
