"""Add what a graph knows to a side: real names, origins, edges and logical forms."""

from functools import cached_property, lru_cache

import orjson

from msacc_nb.analysis.matching.side import Side
from msacc_nb.containers.ge_codes import file_safe
from msacc_nb.core.form import Form
from msacc_nb.core.layouts import LETTERED, is_plain
from msacc_nb.core.placement import LayoutError, place
from msacc_nb.readers.graphs.mapping import Link, link_outputs
from msacc_nb.readers.graphs.model import Op, Output
from msacc_nb.tables.names import tensor_name


class GraphIndex:
    def __init__(self, ops: list[Op]) -> None:
        self.ops = {op.op: op for op in ops}
        self.links = link_outputs(ops)

    @cached_property
    def by_file_name(self) -> dict[str, list[Op]]:
        spelt: dict[str, list[Op]] = {}
        for op in self.ops.values():
            spelt.setdefault(file_safe(op.op), []).append(op)
        return spelt

    def find(self, name: str, is_file_safe: bool) -> Op | None:
        if not is_file_safe:
            return self.ops.get(name)
        found = self.by_file_name.get(file_safe(name), [])
        return found[0] if len(found) == 1 else self.ops.get(name)

    def link(self, op: Op, slot: int) -> Link | None:
        link = self.links.get(f"{op.op}:output:{slot}")
        if link is None and not op.outputs and not op.made_up and len(op.origins) <= 1:  # a graph of edges only
            return Link(op, Output(), f"{op.origins[0] if op.origins else op.op}:output:{slot}", "one-to-one")
        return link

    def feeding(self, op: Op, slot: int) -> Link | None:
        """The output that is the op's input `slot`."""
        if slot >= len(op.inputs):
            return None
        producer, _, number = op.inputs[slot].rpartition(":output:")
        return self.link(self.ops[producer], int(number)) if producer in self.ops else None


def apply_graph(side: Side, graph: GraphIndex) -> None:
    for row in range(side.size):
        op = graph.find(side.op[row], side.file_safe[row])
        if op is None:
            continue
        io, slot = side.io[row], side.slot[row]
        if side.file_safe[row]:
            side.op[row], side.file_safe[row] = op.op, False
            side.tensor[row] = tensor_name(op.op, io, slot, side.run[row])
        side.op_type[row] = op.op_type or side.op_type[row]
        side.origins[row] = op.origins
        side.attributes[row] = side.attributes[row] or _public_attributes(op)
        side.producers[row] = op.inputs if io == "output" else op.inputs[slot : slot + 1] or None
        link = graph.link(op, slot) if io == "output" else graph.feeding(op, slot)
        if link is None:
            continue
        side.relation[row] = link.relation if io == "output" else ""
        side.origin[row] = link.golden_tensor or side.origin[row]
        if not side.origin[row]:
            side.no_origin[row] = _why_no_origin(link)
        side.form[row] = _informed(side.form[row], link.output[2:])


def _public_attributes(op: Op) -> str:
    public = {
        name: value
        for name, value in op.attributes.items()
        if name[:1] != "_" and not isinstance(value, dict | bytes) and len(str(value)) <= 200
    }
    return orjson.dumps(public, default=str, option=orjson.OPT_SORT_KEYS).decode() if public else ""


def _why_no_origin(link: Link) -> str:
    if link.op.made_up:
        return f"the compiler made up {link.op.op}, so the original model has no such tensor"
    return f"{link.op.op} is an inner part of a fused group, and the graph names no golden for its output"


@lru_cache(maxsize=4096)
def _informed(form: Form, description: tuple[object, ...]) -> Form:
    """The header wins on the logical shape, and the graph on the logical axes."""
    output = Output("", None, *description)  # type: ignore[arg-type]
    if not form.dtype:
        return form
    if form.layout == "ND" and output.layout not in ("", "ND") and form.shape != output.shape:
        # A converted file holds the stored array and does not say so.
        stored = output.stored_shape if form.shape and len(form.shape) == 1 and output.stored_shape else form.shape
        tiled = form._replace(layout=output.layout, stored_shape=stored, shape=output.shape)
        if form.strides is None and tiled.byte_count == form.byte_count and _fits(tiled._replace(axes=output.axes)):
            form = tiled
    informed = form._replace(
        axes=output.axes if output.axes in LETTERED else form.axes,
        present_axes=output.present_axes,
        groups=max(form.groups, output.groups),
    )
    says_no_more_than_stored = form.shape is None or (is_plain(form.layout) and form.stored_shape is None)
    if says_no_more_than_stored and output.shape is not None:
        shaped = informed._replace(shape=output.shape, stored_shape=form.disk_shape)
        turned = form.layout in LETTERED and informed.axes not in ("", form.layout)
        if (form.shape is None or turned) and _fits(shaped):
            return shaped
    return informed


def _fits(form: Form) -> bool:
    try:
        return form.shape is not None and place(form) is not None
    except LayoutError:
        return False
