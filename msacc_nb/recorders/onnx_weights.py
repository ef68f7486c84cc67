"""Weights that a model keeps in files beside it."""

import os
from collections.abc import Iterator
from typing import Any

from onnx import external_data_helper
from onnx.checker import ValidationError

from msacc_nb.errors import DumpError
from msacc_nb.recorders.onnx_model import subgraphs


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
            length = external_data_helper.ExternalDataInfo(tensor).length or 0
            external_data_helper.load_external_data_for_tensor(tensor, home)
            if len(tensor.raw_data) < length:  # older releases of onnx take what there is
                raise ValueError("it is cut short")
        except (OSError, ValueError, ValidationError) as error:
            raise DumpError(f"{path} cannot be read ({error}). Copy or export it again.") from None
        tensor.ClearField("data_location")  # older releases of onnx leave it set


def _tensors(graph: Any) -> Iterator[Any]:
    """Of a graph, or of a function, which has only nodes."""
    yield from getattr(graph, "initializer", ())
    for node in graph.node:
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        for inner in subgraphs(node):
            yield from _tensors(inner)
