"""`read_mapping`: the golden of each device output, as a table."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import pandas as pd

from msacc_nb.errors import DumpError, some
from msacc_nb.readers.common.cells import cells, name_cells, text_cells, whole_name
from msacc_nb.readers.common.links import Link, group_numbers, link_outputs
from msacc_nb.readers.common.ops import NotAGraphError, Op, Output
from msacc_nb.readers.common.text import PathLike
from msacc_nb.readers.graphs.files import suffix_of
from msacc_nb.readers.graphs.load import load_graph
from msacc_nb.readers.graphs.mapping_file import from_msaccucmp_table, pair_columns, read_mapping_file
from msacc_nb.tables.columns import frame, optional_integers
from msacc_nb.tables.names import split_tensor_name
from msacc_nb.tables.vocabulary import Relation

NameMapping: TypeAlias = PathLike | pd.DataFrame | pd.Series | Mapping[Any, Any]

SHEET_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm")


def read_mapping(path: NameMapping) -> pd.DataFrame:
    """Say which golden tensor each device output stands for: a row per output.

    Parameters
    ----------
    path
        Any graph that `read_graph` reads, or its table; the CSV of ``msaccucmp compare -map``;
        or your own CSV, with the columns `tensor` and `golden_tensor`.

    Returns
    -------
    `tensor`, `op`, `op_type`, `origins`, `golden_tensor` (empty if the original model has no such tensor),
    `relation`, `group` (msaccucmp's Index), `id` (its OpSequence) and `inputs` (the tensors that feed the op).
    Edit it and pass it to `compare` as `mapping=`.

    >>> read_mapping({"conv": "stem"})[["tensor", "golden_tensor"]].values.tolist()
    [['conv:output:0', 'stem:output:0']]
    """
    table = mapping_table(path)
    tensors = [whole_name(name) for name in text_cells(table, "tensor")]
    goldens = [whole_name(name) or None for name in text_cells(table, "golden_tensor")]
    implied = [[split_tensor_name(golden)[0]] if golden else [] for golden in goldens]
    completed = frame(
        {
            "tensor": tensors,
            "op": [split_tensor_name(tensor)[0] for tensor in tensors],
            "op_type": text_cells(table, "op_type"),
            "origins": name_cells(table, "origins") if "origins" in table else implied,
            "golden_tensor": goldens,
            "relation": [relation or Relation.GIVEN for relation in text_cells(table, "relation")],
            **{
                name: optional_integers([None if cell is None else int(cell) for cell in cells(table, name)])
                for name in ("group", "id")
            },
            "inputs": name_cells(table, "inputs"),
        }
    )
    if describes_fusion(table):
        completed = completed.loc[[split_tensor_name(tensor)[1] == "output" for tensor in tensors]]
    return completed.reset_index(drop=True)


def mapping_table(source: NameMapping) -> pd.DataFrame:
    """Any mapping as a table with at least `tensor` and `golden_tensor`. Either may name an op."""
    if isinstance(source, Mapping | pd.Series):
        pairs = list(source.items())
        return pd.DataFrame(pairs, columns=["tensor", "golden_tensor"], dtype=object)
    if isinstance(source, pd.DataFrame):
        table = source.reset_index() if source.index.name == "tensor" and "tensor" not in source else source
        if "TensorIndex" in table:
            return from_msaccucmp_table(table)
        if positions := pair_columns(table.columns):
            return table.assign(tensor=table.iloc[:, positions[0]], golden_tensor=table.iloc[:, positions[1]])
        if "op" not in table or not {"inputs", "origins"} & set(table):
            raise DumpError(f"A mapping needs the columns tensor and golden_tensor, not {some(table.columns)}.")
    elif not isinstance(source, str | os.PathLike):
        raise TypeError(f"A mapping is a path, a DataFrame or a dict, not {type(source).__name__}.")
    elif suffix_of(source) in SHEET_SUFFIXES:
        return read_mapping_file(source)
    try:
        return _from_graph(load_graph(source))
    except NotAGraphError:
        if suffix_of(source) == ".json":
            raise
        return read_mapping_file(source)


def _from_graph(ops: list[Op]) -> pd.DataFrame:
    links = link_outputs(ops)
    groups = {id(op): group for op, group in zip(ops, group_numbers(ops), strict=True)}
    return frame(
        {
            "tensor": list(links),
            "golden_tensor": [link.golden_tensor for link in links.values()],
            "relation": [link.relation for link in links.values()],
            "group": [groups[id(link.op)] for link in links.values()],
            **{
                name: [getattr(link.op, name) for link in links.values()]
                for name in ("op_type", "origins", "id", "inputs")
            },
        }
    )


def describes_fusion(table: pd.DataFrame) -> bool:
    """Whether the mapping came from a graph, as opposed to being a list of pairs."""
    return "origins" in table and not set(text_cells(table, "relation")) <= {"", Relation.GIVEN}


def links_of_table(table: pd.DataFrame) -> tuple[list[Op], dict[str, Link]]:
    """The graph that a mapping table describes. Its goldens are taken as they stand, edits included."""
    ops: dict[str, Op] = {}
    links = {}
    texts = (text_cells(table, name) for name in ("tensor", "golden_tensor", "op_type", "relation"))
    lists = (name_cells(table, name) for name in ("origins", "inputs"))
    for tensor, golden, op_type, relation, origins, inputs in zip(*texts, *lists, strict=True):
        name, io, slot = split_tensor_name(tensor)
        if io == "output":
            op = ops.setdefault(name, Op(name, op_type, inputs, origins, {}, [], made_up=relation == Relation.INSERTED))
            output = Output(split_tensor_name(golden)[0])
            op.outputs.append(output)
            links[f"{name}:output:{slot}"] = Link(op, output, whole_name(golden), relation)
    return list(ops.values()), links
