"""The goldens that nothing claims and fusion does not explain."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msacc_nb.pairing.golden_index import GoldenIndex, Moment, Shelf
from msacc_nb.pairing.resolver import Match
from msacc_nb.readers.amct.float_names import FloatNames
from msacc_nb.readers.common.folder import Selection
from msacc_nb.readers.common.links import CONSTANTS, Link
from msacc_nb.readers.rules.side import Place, Side
from msacc_nb.tables.names import file_safe
from msacc_nb.tables.op_catalog import classes_of

_NO_TENSOR = "the actual dump has no tensor for this golden"
_STALE = ". Runs pair oldest first, so if the goldens were saved twice into one folder, remove the older files"
_STORAGE = (*CONSTANTS, "Data", "Variable")

Unclaimed = tuple[int, Place, int]
"""A golden's row, the place that lacks it, and the actual row that it follows in execution order."""


class Leftover(NamedTuple):
    row: int
    place: Place
    after: int
    name: str
    reason: str
    is_run: bool
    """False if the graph says that the device runs nothing for it, so that no dump would hold it."""


def unclaimed(actual: Side, golden: Side, index: GoldenIndex, matches: list[Match]) -> Iterator[Unclaimed]:
    moments: dict[Moment, list[Place]] = {}
    for place in actual.rows_by_place:
        moments.setdefault(place[1:], []).append(place)
    for moment, places in moments.items():
        rows = [row for place in places for row in actual.rows_by_place[place]]
        claims = {matches[row].row: row for row in rows if matches[row].row >= 0}
        # A conversion, or an input, holds the values of an output that may have been claimed in its place.
        held = {golden.origin[row] for row in claims} - {""}
        contested = {other for row in rows for other in matches[row].contested}
        shelves: dict[Shelf, Place] = {}
        for place in places:
            shelves |= {shelf: shelves.get(shelf, place) for shelf in index.reach(place).shelves}
        drawn_on = {golden.place[row][0] for row in claims}
        for shelf, place in shelves.items():
            after, model = min(actual.rows_by_place[place]) - 1, actual.models.get(place[0])
            # Of several golden scopes, only those that the actual side drew on are its counterpart.
            is_mixed = len({golden.place[row][0] for row in shelf.rows}) > 1
            for row in shelf.rows:
                if row in claims:
                    after = claims[row]
                elif row in contested:
                    continue
                elif (not is_mixed or golden.place[row][0] in drawn_on) and not (
                    golden.origin[row] in held and not (model and golden.op[row] in model.ops)
                ):
                    yield row, place, after
        if index.scopes_correspond:
            present, last = {"", *(place[0] for place in places)}, max(rows)
            for scope, others in index.scopes.get(moment, {}).items():
                yield from ((row, (scope, *moment), last) for row in (() if scope in present else others))
    yield from _absent_ranks(actual, golden)


def _absent_ranks(actual: Side, golden: Side) -> Iterator[Unclaimed]:
    """A rank that left no files at all. One rank alone is taken as the user's choice."""
    if len({rank for _, _, rank in actual.rows_by_place}) < 2 or len({p[2] for p in golden.rows_by_place}) < 2:
        return
    last_rows: dict[int | None, int] = {}
    for (_, step, _), rows in actual.rows_by_place.items():
        last_rows[step] = max(rows[-1], last_rows.get(step, 0))
    present = {place[1:] for place in actual.rows_by_place}
    for (scope, golden_step, rank), rows in golden.rows_by_place.items():
        for step in last_rows if golden_step is None else [golden_step]:
            if step in last_rows and rank is not None and (step, rank) not in present:
                yield from ((row, (scope, step, rank), last_rows[step]) for row in rows)


def excused_goldens(golden: Side) -> dict[int, str]:
    """The rows that no run need have, each with why if it has a file of values."""
    if "excuse" not in golden.table and "stray" not in golden.table:
        return {}
    cells = enumerate(zip(*map(golden.texts, ("excuse", "stray", "path")), strict=True))
    return {row: excuse if path else "" for row, (excuse, stray, path) in cells if excuse or stray}


def leftovers(
    golden: Side, candidates: Iterable[Unclaimed], scopes: Mapping[str, FloatNames], selection: Selection
) -> list[Leftover]:
    explainers: dict[str, _Explainer] = {}
    found = []
    for row, place, after in candidates:
        if place[0] not in explainers:
            explainers[place[0]] = _Explainer(golden, scopes.get(place[0]))
        gap = explainers[place[0]].explain(row) if selection.has_place(*place[1:]) else None
        if gap and selection.has_op(gap.op, is_file_safe=golden.file_safe[row]):
            may_be_stale = golden.run[row] > 0 and golden.file_safe[row]
            found.append(Leftover(row, place, after, gap.name, gap.reason + _STALE * may_be_stale, gap.is_run))
    return found


class _Gap(NamedTuple):
    name: str
    """The golden's, in its real spelling."""
    op: str
    """The op that should have it."""
    reason: str
    is_run: bool = True


class _Explainer:
    def __init__(self, golden: Side, scope: FloatNames | None) -> None:
        self._golden, self._model = golden, scope.model if scope else None
        self._targets: dict[str, Link] = {}
        self._fused: set[str] = set()
        if scope and self._model:
            for tensor, link in self._model.links.items():
                for name in scope.golden_names(tensor, link):
                    self._targets.setdefault(file_safe(name), link._replace(golden_tensor=name))
                if link.relation not in ("one-to-one", "one-to-many"):
                    self._fused.update(map(file_safe, link.op.origins))
        if scope:
            self._fused.update(map(file_safe, scope.folded))

    def explain(self, row: int) -> _Gap | None:
        """None if fusion explains it."""
        golden, model = self._golden, self._model
        tensor, op, origin = golden.tensor[row], golden.op[row], golden.origin[row]
        is_output = golden.io[row] == "output"
        stands_for = file_safe((origin.rpartition(":output:")[0] if is_output else "") or op)
        link = self._targets.get(file_safe(origin or golden.name[row])) if is_output else None
        if link and link.relation == "l1-fusion":  # its inner tensors never leave the chip's buffer
            return None
        if link:
            name = tensor if origin or golden.run[row] else link.golden_tensor
            is_run = link.op.op_type not in _STORAGE and "shape_only" not in classes_of(link.op.op_type)
            cause = "or the run stopped before it" if is_run else "as is usual for an op that computes nothing"
            return _Gap(
                name, link.op.op, f"{_NO_TENSOR}: {link.op.op} ({link.op.op_type}) was not dumped, {cause}", is_run
            )
        if not is_output and self._is_inside_fusion(row):
            return None
        is_inserted = golden.origins[row] is not None and (golden.relation[row] == "inserted" or golden.no_origin[row])
        if stands_for in self._fused or (is_inserted and not (model and op in model.ops)):
            return None
        if model is None:
            return _Gap(tensor, op, f"{_NO_TENSOR}. The run may have stopped early; if the op was fused, pass graph=")
        if model.knows(stands_for):
            return _Gap(tensor, op, f"{_NO_TENSOR}. Dump inputs and outputs alike to cover it")
        reason = f"{_NO_TENSOR}, and the graph has no op made from it. The compiler may have removed it"
        return _Gap(tensor, op, reason, is_run=False)

    def _is_inside_fusion(self, row: int) -> bool:
        """Whether an input's producer, or its own op, was fused into an op of the actual side."""
        golden, producer = self._golden, file_safe(self._golden.origin[row])
        if producer not in self._targets and producer.rpartition(":output:")[0] in self._fused:
            return True
        origins = golden.origins[row]
        is_gone = origins is not None and self._model is not None and golden.op[row] not in self._model.ops
        return is_gone and not self._fused.isdisjoint(map(file_safe, origins))
