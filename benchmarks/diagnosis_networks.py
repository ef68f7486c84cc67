"""Small networks with random weights, a simulated device, and faults to plant in it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


class Op(NamedTuple):
    name: str
    type: str
    inputs: list[str]
    run: Callable  # run(weights, *inputs)


@dataclass
class Net:
    rng: np.random.Generator
    weights: dict = field(default_factory=dict)
    ops: list[Op] = field(default_factory=list)

    def op(self, type, run, *inputs):
        return self._add(type, lambda w, *values: run(*values), inputs)

    def weighted(self, type, run, x, *arrays):
        keys = [f"{len(self.ops)}.{i}" for i in range(len(arrays))]
        self.weights |= {key: np.asarray(array, np.float32) for key, array in zip(keys, arrays, strict=True)}
        return self._add(type, lambda w, x: run(x, *(w[key] for key in keys)), [x])

    def _add(self, type, run, inputs):
        self.ops.append(Op(f"n{len(self.ops)}", type, list(inputs), run))
        return self.ops[-1].name

    def normal(self, *shape, scale=1.0, mean=0.0):
        return (self.rng.standard_normal(shape) * scale + mean).astype(np.float32)

    def feed(self, array):
        return self.op("Data", lambda: array)

    def dense(self, x, n, m, gain=1.0, bias=0.1):
        weights = self.normal(n, m, scale=gain / n**0.5), self.normal(m, scale=bias)
        return self.weighted("MatMul", lambda x, w, b: x @ w + b, x, *weights)

    def conv(self, x, n, m):
        def run(x, w):
            windows = sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 3), (2, 3))
            return np.tensordot(windows, w, ((1, 4, 5), (1, 2, 3))).transpose(0, 3, 1, 2)

        return self.weighted("Conv2D", run, x, self.normal(m, n, 3, 3, scale=(2 / 9 / n) ** 0.5))

    def norm(self, x, n, type="LayerNorm", axes=-1):
        def run(x, gain):
            x = x if type == "RmsNorm" else x - x.mean(axes, keepdims=True)
            return x / np.sqrt((x * x).mean(axes, keepdims=True) + 1e-5) * gain

        return self.weighted(type, run, x, self.normal(*np.atleast_1d(n), scale=0.2, mean=1))

    def relu(self, x):
        return self.op("Relu", lambda x: np.maximum(x, 0), x)

    def sigmoid(self, x):
        return self.op("Sigmoid", _sigmoid, x)

    def add(self, x, y):
        return self.op("Add", np.add, x, y)

    def mul(self, x, y):
        return self.op("Mul", np.multiply, x, y)

    def softmax(self, x):
        return self.op("Softmax", lambda x: (e := np.exp(x - x.max(-1, keepdims=True))) / e.sum(-1, keepdims=True), x)


def _sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def residual(net):
    x = net.conv(net.feed(net.normal(2, 3, 12, 12)), 3, 32)
    for _ in range(4):
        y = net.relu(net.norm(net.conv(x, 32, 32), (32, 1, 1), "BatchNorm", (0, 2, 3)))
        x = net.relu(net.add(x, net.conv(y, 32, 32)))
    net.dense(net.op("ReduceMean", lambda x: x.mean((2, 3)), x), 32, 40)


def attention(net):
    def heads(x):
        return x.reshape(2, 24, 4, 16).swapaxes(1, 2)

    x = net.feed(net.normal(2, 24, 64))
    for _ in range(3):
        y = net.norm(x, 64)
        q, k, v = (net.dense(y, 64, 64, 1.5) for _ in range(3))
        scores = net.op("BatchMatMul", lambda q, k: heads(q) @ heads(k).swapaxes(2, 3) / 4, q, k)
        y = net.op("BatchMatMul", lambda p, v: (p @ heads(v)).swapaxes(1, 2).reshape(2, 24, 64), net.softmax(scores), v)
        x = net.add(x, net.dense(y, 64, 64))


def recurrent(net):
    state = net.feed(net.normal(16, 48, scale=0.5))
    for _ in range(8):
        mixed = net.add(net.dense(state, 48, 48, 1.3), net.dense(net.feed(net.normal(16, 24)), 24, 48, 0.5))
        state = net.op("Tanh", np.tanh, mixed)


def cancelling(net):
    x = net.feed(net.normal(32, 64))
    for _ in range(3):
        raised = net.dense(x, 64, 64, bias=10)
        mean = net.op("ReduceMean", lambda x: x.mean(0, keepdims=True), raised)
        x = net.relu(net.dense(net.op("Sub", np.subtract, raised, mean), 64, 64, 1.4))
    net.softmax(net.dense(x, 64, 32, 3))


def gated(net):
    x = net.feed(net.normal(3, 20, 48))
    for _ in range(4):
        y = net.norm(x, 48, "RmsNorm")
        gate = net.op("Swish", lambda x: x * _sigmoid(x), net.dense(y, 48, 96))
        x = net.add(x, net.dense(net.mul(gate, net.dense(y, 48, 96)), 96, 48))


def normalising(net):
    x = net.feed(net.normal(40, 72, mean=3))
    for _ in range(3):
        x = net.dense(x, 72, 72, bias=1)
        centred = net.op("Sub", np.subtract, x, net.op("ReduceMean", lambda x: x.mean(-1, keepdims=True), x))
        variance = net.op("ReduceMean", lambda x: x.mean(-1, keepdims=True), net.op("Square", np.square, centred))
        x = net.relu(net.mul(centred, net.op("Rsqrt", lambda x: (np.abs(x) + 1e-5) ** -0.5, variance)))


def lstm(net):
    hidden, cell = net.feed(net.normal(12, 40, scale=0.5)), net.feed(net.normal(12, 40))
    for _ in range(3):
        keep, write, show = (net.sigmoid(net.dense(hidden, 40, 40, 3, 1)) for _ in range(3))
        new = net.op("Tanh", np.tanh, net.dense(hidden, 40, 40, 3))
        cell = net.add(net.mul(keep, cell), net.mul(write, new))
        hidden = net.mul(show, net.op("Tanh", np.tanh, cell))


def u_net(net):
    x, skips = net.feed(net.normal(1, 3, 24, 24, mean=0.5)), []
    for n in (3, 24):
        skips.append(net.relu(net.conv(x, n, 24)))
        x = net.op("MaxPool", lambda x: sliding_window_view(x, (2, 2), (2, 3))[:, :, ::2, ::2].max((4, 5)), skips[-1])
    for skip in reversed(skips):
        x = net.op("Resize", lambda x: x.repeat(2, 2).repeat(2, 3), net.relu(net.conv(x, 24, 24)))
        x = net.conv(net.op("Concat", lambda *parts: np.concatenate(parts, 1), x, skip), 48, 24)
        x = net.relu(net.norm(x, (24, 1, 1), "InstanceNorm", (2, 3)))
    net.sigmoid(x)


def excited(net):
    x = net.conv(net.feed(net.normal(2, 3, 10, 10, mean=1)), 3, 40)
    for _ in range(3):
        y = net.op(
            "Relu6", lambda x: np.clip(x, 0, 6), net.norm(net.conv(x, 40, 40), (40, 1, 1), "GroupNorm", (1, 2, 3))
        )
        gate = net.sigmoid(net.dense(net.op("ReduceMean", lambda x: x.mean((2, 3)), y), 40, 40, 3))
        x = net.add(x, net.op("Mul", lambda y, gate: y * gate[..., None, None], y, gate))


def decoder(net):
    x = net.weighted("Gather", lambda i, w: w[i], net.feed(net.rng.integers(0, 90, (2, 32))), net.normal(90, 48))
    for _ in range(2):
        q, k, v = (net.dense(net.norm(x, 48), 48, 48, 2) for _ in range(3))
        scores = net.op("BatchMatMul", lambda q, k: q @ k.swapaxes(1, 2) / 7, q, k)
        powers = net.op("Exp", lambda s: np.exp(s - s.max(-1, keepdims=True)), scores)
        shares = net.op("RealDiv", lambda e: e / e.sum(-1, keepdims=True), powers)
        x = net.add(x, net.op("BatchMatMul", np.matmul, shares, v))
    net.op("LogSoftmax", lambda x: x - np.log(np.exp(x).sum(-1, keepdims=True)), net.dense(x, 48, 90))


def differencing(net):
    x = net.feed(net.normal(4, 30, 36))
    for _ in range(3):
        raised = net.op("Adds", lambda x: x + 24, net.dense(x, 36, 36))
        lowered = net.op("Adds", lambda x: x - 24, raised)
        totals = net.op("Cumsum", lambda x: x.cumsum(1), lowered)
        steps = net.op("Sub", lambda x: np.diff(x, axis=1, prepend=np.float32(0)), totals)
        x = net.op("LeakyRelu", lambda x: np.maximum(x, x / 5), steps)


def gru(net):
    state = net.feed(net.normal(20, 32, scale=0.5))
    for _ in range(4):
        update, reset = (net.sigmoid(net.dense(state, 32, 32, 2, 0.5)) for _ in range(2))
        new = net.op("Tanh", np.tanh, net.dense(net.mul(reset, state), 32, 32, 3))
        state = net.add(state, net.mul(update, net.op("Sub", np.subtract, new, state)))


FIRST_SET = (
    *(residual, attention, recurrent, cancelling, gated, normalising),
    *(lstm, u_net, excited, decoder, differencing, gru),
)


def build(network, seed):
    net = Net(np.random.default_rng(seed))
    network(net)
    return net


def forward(net, weights, rounded, faults, known=()):
    """Every op's output, `rounded`. `known` are a run's values before the first fault, which need no repeating."""
    values = {}
    with np.errstate(all="ignore"):
        for op in net.ops:
            if op.name in faults:
                known = ()
            if op.name in known:
                values[op.name] = known[op.name]
                continue
            y = op.run(weights, *(widened(values[name]) for name in op.inputs))
            y = faults[op.name](y) if op.name in faults else y
            values[op.name] = rounded(np.ascontiguousarray(y)) if y.dtype.kind == "f" else y
    return values


def widened(x):
    return x if x.dtype.kind == "i" else x.astype(np.float32)


def varied_faults(rng):
    """One fault of each kind, with a size and a form drawn at random."""
    size, form = rng.uniform(0.08, 0.3), rng.integers(3)

    def channel(y):
        y = y.copy()
        lanes = np.moveaxis(y, 1, -1) if y.ndim == 4 else y
        first = int(size * lanes.shape[-1])
        lanes[..., first : first + 3] *= (0, -1, 2)[form]
        return y

    def tail(y):
        flat = y.flatten()
        count = max(int(flat.size * size / 8), 8)
        flat[-count:] = (0, np.abs(y).mean(), np.resize(flat, count)[::-1])[form]
        return flat.reshape(y.shape)

    def saturation(y):
        limit = np.quantile(np.abs(y[y != 0]), 1 - size / 3)
        return np.clip(y, -limit, limit)

    def precision(y):
        step = np.abs(y).max() * size / 2
        return np.round(y / step) * step

    return {
        "scale": lambda y: y * (1 + size if form else 1 - size),
        "offset": lambda y: y + size * y.std() * (1 if form else -1),
        "channel": channel,
        "tail": tail,
        "overflow": lambda y: np.where(y >= np.quantile(y, 0.999), np.inf if form else np.nan, y),
        "saturation": saturation,
        "layout": lambda y: y.swapaxes(-1, -2).reshape(y.shape) if form else y[..., ::-1],
        "precision": precision,
    }
