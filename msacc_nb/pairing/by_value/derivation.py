"""Search the goldens near a tensor's place for those that it is made from: fused, cut, summed or rotated."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations, pairwise
from operator import itemgetter

import numpy as np

from msacc_nb.pairing.by_value.limits import WEAK
from msacc_nb.pairing.by_value.patterns import Evidence, NamePattern
from msacc_nb.pairing.by_value.recipes import Multiplied, Recipe, Rotated, Summed, origins, recuts
from msacc_nb.pairing.by_value.samples import Sketches, sketched_channels, spread_over
from msacc_nb.tables import grouped

_REACH = 12
_WIDEST, _WIDEST_HEAD, _MOST_WIDTHS = 1 << 18, 512, 6
_CHANNELS = 96

_Found = tuple[float, Sequence[int], Recipe]


class Derivation:
    """`shares` is the number of ranks that may each hold a part. Weights are only ever cut and joined."""

    def __init__(self, evidence: Evidence, shares: int, *, are_weights: bool) -> None:
        self._evidence, self._mine, self._theirs = evidence, evidence.mine, evidence.theirs
        self._shares, self._are_weights = sorted({1, shares}), are_weights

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
                if its.count == way.count and self._theirs.kinds[other][1] <= _WIDEST
            ]
            searches = [self._recut] if self._are_weights else [self._recut, self._combined, self._rotated]
            for search in searches:
                tried = (found for shares in self._shares for found in search(entry, others, shares))
                distance, goldens, recipe = min(tried, key=itemgetter(0), default=(WEAK, (), Recipe()))
                if distance < WEAK:
                    yield self._evidence.pattern(entry, goldens, recipe)

    def _around(self, row: int) -> list[int]:
        centre = self._evidence.chain.expected(self._mine.born[row])
        places = sorted(range(centre - _REACH, centre + _REACH + 1), key=lambda place: abs(place - centre))
        near = [self._usual_rows[place] for place in places if 0 <= place < len(self._usual_rows)]
        return list(dict.fromkeys((self._evidence.namesakes.get(row, *near[:1]), *near))) if near else []

    @cached_property
    def _usual_rows(self) -> list[int]:
        """Of the rows that hold each distinct golden, the one whose family is largest."""
        families = self._theirs.families
        holders = grouped((born, row) for row, born in self._theirs.born.items())
        return [max(rows, key=lambda row: len(families.members[families.of[row][0]])) for rows in holders.values()]

    def _recut(self, entry: int, others: list[int], shares: int) -> Iterator[_Found]:
        width = self._mine.kinds[entry][1]
        by_width = grouped((self._theirs.kinds[other][1], other) for other in others)
        channels = spread_over(width, min(width, _CHANNELS))
        sample, picked = self._mine.sample(entry)[:, channels], tuple(channels.tolist())
        for recipe, widths in recuts(width, shares, tuple(sorted(list(by_width)[:_MOST_WIDTHS]))):
            source, channel = origins(recipe, widths, picked)
            goldens: list[int] = []
            total = 0.0
            for number, length in enumerate(widths):
                free, is_from = [other for other in by_width[length] if other not in goldens], source == number
                if not (free and is_from.any()):
                    break
                offered = Sketches(np.array([self._theirs.sample(other)[:, channel[is_from]] for other in free]))
                distances = Sketches(sample[None, :, is_from]).distances(
                    np.zeros(1, int), offered, np.arange(len(free))
                )
                goldens.append(free[distances.argmin()])
                total += distances.min() * is_from.mean()
                if total >= WEAK:
                    break
            else:
                yield total, goldens, recipe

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
        count, width = self._mine.kinds[entry]
        for tables in self._rotary_tables:
            its_count, turned = self._theirs.kinds[tables[0]]
            for recipe in (Rotated(shares, turned * times) for times in (1, 2, 4)):
                for other in others if its_count == count and width % recipe.head_width == 0 else ():
                    if self._theirs.kinds[other][1] == width * shares and other not in tables:
                        yield self._evidence.distance_as_made(entry, (other, *tables), recipe), (other, *tables), recipe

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
