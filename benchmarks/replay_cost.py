"""Time `replay` beside the model's own forward pass, a recording and `compare`, and take its peak memory.

    python -m benchmarks.replay_cost

Needs torch, transformers, onnx and onnxruntime, and downloads the models from Hugging Face.
"""

import copy
import tempfile
import threading
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch

import msacc_nb as ma
from benchmarks.quant_advice import MINILM, SMOL
from benchmarks.real_models import models


def seconds(call):
    """The best of three."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def added_megabytes(call):
    process, worker = psutil.Process(), threading.Thread(target=call)
    before = peak = process.memory_info().rss
    worker.start()
    while worker.is_alive():
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
    return (peak - before) / 1e6


def module(name, kind, tokens, folder):
    model = models.pretrained(name, kind)()
    inputs = {"input_ids": torch.randint(1000, 9000, (1, tokens))}
    actual = ma.record_torch(models.prepared(model, "fused", torch.bfloat16, "cpu", False), inputs, folder / "actual")
    return model, inputs, actual, torch.no_grad()(lambda: model(**inputs)), ma.record_torch


def graph(tokens, folder):
    import onnx
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model, ids = onnx.load(hf_hub_download(MINILM, "onnx/model.onnx")), np.arange(1000, 1000 + tokens)[None]
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    actual = ma.record_onnx(convert_float_to_float16(copy.deepcopy(model)), inputs, folder / "actual")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return model, inputs, actual, partial(session.run, None, inputs), ma.record_onnx


CASES = {
    "SmolLM2, 32 tokens": partial(module, SMOL, "AutoModelForCausalLM", 32),
    "SmolLM2, 512 tokens": partial(module, SMOL, "AutoModelForCausalLM", 512),
    "MiniLM as ONNX, 128 tokens": partial(graph, 128),
}


def main():
    warnings.simplefilter("ignore")
    print("| Model | Forward | Recording | `compare` | `replay` | Dump | Memory added |\n" + "|---" * 7 + "|")
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            model, inputs, actual, forward, record = case(Path(folder))
            golden = Path(folder, "golden")
            replay = partial(ma.replay, actual, model, inputs, out=Path(folder, "replay"), overwrite=True)
            calls = (
                forward,
                partial(record, model, inputs, golden, overwrite=True),
                partial(ma.compare, actual, golden),
            )
            times = [f"{seconds(call):.2f} s" for call in calls]
            memory, size = added_megabytes(replay), sum(path.stat().st_size for path in actual.path.iterdir()) / 1e6
            print(f"| {name} |", " | ".join(times), f"| {seconds(replay):.2f} s | {size:,.0f} MB | {memory:,.0f} MB |")


if __name__ == "__main__":
    main()
