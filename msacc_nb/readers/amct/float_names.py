"""Find the float model's tensor for one that a quantiser's own op made, which the float model lacks."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from msacc_nb.readers.amct.facts import ROLES_BY_TYPE, QuantFacts, role_of
from msacc_nb.readers.common.graph import Link, Model
from msacc_nb.readers.rules import Side
from msacc_nb.tables import split_tensor_name

REMEDY = "Pass AMCT's *_quant.json in quant=, the float model in golden_graph=, or the pair in mapping="

_MAX_DEPTH = 16


class Counterpart(NamedTuple):
    names: tuple[str, ...]
    """Best first. A golden of the quantised model has the tensor under its own name."""
    why_none: str = ""
    guess: str = ""
    """The one of `names` that is right only if nothing was folded into the layer."""


class FloatNames:
    """For one scope. `model` is the device's graph, and `original` the float model's."""

    def __init__(self, facts: QuantFacts, model: Model | None, original: Model | None) -> None:
        self.facts, self.model, self._original = facts, model, original
        self.folded = {origin for layer in facts.layers.values() if len(layer.origins) > 1 for origin in layer.origins}
        """Ops of the float model that are known to have no tensor of their own on the device."""
        self._known: dict[tuple[str, str], Counterpart | None] = {}

    @cached_property
    def is_quantised(self) -> bool:
        ops = self.model.op_list if self.model else ()
        names = (name for op in ops for name in op.origins or (op.op,) if "uant" in name)
        has_type = not ROLES_BY_TYPE.keys().isdisjoint([op.op_type for op in ops])
        return bool(self.facts.layers) or has_type or any(role_of(name)[0] for name in names)

    def counterpart(self, origin: str, tensor: str) -> Counterpart | None:
        """For the quantised model's tensor `origin`, which the device holds as `tensor`. None if that is its name."""
        if (origin, tensor) not in self._known:
            self._known[origin, tensor] = self._resolve(origin, self.link(tensor), 0)
        return self._known[origin, tensor]

    def golden_names(self, tensor: str, link: Link) -> list[str]:
        """The names under which a golden may hold an output of the device's graph."""
        found = self.counterpart(link.golden_tensor, tensor) if self.is_quantised and link.golden_tensor else None
        return list(filter(None, found.names if found else (link.golden_tensor,)))

    def link(self, tensor: str) -> Link | None:
        return self.model.links.get(self.model.source(tensor)[-1]) if self.model else None

    def role(self, op: str, link: Link | None) -> tuple[str, str]:
        """`role_of`, also for an op that only its type gives away."""
        role, stem = role_of(op)
        layer = self.facts.layers.get(op)
        op_type = layer.op_type if layer else link.op.op_type if link and _stands_alone(link) else ""
        return role or ROLES_BY_TYPE.get(op_type, ""), self._layer_in_scope.get(stem, stem) if "Ascend" in op else stem

    @cached_property
    def _layer_in_scope(self) -> dict[str, str]:
        """TensorFlow's quant ops are named after a scope, whose first op is the layer."""
        ops = self.model.op_list if self.model else ()
        names = (*self.facts.by_layer, *(name for op in ops for name in op.origins), *self.facts.layers)
        return {name.rpartition("/")[0]: name for name in reversed(names) if not role_of(name)[0]}

    def _resolve(self, origin: str, link: Link | None, depth: int) -> Counterpart | None:
        op, _, slot = split_tensor_name(origin)
        role, layer = self.role(op, link)
        listed = self.facts.layers.get(op)
        told = listed.golden_tensors[slot] if listed and slot < len(listed.golden_tensors) else ""
        if told and told != origin:
            return Counterpart((origin, told) if role else (told,))
        if not role:
            if listed and not told:
                return Counterpart(
                    (), f"AMCT's JSON names no tensor of the float model for {origin}. Give it in mapping="
                )
            return None
        if role == "dequant":
            return self._layer_output(origin, layer, link)
        names, guess = [origin], ""
        for source, source_link in self._same_values(op, link) if depth < _MAX_DEPTH else ():
            found = self._resolve(source, source_link, depth + 1) or Counterpart((source,))
            names += [name for name in found.names if name != source or len(found.names) == 1]
            guess = guess or found.guess
        if layer and self._original and (consumer := self._original.ops.get(layer)) and consumer.inputs:
            names.insert(1, consumer.inputs[0])
            self._note_folded_before(consumer.inputs[0])
        why = f"the golden has no {names[-1]}, which {op} quantises" if len(names) > 1 else ""
        why = why or f"{op} quantises the input of {layer or 'a layer'}, and nothing says which golden that is"
        names += [f"{layer}:input:0"] if layer else []
        return Counterpart(tuple(dict.fromkeys(names)), f"{why}. {REMEDY}", guess)

    def _note_folded_before(self, tensor: str) -> None:
        for _ in range(_MAX_DEPTH):
            op = self._original.ops.get(split_tensor_name(tensor)[0]) if self._original else None
            if not (op and op.inputs and self.model) or self.model.knows(op.op):
                return
            self.folded.add(op.op)
            tensor = op.inputs[0]

    def _same_values(self, op: str, link: Link | None) -> Iterator[tuple[str, Link | None]]:
        """The tensors of the quantised model that are known to hold what a quant op takes in.

        The name before it in an origin list is not one: folded BatchNorm and ReLU ops are left out of that list.
        """
        if link and self.model and _stands_alone(link) and link.op.inputs:
            if (source := self.model.links.get(link.op.inputs[0])) and source.golden_tensor:
                yield source.golden_tensor, self.link(link.op.inputs[0])
        elif link and self.model and op in link.op.origins[1:]:
            # An op with two outputs gives one tensor twice: before it is quantised, and after.
            before = link.op.origins[link.op.origins.index(op, 1) - 1]
            for slot, output in enumerate(link.op.outputs):
                if output.origin == before and (sibling := self.model.link(link.op, slot)):
                    yield sibling.golden_tensor, sibling
        if (listed := self.facts.layers.get(op)) and listed.inputs:
            yield listed.inputs[0], None

    def _layer_output(self, origin: str, layer: str, link: Link | None) -> Counterpart:
        if not layer and link and link.op.inputs and (source := self.link(link.op.inputs[0])):
            layer = split_tensor_name(source.golden_tensor)[0]
        tensor = f"{layer}:output:0"
        if self.model and self._original and layer in self._original.ops:
            for _ in range(_MAX_DEPTH):
                users = self._original.consumers.get(tensor, ())
                if len(users) != 1 or not users[0].outputs or self.model.knows(users[0].op):
                    break
                self.folded.add(split_tensor_name(tensor)[0])
                tensor = f"{users[0].op}:output:0"
            return Counterpart((origin, tensor))
        return Counterpart((origin, tensor), f"the golden has neither {origin} nor {tensor}. {REMEDY}", tensor)


def _stands_alone(link: Link) -> bool:
    return len(set(link.op.origins)) <= 1


def held_tensor(side: Side, row: int) -> str:
    """The device output whose values the row holds, or "" for an input whose producer is unknown."""
    if side.io[row] == "output":
        return side.name[row]
    producers = side.producers[row]
    return producers[0] if producers is not None and len(producers) == 1 else ""
