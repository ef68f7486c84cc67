"""A small residual network, run in NumPy and written as msprobe writes it. Each call knows which call it truly is."""

from collections import Counter

import numpy as np

from tests.support.msprobe import call, write_process


class EagerRun:
    """`changes` maps (layer, what) to True. The other arguments are how this implementation spells things."""

    def __init__(self, changes=(), *, layers=4, level="mix", maker="Llama", prefix="", noise=0.0, seed=0, names=None):
        self.calls, self.parents, self.truth = {}, {}, {}
        self._counts, self._open, self._tape = Counter(), [], []
        self._changes, self._level, self._maker, self._prefix = set(changes), level, maker, prefix
        self._noise, self._seed, self._names = noise, seed, names or {}
        self._rounding = np.random.default_rng(seed + 1)
        x = self._weight("x", 0, (6, 8))
        for layer in range(layers):
            x = self._module(f"layers.{layer}", f"{maker}Layer", x, lambda x, layer=layer: self._layer(x, layer))

    def _weight(self, name, layer, shape=(8, 8)):
        values = np.random.default_rng([self._seed, layer, *name.encode()]).standard_normal(shape) / 3
        return (values * (1.5 if (layer, f"wrong {name}") in self._changes else 1)).astype("float32")

    def _function(self, api, truth, inputs, output):
        output = (output * (1 + self._noise * self._rounding.standard_normal(output.shape))).astype("float32")
        name = f"{api}.{self._counts[api]}.forward"
        self._counts[api] += 1
        if self._level != "L0":
            self.calls[name], self.truth[name] = call(inputs, output), truth
            if self._open:
                self._open[-1].append(name)
        if not truth.startswith("extra"):
            self._tape.append((name, truth, output))
        return output

    def _module(self, path, kind, x, forward, **parameters):
        if self._level == "L1":
            return forward(x)
        self._open.append([])
        output = forward(x)
        spelt = ".".join(self._names.get(part, part) for part in f"{path}.{kind}".split("."))
        name = f"Module.{self._prefix}{spelt}.forward.{self._counts[path]}"
        self._counts[path] += 1
        self.calls[name], self.truth[name] = call([x], output) | {"parameters": parameters}, path
        self.parents |= dict.fromkeys(self._open.pop(), name)
        if self._open:
            self._open[-1].append(name)
        return output

    def _linear(self, x, layer, name):
        weight = self._weight(name, layer)

        def forward(x):
            for what, probe in (
                ("probe", self._weight("probe", layer)),
                ("sound copy", self._weight(name, layer) / 1.5),
            ):
                if (layer, f"{what} before {name}") in self._changes:
                    self._function("Functional.linear", "extra", [x, probe], x @ probe.T)
            return self._function("Functional.linear", f"{name} {layer}", [x, weight], x @ weight.T)

        return self._module(f"layers.{layer}.{name}", "Linear", x, forward, weight=weight)

    def _layer(self, x, layer):
        def has(what):
            return (layer, what) in self._changes

        h = self._linear(x, layer, "up")
        if has("add zero"):
            h = self._function("Tensor.__add__", "extra", [h, 0], h)
        if has("add one"):
            h = self._function("Tensor.__add__", "extra", [h, 1], h + 1)
        if has("relu"):
            h = self._function("Torch.relu", f"tanh {layer}", [h], np.maximum(h, 0))
        elif not has("no tanh"):
            h = self._function("Torch.tanh", f"tanh {layer}", [h], np.tanh(h))
        h = self._linear(h, layer, "down")
        return self._function("Tensor.__add__", f"add {layer}", [x, h], x + h)

    def backward(self):
        """Only the names of these gradients are true to life."""
        for name, truth, output in reversed(self._tape):
            name = name.replace("forward", "backward")
            self.calls[name], self.truth[name] = {"input": [output * 2], "output": [output * 3]}, f"{truth} back"
        return self

    def write(self, folder, mode="statistics", stop=None):
        calls = dict(list(self.calls.items())[:stop])
        write_process(folder / "step0" / "rank0", calls, mode, self.parents)
        return folder


def wrong_pairs(table, run, golden):
    """The outputs that are compared with an output of another call."""
    rows = table[(table["status"] == "compared") & (table["io"] == "output")]
    ops = rows["golden_tensor"].str.rsplit(":", n=2)
    return [
        (op, other)
        for op, (other, io, _) in zip(rows["op"], ops, strict=True)
        if io == "output" and run.truth[op] != "extra" and run.truth[op] != golden.truth[other]
    ]


def unpaired(table, run):
    """The calls with no golden, other than those that only this run makes."""
    rows = table[(table["status"] == "unmatched") & (table["io"] == "output")]
    return [op for op in rows["op"] if run.truth[op] != "extra"]
