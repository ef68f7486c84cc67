"""Between two pairs, tensors whose sizes come in the same order on both sides are the same tensors."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import product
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
    holders = {born: row for row, born in theirs.born.items() if row not in theirs.original} | holders
    free = {row: born for born, row in sorted(holders.items()) if born not in claimed}
    for rows, others in chain.gaps(places, free) if chain.is_orderly else ():
        # What one side's own code computes between modules shows only as an input, and the other may not have it.
        goldens = others, [other for other in others if theirs.side.io[other] == "output"]
        actuals = rows, [row for row in rows if row not in mine.original]
        choices = [*product(actuals, goldens), *(_of_even_kinds(evidence, actuals[1], some) for some in goldens)]
        for ones, some in choices:
            if len(ones) == len(some) > 0 and all(map(partial(_are_of_one_size, evidence), ones, some, strict=True)):
                yield from zip(ones, some, strict=True)
                break


def _of_even_kinds(evidence: Evidence, rows: list[int], others: list[int]) -> tuple[list[int], list[int]]:
    """Those of the sizes that both sides have equally many of."""
    mine, theirs = evidence.mine.kind_of, evidence.theirs.kind_of
    counts = Counter(map(mine, rows)), Counter(map(theirs, others))
    even = {kind for kind, count in counts[0].items() if kind and counts[1][kind] == count}
    return [row for row in rows if mine(row) in even], [other for other in others if theirs(other) in even]


def _are_of_one_size(evidence: Evidence, row: int, other: int) -> bool:
    mine, theirs = evidence.mine.side.form[row], evidence.theirs.side.form[other]
    fits = evidence.fitting(row, other) is not None or prod(mine.shape or ()) == prod(theirs.shape or ())
    return fits and ("float" in mine.dtype) == ("float" in theirs.dtype)
