"""Each call of the model in a dump, and how its tensors are read as tokens by channels."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from msacc_nb.core import Shape
from msacc_nb.readers.common.places import Place
from msacc_nb.readers.rules import Side
from msacc_nb.tables import tensor_name

_LABEL = "\0"
_MOST_TOKENS = 1 << 22
_TOKEN_AXES = ((0,), (0, 1), (1, 0), (0, 2), (1,))


class Cut(NamedTuple):
    """The axes that count a tensor's tokens, and those that count its channels."""

    tokens: Shape
    channels: Shape

    def lengths(self, shape: Shape) -> tuple[int, int]:
        return prod(shape[axis] for axis in self.tokens), prod(shape[axis] for axis in self.channels)

    def fits(self, shape: Shape) -> bool:
        return len(shape) == len(self.tokens) + len(self.channels)


@dataclass(eq=False)
class ModelPass:
    side: Side
    place: Place
    has_tokens: bool
    """False for a checkpoint."""
    rows: dict[str, int] = field(default_factory=dict)
    """In order, by key: the name that each would have if the model had been called once, and its label, if any."""

    @cached_property
    def grid(self) -> Shape:
        """The two lengths that count most tensors' tokens, such as (batch, tokens). Empty if there are none."""
        forms = Counter(self.side.form[row][:2] for row in self.rows.values())
        counts: Counter[Shape] = Counter()
        for (dtype, shape), count in forms.items():
            if "float" in dtype and shape and len(shape) > 1:
                counts[(1, *shape[:-1])[-2:] if len(shape) < 4 else ()] += count
        usual = next(
            ((grid, count) for grid, count in counts.most_common() if grid and 0 < prod(grid) <= _MOST_TOKENS), ((), 0)
        )
        return usual[0] if self.has_tokens and 4 * usual[1] >= counts.total() else ()

    @cached_property
    def keys(self) -> dict[int, str]:
        return {row: key for key, row in self.rows.items()}

    @staticmethod
    def name_of(key: str) -> str:
        return key.partition(_LABEL)[0]

    def find(self, name: str, label: str) -> str | None:
        """A slot's number shifts when a call has one more argument, so a label comes first."""
        key = self._by_label.get((name.rpartition(":")[0], label)) or self._by_name.get(name)
        is_other = key and label and self.side.aliases[self.rows[key]] and not key.endswith(_LABEL + label)
        return None if is_other and ":input:" in name else key

    @cached_property
    def _by_name(self) -> dict[str, str]:
        return {self.name_of(key): key for key in self.rows}

    @cached_property
    def _by_label(self) -> dict[tuple[str, str], str]:
        parts = (key.partition(_LABEL) for key in self.rows if _LABEL in key)
        return {(name.rpartition(":")[0], label): name + _LABEL + label for name, _, label in parts}

    @property
    def token_count(self) -> int:
        return prod(self.grid) if self.grid else 0

    def among(self, tokens: np.ndarray, count: int) -> np.ndarray:
        """These tokens' numbers, or -1, in a tensor of `count`: it may serve all sequences, or hold each one's last."""
        sequences, length = self.grid
        if count in (self.token_count, length):
            return tokens % count
        return np.where((count == sequences) & (tokens % length == length - 1), tokens // length, -1)

    def shape(self, row: int) -> Shape:
        return self.side.form[row].shape or ()


def passes_of(side: Side, place: Place, *, has_tokens: bool) -> list[ModelPass]:
    """A pass begins with each call of the first op that is called as often as most are."""
    rows = side.rows_by_place[place]
    calls = Counter(op for op, _ in {side.calls[row] for row in rows})
    usual = Counter(calls.values()).most_common(1)[0][0]
    opener = next(op for row in rows if calls[op := side.calls[row][0]] == usual)
    passes = [ModelPass(side, place, has_tokens)]
    opened: set[int] = set()
    earlier: dict[str, int] = {}
    for row in rows:
        op, run = side.calls[row]
        if op == opener and run not in opened:
            if opened:
                passes.append(ModelPass(side, place, has_tokens))
                earlier = {}
            opened.add(run)
        run -= earlier.setdefault(op, run if len(passes) > 1 and calls[op] > 1 else 0)
        name = side.name[row] if op == side.op[row] and not run else tensor_name(op, side.io[row], side.slot[row], run)
        passes[-1].rows[name + (_LABEL + side.labels[row] if side.aliases[row] else "")] = row
    return passes


@lru_cache(maxsize=4096)
def token_cuts(shape: Shape, grid: Shape, *, either_order: bool = False) -> tuple[Cut, ...]:
    """The ways in which a tensor can hold the grid's tokens. `either_order` matters where the grid is square.

    >>> token_cuts((2, 4, 5, 8), (2, 5)), token_cuts((5, 2, 32), (2, 5))
    ((Cut(tokens=(0, 2), channels=(1, 3)),), (Cut(tokens=(1, 0), channels=(2,)),))
    """
    found: list[Shape] = []
    for axes in _TOKEN_AXES if grid else ():
        lengths = tuple(shape[axis] for axis in axes if axis < len(shape))
        is_flat = len(axes) == 1 or 1 in lengths or (1 in grid and axes == (0, 1))
        is_twin = axes == (1, 0) and grid[0] == grid[1] and not either_order
        if len(lengths) == len(axes) and not is_twin and (lengths == grid or (is_flat and prod(lengths) == prod(grid))):
            found.append(axes)
    return _distinct(shape, found)


@lru_cache(maxsize=4096)
def other_cuts(shape: Shape) -> tuple[Cut, ...]:
    """For a tensor that holds no tokens: its channels are on the last axis, or where PyTorch has them."""
    channel_axes = (len(shape) - 1, int(len(shape) > 2))
    return _distinct(shape, [tuple(axis for axis in range(len(shape)) if axis != one) for one in channel_axes])


def _distinct(shape: Shape, token_axes: list[Shape]) -> tuple[Cut, ...]:
    cuts: dict[Shape, Cut] = {}
    for axes in token_axes:
        cut = Cut(axes, tuple(axis for axis in range(len(shape)) if axis not in axes))
        cuts.setdefault(tuple(axis for axis in axes if shape[axis] > 1), cut)
    return tuple(cuts.values())
