"""Record each model's healthy and faulty runs."""

import re
import shutil
from itertools import product

import numpy as np
import torch

from benchmarks.real_models.bugs import BUGS
from benchmarks.real_models.models import prepared, record

DTYPES = (torch.bfloat16, torch.float16)


def runs(model, folder, seed, device="cpu"):
    """Yield a dict for each: its `way`, `dtype`, `bug` and `culprits`, and the folders of three recordings."""
    rng = np.random.default_rng(seed)
    weights, inputs = model.load(), model.inputs(rng)

    def recorded(way, dtype, bug="", culprits=()):
        is_golden = dtype == torch.float32
        copy = prepared(weights, way, dtype, "cpu" if is_golden else device, is_golden)
        for name in culprits:
            BUGS[bug].plant(copy.get_submodule(name))
        place = folder / re.sub(r"\W+", "-", f"{way} {dtype} {bug} {len(culprits)}")
        shutil.rmtree(place, ignore_errors=True)
        record(copy, inputs, way, place)
        return str(place)

    goldens = {way: recorded(way, torch.float32) for way in model.ways}
    healthy = {(way, dtype): recorded(way, dtype) for way, dtype in product(model.ways, DTYPES)}

    def run(way, dtype, bug="", culprits=()):
        folders = {"golden": goldens[way], "healthy": healthy[way, dtype]}
        folders["actual"] = recorded(way, dtype, bug, culprits) if bug else healthy[way, dtype]
        return {"way": way, "dtype": str(dtype).removeprefix("torch."), "bug": bug, "culprits": culprits, **folders}

    yield from (run(way, dtype) for way, dtype in healthy)
    for (name, bug), dtype in product(BUGS.items(), DTYPES):
        way = bug.way if len(model.ways) > 1 else model.ways[0]
        if way not in model.ways:
            continue
        modules = prepared(weights, way, torch.float32, "meta", is_golden=False).named_modules()
        if fitting := [path for path, module in modules if bug.fits(module)]:
            chosen = fitting[rng.integers(len(fitting))]
            in_every_layer = [path for path in fitting if re.sub(r"\d+", "", path) == re.sub(r"\d+", "", chosen)]
            yield run(way, dtype, name, in_every_layer if rng.random() < 0.25 else [chosen])
