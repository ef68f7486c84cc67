"""Decide from the two headers whether a matched pair can be compared, and in which forms."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from msacc_nb.core.alignment import align
from msacc_nb.core.form import Form, Shape
from msacc_nb.core.placement import LayoutError
from msacc_nb.core.window import window
from msacc_nb.pairing.resolver import Match
from msacc_nb.pairing.shards import Cut
from msacc_nb.readers.rules.side import Side

_SUMMARY_COLUMNS = ("min", "max", "mean", "l2_norm", "checksum", "nan_count", "inf_count")


class Settled(NamedTuple):
    status: str
    reason: str
    golden_form: Form | None = None
    golden_shift: int = 0
    """Bytes to add to the golden's offset, when only a window of it is meant."""


class _Facts:
    def __init__(self, side: Side) -> None:
        self.form = side.form
        self.path, self.error, self.note, self.excuse = map(side.texts, ("path", "error", "note", "excuse"))
        self.tile_start = side.cells("tile_start")
        summaries = [name for name in _SUMMARY_COLUMNS if name in side.table]
        has_summary = side.table[summaries].notna().any(axis=1).tolist() if summaries else [False] * side.size
        self.has_values = [bool(path) or summary for path, summary in zip(self.path, has_summary, strict=True)]


def settle(
    actual: Side, golden: Side, matches: list[Match], cuts: Mapping[int, Cut], refusals: Mapping[int, str]
) -> list[Settled]:
    """One outcome for each actual row. It also completes `actual.form` from the golden's.

    `cuts` are the rows that are shards, and `refusals` those that an earlier stage found not to be comparable.
    """
    mine, theirs = _Facts(actual), _Facts(golden)
    outcomes = []
    for row, match in enumerate(matches):
        other = match.row
        if other < 0:
            reason = mine.error[row] or mine.excuse[row] or match.note
            if actual.run[row] and mine.note[row]:  # the reader may know why the op is there again
                reason += f"; {mine.note[row]}"
            outcomes.append(Settled("error" if mine.error[row] else "unmatched", reason))
            continue
        form, shift, cut = golden.form[other], 0, cuts.get(row)
        notes = [match.note, mine.note[row], theirs.note[other]]
        excuse = mine.excuse[row] or theirs.excuse[other]
        status = "compared"
        if mine.error[row] or theirs.error[other]:
            status, notes = "error", [mine.error[row], theirs.error[other]]
        elif not (mine.has_values[row] and theirs.has_values[other]):
            status, notes = "unmatched", [excuse or "one of the dumps lists this tensor but holds no values for it"]
        elif row in refusals:
            status, notes = "unmatched", [refusals[row]]
        elif mine.path[row] and theirs.path[other]:
            try:
                if cut or mine.tile_start[row] is not None:
                    start = _shard_start(cut) if cut else _tile_start(mine, row, theirs, match)
                    form, shift = (form, 0) if start is None else window(form, start, actual.form[row].shape or ())
                actual.form[row], form, assumed = _agree(actual.form[row], form)
                notes += [assumed, cut.note] if cut else [assumed]
            except LayoutError as error:
                status = "unmatched" if excuse else "error"
                notes = [excuse or f"{_label(mine.path[row], theirs.path[other])}{error}", *notes]
                if not (cut or excuse) and _looks_sharded(actual, row, form):
                    notes.append("if each rank holds a shard, give its axis in shard_axis=")
        elif cut:
            status, notes = "unmatched", ["a shard's statistics cannot be compared with the whole's. Dump the values"]
        reason = "; ".join(dict.fromkeys(filter(None, notes))) if any(notes) else ""
        outcomes.append(Settled(status, reason, form, shift))
    return outcomes


def refuse_own_files(actual: Side, golden: Side, matches: list[Match], outcomes: list[Settled]) -> None:
    """A file equals itself, so a golden folder that holds the actual one would pass anything."""
    mine, theirs = actual.texts("path"), golden.texts("path")
    if set(mine).isdisjoint(filter(None, theirs)):
        return
    offsets, golden_offsets = actual.cells("offset"), golden.cells("offset")
    for row, other in enumerate(match.row for match in matches):
        if other >= 0 and mine[row] and (mine[row], offsets[row]) == (theirs[other], golden_offsets[other]):
            reason = f"{mine[row]} is its own golden. Pass the folder that holds only the goldens"
            outcomes[row] = outcomes[row]._replace(status="error", reason=reason)


def _shard_start(cut: Cut) -> Shape:
    if cut.start is None:
        raise LayoutError(cut.note)
    return cut.start


def _tile_start(mine: _Facts, row: int, theirs: _Facts, match: Match) -> Sequence[int] | None:
    """None where the golden is the tile itself. A later pass may count the same tile from another corner."""
    start, corner = mine.tile_start[row], theirs.tile_start[match.row]
    if corner is None or (not match.by_alias and mine.form[row].shape == theirs.form[match.row].shape):
        return None
    return [int(at - first) for at, first in zip(start, corner, strict=False)]


def _looks_sharded(actual: Side, row: int, golden: Form) -> bool:
    part, whole = actual.form[row].shape, golden.shape
    if actual.place[row][2] is None or not part or not whole or len(part) != len(whole):
        return False
    return [mine < theirs for mine, theirs in zip(part, whole, strict=True) if mine != theirs] == [True]


def _label(*paths: str) -> str:
    files = [path for path in paths if not path.startswith("memory:")]
    return f"{' against '.join(files)}: " if files else ""


def _agree(actual: Form, golden: Form) -> tuple[Form, Form, str]:
    if not (actual.dtype and golden.dtype):
        actual, golden = _typed(actual, golden), _typed(golden, actual)
    alignment = align(actual, golden)
    if actual.shape is None and golden.shape is not None:
        actual = _with_shape(actual, alignment.actual.shape)
    return actual, golden, alignment.note


@lru_cache(maxsize=4096)
def _with_shape(form: Form, shape: Shape) -> Form:
    return form if shape == form.disk_shape else form._replace(shape=shape, stored_shape=form.disk_shape)


def _typed(raw: Form, other: Form) -> Form:
    """Raw bytes, whose shape is their count, take the other side's dtype and logical shape."""
    if raw.dtype:
        return raw
    if not other.dtype:
        raise LayoutError("neither file says what it holds. Give one its dtype and shape with read_raw().")
    typed = Form(other.dtype, other.shape)
    (size,) = raw.disk_shape
    if size != typed.byte_count:
        raise LayoutError(
            f"the raw file has {size:,} bytes, but {typed.describe()} takes {typed.byte_count:,}. "
            "If it has another dtype or shape, give them with read_raw()."
        )
    return typed
