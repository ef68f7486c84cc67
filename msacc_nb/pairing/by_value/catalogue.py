"""The tensors of one pass as samples, and the families that their names form."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from msacc_nb.core import Form, Shape
from msacc_nb.pairing.by_value.passes import Cut, ModelPass
from msacc_nb.pairing.by_value.samples import (
    TOKENS,
    UNREADABLE,
    Gatherer,
    Sketches,
    positions,
    sketched_channels,
    tamed,
)
from msacc_nb.readers.rules import Side
from msacc_nb.tables import grouped

_NUMBER = re.compile("([0-9]{1,18})")
_LEAST_TERM = 0.02
_KEYED = re.compile("[A-Za-z].*[0-9]")


class Way(NamedTuple):
    """One way to read a tensor. Only two with the same `token_count` and width can be compared."""

    cut: Cut
    token_count: int
    """How many tokens of the actual it stands for."""
    tokens: Shape
    """Those that are sampled."""
    summed: str = ""
    """What is added to it: RANKS or OUTPUTS."""


RANKS, OUTPUTS = "ranks", "outputs"


class Catalogue:
    """An entry is a tensor read in one way. `twin` has, for each, the first entry with the very same sample."""

    def __init__(self, one: ModelPass, ways_of: Callable[[Shape], Sequence[Way]]) -> None:
        self.side, self.model_pass = one.side, one
        self.rows: list[int] = []
        self.ways: list[Way] = []
        self.kinds: list[tuple[int, int]] = []
        self.entries: dict[int, dict[Way, int]] = {}
        self.addends: dict[int, list[int]] = {}
        self._values: list[np.ndarray] = []
        self.sample = lru_cache(maxsize=128)(self._sample)
        self._gatherers = lru_cache(maxsize=None)(self._gatherer)
        ways = lru_cache(maxsize=None)(lambda shape: tuple(ways_of(shape)))
        plans: dict[Form, tuple[Gatherer, list[tuple[Way, int]]]] = {}
        for row in one.rows.values():
            self.entries[row], stored = {}, one.side.stored(row)
            if stored.path and (stored.form in plans or (stored.form.is_numeric and ways(one.shape(row)))):
                try:
                    if stored.form not in plans:
                        shape = one.shape(row)
                        widths = [(way, way.cut.lengths(shape)[1]) for way in ways(shape)]
                        plans[stored.form] = self._gatherers(stored.form, ways(shape)), widths
                    gatherer, widths = plans[stored.form]
                    for (way, width), values in zip(widths, gatherer.read(stored), strict=True):
                        self._add(row, way, width, values)
                except UNREADABLE:
                    continue  # measuring will say why

    @staticmethod
    def _gatherer(form: Form, ways: tuple[Way, ...], width: int = 0) -> Gatherer:
        """With a width, for all channels."""
        shape, wanted = form.shape or (), []
        for way in ways:
            channels = np.arange(width) if width else sketched_channels(way.cut.lengths(shape)[1])
            found = positions(shape, way.cut, np.array(way.tokens), channels)
            # With one channel, as positions have, values vary only from token to token.
            wanted.append(found if width or channels.any() else np.resize(found[:, 0], found.shape))
        return Gatherer(form, np.array(wanted))

    def _add(self, row: int, way: Way, width: int, values: np.ndarray) -> None:
        self.entries[row][way] = len(self.rows)
        self.rows.append(row)
        self.ways.append(way)
        self.kinds.append((way.token_count, width))
        self._values.append(values)

    def add_sum(self, row: int, others: list[int], summed: str) -> None:
        """Entries for the row with these added to it: tensors of its own shape, or a vector."""
        shape, other = (self.model_pass.shape(one) for one in (row, others[0]))
        for way, entry in list(self.entries[row].items()):
            if way.summed or (other != shape and way.cut.channels != (len(shape) - 1,)):
                continue
            try:
                parts = [self._read(other, way, 0, self.kinds[entry][1]) for other in others]
            except UNREADABLE:
                return
            terms = tamed([self._values[entry], *parts])
            sizes, total = np.abs(terms).sum((1, 2)), terms.sum(0)
            # Ranks that agree hold no partial sums, and one that adds next to nothing may be dead.
            if summed == OUTPUTS or (np.ptp(terms, axis=0).any() and sizes.min() > _LEAST_TERM * sizes.max()):
                self.addends[len(self.rows)] = others
                self._add(row, way._replace(summed=summed), self.kinds[entry][1], total)

    def _read(self, row: int, way: Way, all_of: int, width: int) -> np.ndarray:
        form = self.side.form[row]
        way = way._replace(cut=Cut((), (0,))) if form.shape == (width,) and not way.cut.fits((width,)) else way
        return self._gatherers(form, (way,), all_of).read(self.side.stored(row))[0]

    def _sample(self, entry: int) -> np.ndarray:
        """All channels of the sampled tokens."""
        way, width, rows = self.ways[entry], self.kinds[entry][1], (self.rows[entry], *self.addends.get(entry, ()))
        try:
            return tamed([self._read(row, way, width, width) for row in rows]).sum(0)
        except UNREADABLE:
            return np.zeros((TOKENS, width), np.float32)

    @cached_property
    def sketches(self) -> Sketches:
        return Sketches.of(self._values)

    @cached_property
    def signatures(self) -> dict[tuple[str, int], list[object]]:
        """For each call, the sizes of what it takes and gives."""
        side = self.side
        return grouped((side.calls[row], (side.io[row], self.kind_of(row))) for row in self.entries)

    def kind_of(self, row: int) -> tuple[int, int] | None:
        return next((self.kinds[entry] for entry in self.entries[row].values()), None)

    def distance(self, entry: int, other: int) -> float:
        return float(self.sketches.distances(np.array([entry]), self.sketches, np.array([other]))[0])

    @cached_property
    def twin(self) -> list[int]:
        first: dict[Hashable, int] = {}
        keys = zip(self.kinds, map(hash, map(np.ndarray.tobytes, self.sketches.values)), strict=True)
        return [first.setdefault(key, entry) for entry, key in enumerate(keys)]

    @cached_property
    def twins(self) -> dict[int, list[int]]:
        return grouped((first, entry) for entry, first in enumerate(self.twin))

    @cached_property
    def is_telling(self) -> list[bool]:
        """Whether two such samples would hardly agree by chance, as two of zeros or of one number would."""
        varies = (self.sketches.spread > 0).any(1).tolist()
        return [it and count * width >= 4 for it, (count, width) in zip(varies, self.kinds, strict=True)]

    @cached_property
    def original(self) -> dict[int, int]:
        """For each row that only repeats an earlier one's values, that one."""
        firsts = ((row, next(iter(ways.values()))) for row, ways in self.entries.items() if ways)
        found = ((row, self.rows[self.twin[entry]]) for row, entry in firsts if self.is_telling[entry])
        return {row: first for row, first in found if first != row}

    @cached_property
    def born(self) -> dict[int, int]:
        """For each row, how many distinct tensors there were before its values came to be."""
        distinct = {row: count for count, row in enumerate(row for row in self.entries if row not in self.original)}
        return {row: distinct.get(self.original.get(row, row), 0) for row in self.entries}

    @property
    def distinct_count(self) -> int:
        return len(self.entries) - len(self.original)

    @cached_property
    def families(self) -> Families:
        return Families(self.side, ((ModelPass.name_of(key), row) for key, row in self.model_pass.rows.items()))


class Families:
    """Names that differ in one number, which is their index: a layer's tensor in every layer, as a rule."""

    def __init__(self, side: Side, names: Iterable[tuple[str, int]]) -> None:
        labels = side.labels
        options: dict[int, list[tuple[tuple[str, str, str], int]]] = {}
        for name, row in names:
            # The slots of a model's cache count keys and values together, where their labels count layers.
            text, slot = (name.rpartition(":")[0], "") if _KEYED.match(labels[row]) else name.rsplit(":", 1)
            text += "" if slot else labels[row]
            spots = list(_NUMBER.finditer(text))
            # The 3 of `blocks.3.w1` counts layers, however few there are.
            spots = [at for at in spots if not text[at.start() - 1 : at.start()].isalpha()] or spots
            keys = [((text[: at.start()], text[at.end() :], slot), int(at[0])) for at in spots]
            options[row] = keys or [((name, "", ""), 0)]
        sizes = Counter(key for found in options.values() for key, _ in found)
        numbers: dict[Hashable, int] = {}
        self.of: dict[int, tuple[int, int]] = {}
        """Each row's family and index."""
        self.members: list[dict[int, int]] = []
        """Each family's rows, by index."""
        for row, found in options.items():
            key, index = found[0] if len(found) == 1 else max(found, key=lambda option: sizes[option[0]])
            if (family := numbers.setdefault(key, len(self.members))) < len(self.members) and (
                index in self.members[family]  # as 007 and 7 are
            ):
                family = len(self.members)
            if family == len(self.members):
                self.members.append({})
            self.of[row], self.members[family][index] = (family, index), row

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        """Each family's size and first index."""
        return [(len(members), min(members)) for members in self.members]
