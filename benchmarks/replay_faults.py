"""Replay pretrained models' 16-bit runs, healthy and with faults, and count how often the verdict is right.

    python -m benchmarks.replay_faults [--set tuned|unseen] [--models NAME...] [--seed N] [--rounds N] [--verbose]

Needs torch, transformers, scikit-learn and pillow, and downloads the models from Hugging Face.
"""

import argparse
import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

import msacc_nb as ma
from benchmarks.real_models import models
from benchmarks.real_models.bugs import BUGS
from benchmarks.real_models.scoring import VIEWS, dump, passes

TUNED = (
    *("SmolLM2", "distilgpt2", "gpt2", "pythia", "Llama", "Mixtral", "OLMoE", "MiniLM", "roberta", "distilbert", "e5"),
    *("flan-t5", "ViT", "dinov2", "ResNet-18", "ResNet-50", "whisper-tiny", "wav2vec2"),
)
UNSEEN = ("bert", "mpnet", "bart", "t5", "whisper-base", "Phi", "GraniteMoe")
WEIGHT_FAULTS = {torch.bfloat16: 0.02, torch.float16: 0.005}
TRIPLED = 3

HEALTHY, FIVE, ACCUMULATOR, BUG = MEASURES = (
    "Healthy runs that pass",
    "Five faults at once: those five and no other",
    "Accumulators that triple the op's error: found alone",
    "Other real bugs that triple it: found alone",
)


class Bench:
    """One model, and its runs."""

    def __init__(self, name, seed, device="cpu"):
        self.name, self.device, self.rng = name, device, np.random.default_rng(seed)
        torch.manual_seed(seed)
        self.model = (models.TUNED | models.UNSEEN)[name]
        self.weights, self.inputs = self.model.load(), self.model.inputs(self.rng)
        self.ways = [way for way in self.model.ways if way != "training"]

    def replayed(self, way, dtype, change=None, views=("recording",)):
        """A table for each view. The reference's attention is fused where the actual's is eager, and the other way."""
        actual = models.prepared(self.weights, way, dtype, self.device, is_golden=False)
        if change:
            change(actual)
        reference = models.prepared(self.weights, way.replace("eager", "fused"), torch.float32, "cpu", way != "eager")
        inputs = models.padded(self.inputs, way) if "padding" in way else self.inputs
        with tempfile.TemporaryDirectory() as folder:
            models.record(actual, self.inputs, way, run := Path(folder, "actual"))
            return [ma.replay(dump(run, view), reference, inputs, out=Path(folder, view), reruns=0) for view in views]

    def outcomes(self, rounds, views, bugs=tuple(BUGS)):
        """Yield a measure, a view, whether it was met, the table, and what was run."""
        for dtype in WEIGHT_FAULTS:
            controls = {}
            for way in self.ways:
                tables = self.replayed(way, dtype, views=views)
                if (tables[0]["nonfinite_mismatches"] > 0).any() and not passes(tables[0]):
                    continue  # the model overflows float16 with no bug at all
                controls[way] = tables[0]
                for view, table in zip(views, tables, strict=True):
                    yield HEALTHY, view, passes(table), table, (way, dtype)
            way = self.ways[:2][-1]
            for _ in range(rounds * (way in controls)):
                yield self._five_faults(way, dtype, controls[way])
            for name in bugs:
                if (bug_way := BUGS[name].way if len(self.ways) > 1 else way) in controls:
                    for _ in range(rounds if "accumulator" in name else 1):
                        yield from self._bug(name, bug_way, dtype, controls[bug_way])

    def _five_faults(self, way, dtype, control):
        ran = set(control["op"])
        fitting = [
            name
            for name, part in self.weights.named_modules()
            if name in ran and type(part).__name__ in ("Linear", "Conv1D", "Conv1d", "Conv2d")
        ]
        culprits = self.rng.choice(fitting, 5, replace=False).tolist()

        def change(model):
            for part in map(model.get_submodule, culprits):
                weight = part.weight.float()
                noise = WEIGHT_FAULTS[dtype] * weight.square().mean().sqrt() * torch.randn_like(weight)
                part.weight = torch.nn.Parameter((weight + noise).to(dtype))  # it may be tied to another

        (table,) = self.replayed(way, dtype, change)
        return FIVE, "recording", set(ma.diagnose(table)["op"]) == set(culprits), table, (way, dtype, culprits)

    def _bug(self, name, way, dtype, control):
        modules = models.prepared(self.weights, way, torch.float32, "meta", is_golden=False).named_modules()
        if fitting := [path for path, module in modules if path in set(control["op"]) and BUGS[name].fits(module)]:
            culprit = fitting[self.rng.integers(len(fitting))]
            (table,) = self.replayed(way, dtype, lambda model: BUGS[name].plant(model.get_submodule(culprit)))
            named = set(ma.diagnose(table)["op"])
            errors = [side.set_index("tensor")["local_error"].fillna(0) for side in (table, control)]
            if (errors[0] / errors[1].clip(lower=control["local_noise"].min())).max() >= TRIPLED or named - {culprit}:
                measure = ACCUMULATOR if "accumulator" in name else BUG
                yield measure, "recording", named == {culprit}, table, (way, dtype, name, culprit)


def report_miss(name, measure, view, table, about):
    print(name, view, measure, *about, file=sys.stderr)
    lines = [line[:260] for line in ma.finding(table).splitlines() if "Next:" not in line]
    print(*(f"    {line}" for line in lines), sep="\n", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--set", choices=["tuned", "unseen"], default="tuned")
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--views", nargs="+", choices=VIEWS, default=VIEWS, help="of the healthy runs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--rounds", type=int, default=3, help="runs with five faults, and with an accumulator, per type"
    )
    parser.add_argument("--device", default="cpu", help="where the 16-bit runs compute. The reference stays on the CPU")
    parser.add_argument("--verbose", action="store_true", help="describe each miss")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    tally, worst = defaultdict(list), 0
    for name in args.models or (TUNED if args.set == "tuned" else UNSEEN):
        for measure, view, is_met, table, about in Bench(name, args.seed, args.device).outcomes(
            args.rounds, args.views
        ):
            tally[measure, view].append(is_met)
            if measure == HEALTHY and is_met:
                worst = max(worst, table["score"].max())
            if args.verbose and not is_met:
                report_miss(name, measure, view, table, about)
    for (measure, view), results in sorted(tally.items(), key=lambda item: MEASURES.index(item[0][0])):
        print(f"| {measure}, {view} | {sum(results)} of {len(results)} |")
    print(f"The highest score in a healthy run that passes is {worst:.2f}. A suspect's is 1 or more.")


if __name__ == "__main__":
    main()
