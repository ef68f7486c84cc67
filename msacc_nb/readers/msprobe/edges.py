"""msprobe records no graph. The module hierarchy, and tensors whose statistics are identical, give the edges."""

from collections.abc import Hashable, Iterable, Mapping
from math import isclose, prod

from msacc_nb.readers.msprobe.names import Call, add_columns, parse_call
from msacc_nb.tables import Edges, Tensor

_FIGURES = ("min", "max", "mean", "l2_norm", "nan_count", "checksum")
_NORM_ROUNDING = 2.0**-7  # one step of bfloat16: another order of summing can tip a recorded norm that far


def mended_parents(parents: Mapping[str, str]) -> dict[str, str]:
    """msprobe never sees an in-place module's backward pass end, and takes it for the parent of all that follows.

    The forward calls have the true hierarchy.
    """
    mended = dict(parents)
    for call in map(parse_call, parents):
        if call.direction == "backward" and call.forward in parents:
            outer = parents[call.forward]
            mended[call.name] = outer and parse_call(outer).backward
    return mended


def link(tensors: list[Tensor], parents: Mapping[str, str]) -> None:
    """Set `upstream` on one process's tensors, which are in order of completion."""
    calls: dict[str, tuple[list[Tensor], list[Tensor]]] = {}
    for tensor in tensors:
        calls.setdefault(tensor.op, ([], []))[tensor.io == "output"].append(tensor)
    linker = _Linker(calls, parents or _parents_by_name(calls) | _callers(tensors))
    for name, (inputs, outputs) in calls.items():
        linker.visit(parse_call(name), inputs, outputs)


def _parents_by_name(names: Iterable[str]) -> dict[str, str]:
    """Where no file gives the hierarchy. A module ends just after those inside it, whose paths begin with its own."""
    parents = {}
    ended: list[tuple[str, Call]] = []
    for call in map(parse_call, names):
        if call.is_module and call.direction != "parameters_grad":
            path = call.module_path
            while ended and ended[-1][0].startswith(path) and ended[-1][0] != path:
                if ended[-1][1].direction != call.direction:
                    break
                parents[ended.pop()[1].name] = call.name
            ended.append((path, call))
    return parents


def _callers(tensors: list[Tensor]) -> dict[str, str]:
    """Among files that no index lists, an API call goes with the module whose files were written next."""
    written = {tensor.op: time for tensor in tensors if (time := (tensor.extra or {}).get("written")) is not None}
    callers, module = {}, ""
    for call in map(parse_call, sorted(written, key=written.__getitem__, reverse=True)):
        if call.is_module:
            module = call.name
        else:
            callers[call.name] = module
    return callers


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


def _twin(tensor: Tensor, marks: list[Hashable], earlier: Mapping[Hashable, Tensor]) -> Tensor | None:
    same, alike = [*map(earlier.get, marks), None, None][:2]
    return same or (alike if alike and _is_rearranged(tensor, alike) else None)


def _is_rearranged(tensor: Tensor, other: Tensor) -> bool:
    """Equal extremes do not prove it: a ReLU's backward pass zeroes other values, unrecorded if it works in place."""
    mine, theirs = tensor.extra or {}, other.extra or {}
    if mine["direction"] != "forward" and tensor.form and other.form and tensor.form.shape == other.form.shape:
        return False
    return isclose(mine["l2_norm"] or 0, theirs["l2_norm"] or 0, rel_tol=_NORM_ROUNDING)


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
        twin = _twin(tensor, marks, self._latest)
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

    def _link_outputs(self, call: Call, inputs: list[Tensor], outputs: list[Tensor], inside: list[Tensor]) -> None:
        feeding = [*inputs, *inside] or self._previous
        if call.direction != "forward":
            # A gradient is also computed from what the forward call saved.
            incoming = self._calls.get(call.backward, ([], []))[0]
            feeding = [*feeding, *incoming, *(tensor for side in self._calls.get(call.forward, ()) for tensor in side)]
        names = list(dict.fromkeys(map(_name, feeding)))
        nearby = {mark: tensor for tensor in (*self._previous, *inside) for mark in _marks(tensor)}
        for tensor in outputs:
            marks = _marks(tensor) if call.is_module else []
            # Far away, only a tensor with telling statistics is surely the same: any two can be all zero.
            twin = _twin(tensor, marks, nearby) or (_twin(tensor, marks, self._latest) if len(marks) > 1 else None)
            if twin or names:
                add_columns(tensor, {"upstream": [_name(twin)] if twin else names})
            if names and not twin and call.direction == "parameters_grad":
                add_columns(tensor, {"edges": Edges.BRIDGED})  # msprobe saw none of the ops that computed it
