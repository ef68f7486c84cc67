"""What one pass has shown about a name, and the pair that it gives in any pass and on any rank."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import pairwise
from math import prod
from operator import add
from typing import NamedTuple

import numpy as np

from msacc_nb.core import Expression, Shape, is_regrouping
from msacc_nb.core.expressions import concat, source
from msacc_nb.errors import joined
from msacc_nb.pairing.by_value.catalogue import RANKS
from msacc_nb.pairing.by_value.passes import Cut, ModelPass
from msacc_nb.pairing.by_value.recipes import ViewRecipe
from msacc_nb.pairing.by_value.tokens import TokenMap
from msacc_nb.readers.rules import View


class Lesson(NamedTuple):
    goldens: tuple[str, ...]
    """Their names in a pass."""
    rule: str
    cuts: tuple[Cut, ...] = ()
    """The actual's, then each golden's. Empty if the tensors are to be compared as they are."""
    recipe: ViewRecipe = ViewRecipe()
    summed: str = ""
    addend: str = ""
    """The other output of its call, if that is what is added to it."""


class Views(NamedTuple):
    actual: View
    golden: View
    note: str


class _Plan(NamedTuple):
    """What all rows of the same shapes share. A source is a golden's number in the lesson, and a pass."""

    actual: str
    golden: str
    sources: list[tuple[int, ModelPass]]
    note: str


@dataclass(eq=False)
class Lineup:
    """An actual pass, with its tokens' places in the golden and the same pass on every rank."""

    actual: ModelPass
    tokens: TokenMap
    ranks: list[ModelPass] = field(default_factory=list)
    _plans: dict[object, _Plan | None] = field(default_factory=dict)

    @cached_property
    def drawn_on(self) -> list[ModelPass]:
        numbers = np.unique(self.tokens.passes[self.tokens.tokens >= 0]).tolist()
        return [self.tokens.goldens[number] for number in numbers] or [self.tokens.main]

    def addends(self, name: str, lesson: Lesson) -> list[int | None]:
        if lesson.summed == RANKS:
            return [one.rows.get(name) for one in self.ranks if one is not self.actual]
        return [self.actual.rows.get(lesson.addend)] if lesson.summed else []

    def views(self, name: str, lesson: Lesson) -> Views | None:
        """None if this pass lacks a tensor that the lesson names, or has one of another shape."""
        row, addends = self.actual.rows[name], self.addends(name, lesson)
        goldens = [one.rows.get(golden) for one in self.drawn_on for golden in lesson.goldens]
        if not lesson.cuts or None in goldens or None in addends:
            return None
        rows = (row, *(addend for addend in addends if addend is not None))
        golden_forms = self.tokens.main.side.form
        forms = [*map(self.actual.side.form.__getitem__, rows), *(golden_forms[it] for it in goldens if it is not None)]
        shapes = tuple(map(self.actual.shape, rows))
        key = lesson[2:5], *forms
        if key not in self._plans:
            self._plans[key] = self._plan(shapes, lesson) if all(form.is_numeric for form in forms) else None
        if (plan := self._plans[key]) is None:
            return None
        others = [one.rows[lesson.goldens[number]] for number, one in plan.sources]
        return Views(View.of(rows, plan.actual), View.of(others, plan.golden, lesson.recipe.SIGN), plan.note)

    def _plan(self, shapes: tuple[Shape, ...], lesson: Lesson) -> _Plan | None:
        (cut, *cuts), shape, main = lesson.cuts, shapes[0], self.tokens.main
        goldens = [(one, [one.shape(one.rows[golden]) for golden in lesson.goldens]) for one in self.drawn_on]
        if not (cut.fits(shape) and all(all(map(Cut.fits, cuts, its, strict=True)) for _, its in goldens)):
            return None
        if any(other not in (shape, shape[-1:]) for other in shapes):
            return None
        count, width = cut.lengths(shape)
        first = cuts[0].lengths(main.shape(main.rows[lesson.goldens[0]]))[0]
        passes, tokens = self._tokens(count, first)
        if passes is None:
            stretches = [[(main, np.arange(count))] for _ in cuts]
            if any(its.lengths(one)[0] != count for its, one in zip(cuts, dict(goldens)[main], strict=True)):
                return None
            kept = np.arange(count)
        else:
            placed = [
                self._placed(passes, tokens, golden, its) for golden, its in zip(lesson.goldens, cuts, strict=True)
            ]
            kept = np.flatnonzero(np.min(placed, 0) >= 0)
            if not len(kept) or (len(kept) < (tokens >= 0).sum() and not np.isin(self.tokens.ends, kept).all()):
                return None
            breaks = [0, *(np.flatnonzero(np.diff(passes[kept])) + 1).tolist(), len(kept)]
            runs = [kept[start:stop] for start, stop in pairwise(breaks)]
            stretches = [[(self.tokens.goldens[passes[run[0]]], one[run]) for run in runs] for one in placed]
        sources = list(dict.fromkeys((number, one) for number, found in enumerate(stretches) for one, _ in found))
        numbers = {key: position for position, key in enumerate(sources)}
        matrices = []
        for number, (found, its) in enumerate(zip(stretches, cuts, strict=True)):
            parts = [
                _matrix(source(numbers[number, one], one.shape(one.rows[lesson.goldens[number]])), its, picks)
                for one, picks in found
            ]
            if len({part.shape[1] for part in parts}) > 1:
                return None
            matrices.append(concat(parts, 0))
        if lesson.recipe.width(tuple(matrix.shape[1] for matrix in matrices)) != width:
            return None
        share = self.ranks.index(self.actual) if lesson.recipe.shares > 1 else 0
        terms = [source(number, one) for number, one in enumerate(shapes)]
        # In the ranks' order, so that each gets the very same sum.
        terms.insert(self.ranks.index(self.actual) if lesson.summed == RANKS else 0, terms.pop(0))
        golden, actual = lesson.recipe.applied(matrices, share), reduce(add, terms)
        if len(kept) < count:
            actual = _matrix(actual, cut, kept)
        else:
            axes = (*cut.tokens, *cut.channels)
            golden = golden.reshape(*(shape[axis] for axis in axes)).transpose(*map(axes.index, range(len(axes))))
        notes = self._notes(lesson, share, len(shapes), count - len(kept))
        note = joined(*notes, passes is not None and self._which_tokens(stretches[0], len(kept)), _turned(golden))
        return _Plan(_text(actual), _text(golden), sources, note)

    def _tokens(self, count: int, golden_count: int) -> tuple[np.ndarray | None, np.ndarray]:
        """Where a tensor's tokens lie in the golden. No passes, if they are not the model's tokens."""
        passes, tokens, ends = self.tokens.passes, self.tokens.tokens, self.tokens.ends
        if count == len(tokens) and not (self.tokens.is_plain and count == golden_count):
            return passes, tokens
        if count == len(ends) and golden_count == self.tokens.main.token_count:
            return passes[ends], tokens[ends]
        if not self.tokens.is_plain and self.actual.grid[1:] == (count,):  # one table serves all sequences
            return passes[:count], tokens[:count]
        return None, tokens

    def _placed(self, passes: np.ndarray, tokens: np.ndarray, name: str, cut: Cut) -> np.ndarray:
        placed = np.full(len(tokens), -1)
        for number in np.unique(passes[tokens >= 0]).tolist():
            one, chosen = self.tokens.goldens[number], (passes == number) & (tokens >= 0)
            placed[chosen] = one.among(tokens[chosen], cut.lengths(one.shape(one.rows[name]))[0])
        return placed

    @staticmethod
    def _notes(lesson: Lesson, share: int, terms: int, dropped: int) -> Iterator[str]:
        yield lesson.recipe.describe()
        if lesson.recipe.shares > 1:
            yield f"this rank holds shard {share + 1} of {lesson.recipe.shares}"
        if lesson.summed == RANKS:
            yield f"each rank holds a partial sum, so the {terms} ranks were added up"
        elif lesson.summed:
            yield "the call's two outputs were added up"
        if dropped:
            yield f"{dropped:,} of its tokens have no golden, as padding has none"

    def _which_tokens(self, stretches: list[tuple[ModelPass, np.ndarray]], count: int) -> str:
        if len(self.drawn_on) > 1:
            return f"its tokens are those of {len(self.drawn_on):,} passes of the golden"
        one, tokens = stretches[0]
        if count >= one.token_count:
            return ""
        if 1 in one.grid and tokens[-1] - tokens[0] == count - 1:
            return (
                f"it is the golden's token {tokens[0]}"
                if count == 1
                else f"it is the golden's tokens {tokens[0]} to {tokens[-1]}"
            )
        return f"it is {count:,} of the golden's {one.token_count:,} tokens"


def _turned(view: Expression) -> str:
    is_turned = view.kind == "transpose" or (view.kind == "reshape" and view.operands[0].kind == "transpose")
    return "the golden's axes are in another order" * is_turned


def _text(view: Expression) -> str:
    """Empty for a tensor whose axes are at most merged or split, which any comparison allows for."""
    whole = view.operands[0] if view.kind == "reshape" else view
    return "" if whole.kind == "source" and is_regrouping(whole.shape, view.shape) else str(view)


def _matrix(tensor: Expression, cut: Cut, tokens: np.ndarray) -> Expression:
    """These tokens of a tensor, by its channels."""
    lengths = tuple(tensor.shape[axis] for axis in cut.tokens) or (1,)
    parts = []
    for corner, sizes, order in _blocks(np.array(np.unravel_index(tokens, lengths))):
        ranges = dict(zip(cut.tokens, map(slice, corner, corner + sizes, strict=True), strict=False))
        block = tensor[tuple(ranges.get(axis, slice(None)) for axis in range(len(tensor.shape)))]
        parts.append(block.transpose(*cut.tokens[::order], *cut.channels).reshape(prod(sizes.tolist()), -1))
    return concat(parts, 0)


def _blocks(index: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """Boxes that hold these points in order: a corner, lengths, and -1 if the last axis varies slowest."""
    corner, sizes = index.min(1), np.ptp(index, axis=1) + 1
    for order in (1, -1) if sizes.prod() == index.shape[1] else ():
        if np.array_equal(
            np.indices(sizes.tolist()[::order]).reshape(len(sizes), -1)[::order] + corner[:, None], index
        ):
            yield corner, sizes, order
            return
    steps = np.diff(index)
    is_next = (np.abs(steps).sum(0) == 1) & (steps == 1)
    breaks = np.flatnonzero(~is_next[is_next.sum(1).argmax()]) + 1
    for run in np.split(index, breaks, axis=1):
        yield run[:, 0], run[:, -1] - run[:, 0] + 1, 1
