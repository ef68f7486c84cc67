"""Lay each pass of the actual beside the golden's, token by token."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from msacc_nb.pairing.by_value.lessons import Lineup
from msacc_nb.pairing.by_value.passes import ModelPass, passes_of
from msacc_nb.pairing.by_value.tokens import TokenMap, map_tokens
from msacc_nb.readers.common.places import Place
from msacc_nb.readers.rules import Side
from msacc_nb.tables import grouped

_ByRank = dict[int | None, list[ModelPass]]


def line_up(actual: Side, golden: Side, *, has_tokens: bool) -> Iterator[list[list[Lineup]]]:
    """For each scope that has a counterpart: each rank's passes, in order."""

    def by_rank(side: Side, places: list[Place]) -> _ByRank:
        return grouped((place.rank, one) for place in places for one in passes_of(side, place, has_tokens=has_tokens))

    goldens = grouped((place.scope, place) for place in golden.rows_by_place)
    for scope, places in grouped((place.scope, place) for place in actual.rows_by_place).items():
        others = goldens.get(scope) or (next(iter(goldens.values())) if len(goldens) == 1 else goldens.get(""))
        if others and (ranks := _of_scope(by_rank(actual, places), by_rank(golden, others))):
            yield ranks


def _of_scope(mine: _ByRank, theirs: _ByRank) -> list[list[Lineup]]:
    is_shared = len(theirs) == 1
    goldens = dict.fromkeys(mine, *theirs.values()) if is_shared else theirs
    found = [_of_rank(passes, goldens[rank]) for rank, passes in mine.items() if rank in goldens]
    # Ranks may share out one golden's sequences, but some rank must have each.
    drawn_on = [one.drawn_on for one in found if one.mapped]
    is_whole = all(map(all, drawn_on)) or (
        is_shared and len(set(map(len, drawn_on))) == 1 and np.any(drawn_on, 0).all()
    )
    ranks = [lineups for one in found if (lineups := one.mapped if one.mapped and is_whole else one.plain)]
    if is_shared and len(ranks) > 1 and len(set(map(len, ranks))) == 1:
        for together in zip(*ranks, strict=True):
            passes = [lineup.actual for lineup in together]
            for lineup in together:
                lineup.ranks = passes
    return ranks


class _Rank(NamedTuple):
    plain: list[Lineup]
    """Pass for pass."""
    mapped: list[Lineup]
    """By their tokens, if that is needed and can be done."""
    drawn_on: np.ndarray


def _of_rank(passes: list[ModelPass], goldens: list[ModelPass]) -> _Rank:
    twins = _counterparts(passes, goldens)
    plain = [Lineup(one, TokenMap.one_to_one(one, twin)) for one, twin in twins.items()]
    is_alike = bool(twins) and all(sorted(one.grid) == sorted(twin.grid) for one, twin in twins.items())
    is_alike &= len(twins) == len(passes) or len(goldens) > 1
    has_tokens = all(one.grid for one in (*passes, *goldens))
    if is_alike or not has_tokens or not (mapped := map_tokens(passes, goldens)):
        return _Rank(plain, [], np.zeros(0, bool))
    return _Rank(plain, list(map(Lineup, passes, mapped[0], strict=True)), mapped[1])


def _counterparts(passes: list[ModelPass], goldens: list[ModelPass]) -> dict[ModelPass, ModelPass]:
    """The golden's pass of the same step and number. A golden with no steps serves each."""
    mine, theirs = (grouped((one.place.step, one) for one in side) for side in (passes, goldens))
    is_only = len(theirs) == 1 and (len(mine) == 1 or None in theirs)
    found: dict[ModelPass, ModelPass] = {}
    for step, ones in mine.items():
        found |= zip(ones, goldens if is_only else theirs.get(step, ()), strict=False)
    return found
