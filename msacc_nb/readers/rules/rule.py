"""`Rule`: one piece of knowledge about who pairs with whom."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from msacc_nb.readers.common.folder import Selection
from msacc_nb.readers.rules.candidates import Candidates
from msacc_nb.readers.rules.pairs import Absence, Pair
from msacc_nb.readers.rules.side import Side


class Needs(NamedTuple):
    """What must be read of the golden, beyond the wanted names, when `op=` chooses some ops."""

    tensors: Iterable[str] = ()
    patterns: Collection[str] = ()


WHOLE_GOLDEN = Needs(patterns=("*",))


class Rule:
    """A rule overrides what it has something to say about. The resolver asks in the order of these methods.

    It is made before the golden is read, and may then change `actual.wanted`.
    """

    LISTED_BY = ""
    """What `reason` says of the pairs in `listed`."""

    golden: Side

    def __init__(self, actual: Side) -> None:
        self.actual = actual

    def needs(self, selection: Selection) -> Needs:
        return Needs()

    def applies(self) -> bool:
        """Asked once `golden` is set. If not, nothing below is."""
        return True

    def needs_every_op(self) -> bool:
        """Whether the ops chosen with `op=` can be paired only beside all others. Pairing then starts again."""
        return False

    def listed(self) -> Iterable[tuple[str, str]]:
        """Pairs of names known all at once, as in `mapping=`. They yield to the user's and an earlier rule's."""
        return ()

    def propose(self, row: int, candidates: Candidates) -> Pair | None:
        """The first rule that answers decides. A pair with no golden says that none of the candidates is the row's."""
        return None

    def why_none(self, row: int, wanted: str) -> str:
        return ""

    def review(self, pair: Pair) -> Pair:
        """Confirm, qualify or refuse what was found for a row, before the resolver accepts it."""
        return pair

    def views(self, pairs: list[Pair]) -> Iterable[Pair]:
        """With every pair settled: those of which only a part, or a conversion, is to be compared."""
        return ()

    def review_absence(self, absence: Absence) -> Absence:
        """Excuse or explain a golden that nothing claims."""
        return absence
