"""The rule that applies one of msprobe's mapping files."""

import re
from collections import Counter
from collections.abc import Iterator

from msacc_nb.errors import DumpError
from msacc_nb.readers.msprobe.calls import Calls, Columns, Record, path_of
from msacc_nb.readers.msprobe.mapping_file import MappingFile
from msacc_nb.readers.msprobe.slots import same_tensors
from msacc_nb.readers.rules import Absence, Pair, Rule, Side
from msacc_nb.tables import grouped

_NUMBERS = re.compile(r"\.parameters_grad\.0(?=:)")
"""Older files, and msprobe's manual, give a parameter's gradient no number."""


class MappedCalls(Rule):
    """These pairs are the user's, so they are fixed before any other rule is asked."""

    def __init__(self, actual: Side, mapping: MappingFile) -> None:
        super().__init__(actual)
        self._mapping = mapping

    def needs_every_op(self) -> bool:
        return True

    def applies(self) -> bool:
        actual, golden = self.actual, self.golden
        if not all("msprobe_name" in side.table for side in (actual, golden)):
            raise DumpError(
                f"{self._mapping.path} is read as one of msprobe's mapping files, which pair two of msprobe's dumps. "
                "For other dumps, pass a dict, or a CSV with the columns tensor and golden_tensor."
            )
        self._columns = Columns(actual), Columns(golden)
        self._left_out: set[str] = set()
        self._mapped: set[int] = set()
        theirs = Calls(self._columns[1], _first_of_each_name(golden))
        self._modules = {_module_key(record): record for record in theirs.records if record.call.is_module}
        mine = Calls(self._columns[0], _first_of_each_name(actual))
        goldens: dict[str, str] = {}
        for record, other in self._calls(mine, theirs):
            goldens |= self._tensors(record, other)
        spelt = {_NUMBERS.sub(".parameters_grad", name): name for name in golden.name}
        goldens |= {name: spelt.get(other, other) for name, other in self._mapping.tensors.items()}
        wanted = actual.wanted
        for row, name in enumerate(actual.name):
            if (twin := goldens.get(name, goldens.get(_NUMBERS.sub(".parameters_grad", name)))) is not None:
                wanted.names[row] = (twin,) if twin else ()
                wanted.listed[row] = ""
                self._mapped.add(row)
                wanted.fixed.add(row)
        return True

    def review(self, pair: Pair) -> Pair:
        return pair.noting("paired by the mapping file") if pair.golden and pair.row in self._mapped else pair

    def review_absence(self, absence: Absence) -> Absence:
        is_left_out = self.golden.name[absence.row] in self._left_out
        return absence._replace(excuse="the mapping file leaves it out") if is_left_out else absence

    def _calls(self, mine: Calls, theirs: Calls) -> Iterator[tuple[Record, Record | None]]:
        """A rule that leads to none of the golden's calls is left to the other rules."""
        mapping, found = self._mapping, dict[Record, Record | None]()
        classes = {path_of(record): record.call.op_type for record in mine.records if record.call.is_module}
        for record in mine.records:
            call, other = record.call, None
            if (name := mapping.calls.get(call.name)) == "":
                found[record] = None
            elif name:
                other = theirs.by_name.get(name)
            elif api := mapping.apis.get(record.stem):
                other = theirs.by_name.get(api.golden + call.name.removeprefix(record.stem))
            elif call.is_module and (path := self._path(record, classes)) is not None:
                other = self._modules.get((path, call.direction, record.number))
            if other:
                found[record] = other
        yield from found.items()
        yield from self._functions_in_layers(mine, theirs, found)

    def _path(self, record: Record, classes: dict[str, str]) -> str | None:
        """The golden's, if the file says anything of this module."""
        cells, own = self._mapping.cells, record.stem.partition(".")[2]
        name = cells.get(own, own)
        for part, other in () if own in cells else cells.items():
            name = name.replace(part, other, 1)
        if name != own or own in cells:
            return name.rpartition(".")[0]
        path = _through_layers(path_of(record).split("."), classes, self._mapping.layers)
        return None if path == path_of(record) else path

    def _functions_in_layers(
        self, mine: Calls, theirs: Calls, found: dict[Record, Record | None]
    ) -> Iterator[tuple[Record, Record]]:
        """A layer_mapping also renames the functions that a class calls, which then pair by their turn in it."""
        functions = (record for record in theirs.leading if not record.call.is_module)
        inside = grouped(((record.parent, record.call.op_type), record) for record in functions)
        turns: Counter[tuple[str, str]] = Counter()
        for record in mine.leading if self._mapping.layers else ():
            outer = mine.by_name.get(record.parent)
            name = self._mapping.layers.get(outer.call.op_type, {}).get(record.call.op_type) if outer else None
            if (
                outer
                and name
                and not record.call.is_module
                and (home := found.get(outer) or self._modules.get(_module_key(outer)))
            ):
                key = home.call.name, name
                for other in inside.get(key, [])[turns[key] :][:1]:
                    yield record, other
                turns[key] += 1

    def _tensors(self, record: Record, other: Record | None) -> dict[str, str]:
        (mine, theirs), actual, golden = self._columns, self.actual, self.golden
        if other is None:
            return {actual.name[row]: "" for row in record.rows}
        is_alike = record.call[1:] == other.call[1:]
        rows = same_tensors(mine, record, theirs, other, is_alike=is_alike)
        goldens = {actual.name[row]: golden.name[twin] for row, twin in rows.items()}
        api = self._mapping.apis.get(record.stem)
        for io, slots in api.slots.items() if api and record.call.direction == "forward" else ():
            for row in record.inputs if io == "input" else record.outputs:
                slot = slots.get(actual.slot[row])
                goldens[actual.name[row]] = "" if slot is None else f"{other.call.name}:{io}:{slot}"
            self._left_out |= {
                golden.name[row]
                for row in other.rows
                if golden.io[row] == io and golden.slot[row] not in slots.values()
            }
        return goldens


def _first_of_each_name(side: Side) -> list[int]:
    """Names serve every step and rank."""
    return sorted({name: row for row, name in reversed(list(enumerate(side.name)))}.values())


def _module_key(record: Record) -> tuple[str, str, int]:
    return path_of(record), record.call.direction, record.number


def _through_layers(parts: list[str], classes: dict[str, str], layers: dict[str, dict[str, str]]) -> str:
    """Each part of a path is renamed by the class that holds it. The longest entry that fits counts.

    >>> _through_layers("net.attn.qkv".split("."), {"net.attn": "Attention"}, {"Attention": {"qkv": "c_attn"}})
    'net.attn.c_attn'
    """
    renamed, done = [], 0
    while done < len(parts):
        holder = classes.get(".".join(parts[:done]), parts[done - 1]) if done else "TopLayer"
        names = layers.get(holder, {})
        end = next((end for end in range(len(parts), done, -1) if ".".join(parts[done:end]) in names), done + 1)
        child = ".".join(parts[done:end])
        renamed.append(names.get(child, child))
        done = end
    return ".".join(filter(None, renamed))
