"""msprobe records no graph. The module hierarchy, and tensors whose statistics are identical, give the edges."""

from collections.abc import Hashable, Mapping
from math import prod

from msacc_nb.readers.msprobe_calls.names import Call, parse_call
from msacc_nb.readers.msprobe_calls.rows import add_columns
from msacc_nb.tables.tensors import Tensor

_FIGURES = ("min", "max", "mean", "l2_norm", "nan_count", "checksum")


def link(tensors: list[Tensor], parents: Mapping[str, str]) -> None:
    """Set `upstream` on one process's tensors, which are in order of completion."""
    calls: dict[str, tuple[list[Tensor], list[Tensor]]] = {}
    for tensor in tensors:
        calls.setdefault(tensor.op, ([], []))[tensor.io == "output"].append(tensor)
    linker = _Linker(calls, parents)
    for name, (inputs, outputs) in calls.items():
        linker.visit(parse_call(name), inputs, outputs)


def _name(tensor: Tensor) -> str:
    return f"{tensor.op}:{tensor.io}:{tensor.slot}"


def _marks(tensor: Tensor) -> list[Hashable]:
    """What identifies its values: all that was recorded, then what a transpose leaves exactly as it was."""
    form, extra = tensor.form, tensor.extra or {}
    if form is None or extra.get("value") or (extra.get("max") is None and not extra.get("checksum")):
        return []
    figures = [None if figure != figure else figure for figure in map(extra.get, _FIGURES)]
    size = (form.dtype, prod(form.disk_shape))
    low, high, mean = figures[:3]
    is_telling = mean is not None and low != high
    return [(size, *figures), (size, low, high)] if is_telling else [(size, form.shape, *figures)]


class _Linker:
    def __init__(self, calls: Mapping[str, tuple[list[Tensor], list[Tensor]]], parents: Mapping[str, str]) -> None:
        self._calls, self._parents = calls, parents
        self._latest: dict[Hashable, Tensor] = {}
        self._inside: dict[str, list[Tensor]] = {}
        self._previous: list[Tensor] = []
        self._weights = {
            mark
            for inputs, _ in calls.values()
            for tensor in inputs
            if ".parameters." in (tensor.extra or {})["msprobe_name"]
            for mark in _marks(tensor)[:1]
        }

    def visit(self, call: Call, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        for tensor in inputs:
            self._link_input(tensor)
        inside = self._inside.pop(call.name, [])
        if call.is_module or call.direction != "forward":
            self._link_outputs(call, inputs, outputs, inside)
        for tensor in outputs:
            self._latest.update(dict.fromkeys(_marks(tensor), tensor))
        if parent := self._parents.get(call.name):
            self._inside.setdefault(parent, []).extend(outputs)
        self._previous = outputs or self._previous

    def _link_input(self, tensor: Tensor) -> None:
        marks = _marks(tensor)
        twin = self._twin(marks)
        if marks and marks[0] in self._weights:
            twin = twin if twin and twin.io == "input" else None
        if twin:
            add_columns(tensor, {"upstream": [_name(twin)]})
        elif (tensor.extra or {}).get("value") or (marks and marks[0] in self._weights):
            add_columns(tensor, {"upstream": []})
        if twin and (caveat := (twin.extra or {}).get("caveat")):
            add_columns(tensor, {"caveat": caveat})
        for mark in marks:
            self._latest.setdefault(mark, tensor)

    def _twin(self, marks: list[Hashable]) -> Tensor | None:
        return next(filter(None, map(self._latest.get, marks)), None)

    def _link_outputs(self, call: Call, inputs: list[Tensor], outputs: list[Tensor], inside: list[Tensor]) -> None:
        feeding = [*inputs, *inside] or self._previous
        if call.direction != "forward":
            # A gradient is also computed from what the forward call saved.
            forward = call.forward
            incoming = self._calls.get("backward".join(forward.rsplit("forward", 1)), ([], []))[0]
            feeding = [*feeding, *incoming, *(tensor for side in self._calls.get(forward, ()) for tensor in side)]
        names = list(dict.fromkeys(map(_name, feeding)))
        nearby = {mark: tensor for tensor in (*self._previous, *inside) for mark in _marks(tensor)}
        for tensor in outputs:
            marks = _marks(tensor) if call.is_module else []
            # Far away, only a tensor with telling statistics is surely the same: any two can be all zero.
            twin = next(filter(None, map(nearby.get, marks)), None) or (self._twin(marks) if len(marks) > 1 else None)
            if twin or names:
                add_columns(tensor, {"upstream": [_name(twin)] if twin else names})
            if names and not twin and call.direction == "parameters_grad":
                add_columns(tensor, {"edges": "bridged"})  # msprobe saw none of the ops that computed it
