"""Run pretrained models in 16 bits, healthy and with real bugs, and count how often the verdict is right.

    python -m benchmarks.real_models [--set tuned|unseen] [--models NAME...] [--seed N] [--keep FOLDER] [--verbose]

Needs torch, transformers, scikit-learn and pillow, and downloads the models from Hugging Face.
"""

import argparse
import json
import sys
import tempfile
import warnings
from collections import defaultdict
from functools import cache
from pathlib import Path

import msacc_nb as ma
from benchmarks.real_models.scoring import GROSS, VIEWS, compared, is_right, passes, worsening

HEALTHY, CAUGHT, FIRST, ALONE, SUBTLE = MEASURES = (
    "Healthy runs that pass",
    "Tenfold faults with a suspect",
    "of those, culprit first",
    "of those, no other op named",
    "Smaller faults that blame no other op",
)


def recorded(name, folder, seed, device):
    """The model's runs, from `folder` if they are there already."""
    if not (index := folder / "runs.json").exists():
        from benchmarks.real_models.models import TUNED, UNSEEN
        from benchmarks.real_models.runs import runs

        folder.mkdir(parents=True, exist_ok=True)
        index.write_text(json.dumps(list(runs((TUNED | UNSEEN)[name], folder, seed, device))))
    return json.loads(index.read_text())


def outcomes(runs, view):
    """Yield each run, its table, and the measures that it counts for."""
    healthy = cache(lambda actual, golden: compared({"actual": actual, "golden": golden}, view))
    for run in runs:
        if (run["way"], view) == ("generation", "blocks") or (run["way"] == "training" and view != "recording"):
            continue  # blocks hold no scores to tell another token by, and training has no modules
        control = healthy(run["healthy"], run["golden"])
        if (control["nonfinite_mismatches"] > 0).any() and not passes(control):
            continue  # the model overflows float16 with no bug at all
        if not run["bug"]:
            yield run, control, {HEALTHY: passes(control)}
        elif passes(control):  # else it has been counted as a false alarm
            table = compared(run, view)
            named = [is_right(op, run["culprits"], view) for op in ma.diagnose(table)["op"]]
            if worsening(table, control, run["culprits"][0]) >= GROSS:
                yield (
                    run,
                    table,
                    {CAUGHT: bool(named), FIRST: named[:1] == [True], ALONE: all(named) and any(named)},
                )
            else:
                yield run, table, {SUBTLE: all(named)}
    ma.forget_arrays()


def report_miss(name, view, run, table, results):
    missed = [measure for measure, result in results.items() if not result]
    print(
        name,
        view,
        run["way"],
        run["dtype"],
        run["bug"],
        run["culprits"][:1],
        len(run["culprits"]),
        missed,
        file=sys.stderr,
    )
    lines = [line[:230] for line in ma.finding(table).splitlines()[1:] if "Next:" not in line]
    print(*(f"    {line}" for line in lines), sep="\n", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--set", choices=["tuned", "unseen"], default="tuned")
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--views", nargs="+", choices=VIEWS, default=VIEWS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu", help="where the 16-bit runs compute. Goldens stay on the CPU")
    parser.add_argument("--keep", type=Path, help="keep the recordings here, and reuse them")
    parser.add_argument("--verbose", action="store_true", help="describe each miss")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if not args.models:
        from benchmarks.real_models import models

        args.models = list(getattr(models, args.set.upper()))
    tally = defaultdict(list)
    for name in args.models:
        with tempfile.TemporaryDirectory() as temporary:
            runs = recorded(name, (args.keep or Path(temporary)) / f"{name}-{args.seed}", args.seed, args.device)
            for view in args.views:
                for run, table, results in outcomes(runs, view):
                    for measure, result in results.items():
                        tally[measure, view].append(result)
                    if args.verbose and not all(results.values()):
                        report_miss(name, view, run, table, results)
    print("| Measure |", " | ".join(args.views), "|\n|---|" + "---|" * len(args.views))
    for measure in MEASURES:
        cells = (f"{sum(tally[measure, view])} of {len(tally[measure, view])}" for view in args.views)
        print(f"| {measure} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
