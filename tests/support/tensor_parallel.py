"""The tiny Llama, split over the processes of torch.distributed as Megatron splits it. Run as: RANK FOLDER."""

import copy
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

import msacc_nb as ma
from tests.support.language_models import tiny_llama, token_ids

WORLD = 2


def linear(weight):
    layer = nn.Linear(*weight.shape[::-1], bias=False)
    layer.weight.data = weight.detach().clone()
    return layer


def share(layer, axis, rank=None):
    return layer.weight.chunk(WORLD, axis)[dist.get_rank() if rank is None else rank]


class RowParallel(nn.Module):
    reduces = True

    def __init__(self, source):
        super().__init__()
        self.partial = linear(share(source, 1))

    def forward(self, x):
        total = self.partial(x).clone()
        if self.reduces:
            dist.all_reduce(total)
        return total


class Block(nn.Module):
    def __init__(self, source):
        super().__init__()
        attention, mlp = source.self_attn, source.mlp
        self.width = attention.head_dim
        parts = [share(part, 0) for part in (attention.q_proj, attention.k_proj, attention.v_proj)]
        self.sizes = list(map(len, parts))
        self.norm_a, self.linear_qkv = source.input_layernorm, linear(torch.cat(parts))
        self.linear_proj, self.norm_b = RowParallel(attention.o_proj), source.post_attention_layernorm
        self.linear_fc1 = linear(torch.cat([share(mlp.gate_proj, 0), share(mlp.up_proj, 0)]))
        self.linear_fc2 = RowParallel(mlp.down_proj)

    def forward(self, x, tables):
        """`x` is [tokens, batch, hidden]."""
        parts = self.linear_qkv(self.norm_a(x)).split(self.sizes, -1)
        q, k, v = (part.unflatten(-1, (-1, self.width)).permute(1, 2, 0, 3) for part in parts)
        mixed = F.scaled_dot_product_attention(*apply_rotary_pos_emb(q, k, *tables), v, is_causal=True, enable_gqa=True)
        x = x + self.linear_proj(mixed.permute(2, 0, 1, 3).flatten(2))
        gate, up = self.linear_fc1(self.norm_b(x)).chunk(2, -1)
        return x + self.linear_fc2(F.silu(gate) * up)


class Parallel(nn.Module):
    def __init__(self, source):
        super().__init__()
        self.embedding, self.rope = source.model.embed_tokens, source.model.rotary_emb
        self.decoder, self.final_norm = nn.ModuleList(map(Block, source.model.layers)), source.model.norm
        self.output_layer = linear(source.lm_head.weight)

    def forward(self, ids):
        x = self.embedding(ids).transpose(0, 1)
        tables = self.rope(x, torch.arange(len(x))[None])
        for block in self.decoder:
            x = block(x, tables)
        return self.output_layer(self.final_norm(x))


def main(rank, folder):
    dist.init_process_group("gloo", init_method=(folder / "meeting").as_uri(), rank=rank, world_size=WORLD)
    source = tiny_llama()
    runs = {name: Parallel(copy.deepcopy(source)) for name in ("healthy", "scaled", "same_shard", "no_reduce")}
    runs["scaled"].decoder[2].linear_fc1.weight.data *= 1.3 if rank else 1
    runs["no_reduce"].decoder[1].linear_fc2.reduces = False
    for block, layer in zip(runs["same_shard"].decoder, source.model.layers, strict=True):
        block.linear_fc1 = linear(torch.cat([share(layer.mlp.gate_proj, 0, 0), share(layer.mlp.up_proj, 0, 0)]))
    for name, model in runs.items():
        ma.record_torch(model.bfloat16().eval(), token_ids(3, 10), folder / name / f"rank{rank}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
