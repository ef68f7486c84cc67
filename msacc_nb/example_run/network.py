"""The example's model, a narrow ResNet-18 with a cosine classifier, and its float32 run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

INPUT = "image"
QUIET_LAYER, QUIET_CHANNELS = "layer2.1/conv1", [11, 29]
"""Weight decay has left these channels with a tiny variance, so they feel their BatchNorm's epsilon."""

_SEED = 28  # one for which the fault changes the top class
_SIZE = 80
_WIDTHS = (24, 40, 56, 72)  # none fills its last tile of 16 channels
_EMBEDDING, _CLASSES = 64, 20


@dataclass
class Node:
    """One op of the original model. It has one output, which goes by its name."""

    name: str
    op_type: str
    inputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, np.ndarray] = field(default_factory=dict)

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):  # one scenario overflows on purpose
            return _OPS[self.op_type](*inputs, **self.weights, **self.attributes).astype(np.float32)


def _windows(x: np.ndarray, size: int, stride: int) -> np.ndarray:
    padded = np.pad(x, [(0, 0), (0, 0), *[(size // 2, size // 2)] * 2])
    return sliding_window_view(padded, (size, size), axis=(2, 3))[:, :, ::stride, ::stride]


def _conv(x: np.ndarray, filter: np.ndarray, strides: Sequence[int], bias: Any = 0.0) -> np.ndarray:
    sums = np.tensordot(_windows(x, filter.shape[-1], strides[-1]), filter, ((1, 4, 5), (1, 2, 3)))
    return (sums + bias).transpose(0, 3, 1, 2)


def _batch_norm(x: np.ndarray, mean: Any, variance: Any, scale: Any, offset: Any, epsilon: float) -> np.ndarray:
    return ((x.transpose(0, 2, 3, 1) - mean) * scale / np.sqrt(variance + epsilon) + offset).transpose(0, 3, 1, 2)


_OPS: dict[str, Callable[..., np.ndarray]] = {
    "Conv2D": _conv,
    "BatchNorm": _batch_norm,
    "Relu": lambda x: np.maximum(x, 0),
    "Add": np.add,
    "MaxPool": lambda x, ksize, strides: _windows(x, ksize[-1], strides[-1]).max(axis=(4, 5)),
    "ReduceMean": lambda x, axes: x.mean(axis=tuple(axes)),
    "MatMulV2": lambda x, weight, bias: x @ weight + bias,
    "Square": np.square,
    "ReduceSum": lambda x, axes, keep_dims: x.sum(axis=tuple(axes), keepdims=keep_dims),
    "Sqrt": np.sqrt,
    "RealDiv": np.divide,
    "SoftmaxV2": lambda x: np.exp(x - np.logaddexp.reduce(x, axis=-1, keepdims=True)),
}


def picture(step: int) -> np.ndarray:
    """Discs on a striped ground, so that feature maps show shapes."""
    rng = np.random.default_rng([_SEED, step])
    y, x = np.mgrid[0 : 1 : _SIZE * 1j, 0 : 1 : _SIZE * 1j]
    image = rng.normal(0, 0.5, (3, 1, 1)) * np.sin(14 * (x + y)) + rng.normal(0, 0.6, (3, 1, 1)) * (y - 0.5)
    for row, column, radius in rng.uniform((0.2, 0.2, 0.1), (0.8, 0.8, 0.24), (4, 3)):
        image = np.where(np.hypot(y - row, x - column) < radius, rng.normal(0, 1.2, (3, 1, 1)), image)
    return (image + rng.normal(0, 0.05, image.shape))[None].astype(np.float32)


def run(nodes: Sequence[Node], image: np.ndarray) -> dict[str, np.ndarray]:
    values = {INPUT: image}
    for node in nodes:
        values[node.name] = node(*(values[name] for name in node.inputs))
    return values


def resnet(embedding_scale: float) -> list[Node]:
    """The model normalises its embedding, so `embedding_scale` changes no answer in float32."""
    net = _Builder()
    x = net.add("stem/relu", "Relu", net.conv_norm("stem", "", INPUT, _WIDTHS[0]))
    x = net.add("stem/pool", "MaxPool", x, ksize=[1, 1, 3, 3], strides=[1, 1, 2, 2])
    for stage, width in enumerate(_WIDTHS, 1):
        x = net.block(f"layer{stage}.0", x, width, stride=min(stage, 2))
        x = net.block(f"layer{stage}.1", x, width, stride=1)
    x = net.add("head/pool", "ReduceMean", x, axes=[2, 3])
    embedding = net.dense("head/embedding", x, _EMBEDDING, embedding_scale / _WIDTHS[-1] ** 0.5)
    x = net.add("head/norm/square", "Square", embedding)
    x = net.add("head/norm/sum", "ReduceSum", x, axes=[1], keep_dims=True)
    x = net.add("head/norm/divide", "RealDiv", embedding, net.add("head/norm/sqrt", "Sqrt", x))
    net.add("head/softmax", "SoftmaxV2", net.dense("head/classifier", x, _CLASSES, 2.0))
    return net.nodes


class _Builder:
    """Runs each op as it is added, to give every BatchNorm the statistics that training would have."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._values = {INPUT: picture(0)}
        self._rng = np.random.default_rng(_SEED)

    def add(self, name: str, op_type: str, *inputs: str, weights: Any = (), **attributes: Any) -> str:
        node = Node(name, op_type, list(inputs), attributes, {k: v.astype("f4") for k, v in dict(weights).items()})
        self.nodes.append(node)
        self._values[name] = node(*(self._values[other] for other in inputs))
        return name

    def conv_norm(self, scope: str, suffix: str, x: str, width: int, stride: int = 1, gain: float = 1.0) -> str:
        name, size = f"{scope}/conv{suffix}", 3 if suffix != "_down" else 1
        shape = (width, self._values[x].shape[1], size, size)
        # Taps that agree keep shapes recognisable many layers down.
        taps = self._rng.normal(size=(*shape[:2], 1, 1)) + 0.5 * self._rng.normal(size=shape)
        power = np.square(_conv(self._values[x], taps.astype("f4"), [stride])).mean(axis=(0, 2, 3))
        taps /= np.sqrt(power)[:, None, None, None]
        if name == QUIET_LAYER:
            taps[QUIET_CHANNELS] *= 0.04
        x = self.add(name, "Conv2D", x, weights={"filter": taps}, strides=[1, 1, stride, stride])
        weights = {
            "mean": 0.2 * self._values[x].mean(axis=(0, 2, 3)),  # a data set's mean is milder than one picture's
            "variance": np.square(self._values[x]).mean(axis=(0, 2, 3)),
            "scale": gain * self._rng.uniform(0.7, 1.3, width),
            "offset": self._rng.normal(0, 0.1, width),
        }
        return self.add(f"{scope}/bn{suffix}", "BatchNorm", x, weights=weights, epsilon=1e-5)

    def block(self, scope: str, x: str, width: int, stride: int) -> str:
        shortcut = x if stride == 1 else self.conv_norm(scope, "_down", x, width, stride)
        y = self.add(f"{scope}/relu1", "Relu", self.conv_norm(scope, "1", x, width, stride))
        y = self.add(f"{scope}/add", "Add", self.conv_norm(scope, "2", y, width, gain=0.5), shortcut)
        return self.add(f"{scope}/relu2", "Relu", y)

    def dense(self, name: str, x: str, width: int, spread: float) -> str:
        weight = self._rng.normal(0, spread, (self._values[x].shape[1], width))
        return self.add(name, "MatMulV2", x, weights={"weight": weight, "bias": self._rng.normal(0, spread / 8, width)})
