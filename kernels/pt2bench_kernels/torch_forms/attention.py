"""Jagged attention in plain torch, for a block of one sequence's queries at a time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pt2bench_kernels import checks
from pt2bench_kernels.attention_call import Attention, Gradients

BLOCK = 256  # With a bound on the queries, memory is linear in the length.


class _Block(NamedTuple):
    queries: slice
    keys: slice
    hidden: Tensor
    """Whether each query may not see each key."""


def attention_forward(attention: Attention, out: Tensor, log_sums: Tensor) -> None:
    checks.check_sequences(attention)
    divisor = checks.divisor_of(attention)
    with torch.autocast(out.device.type, enabled=False):
        q, k, v = map(_by_head, (attention.q, attention.k, attention.v))
        for queries, keys, hidden in _blocks(attention):
            scores = attention.scale * q[:, queries] @ k[:, keys].mT
            if attention.is_softmax:
                scores.masked_fill_(hidden, -math.inf)
                log_sums[queries] = scores.logsumexp(-1).T / math.log(2)
                weights = scores.softmax(-1)
            else:
                weights = F.silu(scores).masked_fill_(hidden, 0) / divisor
            out[queries] = (weights @ v[:, keys]).transpose(0, 1)


def attention_backward(
    attention: Attention, out: Tensor | None, log_sums: Tensor | None, gradients: Gradients
) -> None:
    checks.check_sequences(attention)
    divisor = checks.divisor_of(attention)
    with torch.autocast(gradients.out.device.type, enabled=False):
        q, k, v, d_out = map(_by_head, (attention.q, attention.k, attention.v, gradients.out))
        d_q, d_k, d_v = (tensor.new_zeros(tensor.shape) for tensor in (q, k, v))
        for queries, keys, hidden in _blocks(attention):
            scores = attention.scale * q[:, queries] @ k[:, keys].mT
            d_weights = d_out[:, queries] @ v[:, keys].mT
            if attention.is_softmax:
                weights = scores.masked_fill_(hidden, -math.inf).softmax(-1)
                d_scores = weights * (d_weights - (weights * d_weights).sum(-1, keepdim=True))
            else:
                sigmoid = scores.sigmoid()
                weights = (scores * sigmoid).masked_fill_(hidden, 0) / divisor
                d_scores = d_weights * sigmoid * (1 + scores * (1 - sigmoid)) / divisor
            d_scores = attention.scale * d_scores.masked_fill_(hidden, 0)
            d_q[:, queries] = d_scores @ k[:, keys]
            d_k[:, keys] += d_scores.mT @ q[:, queries]
            d_v[:, keys] += weights.mT @ d_out[:, queries]
    gradients.q.copy_(d_q.transpose(0, 1))
    gradients.k.copy_(d_k.transpose(0, 1))
    gradients.v.copy_(d_v.transpose(0, 1))


def _by_head(tensor: Tensor) -> Tensor:
    return tensor.float().transpose(0, 1)


def _blocks(attention: Attention) -> Iterator[_Block]:
    offsets = attention.offsets.tolist()
    targets = [0] * (len(offsets) - 1)
    if attention.num_targets is not None:
        targets = attention.num_targets.tolist()
    for start, end, target_count in zip(offsets[:-1], offsets[1:], targets, strict=True):
        for first in range(start, end, BLOCK):
            queries = slice(first, min(first + BLOCK, end))
            keys = slice(start, queries.stop if attention.causal else end)
            yield _Block(queries, keys, _hidden(attention, queries, keys, end - target_count))


def _hidden(attention: Attention, queries: slice, keys: slice, first_target: int) -> Tensor:
    device = attention.q.device
    query = torch.arange(queries.start, queries.stop, device=device)[:, None]
    key = torch.arange(keys.start, keys.stop, device=device)
    distance = query.clamp(max=first_target) - key.clamp(max=first_target)
    if not attention.causal:
        distance = distance.abs()
    is_near = (distance > 0) & (distance <= attention.window)
    return ~(is_near | (query == key))
