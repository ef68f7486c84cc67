"""Networks of other kinds than those in diagnosis_networks.py, in two halves.

`VARIED` is for tuning, and `HELD_BACK` for checking. The code allows for two ops of the latter, so a test that is
wholly free of tuning needs new networks.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def _gelu(net, x):
    return net.op("Gelu", lambda x: 0.5 * x * (1 + np.tanh(0.7978846 * (x + 0.044715 * x**3))), x)


def _mean(net, x, axes=-1):
    return net.op("ReduceMeanD", lambda x: x.mean(axes, keepdims=True), x)


def _windows(x, kernel, stride):
    padded = np.pad(x, ((0, 0), (0, 0), (kernel // 2,) * 2, (kernel // 2,) * 2))
    return sliding_window_view(padded, (kernel, kernel), (2, 3))[:, :, ::stride, ::stride]


def _fused_conv(net, x, n, m, kernel=3, stride=1, top=np.inf, floor=0.0):
    """A convolution, its bias and its activation as one op, as a compiler leaves them."""

    def run(x, w, b):
        y = np.tensordot(_windows(x, kernel, stride), w, ((1, 4, 5), (1, 2, 3))) + b
        return np.clip(y.transpose(0, 3, 1, 2), floor, top)

    weights = net.normal(m, n, kernel, kernel, scale=(2 / n) ** 0.5 / kernel), net.normal(m, scale=0.2)
    return net.weighted("Conv2D", run, x, *weights)


def _depthwise(net, x, n, kernel):
    def run(x, w):
        return np.einsum("nchwij,cij->nchw", _windows(x, kernel, 1), w)

    return net.weighted("DepthwiseConv2D", run, x, net.normal(n, kernel, kernel, scale=1.2 / kernel))


def _transposed(net, x, *order):
    return net.op("TransposeD", lambda x: x.transpose(order), x)


def perceptron(net):
    x, n = net.feed(net.normal(32, 96)), 96
    for m in (128, 128, 64, 160, 96, 96, 64):
        x, n = net.relu(net.dense(x, n, m, 1.4)), m
    net.dense(x, n, 40)


def experts(net):
    x = net.feed(net.normal(2, 40, 48))
    for _ in range(2):
        y = net.norm(x, 48)
        shares = net.softmax(net.dense(y, 48, 3, 2))
        for expert in range(3):
            result = net.dense(_gelu(net, net.dense(y, 48, 80, 1.4)), 80, 48, 1.4)
            x = net.add(x, net.op("Mul", lambda r, s, i=expert: r * s[..., i : i + 1], result, shares))


def moments(net):
    """The variance as E[x²] − E[x]²."""
    x = net.feed(net.normal(48, 64))
    for _ in range(3):
        x = net.op("Adds", lambda x: x + 1.5, net.dense(x, 64, 64))
        mean, of_squares = _mean(net, x), _mean(net, net.op("Square", np.square, x))
        variance = net.op("Sub", np.subtract, of_squares, net.op("Square", np.square, mean))
        spread = net.op("Sqrt", lambda v: np.sqrt(np.abs(v) + 1e-5), variance)
        x = net.op("Tanh", np.tanh, net.op("RealDiv", np.divide, net.op("Sub", np.subtract, x, mean), spread))


def logarithms(net):
    x = net.feed(net.normal(36, 56))
    for _ in range(3):
        powers = net.op("Exp", np.exp, net.op("Tanh", lambda x: 2 * np.tanh(x), net.dense(x, 56, 56)))
        total = net.op("ReduceSumD", lambda x: x.sum(-1, keepdims=True), powers)
        logs = net.op("Log", lambda x: np.log(np.abs(x) + 1e-4), net.op("RealDiv", np.divide, powers, total))
        x = net.op("Sub", np.subtract, logs, _mean(net, logs))


def mobile(net):
    x = _fused_conv(net, net.feed(net.normal(1, 3, 28, 28)), 3, 24, stride=2, top=6)
    for _ in range(4):
        y = net.op("Relu6", lambda x: np.clip(x, 0, 6), _depthwise(net, _fused_conv(net, x, 24, 72, 1, top=6), 72, 3))
        x = net.add(x, _fused_conv(net, y, 72, 24, 1, floor=-np.inf))
    _fused_conv(net, x, 24, 64, 1)


def plain_convolutions(net):
    x, n = net.feed(net.normal(2, 3, 24, 24)), 3
    for m in (24, 40, 64):
        for _ in range(3):
            x, n = _fused_conv(net, x, n, m), m
        x = net.op("MaxPoolV3", lambda x: _windows(x, 3, 2).max((4, 5)), x)
    net.dense(net.relu(net.dense(net.op("Flatten", lambda x: x.reshape(2, -1), x), 576, 128)), 128, 40)


def encoder(net):
    """Normalised after each sum, and wider than its sequence is long."""

    def heads(x):
        return net.op("TransposeD", lambda x: x.reshape(1, 32, 4, 32).swapaxes(1, 2), x)

    x = net.norm(net.feed(net.normal(1, 32, 128)), 128)
    for _ in range(2):
        q, k, v = (heads(net.dense(x, 128, 128, 1.3)) for _ in range(3))
        shares = net.softmax(net.op("BatchMatMulV2", lambda q, k: q @ k.swapaxes(2, 3) / 32**0.5, q, k))
        y = net.op("BatchMatMulV2", np.matmul, shares, v)
        y = net.op("TransposeD", lambda y: y.swapaxes(1, 2).reshape(1, 32, 128), y)
        x = net.norm(net.add(x, net.dense(y, 128, 128)), 128)
        x = net.norm(net.add(x, net.dense(_gelu(net, net.dense(x, 128, 256)), 256, 128)), 128)


def mixer(net):
    x = net.feed(net.normal(2, 36, 56))
    for _ in range(3):
        y = _transposed(net, net.norm(x, 56), 0, 2, 1)
        x = net.add(x, _transposed(net, net.dense(_gelu(net, net.dense(y, 36, 48)), 48, 36), 0, 2, 1))
        x = net.add(x, net.dense(_gelu(net, net.dense(net.norm(x, 56), 56, 112)), 112, 56))


def bottleneck(net):
    x, n = net.feed(net.normal(24, 200, mean=0.5)), 200
    for m in (120, 64, 32, 64, 120, 200):
        y = net.norm(net.dense(x, n, m), m, "BatchNorm", 0)
        x, n = net.op("Elu", lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))), y), m
    net.sigmoid(net.dense(x, n, n))


def routed(net):
    """Experts behind sigmoid gates that are divided by their sum."""
    x = net.feed(net.normal(56, 64))
    for _ in range(2):
        y = net.norm(x, 64, "RmsNorm")
        gates = [net.sigmoid(net.dense(y, 64, 1, 2)) for _ in range(2)]
        results = [net.dense(net.relu(net.dense(y, 64, 96, 1.4)), 96, 64) for _ in gates]
        mixed = net.add(*(net.mul(result, gate) for result, gate in zip(results, gates, strict=True)))
        x = net.add(x, net.op("RealDiv", np.divide, mixed, net.add(*gates)))


def channel_moments(net):
    """E[x²] − E[x]² over each channel of an image."""
    x, n = net.feed(net.normal(2, 3, 14, 14, mean=0.5)), 3
    for _ in range(3):
        x, n = _fused_conv(net, x, n, 32, floor=-np.inf), 32
        mean, of_squares = _mean(net, x, (2, 3)), _mean(net, net.mul(x, x), (2, 3))
        variance = net.op("Sub", np.subtract, of_squares, net.mul(mean, mean))
        gain = net.op("Rsqrt", lambda v: (np.abs(v) + 1e-3) ** -0.5, variance)
        x = net.relu(net.mul(net.op("Sub", np.subtract, x, mean), gain))


def kernel_attention(net):
    """Attention by positive features, with a division in place of the softmax."""
    x = net.feed(net.normal(2, 30, 40))
    for _ in range(2):
        q, k = (net.op("Exp", np.exp, net.dense(net.norm(x, 40), 40, 40, 0.7)) for _ in range(2))
        memory = net.op("BatchMatMulV2", lambda k, v: k.swapaxes(1, 2) @ v / 30, k, net.dense(x, 40, 40))
        total = net.op("ReduceSumD", lambda x: x.sum(-1, keepdims=True), net.mul(q, _mean(net, k, 1)))
        y = net.op("RealDiv", np.divide, net.op("BatchMatMulV2", np.matmul, q, memory), total)
        x = net.add(x, net.op("Log1p", lambda x: np.log1p(np.abs(x)), net.dense(y, 40, 40, 3)))


def dense_blocks(net):
    x, n = _fused_conv(net, net.feed(net.normal(1, 3, 20, 20)), 3, 32), 32
    for _ in range(2):
        for _ in range(3):
            y = _fused_conv(net, _fused_conv(net, x, n, 48, 1), 48, 24)
            x, n = net.op("ConcatD", lambda *parts: np.concatenate(parts, 1), x, y), n + 24
        x, n = net.op("AvgPool", lambda x: _windows(x, 3, 2).mean((4, 5)), _fused_conv(net, x, n, 40, 1)), 40


def wide_kernels(net):
    x = _fused_conv(net, net.feed(net.normal(2, 3, 20, 20)), 3, 32, stride=2, floor=-np.inf)
    for _ in range(3):
        y = net.norm(_transposed(net, _depthwise(net, x, 32, 5), 0, 2, 3, 1), 32)
        x = net.add(x, _transposed(net, net.dense(_gelu(net, net.dense(y, 32, 128)), 128, 32), 0, 3, 1, 2))


def rotary(net):
    angles = (np.arange(40)[:, None] * 0.7 ** np.arange(48)).astype(np.float32)

    def turned(x):
        a, b = x[..., :48], x[..., 48:]
        return np.concatenate([a * np.cos(angles) - b * np.sin(angles), a * np.sin(angles) + b * np.cos(angles)], -1)

    x = net.feed(net.normal(1, 40, 96))
    for _ in range(2):
        y = net.norm(x, 96, "RmsNorm")
        q, k = (net.op("RotaryMul", turned, net.dense(y, 96, 96, 1.3, 0)) for _ in range(2))
        shares = net.softmax(net.op("BatchMatMulV2", lambda q, k: q @ k.swapaxes(1, 2) / 96**0.5, q, k))
        x = net.add(x, net.dense(net.op("BatchMatMulV2", np.matmul, shares, net.dense(y, 96, 96)), 96, 96))
        y = net.norm(x, 96, "RmsNorm")
        x = net.add(x, net.dense(net.mul(_gelu(net, net.dense(y, 96, 192)), net.dense(y, 96, 192)), 192, 96))


def message_passing(net):
    links = (net.rng.random((70, 70)) < 0.08) + np.eye(70)
    x = net.feed(net.normal(70, 48))
    for _ in range(5):
        gathered = net.weighted("MatMulV2", lambda x, a: a @ x, x, links / np.sqrt(links.sum(1, keepdims=True)))
        x = net.op(
            "Softsign", lambda x: x / (1 + np.abs(x)), net.add(net.dense(gathered, 48, 48), net.dense(x, 48, 48))
        )


VARIED = (perceptron, experts, moments, logarithms, mobile, plain_convolutions, encoder, mixer)
HELD_BACK = (bottleneck, routed, channel_moments, kernel_attention, dense_blocks, wide_kernels, rotary, message_passing)
