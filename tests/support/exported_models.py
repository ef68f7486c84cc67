"""Small PyTorch models with what makes an export hard to pair, and their exports by each of PyTorch's exporters."""

import io
import warnings
from typing import Any

import onnx
import torch
from torch import nn

EXPORTERS = ("script", "dynamo", "unoptimised")


class Residual(nn.Module):
    """Folded batch norms, one activation called twice and in place, and a sum in place."""

    def __init__(self, inner: int, outer: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inner, outer, 3, padding=1, bias=False), nn.BatchNorm2d(outer)
        self.relu = nn.ReLU(inplace=True)
        self.conv2, self.bn2 = nn.Conv2d(outer, outer, 3, padding=1), nn.BatchNorm2d(outer)
        self.shortcut = nn.Identity()
        if inner != outer:
            self.shortcut = nn.Sequential(nn.Conv2d(inner, outer, 1, bias=False), nn.BatchNorm2d(outer))

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += self.shortcut(x)
        return self.relu(out)


class Vision(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.BatchNorm2d(8), nn.MaxPool2d(2))
        self.layer1 = nn.Sequential(Residual(8, 8), nn.Sequential(Residual(8, 16), nn.Dropout(0.5)))
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(16, 32), nn.BatchNorm1d(32), nn.SiLU(), nn.Linear(32, 10))

    def forward(self, image):
        return self.head(self.pool(self.layer1(self.stem(image))))


class RmsNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.rand(width) + 0.5)

    def forward(self, x):
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5))


class Gates(nn.Module):
    """Two results of one shape, returned in the order opposite to that in which they are made."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.left, self.right = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, x):
        first, second = self.left(x).sigmoid(), self.right(x).tanh()
        return second, first


class Mixer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.out, self.drop = nn.Linear(width, 3 * width), nn.Linear(width, width), nn.Dropout(0.1)

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        weights = (q @ k.transpose(1, 2) * 0.25).softmax(-1)
        return self.drop(self.out(self.drop(weights) @ v)), weights


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.mixer, self.gates = RmsNorm(width), Mixer(width), Gates(width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 48), nn.GELU(), nn.Linear(48, width, bias=False))

    def forward(self, x):
        x = x + self.mixer(self.norm(x))[0]
        value, gate = self.gates(x)
        return x + self.mlp(value * gate + value)


class Text(nn.Module):
    """As many tokens as features, so that a transposed tensor keeps its shape."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.embed = nn.Embedding(50, width)
        self.stages = nn.ModuleDict({"a": nn.ModuleList([Layer(width), Layer(width)])})
        self.shared, self.across = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, ids, shift):
        x = self.embed(ids) + shift
        for layer in self.stages["a"]:
            x = layer(x)
        x = self.shared(self.shared(x)).flip(0)
        return self.across(x.transpose(1, 2)).transpose(1, 2), x


class Turning(nn.Module):
    """Where two follow each other, an optimiser cancels the transpositions between them."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(16, 16) / 4)

    def forward(self, x):
        return (x.transpose(1, 2) @ self.weight).tanh().transpose(1, 2)


class Siamese(nn.Module):
    """Modules that are called back to back, under two names, or for nothing, and an input that nothing reads."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.act, self.unused = Layer(16), nn.Tanh(), nn.Linear(16, 3)
        self.turning = nn.Sequential(Turning(), Turning(), Turning())
        self.fc, self.fc_1 = nn.Linear(16, 16), nn.Linear(16, 16)
        self.tail = nn.Sequential(nn.Linear(16, 16), self.act, nn.Linear(16, 16), self.act, self.fc)
        self.relu, self.relu6, self.last = nn.ReLU(), nn.ReLU6(), nn.Linear(16, 16, bias=False)

    def forward(self, left, right, ignored):
        left, right = self.encoder(left), self.encoder(right)
        self.unused(left)
        x = self.tail(self.fc(self.fc_1(self.fc(self.turning(left - right)))))
        x = self.relu6(self.relu(x))[:, 0]
        return {"score": self.last(x) + x, "left": left}


class Wrapped(nn.Module):
    """As people wrap a model to export it: arguments in order, and the first result only."""

    def __init__(self, model: nn.Module, *keys: str) -> None:
        super().__init__()
        self.model, self.keys = model, keys

    def forward(self, *args):
        return self.model(**dict(zip(self.keys, args, strict=True)))[0]


def built(name: str) -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    torch.manual_seed(0)
    if name == "text":
        return Text().eval(), (torch.randint(50, (2, 16)), torch.randn(2, 16, 16))
    if name == "siamese":
        return Siamese().eval(), tuple(torch.randn(3, 2, 16, 16))
    model = Vision()
    for part in model.modules():
        if isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d):
            for values in (part.weight.data, part.bias.data, part.running_mean, part.running_var):
                values.uniform_(0.3, 1.2)
    return model.eval(), (torch.randn(4, 3, 14, 14),)


def exported(model: nn.Module, inputs: Any, exporter: str, **options: Any) -> onnx.ModelProto:
    args, kwargs = ((), inputs) if isinstance(inputs, dict) else (inputs, None)
    with warnings.catch_warnings(action="ignore"):
        if exporter == "script":
            torch.onnx.export(model, args, file := io.BytesIO(), kwargs=kwargs, dynamo=False, **options)
            return onnx.load_from_string(file.getvalue())
        options |= {"dynamo": True, "optimize": exporter == "dynamo", "verbose": False}
        return torch.onnx.export(model, args, kwargs=kwargs, **options).model_proto
