"""Lay each pass of the actual beside the golden's, token by token."""

from collections.abc import Iterator

import numpy as np

from msacc_nb.pairing.by_value.lessons import Lineup
from msacc_nb.pairing.by_value.passes import ModelPass, passes_of
from msacc_nb.pairing.by_value.tokens import TokenMap, map_tokens
from msacc_nb.readers.common.places import Place
from msacc_nb.readers.rules import Side
from msacc_nb.tables import grouped


def line_up(actual: Side, golden: Side) -> Iterator[list[list[Lineup]]]:
    """For each scope that has a counterpart: each rank's passes, in order."""
    goldens = grouped((place.scope, place) for place in golden.rows_by_place)
    for scope, places in grouped((place.scope, place) for place in actual.rows_by_place).items():
        others = goldens.get(scope) or (next(iter(goldens.values())) if len(goldens) == 1 else goldens.get(""))
        if others and (ranks := _of_scope(actual, golden, places, others)):
            yield ranks


def _of_scope(actual: Side, golden: Side, places: list[Place], others: list[Place]) -> list[list[Lineup]]:
    theirs = grouped((place.rank, one) for place in others for one in passes_of(golden, place))
    mine = grouped((place.rank, one) for place in places for one in passes_of(actual, place))
    is_shared = len(theirs) == 1 and (len(mine) == 1 or None in theirs or len(mine) > 1)
    found, drawn_on = [], []
    for rank, passes in mine.items():
        if not (goldens := next(iter(theirs.values())) if is_shared else theirs.get(rank)):
            continue
        twins = _counterparts(passes, goldens)
        is_plain = all(twin and sorted(one.grid) == sorted(twin.grid) for one, twin in twins.items())
        has_tokens = all(one.grid for one in (*passes, *goldens))
        is_some = any(twins.values()) and all(sorted(o.grid) == sorted(t.grid) for o, t in twins.items() if t)
        mapped = None if is_plain or not has_tokens or (is_some and len(goldens) > 1) else map_tokens(passes, goldens)
        plain = [Lineup(one, TokenMap.one_to_one(one, twin)) for one, twin in twins.items() if twin]
        found.append((plain, mapped and [Lineup(*pair) for pair in zip(passes, mapped[0], strict=True)]))
        drawn_on += [mapped[1]] if mapped else []
    # Ranks may share out the sequences, but some rank must have each.
    is_whole = not drawn_on or (
        np.any(drawn_on, 0).all() if is_shared and len({len(it) for it in drawn_on}) == 1 else all(map(all, drawn_on))
    )
    ranks = [lineups for plain, mapped in found if (lineups := mapped if mapped and is_whole else plain)]
    if is_shared and len(ranks) > 1 and len({len(lineups) for lineups in ranks}) == 1:
        for together in zip(*ranks, strict=True):
            passes = [lineup.actual for lineup in together]
            for lineup in together:
                lineup.ranks = passes
    return ranks


def _counterparts(passes: list[ModelPass], goldens: list[ModelPass]) -> dict[ModelPass, ModelPass | None]:
    """The golden's pass of the same step and number. A golden with no steps serves each."""
    mine, theirs = (grouped((one.place.step, one) for one in side) for side in (passes, goldens))
    found: dict[ModelPass, ModelPass | None] = dict.fromkeys(passes)
    for step, ones in mine.items():
        is_only = len(theirs) == 1 and (len(mine) == 1 or None in theirs)
        found |= zip(ones, next(iter(theirs.values())) if is_only else theirs.get(step, ()), strict=False)
    return found
