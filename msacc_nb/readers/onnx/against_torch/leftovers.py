"""Why a tensor or a value has no counterpart, and whether it needs one.

It needs none only if all that is made from it passes through a pair, where a fault in it would show.
"""

import re
from typing import NamedTuple

from msacc_nb.readers.onnx.against_torch import layers
from msacc_nb.readers.onnx.against_torch.matching import Matching, takes_over
from msacc_nb.readers.onnx.against_torch.modules import ModuleCall, ModuleTensor
from msacc_nb.readers.onnx.against_torch.values import ExportedValue

_CACHE_KEY = re.compile(r"past_key_values|cache")


class Leftover(NamedTuple):
    reason: str
    is_excused: bool = True
    cover: ModuleTensor | None = None
    """For a value: the nearest paired tensor that it goes into."""


def leftover_values(matching: Matching) -> dict[ExportedValue, Leftover]:
    found: dict[ExportedValue, Leftover] = {}
    covers: dict[ExportedValue, ModuleTensor] = {}
    exposed: set[ExportedValue] = set()
    for value in reversed(matching.graph.values.values()):
        if value in matching.first:
            covers[value] = matching.first[value]
            exposed.discard(value)
        elif value.is_copy and value.original in matching.first:
            covers.setdefault(value, matching.first[value.original])
        elif value.result is not None and not value.readers:
            exposed.add(value)
        for source in value.needs:
            if value in exposed:
                exposed.add(source)
            elif value in covers:
                covers[source] = covers[value]
        if value not in matching.first:
            found[value] = _of_value(matching, value, covers.get(value), is_exposed=value in exposed)
    return found


def _of_value(matching: Matching, value: ExportedValue, cover: ModuleTensor | None, *, is_exposed: bool) -> Leftover:
    call = value.call
    if call in matching.placing.foreign and call and value.is_fed:
        return Leftover(f"the node comes from a module {call.name} that the PyTorch recording has no call of", False)
    if is_exposed:
        return Leftover("it leads to an output of the ONNX model that the PyTorch recording does not have", False)
    if cover is None:
        return Leftover("nothing that the ONNX model returns is made from it")
    what = "a step inside a module" if value.is_fed else "a constant or a shape"
    return Leftover(f"it is {what}, with no known tensor in PyTorch, and is checked in what is made of it", cover=cover)


class LeftoverTensors:
    def __init__(self, matching: Matching) -> None:
        self._matching, model = matching, matching.placing.model
        self._firsts = {_work(call): call for call in reversed(matching.tree.calls.values())}
        self._has_unplaced_work = any(value.is_unplaced_work for value in matching.graph.values.values())
        self._present = {*matching.own, *matching.folded.values()}
        has_result = any(tensor in matching.held for tensor in model.outputs)
        # A wrapper chooses among the model's outputs, and no exporter returns an attention cache unasked.
        self._due = {
            tensor
            for tensor in model.outputs
            if not (has_result and (matching.placing.depth or _CACHE_KEY.search(tensor.label)))
        }
        self._needed = self._due | {tensor for tensor in matching.held if tensor.takers}
        self._exposed = self._due - matching.held.keys()
        for tensor in reversed(matching.tree.tensors.values()):
            if tensor in self._needed:
                self._needed.update(tensor.sources)
            if tensor in self._exposed:
                self._exposed.update(source for source in tensor.sources if source not in matching.held)

    def of(self, tensor: ModuleTensor) -> Leftover:
        matching, original = self._matching, tensor.original
        call = original.maker
        if not tensor.call.is_within(matching.placing.model):
            return Leftover(f"only {matching.placing.model.name} was exported, and this lies outside it", False)
        if original not in self._needed:
            return Leftover("nothing that the ONNX model returns is made from its values")
        if original in self._exposed or not matching.graph.is_whole:
            why = "the ONNX recording has no value for it. The model may have been cut short, or be another one"
            return Leftover(why, False)
        if not original.is_fed:
            return Leftover("it depends on no input's values, and is checked in what is made of it")
        if norm := self._folded_into(original):
            return Leftover(f"the export does {call.name} and {norm.name} in one node, which holds the later result")
        why = "no one value of the ONNX model is known to hold it, and it is checked in what is made of it"
        return self.lacking_layer(original) or Leftover(why)

    def lacking_layer(self, tensor: ModuleTensor) -> Leftover | None:
        """For the output of a layer with weights that no node can stand for."""
        call = tensor.maker
        if tensor.is_copy or not (tensor.is_fed and layers.has_weights(call)) or call in self._present:
            return None
        is_unsure = not self._matching.placing.unsure.isdisjoint(call.outwards())
        if self._has_unplaced_work or is_unsure or self._firsts.get(_work(call)) is not call:
            return None
        return Leftover(f"the ONNX model has no node for {call.name} ({call.kind}). Export it again", False)

    def _folded_into(self, tensor: ModuleTensor) -> ModuleCall | None:
        matching = self._matching
        if tensor in matching.folded or tensor.maker in matching.own:
            return matching.folded.get(tensor)
        merged = (call for call in tensor.takers if any(map(takes_over, matching.own.get(call, ()))))
        return min(merged, key=lambda call: call.name, default=None)


def _work(call: ModuleCall) -> tuple[object, ...]:
    """An optimiser does the same work once. Two norms often have equal weights, or none."""
    return call.kind if "Norm" in call.kind else call.op, call.operands
