"""A second port, of another architecture and with other habits. Needs torch and transformers.

    port = Port(reference())
    culprit = plant(port, next(iter(BUGS)), layer=2)
    port_inputs, reference_inputs = inputs(tokens=32, batch=2)

Its logits have the reference's shape.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, PretrainedConfig, PreTrainedModel

REPO = "distilbert/distilgpt2"
LAYERS = 6

_TEXT = (
    "The ferry left the harbour at six, before the fog had lifted. Most of the passengers were asleep, but a girl "
    "near the window counted the buoys and wrote each number in a small green book. Her grandfather had kept the "
    "lighthouse for thirty years, and he had told her that the channel moves a little every winter. By noon they "
    "could see the island: two hills, a church, and a row of sheds where the nets were mended. Nobody came to meet "
    "the boat, so she carried her own bag up the road and asked at the bakery which house had the blue door. "
)


def reference() -> PreTrainedModel:
    return AutoModelForCausalLM.from_pretrained(REPO, dtype=torch.float32).eval()


def _parameter(values: Tensor) -> nn.Parameter:
    return nn.Parameter(values.detach().clone(memory_format=torch.contiguous_format))


class ParallelLinear(nn.Module):
    """A tensor-parallel product, on one rank. The checkpoint stores its weight as (in, out)."""

    bias_copies = 1

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = _parameter(weight.T), _parameter(bias)

    def forward(self, hidden_states: Tensor) -> Tensor:
        return F.linear(hidden_states, self.weight, self.bias * self.bias_copies)


class FusedLayerNorm(nn.Module):
    zero_centered_gamma = False

    def __init__(self, source: nn.LayerNorm) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = _parameter(source.weight), _parameter(source.bias), source.eps

    def forward(self, hidden_states: Tensor) -> Tensor:
        gamma = self.weight + 1 if self.zero_centered_gamma else self.weight
        return F.layer_norm(hidden_states, gamma.shape, gamma, self.bias, self.eps)


class ScaleMaskSoftmax(nn.Module):
    window = None

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, scores: Tensor) -> Tensor:
        places = torch.arange(scores.shape[-1], device=scores.device)
        behind = places[:, None] - places
        hidden = (behind < 0) | (behind >= (self.window or len(places)))
        return (scores.float() * self.scale).masked_fill(hidden, -10000.0).softmax(-1).to(scores.dtype)


class CoreAttention(nn.Module):
    """Takes [tokens, batch, heads, width], and folds batch and heads into one axis."""

    restores_token_axis = True

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale_mask_softmax = ScaleMaskSoftmax(width**-0.5)

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        tokens, batch = query.shape[:2]
        query, key, value = (x.flatten(1, 2).transpose(0, 1) for x in (query, key, value))
        context = torch.bmm(self.scale_mask_softmax(torch.bmm(query, key.transpose(1, 2))), value)
        return (context.transpose(0, 1) if self.restores_token_axis else context).reshape(tokens, batch, -1)


class SelfAttention(nn.Module):
    """Keys and values come from one product, head by head, so that a rank's slice holds whole heads."""

    splits_by_head = True

    def __init__(self, source: nn.Module, config: PretrainedConfig) -> None:
        super().__init__()
        self.width = config.n_embd // config.n_head
        weights, biases = source.c_attn.weight.chunk(3, -1), source.c_attn.bias.chunk(3, -1)
        self.linear_q = ParallelLinear(weights[0], biases[0])
        self.linear_kv = ParallelLinear(self._by_head(*weights[1:]), self._by_head(*biases[1:]))
        self.core_attention = CoreAttention(self.width)
        self.linear_proj = ParallelLinear(source.c_proj.weight, source.c_proj.bias)

    def _heads(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (-1, self.width))

    def _by_head(self, key: Tensor, value: Tensor) -> Tensor:
        return torch.cat([self._heads(key), self._heads(value)], -1).flatten(-2)

    def forward(self, hidden_states: Tensor) -> Tensor:
        query, mixed = self._heads(self.linear_q(hidden_states)), self._heads(self.linear_kv(hidden_states))
        key, value = (mixed[:, :, 0::2], mixed[:, :, 1::2]) if self.splits_by_head else mixed.chunk(2, 2)
        return self.linear_proj(self.core_attention(query, key, value))


class Activation(nn.Module):
    quick = False

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(1.702 * x) if self.quick else F.gelu(x, approximate="tanh")


class FeedForward(nn.Module):
    def __init__(self, source: nn.Module) -> None:
        super().__init__()
        self.linear_fc1 = ParallelLinear(source.c_fc.weight, source.c_fc.bias)
        self.activation_func = Activation()
        self.linear_fc2 = ParallelLinear(source.c_proj.weight, source.c_proj.bias)

    def forward(self, hidden_states: Tensor) -> Tensor:
        return self.linear_fc2(self.activation_func(self.linear_fc1(hidden_states)))


class ResidualAdd(nn.Module):
    def forward(self, branch: Tensor, residual: Tensor) -> Tensor:
        return residual + branch


class TransformerLayer(nn.Module):
    def __init__(self, source: nn.Module, config: PretrainedConfig) -> None:
        super().__init__()
        self.input_layernorm, self.self_attention = FusedLayerNorm(source.ln_1), SelfAttention(source.attn, config)
        self.self_attn_bda = ResidualAdd()
        self.pre_mlp_layernorm, self.mlp = FusedLayerNorm(source.ln_2), FeedForward(source.mlp)
        self.mlp_bda = ResidualAdd()

    def forward(self, hidden_states: Tensor) -> Tensor:
        hidden_states = self.self_attn_bda(self.self_attention(self.input_layernorm(hidden_states)), hidden_states)
        return self.mlp_bda(self.mlp(self.pre_mlp_layernorm(hidden_states)), hidden_states)


class TransformerBlock(nn.Module):
    def __init__(self, source: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(TransformerLayer(layer, source.config) for layer in source.h)
        self.final_layernorm = FusedLayerNorm(source.ln_f)

    def forward(self, hidden_states: Tensor) -> Tensor:
        for layer in self.layers:
            hidden_states = layer(hidden_states)
        return self.final_layernorm(hidden_states)


class LanguageModelEmbedding(nn.Module):
    def __init__(self, source: nn.Module) -> None:
        super().__init__()
        self.word_embeddings = nn.Embedding.from_pretrained(source.wte.weight.detach().clone())
        self.position_embeddings = nn.Embedding.from_pretrained(source.wpe.weight.detach().clone())

    def forward(self, tokens: Tensor, position_ids: Tensor) -> Tensor:
        return (self.word_embeddings(tokens) + self.position_embeddings(position_ids)).transpose(0, 1).contiguous()


class OutputLayer(nn.Module):
    def __init__(self, shared: nn.Parameter) -> None:
        super().__init__()
        self.weight = shared

    def forward(self, hidden_states: Tensor) -> Tensor:
        return F.linear(hidden_states, self.weight)


class Port(nn.Module):
    """GPT-2 as a training framework writes it: [tokens, batch, hidden] from the embedding to the logits."""

    def __init__(self, source: PreTrainedModel) -> None:
        super().__init__()
        self.embedding, self.decoder = LanguageModelEmbedding(source.transformer), TransformerBlock(source.transformer)
        self.output_layer = OutputLayer(self.embedding.word_embeddings.weight)
        self.eval()

    def forward(self, tokens: Tensor, position_ids: Tensor) -> Tensor:
        return self.output_layer(self.decoder(self.embedding(tokens, position_ids))).transpose(0, 1).contiguous()


BUGS = {
    "kv_split": ("self_attention", "splits_by_head", False),
    "context_layout": ("self_attention.core_attention", "restores_token_axis", False),
    "scaled_by_hidden": ("self_attention.core_attention.scale_mask_softmax", "scale", 768**-0.5),
    "sliding_window": ("self_attention.core_attention.scale_mask_softmax", "window", 4),
    "bias_on_each_rank": ("mlp.linear_fc2", "bias_copies", 2),
    "zero_centered_gamma": ("pre_mlp_layernorm", "zero_centered_gamma", True),
    "quick_gelu": ("mlp.activation_func", "quick", True),
}


def plant(port: Port, bug: str, layer: int) -> str:
    """Switch a bug on, and return the name of the module that has it."""
    module, setting, value = BUGS[bug]
    name = f"decoder.layers.{layer}.{module}"
    setattr(port.get_submodule(name), setting, value)
    return name


def inputs(tokens: int, batch: int) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Keyword arguments for the port, and for the reference. Each sample starts elsewhere in one text."""
    text = torch.tensor(AutoTokenizer.from_pretrained(REPO)(_TEXT)["input_ids"])
    positions = torch.arange(tokens).repeat(batch, 1)
    ids = text[(positions + 29 * torch.arange(batch)[:, None]) % len(text)]
    return {"tokens": ids, "position_ids": positions}, {"input_ids": ids}
