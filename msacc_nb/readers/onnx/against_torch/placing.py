"""Put each node of an export into the module call that made it."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise

from msacc_nb.readers.onnx.against_torch.modules import ModuleCall, ModuleTree
from msacc_nb.readers.onnx.against_torch.values import ExportedGraph, ExportedValue
from msacc_nb.readers.onnx.exporters import ModuleStep, short_name
from msacc_nb.tables import grouped

_REPEAT = re.compile(r"_[0-9]+$")
_MOST_WRAPPERS = 3

Values = list[ExportedValue]


class Placing:
    """It sets each value's `call` and `users`.

    `model` is the call that was exported, and `depth` counts the wrappers that the export has around it. `foreign` are
    stand-ins for modules that only the export has. `repeated` are the calls that were told apart by order alone, and
    `unsure` those that could not be.
    """

    def __init__(self, tree: ModuleTree, graph: ExportedGraph) -> None:
        self._tree, self._has_notes = tree, graph.has_notes
        self._runs = Counter(call.op for call in tree.calls.values())
        self.foreign: set[ModuleCall] = set()
        self.repeated: set[ModuleCall] = set()
        self.unsure: set[ModuleCall] = set()
        values = [value for value in graph.values.values() if value.path is not None]
        self._turn = {value: turn for turn, value in enumerate(value for value in values if value.is_fed)}
        self.model, wrappers = self._alignment({_names(value) for value in values})
        self.depth = len(wrappers)
        tree.trace_takers(self.model)
        for value in values:
            value.call = tree.outside
        self._place(self.model, [value for value in values if _names(value)[: self.depth] == wrappers], self.depth)
        for value in reversed(graph.values.values()):
            value.users = {tree.outside} if value.result is not None else set()
            for reader in value.readers:
                value.users |= {reader.call} if reader.call else reader.users

    def _alignment(self, paths: set[tuple[str, ...]]) -> tuple[ModuleCall, tuple[str, ...]]:
        """Either side may have a wrapper around the model that the other lacks."""
        models = self._tree.outside.children[:1]
        while len(models) <= _MOST_WRAPPERS and models[-1].children:
            models.append(max(models[-1].children, key=lambda call: sum(1 for _ in self._paths(call))))
        prefixes: list[tuple[str, ...]] = [()]
        for depth in range(1, _MOST_WRAPPERS + 1):
            deeper = Counter(path[:depth] for path in sorted(paths) if path[:depth][:-1] == prefixes[-1] and path)
            prefixes += [prefix for prefix, _ in deeper.most_common(1) if len(prefix) == depth]
        known = {model: set(self._paths(model)) for model in models}

        def fit(choice: tuple[ModuleCall, tuple[str, ...]]) -> int:
            model, prefix = choice
            inside = (path for path in paths if path[: len(prefix)] == prefix)
            return sum(_relative_path(path)[len(prefix) :] in known[model] for path in inside)

        return max(((model, prefix) for model in models for prefix in prefixes), key=fit)

    def _paths(self, call: ModuleCall) -> Iterator[tuple[str, ...]]:
        yield ()
        for child in call.children:
            key = self._key(child)
            yield from ((key, *path) for path in self._paths(child))

    def _key(self, call: ModuleCall) -> str:
        names = (call.op, call.parent.op if call.parent else "")
        return _relative(*(names if self._has_notes else map(short_name, names)))

    def _place(self, call: ModuleCall, values: Values, depth: int) -> None:
        inner = []
        for value in values:
            value.call = call
            if value.path and len(value.path) > depth:
                around = value.path[depth - 1].name if depth else ""
                inner.append((value.path[depth]._replace(name=_relative(value.path[depth].name, around)), value))
        keys = {child: self._key(child) for child in call.children}
        common = self._common_keys(keys, {step for step, _ in inner})
        children = grouped((common.get(key, key), child) for child, key in keys.items())
        for key, members in grouped((common.get(step.name, step.name), value) for step, value in inner).items():
            stand_in = ModuleCall(_names(members[0])[depth], parent=call)
            for value in members:
                value.call = stand_in
            if key not in children:
                self.foreign.add(stand_in)
            for child, share in self._shares(children[key], members, depth) if key in children else ():
                self._place(child, share, depth + 1)

    def _common_keys(self, keys: dict[ModuleCall, str], steps: set[ModuleStep]) -> dict[str, str]:
        """One key for the names that may mean the same module."""
        known = set(keys.values())
        if not self._has_notes:  # `relu_1` is the second call of `relu`
            names = known | {step.name for step in steps}
            return {name: stem for name in names if (stem := _REPEAT.sub("", name)) in known}
        # A shared module is recorded under its first name, and exported under the one that it was reached by.
        strangers = {step.name: step.kind for step in steps if step.name not in known}
        kinds, named = set(strangers.values()), {step.name for step in steps}
        shared = {
            key: call.kind
            for call, key in keys.items()
            if call.kind in kinds and (self._runs[call.op] > 1 or key not in named)
        }
        return {name: f":{kind}" for name, kind in (strangers | shared).items()}

    def _shares(self, calls: list[ModuleCall], values: Values, depth: int) -> Iterator[tuple[ModuleCall, Values]]:
        """Neither exporter says which call of a module made a node, but both keep the nodes in order."""
        if len(calls) == 1:
            yield calls[0], values
            return
        self.repeated.update(calls)
        used = [call for call in calls if any(output.is_fed and output.takers for output in call.outputs)]
        # An optimiser computes once what two calls make of the same tensors.
        distinct = [same[0] for same in grouped(((call.op, call.operands), call) for call in used).values()]
        values = [value for value in values if value.is_fed]
        runs = self._unbroken_runs(values, depth)
        due = next((some for some in (distinct, used, calls) if len(some) == len(runs)), distinct)
        parts = runs if len(due) == len(runs) else _alike_parts(values, len(due), depth)
        if not parts:
            self.unsure.update(calls)
        yield from zip(due, parts, strict=False)

    def _unbroken_runs(self, values: Values, depth: int) -> list[Values]:
        runs = [values[:1]] if values else []
        for before, value in pairwise(values):
            names = _names(before)[depth:], _names(value)[depth:]
            # Only a call's own nodes bear the number of the call.
            is_renamed = names[0][0] != names[1][0] and (self._has_notes or len(names[0]) == len(names[1]) == 1)
            if is_renamed or self._turn[value] != self._turn[before] + 1:
                runs.append([])
            runs[-1].append(value)
        return runs


def _alike_parts(values: Values, count: int, depth: int) -> list[Values]:
    """Calls that follow each other at once. Each ends as the last one does or, with an op changed, is as long."""
    if not (count and values) or (count > 1 and any(one.is_unplaced_work for v in values for one in v.readers)):
        return []
    marks = [(value.op_type, tuple(_REPEAT.sub("", name) for name in _names(value)[depth:])) for value in values]
    ends = [place + 1 for place, mark in enumerate(marks) if mark == marks[-1]]
    if len(ends) % count == 0:
        step = len(ends) // count
        return [values[start:stop] for start, stop in pairwise([0, *ends[step - 1 :: step]])]
    size, rest = divmod(len(values), count)
    if rest or len(list(groupby(marks[::size]))) > 1:
        return []
    return [values[start : start + size] for start in range(0, len(values), size)]


def _names(value: ExportedValue) -> tuple[str, ...]:
    return tuple(step.name for step in value.path or ())


def _relative(name: str, around: str) -> str:
    return name.removeprefix(f"{around}.")


def _relative_path(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(_relative(name, around) for around, name in pairwise(("", *names)))
