"""Goldens that are named for the rows: by `mapping=`, by `rename=`, by a rule, or as two files given directly."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.errors import DumpError
from msacc_nb.readers.common.cells import cells, name_cells, text_cells, whole_name
from msacc_nb.readers.dump import Dump
from msacc_nb.readers.graphs.mapping import NameMapping, describes_fusion, is_yaml, mapping_table
from msacc_nb.readers.graphs.models import Graphs, Models
from msacc_nb.readers.rules import Side
from msacc_nb.tables import Relation, Status, file_safe, grouped, split_tensor_name, tensor_name

_Rule = tuple[str | re.Pattern[str], str]
Rename = Callable[[str], str] | Mapping[str, str] | _Rule | Iterable[_Rule] | None


class ListedPairs:
    """A tensor's golden, or an op's. A pair of ops stands for each slot; an empty golden says that there is none."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._goldens: dict[str, str] = {}
        for name, golden in pairs:
            earlier = self._goldens.get(name)
            if earlier and golden and earlier != golden:
                raise DumpError(f"The mapping gives {name} two goldens, {earlier} and {golden}. Keep one.")
            self._goldens[name] = earlier or golden
        self._spelt = grouped((file_safe(name), name) for name in self._goldens)

    @classmethod
    def from_table(cls, table: pd.DataFrame) -> ListedPairs:
        names, listed = text_cells(table, "tensor"), name_cells(table, "golden_tensor")
        goldens = [" | ".join(map(whole_name, parts) if len(parts) > 1 else parts) for parts in listed]
        # In a table from pair() or compare(), a missing row's name is a golden's.
        rows = zip(names, goldens, text_cells(table, "status"), strict=True)
        return cls([(name, golden) for name, golden, status in rows if name and status != Status.MISSING])

    @classmethod
    def from_edits(cls, table: pd.DataFrame, graphs: Models) -> ListedPairs:
        """The pairs that the graphs do not imply. For the rest, the rules for device and quantised goldens apply."""
        implied = {(name, link.golden_tensor) for model in graphs.all for name, link in model.links.items()}
        names, goldens = (map(whole_name, text_cells(table, column)) for column in ("tensor", "golden_tensor"))
        pairs = []
        for name, golden, relation in zip(names, goldens, text_cells(table, "relation"), strict=True):
            was_cleared = not golden and relation == Relation.ONE_TO_ONE and split_tensor_name(name)[1] == "output"
            if was_cleared or (golden and (name, golden) not in implied):
                pairs.append((name, golden))
        return cls(pairs)

    def __bool__(self) -> bool:
        return bool(self._goldens)

    @property
    def ops(self) -> set[str]:
        return {split_tensor_name(name)[0] for name in self._goldens}

    def apply(self, side: Side, note: str = "") -> None:
        """Fix the wanted names of the rows that it lists. With a `note` they are a rule's, and yield to the user's."""
        wanted = side.wanted
        for row in range(side.size) if self else ():
            golden = self._golden_of(side, row)
            if golden is None and side.relation[row] == Relation.INSERTED:
                golden = self._for_output(side, row, side.name[row])
            if golden is not None and not (note and row in wanted.fixed):
                wanted.overruled.update(name for name in wanted.names[row] if name != golden)
                wanted.names[row], wanted.listed[row] = (golden,) if golden else (), note
                wanted.fixed.add(row)

    def _golden_of(self, side: Side, row: int) -> str | None:
        """None if the user did not say. An input follows its producer."""
        is_file_safe, producers = side.file_safe[row], side.producers[row]
        for name in (side.tensor[row], side.name[row]):
            if (golden := self._get(name, is_file_safe)) is not None:
                return _whole(golden, "output", 0)
        if side.io[row] == "output" or producers is None or len(producers) != 1:
            return self._by_op(side.name[row], is_file_safe)
        return self._for_output(side, row, producers[0])

    def _for_output(self, side: Side, row: int, tensor: str) -> str | None:
        """For a tensor in the row's graph, or what it is a conversion of."""
        model = side.model(row)
        for name in model.source(tensor) if model else [tensor]:
            golden = self._goldens.get(name)
            if (golden := self._by_op(name, False) if golden is None else _whole(golden, "output", 0)) is not None:
                return golden
        return None

    def _by_op(self, tensor: str, is_file_safe: bool) -> str | None:
        op, io, slot = split_tensor_name(tensor)
        golden = self._get(op, is_file_safe)
        if golden and split_tensor_name(golden)[0] != golden:
            return golden if (io, slot) == ("output", 0) else None
        return None if golden is None else _whole(golden, io, slot)

    def _get(self, name: str, is_file_safe: bool) -> str | None:
        spelt = self._spelt.get(file_safe(name), []) if is_file_safe and name not in self._goldens else []
        name = spelt[0] if len(spelt) == 1 else name
        return self._goldens.get(name)


def _whole(name: str, io: str, slot: int) -> str:
    """A tensor's name as it is, and an op's completed."""
    return f"{name}:{io}:{slot}" if name and split_tensor_name(name)[0] == name else name


def is_single(dump: Dump) -> bool:
    """An array, a file, or the table of one raw file. A filtered table is none: its ops keep their names."""
    if isinstance(dump, pd.DataFrame):
        is_raw = len(dump) == 1 and not cells(dump, "offset")[0]
        return is_raw and os.path.isfile(text_cells(dump, "path")[0])
    if isinstance(dump, str | os.PathLike):
        return os.path.isfile(os.path.expanduser(dump))
    return isinstance(dump, np.ndarray)


def two_files(actual: Side, golden: Side) -> ListedPairs:
    """Two files of one tensor or one output each are a pair, whatever their names."""
    names: list[str] = []
    for side in (actual, golden):
        candidates = [name for name, io in zip(side.tensor, side.io, strict=True) if io == "output" or side.size == 1]
        if len(candidates) != 1:
            return ListedPairs([])
        names.append(candidates[0])
    return ListedPairs([(names[0], names[1])])


def graphs_and_pairs(
    graph: Graphs | None, mapping: NameMapping | None
) -> tuple[Models | None, ListedPairs, pd.DataFrame | None]:
    """A mapping that was made from a graph also explains fusion, and may serve as the graph.

    A table of pairs that has views is handed on whole.
    """
    graphs = None if graph is None else Models(graph)
    if mapping is None or is_yaml(mapping):  # a rule applies that
        return graphs, ListedPairs([]), None
    table = mapping_table(mapping)
    if "golden_view" in table:
        return graphs, ListedPairs([]), table
    if "status" in table or not describes_fusion(table):
        return graphs, ListedPairs.from_table(table), None
    graphs = graphs or Models(table)
    return graphs, ListedPairs.from_edits(table, graphs), None


def apply_renaming(side: Side, rules: Rename) -> None:
    """Change the names that the rows want, and fix those that changed."""
    ops = {*side.op, *(split_tensor_name(origin)[0] for origin in side.origin if origin)} if rules else set()
    if not (rename := renamer(rules, ops)):
        return
    wanted = side.wanted
    renamed = {
        names: tuple(tensor_name(str(rename(op) or op), io, slot) for op, io, slot in map(split_tensor_name, names))
        for names in set(wanted.names)
    }
    wanted.fixed.update(row for row, names in enumerate(wanted.names) if renamed[names] != names)
    wanted.names = [renamed[names] for names in wanted.names]


def renamer(rules: Rename, names: Collection[str]) -> Callable[[str], str] | None:
    """A rule whose pattern is one of `names` renames just that op. Any other is a regular expression.

    >>> rename = renamer({"conv1": "stem", r"^model\\.": ""}, {"conv1", "conv10"})
    >>> rename("conv1"), rename("conv10"), rename("model.fc")
    ('stem', 'conv10', 'fc')
    """
    if rules is None or callable(rules):
        return rules
    pairs = _pairs(rules)
    exact = {pattern: new for pattern, new in pairs if pattern in names}
    try:
        patterns = [(re.compile(pattern), new) for pattern, new in pairs if pattern not in exact]
        for pattern, new in patterns:
            pattern.sub(new, "")
    except (re.error, IndexError) as error:
        raise DumpError(
            f"A rename rule is neither an op's name nor a regular expression ({error}): {rules!r}."
        ) from None

    def rename(name: str) -> str:
        if name in exact:
            return exact[name]
        for pattern, new in patterns:
            name = pattern.sub(new, name)
        return name

    return rename


def _pairs(rules: Any) -> list[_Rule]:
    pairs = list(rules.items() if isinstance(rules, Mapping) else rules) if isinstance(rules, Iterable) else [rules]
    if isinstance(rules, tuple | list) and len(pairs) == 2 and isinstance(pairs[0], str | re.Pattern):
        pairs = [pairs]
    for rule in pairs:
        is_pair = isinstance(rule, tuple | list) and len(rule) == 2
        if not (is_pair and isinstance(rule[0], str | re.Pattern) and (isinstance(rule[1], str) or callable(rule[1]))):
            raise DumpError(f"rename= takes a function, or a dict or list of (pattern, replacement), not {rules!r}.")
    return pairs
