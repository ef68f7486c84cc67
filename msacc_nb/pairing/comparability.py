"""Decide from the two headers whether a pair can be compared, and in which forms."""

from functools import lru_cache
from typing import NamedTuple

from msacc_nb.containers.memory import is_in_memory
from msacc_nb.containers.payload import Stored
from msacc_nb.core import Form, LayoutError, Shape, align, window
from msacc_nb.errors import joined, some
from msacc_nb.readers.rules import Pair, Side, View
from msacc_nb.tables import Status, causes_of_error

_NO_VALUES = "one of the dumps lists this tensor but holds no values for it"
_SHARD_OF_STATISTICS = "a shard's statistics cannot be compared with the whole's. Dump the values"
_SUMMARY_COLUMNS = ("min", "max", "mean", "l2_norm", "checksum", "nan_count", "inf_count")


class Comparability(NamedTuple):
    status: Status
    reason: str
    golden_form: Form | None = None
    golden_shift: int = 0
    """Bytes to add to the golden's offset, when only a window of it is meant."""
    causes: str = ""
    views: tuple[Stored | None, Stored | None] = (None, None)
    """Each side as it is compared, if that is made by an expression."""


class _Facts:
    def __init__(self, side: Side) -> None:
        self.form = side.form
        self.path, self.error, self.note, self.excuse = map(side.texts, ("path", "error", "note", "excuse"))
        summaries = [name for name in _SUMMARY_COLUMNS if name in side.table]
        has_summary = side.table[summaries].notna().any(axis=1).tolist() if summaries else [False] * side.size
        self.has_values = [bool(path) or summary for path, summary in zip(self.path, has_summary, strict=True)]


def comparabilities(actual: Side, golden: Side, pairs: list[Pair]) -> list[Comparability]:
    """One for each pair. It also completes `actual.form` from the golden's."""
    mine, theirs = _Facts(actual), _Facts(golden)
    outcomes = []
    for row, pair in enumerate(pairs):
        if (view := pair.golden) is None:
            reason = mine.error[row] or mine.excuse[row] or pair.note
            if actual.run[row] and mine.note[row]:  # the reader may know why the op is there again
                reason += f"; {mine.note[row]}"
            outcomes.append(Comparability(Status.ERROR if mine.error[row] else Status.UNMATCHED, reason))
            continue
        other, is_shard = view.row, bool(view.note or view.obstacle or view.expression or pair.actual.expression)
        status, form, shift, causes = Status.COMPARED, golden.form[other], 0, ""
        notes = [pair.note, mine.note[row], theirs.note[other]]
        excuse = mine.excuse[row] or theirs.excuse[other]
        views: tuple[Stored | None, Stored | None] = None, None
        errors = [mine.error[row], theirs.error[other], *(theirs.error[part] for part in view.others)]
        if any(errors):
            status, notes = Status.ERROR, errors
        elif not (mine.has_values[row] and theirs.has_values[other]):
            status, notes = Status.UNMATCHED, [excuse or _NO_VALUES]
        elif pair.actual.obstacle:
            status, notes = Status.UNMATCHED, [pair.actual.obstacle]
        elif mine.path[row] and theirs.path[other]:
            try:
                if view.obstacle:
                    raise LayoutError(view.obstacle)
                if view.start is not None:
                    form, shift = window(form, view.start, actual.form[row].shape or ())
                if view.expression or pair.actual.expression:
                    views = _viewed(actual, pair.actual), _viewed(golden, view)
                    form = views[1].form if views[1] else form
                    assumed = align(views[0].form if views[0] else actual.form[row], form).note
                else:
                    actual.form[row], form, assumed = _agree(actual.form[row], form)
                notes += [assumed, view.note]
            except LayoutError as error:
                status, causes = Status.UNMATCHED if excuse else Status.ERROR, causes_of_error(error)
                notes = [excuse or f"{_label(mine.path[row], theirs.path[other])}{error}", *notes]
                if not (is_shard or excuse) and _looks_sharded(actual, row, form):
                    notes.append("if each rank holds a shard, pass every rank's dump, or give its axis in shard_axis=")
        elif is_shard:
            status, notes = Status.UNMATCHED, [_SHARD_OF_STATISTICS]
        outcomes.append(Comparability(status, joined(*notes) if any(notes) else "", form, shift, causes, views))
    return outcomes


def _viewed(side: Side, view: View) -> Stored | None:
    if not view.expression:
        return None
    if lacking := [side.tensor[row] for row in view.rows if not (side.stored(row).path and side.form[row].is_numeric)]:
        raise LayoutError(f"a view needs real numbers, and the dump holds none for {some(lacking)}")
    return Stored.viewing([side.stored(row) for row in view.rows], view.expression)


def refuse_own_files(actual: Side, golden: Side, pairs: list[Pair], outcomes: list[Comparability]) -> None:
    """A file equals itself, so a golden folder that holds the actual one would pass anything."""
    mine, theirs = actual.texts("path"), golden.texts("path")
    if set(mine).isdisjoint(filter(None, theirs)):
        return
    offsets, golden_offsets = actual.cells("offset"), golden.cells("offset")
    for row, other in enumerate(pair.golden_row for pair in pairs):
        if other >= 0 and mine[row] and (mine[row], offsets[row]) == (theirs[other], golden_offsets[other]):
            reason = f"{mine[row]} is its own golden. Pass the folder that holds only the goldens"
            outcomes[row] = outcomes[row]._replace(status=Status.ERROR, reason=reason)


def _looks_sharded(actual: Side, row: int, golden: Form) -> bool:
    part, whole = actual.form[row].shape, golden.shape
    if actual.place[row].rank is None or not part or not whole or len(part) != len(whole):
        return False
    return [mine < theirs for mine, theirs in zip(part, whole, strict=True) if mine != theirs] == [True]


def _label(*paths: str) -> str:
    files = [path for path in paths if not is_in_memory(path)]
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
