"""Which dumped tensors feed which, by the reference's own edges, and whose code makes each."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from msacc_nb.replaying.dumped import MOST_PARENTS, Dumped
from msacc_nb.replaying.reference import Moment
from msacc_nb.tables import Edges, as_shape, cells, grouped, has, split_tensor_name, words


class _Made(NamedTuple):
    """A tensor of the reference."""

    position: int
    call: str
    is_input: bool
    parent: str
    sources: list[str]
    is_computed: bool
    """By code between modules."""
    is_copy: bool


class Wiring:
    """`hosts` gives each row the output of the module whose own code makes it, or else the row itself.

    `given` are the rows that are the model's inputs, `first` those made from inputs that the dump lacks, and `last`
    those nearest to the model's outputs.
    """

    def __init__(self, dumped: Dumped, goldens: dict[Moment, pd.DataFrame]) -> None:
        self._dumped, size = dumped, dumped.signals.size
        self.parents: list[list[int]] = [[] for _ in range(size)]
        self.hosts = np.arange(size)
        self._positions: dict[int, int] = {}
        self.given: list[int] = []
        self.first: list[int] = []
        self.last: list[int] = []
        self.epsilon = float(np.nanmax(dumped.signals.epsilon, where=dumped.signals.epsilon < 0.01, initial=2.0**-10))
        """That of the actual's arithmetic."""
        for moment, golden in goldens.items():
            self._follow(moment, golden)
        self.unforced: list[list[int]] = [[] for _ in range(size)]
        """For each row, those before it whose error it keeps, since the model never took in their values."""
        if "golden_view" in dumped.signals.table:
            self._follow_port()

    def _follow_port(self) -> None:
        """Another implementation has modules of its own, and its own edges say best what feeds them."""
        dumped, signals = self._dumped, self._dumped.signals
        has_edges = has(signals.table, Edges.GRAPH, Edges.BRIDGED, Edges.INPUTS)
        names, goldens = signals.text("tensor"), signals.text("golden_tensor")
        for row, parents in enumerate(dumped.listed_parents):
            if has_edges[row] or row in dumped.is_computed:
                self.parents[row] = parents
            if signals.is_output[row] and split_tensor_name(goldens[row])[:2] != split_tensor_name(names[row])[:2]:
                self.hosts[row] = row
            for parent in parents:
                is_late = self._positions.get(parent, 0) > self._positions.get(row, np.inf)
                if is_late or parent in dumped.is_computed:
                    copied = (one for one in dumped.listed_parents[parent] if dumped.are_equal(parent, one))
                    self.unforced[row] += [parent, *copied]

    def is_watched(self, moment: Moment, name: str) -> bool:
        return self._dumped.is_watched(moment, name)

    def rows_at(self, moment: Moment, name: str) -> list[int]:
        return self._dumped.rows_at(moment, name)

    def _follow(self, moment: Moment, golden: pd.DataFrame) -> None:
        made, dumped = _tensors_of(golden), self._dumped
        nearest: dict[str, list[str]] = {}  # the dumped tensors that it is made from, or itself
        is_unseen: dict[str, bool] = {}  # it depends on an input that the dump lacks
        outputs = grouped(
            (one.call, row) for name, one in made.items() if not one.is_input for row in self.rows_at(moment, name)
        )
        for (name, one), op_type in zip(made.items(), words(golden, "op_type"), strict=True):
            is_given = op_type == "Data" or (one.is_input and not one.parent)
            behind = list(dict.fromkeys(found for source in one.sources for found in nearest.get(source, ())))
            rows, is_fed = self.rows_at(moment, name), any(map(is_unseen.get, one.sources))
            nearest[name], is_unseen[name] = ([name], False) if rows else (behind[-MOST_PARENTS:], is_given or is_fed)
            for row in rows:
                self._positions[row] = one.position
                if row in dumped.before:
                    self.parents[row] = [dumped.before[row]]
                    continue
                self.parents[row] = [self._version(moment, source, row) for source in behind]
                is_input = not dumped.signals.is_output[row] or dumped.signals.text("op_type")[row] in ("", "Data")
                self.given += [row] * (is_given and is_input)
                self.first += [row] * ((is_given or is_fed) and not behind)
                call = self._maker(moment, made, one)
                if call in outputs and (call != one.call or one.is_input):
                    self.hosts[row] = outputs[call][0]
        ends = [found for name in _results(golden, made) for found in nearest[name]]
        self.last += [self.rows_at(moment, name)[-1] for name in dict.fromkeys(ends)]

    def _version(self, moment: Moment, name: str, reader: int) -> int:
        """Of the rows that hold one tensor, the one that the dump says the reader takes in."""
        rows = self.rows_at(moment, name)
        listed = [row for row in rows if row in self._dumped.listed_parents[reader]] if len(rows) > 1 else []
        return listed[-1] if listed else rows[0]

    def _maker(self, moment: Moment, made: dict[str, _Made], tensor: _Made) -> str:
        while tensor.is_copy and not self.rows_at(moment, tensor.sources[0]):
            tensor = made[tensor.sources[0]]
        if tensor.is_computed:
            last = max((made[name] for name in tensor.sources), key=lambda one: one.position)
            return last.call if last.is_input else last.parent
        return tensor.parent if tensor.is_input else tensor.call


def _tensors_of(golden: pd.DataFrame) -> dict[str, _Made]:
    made: dict[str, _Made] = {}
    inputs: dict[str, list[str]] = {}
    columns = zip(
        *(words(golden, name) for name in ("tensor", "parent", "edges")), cells(golden, "upstream"), strict=True
    )
    for position, (name, parent, edges, upstream) in enumerate(columns):
        call, io, _ = split_tensor_name(name)
        sources = [source for source in (inputs.get(call, []) if upstream is None else upstream) if source in made]
        is_copy = "parent" in golden and edges == Edges.GRAPH and len(sources) == 1
        made[name] = _Made(
            position, call, io == "input", parent, sources, edges == Edges.BRIDGED and bool(sources), is_copy
        )
        inputs.setdefault(call, []).extend([name] * (io == "input"))
    return made


def _results(golden: pd.DataFrame, made: dict[str, _Made]) -> list[str]:
    """Of a module, the first output that is more than a loss. Of a graph, whatever nothing reads."""
    read = {source for one in made.values() for source in one.sources}
    found: dict[str, str] = {}
    for (name, one), dtype, shape in zip(made.items(), words(golden, "dtype"), golden["shape"], strict=True):
        if not (one.is_input or one.parent or name in read) and "float" in dtype:
            is_loss = np.prod(as_shape(shape) or ()) <= 1
            found.setdefault(f"{one.call} {is_loss}", name)
    return [name for key, name in found.items() if key.endswith("False")] or list(found.values())
