"""What pairing decides: the two views that are compared, and the goldens that nothing claims."""

from collections.abc import Sequence
from typing import NamedTuple

from msacc_nb.core import Factors
from msacc_nb.errors import joined
from msacc_nb.readers.common.places import Place

NO_TENSOR = "the actual dump has no tensor for this golden"


class View(NamedTuple):
    """A tensor as it is compared. The two forms then decide whether it is also transposed or reshaped."""

    row: int
    start: Sequence[int] | None = None
    """The corner of the part that is meant, which has the other view's shape."""
    factors: Factors | None = None
    """To dequantise it with."""
    note: str = ""
    """What was assumed."""
    obstacle: str = ""
    """Why it cannot be made."""
    expression: str = ""
    """How it is made from `rows`, which it calls t0, t1 and so on."""
    others: tuple[int, ...] = ()
    sign: str = "|"
    """Stands between their names: | if they are joined, + if added and * if multiplied."""

    @classmethod
    def of(cls, rows: Sequence[int], expression: str, sign: str = "+") -> View:
        return cls(rows[0], expression=expression, others=tuple(rows[1:]), sign=sign)

    @property
    def rows(self) -> tuple[int, ...]:
        return self.row, *self.others


class Pair(NamedTuple):
    actual: View
    golden: View | None = None
    name: str = ""
    """The golden's, in its real spelling where that is known."""
    note: str = ""
    """What was assumed or, with no golden, why there is none."""
    rivals: tuple[int, ...] | None = None
    """Set if there is no golden only because it is ambiguous: the goldens that are then not missing either."""
    claim: int = 0
    """Above 0, it takes its golden from the pairs of its place whose claim is lower, and not 0."""
    is_final: bool = False
    """The values have no say: the user gave its views too, or a rule knows that it needs no golden."""

    @property
    def row(self) -> int:
        return self.actual.row

    @property
    def golden_row(self) -> int:
        return self.golden.row if self.golden else -1

    def noting(self, note: str) -> Pair:
        return self._replace(note=joined(self.note, note))

    def refused(self, why: str, rivals: tuple[int, ...] | None = None) -> Pair:
        return Pair(self.actual, note=why, rivals=rivals)


class Absence(NamedTuple):
    """A golden that no pair claims."""

    row: int
    place: Place
    """The place that lacks it."""
    after: int
    """The actual row that it follows in execution order."""
    name: str = ""
    op: str = ""
    """The op that should have it."""
    reason: str = f"{NO_TENSOR}. The run may have stopped early; if the op was fused, pass graph="
    is_run: bool = True
    """False if the graph says that the device runs nothing for it, so that no dump would hold it."""
    excuse: str | None = None
    """If set, it gets no row. The finding tells of an excuse that is not empty."""
