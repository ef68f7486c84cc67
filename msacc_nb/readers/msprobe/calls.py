"""One process's calls, as pairing sees them: what each is, where it ran, and what became of its result."""

import re
from collections import Counter
from collections.abc import Container, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import isclose

import numpy as np

from msacc_nb.readers.msprobe.names import MINDSPORE, Call, parse_call
from msacc_nb.readers.rules import Side
from msacc_nb.readers.rules.figures import RecordedFigures
from msacc_nb.tables import OrderedBy

FAR = 6
"""A result that goes through so many more calls is surely in use."""

_MINDSPORE_FAMILIES = ("Cell", "Mint", "MintFunctional", "MintDistributed", "Primitive", "Jit")
_DOUBTFUL = (OrderedBy.TIMES, OrderedBy.NUMBERS, OrderedBy.UNKNOWN)
_REFLECTED = re.compile(r"__[ri](add|sub|mul|truediv|floordiv|matmul|pow|mod|and|or|xor)__")
_SYNONYMS = {
    **dict.fromkeys(("dense", "biasadd"), "linear"),
    **dict.fromkeys(("truediv", "truedivide", "realdiv", "divide"), "div"),
    **dict.fromkeys(("bmm", "mm", "batchmatmul"), "matmul"),
    **{f"reduce{name}": name for name in ("mean", "sum", "max", "min")},
    "multiply": "mul",
    "subtract": "sub",
    "concat": "cat",
    "swapaxes": "transpose",
    "equal": "eq",
    "npurmsnorm": "rmsnorm",
    "flashattentionscore": "npufusionattention",
}
_REARRANGING = re.compile("flip|roll|sort|transpose|permute|gather|index|shuffle|reverse|getitem|^t$")


class Columns(RecordedFigures):
    """The rest of what is read of a side's rows."""

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self.spelling, self.parent, self.source, self.label, self.value, self.checksum = map(
            side.texts, ("msprobe_name", "parent", "source", "label", "value", "checksum")
        )
        self.dumper = side.texts("dumper")


@dataclass(eq=False, slots=True)
class Record:
    """A call and its rows."""

    call: Call
    index: int
    """In order of completion."""
    parent: str
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)

    @property
    def rows(self) -> list[int]:
        return self.inputs + self.outputs

    @property
    def stem(self) -> str:
        """Such as `Functional.linear`, or `Module.fc.Linear`."""
        return split_number(self.call.name)[0]

    @property
    def number(self) -> int:
        return split_number(self.call.name)[1]


def path_of(record: Record) -> str:
    return record.call.module_path.removesuffix(".")


def split_number(name: str) -> tuple[str, int]:
    """
    >>> split_number("Module.fc.Linear.forward.2"), split_number("Torch.mm.7.backward")
    (('Module.fc.Linear', 2), ('Torch.mm', 7))
    """
    call = parse_call(name)
    before, _, after = name.rpartition(f".{call.direction}")
    stem, number = (before, after[1:]) if call.is_module else before.rpartition(".")[::2]
    return stem, int(number[:18]) if number.isdecimal() else 0


@lru_cache(maxsize=4096)
def kind_of(op_type: str) -> str:
    """What a function computes, however it is spelt.

    >>> {kind_of(name) for name in ("__add__", "__iadd__", "add_", "AddExt")}
    {'add'}
    """
    plain = _REFLECTED.sub(r"\1", op_type).removesuffix("Ext").removesuffix("_ext").replace("_", "").lower()
    return _SYNONYMS.get(plain, plain)


class Calls:
    def __init__(self, columns: Columns, rows: list[int]) -> None:
        self.columns, side = columns, columns.side
        self.by_name: dict[str, Record] = {}
        for row in rows:
            if columns.spelling[row]:
                if not (record := self.by_name.get(name := side.op[row])):
                    record = self.by_name[name] = Record(parse_call(name), len(self.by_name), columns.parent[row])
                (record.outputs if side.io[row] == "output" else record.inputs).append(row)
        self.records = list(self.by_name.values())
        self.leading = [record for record in self.records if record.call.family and not self.forward_of(record)]
        """Those that are aligned. A gradient follows its forward call, where that was dumped."""
        self.is_mindspore = any(columns.dumper[row] == MINDSPORE for row in rows) or any(
            record.call.family in _MINDSPORE_FAMILIES for record in self.records
        )

    def forward_of(self, record: Record) -> Record | None:
        return self.by_name.get(record.call.forward) if record.call.direction == "backward" else None

    def backward_of(self, record: Record) -> Record | None:
        return self.by_name.get(record.call.backward) if record.call.direction == "forward" else None

    def home(self, record: Record, paired: Container[Record]) -> Record | None:
        """The nearest paired module that it ran in."""
        while (outer := self.by_name.get(record.parent)) and outer.index > record.index:
            if outer in paired:
                return outer
            record = outer
        return None

    def is_ordered(self, record: Record) -> bool:
        return self.columns.side.ordered_by[record.rows[0]] not in _DOUBTFUL

    @cached_property
    def skipped(self) -> set[str]:
        """The stems whose numbers have holes: some of their calls ran and were not dumped."""
        numbered = {split_number(record.call.name) for record in self.leading}
        counts = Counter(stem for stem, _ in numbered)
        return {stem for stem, number in numbered if number >= counts[stem]}

    @cached_property
    def probes(self) -> np.ndarray:
        """For each call, the rows that tell most about it: its result and first arguments, with -1 for none."""
        rows = [[*(record.outputs or [-1])[:1], *record.inputs[:3], -1, -1, -1][:4] for record in self.records]
        return np.array(rows, np.intp).reshape(-1, 4)

    @cached_property
    def reach(self) -> list[int]:
        """Through how many more calls each result is seen to go, up to a limit. msprobe misses some calls."""
        marks, reach = self.columns.mark, [FAR] * len(self.records)
        onward: dict[Hashable, int] = {}
        for record in reversed(self.records):
            if record.call.direction == "forward":
                own = max((onward.get(marks[row], 0) for row in record.outputs if marks[row]), default=0)
                reach[record.index] = own
                for row in record.rows if record.call.is_module else record.inputs:
                    onward[marks[row]] = max(onward.get(marks[row], 0), min(own + 1, FAR))
        return reach

    def is_used(self, record: Record) -> bool:
        return bool(self.reach[record.index] or self.backward_of(record))

    def landmarks(self, index: int) -> Iterator[Hashable]:
        columns, record = self.columns, self.records[index]
        kind = kind_of(record.call.op_type), bool(self.backward_of(record))  # a pass may be run again without gradients
        return ((kind, columns.coarse[row]) for row in record.rows if columns.is_telling[row])

    def is_copy(self, row: int, other: int) -> bool:
        """Whether two rows of this run hold the same values, as far as was recorded."""
        columns = self.columns
        if not columns.mark[row] or columns.mark[row] != columns.mark[other]:
            return False
        if columns.checksum[row] and columns.side.form[row].dtype == columns.side.form[other].dtype:
            return columns.checksum[row] == columns.checksum[other]
        if columns.side.form[row].dtype == "bool":  # a mask and its opposite have the same extremes
            return False
        norms = columns.table[row, 3], columns.table[other, 3]
        return isclose(*norms, rel_tol=1e-6) or bool(np.isnan(norms).all())

    def may_rearrange(self, record: Record) -> bool:
        """Statistics cannot show that values have moved."""
        return bool(_REARRANGING.search(kind_of(record.call.op_type)))

    def changes_nothing(self, record: Record) -> bool:
        return (
            bool(record.outputs)
            and not self.may_rearrange(record)
            and all(any(self.is_copy(row, other) for other in record.inputs) for row in record.outputs)
        )
