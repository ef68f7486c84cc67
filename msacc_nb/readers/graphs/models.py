"""The graphs behind `graph=`: one or several, each indexed by name, and the choice among them for a scope."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

import pandas as pd

from msacc_nb.containers.ge_codes import file_safe
from msacc_nb.errors import DumpError, explain
from msacc_nb.readers.graphs.files import suffix_of
from msacc_nb.readers.graphs.links import Link, golden_name, is_conversion, link_outputs
from msacc_nb.readers.graphs.load import Graph, load_graph
from msacc_nb.readers.graphs.mapping import SHEET_SUFFIXES, links_of_table, mapping_table
from msacc_nb.readers.graphs.model import NotAGraphError, Op, Output
from msacc_nb.tables.names import natural_key

_MAX_CONVERSIONS = 16
_SUFFIXES = (".json", ".om", ".onnx", ".ir", ".txt")


class Model:
    """One graph. `name` is its file's, without suffixes."""

    def __init__(self, ops: list[Op], name: str = "", links: dict[str, Link] | None = None) -> None:
        self.name, self.op_list = name, ops
        self.ops = {op.op: op for op in reversed(ops)}
        self.links = link_outputs(ops) if links is None else links
        self.has_edges = any(op.inputs for op in ops)
        self._across_calls = _edges_across_calls(ops)
        for name, (tensor, *_) in self._across_calls.items():
            source, entry = self.links.get(tensor), self.links.get(f"{name}:output:0")
            if source and entry and entry.op.op_type == "Data" and not entry.output.origin:
                self.links[f"{name}:output:0"] = entry._replace(golden_tensor=source.golden_tensor)

    def producers(self, op: Op) -> list[str]:
        """The tensors that the op's outputs are computed from."""
        inputs = self._across_calls.get(op.op, op.inputs)
        return [tensor for tensor in inputs if tensor] if "" in inputs else inputs

    def source(self, tensor: str) -> list[str]:
        """The tensor, and those that it is a mere conversion of, back to the one that an op computed."""
        chain = [tensor]
        while len(chain) < _MAX_CONVERSIONS and (link := self.links.get(chain[-1])) and is_conversion(link.op):
            chain.append(link.op.inputs[0])
        return chain

    def users(self, tensor: str) -> list[Op]:
        """The ops whose first input is this tensor, or a conversion of it."""
        return self._users.get(self.source(tensor)[-1], [])

    @cached_property
    def _users(self) -> dict[str, list[Op]]:
        found: dict[str, list[Op]] = {}
        for op in self.op_list:
            if op.inputs and not is_conversion(op):
                found.setdefault(self.source(op.inputs[0])[-1], []).append(op)
        return found

    def knows(self, name: str) -> bool:
        return file_safe(name) in self.known_names

    @cached_property
    def known_names(self) -> set[str]:
        """Its ops and their origins, as spelt in file names."""
        return {file_safe(name) for op in self.op_list for name in (op.op, *op.origins)}

    @cached_property
    def by_file_name(self) -> dict[str, list[Op]]:
        spelt: dict[str, list[Op]] = {}
        for op in self.ops.values():
            spelt.setdefault(file_safe(op.op), []).append(op)
        return spelt

    @cached_property
    def consumers(self) -> dict[str, list[Op]]:
        found: dict[str, list[Op]] = {}
        for op in self.op_list:
            for tensor in dict.fromkeys(op.inputs):
                found.setdefault(tensor, []).append(op)
        return found

    @cached_property
    def graph_names(self) -> set[str]:
        return {op.graph for op in self.op_list}

    def find(self, name: str, is_file_safe: bool) -> Op | None:
        """None if a file's spelling fits several ops, unless a dot that survived in it settles the matter."""
        if not is_file_safe or name != file_safe(name):
            op = self.ops.get(name)
            if op or not is_file_safe:
                return op
        found = self.by_file_name.get(file_safe(name), ())
        return found[0] if len(found) == 1 else None

    def link(self, op: Op, slot: int) -> Link | None:
        """Also for an output that the graph leaves out, if it says no more about the op's others."""
        link = self.links.get(f"{op.op}:output:{slot}")
        first = self.links.get(f"{op.op}:output:0") if link is None else None
        if link or (first and (first.relation != "one-to-one" or first.output.origin)) or len(set(op.origins)) > 1:
            return link
        return Link(op, Output(), golden_name(op, slot, Output(), is_heir=True), "one-to-one")


def _edges_across_calls(ops: list[Op]) -> dict[str, list[str]]:
    """A subgraph's Data op is fed by its caller's input, and the caller's outputs by the subgraph's."""
    callers = {graph: op for op in ops for graph in op.subgraphs}
    edges: dict[str, list[str]] = {}
    for op in ops if callers else ():
        caller, slot = callers.get(op.graph), op.attributes.get("_parent_node_index")
        if caller and op.op_type == "NetOutput":
            edges.setdefault(caller.op, []).extend(op.inputs)
        elif caller and op.op_type == "Data" and isinstance(slot, int):
            edges[op.op] = caller.inputs[slot : slot + 1]
    return {name: tensors for name, tensors in edges.items() if tensors}


class Models:
    def __init__(self, graphs: "Graphs") -> None:
        self._is_by_scope: bool = isinstance(graphs, Mapping)
        self.all: list[Model]
        if isinstance(graphs, Models):
            self.all, self._is_by_scope = graphs.all, graphs._is_by_scope
        elif isinstance(graphs, Mapping):
            if "graph" in graphs and isinstance(graphs["graph"], list):
                raise DumpError("graph= takes the JSON file's path, not its contents.")
            self.all = [_model(graph, str(scope)) for scope, graph in graphs.items()]
        else:
            listed = graphs if isinstance(graphs, list | tuple) else [graphs]
            self.all = [model for graph in listed for model in _models(graph)]

    def for_scope(self, scope: str, ops: Iterable[str]) -> Model | None:
        """The graph that has most of these dumped ops; of equals, the one named as the scope is."""
        names = (scope, scope.partition("/")[0])
        if self._is_by_scope:
            return next((model for name in names for model in self.all if model.name == name), None)
        candidates = self.all
        if len(candidates) > 1:
            spelt = set(map(file_safe, ops))
            scores = [
                (len(spelt & model.by_file_name.keys()), model.name in names, names[1] in model.graph_names)
                for model in candidates
            ]
            best = max(scores)
            candidates = [model for model, score in zip(candidates, scores, strict=True) if score == best and best[0]]
            _refuse_rivals(candidates, scope, spelt)
        if not candidates:
            return None
        model = candidates[0]
        if len(model.ops) < len(model.op_list) and names[1] in model.graph_names:  # graphs of one file share names
            return Model(sorted(model.op_list, key=lambda op: op.graph != names[1]), model.name)
        return model


Graphs: TypeAlias = Graph | Sequence[Graph] | Mapping[str, Graph] | Models


def _refuse_rivals(models: list[Model], scope: str, spelt: set[str]) -> None:
    if len(models) < 2:
        return
    opinions = {
        frozenset((name, link.golden_tensor) for name, link in model.links.items() if file_safe(link.op.op) in spelt)
        for model in models
    }
    if len(opinions) > 1:
        raise DumpError(
            f"The graphs {', '.join(model.name or 'in a table' for model in models)} all fit the scope {scope!r}, "
            f"and name different goldens. Say which is meant: graph={{{scope!r}: path}}."
        )


def _model(graph: Graph, name: str) -> Model:
    if not isinstance(graph, pd.DataFrame | str | os.PathLike):
        raise TypeError(f"A graph is a path or a table, not {type(graph).__name__}.")
    is_mapping = "golden_tensor" in graph if isinstance(graph, pd.DataFrame) else suffix_of(graph) in SHEET_SUFFIXES
    if not is_mapping:
        return Model(load_graph(graph), name)
    ops, links = links_of_table(mapping_table(graph))
    return Model(ops, name, links)


def _models(graph: Graph) -> Iterator[Model]:
    if not isinstance(graph, str | os.PathLike):
        yield _model(graph, "")
    elif os.path.isdir(folder := os.path.expanduser(graph)):
        yield from _in_folder(folder)
    else:
        yield _model(graph, _stem(graph))


def _stem(path: str | os.PathLike[str]) -> str:
    return os.path.splitext(os.path.basename(path).removesuffix(".gz"))[0]


def _in_folder(folder: str) -> list[Model]:
    try:
        names = [name for name in os.listdir(folder) if suffix_of(name) in _SUFFIXES and not name.startswith(".")]
    except OSError as error:
        raise DumpError(explain(folder, error)) from None
    # The compiler writes a graph at each of dozens of stages. Only the last one ran.
    stages = sorted((name for name in names if name.startswith("ge_proto_")), key=natural_key)
    final = [name for name in stages if _stem(name).endswith("_Build")] or stages[-1:]
    models = []
    for name in (*sorted(set(names) - set(stages), key=natural_key), *final):
        try:
            models.append(_model(os.path.join(folder, name), _stem(name)))
        except NotAGraphError:
            continue
    if not models:
        raise DumpError(f"{folder} holds no model graph. Pass a folder with {', '.join(_SUFFIXES)} graphs, or a file.")
    return models
