"""The files of one graph and iteration as tensors: named, ordered and linked."""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import lru_cache, partial
from math import prod
from operator import attrgetter
from typing import Any

from msacc_nb.core import Shape
from msacc_nb.errors import joined
from msacc_nb.readers.common.folder import Selection
from msacc_nb.readers.mindspore.files import opened, with_logical_shape
from msacc_nb.readers.mindspore.graph import OpIdentity, RankGraph
from msacc_nb.readers.mindspore.ir import ARGUMENT_NAMES, Kernel
from msacc_nb.readers.mindspore.names import DumpedFile
from msacc_nb.tables import Edges, Tensor, producer_of
from msacc_nb.tables.op_catalog import classes_of

_ALIAS_RULE = "by the order of the -opN numbers in its scope, since MindSpore shifts them between builds"
_SAMPLED = (
    "sample_mode kept only {} values of this tensor, which compare only with a dump sampled alike. "
    "Set it to 0 in both runs to compare them all"
)
_AT_CAPACITY = ("Unique", "UniqueConsecutive", "NonZero", "MaskedSelect")
_MAX_FAN_IN = 64


class Iterations:
    """Of one graph. They mostly dump the same few ops, so what takes a pass over the whole graph is remembered."""

    def __init__(self, graph: RankGraph) -> None:
        self.graph = graph
        self.identify = lru_cache(4)(lambda dtypes: graph.identify(dict(dtypes)))
        self.edges = lru_cache(4)(partial(DumpedEdges, graph))


def read_iteration(entries: list[DumpedFile], iterations: Iterations, selection: Selection) -> Iterator[Tensor]:
    graph = iterations.graph
    entries.sort(key=attrgetter("time"))
    dtypes = dict.fromkeys((entry.op for entry in entries), "")
    dtypes |= {entry.op: entry.dtype for entry in entries if entry.io == "output" and entry.slot == 0}
    identities = iterations.identify(frozenset(dtypes.items()))
    wanted = {name for name, it in identities.items() if selection.has_op(it.op, is_file_safe=not it.is_known)}
    tensors = [
        (tensor, when)
        for entry, when in zip(entries, _moments(entries, identities, graph), strict=True)
        if entry.op in wanted
        for tensor in opened(entry)
    ]
    edges = iterations.edges(frozenset(f"{identities[entry.op].op}:{entry.io}:{entry.slot}" for entry, _ in tensors))
    training = {entry.op for entry, _ in tensors if (entry.slot, entry.extra.get("value")) == (5, "true")}
    for entry, when in tensors:
        op, is_known, note, alias = identities[entry.op]
        form, extra, kernel = entry.form, entry.extra, graph.kernels.get(op)
        extra["graph"] = graph.number
        if alias:
            extra["alias"], extra["alias_rule"] = f"{alias}:{entry.io}:{entry.slot}", _ALIAS_RULE
        shape, stored = _shapes(entry, kernel)
        if form and form.disk_shape == (graph.sample_size,) and (shape is None or prod(shape) > prod(form.disk_shape)):
            form = form._replace(shape=form.disk_shape, layout="ND", stored_shape=None)
            note = joined(note, _SAMPLED.format(graph.sample_size))
        elif form:
            form = with_logical_shape(form, shape, stored)
        if kernel:
            extra |= graph.columns(kernel)
            extra |= edges.columns(kernel, entry.io, entry.slot)
        if "value" in extra:
            extra["label"] = ARGUMENT_NAMES.get(entry.op_type, {}).get(entry.slot)
            if extra.get("upstream") or not (extra["label"] or kernel):  # perhaps a loss, and no argument
                del extra["value"]
        if entry.io == "output" and (caveat := _caveat(entry, kernel, entry.op in training)):
            extra["caveat"] = caveat
        yield Tensor(
            *(op, entry.io, entry.slot, form, entry.path, entry.offset, when, entry.op_type),
            file_safe=not is_known,
            error=entry.error,
            note=note,
            extra=extra,
        )


def _moments(entries: list[DumpedFile], identities: dict[str, OpIdentity], graph: RankGraph) -> list[tuple[int, int]]:
    """`when` for each entry. Branches run in any order, so the order file is used if each op ran once."""
    counts: Counter[tuple[str, str, int]] = Counter()
    started: dict[tuple[str, int], int] = {}
    calls = []
    for entry in entries:
        calls.append((entry.op, counts[entry.op, entry.io, entry.slot]))
        counts[entry.op, entry.io, entry.slot] += 1
        started.setdefault(calls[-1], entry.time)
    ops = {entry.op for entry in entries if entry.op_type != "Parameter"}
    is_listed = not any(run for _, run in calls) and all(identities[op].op in graph.positions for op in ops)
    pass_started: dict[int, int] = {}
    moments = []
    for entry, call in zip(entries, calls, strict=True):
        op, start = identities[entry.op].op, pass_started.setdefault(call[1], entry.time)
        if entry.op not in ops:
            # Parameters are written last. One that the graph updates belongs there, and any other before its ops.
            moments.append((entry.time, 0) if f"{op}:output:0" in graph.writers else (start, -1))
        else:
            moments.append((start, graph.positions[op]) if is_listed else (started[call], 0))
    return moments


def _shapes(entry: DumpedFile, kernel: Kernel | None) -> tuple[Shape | None, Shape | None]:
    """The logical and the stored one, as far as the graph says."""
    described = () if kernel is None else kernel.op.outputs if entry.io == "output" else kernel.operands
    return (
        (described[entry.slot].shape, described[entry.slot].stored_shape)
        if entry.slot < len(described)
        else (None, None)
    )


def _caveat(entry: DumpedFile, kernel: Kernel | None, is_training: bool) -> str:
    if entry.op_type in _AT_CAPACITY and entry.slot == 0:
        return "MindSpore dumps this output at full capacity, so it may end in leftover memory"
    is_training = is_training or bool(kernel and kernel.op.attributes.get("is_training"))
    if entry.op_type == "BatchNorm" and entry.slot > 0 and not is_training:
        return "at inference, BatchNorm leaves this output unset"
    return ""


class DumpedEdges:
    def __init__(self, graph: RankGraph, dumped: Collection[str]) -> None:
        self._graph, self._dumped = graph, dumped
        self._behind: dict[str, list[str] | None] = {}
        """For each op, the nearest dumped tensors that feed it. None if one comes from another graph."""
        for name, (op, *_) in graph.kernels.items():
            is_handed_in = op.op_type == "Parameter" and not op.attributes["is_weight"]
            self._behind[name] = None if is_handed_in else self._nearest(op.inputs)

    def columns(self, kernel: Kernel, io: str, slot: int) -> dict[str, Any]:
        """`upstream`, unless the op's dumped inputs say it all or nothing is known."""
        op = kernel.op
        if writer := self._graph.writers.get(f"{op.op}:output:0"):
            # An optimiser's output is the new weight, which says little about its new moments.
            return {"upstream": self._nearest([f"{writer}:output:0", *self._graph.kernels[writer].op.inputs]) or []}
        own = {number: f"{op.op}:input:{number}" for number in range(len(kernel.operands))}
        own = {number: name for number, name in own.items() if name in self._dumped}
        if io == "input":
            feeding = op.inputs[slot : slot + 1]
            if feeding and feeding[0] in kernel.updates and "in_place" in classes_of(op.op_type):
                feeding = [name for name in op.inputs if name not in kernel.updates]  # it is dumped after the update
            own = {}
        else:
            feeding = [name for number, name in enumerate(op.inputs) if name and number not in own]
            if own and not feeding:
                return {}
        nearest = self._nearest(feeding)
        if nearest is None:
            return {"upstream": list(own.values()), "edges": Edges.ORDER} if own else {}
        has_gap = any(name not in self._dumped and self._behind.get(producer_of(name)) for name in feeding)
        return {"upstream": [*own.values(), *nearest]} | ({"edges": Edges.BRIDGED} if has_gap else {})

    def _nearest(self, names: list[str]) -> list[str] | None:
        found: list[str] = []
        for name in names:
            # An updated parameter's file holds its new value, which is not what was read.
            is_dumped = name in self._dumped and name not in self._graph.writers
            behind = [name] if is_dumped else self._behind.get(producer_of(name), [])
            if behind is None:
                return None
            found += behind
        return list(dict.fromkeys(found))[:_MAX_FAN_IN]
