"""Plant faults in simulated half-precision runs, and count how often `diagnose` names them.

    python benchmarks/diagnosis.py [--bench FOLDER] [--sets first varied held-back pretrained] [--rounds N] [--seed N]

FOLDER holds make_run.py, whose pretrained networks and faults make the set "pretrained". They need huggingface_hub,
safetensors, tokenizers, scikit-learn and pillow.
"""

import argparse
import sys
from collections import defaultdict
from functools import partial
from itertools import cycle, product

import ml_dtypes
import numpy as np
import pandas as pd
from diagnosis_more_networks import HELD_BACK, VARIED
from diagnosis_networks import FIRST_SET, build, forward, varied_faults, widened

import msacc_nb as ma
from msacc_nb.readers.common.graph import Op

FIRST, KIND, SMALL, TWO, ALONE, HEALTHY = MEASURES = (
    "culprit ranked first",
    "`kind` right",
    "a 1% scale fault in float16, ranked first",
    "two faults, both in the top three",
    "one fault, and no other op named",
    "healthy runs with no suspect",
)
SETS = {"first": FIRST_SET, "varied": VARIED, "held-back": HELD_BACK}
VIEWS = ("graph", "order", "graph and inputs", "inputs")


class Device:
    """A network in one dtype, beside its float32 golden."""

    def __init__(self, net, dtype, golden):
        self.net, self.golden, self.dtype = net, golden, dtype
        self.rounded = partial(np.asarray, dtype=getattr(ml_dtypes, dtype, dtype))
        self.weights = {key: widened(self.rounded(value)) for key, value in net.weights.items()}
        self.healthy = forward(net, self.weights, self.rounded, {})
        self.graph = pd.DataFrame(
            [Op(op.name, op.type, [f"{x}:output:0" for x in op.inputs], [], {}, []) for op in net.ops]
        )

    def compare(self, faults, view):
        actual = forward(self.net, self.weights, self.rounded, faults, self.healthy)
        sides = [self._dump(values, "inputs" in view) for values in (actual, self.golden)]
        table = ma.compare(*sides, graph=self.graph if "graph" in view else None, progress=False)
        ma.forget_arrays()
        return table

    def _dump(self, values, with_inputs):
        dump = {}
        for op in self.net.ops:
            dump |= {f"{op.name}:input:{slot}": values[name] for slot, name in enumerate(op.inputs) if with_inputs}
            dump[op.name] = values[op.name]
        return dump

    def victim(self, rng, fault):
        """A random op that the fault changes by more than rounding does."""
        for index in rng.permutation(np.arange(2, len(self.net.ops))):
            op = self.net.ops[index]
            y = self.golden[op.name]
            if op.inputs and not np.linalg.norm(fault(y) - y) <= 2 * np.linalg.norm(widened(self.rounded(y)) - y):
                return op.name
        raise ValueError("the fault changes no op")


def first_low_cosine(table):
    return table.loc[(table["cosine"] < 0.99) & (table["io"] == "output"), "op"].tolist()


def trials(device, rng, faults_of, views):
    """Yield the view, the planted faults by op, and the measure that a trial is for."""
    for kind, fault in faults_of(rng).items():
        yield next(views), {device.victim(rng, fault): (kind, fault)}, FIRST
    for _ in range(2):
        if device.dtype == "float16":
            yield next(views), {device.victim(rng, lambda y: y * 1.01): ("scale", lambda y: y * 1.01)}, SMALL
    for _ in range(3):
        # Nothing can be seen behind a NaN, so an overflow is never one of a pair.
        faults = [item for item in faults_of(rng).items() if item[0] != "overflow"]
        pair = {device.victim(rng, faults[i][1]): faults[i] for i in rng.integers(len(faults), size=2)}
        if len(pair) == 2:
            yield next(views), pair, TWO


def evaluate(name, nets, faults_of, rng, tally, verbose):
    views = cycle(VIEWS)
    for label, net in nets:
        golden = forward(net, net.weights, widened, {})
        for dtype in ("float16", "bfloat16", "float8_e4m3fn"):
            device = Device(net, dtype, golden)
            is_finite = all(np.isfinite(widened(values)).all() for values in device.healthy.values())
            healthy = [(view, {}, HEALTHY) for view in VIEWS if is_finite]
            for view, planted, measure in [*healthy, *(trials(device, rng, faults_of, views) if "16" in dtype else ())]:
                table = device.compare({op: fault for op, (_, fault) in planted.items()}, view)
                suspects = ma.diagnose(table)
                ours = outcomes(measure, planted, suspects["op"].tolist())
                if measure == FIRST:
                    ours[KIND] = suspects["kind"].tolist()[:1] == [kind for kind, _ in planted.values()]
                for rule, results in (
                    (name, ours),
                    (f"{name}, cosine", outcomes(measure, planted, first_low_cosine(table))),
                ):
                    for key, result in results.items():
                        tally[rule][key].append(result)
                if verbose and not all(ours.values()):
                    report_miss(f"{label} {dtype} {view}", planted, ours, table, suspects)


def outcomes(measure, planted, named):
    if measure == HEALTHY:
        return {HEALTHY: not named}
    if measure == TWO:
        return {TWO: set(planted) <= set(named[:3])}
    return {measure: named[:1] == list(planted)} | ({ALONE: set(named) <= set(planted)} if measure == FIRST else {})


def report_miss(label, planted, results, table, suspects):
    kinds = {op: kind for op, (kind, _) in planted.items()}
    print(label, kinds, [key for key, result in results.items() if not result], file=sys.stderr)
    rows = table[table["tensor"].isin([*suspects["tensor"][:3], *(f"{op}:output:0" for op in planted)])]
    for row in rows.itertuples():
        figures = f"error {row.rel_l2_error:.2g} upstream {row.upstream_error:.2g} excess {row.excess:.2g}"
        print(f"    {row.tensor[-32:]} {row.op_type} {figures} {row.pattern_evidence[:90]}", file=sys.stderr)


def pretrained(folder, seeds):
    sys.path.insert(0, folder)
    from make_run import FAULTS
    from networks import NETWORKS

    sizes = {"resnet18": 96, "distilgpt2": 48}
    nets = (
        (name, NETWORKS[name](1, size, np.random.default_rng(seed)))
        for seed, (name, size) in product(seeds, sizes.items())
    )
    return nets, lambda rng: FAULTS


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bench")
    parser.add_argument("--sets", nargs="+", choices=[*SETS, "pretrained"])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="describe each miss")
    args = parser.parse_args()
    np.seterr(all="ignore")  # the simulated device overflows, as a real one does
    seeds = range(args.seed, args.seed + args.rounds)
    tally = defaultdict(lambda: defaultdict(list))
    for name in args.sets or [*SETS, *["pretrained"] * bool(args.bench)]:
        own = ((network.__name__, build(network, seed)) for seed, network in product(seeds, SETS.get(name, ())))
        nets, faults_of = pretrained(args.bench, seeds) if name == "pretrained" else (own, varied_faults)
        evaluate(name, nets, faults_of, np.random.default_rng(args.seed), tally, args.verbose)
    print("| Measure |", " | ".join(tally), "|\n|---|" + "---|" * len(tally))
    for measure in MEASURES:
        cells = [results[measure] for results in tally.values()]
        print(f"| {measure} |", " | ".join(f"{np.mean(c):.1%} of {len(c)}" if c else "" for c in cells), "|")


if __name__ == "__main__":
    main()
