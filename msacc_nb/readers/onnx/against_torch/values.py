"""An ONNX model's values as a graph."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from msacc_nb.core import Shape
from msacc_nb.readers.onnx.against_torch.modules import ModuleCall
from msacc_nb.readers.onnx.exporters import ModuleStep, named_path, noted_path
from msacc_nb.readers.own.recording import Recorded

_READS_NO_VALUES = ("Shape", "Size", "RandomNormalLike", "RandomUniformLike")


@dataclass(eq=False, repr=False)
class ExportedValue:
    name: str
    order: int
    op_type: str
    label: str
    shape: Shape | None
    is_float: bool
    path: tuple[ModuleStep, ...] | None
    """None if the node does not say where it came from."""
    merged: str
    result: int | None
    """Its place among the graph's outputs."""
    needs: list[ExportedValue]
    reads: list[ExportedValue]
    """Those of `needs` whose values count, and not only their shape or type."""
    is_fed: bool
    """It depends on the values of the model's inputs."""
    readers: list[ExportedValue] = field(default_factory=list)
    call: ModuleCall | None = None
    """The call whose own code made it."""
    users: set[ModuleCall] = field(default_factory=set)
    """The calls whose own nodes read it, or read what nodes of no known call made of it."""

    @property
    def is_copy(self) -> bool:
        """Of its one input, though a converter may have changed the precision."""
        is_cast = self.op_type == "Cast" and self.is_float and all(value.is_float for value in self.reads)
        return len(self.reads) == 1 and (is_cast or self.op_type == "Identity")

    @property
    def is_unplaced_work(self) -> bool:
        """It computes something for a module that it does not name. The optimiser leaves each Split so."""
        return self.path is None and self.is_fed and not (self.is_copy or self.op_type in ("Data", "Split"))

    @property
    def original(self) -> ExportedValue:
        value = self
        while value.is_copy:
            value = value.reads[0]
        return value


class ExportedGraph:
    """`values` are in the order of the run. `is_whole` unless one is read and not listed."""

    def __init__(self, recorded: Iterable[Recorded]) -> None:
        self.values: dict[str, ExportedValue] = {}
        self.is_whole, self.has_notes = True, False
        for name, entry, shape, is_float in recorded:
            op_type, label, upstream = entry["op_type"], entry.get("label", ""), entry.get("upstream", ())
            needs = [self.values[source] for source in upstream if source in self.values]
            reads = [] if op_type in _READS_NO_VALUES else needs[:1] if op_type == "CastLike" else needs
            self.is_whole &= len(needs) == len(upstream)
            self.has_notes |= "modules" in entry
            if "modules" in entry:
                path: tuple[ModuleStep, ...] | None = noted_path(entry["modules"])
            else:
                path = named_path(entry["op"], op_type, entry.get("value_name", ""))
            is_fed = op_type == "Data" or any(source.is_fed for source in reads)
            facts = (path, entry.get("merged", ""), entry.get("result"), needs, reads, is_fed)
            value = self.values[name] = ExportedValue(name, len(self.values), op_type, label, shape, is_float, *facts)
            for source in reads:
                source.readers.append(value)
        self.inputs = [value for value in self.values.values() if value.op_type == "Data"]
        results = (value for value in self.values.values() if value.result is not None)
        self.results = sorted(results, key=lambda value: value.result or 0)
