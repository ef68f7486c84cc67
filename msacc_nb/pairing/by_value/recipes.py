"""How one side's tensor can be made from the other's. A recipe takes arrays or views of tokens by channels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, combinations, product
from math import gcd

import numpy as np

from msacc_nb.core import Expression, LayoutError, Shape
from msacc_nb.core.expressions import concat, source
from msacc_nb.errors import joined
from msacc_nb.tables import grouped

_MOST_GROUPS, _MOST_QUERIES_PER_KEY = 128, 16


@dataclass(frozen=True)
class ViewRecipe:
    """This one takes a tensor as it is. With `shares` above 1, each rank holds that part of the channels."""

    shares: int = 1

    SIGN = "|"
    """Joins the goldens' names."""

    @property
    def combines(self) -> bool:
        """Whether it does more than take a tensor, or a rank's share of one."""
        return type(self) is not ViewRecipe

    def applied[T: (Expression, np.ndarray)](self, sources: Sequence[T], share: int = 0) -> T:
        whole = self._whole(sources)
        width = whole.shape[1] // self.shares
        return whole[:, share * width : (share + 1) * width] if self.shares > 1 else whole

    def _whole[T: (Expression, np.ndarray)](self, sources: Sequence[T]) -> T:
        return sources[0]

    def width(self, widths: Shape) -> int | None:
        """What it makes of goldens of these widths, if it can take them."""
        return _width(self, widths)

    def describe(self) -> str:
        return ""

    @property
    def part(self) -> object:
        """Two recipes that have the same one make the same use of a golden."""
        return None


@dataclass(frozen=True)
class Recut(ViewRecipe):
    """Projections that are fused on one side, or otherwise on each.

    One golden is cut into parts of `sizes`, or the goldens are the parts. Those in `picks` are then joined. Parts that
    take turns, as by head or by rank, do so in `golden_groups` and in `groups`.
    """

    sizes: Shape = ()
    picks: Shape = ()
    golden_groups: int = 1
    groups: int = 1

    def _whole[T: (Expression, np.ndarray)](self, sources: Sequence[T]) -> T:
        count, turns, parts = sources[0].shape[0], self.golden_groups, list(sources)
        if len(sources) == 1:
            fused = sources[0].reshape(count, turns, -1) if turns > 1 else sources[0]
            ends = [end // turns for end in accumulate(self.sizes)]
            parts = [fused[..., end - size // turns : end] for end, size in zip(ends, self.sizes, strict=True)]
        shape = (count, self.groups, -1) if self.groups > 1 else (count, -1)
        return concat([parts[pick].reshape(*shape) for pick in self.picks], -1).reshape(count, -1)

    def describe(self) -> str:
        sizes = ", ".join(str(self.sizes[pick]) for pick in self.picks)
        words = f"it fuses parts of {sizes} channels" + f", interleaved in {self.groups} groups" * (self.groups > 1)
        if self.part is not None:
            first, stop = (sum(self.sizes[:end]) // self.golden_groups for end in (self.picks[0], self.picks[-1] + 1))
            part = f"it is channels {first}:{stop} of " + "each group of " * (self.golden_groups > 1) + "a fused golden"
            words = joined(part, len(self.picks) > 1 and words)
        return joined(words, self.golden_groups > 1 and f"the golden's parts take turns in {self.golden_groups} groups")

    @property
    def part(self) -> object:
        return self.picks if len(self.picks) < len(self.sizes) else None


@dataclass(frozen=True)
class Summed(ViewRecipe):
    SIGN = "+"

    def _whole[T: (Expression, np.ndarray)](self, sources: Sequence[T]) -> T:
        return sources[0] + sources[1]

    def describe(self) -> str:
        return "it is the sum of two goldens"

    @property
    def part(self) -> object:
        return self.SIGN


@dataclass(frozen=True)
class Multiplied(Summed):
    SIGN = "*"

    def _whole[T: (Expression, np.ndarray)](self, sources: Sequence[T]) -> T:
        return sources[0] * sources[1]

    def describe(self) -> str:
        return "it is the product of two goldens"


@dataclass(frozen=True)
class Rotated(Summed):
    """Queries or keys under the golden's own cosines and sines. Hugging Face's models rotate them in no module."""

    head_width: int = 0

    SIGN = "*"

    def _whole[T: (Expression, np.ndarray)](self, sources: Sequence[T]) -> T:
        count, turned = sources[1].shape
        heads = sources[0].reshape(count, -1, self.head_width)
        cos, sin = (table.reshape(count, 1, turned) for table in sources[1:])
        crossed = concat([-heads[..., turned // 2 : turned], heads[..., : turned // 2]], -1)
        rotated = heads[..., :turned] * cos + crossed * sin
        if turned < self.head_width:
            rotated = concat([rotated, heads[..., turned:]], -1)
        return rotated.reshape(count, -1)

    def describe(self) -> str:
        return "it is a golden turned by the golden's rotary tables"


@lru_cache(maxsize=1024)
def recuts(width: int, shares: int, widths: Shape) -> dict[Shape, tuple[ViewRecipe, ...]]:
    """The ways to make a rank's `width` channels from goldens of these widths, by the widths that they take."""
    found = grouped((taken, recipe) for recipe, taken in _recuts(width, shares, widths))
    return {taken: tuple(recipes) for taken, recipes in found.items()}


def _recuts(width: int, shares: int, widths: Shape) -> Iterator[tuple[ViewRecipe, Shape]]:
    whole = width * shares
    if shares > 1 and whole in widths:
        yield ViewRecipe(shares), (whole,)
    for count in (2, 3, 4):
        for sizes in product(widths, repeat=count):
            if sum(sizes) == whole:
                for groups in _turns(sizes, shares):
                    yield Recut(shares, sizes, tuple(range(count)), 1, groups), sizes
    for fused in widths:
        for sizes in _usual_parts(fused) if fused >= whole else ():
            for first, stop in combinations(range(len(sizes) + 1), 2):
                if sum(sizes[first:stop]) == whole:
                    picks, is_all = tuple(range(first, stop)), whole == fused
                    for golden_groups, groups in _both_turns(sizes, picks, shares):
                        if not (is_all and golden_groups == groups):
                            yield Recut(shares, sizes, picks, golden_groups, groups), (fused,)


def _both_turns(sizes: Shape, picks: Shape, shares: int) -> Iterator[tuple[int, int]]:
    """The parts take turns by head on one side at most, and otherwise by rank or not at all."""
    own = _turns(tuple(sizes[pick] for pick in picks), shares) if len(picks) > 1 else [1]
    yield from ((1, groups) for groups in own)
    yield from ((golden_groups, groups) for golden_groups in _turns(sizes, 1)[1:] for groups in own[:1])


def _turns(sizes: Shape, shares: int) -> list[int]:
    common = gcd(*sizes)
    usual = [count for count in range(1, min(common, _MOST_GROUPS) + 1) if common % count == 0]
    return [count for count in dict.fromkeys((*usual, common)) if count % shares == 0]


def _usual_parts(width: int) -> Iterator[Shape]:
    """Gate and up; or queries, and keys and values that several queries may share."""
    if width % 2 == 0:
        yield (width // 2,) * 2
    for queries in range(1, _MOST_QUERIES_PER_KEY + 1):
        if width % (queries + 2) == 0:
            key = width // (queries + 2)
            yield queries * key, key, key


@lru_cache(maxsize=4096)
def _width(recipe: ViewRecipe, widths: Shape) -> int | None:
    if isinstance(recipe, Recut) and widths not in (recipe.sizes, (sum(recipe.sizes),)):
        return None
    try:
        return recipe.applied([source(number, (1, width)) for number, width in enumerate(widths)]).shape[1]
    except LayoutError:
        return None


@lru_cache(maxsize=1024)
def origins(recipes: tuple[ViewRecipe, ...], widths: Shape, channels: Shape) -> tuple[np.ndarray, np.ndarray]:
    """For recipes that only move values: which source each of these channels is from, and which channel of it."""
    numbered = [np.arange(width)[None] * len(widths) + number for number, width in enumerate(widths)]
    channel, number = np.divmod([recipe.applied(numbered)[0, list(channels)] for recipe in recipes], len(widths))
    return number, channel
