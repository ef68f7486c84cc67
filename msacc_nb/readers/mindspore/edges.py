"""The graph's edges, narrowed to the tensors that one iteration dumped."""

from collections.abc import Collection
from typing import Any

from msacc_nb.readers.mindspore.graph import Graph
from msacc_nb.readers.mindspore.ir import Kernel
from msacc_nb.tables.op_catalog import classes_of
from msacc_nb.tables.vocabulary import Edges

_MAX_FAN_IN = 64


class DumpedEdges:
    def __init__(self, graph: Graph, dumped: Collection[str]) -> None:
        self._graph, self._dumped = graph, dumped
        self._behind: dict[str, list[str] | None] = {}
        """For each op, the nearest dumped tensors that feed it. None if one comes from another graph."""
        for name, (op, *_) in graph.kernels.items():
            is_handed_in = op.op_type == "Parameter" and not op.attributes["is_weight"]
            self._behind[name] = None if is_handed_in else self._nearest(op.inputs)

    def columns(self, kernel: Kernel, io: str, slot: int) -> dict[str, Any]:
        """`upstream`, unless the op's dumped inputs say it all or nothing is known."""
        op = kernel.op
        if writer := self._graph.writers.get(f"{op.op}:output:0"):
            # An optimiser's output is the new weight, which says little about its new moments.
            return {"upstream": self._nearest([f"{writer}:output:0", *self._graph.kernels[writer].op.inputs]) or []}
        own = {number: f"{op.op}:input:{number}" for number in range(len(kernel.operands))}
        own = {number: name for number, name in own.items() if name in self._dumped}
        if io == "input":
            feeding = op.inputs[slot : slot + 1]
            if feeding and feeding[0] in kernel.updates and "in_place" in classes_of(op.op_type):
                feeding = [name for name in op.inputs if name not in kernel.updates]  # it is dumped after the update
            own = {}
        else:
            feeding = [name for number, name in enumerate(op.inputs) if name and number not in own]
            if own and not feeding:
                return {}
        nearest = self._nearest(feeding)
        if nearest is None:
            return {"upstream": list(own.values()), "edges": Edges.ORDER} if own else {}
        has_gap = any(name not in self._dumped and self._behind.get(_op_of(name)) for name in feeding)
        return {"upstream": [*own.values(), *nearest]} | ({"edges": Edges.BRIDGED} if has_gap else {})

    def _nearest(self, names: list[str]) -> list[str] | None:
        found: list[str] = []
        for name in names:
            # An updated parameter's file holds its new value, which is not what was read.
            is_dumped = name in self._dumped and name not in self._graph.writers
            behind = [name] if is_dumped else self._behind.get(_op_of(name), [])
            if behind is None:
                return None
            found += behind
        return list(dict.fromkeys(found))[:_MAX_FAN_IN]


def _op_of(tensor: str) -> str:
    return tensor.rpartition(":output:")[0]
