"""Which golden tensor each device output stands for, from the graph's fusion attributes."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import pandas as pd

from msacc_nb.readers.gc_pause import collection_paused
from msacc_nb.readers.graphs.load import Graph, load_graph
from msacc_nb.readers.graphs.model import Op, Output
from msacc_nb.tables.tensors import frame

_CONVERSIONS = ("Cast", "TransData")


class Link(NamedTuple):
    """One device output. `golden_tensor` is "" if the original model has no such tensor."""

    op: Op
    output: Output
    golden_tensor: str
    relation: str


@collection_paused()
def read_mapping(path: Graph) -> pd.DataFrame:
    """A row per device output: `tensor`, `op`, `op_type`, `origins`, `golden_tensor` and `relation`."""
    links = link_outputs(load_graph(path))
    return frame(
        {
            "tensor": list(links),
            "op": [link.op.op for link in links.values()],
            "op_type": [link.op.op_type for link in links.values()],
            "origins": [link.op.origins for link in links.values()],
            "golden_tensor": [link.golden_tensor or None for link in links.values()],
            "relation": [link.relation for link in links.values()],
        }
    )


def link_outputs(ops: list[Op]) -> dict[str, Link]:
    groups = [_group(op) for op in ops]
    sizes = Counter(groups)
    links = {}
    for op, group in zip(ops, groups, strict=True):
        relation = _relation(op, sizes[group])
        for slot, output in enumerate(op.outputs):
            links[f"{op.op}:output:{slot}"] = Link(op, output, _golden(op, slot, output, sizes[group]), relation)
    _follow_conversions(links)
    return links


def _group(op: Op) -> Hashable:
    level_one = op.attributes.get("_L1_fusion_sub_graph_no")
    return (op.graph, "L1", str(level_one)) if level_one else (op.graph, tuple(op.origins) or op.op)


def _relation(op: Op, group_size: int) -> str:
    if op.made_up:
        return "inserted"
    if group_size > 1 and op.attributes.get("_L1_fusion_sub_graph_no"):
        return "l1-fusion"
    return f"{'many' if len(set(op.origins)) > 1 else 'one'}-to-{'many' if group_size > 1 else 'one'}"


def _golden(op: Op, slot: int, output: Output, group_size: int) -> str:
    name = output.origin
    if not name and not op.made_up:
        name = op.op if not op.origins else op.origins[0] if len(set(op.origins)) == group_size == 1 else ""
    return f"{name}:output:{slot if output.origin_slot is None else output.origin_slot}" if name else ""


def _follow_conversions(links: dict[str, Link]) -> None:
    """A Cast or TransData that the compiler added stands for what it converts. The model's own keeps its golden."""
    for tensor, link in links.items():
        source, seen = link, {tensor}
        while not source.golden_tensor and source.op.op_type in _CONVERSIONS and source.op.inputs:
            producer = source.op.inputs[0]
            if producer in seen or producer not in links:
                break
            seen.add(producer)
            source = links[producer]
        if source is not link:
            links[tensor] = link._replace(golden_tensor=source.golden_tensor)
