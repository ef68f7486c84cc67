"""Decide from the two headers whether a matched pair can be compared, and in which forms."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from msacc_nb.analysis.matching.matcher import Match
from msacc_nb.analysis.matching.side import Side
from msacc_nb.core.alignment import align
from msacc_nb.core.form import Form, Shape
from msacc_nb.core.layouts import is_plain
from msacc_nb.core.placement import LayoutError

_SUMMARY_COLUMNS = ("min", "max", "mean", "l2_norm", "checksum")


class Settled(NamedTuple):
    status: str
    reason: str
    golden_form: Form | None = None
    golden_shift: int = 0
    """Bytes to add to the golden's offset, when only a window of it is meant."""


class _Facts:
    def __init__(self, side: Side) -> None:
        self.path, self.error, self.note, self.excuse = map(side.texts, ("path", "error", "note", "excuse"))
        self.tile_start = side.cells("tile_start")
        summaries = [name for name in _SUMMARY_COLUMNS if name in side.table]
        self.has_summary = side.table[summaries].notna().any(axis=1).tolist() if summaries else [False] * side.size


def settle(actual: Side, golden: Side, matches: list[Match]) -> list[Settled]:
    """One outcome for each actual row. It also completes `actual.form` from the golden's."""
    mine, theirs = _Facts(actual), _Facts(golden)
    outcomes = []
    for row, (other, _, note) in enumerate(matches):
        if other < 0:
            outcomes.append(Settled("error", mine.error[row]) if mine.error[row] else Settled("unmatched", note))
            continue
        form, shift = golden.form[other], 0
        notes = [note, mine.note[row], theirs.note[other]]
        excuse = mine.excuse[row] or theirs.excuse[other]
        status = "compared"
        if mine.error[row] or theirs.error[other]:
            status, notes = "error", [mine.error[row], theirs.error[other]]
        elif not ((mine.path[row] or mine.has_summary[row]) and (theirs.path[other] or theirs.has_summary[other])):
            status, notes = "unmatched", [excuse or "one of the dumps lists this tensor but holds no values for it"]
        elif mine.path[row] and theirs.path[other]:
            try:
                if mine.tile_start[row] is not None and theirs.tile_start[other] is not None:
                    start = [int(a - g) for a, g in zip(mine.tile_start[row], theirs.tile_start[other], strict=False)]
                    form, shift = window(form, start, actual.form[row].shape or ())
                actual.form[row], form, assumed = _agree(actual.form[row], form)
                notes.append(assumed)
            except LayoutError as error:
                status = "unmatched" if excuse else "error"
                notes = [excuse or f"{_label(mine.path[row], theirs.path[other])}{error}", *notes]
        outcomes.append(
            Settled(status, "; ".join(dict.fromkeys(filter(None, notes))) if any(notes) else "", form, shift)
        )
    return outcomes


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


def window(form: Form, start: Sequence[int], shape: Shape) -> tuple[Form, int]:
    """The form of a box inside a plain tensor, and the bytes from the tensor's start to the box's."""
    whole = form.disk_shape
    inside = len(start) == len(shape) == len(whole) and all(
        0 <= first <= length - count for first, count, length in zip(start, shape, whole, strict=True)
    )
    if not inside:
        raise LayoutError(f"the part {list(shape)} at {list(start)} does not lie inside the golden's {list(whole)}.")
    if shape == whole:
        return form, 0
    if not is_plain(form.layout) or form.shape != whole or form.disk_type.bits < 8 or form.pieces:
        raise LayoutError(f"a part cannot be cut from a golden of {form.describe()}. Save the golden as .npy.")
    elements = sum(first * step for first, step in zip(start, form.disk_strides, strict=True))
    return form._replace(shape=shape, stored_shape=None, strides=form.disk_strides), form.disk_type.byte_count(elements)
