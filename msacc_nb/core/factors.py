"""How quantised codes become values: x = (q - offset) * scale, for the whole tensor, by channel or by group."""

from base64 import b64decode, b64encode
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
import orjson

from msacc_nb.core.blocks import Box
from msacc_nb.core.form import Shape
from msacc_nb.errors import DumpError


class Factors(NamedTuple):
    scale: float
    """Where there are many, their root mean square."""
    offset: float
    many: str = ""
    """As text, for a table's cell: the scales and offsets, and how many elements share one along each axis."""

    def over(self, box: Box) -> tuple[Any, Any]:
        """Scales and offsets that broadcast to the box."""
        if not self.many:
            return self.scale, self.offset
        numbers, groups = _decoded(self.many)
        spans = zip(box.start, box.shape, groups, numbers.shape[1:], strict=True)
        picks = np.ix_(*(np.arange(start, start + (n if count > 1 else 1)) // size for start, n, size, count in spans))
        return numbers[0][picks], numbers[1][picks]

    def applied(self, codes: np.ndarray, start: Shape | None = None) -> np.ndarray:
        """Float64 values, for the part of the tensor that begins at `start`."""
        scale, offset = self.over(Box(start or (0,) * codes.ndim, codes.shape))
        return (codes.astype(np.float64) - offset) * scale


def factors_for(shape: Shape, scale: np.ndarray, offset: np.ndarray, axis: int | None, group: int | None) -> Factors:
    """Raise ValueError, saying why, if the scales do not fit the shape in just one way.

    >>> factors_for((2, 4), np.array([[1.0, 2], [3, 4]]), np.zeros(1), None, None).applied(np.ones((2, 4))).tolist()
    [[1.0, 1.0, 2.0, 2.0], [3.0, 3.0, 4.0, 4.0]]
    """
    if offset.size not in (1, scale.size) and scale.size > 1:
        raise ValueError(f"there are {scale.size:,} scales and {offset.size:,} offsets")
    like = scale.shape if scale.size > 1 else offset.shape
    numbers = np.stack([np.broadcast_to(one.reshape(like if one.size > 1 else ()), like) for one in (scale, offset)])
    numbers = numbers.reshape(2, *_counts(shape, like, axis, group))
    groups = [
        max(length, 1) if count == 1 else group if group and count < length else length // count
        for length, count in zip(shape, numbers.shape[1:], strict=True)
    ]
    if any(not size or -(-n // size) != count for n, size, count in zip(shape, groups, numbers.shape[1:], strict=True)):
        raise ValueError(f"scales of shape {list(like)} do not divide it evenly. Give `axis` and `group_size`")
    text = {"shape": numbers.shape, "groups": groups, "numbers": b64encode(numbers.astype("<f8").tobytes()).decode()}
    return Factors(float(np.sqrt(np.mean(scale**2))), float(offset.mean()), orjson.dumps(text).decode())


def _counts(shape: Shape, like: Shape, axis: int | None, group: int | None) -> Shape:
    """How many scales lie along each axis."""
    if axis is not None and not -len(shape) <= axis < len(shape):
        raise ValueError(f"it has no axis {axis}")
    if len(like) == len(shape):
        return like
    if len(like) > 1:
        if len(like) > len(shape):
            raise ValueError(f"scales of shape {list(like)} have too many axes")
        return (1,) * (len(shape) - len(like)) + like
    fitting = [at for at, length in enumerate(shape) if -(-length // (group or 1)) == prod(like)]
    if axis is None and len(fitting) != 1:
        raise ValueError(f"{len(fitting) or 'no'} axes fit {prod(like):,} scales. Give `axis`, or reshape the scales")
    at = fitting[0] if axis is None else axis % len(shape)
    return tuple(prod(like) if other == at else 1 for other in range(len(shape)))


@lru_cache(maxsize=8)
def _decoded(text: str) -> tuple[np.ndarray, list[int]]:
    try:
        parts = orjson.loads(text)
        return np.frombuffer(b64decode(parts["numbers"]), "<f8").reshape(parts["shape"]), parts["groups"]
    except ValueError, TypeError, LookupError:
        raise DumpError("The table's `quant_factors` cell is damaged. Compare the dumps again.") from None
