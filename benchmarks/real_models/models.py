"""Pretrained models with real inputs, and the ways in which people run them."""

import copy
from collections.abc import Callable
from functools import partial
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np
import torch
import transformers

import msacc_nb as ma

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

_PIECES = [text for _, text in sorted(topics.items()) if len(text) > 3000]


class Model(NamedTuple):
    load: Callable
    inputs: Callable
    """From a random generator, a dict of keyword arguments."""
    ways: tuple[str, ...] = ("eager", "fused")


def pretrained(name, kind="AutoModel", **settings):
    """`settings` cut the deeper models short, so that hundreds of recordings fit on a disk."""
    return lambda: getattr(transformers, kind).from_pretrained(name, dtype=torch.float32, **settings).eval()


def text(name, length, rng, batch=2):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    rows = []
    for piece in rng.choice(len(_PIECES), batch):
        words = _PIECES[piece].split()[rng.integers(100) :]
        rows.append(tokenizer(" ".join(words[:150]), truncation=True, max_length=length)["input_ids"])
    return {"input_ids": torch.tensor(rows)}


def translation(name, rng):
    return text(name, 37, rng) | {"decoder_input_ids": text(name, 21, rng)["input_ids"].roll(1)}


def photo(size, rng):
    from sklearn.datasets import load_sample_images

    image, corner = load_sample_images().images[rng.integers(2)], rng.integers(0, 427 - size, 2)
    crop = image[corner[0] : corner[0] + size, corner[1] : corner[1] + size]
    return {"pixel_values": torch.tensor((crop / 255 - 0.45) / 0.225, dtype=torch.float32).permute(2, 0, 1)[None]}


def voice(rng, seconds):
    """A hum with a moving pitch, two formants and syllables. No recording of speech comes with the libraries."""
    time = np.arange(int(16000 * seconds)) / 16000
    phase = 2 * np.pi * np.cumsum(rng.uniform(100, 180) + 25 * np.sin(rng.uniform(2, 6) * time)) / 16000
    formants = [rng.uniform(3, 6) + 2 * np.sin(7 * time), rng.uniform(10, 16) + 4 * np.sin(4 * time)]
    wave = sum(np.sin(k * phase) * sum(np.exp(-((k - f) ** 2) / 4) for f in formants) for k in range(1, 25))
    return (0.05 * wave * np.sin(9 * time) ** 2 + 0.003 * rng.standard_normal(time.size)).astype(np.float32)


def whisper(name, **settings):
    """For three seconds of sound instead of thirty."""
    model = pretrained(name, **settings)()
    positions = model.encoder.embed_positions
    model.encoder.embed_positions = torch.nn.Embedding.from_pretrained(positions.weight[:150].clone())
    model.config.max_source_positions = model.encoder.max_source_positions = 150
    return model


def spectrogram(name, rng):
    features = transformers.AutoFeatureExtractor.from_pretrained(name)(voice(rng, 3), sampling_rate=16000)
    words = text(name, 19, rng, batch=1)["input_ids"]
    return {"input_features": torch.tensor(features["input_features"][..., :300]), "decoder_input_ids": words}


def waveform(rng):
    wave = voice(rng, 0.9)
    return {"input_values": torch.tensor(wave / wave.std())[None]}


def small_language_model(kind, **settings):
    """Trained here for some seconds on bytes, since the hub has no mixture of experts that is this small."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 128, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    config = getattr(transformers, f"{kind}Config")(**sizes, num_attention_heads=4, num_key_value_heads=2, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    optimiser, rng = torch.optim.AdamW(model.parameters(), 3e-3), np.random.default_rng(0)
    for _ in range(150):
        ids = characters(rng, 8)["input_ids"]
        model(ids, labels=ids).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return model.eval()


def characters(rng, batch=2):
    rows = [_PIECES[piece].encode("ascii", "ignore")[rng.integers(2000) :][:75] for piece in rng.choice(20, batch)]
    return {"input_ids": torch.tensor([list(row) for row in rows])}


_ENCODER = ("eager", "fused", "right padding", "left padding")
_DECODER = (*_ENCODER, "decoding", "generation")


def language(name, ways, kind="AutoModel", length=37, **settings):
    return Model(pretrained(name, kind, **settings), partial(text, name, length), ways)


def decoder(name, **settings):
    return language(name, _DECODER, "AutoModelForCausalLM", **settings)


TUNED = {
    "SmolLM2": decoder("HuggingFaceTB/SmolLM2-135M-Instruct", num_hidden_layers=13),
    "distilgpt2": decoder("distilbert/distilgpt2"),
    "pythia": decoder("EleutherAI/pythia-70m", num_hidden_layers=3),
    "MiniLM": language("sentence-transformers/all-MiniLM-L6-v2", _ENCODER),
    "ViT": Model(pretrained("google/vit-base-patch16-224", num_hidden_layers=4), partial(photo, 224)),
    "ResNet-50": Model(pretrained("microsoft/resnet-50"), partial(photo, 96), ("eager",)),
    "whisper-tiny": Model(partial(whisper, "openai/whisper-tiny"), partial(spectrogram, "openai/whisper-tiny")),
    "Mixtral": Model(partial(small_language_model, "Mixtral", num_local_experts=8), characters, _DECODER),
    "Llama": Model(partial(small_language_model, "Llama"), characters, (*_DECODER, "training")),
    "gpt2": decoder("openai-community/gpt2"),
    "roberta": language("FacebookAI/roberta-base", _ENCODER),
    "flan-t5": Model(pretrained("google/flan-t5-small"), partial(translation, "google/flan-t5-small")),
    "dinov2": Model(pretrained("facebook/dinov2-small"), partial(photo, 112)),
    "wav2vec2": Model(pretrained("facebook/wav2vec2-base-960h", "AutoModelForCTC"), waveform),
    "whisper-base": Model(partial(whisper, "openai/whisper-base"), partial(spectrogram, "openai/whisper-base")),
    "Qwen3-MoE": Model(
        partial(small_language_model, "Qwen3Moe", num_experts=16, num_experts_per_tok=4, moe_intermediate_size=32),
        characters,
        (*_DECODER, "training"),
    ),
    "distilbert": language("distilbert/distilbert-base-uncased", _ENCODER),
    "e5": language("intfloat/e5-small-v2", _ENCODER),
    "t5": Model(pretrained("google-t5/t5-small"), partial(translation, "google-t5/t5-small")),
    "ResNet-18": Model(pretrained("microsoft/resnet-18"), partial(photo, 128), ("eager",)),
    "whisper-small": Model(
        partial(whisper, "openai/whisper-small", encoder_layers=4, decoder_layers=4),
        partial(spectrogram, "openai/whisper-small"),
    ),
    "Gemma2": Model(partial(small_language_model, "Gemma2", head_dim=16), characters, (*_DECODER, "training")),
    "OLMoE": Model(
        partial(small_language_model, "Olmoe", num_experts=8, num_experts_per_tok=2, eos_token_id=1),
        characters,
        _DECODER,
    ),
}

UNSEEN = {
    "bert": language("google-bert/bert-base-cased", _ENCODER, num_hidden_layers=6),
    "mpnet": language("sentence-transformers/all-mpnet-base-v2", _ENCODER, num_hidden_layers=6),
    "bart": Model(
        pretrained("facebook/bart-large-cnn", encoder_layers=3, decoder_layers=3),
        partial(translation, "facebook/bart-large-cnn"),
    ),
    "Mistral": Model(partial(small_language_model, "Mistral"), characters, (*_DECODER, "training")),
    "Phi": Model(partial(small_language_model, "Phi"), characters, (*_DECODER, "training")),
    "GraniteMoe": Model(partial(small_language_model, "GraniteMoe", num_local_experts=8), characters, _DECODER),
}


class Decoding(torch.nn.Module):
    """A prompt, then one token at a time through the cache: the given ones, or each run's own best."""

    def __init__(self, model, is_free):
        super().__init__()
        self.lm, self.is_free = model, is_free

    def forward(self, input_ids):
        result = self.lm(input_ids[:1, :13], use_cache=True, logits_to_keep=1)
        for position in range(13, 18):
            token = result.logits[:, -1:].argmax(-1) if self.is_free else input_ids[:1, position : position + 1]
            result = self.lm(token, past_key_values=result.past_key_values, use_cache=True)
        return result.logits


def padded(inputs, way):
    mask = torch.ones_like(inputs["input_ids"])
    mask[0, slice(0, 9) if way == "left padding" else slice(-9, None)] = 0
    return {"input_ids": inputs["input_ids"] * mask, "attention_mask": mask}


def prepared(model, way, dtype, device, is_golden):
    """A copy. The golden's attention is always eager, and so is the actual's in the way of that name."""
    model = copy.deepcopy(model)
    tables = {name: buffer.clone() for name, buffer in model.named_buffers() if "inv_freq" in name}
    model.to(dtype)
    for name, table in tables.items():  # as from_pretrained leaves them
        setattr(model.get_submodule(name.rpartition(".")[0]), name.rpartition(".")[2], table)
    for part in model.modules():
        if isinstance(part, transformers.PreTrainedModel):
            is_eager = is_golden or way == "eager" or not part._supports_sdpa
            part.config._attn_implementation = "eager" if is_eager else "sdpa"
    return (Decoding(model, way == "generation") if way in ("decoding", "generation") else model).to(device)


def record(model, inputs, way, folder):
    first = next(model.parameters())
    inputs = padded(inputs, way) if "padding" in way else inputs
    inputs = {key: x.to(first.device, first.dtype if x.is_floating_point() else x.dtype) for key, x in inputs.items()}
    if way != "training":
        return ma.record_torch(model, inputs, folder)
    # Adam divides by zero in float16, so that type gets master weights and a loss scale. bfloat16 gets neither.
    weights, scale = list(model.parameters()), 1024 if first.dtype == torch.float16 else 1
    masters = [weight.detach().float() for weight in weights] if scale > 1 else weights
    optimiser = torch.optim.AdamW(masters, 1e-3)
    for step in range(4):
        ids = inputs["input_ids"].roll(7 * step, 1)
        tensors = {name: weight.detach().clone() for name, weight in model.named_parameters()}
        model.zero_grad()
        result = model(ids, labels=ids)
        (result.loss * scale).backward()
        tensors["logits"] = result.logits.detach()
        for (name, weight), master in reversed(list(zip(model.named_parameters(), masters, strict=True))):
            tensors[f"{name}.grad"] = weight.grad / scale
            master.grad = weight.grad.to(master.dtype) / scale
        optimiser.step()
        for weight, master in zip(weights, masters, strict=True):
            weight.data.copy_(master)
        (folder / f"step{step}").mkdir(parents=True)
        torch.save({name: tensor.cpu() for name, tensor in tensors.items()}, folder / f"step{step}" / "tensors.pt")
    return folder
