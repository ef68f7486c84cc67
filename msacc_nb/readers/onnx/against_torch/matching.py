"""Find the ONNX value that holds each tensor of a module: the one that crosses the same border between calls."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import groupby, takewhile
from math import prod
from operator import is_not
from typing import NamedTuple

from msacc_nb.core.form import Shape, has_equal_axes, is_regrouping
from msacc_nb.readers.onnx.against_torch import layers
from msacc_nb.readers.onnx.against_torch.modules import ModuleCall, ModuleTensor, ModuleTree
from msacc_nb.readers.onnx.against_torch.placing import Placing
from msacc_nb.readers.onnx.against_torch.values import ExportedGraph, ExportedValue
from msacc_nb.readers.onnx.exporters import EARLIER, LATER, TURNED
from msacc_nb.tables import grouped

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")

Choices = dict[ModuleTensor, list[ExportedValue]]
Test = Callable[[ModuleTensor, ExportedValue], bool]


class Held(NamedTuple):
    value: ExportedValue
    rule: str


class Matching:
    """`held` has the tensors that a value holds, `first` the first such tensor of each value, and `folded` the
    convolutions' outputs that gave way to a batch norm's."""

    def __init__(self, tree: ModuleTree, graph: ExportedGraph) -> None:
        self.tree, self.graph, self.placing = tree, graph, Placing(tree, graph)
        self.held: dict[ModuleTensor, Held] = {}
        self.first: dict[ExportedValue, ModuleTensor] = {}
        self.folded: dict[ModuleTensor, ModuleCall] = {}
        self._index()
        for (call, is_input), group in groupby(tree.tensors.values(), lambda tensor: (tensor.call, tensor.is_input)):
            tensors = list(group)
            self._hand_on(tensors)
            if call is self.placing.model:
                (self._match_model_inputs if is_input else self._match_model_outputs)(tensors)
            elif call.is_within(self.placing.model):
                (self._match_inputs if is_input else self._match_outputs)(call, tensors)
        self._hand_on(tree.tensors.values())

    def _hand_on(self, tensors: Iterable[ModuleTensor]) -> None:
        for tensor in tensors:
            if tensor.is_copy and tensor.sources[0] in self.held:
                self.held.setdefault(tensor, self.held[tensor.sources[0]])

    def _index(self) -> None:
        values, model = self.graph.values.values(), self.placing.model
        self.own = grouped((value.call, value) for value in values)
        self._entering: dict[ModuleCall, dict[ExportedValue, None]] = {}
        for value in values:
            around = set(value.call.outwards()) if value.call else set()
            for user in value.users:
                for call in takewhile(lambda call: call not in around, user.outwards()):  # noqa: B023
                    self._entering.setdefault(call, {})[value] = None
        for call in self.tree.calls.values():
            if layers.does_nothing(call) and call not in self.own and len(call.inputs) == len(call.outputs) == 1:
                call.outputs[0].is_copy = call.outputs[0].sources == call.inputs
        self.tree.trace_takers(model)
        self.tree.trace_users({value.call for value in values if value.is_fed})
        tensors = self.tree.tensors.values()
        self._made = grouped((tensor.maker, tensor) for tensor in tensors if not tensor.is_copy)

    def _hold(self, tensor: ModuleTensor, value: ExportedValue, rule: str) -> None:
        """Also what it is a copy of, if no value was found for that at its own border."""
        self.held[tensor] = Held(value, rule)
        while tensor.is_copy and tensor.sources[0] not in self.held:
            tensor = tensor.sources[0]
            self.held[tensor] = Held(value, rule)
        self.first.setdefault(value, tensor)

    # The model's own two ends.

    def _match_model_inputs(self, tensors: list[ModuleTensor]) -> None:
        values, used = self.graph.inputs, [tensor for tensor in tensors if tensor.takers]
        named, rule = _by_name(tensors, values), "paired as the model's input"
        if len(named) < len(values) and not self.placing.depth:
            named = _by_place(tensors, values) or _by_place(used, values) or named
        for tensor, value in named.items():
            if not self.placing.depth or self.placing.model in self._calls_entered(value):
                self._hold(tensor, value, rule)
        entering = self._entering.get(self.placing.model, ())
        free = [value for value in entering if value not in self.first and (value.call or value in values)]
        choices = {tensor: _of_form(tensor, free) for tensor in used if tensor not in self.held}
        for tensor, value in _settled(choices, [lambda tensor, value: True, _is_taken_alike]).items():
            self._hold(tensor, value, rule)

    def _calls_entered(self, value: ExportedValue) -> set[ModuleCall]:
        return {call for user in value.users for call in user.outwards()}

    def _match_model_outputs(self, tensors: list[ModuleTensor]) -> None:
        values, rule = self.graph.results, "paired as the model's output"
        placed = {}
        if not self.placing.depth:
            placed = named if len(named := _by_name(tensors, values)) == len(values) else _by_place(tensors, values)
        for tensor, value in placed.items():
            if tensor not in self.held or self.held[tensor].value is not value:
                self._hold(tensor, value, rule)
                if self.first[value].original is not tensor.original:  # else a lacking last step would not show
                    self.first[value] = tensor
        self._match_outputs(self.placing.model, tensors)
        # What a cache carries out is made deeper down, and a converter may have added to the end.
        free = [value for value in values if value not in self.first and value.call is not self.tree.outside]
        open_ended = (one for one in tensors if one not in self.held or self.held[one].value.result is None)
        choices = {tensor: _of_form(tensor, free) for tensor in open_ended}
        for tensor, value in _settled(choices, [self._has_same_sources]).items():
            self._hold(tensor, value, rule)

    # The borders of a module's call.

    def _match_inputs(self, call: ModuleCall, tensors: list[ModuleTensor]) -> None:
        entering = self._entering.get(call, {})
        rule = f"paired as what the nodes of {call.name} take in"
        if operand := self._operand(call, tensors):
            if tensors[0] not in self.held or self.held[tensors[0]].value.original is not operand.original:
                self._hold(tensors[0], operand, rule)
            return
        known = {self.held[tensor].value for tensor in tensors if tensor in self.held}
        free = [value for value in entering if value.call is call.parent and value not in known]
        due = [one for one in tensors if one.takers and not (one in self.held and self.held[one].value in entering)]
        choices = {tensor: self._fitting(tensor, free, lambda user: user.is_within(call)) for tensor in due}
        for tensor, value in self._chosen(call, choices).items():
            # If the op that made the tensor was merged away, the call takes in what it was made from.
            if (tensor in self.held or tensor.original.maker is call.parent) and value not in self.sources(tensor):
                self._hold(tensor, value, rule)

    def _operand(self, call: ModuleCall, tensors: list[ModuleTensor]) -> ExportedValue | None:
        node = next((value for value in self.own.get(call, ()) if value.is_fed), None)
        if not (node and len(tensors) == 1 and layers.begins_layer(node, call)) or node.merged == EARLIER:
            return None
        fed = [value for value in node.reads if value.is_fed]
        return fed[0] if len(fed) == 1 and fed[0].shape == tensors[0].shape else None

    def _match_outputs(self, call: ModuleCall, tensors: list[ModuleTensor]) -> None:
        def is_outside(user: ModuleCall) -> bool:
            return not user.is_within(call)

        due = [
            tensor for tensor in tensors if tensor.takers and tensor.original.maker is call and tensor not in self.held
        ]
        known = {self.held[tensor].value for tensor in tensors if tensor in self.held}
        leaving = [one for one in self.own.get(call, ()) if any(map(is_outside, one.users)) and one not in known]
        choices = {tensor: self._fitting(tensor, leaving, is_outside) for tensor in due}
        found = self._chosen(call, choices) | _rotary_tables(call, choices)
        for tensor in (tensor for tensor in due if not choices[tensor]):
            if value := self._unplaced_result(tensor) or self._misshapen_result(tensor, leaving):
                found[tensor] = value
        for tensor, value in found.items():
            if not self._is_folded(tensor, value):
                how = "what leaves the nodes of" if value.call else "the node of no module that does the work of"
                self._hold(tensor, value, f"paired as {how} {call.name}")

    def _fitting(
        self, tensor: ModuleTensor, values: list[ExportedValue], is_across: Callable[[ModuleCall], bool]
    ) -> list[ExportedValue]:
        """Those of the values at a border that may be this tensor."""
        possible = [value for value in values if self._may_hold(value, tensor, is_across)]
        fitting = _of_form(tensor, possible) or [value for value in possible if _was_reshaped(value, tensor)]
        if any(_has_rival(value, tensor, is_across) for value in fitting):
            return []
        # A copy that is made inside the border stands for its original.
        return list({value.original: value for value in fitting}.values())

    def _may_hold(self, value: ExportedValue, tensor: ModuleTensor, is_across: Callable[[ModuleCall], bool]) -> bool:
        if value.is_fed and not tensor.is_fed:
            return False
        if not (value.is_fed or value.is_float) and len(value.shape or ()) < 2:  # it may as well be a shape
            return False
        if value.call and layers.ends_layer(value, value.call):
            return True
        # A model that was cut short ends anywhere.
        if {user for user in value.users if is_across(user)} == {self.tree.outside} - tensor.takers:
            return False
        readers = [reader for reader in value.readers if not reader.call or is_across(reader.call)]
        if self._may_be_turned(value, tensor, readers):
            return False
        return not (readers and all(reader.call in tensor.takers and takes_over(reader) for reader in readers))

    def _may_be_turned(self, value: ExportedValue, tensor: ModuleTensor, readers: list[ExportedValue]) -> bool:
        """Two transpositions cancel across a border. If two axes are equally long, the value before them still fits."""
        if not has_equal_axes(tensor.shape or ()):
            return False
        if self.graph.has_notes:
            return any(reader.merged == TURNED for reader in readers)
        # The older exporter leaves no trace of them, but a swap of those axes that was never undone is a sign.
        since = _behind(value, self.first.__contains__) - self.first.keys() | {value}
        swaps = sum(one.op_type == "Transpose" and one.shape == one.reads[0].shape for one in since if one.reads)
        caller = tensor.call.parent
        return bool(swaps % 2 and value.op_type != "Transpose") or (
            not tensor.is_input and caller in tensor.takers and caller not in value.users
        )

    def _chosen(self, call: ModuleCall, choices: Choices) -> dict[ModuleTensor, ExportedValue]:
        """The only fit needs no more proof, so that a node that was given a wrong input is still compared."""
        is_plain = self.placing.repeated.isdisjoint(call.outwards())
        is_made_alike = cache(lambda tensor, value: self._origins(value, tensor) <= self._expected(tensor))
        tests: list[Test] = [
            lambda tensor, value: is_plain or is_made_alike(tensor, value),
            is_made_alike,
            lambda tensor, value: is_made_alike(tensor, value) and _is_taken_alike(tensor, value),
            lambda tensor, value: self._has_same_sources(tensor, value) and _is_taken_alike(tensor, value),
        ]
        return _settled(choices, tests)

    def _unplaced_result(self, tensor: ModuleTensor) -> ExportedValue | None:
        """A node that lost its module, if it alone lies between what a layer takes in and what takes its result."""
        call = tensor.call
        is_bare = not (call.children or call in self.own) and call.outputs == [tensor] and tensor.is_fed
        if not (is_bare and all(source in self.held for source in tensor.sources)):
            return None
        expected = self._expected(tensor)
        near = {reader for source in self.sources(tensor) for reader in source.readers if not reader.call}
        found = [
            value
            for value in _of_form(tensor, near)
            if {source.original for source in value.reads if source.is_fed} == expected and not value.is_copy
        ]
        is_sole = len(found) == 1 and found[0] not in self.first and not _has_rival(found[0], tensor, bool)
        return found[0] if is_sole and _is_taken_alike(tensor, found[0]) else None

    def _misshapen_result(self, tensor: ModuleTensor, leaving: list[ExportedValue]) -> ExportedValue | None:
        """A layer's one result is its output whatever its size: a wrong stride must show."""
        call = tensor.call
        leaving = [value for value in leaving if value.is_fed]
        if call.children or len(call.outputs) > 1 or len(leaving) != 1 or call in self.placing.repeated:
            return None
        value = leaving[0]
        is_across = partial(is_not, call)
        if value.shape is None or tensor.shape is None or _has_rival(value, tensor, is_across):
            return None
        if not self._may_hold(value, tensor, is_across):
            return None
        is_resized = prod(value.shape) != prod(tensor.shape) and not _broadcasts(value.shape, tensor.shape)
        return value if is_resized or layers.ends_layer(value, call) else None

    def _is_folded(self, tensor: ModuleTensor, value: ExportedValue) -> bool:
        """If so, the value goes to the batch norm's output."""
        if not layers.is_product(value) or any(reader.op_type == "BatchNormalization" for reader in value.readers):
            return False
        norm, *others = tensor.takers
        has_vanished = not others and not any(node.is_fed for node in self.own.get(norm, ()))
        if not (value.merged == LATER or (has_vanished and layers.is_batch_norm(norm))):
            return False
        self.folded[tensor] = norm
        results = [one for one in self._made.get(norm, ()) if one.is_fed and one.shape == tensor.shape]
        if has_vanished and len(results) == 1:
            rule = f"paired as the output of {norm.name}, which was folded into the node of {tensor.call.name}"
            self._hold(results[0], value, rule)
        return True

    # What each side says that a tensor was made from.

    def sources(self, tensor: ModuleTensor) -> set[ExportedValue]:
        """The values of the nearest paired tensors behind it."""
        found, seen, pending = set(), set(), tensor.sources.copy()
        while pending:
            if (source := pending.pop()) in self.held:
                found.add(self.held[source].value)
            elif source not in seen:
                seen.add(source)
                pending += source.sources
        return found

    def _expected(self, tensor: ModuleTensor) -> set[ExportedValue]:
        return {value.original for value in self.sources(tensor) if value.is_fed}

    def _origins(self, value: ExportedValue, tensor: ModuleTensor) -> set[ExportedValue]:
        """The nearest paired values behind it. The recording, too, looks through what the same call's code made."""
        expected = self._expected(tensor)

        def is_origin(source: ExportedValue) -> bool:
            is_paired_elsewhere = source in self.first and self.first[source].maker is not tensor.maker
            return is_paired_elsewhere or source.original in expected

        return {source.original for source in _behind(value, is_origin) if is_origin(source)}

    def _has_same_sources(self, tensor: ModuleTensor, value: ExportedValue) -> bool:
        return self._origins(value, tensor) == self._expected(tensor)


def takes_over(node: ExportedValue) -> bool:
    """Whether it also does the work of the op before it, whose result is then gone."""
    return node.merged == EARLIER or bool(node.call and layers.is_batch_norm(node.call) and layers.is_product(node))


def _settled(choices: Choices, tests: list[Test]) -> dict[ModuleTensor, ExportedValue]:
    """The tensors and values that fit each other and nothing else, under each test in turn."""
    found: dict[ModuleTensor, ExportedValue] = {}
    pending = tests.copy()
    while pending and len(found) < len(choices):
        test, taken = pending.pop(0), set(found.values())
        fits = {
            tensor: [value for value in values if value not in taken and test(tensor, value)]
            for tensor, values in choices.items()
            if tensor not in found
        }
        claims = Counter(value for values in fits.values() for value in values)
        if sole := {tensor: one[0] for tensor, one in fits.items() if len(one) == 1 and claims[one[0]] == 1}:
            found |= sole
            pending = tests.copy()
    return found


def _is_taken_alike(tensor: ModuleTensor, value: ExportedValue) -> bool:
    return not value.users.isdisjoint(tensor.takers | tensor.users)


def _of_form(tensor: ModuleTensor, values: Iterable[ExportedValue]) -> list[ExportedValue]:
    return [value for value in values if (value.shape, value.is_float) == (tensor.shape, tensor.is_float)]


def _was_reshaped(value: ExportedValue, tensor: ModuleTensor) -> bool:
    """Two reshapes in a row become one, so the tensor between them lives on in the shape that it had before."""
    if value.shape is None or tensor.shape is None or value.is_float != tensor.is_float:
        return False
    readers = [reader for reader in value.readers if reader.call in tensor.takers]
    return is_regrouping(value.shape, tensor.shape) and any(reader.op_type in _RESHAPES for reader in readers)


def _behind(value: ExportedValue, is_end: Callable[[ExportedValue], bool]) -> set[ExportedValue]:
    """What it is made from that depends on the model's inputs, as far back as the ends."""
    found: set[ExportedValue] = set()
    pending = value.reads.copy()
    while pending:
        if (source := pending.pop()).is_fed and source not in found:
            found.add(source)
            pending += [] if is_end(source) else source.reads
    return found


def _has_rival(value: ExportedValue, tensor: ModuleTensor, is_across: Callable[[ModuleCall], bool]) -> bool:
    """Nodes of no known module may lie on either side of a border, so the tensor may be what they make of the value."""
    if value.call and layers.ends_layer(value, value.call):
        return False
    if any(reader.call and is_across(reader.call) for reader in value.readers):
        return False
    after: set[ExportedValue] = set()
    pending = [value]
    while pending:
        readers = {reader for reader in pending.pop().readers if not reader.call} - after
        after |= readers
        pending += readers
    size = prod(tensor.shape or ())
    return any(not other.is_copy and other.shape is not None and prod(other.shape) == size for other in after)


def _broadcasts(shape: Shape, to: Shape) -> bool:
    return len(shape) <= len(to) and all(
        mine in (1, theirs) for mine, theirs in zip(shape[::-1], to[::-1], strict=False)
    )


def _by_name(tensors: list[ModuleTensor], values: list[ExportedValue]) -> dict[ModuleTensor, ExportedValue]:
    named = {value.label: value for value in values}
    keys = {tensor: tensor.label.removeprefix("kwargs.") for tensor in tensors}
    return {tensor: named[key] for tensor, key in keys.items() if key in named and not key.isdecimal()}


def _by_place(tensors: list[ModuleTensor], values: list[ExportedValue]) -> dict[ModuleTensor, ExportedValue]:
    """Empty unless they line up. A lone pair always does."""
    placed = dict(zip(tensors, values, strict=True)) if len(tensors) == len(values) else {}
    return placed if len(placed) == 1 or all(_of_form(tensor, [value]) for tensor, value in placed.items()) else {}


def _rotary_tables(call: ModuleCall, choices: Choices) -> dict[ModuleTensor, ExportedValue]:
    """No edge tells a cosine from its sine. In transformers' `position_embeddings` the cosine is first in every way."""
    if not (call.kind.endswith("RotaryEmbedding") and call.parent and list(choices) == call.outputs):
        return {}
    values = choices[call.outputs[0]] if len(choices) == 2 else []
    handed_on = (tensor for child in call.parent.children for tensor in child.inputs)
    if len(values) != 2 or values != choices[call.outputs[1]]:
        return {}
    is_known = any(one.label == "position_embeddings.0" and one.original is call.outputs[0] for one in handed_on)
    values = sorted(values, key=lambda value: value.original.order)
    return dict(zip(call.outputs, values, strict=True)) if is_known else {}
