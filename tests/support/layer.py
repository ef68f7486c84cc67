"""A chain of ops whose names are far from alphabetical, and files of it with chosen times."""

import os

import numpy as np

NAMES = ["embed", "norm", "q_proj", "attn", "o_proj", "gate", "act", "down"]


def chain(dtype="float16", faulty="", names=NAMES):
    """In execution order. The faulty op gives 1.25 times the right values."""
    rng = np.random.default_rng(0)
    x, run = rng.normal(size=(16, 32)), {}
    for name in names:
        x = x @ np.linalg.qr(rng.normal(size=(32, 32)))[0] * (1.25 if name == faulty else 1)
        x = run[name] = x.astype(dtype)
    return run


def saved(folder, run, order=None, gap=0.0, save=np.save, suffix="npy"):
    """The files' times are `gap` seconds apart, in `order` or else the run's."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in sorted(run):  # some file systems list a folder in the order of creation
        save(folder / f"{name}.{suffix}", run[name])
    for position, name in enumerate(order or run):
        os.utime(folder / f"{name}.{suffix}", ns=(1_760_000_000 * 10**9 + round(position * gap * 1e9),) * 2)
    return folder
