"""Where each rank's shard lies in an unsharded golden."""

from collections import Counter
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import accumulate, zip_longest
from math import prod
from numbers import Integral

from msacc_nb.core import Shape
from msacc_nb.errors import DumpError
from msacc_nb.readers.common.places import Place
from msacc_nb.readers.rules import Absence, Pair, Rule, Side, View
from msacc_nb.tables import split_tensor_name

ShardAxis = int | Mapping[str, int | None]


class Shards(Rule):
    """With no axes given, the one on which the ranks' lengths add up to the golden's."""

    def __init__(self, actual: Side, axes: ShardAxis | None) -> None:
        super().__init__(actual)
        self._is_given = axes is not None
        self._rules = list(axes.items()) if isinstance(axes, Mapping) else [("*", axes)]
        if not all(
            axis is None or (isinstance(axis, Integral) and not isinstance(axis, bool)) for _, axis in self._rules
        ):
            raise DumpError(f"shard_axis= takes an axis, or a dict of name patterns and axes, not {axes!r}.")
        self.absent: list[Absence] = []
        """The shards of the ranks that left no files."""
        self._ranks: dict[int | None, set[int]] = {}
        for _, step, rank in actual.rows_by_place:
            self._ranks.setdefault(step, set()).update(() if rank is None else (rank,))

    def are_meant(self, golden: Side) -> bool:
        """Whether a golden of one rank is that of all."""
        if self._is_given or not self.applies():
            return self._is_given
        whole = {name: prod(form.shape or ()) for name, form in zip(golden.name, golden.form, strict=True)}
        totals: Counter[tuple[int | None, str, str]] = Counter()
        for place, tensor, form in zip(self.actual.place, self.actual.tensor, self.actual.form, strict=True):
            totals[place.step, place.scope, tensor] += prod(form.shape or ())
        sizes = zip(self.actual.place, self.actual.tensor, self.actual.form, strict=True)
        return any(
            prod(form.shape or ()) < totals[place.step, place.scope, name] == whole.get(name)
            for place, name, form in sizes
        )

    def applies(self) -> bool:
        return self._is_given or any(len(ranks) > 1 for ranks in self._ranks.values())

    def views(self, pairs: list[Pair]) -> Iterator[Pair]:
        groups: dict[tuple[int, int, str, int | None, str], list[int]] = {}
        for row, pair in enumerate(pairs):
            scope, step, rank = self.actual.place[row]
            if pair.golden and rank is not None and not (pair.is_final or pair.golden.expression):
                axis = self._axis(row, pair.name, self.golden.form[pair.golden_row].shape)
                if axis is not None:
                    groups.setdefault((pair.golden_row, axis, scope, step, self.actual.tensor[row]), []).append(row)
        for (other, axis, *_), rows in groups.items():
            lengths = [(self.actual.form[row].shape or ())[axis] for row in rows]
            if not (self._is_given or sum(lengths) == (self.golden.form[other].shape or ())[axis]):
                continue
            for row, part in zip(rows, self._parts(rows, lengths, other, axis), strict=True):
                yield pairs[row]._replace(golden=part)

    def _axis(self, row: int, golden_name: str, whole: Shape | None) -> int | None:
        """None for a tensor that is replicated, or whose shape no given axis explains."""
        actual, part = self.actual, self.actual.form[row].shape
        if part is None or whole is None or part == whole or len(part) != len(whole):
            return None
        cut = [axis for axis, (mine, theirs) in enumerate(zip(part, whole, strict=True)) if mine != theirs]
        if not self._is_given:
            return cut[0] if len(cut) == 1 else None
        # An input may be cut as its producer's output is, and so goes by its golden's name too.
        for names in ((actual.name[row], actual.op[row]), (golden_name, split_tensor_name(golden_name)[0])):
            axis = next((axis for rule, axis in self._rules if any(_fits(name, rule) for name in names)), None)
            if axis is not None and len(cut) == 1 and axis in (cut[0], cut[0] - len(whole)):
                return cut[0]
        return None

    def _parts(self, rows: list[int], lengths: list[int], other: int, axis: int) -> Iterator[View]:
        actual, whole = self.actual, self.golden.form[other].shape or ()
        scope, step, _ = actual.place[rows[0]]
        ranks = [actual.place[row].rank or 0 for row in rows]
        starts, assumed = shard_starts(ranks, lengths, whole[axis], self._ranks[step])
        for length, start in zip_longest(lengths, starts):
            if start is None:
                held = f"the shards of ranks {ranks[:16]} have the lengths {lengths[:16]} on axis {axis}"
                note = f"{held}, which do not make up the golden's {whole[axis]}. Pass every rank's dump"
                yield View(other, obstacle=note)
            else:
                corner = tuple(start * (number == axis) for number in range(len(whole)))
                note = f"compared with the golden's {start}:{start + length} on axis {axis}"
                yield View(other, corner, note=f"{note}, {assumed}" if assumed else note)
        if starts and sum(lengths) < whole[axis] and len(self._ranks[step]) > 1:
            absent = (rank for rank in range(min(whole[axis] // lengths[0], 4096)) if rank not in self._ranks[step])
            self.absent += [Absence(other, Place(scope, step, rank), rows[-1]) for rank in absent]


def _fits(name: str, rule: str) -> bool:
    return name == rule or fnmatchcase(name, str(rule))


def shard_starts(ranks: list[int], lengths: list[int], total: int, dumped: set[int]) -> tuple[list[int], str]:
    """Each shard's start, or none if that cannot be told; and what was assumed. `dumped` are the step's ranks.

    >>> shard_starts([0, 1, 2], [4, 4, 2], 10, {0, 1, 2})[0], shard_starts([0, 2], [4, 2], 10, {0, 1, 2})[0]
    ([0, 4, 8], [])
    """
    ends = list(accumulate(lengths))
    is_even = len(set(lengths)) == 1 and lengths[0] > 0 and total % lengths[0] == 0
    if ends[-1] == total and (len(ranks) == len(dumped) or not is_even):
        return [0, *ends[:-1]], ""
    if is_even:
        count, world = total // lengths[0], max(dumped) + 1
        starts = [rank % count * lengths[0] for rank in ranks]
        if count == world:
            return starts, ""
        if world % count == 0:
            return starts, f"taking each {count} consecutive ranks to hold one copy"
        if count > world and len(ranks) == len(dumped):
            return starts, f"taking it as one of {count} equal shards"
    elif total in ends and ranks == list(range(len(ranks))):
        count = ends.index(total) + 1
        if lengths == lengths[:count] * (len(ranks) // count):
            return [0, *ends[: count - 1]] * (
                len(ranks) // count
            ), f"taking each {count} consecutive ranks to hold one copy"
    return [], ""
