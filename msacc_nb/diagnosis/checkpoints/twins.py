"""Find the weight that another is equal to, without setting each against all."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from msacc_nb.core import Shape
from msacc_nb.diagnosis.checkpoints.casts import misses_between, rounded
from msacc_nb.diagnosis.checkpoints.weights import SavedWeight
from msacc_nb.errors import DumpError
from msacc_nb.tables import Cause, Clue, grouped

_PROBED = 256
_MOST_TRIED = 4
_NUMBER = re.compile("[0-9]{1,9}")


class TwinIndex:
    """Looks weights up by a few values from their middle, rounded to both types. Each is probed once, on demand."""

    def __init__(self, weights: Iterable[SavedWeight]) -> None:
        self._by_form = grouped(((weight.shape, weight.dtype), weight) for weight in weights)
        self._dtypes = grouped(iter(self._by_form))
        self._by_probe: dict[tuple[Shape, str, str], dict[int, list[SavedWeight]]] = {}

    def equal_to(self, weight: SavedWeight) -> Iterator[SavedWeight]:
        """Those of other rows, where one of the two is the other or a cast of it."""
        for dtype in self._dtypes.get(weight.shape, ()):
            key = weight.shape, weight.dtype, dtype
            if key not in self._by_probe:
                others = self._by_form[weight.shape, dtype]
                self._by_probe[key] = grouped((_probe(other, *key[1:]), other) for other in others)
            alike = (
                other for other in self._by_probe[key].get(_probe(weight, *key[1:]), ()) if other.row != weight.row
            )
            yield from (other for other in islice(alike, _MOST_TRIED) if _are_equal(weight, other))


def _probe(weight: SavedWeight, *dtypes: str) -> int:
    window, left = [], _PROBED
    for length in reversed(weight.shape):
        count = max(min(length, left), 1)
        window.append(slice((length - count) // 2, (length + count) // 2))
        left //= count
    with suppress(DumpError):  # its own row tells of a damaged file
        return hash(rounded(np.ravel(weight.piece(window[::-1])), *dtypes).tobytes())
    return 0


def _are_equal(weight: SavedWeight, other: SavedWeight) -> bool:
    with suppress(DumpError):
        return not misses_between(weight, other).either_way
    return False


def role_of(name: str) -> str:
    """The name without its layer's number."""
    return _NUMBER.sub("#", name, count=1)


def as_other_weight(own: str, other: str) -> Clue:
    """
    >>> print(as_other_weight("h.3.fc.weight", "h.2.fc.weight"))
    equals the golden's h.2.fc.weight, so it is shifted by a layer (-1)
    """
    numbers = [int(match[0]) for name in (own, other) if (match := _NUMBER.search(name))]
    if len(numbers) == 2 and role_of(own) == role_of(other):
        shift = numbers[1] - numbers[0]
        layers = "a layer" if abs(shift) == 1 else f"{abs(shift)} layers"
        return Cause.OTHER_LAYER.given(golden=other, shift=shift, layers=layers)
    return Cause.OTHER_WEIGHT.given(golden=other)
