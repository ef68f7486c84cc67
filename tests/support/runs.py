"""Small runs for diagnosis, as dicts of arrays with a graph."""

import numpy as np
import pandas as pd

import msacc_nb as ma
from msacc_nb.readers.common.graph import Op


def f32(*values):
    return np.array(values, np.float32)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def noisy(golden, error, seed=1):
    """The golden with formless noise of exactly this rel_l2_error."""
    noise = normal(*golden.shape, seed=seed + 1000)
    return (golden + noise * (error * np.linalg.norm(golden) / np.linalg.norm(noise))).astype(np.float32)


def graph(**ops):
    """Each op is "Type input input...". An input is an op's name, for its output 0, or a tensor's."""
    rows = []
    for name, text in ops.items():
        op_type, *inputs = text.split()
        rows.append(Op(name, op_type, [x if ":" in x else f"{x}:output:0" for x in inputs], [], {}, []))
    return pd.DataFrame(rows)


def one(actual, golden, **options):
    """The row of a single pair."""
    return ma.compare({"y": actual}, {"y": golden}, **options).iloc[0]


def with_errors(errors, ops=None, shape=(20, 30)):
    """A comparison in which each op has formless error of the given size."""
    golden = {name: normal(*shape, seed=seed) for seed, name in enumerate(errors)}
    actual = {name: noisy(golden[name], error, seed) for seed, (name, error) in enumerate(errors.items())}
    return ma.compare(actual, golden, graph=ops)


def verdicts(table):
    return dict(zip(table["tensor"].str.removesuffix(":output:0"), table["verdict"], strict=True))


def suspects(table):
    return ma.diagnose(table)["op"].tolist()


def dump_at(arrays, types=None, **place):
    """A tensor table of one step or rank."""
    table = ma.read_dump(arrays).assign(**place)
    return table.assign(op_type=[(types or {}).get(op, "") for op in table["op"]])


def chain(count, dtype=np.float16, faults=(), names=None, shape=(64, 128)):
    """Orthogonal products, which neither shrink nor swell error. `faults` change outputs, by position."""
    rng, run, faults = np.random.default_rng(0), {}, dict(faults)
    x = rng.standard_normal(shape, np.float32)
    turns = [np.linalg.qr(rng.standard_normal(shape[-1:] * 2))[0].astype(np.float32) for _ in range(3)]
    for position in range(count):
        x = faults.get(position, np.positive)(x.astype(np.float32) @ turns[position % 3]).astype(dtype)
        run[names[position] if names else f"op{position}"] = x
    return run


def passes(*arguments, **options):
    try:
        ma.assert_healthy(*arguments, **options)
    except AssertionError:
        return False
    return True
