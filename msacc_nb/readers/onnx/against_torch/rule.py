"""The pairing rule for an ONNX export against its PyTorch model, either being the golden."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from msacc_nb.readers.onnx.against_torch import layers
from msacc_nb.readers.onnx.against_torch.leftovers import Leftover, LeftoverTensors, leftover_values
from msacc_nb.readers.onnx.against_torch.matching import Matching
from msacc_nb.readers.onnx.against_torch.modules import ModuleTree
from msacc_nb.readers.onnx.against_torch.values import ExportedGraph, ExportedValue
from msacc_nb.readers.own.recording import INDEX, Recorded, whole_recording
from msacc_nb.readers.rules import Absence, Candidates, Pair, Rule, Side, View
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
        self._outcomes: dict[tuple[object, Candidates], _Outcome | None] = {}
        self._of_row: dict[int, _Outcome] = {}
        self._of_absence: dict[tuple[object, object], _Outcome] = {}
        self._claimed: set[tuple[object, int]] = set()
        return self._is_actual_onnx != ("value_name" in self.golden.table) and all(
            "edges" in side.table for side in (self.actual, self.golden)
        )

    def propose(self, row: int, candidates: Candidates) -> Pair | None:
        place = self.actual.place[row]
        if (place, candidates) not in self._outcomes:
            outcome = self._outcomes[place, candidates] = self._outcome(self.actual.rows_by_place[place], candidates)
            if outcome:
                self._of_absence[place, self.golden.place[candidates.rows[0]]] = outcome
        if (outcome := self._outcomes[place, candidates]) is None:
            return None
        self._of_row[row] = outcome
        name, rule = outcome.actual.pairs.get(self.actual.tensor[row], ("", ""))
        other = outcome.golden_rows.get(name)
        return Pair(View(row)) if other is None else Pair(View(row), View(other), name, rule)

    def review(self, pair: Pair) -> Pair:
        actual, row = self.actual, pair.row
        if pair.golden:
            self._claimed.add((actual.place[row], pair.golden_row))
        if (outcome := self._of_row.get(row)) is None:
            return pair
        name, side = actual.tensor[row], outcome.actual
        leftover, module = side.leftovers.get(name), side.modules.get(name)
        actual.origins[row] = [module] if module else []
        if name in side.upstream and pair.golden:
            actual.upstream[row] = side.upstream[name]
        if module:
            actual.relation[row] = Relation.ONE_TO_MANY
        elif leftover and leftover.is_excused:
            actual.relation[row] = Relation.INSERTED if self._is_actual_onnx else Relation.NOT_RUN
        if pair.golden or not (leftover or name in side.pairs):
            return pair
        return pair.refused(leftover.reason if leftover else f"the golden has no {side.pairs[name][0]}")

    def review_absence(self, absence: Absence) -> Absence:
        if (outcome := self._of_absence.get((absence.place, self.golden.place[absence.row]))) is None:
            return absence
        side = outcome.golden
        if absence.name in side.pairs:
            # One value is several tensors of PyTorch: a module's output, its caller's, and the next one's input.
            name = side.pairs[absence.name][0]
            other = outcome.golden_rows.get(outcome.actual.pairs[name][0], -1)
            is_claimed = (absence.place, other) in self._claimed
            return absence._replace(excuse="") if is_claimed else absence._replace(reason=f"the run has no {name}")
        if (leftover := side.leftovers.get(absence.name)) is None:
            return absence
        if leftover.is_excused and not self._is_actual_onnx:
            return absence._replace(excuse=leftover.reason)
        return absence._replace(reason=leftover.reason, is_run=not leftover.is_excused)

    def _outcome(self, rows: list[int], candidates: Candidates) -> _Outcome | None:
        sides = [list(_recording(self.actual, rows)), list(_recording(self.golden, candidates.rows))]
        exported, recorded = sides if self._is_actual_onnx else sides[::-1]
        graph = ExportedGraph(exported)
        has_paths = any(value.path is not None for value in graph.values.values())
        if not (has_paths and any(one.entry["op"] == ROOT for one in recorded)):
            return None
        values, tensors = _counterparts(Matching(ModuleTree(recorded), graph))
        golden_rows = {self.golden.tensor[row]: row for row in candidates.rows}
        return _Outcome(*((values, tensors) if self._is_actual_onnx else (tensors, values)), golden_rows)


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
