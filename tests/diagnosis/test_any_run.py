"""Whatever the shapes, types and faults, the verdict is given, and the gate and `diagnose` agree."""

import numpy as np
import pandas as pd
import pytest
from ml_dtypes import bfloat16

import msacc_nb as ma
from tests.support.runs import dump_at, passes

SHAPES = [
    (),
    (1,),
    (0, 3),
    (5,),
    (40,),
    (2, 1),
    (2, 8),
    (16, 4),
    (16, 32),
    (32, 32),
    (1, 1, 32),
    (2, 8, 32),
    (2, 2, 8, 8),
    (1, 2, 3, 2, 2),
]
DTYPES = [np.float32, np.float16, bfloat16, np.float64, np.int64, np.int8, np.bool_, np.complex64]
TYPES = ["", "", "MatMul", "Attention", "Softmax", "Dropout", "TopK", "Div", "Add", "ReduceSum", "Parameter", "Conv2D"]
NAMES = ["attention_mask", "fc.weight", "fc.weight.grad", "a", "b", "c", "d", "d:output:1"]
FAULTS = [
    *[lambda x, rng: x] * 4,
    lambda x, rng: x + 0.3 * rng.standard_normal(x.shape),
    lambda x, rng: x * 0,
    lambda x, rng: x * 2,
    lambda x, rng: x + 1,
    lambda x, rng: np.flip(x),
    lambda x, rng: np.clip(x, -0.5, 0.5),
    lambda x, rng: np.round(x),
    lambda x, rng: np.where(rng.random(x.shape) < 0.2, rng.choice([np.nan, np.inf, -np.inf, -1e9, 0]), x),
]


def random_run(rng):
    def pick(options):
        return options[rng.integers(len(options))]

    names = rng.permutation(NAMES)[: rng.integers(1, len(NAMES))].tolist()
    usual = pick(SHAPES), pick(DTYPES[:3])
    forms = {name: (pick([usual[0], pick(SHAPES)]), pick([usual[1], pick(DTYPES)])) for name in names}
    types, sides = {name: pick(TYPES) for name in names}, ([], [])
    for step in range(rng.integers(1, 3)):
        actual, golden = {}, {}
        for name, (shape, dtype) in forms.items():
            values = np.asarray(pick([np.positive, np.abs, np.zeros_like, np.positive])(rng.standard_normal(shape) * 3))
            golden[name] = values.astype(np.float32 if dtype in DTYPES[:3] else dtype)
            actual[name] = np.asarray(pick(FAULTS)(values, rng)).astype(dtype)
        for side, arrays in zip(sides, (actual, golden), strict=True):
            side.append(dump_at(arrays, types, step=step))
    return map(pd.concat, sides)


@pytest.mark.parametrize("seed", [*range(100), 284, 299])
def test_every_run_gets_a_verdict(seed):
    with np.errstate(all="ignore"):
        actual, golden = random_run(np.random.default_rng(seed))
    table = ma.compare(actual, golden)
    found = ma.diagnose(table)
    assert found["evidence"].all()
    assert "1e+12" not in ma.finding(table)
    assert found.empty or not passes(table)
    assert not (table["verdict"] == "affected").any() or not found.empty
    is_lost = (table["nonfinite_mismatches"] > 0) & ~table["evidence"].str.contains("mask|generation")
    assert "ok" not in set(table["verdict"][is_lost & table.get("padded", table["elements"] * np.nan).isna()])
