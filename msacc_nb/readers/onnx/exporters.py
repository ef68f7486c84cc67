"""What PyTorch's two exporters leave in a model about where each node came from."""

import re
from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

EARLIER, LATER = "earlier", "later"
"""A merged node also does the work of the op before, or after, the one that it is named for."""
TURNED = "turned"
"""The node once read a transposition, which the optimiser has cancelled against another."""

_SCOPED_VALUE = re.compile(r"(/.*)_output_[0-9]+")
_OWN_CAST = re.compile(r"/Cast(_[0-9]+)?$")
_QUOTED = re.compile(r"'([^']*)'")
_MERGING_REWRITE = re.compile("Fuse|Transpose|Gemm")
_TRANSPOSED_ARGUMENT = re.compile(r"[(\[ ]%((?:transpose|permute|t)(?:_[0-9]+)?)\b")
_COMPUTED_WEIGHT = re.compile(r"onnx::Conv_[0-9]+")


class ModuleStep(NamedTuple):
    """One of the nested module calls that a node was made in."""

    name: str
    kind: str = ""
    """The module's class, if the exporter says."""


def export_notes(graph: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """For each value that a node makes: the fields of its entry in a recording that names and edges do not give."""
    metadata = [{entry.key: entry.value for entry in node.metadata_props} for node in graph.node]
    origins = list(map(_origin, metadata))
    modules_of_op = dict(filter(None, origins))
    for node, facts, origin in zip(graph.node, metadata, origins, strict=True):
        notes: dict[str, Any] = {}
        if _MERGING_REWRITE.search(facts.get("pkg.onnxscript.rewriter.rule_name", "")):
            notes["merged"] = EARLIER
        elif node.op_type == "Conv" and any(map(_COMPUTED_WEIGHT.fullmatch, node.input[2:])):
            notes["merged"] = LATER  # the bias that folding a batch norm gave it
        elif not set(_TRANSPOSED_ARGUMENT.findall(facts.get("pkg.torch.onnx.fx_node", ""))) <= modules_of_op.keys():
            notes["merged"] = TURNED
        # An op's result bears the op's name, so its other nodes can speak for a last one that has no metadata.
        for value in node.output:
            yield value, notes | {"modules": origin[1] if origin else modules_of_op.get(value)}


def _origin(metadata: dict[str, str]) -> tuple[str, list[str]] | None:
    """The PyTorch op that a node is part of, and the module calls around that, as NAME:CLASS."""
    # Each is the repr of a list that goes from the model itself to the op.
    names = _QUOTED.findall(metadata.get("pkg.torch.onnx.name_scopes", ""))
    kinds = _QUOTED.findall(metadata.get("pkg.torch.onnx.class_hierarchy", ""))
    if len(names) < 2 or names[0]:
        return None
    steps = zip(names[1:-1], kinds[1:-1] if len(kinds) == len(names) else repeat(""), strict=False)
    return names[-1], [f"{name}:{kind.rpartition('.')[2]}" for name, kind in steps]


def noted_path(modules: list[str]) -> tuple[ModuleStep, ...]:
    """From what `export_notes` kept of the metadata of `dynamo=True`."""
    return tuple(ModuleStep(*module.rsplit(":", 1)) for module in modules)


def named_path(node: str, op_type: str, value: str) -> tuple[ModuleStep, ...] | None:
    """From the names that `dynamo=False` gives. A tool that merges nodes keeps the last one's value, so that counts.

    >>> [step.name for step in named_path("/layer1/layer1.0/conv1/Conv", "Conv", "75")]
    ['layer1', 'layer1.0', 'conv1']
    >>> named_path("/fc/Gemm", "FusedGemm", "/act/Relu_output_0"), named_path("Conv_0", "Conv", "75")
    ((ModuleStep(name='act', kind=''),), None)
    """
    match = _SCOPED_VALUE.fullmatch(value)
    name = match[1] if match else node
    is_converters = op_type == "DynamicQuantizeLinear" or (op_type == "Cast" and not _OWN_CAST.search(name))
    return tuple(map(ModuleStep, name.split("/")[1:-1])) if name.startswith("/") and not is_converters else None


def short_name(module: str) -> str:
    """A module as `dynamo=False` names it: from its last part that is no number.

    >>> short_name("encoder.layers.0.1"), short_name("encoder.norm"), short_name("0.1")
    ('layers.0.1', 'norm', '0.1')
    """
    parts = module.split(".")
    return ".".join(parts[max((n for n, part in enumerate(parts) if not part.isnumeric()), default=0) :])
