"""Batches in which each key has a number of bags of its own, with repeats taken out."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor


def even_offsets(features: KeyedJaggedTensor) -> Tensor:
    """Return the offsets with empty bags added, so that each key has as many as the longest."""
    offsets = features.offsets()
    strides = features.stride_per_key()
    if features.inverse_indices_or_none() is None and len(set(strides)) > 1:
        raise ValueError(f"keys with {strides} bags need inverse_indices to make one batch")
    longest = 0
    for stride in strides:
        longest = torch.sym_max(longest, stride)
    counts = torch.tensor(strides, device=offsets.device)[:, None]
    bags = counts.cumsum(0) - counts + torch.arange(longest, device=offsets.device).minimum(counts)
    return torch.cat([offsets[bags.flatten()], offsets[-1:]])


def whole_batch(
    pooled: Sequence[Tensor], names: Sequence[str], features: KeyedJaggedTensor
) -> Tensor:
    """Return each feature's bags, repeated as the inverse indices say."""
    keys, inverse = features.inverse_indices()
    strides = dict(zip(features.keys(), features.stride_per_key(), strict=True))
    parts = (
        part.narrow(0, 0, strides[name]).index_select(0, inverse[keys.index(name)])
        for part, name in zip(pooled, names, strict=True)
    )
    return torch.cat(list(parts), 1)
