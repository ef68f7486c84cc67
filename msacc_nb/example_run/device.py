"""A stand-in for the compiler and the chip: fuse, quantise and run in float16, with each build's fault."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from msacc_nb.example_run.network import INPUT, QUIET_LAYER, Node

_TILE = 16
_WEIGHT_LAYOUTS = {"filter": "FRACTAL_Z", "weight": "FRACTAL_NZ"}


@dataclass(frozen=True)
class Build:
    """Compiler settings, then faults. A fault is the name of the layer that has it."""

    embedding_scale: float = 1.0
    fuses_add: bool = False
    """The residual Add and its Relu join the convolution before them."""
    int8: bool = False
    float32_scope: str = ""
    """Ops whose names start with this stay in float32."""
    wrong_epsilon: str = ""
    """Its BatchNorm was folded with TensorFlow's default epsilon, 1e-3."""
    dropped_residual: str = ""
    """Its fused Add skips the last, partial tile of channels."""
    narrow_calibration: str = ""
    """Its int8 range covers only a part of its input."""
    culprit: str | None = None


_LARGE_EMBEDDING = Build(embedding_scale=400.0)

SCENARIOS = {
    "fault": Build(wrong_epsilon=QUIET_LAYER, culprit=QUIET_LAYER),
    "healthy": Build(),
    "overflow": replace(_LARGE_EMBEDDING, culprit="head/norm/square"),
    "overflow-fixed": replace(_LARGE_EMBEDDING, float32_scope="head/norm/"),
    "regression": Build(fuses_add=True, dropped_residual="layer3.0/conv2", culprit="layer3.0/conv2"),
    "int8": Build(int8=True, narrow_calibration="layer2.0/conv2", culprit="layer2.0/conv2.quant"),
    "int8-healthy": Build(int8=True),
}


@dataclass
class DeviceKernel:
    """One op of the compiled model, with its output for one input. `value` is in logical shape."""

    name: str
    op_type: str
    inputs: list[DeviceKernel]
    value: np.ndarray
    layout: str
    origins: list[str] = field(default_factory=list)
    """Empty for an op that the compiler made up."""
    stands_for: str = ""
    """The op of the original model whose output this is."""
    attributes: dict[str, Any] = field(default_factory=dict)


class Scales(NamedTuple):
    """A layer's input is (q - offset) * scale, and a filter is q * its weight scale."""

    scale: float
    offset: int
    weight_scales: np.ndarray


class Device:
    """One build of the model. `calibration` is a float32 run, which sets the int8 ranges."""

    def __init__(self, nodes: Sequence[Node], build: Build, calibration: dict[str, np.ndarray]) -> None:
        self._build, self._groups = build, _fuse(nodes, build.fuses_add)
        self._calibration = calibration
        self.scales: dict[str, Scales] = {}
        self._kernels: list[DeviceKernel] = []

    def run(self, image: np.ndarray) -> list[DeviceKernel]:
        """Every kernel in execution order, with the model's input and its constants."""
        self._kernels = [DeviceKernel(INPUT, "Data", [], image, "NCHW", [INPUT], INPUT)]
        outputs = {INPUT: self._kernels[0]}
        for group in self._groups:
            outputs[group[-1].name] = last = self._fused(group, outputs)
        self._converted(last, "float32", "ND")
        return self._kernels

    def _emit(self, kernel: DeviceKernel) -> DeviceKernel:
        self._kernels.append(kernel)
        return kernel

    def _converted(self, source: DeviceKernel, dtype: str, layout: str) -> DeviceKernel:
        if source.value.dtype != dtype:
            source = self._conversion("Cast", source, source.value.astype(dtype), source.layout)
        return source if source.layout == layout else self._conversion("TransData", source, source.value, layout)

    def _conversion(self, op_type: str, source: DeviceKernel, value: np.ndarray, layout: str) -> DeviceKernel:
        conversions = [kernel for kernel in self._kernels if kernel.name.startswith("trans_")]
        earlier = next((k for k in conversions if k.inputs[0] is source and k.op_type == op_type), None)
        return earlier or self._emit(
            DeviceKernel(f"trans_{op_type}_{len(conversions)}", op_type, [source], value, layout)
        )

    def _fused(self, group: list[Node], outputs: dict[str, DeviceKernel]) -> DeviceKernel:
        head, names = group[0], [node.name for node in group]
        scope = self._build.float32_scope
        dtype = "float32" if scope and head.name.startswith(scope) else "float16"
        layout = "NC1HWC0" if outputs[head.inputs[0]].value.ndim == 4 else "ND"
        layout = "FRACTAL_NZ" if head.op_type == "MatMulV2" else layout
        needed = [name for node in group for name in node.inputs if name not in names]
        inputs = [self._converted(outputs[name], dtype, layout) for name in needed]
        values = {name: kernel.value.astype(np.float32) for name, kernel in zip(needed, inputs, strict=True)}

        if head.op_type == "Conv2D":
            group = [_folded(head, group[1], 1e-3 if head.name == self._build.wrong_epsilon else None), *group[2:]]
        stored = {label: weight.astype(dtype) for label, weight in group[0].weights.items()}
        weights = {label: weight.astype(np.float32) for label, weight in stored.items()}
        if self._build.int8 and head.op_type == "Conv2D" and needed[0] != INPUT:
            scales = self.scales.setdefault(head.name, self._calibrated(head, weights["filter"]))
            inputs[0] = self._quantised(head.name, inputs[0], scales)
            values[needed[0]] = (inputs[0].value.astype(np.float32) - scales.offset) * scales.scale
            steps = scales.weight_scales[:, None, None, None]
            stored["filter"] = np.rint(weights["filter"] / steps).astype(np.int8)
            weights["filter"] = stored["filter"] * steps
            names.insert(1, f"{head.name}.dequant")
        if head.name == self._build.dropped_residual:
            residual = values[needed[1]]
            residual[:, residual.shape[1] // _TILE * _TILE :] = 0

        for node in (replace(group[0], weights=weights), *group[1:]):
            values[node.name] = result = node(*(values[name] for name in node.inputs))
        with np.errstate(over="ignore"):
            result = result.astype(dtype)
        inputs[1:1] = [
            self._emit(DeviceKernel(f"{head.name}/{label}", "Const", [], weight, _WEIGHT_LAYOUTS.get(label, "ND")))
            for label, weight in stored.items()
        ]
        layout = "ND" if layout == "NC1HWC0" and result.ndim < 4 else layout
        return self._emit(
            DeviceKernel(head.name, head.op_type, inputs, result, layout, names, names[-1], head.attributes)
        )

    def _calibrated(self, layer: Node, filters: np.ndarray) -> Scales:
        # Every quantised input follows a Relu, so the range starts at zero.
        top = float(self._calibration[layer.inputs[0]].max())
        top *= 0.3 if layer.name == self._build.narrow_calibration else 1.0
        return Scales(float(np.float32(top / 255)), -128, np.abs(filters).max(axis=(1, 2, 3)) / 127)

    def _quantised(self, layer: str, source: DeviceKernel, scales: Scales) -> DeviceKernel:
        codes = np.clip(np.rint(source.value.astype(np.float32) / scales.scale) + scales.offset, -128, 127)
        name, attributes = f"{layer}.quant", {"scale": 1 / scales.scale, "offset": float(scales.offset)}
        return self._emit(
            DeviceKernel(name, "AscendQuant", [source], codes.astype(np.int8), source.layout, [name], name, attributes)
        )


def _fuse(nodes: Sequence[Node], fuses_add: bool) -> list[list[Node]]:
    followers = ("BatchNorm", "Relu", "Add") if fuses_add else ("BatchNorm", "Relu")
    groups: list[list[Node]] = []
    for node in nodes:
        if node.op_type in followers:
            groups[-1].append(node)
        else:
            groups.append([node])
    return groups


def _folded(conv: Node, norm: Node, epsilon: float | None) -> Node:
    """One convolution that gives the BatchNorm's output."""
    gain = norm.weights["scale"] / np.sqrt(norm.weights["variance"] + (epsilon or norm.attributes["epsilon"]))
    bias = norm.weights["offset"] - norm.weights["mean"] * gain
    return replace(
        conv, name=norm.name, weights={"filter": conv.weights["filter"] * gain[:, None, None, None], "bias": bias}
    )
