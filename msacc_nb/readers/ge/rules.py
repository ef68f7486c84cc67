"""What a compiler's fusion means for pairing: two builds of one model, and the goldens that a build never holds."""

from collections.abc import Mapping
from functools import cached_property
from itertools import chain
from typing import Protocol

from msacc_nb.readers.common.folder import Selection
from msacc_nb.readers.common.graph import CONSTANTS, Link, Model
from msacc_nb.readers.rules import NO_TENSOR, Absence, Candidates, Needs, Pair, Rule, Side, View, first_row
from msacc_nb.tables import Relation, file_safe, producer_of
from msacc_nb.tables.op_catalog import classes_of

_FOREIGN_GRAPH = "the graph has none of the dumped ops, so fusion and edges are unknown. Pass this build's in graph="
_STORAGE = (*CONSTANTS, "Data", "Variable")


class SameOp(Rule):
    """Device against device: the same op, unless the two builds fused it differently."""

    def applies(self) -> bool:
        self._actual_names = set(self.actual.name) if self.golden.from_device else set()
        return self.golden.from_device

    def propose(self, row: int, candidates: Candidates) -> Pair | None:
        actual, own = self.actual, self.actual.name[row]
        twin = candidates.named(own, actual.file_safe[row])
        if not twin:
            return None
        mine, theirs, is_output = actual.origin[row], self.golden.origin[first_row(twin)], actual.io[row] == "output"
        if mine and theirs:
            is_same = mine == theirs
        elif theirs:
            is_same = not actual.no_origin[row] and (theirs == own or not is_output or theirs not in self._actual_names)
        elif actual.is_misnamed(row) or (mine and actual.relation[row] == Relation.INSERTED):
            is_other_build = actual.models and not self.golden.models
            is_same = not (is_other_build or (is_output and mine in candidates.by_name))
        else:
            is_same = True
        if not is_same:
            return None
        return candidates.pair(row, twin, "" if actual.file_safe[row] else own) or Pair(View(row))


class GraphGoldens(Protocol):
    """One scope's graph, with the names that its outputs have in the golden."""

    model: Model | None
    folded: set[str]

    def golden_names(self, tensor: str, link: Link) -> list[str]: ...


class Fusion(Rule):
    def __init__(self, actual: Side, scopes: Mapping[str, GraphGoldens]) -> None:
        super().__init__(actual)
        self._scopes = scopes
        self._explainers: dict[str, _Explainer] = {}

    def needs(self, selection: Selection) -> Needs:
        """The goldens of the graph's chosen ops, so that one which left no dump is still reported missing."""
        links = ((scope, *item) for scope in self._scopes.values() if scope.model for item in scope.model.links.items())
        chosen = (scope.golden_names(tensor, link) for scope, tensor, link in links if selection.has_op(link.op.op))
        return Needs(chain.from_iterable(chosen))

    def review(self, pair: Pair) -> Pair:
        return pair.noting(_FOREIGN_GRAPH) if pair.row in self._foreign_rows else pair

    @cached_property
    def _foreign_rows(self) -> set[int]:
        """The first row of each scope whose graph has none of its ops, and so explains nothing."""
        side, is_stray = self.actual, self.actual.texts("stray")
        return {
            rows[0]
            for scope, rows in side.rows_by_scope.items()
            if scope in side.models
            and not all(is_stray[row] for row in rows)
            and not any(side.origins[row] is not None or side.models[scope].knows(side.op[row]) for row in rows)
        }

    def review_absence(self, absence: Absence) -> Absence:
        scope = absence.place.scope
        if scope not in self._explainers:
            self._explainers[scope] = _Explainer(self.golden, self._scopes.get(scope))
        return self._explainers[scope].explain(absence) or absence._replace(excuse="")


class _Explainer:
    def __init__(self, golden: Side, scope: GraphGoldens | None) -> None:
        self._golden, self._model = golden, scope.model if scope else None
        self._targets: dict[str, Link] = {}
        self._fused: set[str] = set()
        if scope and self._model:
            for tensor, link in self._model.links.items():
                for name in scope.golden_names(tensor, link):
                    self._targets.setdefault(file_safe(name), link._replace(golden_tensor=name))
                if link.relation not in (Relation.ONE_TO_ONE, Relation.ONE_TO_MANY):
                    self._fused.update(map(file_safe, link.op.origins))
        if scope:
            self._fused.update(map(file_safe, scope.folded))

    def explain(self, absence: Absence) -> Absence | None:
        """None if fusion explains it."""
        golden, model, row = self._golden, self._model, absence.row
        tensor, op, origin = golden.tensor[row], golden.op[row], golden.origin[row]
        is_output = golden.io[row] == "output"
        stands_for = file_safe((producer_of(origin) if is_output else "") or op)
        link = self._targets.get(file_safe(origin or golden.name[row])) if is_output else None
        if link and link.relation == Relation.L1_FUSION:  # its inner tensors never leave the chip's buffer
            return None
        if link:
            name = tensor if origin or golden.run[row] else link.golden_tensor
            is_run = link.op.op_type not in _STORAGE and "shape_only" not in classes_of(link.op.op_type)
            cause = "or the run stopped before it" if is_run else "as is usual for an op that computes nothing"
            reason = f"{NO_TENSOR}: {link.op.op} ({link.op.op_type}) was not dumped, {cause}"
            return absence._replace(name=name, op=link.op.op, reason=reason, is_run=is_run)
        if not is_output and self._is_inside_fusion(row):
            return None
        is_inserted = golden.origins[row] is not None and (
            golden.relation[row] == Relation.INSERTED or golden.no_origin[row]
        )
        if stands_for in self._fused or (is_inserted and not (model and op in model.ops)):
            return None
        if model is None:
            return absence
        if model.knows(stands_for):
            return absence._replace(reason=f"{NO_TENSOR}. Dump inputs and outputs alike to cover it")
        reason = f"{NO_TENSOR}, and the graph has no op made from it. The compiler may have removed it"
        return absence._replace(reason=reason, is_run=False)

    def _is_inside_fusion(self, row: int) -> bool:
        """Whether an input's producer, or its own op, was fused into an op of the actual side."""
        golden, producer = self._golden, file_safe(self._golden.origin[row])
        if producer not in self._targets and producer_of(producer) in self._fused:
            return True
        origins = golden.origins[row]
        is_gone = origins is not None and self._model is not None and golden.op[row] not in self._model.ops
        return is_gone and not self._fused.isdisjoint(map(file_safe, origins))
