"""The pairing rule for an ONNX export against its PyTorch model, either being the golden."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from msacc_nb.readers.common.places import Place
from msacc_nb.readers.onnx.against_torch import layers
from msacc_nb.readers.onnx.against_torch.leftovers import Leftover, LeftoverTensors, leftover_values
from msacc_nb.readers.onnx.against_torch.matching import Matching
from msacc_nb.readers.onnx.against_torch.modules import ModuleTree
from msacc_nb.readers.onnx.against_torch.values import ExportedGraph, ExportedValue
from msacc_nb.readers.own.recording import INDEX, Recorded, whole_recording
from msacc_nb.readers.rules import NO_TENSOR, Absence, Candidates, Pair, Rule, Side, View
from msacc_nb.tables import ROOT, Relation


class Counterparts(NamedTuple):
    """Of one side, by tensor name."""

    pairs: dict[str, tuple[str, str]]
    """The other side's name, and the rule."""
    leftovers: dict[str, Leftover]
    modules: dict[str, str]
    """The call whose result a value is, or goes into."""
    upstream: dict[str, list[str]]
    """Of a value, where the nodes that feed it are not what it should be judged against."""


class _Outcome(NamedTuple):
    actual: Counterparts
    golden: Counterparts
    golden_rows: dict[str, int]


class ExportedModules(Rule):
    def applies(self) -> bool:
        self._is_actual_onnx = "value_name" in self.actual.table
        self._outcomes: dict[tuple[Place, Place], _Outcome | None] = {}
        self._claimed: set[tuple[Place, int]] = set()
        are_recordings = all("edges" in side.table for side in (self.actual, self.golden))
        return are_recordings and self._is_actual_onnx != ("value_name" in self.golden.table)

    def propose(self, row: int, candidates: Candidates) -> Pair | None:
        golden_place = self.golden.place[candidates.rows[0]]
        is_one_run = len(candidates.rows) == len(self.golden.rows_by_place[golden_place])
        if not is_one_run or (outcome := self._outcome(self.actual.place[row], golden_place)) is None:
            return None
        name, rule = outcome.actual.pairs.get(self.actual.tensor[row], ("", ""))
        other = outcome.golden_rows.get(name)
        return Pair(View(row)) if other is None else Pair(View(row), View(other), name, rule)

    def views(self, pairs: list[Pair]) -> Iterator[Pair]:
        """With the user's own pairs settled too, say what each row is part of, and why one has no golden."""
        for place, rows in self.actual.rows_by_place.items():
            claims = [pairs[row].golden_row for row in rows if pairs[row].golden]
            self._claimed.update((place, other) for other in claims)
            if claims and (outcome := self._outcome(place, self.golden.place[claims[0]])):
                yield from (self._explained(pairs[row], outcome.actual) for row in rows)

    def _explained(self, pair: Pair, side: Counterparts) -> Pair:
        actual, row = self.actual, pair.row
        name = actual.tensor[row]
        leftover = side.leftovers.get(name)
        module = side.modules.get(name) if pair.golden or leftover else None
        actual.origins[row] = [module] if module else []
        if pair.golden and name in side.upstream:
            actual.upstream[row] = side.upstream[name]
        if module:  # the gate excuses the inner parts of a group that has a compared member
            actual.relation[row] = Relation.ONE_TO_MANY
        elif leftover and leftover.is_excused and not pair.golden:
            actual.relation[row] = Relation.INSERTED if self._is_actual_onnx else Relation.NOT_RUN
        if leftover and not pair.golden:
            return pair.refused(leftover.reason)
        is_lost = not pair.golden and name in side.pairs and row not in actual.wanted.fixed
        return pair.refused(f"the golden has no {side.pairs[name][0]}") if is_lost else pair

    def review_absence(self, absence: Absence) -> Absence:
        if (outcome := self._outcomes.get((absence.place, self.golden.place[absence.row]))) is None:
            return absence
        side = outcome.golden
        leftover = side.leftovers.get(absence.name)
        if absence.name in side.pairs and not leftover:
            # One value is several tensors of PyTorch: a module's output, its caller's, and the next one's input.
            name = side.pairs[absence.name][0]
            other = outcome.golden_rows.get(outcome.actual.pairs[name][0], -1)
            if (absence.place, other) in self._claimed:
                return absence._replace(excuse="")
            return absence._replace(reason=f"{NO_TENSOR}: it lacks {name}, or mapping= gave that another golden")
        if leftover is None:
            return absence
        if leftover.is_excused and not self._is_actual_onnx:
            return absence._replace(excuse=leftover.reason)
        return absence._replace(reason=leftover.reason, is_run=not leftover.is_excused)

    def _outcome(self, place: Place, golden_place: Place) -> _Outcome | None:
        """None unless one is an export that names its modules, and the other a PyTorch recording."""
        if (key := (place, golden_place)) in self._outcomes:
            return self._outcomes[key]
        rows, golden_rows = self.actual.rows_by_place[place], self.golden.rows_by_place[golden_place]
        sides = [list(_recording(self.actual, rows)), list(_recording(self.golden, golden_rows))]
        exported, recorded = sides if self._is_actual_onnx else sides[::-1]
        graph, outcome = ExportedGraph(exported), None
        has_paths = any(value.path is not None for value in graph.values.values())
        if has_paths and any(one.entry["op"] == ROOT for one in recorded):
            values, tensors = _counterparts(Matching(ModuleTree(recorded), graph))
            by_name = {self.golden.tensor[row]: row for row in golden_rows}
            outcome = _Outcome(*((values, tensors) if self._is_actual_onnx else (tensors, values)), by_name)
        self._outcomes[key] = outcome
        return outcome


def _recording(side: Side, rows: list[int]) -> Iterator[Recorded]:
    """All of it, whatever `op=` chose: a node's neighbours decide what it holds."""
    paths = side.table["path"].iloc[rows].dropna()
    if len(paths) and os.path.isfile(index := os.path.join(os.path.dirname(paths.iloc[0]), INDEX)):
        yield from whole_recording(index, {side.tensor[row]: side.form[row] for row in rows})


def _counterparts(matching: Matching) -> tuple[Counterparts, Counterparts]:
    """Of the ONNX side, and of PyTorch's."""
    values, tensors = Counterparts({}, {}, {}, {}), Counterparts({}, {}, {}, {})
    for value, tensor in matching.first.items():
        values.pairs[value.name] = tensor.name, matching.held[tensor].rule
        values.modules[value.name] = tensor.maker.name
        values.upstream[value.name] = [source.name for source in _feeders(matching, value)]
    for value, leftover in leftover_values(matching).items():
        values.leftovers[value.name] = leftover
        if leftover.cover:
            values.modules[value.name] = leftover.cover.maker.name
    leftovers = LeftoverTensors(matching)
    for name, tensor in matching.tree.tensors.items():
        if held := matching.held.get(tensor):
            tensors.pairs[name] = held.value.name, held.rule
            if lack := leftovers.lacking_layer(tensor):  # its input stands in its place
                tensors.leftovers[name] = lack
        else:
            tensors.leftovers[name] = leftovers.of(tensor)
    return values, tensors


def _feeders(matching: Matching, value: ExportedValue) -> list[ExportedValue]:
    """Unpaired nodes before a row earn it the allowance of a product. Constants and a norm's steps should not."""
    call = value.call
    nodes = matching.own[call] if call and not call.children else []
    inner = set() if any(map(layers.multiplies_matrices, nodes)) else set(nodes)
    found: dict[ExportedValue, bool] = {}
    pending = value.needs[::-1]
    while pending:
        if (source := pending.pop()) not in found:
            is_paired = source in matching.first
            found[source] = is_paired or (source.is_fed and source not in inner)
            pending += [] if found[source] else source.reads[::-1]
    return [source for source, is_feeder in found.items() if is_feeder]
