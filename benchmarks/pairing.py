"""CPU time of `pair`, as the rows grow over many steps and ranks, and on one run if its folder is given.

Usage: python benchmarks/pairing.py [RUN]    where RUN holds device/, golden/ and graph.json
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import msacc_nb as ma

OPS, RANKS = 500, 8


def seconds(actual, golden, **options):
    start = time.process_time()
    rows = len(ma.pair(actual, golden, **options))
    return rows, time.process_time() - start


def spread(table, steps, ranks):
    places = pd.MultiIndex.from_product([range(steps), ranks], names=["step", "rank"]).to_frame(index=False)
    return places.merge(table.drop(columns=["step", "rank"]), how="cross")


def cases(steps):
    names = [f"layer{number}/op" for number in range(OPS)]
    graph = pd.DataFrame({"op": names, "inputs": [[], *([name] for name in names[:-1])]})
    part, whole = (ma.read_dump(dict.fromkeys(names, np.zeros(length))) for length in (2, 2 * RANKS))
    actual = spread(part, steps, range(RANKS))
    yield "by name", actual, actual, {}
    yield "graph, one golden for all", actual, part, {"graph": graph}
    yield "half missing", actual[actual["order"] % 2 == 0], actual, {"graph": graph}
    yield "mapping", actual, part, {"mapping": dict(zip(names, reversed(names), strict=True))}
    scoped = actual.assign(scope=[f"case{number}" for number in range(len(actual))], step=0, rank=0)
    yield "a scope for each row", scoped, scoped, {}
    yield "sharded", actual, spread(whole, steps, [None]), {"shard_axis": 0}


def main():
    print("| Case | Rows | CPU seconds | Microseconds a row |\n|---|---|---|---|")
    results = [(name, *seconds(a, g, **options)) for steps in (5, 50) for name, a, g, options in cases(steps)]
    for run in map(Path, sys.argv[1:]):
        best = min(seconds(run / "device", run / "golden", graph=run / "graph.json") for _ in range(3))
        results.append((f"{run.name}, files and graph read", *best))
    for name, rows, spent in results:
        print(f"| {name} | {rows:,} | {spent:.2f} | {1e6 * spent / rows:.0f} |")


if __name__ == "__main__":
    main()
