"""One graph, indexed by name."""

from functools import cached_property

from msacc_nb.readers.common.ops import Link, Op, Output, golden_name, is_conversion, link_outputs
from msacc_nb.tables.names import file_safe
from msacc_nb.tables.vocabulary import Relation

_MAX_CONVERSIONS = 16


class Model:
    """One graph. `name` is its file's, without suffixes."""

    def __init__(self, ops: list[Op], name: str = "", links: dict[str, Link] | None = None) -> None:
        self.name, self.op_list = name, ops
        self.ops = {op.op: op for op in reversed(ops)}
        self.links = link_outputs(ops) if links is None else links
        self.has_edges = any(op.inputs for op in ops)
        self._across_calls = _edges_across_calls(ops)
        for name, (tensor, *_) in self._across_calls.items():
            source, entry = self.links.get(tensor), self.links.get(f"{name}:output:0")
            if source and entry and entry.op.op_type == "Data" and not entry.output.origin:
                self.links[f"{name}:output:0"] = entry._replace(golden_tensor=source.golden_tensor)

    def producers(self, op: Op) -> list[str]:
        """The tensors that the op's outputs are computed from."""
        inputs = self._across_calls.get(op.op, op.inputs)
        return [tensor for tensor in inputs if tensor] if "" in inputs else inputs

    def source(self, tensor: str) -> list[str]:
        """The tensor, and those that it is a mere conversion of, back to the one that an op computed."""
        chain = [tensor]
        while len(chain) < _MAX_CONVERSIONS and (link := self.links.get(chain[-1])) and is_conversion(link.op):
            chain.append(link.op.inputs[0])
        return chain

    def users(self, tensor: str) -> list[Op]:
        """The ops whose first input is this tensor, or a conversion of it."""
        return self._users.get(self.source(tensor)[-1], [])

    @cached_property
    def _users(self) -> dict[str, list[Op]]:
        found: dict[str, list[Op]] = {}
        for op in self.op_list:
            if op.inputs and not is_conversion(op):
                found.setdefault(self.source(op.inputs[0])[-1], []).append(op)
        return found

    def knows(self, name: str) -> bool:
        return file_safe(name) in self.known_names

    @cached_property
    def known_names(self) -> set[str]:
        """Its ops and their origins, as spelt in file names."""
        return {file_safe(name) for op in self.op_list for name in (op.op, *op.origins)}

    @cached_property
    def by_file_name(self) -> dict[str, list[Op]]:
        spelt: dict[str, list[Op]] = {}
        for op in self.ops.values():
            spelt.setdefault(file_safe(op.op), []).append(op)
        return spelt

    @cached_property
    def consumers(self) -> dict[str, list[Op]]:
        found: dict[str, list[Op]] = {}
        for op in self.op_list:
            for tensor in dict.fromkeys(op.inputs):
                found.setdefault(tensor, []).append(op)
        return found

    @cached_property
    def graph_names(self) -> set[str]:
        return {op.graph for op in self.op_list}

    def find(self, name: str, is_file_safe: bool) -> Op | None:
        """None if a file's spelling fits several ops, unless a dot that survived in it settles the matter."""
        if not is_file_safe or name != file_safe(name):
            op = self.ops.get(name)
            if op or not is_file_safe:
                return op
        found = self.by_file_name.get(file_safe(name), ())
        return found[0] if len(found) == 1 else None

    def link(self, op: Op, slot: int) -> Link | None:
        """Also for an output that the graph leaves out, if it says no more about the op's others."""
        link = self.links.get(f"{op.op}:output:{slot}")
        first = self.links.get(f"{op.op}:output:0") if link is None else None
        if (
            link
            or (first and (first.relation != Relation.ONE_TO_ONE or first.output.origin))
            or len(set(op.origins)) > 1
        ):
            return link
        return Link(op, Output(), golden_name(op, slot, Output(), is_heir=True), Relation.ONE_TO_ONE)


def _edges_across_calls(ops: list[Op]) -> dict[str, list[str]]:
    """A subgraph's Data op is fed by its caller's input, and the caller's outputs by the subgraph's."""
    callers = {graph: op for op in ops for graph in op.subgraphs}
    edges: dict[str, list[str]] = {}
    for op in ops if callers else ():
        caller, slot = callers.get(op.graph), op.attributes.get("_parent_node_index")
        if caller and op.op_type == "NetOutput":
            edges.setdefault(caller.op, []).extend(op.inputs)
        elif caller and op.op_type == "Data" and isinstance(slot, int):
            edges[op.op] = caller.inputs[slot : slot + 1]
    return {name: tensors for name, tensors in edges.items() if tensors}
