"""Which dumped tensors feed each one: from a graph, from dumped inputs, or from execution order."""

import pandas as pd

from msacc_nb.readers.common.graph import Model
from msacc_nb.readers.graphs.facts import apply_graph
from msacc_nb.readers.graphs.models import Graphs, Models
from msacc_nb.readers.rules import Side
from msacc_nb.tables import Edges, OrderedBy, grouped, producer_of

_MAX_FAN_IN = 256  # through a long undumped stretch, every earlier tensor would otherwise feed every later one

Upstream = tuple[list[list[str]], list[str]]


def table_edges(table: pd.DataFrame, graph: Graphs | None) -> Upstream:
    """`find_upstream` for a table in execution order whose names are the real ones."""
    side = Side(table.assign(file_safe=False))
    if graph is not None:
        apply_graph(side, Models(graph))
    return find_upstream(side)


def find_upstream(side: Side) -> Upstream:
    """For each row: `upstream`, and `edges`, which says how that is known. docs/metrics.md gives its words."""
    upstream: list[list[str]] = [[] for _ in range(side.size)]
    edges: list[str] = [Edges.NONE] * side.size
    last: dict[str, _Ancestors] = {}
    for (scope, _, _), rows in side.rows_by_place.items():
        dumped = {side.tensor[row] for row in rows}
        if scope not in last or last[scope].dumped != dumped:  # most steps dump the same tensors
            last[scope] = _Ancestors(dumped, side.models.get(scope))
        _trace(side, rows, last[scope], (upstream, edges))
    for row, kind in enumerate(side.texts("edges")):
        if kind and side.upstream[row] is not None:
            # A source that says how it knows its edges gives them exactly, runs included.
            upstream[row], edges[row] = list(side.upstream[row]), kind
    return upstream, edges


def _trace(side: Side, rows: list[int], ancestors: _Ancestors, found: Upstream) -> None:
    upstream, edges = found
    inputs = grouped(((side.op[row], side.run[row]), side.tensor[row]) for row in rows if side.io[row] == "input")
    latest: dict[str, str] = {}  # of an op that runs several times, the last run so far is the producer
    current = ("", -1)
    outputs: list[str] = []
    previous: list[str] = []
    for row in rows:
        call, producers = (side.op[row], side.run[row]), side.producers[row]
        is_output = side.io[row] == "output"
        if is_output and call != current:
            current, outputs, previous = call, [], outputs
        if is_output and call in inputs and side.upstream[row] is None:
            upstream[row], edges[row] = inputs[call], Edges.INPUTS
        elif producers is not None and (traced := ancestors.trace(producers)):
            upstream[row] = [latest.get(name, name) for name in traced[0]] if latest else traced[0]
            edges[row] = traced[1]
        elif is_output and side.ordered_by[row] != OrderedBy.UNKNOWN:
            upstream[row], edges[row] = previous, Edges.ORDER
        if is_output:
            outputs.append(side.tensor[row])
            if side.run[row]:
                latest[side.name[row]] = side.tensor[row]


class _Ancestors:
    """The nearest dumped tensors behind ones that were not dumped."""

    def __init__(self, dumped: set[str], model: Model | None) -> None:
        self.dumped, self._model = dumped, model
        self._known: dict[str, list[str]] = {}

    def trace(self, names: list[str]) -> tuple[list[str], str] | None:
        """`upstream` and `edges` for a tensor with these producers. None if the graph was cut off before them."""
        if self.dumped.issuperset(names):
            return list(dict.fromkeys(names)), Edges.GRAPH
        undumped = [name for name in names if name not in self.dumped]
        self._explore(undumped)
        nearest = self._resolved(names)
        is_cut_off = self._model and any(producer_of(name) not in self._model.ops for name in undumped)
        if is_cut_off and not nearest:
            return None
        return nearest, Edges.BRIDGED if any(map(self._feeding, undumped)) else Edges.GRAPH

    def _explore(self, names: list[str]) -> None:
        pending = names.copy()
        entered = set()
        while pending:  # no recursion: an undumped chain can be thousands of ops long
            name = pending[-1]
            if name in self._known:
                pending.pop()
            elif name in entered:
                self._known[pending.pop()] = self._resolved(self._feeding(name))
            else:
                entered.add(name)
                pending += [other for other in self._feeding(name) if not (other in self.dumped or other in entered)]

    def _feeding(self, name: str) -> list[str]:
        op = self._model.ops.get(producer_of(name)) if self._model else None
        return self._model.producers(op) if self._model and op else []

    def _resolved(self, names: list[str]) -> list[str]:
        found = (other for name in names for other in ([name] if name in self.dumped else self._known.get(name, ())))
        return list(dict.fromkeys(found))[:_MAX_FAN_IN]
