"""Between two pairs, tensors whose sizes come in the same order on both sides are the same tensors."""

from collections import Counter
from collections.abc import Iterator
from math import prod

from msacc_nb.pairing.by_value.ledger import Ledger
from msacc_nb.pairing.by_value.order import Chain
from msacc_nb.pairing.by_value.patterns import Evidence


def pairs_in_gaps(evidence: Evidence, ledger: Ledger, places: dict[int, int]) -> Iterator[tuple[int, int]]:
    """(row, golden row). `places` has each row that waits, with the row that it is taken to follow."""
    mine, theirs = evidence.mine, evidence.theirs
    links = (
        (row, max(theirs.born[other] for other in choice.goldens))
        for row, choice in ledger.chosen.items()
        if row not in mine.original and choice.goldens
    )
    chain, claimed = Chain(links, (mine.side.size, theirs.distinct_count)), ledger.claimed()
    holders = {born: row for row, born in reversed(theirs.born.items()) if theirs.side.io[row] == "output"}
    free = {row: born for born, row in sorted(holders.items()) if born not in claimed}
    for rows, others in chain.gaps(places, free) if chain.is_orderly else ():
        rows = rows if len(rows) == len(others) else [row for row in rows if row not in mine.original]
        if len(rows) != len(others):  # then only the sizes that both have equally many of
            counts = Counter(map(mine.kind_of, rows)), Counter(map(theirs.kind_of, others))
            even = {kind for kind, count in counts[0].items() if kind and counts[1][kind] == count}
            rows, others = (
                [it for it in rows if mine.kind_of(it) in even],
                [it for it in others if theirs.kind_of(it) in even],
            )
        pairs = list(zip(rows, others, strict=True))
        if all(_are_of_one_size(evidence, *pair) for pair in pairs):
            yield from pairs


def _are_of_one_size(evidence: Evidence, row: int, other: int) -> bool:
    mine, theirs = evidence.mine.side.form[row], evidence.theirs.side.form[other]
    fits = evidence.fitting(row, other) is not None or prod(mine.shape or ()) == prod(theirs.shape or ())
    return fits and ("float" in mine.dtype) == ("float" in theirs.dtype)
