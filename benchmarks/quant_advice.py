"""Quantise a pretrained model, keep in float the layers that each method picks, and rerun it to see what that buys.

    python -m benchmarks.quant_advice [--cases NAME...] [--seed N] [--keep N]

Needs torch, transformers, onnx and onnxruntime, and downloads the models from Hugging Face.
"""

import argparse
import copy
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch

import msacc_nb as ma
from benchmarks.real_models import models

SMOL, GPT2, MINILM = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "Xenova/all-MiniLM-L6-v2"


def on_grid(values, top, axis=None):
    step = (values.abs().amax() if axis is None else values.abs().amax(axis, keepdim=True)).clamp(min=1e-12) / top
    return (values / step).round() * step


def w8a8(layer):
    """Weights by channel, activations by tensor."""
    layer.weight.data = on_grid(layer.weight.data, 127, int(isinstance(layer, torch.nn.Linear)))
    forward = layer.forward
    layer.forward = lambda x: forward(on_grid(x, 127))


def int4(layer):
    """Weights alone, in groups of 64."""
    weight = layer.weight.data if isinstance(layer, torch.nn.Linear) else layer.weight.data.T
    weight.copy_(on_grid(weight.reshape(-1, 64), 7, 1).reshape(weight.shape))


class Language:
    """Its error is the KL divergence of the next token."""

    def __init__(self, name, quantise, rng, folder):
        self.model, self._quantise = models.pretrained(name, "AutoModelForCausalLM")(), quantise
        self.inputs = models.text(name, 96, rng, batch=1)
        self.layers = [
            path
            for path, part in self.model.named_modules()
            if type(part).__name__ in ("Linear", "Conv1D") and path != "lm_head"
        ]
        self.dump = ma.record_torch(self._quantised(()), self.inputs, folder / "actual")

    def _quantised(self, kept):
        model = copy.deepcopy(self.model)
        for name in set(self.layers) - set(kept):
            self._quantise(model.get_submodule(name))
        return model

    @torch.no_grad()
    def error(self, kept):
        golden, actual = (one(**self.inputs).logits.log_softmax(-1) for one in (self.model, self._quantised(kept)))
        return float((golden.exp() * (golden - actual)).sum(-1).mean())


class Onnx:
    """ONNX Runtime's own quantiser. Its error is the output's squared relative error."""

    def __init__(self, is_static, rng, folder):
        import onnx
        from huggingface_hub import hf_hub_download

        self._is_static, self._path, self.model = is_static, folder / "int8.onnx", folder / "float.onnx"
        onnx.save(loaded := onnx.load(hf_hub_download(MINILM, "onnx/model.onnx")), self.model)
        ids = models.text("sentence-transformers/all-MiniLM-L6-v2", 48, rng)["input_ids"].numpy()
        self.inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        weights = {tensor.name for tensor in loaded.graph.initializer}
        self.layers = [node.name for node in loaded.graph.node if node.op_type == "MatMul" and node.input[1] in weights]
        self.dump = ma.record_onnx(self._quantised(()), self.inputs, folder / "actual")

    def _quantised(self, kept):
        from onnxruntime import quantization

        chosen = {
            "nodes_to_quantize": [name for name in self.layers if name not in kept],
            "op_types_to_quantize": ["MatMul"],
        }
        if self._is_static:
            batches = iter([self.inputs])
            reader = type("Reader", (), {"get_next": lambda _: next(batches, None)})()
            quantization.quantize_static(self.model, self._path, reader, **chosen)
        else:
            quantization.quantize_dynamic(self.model, self._path, **chosen)
        return self._path

    def error(self, kept):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        golden, actual = (
            onnxruntime.InferenceSession(path, options).run(None, self.inputs)[0]
            for path in (self.model, self._quantised(kept))
        )
        return float(np.square(actual - golden).sum() / np.square(golden).sum())


CASES = {
    "SmolLM2 W8A8": partial(Language, SMOL, w8a8),
    "SmolLM2 int4": partial(Language, SMOL, int4),
    "GPT-2 W8A8": partial(Language, GPT2, w8a8),
    "GPT-2 int4": partial(Language, GPT2, int4),
    "MiniLM dynamic int8": partial(Onnx, False),
    "MiniLM static int8": partial(Onnx, True),
}
METHODS = ("none kept", "by `local_error`", "by `impact`", "`reruns=0`", "without the model")


def picks(case, count, folder):
    """The layers that each method would keep."""
    yield []
    table = ma.replay(case.dump, case.model, case.inputs, out=folder / "golden")
    own = table.assign(op=table["golden_tensor"].str.removesuffix(":output:0")).query("op in @case.layers")
    yield own.groupby("op")["local_error"].max().nlargest(count).index.tolist()
    yield ma.keep_float32(table, limit=count).splitlines()
    yield ma.keep_float32(
        ma.replay(case.dump, case.model, case.inputs, out=folder / "estimate", reruns=0), limit=count
    ).splitlines()
    yield ma.keep_float32(ma.compare(case.dump, folder / "golden"), limit=count).splitlines()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=int, default=7, help="how many layers stay in float")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Output error |", " | ".join(METHODS), "|\n|---|" + "---|" * len(METHODS))
    for name in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            case = CASES[name](np.random.default_rng(args.seed), Path(folder))
            cells = []
            for kept in picks(case, args.keep, Path(folder)):
                idle = len(set(kept) - set(case.layers))
                cells.append(f"{case.error(kept):.3g}" + f" ({idle} not quantised)" * bool(idle))
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
