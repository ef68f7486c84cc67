"""`read_graph`: a graph file of any encoding as a table, and either of those as `Op` records."""

import os
import re
from collections import Counter
from collections.abc import Callable
from typing import Any, BinaryIO

import pandas as pd

from msacc_nb.containers import om
from msacc_nb.errors import DumpError
from msacc_nb.readers.common.cells import cells, name_cells, text_cells, whole_name
from msacc_nb.readers.common.gc_pause import collection_paused
from msacc_nb.readers.common.graph import NotAGraphError, Op, Output, group_numbers, relations
from msacc_nb.readers.common.text import PathLike, opened, read_json, read_text
from msacc_nb.readers.ge.graph import ge_ops
from msacc_nb.readers.ge.graph_attributes import MAX_NESTING
from msacc_nb.tables import as_shape, frame, split_tensor_name

type Graph = PathLike | pd.DataFrame

_GE_EDGE = re.compile(r"(.+):(-1|[0-9]{1,9})", re.DOTALL)
_MAX_OUTPUTS = 4096
MAX_PROTO_TEXT_BYTES = 128 << 20

_WHAT_TO_PASS = "Pass an .om file, the JSON that atc makes of it, a ge_proto_*_Build.txt, an .onnx or an .ir file."
_GRAPH_FIELD = re.compile(r"^\s{0,8}graph\s*:?\s*[{<]|[\"}]\s{0,8}graph\s*[{<]", re.MULTILINE)


def read_graph(path: Graph) -> pd.DataFrame:
    """Read a model's graph: a row per op, in file order.

    Parameters
    ----------
    path
        An ``.om`` file, the JSON that atc makes of it, a ``ge_proto_*.txt``, an ``.onnx`` file or a MindSpore
        ``.ir`` file. Any may be gzipped.

    Returns
    -------
    `op`, `op_type`, `inputs` (tensor names, without control edges), `origins` (the ops of the original model),
    `attributes` (a dict), `outputs` (a dict each: dtype, layout, shapes, origin), `id`, `graph`, `made_up`
    (the compiler added it), `relation`, `subgraphs` and `group` (ops that were made together share a number).
    """
    ops = load_graph(path)
    groups = group_numbers(ops)
    columns: dict[str, Any] = {name: [op[index] for op in ops] for index, name in enumerate(Op._fields)}
    columns["outputs"] = [[output._asdict() for output in op.outputs] for op in ops]
    return frame(columns | {"relation": relations(ops, groups), "group": groups})


def load_graph(graph: Graph) -> list[Op]:
    ops = _ops_of_table(graph) if isinstance(graph, pd.DataFrame) else read_ops(graph)
    return _with_used_outputs(ops)


def _ops_of_table(table: pd.DataFrame) -> list[Op]:
    if "op" not in table:
        raise DumpError("A graph table needs a column `op`, and may have `op_type` and `inputs`. See read_graph().")
    names = text_cells(table, "op")
    known = set(names)
    return list(
        map(
            Op,
            names,
            text_cells(table, "op_type"),
            (
                [tensor for edge in edges if (tensor := _edge(edge, known)) is not None]
                for edges in name_cells(table, "inputs")
            ),
            name_cells(table, "origins"),
            (
                {str(key): value for key, value in cell.items()} if isinstance(cell, dict) else {}
                for cell in cells(table, "attributes")
            ),
            ([] if cell is None else list(map(_output, cell)) for cell in cells(table, "outputs")),
            (position if cell is None else int(cell) for position, cell in enumerate(cells(table, "id"))),
            text_cells(table, "graph"),
            map(bool, cells(table, "made_up")),
            text_cells(table, "relation"),
            map(tuple, name_cells(table, "subgraphs")),
            strict=True,
        )
    )


def _edge(edge: str, ops: set[str]) -> str | None:
    """A tensor's name, an op's, or GE's `op:N`. None for a control edge."""
    if edge in ops or split_tensor_name(edge)[0] != edge or not (match := _GE_EDGE.fullmatch(edge)):
        return whole_name(edge)
    return None if match[2] == "-1" else f"{match[1]}:output:{int(match[2])}"


def _output(cell: Any) -> Output:
    if not isinstance(cell, dict):
        return Output()
    given: dict[str, Any] = {name: cell[name] for name in Output._fields if cell.get(name) is not None}
    given |= {name: as_shape(given[name]) for name in ("shape", "stored_shape") if name in given}
    given |= {name: int(given[name]) for name in ("origin_slot", "groups") if name in given}
    return Output(**given)


def _with_used_outputs(ops: list[Op]) -> list[Op]:
    """A graph of edges only describes no outputs, but its ops have those that others consume."""
    bare = {op.op for op in ops if not op.outputs and op.op_type != "NetOutput"}
    if not bare:
        return ops
    counts: Counter[str] = Counter(bare if len(bare) >= len({op.op for op in ops}) - 1 else ())
    for producer, _, slot in (split_tensor_name(tensor) for op in ops for tensor in op.inputs):
        if producer in bare and slot < _MAX_OUTPUTS:
            counts[producer] = max(counts[producer], slot + 1)
    return [op._replace(outputs=[Output()] * counts[op.op]) if op.op in counts else op for op in ops]


@collection_paused()
def read_ops(path: PathLike) -> list[Op]:
    """Raise NotAGraphError for a file of another kind, and DumpError for a damaged graph."""
    if os.path.isdir(os.path.expanduser(path)):
        raise DumpError(f"{path} is a folder. {_WHAT_TO_PASS}")
    try:
        ops = _parse(path)
    except DumpError:
        raise
    except RecursionError:
        raise DumpError(f"{path} nests deeper than the limit of {MAX_NESTING} levels. {_WHAT_TO_PASS}") from None
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        cause = f"an entry has no {error}" if isinstance(error, KeyError) else str(error)
        raise DumpError(f"{path} cannot be read as a graph: {cause}. Copy or convert the model again.") from None
    if not ops:
        raise NotAGraphError(f"{path} is no model graph: it lists no op. {_WHAT_TO_PASS}")
    return ops


def suffix_of(path: PathLike) -> str:
    """
    >>> suffix_of("Model.JSON.gz")
    '.json'
    """
    return os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1]


def first_bytes(path: PathLike) -> bytes:
    """The start of the file, without a byte order mark or white space."""
    return _with_file(path, lambda file: file.read(4096)).removeprefix(b"\xef\xbb\xbf").lstrip()


def _parse(path: PathLike) -> list[Op]:
    # Each encoding's parser is imported when it is needed: together they take longer to load than a graph does.
    head, suffix = first_bytes(path), suffix_of(path)
    if head.startswith(om.MAGIC):
        from msacc_nb.readers.ge.graph_proto import model_from_bytes

        return ge_ops([model_from_bytes(data) for data in _with_file(path, om.read_model_defs)])
    if suffix == ".onnx":
        from msacc_nb.readers.onnx.graph import read_onnx

        return read_onnx(path)
    if suffix == ".ir":
        from msacc_nb.readers.mindspore.ir import mindspore_ops

        return mindspore_ops(path)
    if suffix in (".om", ".om2") and not head.startswith(b"{"):
        kind = "is an om2 archive, which is not supported" if head.startswith(b"PK") else "does not start with IMOD"
        raise DumpError(f"{path} {kind}. Pass the model's JSON, which `atc --mode=1` writes.")
    if head.startswith((b"{", b"[")) or suffix == ".json":
        model = read_json(path)
        return ge_ops([model]) if isinstance(model, dict) else []
    from msacc_nb.readers.ge.graph_proto import model_from_text

    text = "" if b"\0" in head[2:] and suffix != ".txt" else read_text(path, MAX_PROTO_TEXT_BYTES)
    return ge_ops([model_from_text(text)]) if _GRAPH_FIELD.search(text) else []


def _with_file[Result](path: PathLike, read: Callable[[BinaryIO], Result]) -> Result:
    with opened(path) as file:
        return read(file)
