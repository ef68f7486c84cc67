"""An ONNX model made ready to run node by node: loaded with its weights, and its nodes in order."""

import os
from collections.abc import Iterator
from heapq import heappop, heappush
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper
from onnx.checker import ValidationError

from msacc_nb.errors import DumpError, PathNotFoundError, explain


def load_model(model: Any) -> tuple[Any, str]:
    """A copy that we may change, and its path if it has one. External weights stay on disk."""
    if isinstance(model, onnx.ModelProto):
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        return copy, ""
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"The model must be the path of an .onnx file or a ModelProto, not {type(model).__name__}.")
    path = os.path.abspath(os.path.expanduser(model))
    try:
        loaded = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise (PathNotFoundError if isinstance(error, FileNotFoundError) else DumpError)(explain(path, error)) from None
    except DecodeError:
        loaded = onnx.ModelProto()
    if not loaded.graph.node:
        raise DumpError(f"{path} is not an ONNX model, or is damaged. Export or copy it again.")
    return loaded, path


def values_read(node: Any) -> list[str]:
    """Its inputs, then the outer values that its subgraphs use."""
    names = [*node.input, *(name for graph in subgraphs(node) for name in _outer_values(graph))]
    return list(dict.fromkeys(filter(None, names)))


def subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _outer_values(graph: Any) -> list[str]:
    own = {value.name for value in (*graph.input, *graph.initializer)}
    own.update(name for node in graph.node for name in node.output)
    read = [*(name for node in graph.node for name in values_read(node)), *(value.name for value in graph.output)]
    return [name for name in read if name not in own]


def execution_order(nodes: Any) -> list[int]:
    """File order where that works. Converters append their Casts after the nodes that read them."""
    producers = {name: number for number, node in enumerate(nodes) for name in node.output}
    awaited = [{producers[name] for name in values_read(node) if name in producers} for node in nodes]
    readers: list[list[int]] = [[] for _ in nodes]
    for number, others in enumerate(awaited):
        for other in others:
            readers[other].append(number)
    ready, order = [number for number, others in enumerate(awaited) if not others], []
    while ready:
        order.append(done := heappop(ready))
        for reader in readers[done]:
            awaited[reader].remove(done)
            if not awaited[reader]:
                heappush(ready, reader)
    if len(order) < len(nodes):
        raise DumpError("The model's nodes form a cycle, so it cannot run. Check it with onnx.checker.")
    return order


class ExternalWeights:
    """`model_path` is "" for a model that came as an object, whose weights are looked for in the working folder."""

    def __init__(self, model_path: str) -> None:
        self._model_path = model_path
        self._folder = os.path.dirname(model_path) or os.getcwd()
        # Hugging Face's cache links a model and its weights into one other folder. A link may lead nowhere else.
        self._homes = (os.path.realpath(self._folder), os.path.dirname(os.path.realpath(model_path or "model")))

    def load_graph(self, graph: Any) -> None:
        for tensor in _tensors(graph):
            self.load(tensor)

    def load(self, tensor: Any) -> None:
        """Put the values into the tensor, if they are in a file."""
        if not external_data_helper.uses_external_data(tensor):
            return
        location = next((entry for entry in tensor.external_data if entry.key == "location"), None)
        path = os.path.join(self._folder, location.value if location else "")
        real = os.path.realpath(path)
        home = next((home for home in self._homes if real.startswith(os.path.join(home, ""))), None)
        if not (location and os.path.isfile(real)):
            remedy = "Copy it to beside the model" if self._model_path else "Pass the path of the .onnx file"
            raise DumpError(f"The weight {tensor.name!r} is in {path}, which does not exist. {remedy}.")
        if home is None:
            raise DumpError(f"The weight {tensor.name!r} is in {path}, outside the model's folder. Copy it in.")
        location.value = os.path.relpath(real, home)
        try:
            external_data_helper.load_external_data_for_tensor(tensor, home)
        except (OSError, ValueError, ValidationError) as error:
            raise DumpError(f"{path} cannot be read ({error}). Copy or export it again.") from None


def _tensors(graph: Any) -> Iterator[Any]:
    """Of a graph, or of a function, which has only nodes."""
    yield from getattr(graph, "initializer", ())
    for node in graph.node:
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        for inner in subgraphs(node):
            yield from _tensors(inner)
