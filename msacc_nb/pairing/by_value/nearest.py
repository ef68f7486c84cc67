"""The goldens that each actual tensor is most like, in time that grows with the number of tensors."""

from bisect import insort
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from msacc_nb.pairing.by_value.catalogue import Catalogue
from msacc_nb.pairing.by_value.samples import spread_over
from msacc_nb.tables import grouped

_KEPT, _LEAST_COSINE = 3, 0.22  # chance gives samples of this size a cosine of 0.06 or so
_ALL_AT_ONCE = 1 << 20
_SCOUTS, _BAND = 256, 48
_CHUNK = 2048


class Likeness:
    """`near` has, for each distinct actual entry, a few distinct golden ones and their distances, nearest first."""

    def __init__(self, mine: Catalogue, theirs: Catalogue) -> None:
        self._mine, self._theirs = mine, theirs
        self._known: dict[tuple[int, int], float] = {}
        self.near: dict[int, list[tuple[float, int]]] = {}
        actuals, goldens = (
            grouped((side.kinds[entry], entry) for entry in side.twins if side.is_telling[entry])
            for side in (mine, theirs)
        )
        for kind in actuals.keys() & goldens.keys():
            for entries, others in self._blocks(np.array(actuals[kind]), np.array(goldens[kind])):
                self._search(entries, others)

    def _cosines(self, entries: np.ndarray, others: np.ndarray) -> np.ndarray:
        return self._mine.sketches.directions[entries] @ self._theirs.sketches.directions[others].T

    def _blocks(self, entries: np.ndarray, others: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Of many tensors a few search all goldens, and the rest look around what those beside them have found."""
        if len(entries) * len(others) <= _ALL_AT_ONCE or len(entries) <= _SCOUTS:
            yield entries, others
            return
        scouts = spread_over(len(entries), _SCOUTS)
        found = self._cosines(entries[scouts], others).argmax(1).tolist()
        reach = _BAND + max(len(entries), len(others)) // _SCOUTS
        ends = pairwise([0, *found, len(others)])
        for block, (first, last) in zip(np.split(entries, scouts), ends, strict=True):
            around = np.r_[first - _BAND : first + reach, last - reach : last + _BAND]
            yield block, others[np.unique(around.clip(0, len(others) - 1))]

    def _search(self, entries: np.ndarray, others: np.ndarray) -> None:
        cosines, rows = self._cosines(entries, others), np.arange(len(entries))
        for _ in range(min(_KEPT, len(others))):
            picks = cosines.argmax(1)
            is_like = cosines[rows, picks] > _LEAST_COSINE
            cosines[rows, picks] = -2
            mine, theirs = entries[is_like], others[picks[is_like]]
            for entry, *found in zip(
                mine.tolist(), self._measured(mine, theirs).tolist(), theirs.tolist(), strict=True
            ):
                insort(self.near.setdefault(entry, []), tuple(found))

    def _measured(self, entries: np.ndarray, others: np.ndarray) -> np.ndarray:
        mine, theirs = self._mine.sketches, self._theirs.sketches
        chunks = (slice(start, start + _CHUNK) for start in range(0, len(entries) + 1, _CHUNK))
        return np.concatenate([mine.distances(entries[chunk], theirs, others[chunk]) for chunk in chunks])

    def distances(self, pairs: Iterable[tuple[int, int]]) -> list[float]:
        """Between actual and golden entries of one kind."""
        keys, known = [(self._mine.twin[entry], self._theirs.twin[other]) for entry, other in pairs], self._known
        for entry, _ in keys:
            for distance, other in self.near.get(entry, ()):
                known[entry, other] = distance
        if new := [key for key in keys if key not in known]:
            known.update(zip(new, self._measured(*np.array(new).T).tolist(), strict=True))
        return [known[key] for key in keys]
