"""Pair ports of real models with their Hugging Face originals, healthy and with each of their bugs.

    python -m benchmarks.ports --bench ../shared/bench [--ports llama unseen] [--views recording outputs] [--verbose]

A pair is wrong if, given as mapping= to the healthy port in float32, its two sides differ by more than 0.1%.
"""

import argparse
import copy
import importlib
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch
from transformers import AutoTokenizer

import msacc_nb as ma
from tests.support.runs import passes

TEXT = "The quick brown fox jumps over the lazy dog, and then the dog chases the fox across the wide green field."
PROMPT = 14
FLOW = ["upstream", "edges", "parent", "alias", "alias_rule", "label", "source"]


class Decoding(torch.nn.Module):
    def __init__(self, port):
        super().__init__()
        self.port = port

    def forward(self, ids, positions):
        self.port(ids[:PROMPT], positions[:PROMPT])
        for token in range(PROMPT, PROMPT + 5):
            self.port(ids[token : token + 1], positions[token : token + 1])


def llama(bench):
    sys.path.insert(0, str(bench))
    module = importlib.import_module("llm_port")
    ids = AutoTokenizer.from_pretrained(module.REPO)(TEXT, return_tensors="pt").input_ids
    return module, 30, (ids[0], torch.arange(ids.shape[1])), {"input_ids": ids}


def unseen(_):
    module = importlib.import_module("benchmarks.ports.unseen")
    return module, module.LAYERS, *module.inputs(24, 2)


def seen_as(view, recording):
    table = ma.read_dump(recording)
    if view == "recording":
        return table
    return table[table["io"] == "output"].drop(columns=FLOW, errors="ignore").assign(op_type="")


def outputs(table, status):
    return set(table["tensor"][(table["io"] == "output") & (table["status"] == status)])


class Trial:
    def __init__(self, name, options, folder):
        self.name, self.options, self.folder = name, options, folder
        self.module, self.layers, self.inputs, reference_inputs = globals()[name](options.bench)
        self.reference = self.module.reference()
        self.golden = ma.record_torch(self.reference, reference_inputs, folder / "golden")
        self.half = self.module.Port(copy.deepcopy(self.reference)).bfloat16()
        self.counts = {view: Counter() for view in options.views}
        self.due = {}

    def record(self, port, name, is_decoding):
        return ma.record_torch(Decoding(port) if is_decoding else port, self.inputs, self.folder / name, overwrite=True)

    def run(self):
        for is_decoding in (False, True)[: 1 + ("cache_slot" in self.module.BUGS)]:
            self.truth = self.record(self.module.Port(self.reference), "truth", is_decoding)
            self.judge(self.record(self.half, "run", is_decoding), "healthy" + ", decoding" * is_decoding, None)
            for bug in (bug for bug in self.module.BUGS if (bug == "cache_slot") == is_decoding):
                for layers in ([0], [self.layers // 3], [self.layers - 1], range(self.layers)):
                    port = copy.deepcopy(self.half)
                    culprits = [self.module.plant(port, bug, layer) for layer in layers]
                    self.judge(self.record(port, "run", is_decoding), f"{bug} in {layers}", culprits[0])
        for view, counts in self.counts.items():
            print(f"{self.name}, {view}:", ", ".join(f"{name} {count}" for name, count in counts.items()))

    def judge(self, recording, title, culprit):
        for view, counts in self.counts.items():
            actual, golden, truth = (seen_as(view, one) for one in (recording, self.golden, self.truth))
            table = ma.compare(actual, golden, progress=False)
            checked = ma.compare(truth, golden, mapping=table, progress=False)
            wrong = checked["tensor"][(checked["rel_l2_error"] > 1e-3) | (checked["status"] == "error")].tolist()
            first = next(iter(ma.diagnose(table)["op"].str.removeprefix("port.")), None)
            compared, unmatched = outputs(table, "compared"), outputs(table, "unmatched")
            if culprit is None:
                self.due[view] = compared
                found = {"healthy": 1, "healthy passed": passes(table)}
                found |= {"their outputs": len(compared | unmatched), "compared": len(compared)}
            else:
                lost = self.due[view] & unmatched
                found = {"faulty": 1, "failed": not passes(table), "named first": first == culprit}
                found |= {"faults unmatched": any(name.removeprefix("port.").startswith(culprit) for name in lost)}
                found |= {"outputs unmatched behind faults": len(lost)}
            counts.update({name: int(count) for name, count in (found | {"wrong pairs": len(wrong)}).items()})
            if self.options.verbose:
                print(
                    view,
                    title,
                    "->",
                    first,
                    *[culprit] * (first != culprit),
                    len(unmatched),
                    len(wrong),
                    wrong[:2],
                    flush=True,
                )


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--bench", type=Path, help="the folder that holds llm_port.py")
parser.add_argument("--ports", nargs="+", default=["llama", "unseen"], choices=["llama", "unseen"])
parser.add_argument("--views", nargs="+", default=["recording"], choices=["recording", "outputs"])
parser.add_argument("--verbose", action="store_true")
arguments = parser.parse_args()
for port_name in arguments.ports:
    with tempfile.TemporaryDirectory() as scratch:
        Trial(port_name, arguments, Path(scratch)).run()
