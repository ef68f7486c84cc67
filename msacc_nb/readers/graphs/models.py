"""The graphs behind `graph=`: one or several, and the choice among them for a scope."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pandas as pd

from msacc_nb.errors import DumpError, explain
from msacc_nb.readers.common.graph import Model, NotAGraphError
from msacc_nb.readers.graphs.load import Graph, load_graph, suffix_of
from msacc_nb.readers.graphs.mapping import SHEET_SUFFIXES, links_of_table, mapping_table
from msacc_nb.tables import file_safe, natural_key

_SUFFIXES = (".json", ".om", ".onnx", ".ir", ".txt")


class Models:
    def __init__(self, graphs: Graphs) -> None:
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


type Graphs = Graph | Sequence[Graph] | Mapping[str, Graph] | Models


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
