"""Record pretrained models in reduced precision: is a healthy run clean, and is a planted bug found?

Downloads ResNet-50, MiniLM and distilgpt2 from Hugging Face. Needs the torch and onnx extras, and transformers.

    python benchmarks/pretrained.py [--only torch|onnx] [--tables FOLDER]
"""

import argparse
import copy
import io
import logging
import tempfile
import warnings
from pathlib import Path

import onnx
import torch
import transformers
from huggingface_hub import hf_hub_download
from pretrained_conversions import converted, scale_weight

import msacc_nb as ma
from msacc_nb.example_run.network import picture

RESNET = "microsoft/resnet-50"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXT = "The engineer compared every tensor of the two runs, and found that one operator had been wrong all along."


def wrong_epsilon(layer):
    layer.eps = 0.1


def scaled(layer):
    layer.register_forward_hook(lambda module, args, output: output * 1.1)


def dead_channel(layer):
    def clear(module, args, output):
        output[:, output.abs().sum((0, 2, 3)).argmax()] = 0

    layer.register_forward_hook(clear)


def unwritten_tail(layer):
    def clear(module, args, output):
        output.view(-1)[-64:] = 0

    layer.register_forward_hook(clear)


TORCH_BUGS = {
    RESNET: {
        "encoder.stages.1.layers.2.layer.1.convolution": scaled,
        "encoder.stages.2.layers.3.layer.0.normalization": dead_channel,
    },
    MINILM: {"encoder.layer.2.output.LayerNorm": wrong_epsilon, "encoder.layer.4.attention.self.value": scaled},
    "distilbert/distilgpt2": {"h.1.ln_2": wrong_epsilon, "h.3.mlp.c_fc": unwritten_tail},
}


def tokens(name):
    return dict(transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt"))


def torch_runs(folder):
    """(model, precision, bug, the op that has it, actual, golden)."""
    for name, bugs in TORCH_BUGS.items():
        model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
        inputs = {"pixel_values": torch.tensor(picture(0))} if name == RESNET else tokens(name)
        golden = ma.record_torch(model, inputs, folder(name))
        for dtype in (torch.float16, torch.bfloat16):
            narrow = {key: value.to(dtype) if value.is_floating_point() else value for key, value in inputs.items()}
            for op, plant in {None: None, **bugs}.items():
                changed = copy.deepcopy(model).to(dtype)
                if plant:
                    plant(changed.get_submodule(op))
                precision, bug = str(dtype).removeprefix("torch."), plant.__name__ if plant else "none"
                actual = ma.record_torch(changed, narrow, folder(name, precision, bug))
                yield name, precision, bug, op, actual, golden


def onnx_models():
    """(name, model, inputs, the op to spoil, each conversion's options)."""
    name, only_matmul = "Xenova/all-MiniLM-L6-v2", {"op_types_to_quantize": ["MatMul"], "per_channel": True}
    model = onnx.load(hf_hub_download(name, "onnx/model.onnx"))
    inputs = {key: value.numpy() for key, value in tokens(MINILM).items()}
    yield name, model, inputs, "/encoder/layer.3/intermediate/dense/MatMul", {"float16": {}, "dynamic": only_matmul}

    exported, image = io.BytesIO(), picture(0)
    network = transformers.AutoModel.from_pretrained(RESNET).eval()
    torch.onnx.export(network, (torch.tensor(image),), exported, input_names=["image"], dynamo=False)
    # With unsigned weights, the quantiser overflows the int32 biases of this model's dead channels.
    signed = {"per_channel": True, "reduce_range": True}
    conversions = {"float16": {}, "QDQ": signed, "QOperator": signed}
    op = "/encoder/stages.1/layers.2/layer/layer.2/convolution/Conv"
    yield f"{RESNET} as ONNX", onnx.load_from_string(exported.getvalue()), {"image": image}, op, conversions


def onnx_runs(folder):
    for name, model, inputs, op, conversions in onnx_models():
        golden = ma.record_onnx(model, inputs, folder(name))
        spoilt = copy.deepcopy(model)
        scale_weight(spoilt, next(node for node in model.graph.node if node.name == op).input[1], 1.5)
        for kind, options in conversions.items():
            for bug, source in {"none": model, "scaled_weight": spoilt}.items():
                with tempfile.TemporaryDirectory() as scratch:
                    narrow = converted(source, inputs, kind, Path(scratch), **options)
                actual = ma.record_onnx(narrow, inputs, folder(name, kind, bug))
                yield name, kind, bug, op if source is spoilt else None, actual, golden


def report(root, only):
    def folder(name, *labels):
        return root / "-".join([name.replace("/", "-").replace(" ", "-"), *labels])

    print("| Model | Precision | Planted bug | Compared | Suspects | First suspect | Right |\n" + "|---" * 7 + "|")
    for recorder, runs in {"torch": torch_runs, "onnx": onnx_runs}.items():
        for name, precision, bug, op, actual, golden in runs(folder) if only in (None, recorder) else ():
            table = ma.compare(actual, golden)
            table.to_parquet(f"{actual}.parquet")
            suspects = ma.diagnose(table)
            # A quantiser renames the op, so the golden's name is the one to check.
            first = table[table["tensor"].isin(suspects["tensor"][:1])]["golden_tensor"].tolist()
            is_right = first == ([f"{op}:output:0"] if op else [])
            found = f"`{suspects['op'].iloc[0]}` ({suspects['kind'].iloc[0]})" if first else ""
            compared = f"{(table['status'] == 'compared').sum()} of {len(table)}"
            cells = (
                name,
                precision,
                bug.replace("_", " "),
                compared,
                len(suspects),
                found,
                "yes" if is_right else "NO",
            )
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["torch", "onnx"])
    parser.add_argument("--tables", type=Path, help="a new folder in which to keep the recordings and their tables")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as temporary:
        report(arguments.tables or Path(temporary), arguments.only)
