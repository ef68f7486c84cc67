"""A tiny Llama with random weights, and ways to run it. Needs torch and transformers."""

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

LAYERS = 4


def tiny_llama(**options):
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=211,
        hidden_size=64,
        intermediate_size=160,
        num_hidden_layers=LAYERS,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.08,
        pad_token_id=0,
        eos_token_id=None,
    )
    model = AutoModelForCausalLM.from_config(config, **options).eval()
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data.uniform_(0.5, 1.5)
    return model


def token_ids(*shape):
    return torch.randint(1, 211, shape, generator=torch.Generator().manual_seed(1))


class Driver(torch.nn.Module):
    """So that one recording holds whatever `drive` does with the model."""

    def __init__(self, model, drive):
        super().__init__()
        self.lm, self.drive = model, drive

    def forward(self, *inputs):
        return self.drive(self.lm, *inputs)
