"""The goldens that nothing claims and no rule excuses."""

from collections.abc import Iterable, Iterator

import pandas as pd

from msacc_nb.errors import joined, some
from msacc_nb.pairing.resolver import GoldenIndex, Resolver
from msacc_nb.readers.common.folder import Selection
from msacc_nb.readers.common.places import Place
from msacc_nb.readers.rules import Absence, Candidates, Pair, Side
from msacc_nb.tables import grouped

_STALE = ". Runs pair oldest first, so if the goldens were saved twice into one folder, remove the older files"


def find_missing(
    resolver: Resolver, shards: Iterable[Absence], selection: Selection
) -> tuple[list[Absence], list[tuple[str, str]]]:
    """Those that get a row, and (name, excuse) of those that the finding tells of. `shards` are further absences."""
    golden, missing, excused = resolver.golden, [], []
    excuses, strays, paths = map(golden.texts, ("excuse", "stray", "path"))
    for absence in (*_unclaimed(resolver.actual, golden, resolver.index, resolver.pairs), *shards):
        row = absence.row
        absence = absence._replace(name=golden.tensor[row], op=golden.op[row])
        if excuses[row] or strays[row]:  # no run need have it
            absence = absence._replace(excuse=excuses[row] if paths[row] else "")
        for rule in resolver.rules:
            absence = rule.review_absence(absence) if absence.excuse is None else absence
        if absence.excuse:
            excused.append((golden.tensor[row], absence.excuse))
        is_due = absence.excuse is None and selection.has_place(*absence.place[1:])
        if is_due and selection.has_op(absence.op, is_file_safe=golden.file_safe[row]):
            may_be_stale = golden.run[row] > 0 and golden.file_safe[row]
            missing.append(absence._replace(reason=absence.reason + _STALE * may_be_stale))
    return missing, excused


def with_absent_places(table: pd.DataFrame, golden: Side, pairs: list[Pair], selection: Selection) -> pd.DataFrame:
    """The first row tells of the golden's steps and ranks that the table has no row for."""
    told = []
    for name in ("step", "rank"):
        numbers = {getattr(place, name) for place in golden.rows_by_place if selection.has_place(*place[1:])} - {None}
        if len(numbers) > 1:
            drawn_on = {
                getattr(golden.place[row], name) for pair in pairs for row in (pair.golden.rows if pair.golden else ())
            }
            if absent := sorted(numbers - drawn_on - set(table[name].dropna())):
                told.append(f"the run lacks {len(absent):,} of the golden's {len(numbers):,} {name}s ({some(absent)})")
    return table.assign(absent=[joined(*told), *[None] * (len(table) - 1)]) if told else table


def _unclaimed(actual: Side, golden: Side, index: GoldenIndex, pairs: list[Pair]) -> Iterator[Absence]:
    moments = grouped((place[1:], place) for place in actual.rows_by_place)
    for moment, places in moments.items():
        rows = [row for place in places for row in actual.rows_by_place[place]]
        claims = {pairs[row].golden_row: row for row in rows if pairs[row].golden_row >= 0}
        claims |= {other: row for row in rows if (view := pairs[row].golden) for other in view.others}
        # A conversion, or an input, holds the values of an output that may have been claimed in its place.
        held = {golden.origin[row] for row in claims} - {""}
        contested = {other for row in rows for other in pairs[row].rivals or ()}
        pools: dict[Candidates, Place] = {}
        for place in places:
            pools |= {pool: pools.get(pool, place) for pool in index.reach(place).pools}
        drawn_on = {golden.place[row].scope for row in claims}
        for pool, place in pools.items():
            after, model = min(actual.rows_by_place[place]) - 1, actual.models.get(place.scope)
            # Of several golden scopes, only those that the actual side drew on are its counterpart.
            is_mixed = len({golden.place[row].scope for row in pool.rows}) > 1
            for row in pool.rows:
                if row in claims:
                    after = claims[row]
                elif row in contested:
                    continue
                elif (not is_mixed or golden.place[row].scope in drawn_on) and not (
                    golden.origin[row] in held and not (model and golden.op[row] in model.ops)
                ):
                    yield Absence(row, place, after)
        if index.scopes_correspond:
            present, last = {"", *(place.scope for place in places)}, max(rows)
            for scope, others in index.scopes.get(moment, {}).items():
                yield from (Absence(row, Place(scope, *moment), last) for row in (() if scope in present else others))
    yield from _absent_ranks(actual, golden)


def _absent_ranks(actual: Side, golden: Side) -> Iterator[Absence]:
    """A rank that left no files at all. Beside one rank alone, the others get no rows."""
    if len({rank for _, _, rank in actual.rows_by_place}) < 2 or len({p[2] for p in golden.rows_by_place}) < 2:
        return
    last_rows: dict[int | None, int] = {}
    for (_, step, _), rows in actual.rows_by_place.items():
        last_rows[step] = max(rows[-1], last_rows.get(step, 0))
    present = {place[1:] for place in actual.rows_by_place}
    for (scope, golden_step, rank), rows in golden.rows_by_place.items():
        for step in last_rows if golden_step is None else [golden_step]:
            if step in last_rows and rank is not None and (step, rank) not in present:
                yield from (Absence(row, Place(scope, step, rank), last_rows[step]) for row in rows)
