"""A PyTorch recording as a tree of module calls, and the tensors that flow between them."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field

from msacc_nb.core import Shape
from msacc_nb.readers.own.recording import Recorded
from msacc_nb.tables import split_tensor_name


@dataclass(eq=False, repr=False)
class ModuleCall:
    name: str
    op: str = ""
    kind: str = ""
    """The module's class."""
    parent: ModuleCall | None = None
    children: list[ModuleCall] = field(default_factory=list)
    inputs: list[ModuleTensor] = field(default_factory=list)
    outputs: list[ModuleTensor] = field(default_factory=list)

    def outwards(self) -> Iterator[ModuleCall]:
        """Itself, and the calls around it."""
        call: ModuleCall | None = self
        while call:
            yield call
            call = call.parent

    @property
    def operands(self) -> tuple[ModuleTensor, ...]:
        return tuple(tensor.original for tensor in self.inputs)

    def is_within(self, other: ModuleCall) -> bool:
        return other in self.outwards()


@dataclass(eq=False, repr=False)
class ModuleTensor:
    name: str
    call: ModuleCall
    is_input: bool
    label: str
    shape: Shape | None
    is_float: bool
    sources: list[ModuleTensor]
    is_copy: bool
    """It is its one source, handed on."""
    is_fed: bool = False
    """It may depend on the values of the model's inputs."""
    takers: set[ModuleCall] = field(default_factory=set)
    """The calls whose own code makes something of it that reaches the model's outputs."""
    users: set[ModuleCall] = field(default_factory=set)
    """The same, but for one that has no node in the export, those that take what it makes."""

    @property
    def maker(self) -> ModuleCall:
        """The call whose own code made it, if it is no copy."""
        return self.call.parent if self.is_input and self.call.parent else self.call

    @property
    def original(self) -> ModuleTensor:
        tensor = self
        while tensor.is_copy:
            tensor = tensor.sources[0]
        return tensor


class ModuleTree:
    """`tensors` are in the order of the run. `outside` is the caller of the model."""

    def __init__(self, recorded: Iterable[Recorded]) -> None:
        self.outside = ModuleCall("")
        self.calls: dict[str, ModuleCall] = {}
        self.tensors: dict[str, ModuleTensor] = {}
        parents = {}
        for name, entry, shape, is_float in recorded:
            call_name, is_input = split_tensor_name(name)[0], entry["io"] == "input"
            call = self.calls.setdefault(call_name, ModuleCall(call_name, entry["op"], entry["op_type"]))
            parents[call] = entry.get("parent", "")
            sources = [self.tensors[source] for source in entry.get("upstream", ()) if source in self.tensors]
            is_copy = entry.get("edges") == "graph" and len(sources) == 1
            sources = sources if is_input or "upstream" in entry else call.inputs.copy()
            tensor = ModuleTensor(name, call, is_input, entry.get("label", ""), shape, is_float, sources, is_copy)
            tensor.is_fed = (is_input and not parents[call]) or any(source.is_fed for source in sources)
            (call.inputs if is_input else call.outputs).append(tensor)
            self.tensors[name] = tensor
        for call, parent_name in parents.items():
            parent = self.calls.get(parent_name, self.outside)
            call.parent = self.outside if parent.is_within(call) else parent
            call.parent.children.append(call)

    def trace_takers(self, model: ModuleCall) -> None:
        for tensor in self.tensors.values():
            tensor.takers = {self.outside} if tensor.call is model and not tensor.is_input else set()
        for tensor in reversed(self.tensors.values()):
            for source in tensor.sources if tensor.takers else ():
                source.takers |= tensor.takers if tensor.is_copy else {tensor.maker}

    def trace_users(self, with_nodes: Container[ModuleCall | None]) -> None:
        for tensor in reversed(self.tensors.values()):
            tensor.users |= tensor.takers & {self.outside}
            is_passed_through = tensor.is_copy or tensor.maker not in with_nodes
            for source in tensor.sources if tensor.takers else ():
                source.users |= tensor.users if is_passed_through else {tensor.maker}
