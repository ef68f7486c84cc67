"""A residual network in NumPy, dumped as two implementations would dump it."""

import ml_dtypes
import numpy as np
import pandas as pd

import msacc_nb as ma

WIDTH, INNER = 48, 80


def stack(layers=6, batch=2, tokens=9, seed=0, dtype="float32", branch=0.3):
    """Each layer adds little to the stream, so neighbours on it are nearly equal."""
    rng, run = np.random.default_rng(seed), {}

    def kept(name, value):
        run[name] = value.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
        return run[name].astype("float32")

    def product(x, width):
        return x @ (rng.normal(size=(x.shape[-1], width)) / np.sqrt(x.shape[-1]))

    x = kept("embed", rng.normal(size=(batch, tokens, WIDTH)))
    for layer in range(layers):
        normal = x / np.sqrt((x * x).mean(-1, keepdims=True))
        normal = kept(f"layers.{layer}.norm", normal * rng.uniform(0.3, 1.7, WIDTH))
        gate, up = (kept(f"layers.{layer}.{name}", product(normal, INNER)) for name in ("gate", "up"))
        mixed = kept(f"layers.{layer}.act", np.tanh(gate) + up)
        x = kept(f"layers.{layer}", x + kept(f"layers.{layer}.down", branch * product(mixed, WIDTH)))
    kept("head", product(x, 101))
    return run


def other_name(name):
    names = {"embed": "wte", "head": "logits", "norm": "ln", "gate": "w1", "up": "w3", "act": "glu", "down": "w2"}
    return "/".join(names.get(part, part.replace("layers", "block")) for part in name.split("."))


def renamed(run, name=other_name):
    return {name(key): value for key, value in run.items()}


def fused(run, groups=1):
    """With `gate` and `up` in one tensor, taking turns in so many groups."""
    found = {}
    for name, value in run.items():
        if name.endswith(".up"):
            parts = [one.reshape(*one.shape[:-1], groups, -1) for one in (run[name[:-2] + "gate"], value)]
            found[name[:-2] + "both"] = np.concatenate(parts, -1).reshape(*value.shape[:-1], -1)
        elif not name.endswith(".gate"):
            found[name] = value
    return found


def goldens(table):
    """By op: its goldens' ops."""
    rows = table[table["status"] != "missing"].fillna({"golden_tensor": ""})
    return dict(zip(rows["op"], rows["golden_tensor"].str.replace(":output:0", ""), strict=True))


def as_parts(runs, column):
    """One table of several dumps, as its steps or ranks."""
    return pd.concat([ma.read_dump(run).assign(**{column: number}) for number, run in enumerate(runs)])
