"""`read_mapping`: the golden of each device output, from a graph, msaccucmp's CSV or the user's own two columns."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from msacc_nb.errors import DumpError, some
from msacc_nb.readers.common.cells import cells, is_written_list, name_cells, text_cells, whole_name, written_list
from msacc_nb.readers.common.graph import Link, NotAGraphError, Op, Output, group_numbers, link_outputs
from msacc_nb.readers.common.sheet import Sheet, read_sheet
from msacc_nb.readers.common.text import PathLike, column_key
from msacc_nb.readers.ge.names import parse_dump_name
from msacc_nb.readers.graphs.load import load_graph, suffix_of
from msacc_nb.readers.msprobe.mapping_file import MappingFile, read_mapping_yaml
from msacc_nb.readers.own.result import read_parquet
from msacc_nb.tables import Relation, file_safe, frame, optional_integers, split_tensor_name

type NameMapping = PathLike | pd.DataFrame | pd.Series | Mapping[Any, Any]

SHEET_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm")
_ACTUAL = ("tensor", "actualtensor", "devicetensor", "actual", "device", "npu", "npudump", "leftop", "actualop", "op")
_GOLDEN = ("goldentensor", "golden", "goldenop", "groundtruth", "rightop", "reference", "cpu", "gpu")
_EXPECTED = "the columns tensor and golden_tensor, or msaccucmp's NPUDump, GroundTruth and TensorIndex"
_GOLDEN_FILE = re.compile(r"(.+)\.([0-9]{1,4})\.[0-9]{1,20}\.(?:npy|pb|quant)", re.DOTALL | re.IGNORECASE)
_ABSENT = ("", "nan", "*", "n/a", "#n/a")


def read_mapping(path: NameMapping) -> pd.DataFrame:
    """Say which golden tensor each device output stands for: a row per output.

    Parameters
    ----------
    path
        Any graph that `read_graph` reads, or its table; the CSV of ``msaccucmp compare -map``;
        msprobe's data_mapping YAML; or your own CSV, with the columns `tensor` and `golden_tensor`.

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
    elif suffix_of(source) == ".parquet":
        return mapping_table(read_parquet(source))
    elif rules := rules_in_yaml(source):
        if rules.layers or rules.apis or rules.cells:
            raise DumpError(f"{source} holds rules, which need the dumps. Pass it to pair() or compare() as mapping=.")
        return mapping_table(rules.calls | rules.tensors)
    elif suffix_of(source) in SHEET_SUFFIXES:
        return read_mapping_file(source)
    try:
        return _from_graph(load_graph(source))
    except NotAGraphError:
        if suffix_of(source) == ".json":
            raise
        return read_mapping_file(source)


def is_yaml(source: NameMapping | None) -> bool:
    return isinstance(source, str | os.PathLike) and suffix_of(source) in (".yaml", ".yml")


def rules_in_yaml(source: NameMapping | None) -> MappingFile | None:
    """If it is one of msprobe's mapping files."""
    return read_mapping_yaml(source) if isinstance(source, str | os.PathLike) and is_yaml(source) else None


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


_OF_A_RESULT = ("status", "scope", "step", "rank", "golden_view", "view", "parts")


def pair_columns(header: Iterable[object]) -> tuple[int, int] | None:
    """The positions of the actual's and the golden's names."""
    keys = [column_key(name) for name in header]
    actual, golden = (next((keys.index(key) for key in side if key in keys), None) for side in (_ACTUAL, _GOLDEN))
    return None if actual is None or golden is None else (actual, golden)


def read_mapping_file(path: PathLike) -> pd.DataFrame:
    """`tensor` and `golden_tensor` as the file spells them, and whichever of read_mapping's columns it has."""
    return _from_sheet(read_sheet(path, lambda row: pair_columns(row) is not None, _EXPECTED))


def from_msaccucmp_table(table: pd.DataFrame) -> pd.DataFrame:
    """The same, for a file that pandas has read."""
    rows = zip(*(text_cells(table, name) for name in table), strict=True)
    return _from_sheet(Sheet("The table", [list(map(str, table)), *map(list, rows)]))


def _from_sheet(sheet: Sheet) -> pd.DataFrame:
    actual, golden = pair_columns(sheet.header) or (0, 1)
    if "TensorIndex" in sheet:
        return _from_msaccucmp(sheet, sheet.texts(actual), sheet.texts(golden))
    if any(any(row[len(sheet.header) :]) for row in sheet.rows):
        raise DumpError(f"{sheet.path} has a row with more cells than its header. Quote a name that has a comma.")
    columns: dict[str, Any] = {"tensor": sheet.texts(actual), "golden_tensor": sheet.texts(golden)}
    columns |= {name: sheet.texts(name) for name in ("op_type", "relation") if name in sheet}
    columns |= {name: sheet.texts(name) for name in _OF_A_RESULT if name in sheet}
    columns |= {name: list(map(_names, sheet.texts(name))) for name in ("origins", "inputs") if name in sheet}
    table = frame(columns)
    return table[table["tensor"] != ""]


def _names(cell: str) -> list[str]:
    """A list as DataFrame.to_csv writes it, or names between commas."""
    if is_written_list(cell):
        return written_list(cell)
    return [name for part in cell.split(",") if (name := part.strip())]


def _from_msaccucmp(sheet: Sheet, members: Sequence[str], truths: Sequence[str]) -> pd.DataFrame:
    origin_lists = [[] if truth == "*" else [name for name in _names(truth) if name != "*"] for truth in truths]
    spellings: dict[str, set[str]] = {}
    for name in (name for origins in origin_lists for name in origins):
        spellings.setdefault(file_safe(name), set()).add(name)
    rows: dict[str, dict[str, Any]] = {}
    cells = map(sheet.texts, ("TensorIndex", "GroundTruthPath", "OpType", "Index", "OpSequence"))
    for group, origins, index, path, op_type, number, sequence in zip(members, origin_lists, *cells, strict=True):
        ops = _names(group)
        is_fused, is_split = len(set(origins)) > 1, len(ops) > 1
        relation = (
            f"{'many' if is_fused else 'one'}-to-{'many' if is_split else 'one'}" if origins else Relation.INSERTED
        )
        for tensor in _tensors(index, ops):
            _, io, slot = split_tensor_name(tensor)
            golden = _golden_in_path(path, io, slot, origins, spellings)
            if not golden and io == "output" and relation == Relation.ONE_TO_ONE:
                golden = f"{origins[0]}:output:{slot}"
            rows[tensor] = {
                "tensor": tensor,
                "op_type": "" if op_type.lower() in _ABSENT else op_type,
                "origins": origins,
                "golden_tensor": golden,
                "relation": relation,
                "group": _number(number),
                "id": _number(sequence),
            }
    if not rows:
        raise DumpError(f"{sheet.path} has a header and no rows. Write the mapping again, or pass the graph.")
    return frame({name: [row[name] for row in rows.values()] for name in next(iter(rows.values()))})


def _tensors(index: str, ops: list[str]) -> list[str]:
    if index.lower() in _ABSENT:  # the op was not dumped
        return [f"{op}:output:0" for op in ops if op != "*"]
    return [f"{ops[0]}:{index}" if ops and re.fullmatch(r"(in|out)put:[0-9]+", index) else index]


def _golden_in_path(path: str, io: str, slot: int, origins: list[str], spellings: dict[str, set[str]]) -> str:
    """Only the file's name says which of a fused op's origins is the golden."""
    name = re.split(r"[/\\]", path)[-1]
    if match := _GOLDEN_FILE.fullmatch(name):
        op, io, slot = match[1], "output", int(match[2])
    elif dump := parse_dump_name(name):
        op = dump.op
    else:
        return ""
    real = {origin for origin in origins if file_safe(origin) == op} or spellings.get(op, set())
    return f"{min(real) if len(real) == 1 else op}:{io}:{slot}"


def _number(cell: str) -> int | None:
    return int(match[1]) if (match := re.fullmatch(r"([0-9]{1,15})([.,]0*)?", cell)) else None
