"""Which dumped tensors feed each one: from a graph, from dumped inputs, or from execution order."""

from msacc_nb.analysis.matching.graph_facts import GraphIndex
from msacc_nb.analysis.matching.side import Side

_MAX_FAN_IN = 256  # through a long undumped stretch, every earlier tensor would otherwise feed every later one


def find_upstream(side: Side, graph: GraphIndex | None) -> tuple[list[list[str]], list[str]]:
    """For each row: `upstream`, and `edges`, which says how that is known.

    "graph": its direct producers. "bridged": the nearest dumped tensors, with undumped ops between.
    "inputs": its op's dumped inputs. "order": the op that ran before it. "none": an input with no known producer.
    """
    upstream: list[list[str]] = [[] for _ in range(side.size)]
    edges = ["none"] * side.size
    for rows in side.rows_by_place().values():
        dumped = {side.tensor[row] for row in rows}
        inputs: dict[tuple[str, int], list[str]] = {}
        for row in rows:
            if side.io[row] == "input":
                inputs.setdefault((side.op[row], side.run[row]), []).append(side.tensor[row])
        ancestors = _Ancestors(dumped, graph)
        latest: dict[str, str] = {}  # of an op that runs several times, the last run so far is the producer
        current = ("", -1)
        outputs: list[str] = []
        previous: list[str] = []
        for row in rows:
            call, producers = (side.op[row], side.run[row]), side.producers[row]
            is_output = side.io[row] == "output"
            if is_output and call != current:
                current, outputs, previous = call, [], outputs
            if is_output and call in inputs:
                upstream[row], edges[row] = inputs[call], "inputs"
            elif producers is not None:
                upstream[row] = [latest.get(name, name) for name in ancestors.nearest(producers)]
                edges[row] = "bridged" if ancestors.has_gap(producers) else "graph"
            elif is_output:
                upstream[row], edges[row] = previous, "order"
            if is_output:
                outputs.append(side.tensor[row])
                if side.run[row]:
                    latest[f"{side.op[row]}:output:{side.slot[row]}"] = side.tensor[row]
    return upstream, edges


class _Ancestors:
    """The nearest dumped tensors behind ones that were not dumped."""

    def __init__(self, dumped: set[str], graph: GraphIndex | None) -> None:
        self._dumped, self._ops = dumped, graph.ops if graph else {}
        self._known: dict[str, list[str]] = {}

    def nearest(self, names: list[str]) -> list[str]:
        if all(name in self._dumped for name in names):
            return list(dict.fromkeys(names))
        pending = [name for name in names if name not in self._dumped]
        while pending:  # no recursion: an undumped chain can be thousands of ops long
            name = pending[-1]
            first_visit = name not in self._known
            self._known.setdefault(name, [])
            feeding = self._feeding(name)
            unseen = [other for other in feeding if other not in self._dumped and other not in self._known]
            if first_visit and unseen:
                pending += unseen
            else:
                self._known[pending.pop()] = self._resolved(feeding)
        return self._resolved(names)

    def has_gap(self, names: list[str]) -> bool:
        """Whether one of them was computed by an op that was not dumped."""
        return bool(self._known) and any(name not in self._dumped and self._feeding(name) for name in names)

    def _feeding(self, name: str) -> list[str]:
        op = self._ops.get(name.rpartition(":output:")[0])
        return op.inputs if op else []

    def _resolved(self, names: list[str]) -> list[str]:
        found = (other for name in names for other in ([name] if name in self._dumped else self._known.get(name, ())))
        return list(dict.fromkeys(found))[:_MAX_FAN_IN]
