"""A Llama-style decoder: RMSNorm, rotary positions, grouped-query attention and SwiGLU."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(frozen=True)
class Shape:
    dim: int
    layers: int
    heads: int
    hidden: int
    vocabulary: int


SIZES = {
    "tiny": Shape(dim=64, layers=2, heads=4, hidden=192, vocabulary=256),
    "small": Shape(dim=256, layers=2, heads=16, hidden=768, vocabulary=2256),
    "debug": Shape(dim=256, layers=8, heads=16, hidden=768, vocabulary=2256),  # torchtitan's
}
QUERIES_PER_GROUP = 4


class Cache(NamedTuple):
    """One layer's keys and values, `[batch, heads, capacity, dim]`, and where the token goes."""

    keys: Tensor
    values: Tensor
    position: Tensor


def drawn_caches(
    shape: Shape, grouped: bool, batch: int, filled: int, capacity: int
) -> list[Cache]:
    heads = shape.heads // QUERIES_PER_GROUP if grouped else shape.heads
    size = (batch, heads, capacity, shape.dim // shape.heads)
    position = torch.tensor([filled])
    return [Cache(torch.randn(size), torch.randn(size), position) for _ in range(shape.layers)]


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    # In real numbers: inductor has no code generation for complex ones.
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).type_as(x)


class Attention(nn.Module):
    def __init__(self, shape: Shape, grouped: bool) -> None:
        super().__init__()
        self.head_dim = shape.dim // shape.heads
        self.grouped = grouped
        kv_dim = shape.dim // QUERIES_PER_GROUP if grouped else shape.dim
        self.query = nn.Linear(shape.dim, shape.dim, bias=False)
        self.key = nn.Linear(shape.dim, kv_dim, bias=False)
        self.value = nn.Linear(shape.dim, kv_dim, bias=False)
        self.out = nn.Linear(shape.dim, shape.dim, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, cache: Cache | None = None) -> Tensor:
        q, k, v = (
            project(x).unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        seen = None
        if cache is not None:
            k = cache.keys.index_copy_(2, cache.position, k.type_as(cache.keys))
            v = cache.values.index_copy_(2, cache.position, v.type_as(cache.values))
            seen = torch.arange(k.shape[2], device=k.device) <= cache.position[:, None]
        mixed = F.scaled_dot_product_attention(
            q, k, v, attn_mask=seen, is_causal=cache is None, enable_gqa=self.grouped
        )
        return self.out(mixed.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.gate = nn.Linear(shape.dim, shape.hidden, bias=False)
        self.up = nn.Linear(shape.dim, shape.hidden, bias=False)
        self.down = nn.Linear(shape.hidden, shape.dim, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.silu(self.gate(x)) * self.up(x))


class Block(nn.Module):
    def __init__(self, shape: Shape, grouped: bool) -> None:
        super().__init__()
        self.attention_norm = nn.RMSNorm(shape.dim, eps=1e-5)
        self.attention = Attention(shape, grouped)
        self.feed_forward_norm = nn.RMSNorm(shape.dim, eps=1e-5)
        self.feed_forward = FeedForward(shape)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, cache: Cache | None = None) -> Tensor:
        x = x + self.attention(self.attention_norm(x), cos, sin, cache)
        return x + self.feed_forward(self.feed_forward_norm(x))


class Llama(nn.Module):
    cos: Tensor
    sin: Tensor

    def __init__(self, shape: Shape, longest: int, grouped: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(shape.vocabulary, shape.dim)
        self.blocks = nn.ModuleList(Block(shape, grouped) for _ in range(shape.layers))
        self.norm = nn.RMSNorm(shape.dim, eps=1e-5)
        self.head = nn.Linear(shape.dim, shape.vocabulary, bias=False)
        pairs = shape.dim // shape.heads // 2
        # One row spare: a slice that is sometimes the whole table would be guarded on.
        angles = torch.arange(longest + 1)[:, None] * 10_000 ** (-torch.arange(pairs) / pairs)
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)

    def forward(self, tokens: Tensor, caches: Sequence[Cache] = ()) -> Tensor:
        x = self.embedding(tokens)
        at = caches[0].position if caches else slice(tokens.shape[1])
        cos, sin = self.cos[at], self.sin[at]
        for number, block in enumerate(self.blocks):
            x = block(x, cos, sin, caches[number] if caches else None)
        return self.head(self.norm(x))
