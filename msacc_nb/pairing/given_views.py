"""Views that the user gives: a list of goldens in `mapping=`, or the pairs of an earlier table, with their views."""

import re
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add, mul
from typing import NamedTuple

import pandas as pd

from msacc_nb.core import Expression, LayoutError, Shape, is_regrouping
from msacc_nb.core.expressions import concat, parse, source
from msacc_nb.readers.common.cells import cells, text_cells
from msacc_nb.readers.common.folder import Selection
from msacc_nb.readers.common.places import Place
from msacc_nb.readers.rules import WHOLE_GOLDEN, Needs, Pair, Rule, Side, View
from msacc_nb.tables import Status, grouped, split_tensor_name, tensor_name

_SIGN = re.compile(r" ([|+*]) ")
_ELSEWHERE = re.compile(r"(.*) @(?: step ([0-9]{1,18}))?(?: rank ([0-9]{1,18}))?", re.DOTALL)
_GIVEN = "paired by mapping="


def golden_name(side: Side, view: View, home: Place) -> str:
    """The names of a view's tensors. One of another step or rank says which, unless the dump has no other."""
    names = []
    for row in view.rows:
        _, step, rank = side.place[row]
        where = f" step {step}" * (step not in (None, home.step)) + f" rank {rank}" * (rank not in (None, home.rank))
        names.append(side.tensor[row] + f" @{where}" * bool(where and len(side.rows_by_place) > 1))
    return f" {view.sign} ".join(names)


def parts_of(name: str) -> list[str]:
    """
    >>> parts_of("q:output:0 | k:output:0")
    ['q:output:0', 'k:output:0']
    """
    return _SIGN.split(name)[::2]


def located(part: str, home: tuple[int | None, int | None]) -> tuple[tuple[int | None, int | None], str]:
    """The step and rank that a part of such a name means, and its tensor.

    >>> located("a:output:0 @ step 3", (0, 1))
    ((3, 1), 'a:output:0')
    """
    name, step, rank = match.groups() if (match := _ELSEWHERE.fullmatch(part)) else (part, None, None)
    return (home[0] if step is None else int(step), home[1] if rank is None else int(rank)), name


class _Line(NamedTuple):
    golden: str
    golden_view: str
    parts: str
    view: str


class GivenViews(Rule):
    """A table's views differ from step to step and from rank to rank, so its rows go by their place."""

    def __init__(self, actual: Side, table: pd.DataFrame | None) -> None:
        super().__init__(actual)
        self._lines: dict[tuple[Place, str], _Line] = {}
        if table is not None:
            steps, ranks = ([_number(cell) for cell in cells(table, name)] for name in ("step", "rank"))
            places = map(Place, text_cells(table, "scope"), steps, ranks, strict=True)
            lines = map(
                _Line,
                *(text_cells(table, name) for name in ("golden_tensor", "golden_view", "parts", "view")),
                strict=True,
            )
            rows = zip(places, text_cells(table, "tensor"), lines, text_cells(table, "status"), strict=True)
            self._lines = {(place, name): line for place, name, line, status in rows if status != Status.MISSING}

    def needs(self, selection: Selection) -> Needs:
        return WHOLE_GOLDEN if self.applies() else Needs()

    @property
    def is_port(self) -> bool:
        """Whether the table is of two implementations, each of which has tensors that the other lacks."""
        return any(
            line.golden
            and split_tensor_name(line.golden)[0].partition("#")[0] != split_tensor_name(name)[0].partition("#")[0]
            for (_, name), line in self._lines.items()
            if ":output:" in name
        )

    def applies(self) -> bool:
        wanted = self.actual.wanted
        return bool(self._lines) or any(_SIGN.search("".join(wanted.names[row])) for row in wanted.listed)

    def views(self, pairs: list[Pair]) -> Iterator[Pair]:
        actual, wanted = self.actual, self.actual.wanted
        self._rows = [grouped((name, row) for row, name in enumerate(side.tensor)) for side in (actual, self.golden)]
        for row, pair in enumerate(pairs):
            place, name = actual.place[row], actual.tensor[row]
            line = self._lines.get((place, name)) or self._lines.get((Place("", None, None), name))
            if line and not line.golden:
                yield pair.refused("mapping= gives it no golden")._replace(is_final=True)
            elif line:
                yield self._pair(row, line)._replace(is_final=True)
            elif not pair.golden and row in wanted.listed and _SIGN.search(names := "".join(wanted.names[row])):
                yield self._pair(row, _Line(names, "", "", ""))

    def _pair(self, row: int, line: _Line) -> Pair:
        try:
            mine = self._found(0, line.parts, row) if line.parts else [row]
            others = self._found(1, line.golden, row)
        except LookupError as absent:
            return Pair(View(row), note=f"mapping= names {absent.args[0]}, which the dump lacks")
        sign = next(iter(_SIGN.findall(line.golden)), "|") if len(others) > 1 else "|"
        shapes = tuple(self.golden.form[other].shape or () for other in others)
        view = View.of(others, "", sign)
        try:
            shape = parse(line.view or "t0", tuple(self.actual.form[one].shape or () for one in mine)).shape
            text = line.golden_view if _fits(line.golden_view, shapes, shape) else ""
            view = view._replace(expression=text or (str(_combined(shapes, shape, sign)) if len(others) > 1 else ""))
        except LayoutError as error:
            view = view._replace(obstacle=f"{error}. Mend its line in mapping=")
        return Pair(View.of(mine, line.view), view, golden_name(self.golden, view, self.actual.place[row]), _GIVEN)

    def _found(self, side_number: int, names: str, row: int) -> list[int]:
        side, known, home = (self.actual, self.golden)[side_number], self._rows[side_number], self.actual.place[row]
        found = []
        for part in [names] if names in known else parts_of(names):
            wanted, name = located(part, home[1:])
            op, io, slot = split_tensor_name(name.strip())
            # A name with no run stands for the row's own run, where the golden has one of that number.
            runs = (self.actual.run[row], 0) if not self._lines else (0,)
            rows = next((known[key] for run in runs if (key := tensor_name(op, io, slot, run)) in known), [])
            rows = [
                one
                for one in rows
                if len(rows) == 1 or all(it in (None, due) for it, due in zip(side.place[one][1:], wanted, strict=True))
            ]
            rows = [one for one in rows if side.place[one].scope == home.scope] or rows
            if len(rows) != 1:
                raise LookupError(part)
            found += rows
        return found


def _number(cell: object) -> int | None:
    number = pd.to_numeric(str(cell), errors="coerce")
    return int(number) if abs(number) < 1 << 62 else None


def _fits(text: str, shapes: tuple[Shape, ...], shape: Shape) -> bool:
    """A view that was written for other goldens is dropped. One that cannot be read at all is an error."""
    used = set(re.findall(r"\bt[0-9]+\b", text))
    if not text or (used and len(used) != len(shapes)):
        return False
    return is_regrouping(parse(text, shapes).shape, shape) or not (len(shapes) == 1 and is_regrouping(shapes[0], shape))


def _combined(shapes: Sequence[Shape], shape: Shape, sign: str) -> Expression:
    """A list is joined on the last axis on which that gives the actual's shape."""
    sources = [source(number, one) for number, one in enumerate(shapes)]
    if sign != "|":
        return reduce(add if sign == "+" else mul, sources)
    joined = []
    for axis in reversed(range(len(shapes[0]))):
        try:
            joined.append(concat(sources, axis))
        except LayoutError, IndexError:
            continue
    if not joined:
        raise LayoutError(f"goldens of the shapes {[list(one) for one in shapes[:8]]} cannot be joined")
    fitting = [one for one in joined if one.shape == shape] + [one for one in joined if is_regrouping(one.shape, shape)]
    return (*fitting, *joined)[0]
