"""Add what a graph knows to a side: real names, origins, edges and logical forms."""

from collections import Counter
from functools import lru_cache

import orjson

from msacc_nb.core import LETTERED, Form, fits, is_plain
from msacc_nb.errors import DumpError, some
from msacc_nb.readers.common.graph import Link, Model, Op, Output
from msacc_nb.readers.ge.graph_attributes import is_bookkeeping
from msacc_nb.readers.ge.names import unsliced
from msacc_nb.readers.graphs.models import Models
from msacc_nb.readers.rules import Side
from msacc_nb.tables import Relation, file_safe, tensor_name

_MAX_ATTRIBUTE_LENGTH = 200


def apply_graph(side: Side, graphs: Models) -> None:
    for scope, rows in side.rows_by_scope.items():
        if model := graphs.for_scope(scope, (side.op[row] for row in rows)):
            side.models[scope] = model
            _apply(side, rows, model)
    if Relation.L1_FUSION in side.relation:
        _keep_last_of_l1_parts(side)


def apply_own_build(actual: Side, golden: Side, graphs: Models) -> None:
    """The actual's graph also describes a golden of the same build."""
    if golden.from_device and _is_same_build(golden, graphs):
        apply_graph(golden, graphs)
        if unfused := _fused_away_ops(actual):
            raise DumpError(
                f"graph= describes the golden, and not the actual run, whose ops {some(unfused)} it has fused away. "
                "Swap the two dumps, or pass it as golden_graph=."
            )


def _is_same_build(side: Side, graphs: Models) -> bool:
    """Whether the dump can be of this graph: it has no op that the graph fused away, and few that it lacks."""
    for scope, rows in side.rows_by_scope.items():
        names = {file_safe(side.op[row]) for row in rows}
        model = graphs.for_scope(scope, names)
        strangers = names - model.by_file_name.keys() if model else names
        if model is None or 2 * len(strangers) >= len(names) or not strangers.isdisjoint(model.known_names):
            return False
    return True


def _fused_away_ops(side: Side) -> list[str]:
    """The dumped ops that the side's graph knows only as origins, so that it cannot be their graph."""
    return [
        op
        for scope, model in side.models.items()
        for op in dict.fromkeys(side.op[row] for row in side.rows_by_scope[scope])
        if model.knows(op) and file_safe(op) not in model.by_file_name
    ]


def _apply(side: Side, rows: list[int], model: Model) -> None:
    attributes: dict[str, str] = {}
    is_exact = side.texts("edges")
    slices = Counter(map(unsliced, {side.op[row] for row in rows}))
    for row in rows:
        op, keeps_name = model.find(side.op[row], side.file_safe[row]), not side.file_safe[row]
        if op is None:  # it may have an FFTS+ name. One slice of several keeps that
            whole = unsliced(side.op[row])
            op, keeps_name = model.find(whole, side.file_safe[row]), slices[whole] > 1
        if op is None or is_exact[row]:  # a recording knows its own graph best
            continue
        io, slot = side.io[row], side.slot[row]
        if not keeps_name:
            side.op[row], side.file_safe[row] = op.op, False
            side.name[row], side.tensor[row] = tensor_name(op.op, io, slot), tensor_name(op.op, io, slot, side.run[row])
        side.op_type[row] = op.op_type or side.op_type[row]
        side.origins[row] = op.origins
        if not side.attributes[row]:
            if op.op not in attributes:
                attributes[op.op] = _own_attributes(op)
            side.attributes[row] = attributes[op.op]
        link = _follow(side, row, op, model)
        if link is None:
            continue
        # A header names an origin only if the compiler set one, so it outranks what a graph merely implies.
        if link.output.origin or not side.origin[row]:
            side.origin[row] = link.golden_tensor
        if not side.origin[row]:
            side.no_origin[row] = _why_no_origin(link)
        side.form[row] = _informed(side.form[row], link.output[2:])


def _follow(side: Side, row: int, op: Op, model: Model) -> Link | None:
    """Note the row's producers, and give the graph's output that it holds."""
    slot = side.slot[row]
    if side.io[row] == "output":
        if model.has_edges and side.producers[row] is None:
            side.producers[row] = model.producers(op)
        link = model.link(op, slot)
        side.relation[row] = link.relation if link else ""
        return link
    if side.producers[row] is not None or slot >= len(op.inputs) or not op.inputs[slot]:
        return None
    side.producers[row] = [op.inputs[slot]]
    return model.links.get(op.inputs[slot])


def _keep_last_of_l1_parts(side: Side) -> None:
    """L1 fusion cuts an op into parts that fill one output in turn, so only the last one's dump is whole."""
    last: dict[tuple[object, ...], int] = {}
    for row in reversed(range(side.size)):
        if side.relation[row] == Relation.L1_FUSION and side.origin[row]:
            whole = last.setdefault((side.place[row], side.run[row], side.origin[row]), row)
            if side.op[whole] != side.op[row]:
                side.origin[row] = ""
                side.no_origin[row] = f"it is an early part of an L1 group, whose result is {side.tensor[whole]}"


def _own_attributes(op: Op) -> str:
    own = {
        name: value
        for name, value in op.attributes.items()
        if not is_bookkeeping(name)
        and not (value is None or isinstance(value, dict | bytes))
        and len(str(value)) <= _MAX_ATTRIBUTE_LENGTH
    }
    if not own:
        return ""
    try:
        return orjson.dumps(own, default=str, option=orjson.OPT_SORT_KEYS | orjson.OPT_SERIALIZE_NUMPY).decode()
    except TypeError:  # an integer above 64 bits, or text that is not Unicode
        return ""


def _why_no_origin(link: Link) -> str:
    if link.op.made_up:
        return f"the compiler made up {link.op.op}, so the original model has no such tensor"
    return (
        f"{link.op.op} is part of a fused group, and the graph names no golden for its output. Give one with mapping="
    )


@lru_cache(maxsize=4096)
def _informed(form: Form, description: tuple[object, ...]) -> Form:
    """The header wins on the logical shape, and the graph on the logical axes."""
    output = Output("", None, *description)  # type: ignore[arg-type]
    if not form.dtype:
        return form
    if form.layout == output.layout and form.shape is None and output.stored_shape:
        # A converted .bin names its layout, and gives only a count for its shape.
        shaped = form._replace(stored_shape=output.stored_shape)
        form = shaped if len(form.disk_shape) == 1 and shaped.byte_count == form.byte_count else form
    if form.layout == "ND" and output.layout not in ("", "ND") and form.shape != output.shape:
        # A converted file holds the stored array and does not say so.
        stored = output.stored_shape if form.shape and len(form.shape) == 1 and output.stored_shape else form.shape
        tiled = form._replace(layout=output.layout, stored_shape=stored, shape=output.shape)
        if (
            form.strides is None
            and tiled.byte_count == form.byte_count
            and tiled.shape
            and fits(tiled._replace(axes=output.axes))
        ):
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
        if (form.shape is None or turned) and fits(shaped):
            return shaped
    return informed
