"""A graph, whichever file it came from: its ops, the golden that each output stands for, and an index by name."""

from collections import Counter
from collections.abc import Hashable
from functools import cached_property
from typing import Any, NamedTuple

from msacc_nb.core import Shape
from msacc_nb.errors import DumpError
from msacc_nb.tables import Relation, file_safe, grouped

_CONVERSIONS = ("Cast", "TransData")
CONSTANTS = ("Const", "Constant", "FileConstant")

_L1_GROUP = "_L1_fusion_sub_graph_no"
_MAX_CONVERSIONS = 16


class Output(NamedTuple):
    """What a graph says about one output of an op. Empty or None means that it does not say."""

    origin: str = ""
    origin_slot: int | None = None
    dtype: str = ""
    layout: str = ""
    stored_shape: Shape | None = None
    shape: Shape | None = None
    axes: str = ""
    present_axes: str = ""
    groups: int = 1


class Op(NamedTuple):
    op: str
    op_type: str
    inputs: list[str]
    """The tensors that feed it, as `producer:output:N`, in the order of its dumped inputs."""
    origins: list[str]
    """The ops of the original model that it was made from."""
    attributes: dict[str, Any]
    outputs: list[Output]
    id: int = 0
    graph: str = ""
    made_up: bool = False
    """The compiler added it. With no origins and this False, the op kept its own name."""
    relation: str = ""
    """How it was fused, if that was worked out on a larger graph than the one that it is in now."""
    subgraphs: tuple[str, ...] = ()
    """The graphs that it calls."""


class NotAGraphError(DumpError):
    """The file is of another kind, as opposed to a graph that is damaged."""


class Link(NamedTuple):
    """One device output. `golden_tensor` is "" if the original model has no such tensor."""

    op: Op
    output: Output
    golden_tensor: str
    relation: str


def group_numbers(ops: list[Op]) -> list[int]:
    """msaccucmp's `Index`: ops share a number if they are in one L1 group, or else have the same origins."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(_group(op, position), len(numbers)) for position, op in enumerate(ops)]


def _group(op: Op, position: int) -> Hashable:
    if level_one := op.attributes.get(_L1_GROUP):
        return str(level_one)
    return position if op.made_up else tuple(op.origins) or (op.op,)


def relations(ops: list[Op], groups: list[int]) -> list[str]:
    sizes = Counter(groups)
    return [_relation(op, sizes[group]) for op, group in zip(ops, groups, strict=True)]


def _relation(op: Op, group_size: int) -> str:
    if op.made_up:
        return Relation.INSERTED
    if op.relation == Relation.L1_FUSION or (group_size > 1 and op.attributes.get(_L1_GROUP)):
        return Relation.L1_FUSION
    is_fused = len(op.origins) > 1 and len(set(op.origins)) > 1
    if group_size > 1 or op.relation.endswith("many"):
        return Relation.MANY_TO_MANY if is_fused else Relation.ONE_TO_MANY
    return Relation.MANY_TO_ONE if is_fused else Relation.ONE_TO_ONE


def link_outputs(ops: list[Op]) -> dict[str, Link]:
    """By tensor name, in file order. Of two ops with one name, the first counts."""
    groups = group_numbers(ops)
    # A constant can claim the origin of the op that does the work, which is then still its only heir.
    sizes = Counter(groups)
    workers = Counter(group for op, group in zip(ops, groups, strict=True) if op.op_type not in CONSTANTS)
    links: dict[str, Link] = {}
    for op, group, relation in zip(ops, groups, relations(ops, groups), strict=True):
        is_heir = relation == Relation.ONE_TO_ONE or (
            relation == Relation.ONE_TO_MANY and sizes[group] > workers[group] == 1 and op.op_type not in CONSTANTS
        )
        for slot, output in enumerate(op.outputs):
            link = Link(op, output, golden_name(op, slot, output, is_heir=is_heir), relation)
            links.setdefault(f"{op.op}:output:{slot}", link)
    _follow_conversions(links)
    return links


def golden_name(op: Op, slot: int, output: Output, *, is_heir: bool) -> str:
    """`is_heir`: the op alone stands for its one origin."""
    name = output.origin
    if not name and not _is_inserted(op):
        name = op.op if not op.origins else op.origins[0] if is_heir else ""
    return f"{name}:output:{slot if output.origin_slot is None else output.origin_slot}" if name else ""


def _is_inserted(op: Op) -> bool:
    """Some releases mark the conversions that they add by name alone."""
    return op.made_up or (op.op_type in _CONVERSIONS and not op.origins and op.op.startswith("trans_"))


def _follow_conversions(links: dict[str, Link]) -> None:
    """A Cast or TransData that the compiler added stands for what it converts. The model's own keeps its golden."""
    pending = {tensor for tensor, link in links.items() if not link.golden_tensor and is_conversion(link.op)}
    while pending:
        chain = [pending.pop()]
        while (producer := links[chain[-1]].op.inputs[0]) in pending:
            pending.remove(producer)
            chain.append(producer)
        if source := links.get(producer):
            for tensor in chain:
                link = links[tensor]
                output = link.output._replace(
                    shape=link.output.shape or source.output.shape, axes=link.output.axes or source.output.axes
                )
                links[tensor] = link._replace(output=output, golden_tensor=source.golden_tensor)


def is_conversion(op: Op) -> bool:
    """Whether its output holds its input's values, in another layout or precision."""
    return op.op_type in _CONVERSIONS and bool(op.inputs) and (op.op_type == "TransData" or _is_inserted(op))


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
        users = (op for op in self.op_list if op.inputs and not is_conversion(op))
        return grouped((self.source(op.inputs[0])[-1], op) for op in users)

    def knows(self, name: str) -> bool:
        return file_safe(name) in self.known_names

    @cached_property
    def known_names(self) -> set[str]:
        """Its ops and their origins, as spelt in file names."""
        return {file_safe(name) for op in self.op_list for name in (op.op, *op.origins)}

    @cached_property
    def by_file_name(self) -> dict[str, list[Op]]:
        return grouped((file_safe(op.op), op) for op in self.ops.values())

    @cached_property
    def consumers(self) -> dict[str, list[Op]]:
        return grouped((tensor, op) for op in self.op_list for tensor in dict.fromkeys(op.inputs))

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
