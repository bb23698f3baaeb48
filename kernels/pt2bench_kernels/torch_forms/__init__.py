"""The operators in plain torch, for machines with no C++ compiler and devices with no Triton."""

import torch
from torch import Tensor

from pt2bench_kernels import checks
from pt2bench_kernels.torch_forms.attention import attention_backward, attention_forward
from pt2bench_kernels.torch_forms.jagged_gauc import jagged_gauc_sums
from pt2bench_kernels.torch_forms.pooled import (
    max_lookup,
    pooled_lookup,
    pooled_update,
    sample_gradient,
)

__all__ = [
    "attention_backward",
    "attention_forward",
    "gauc_sums",
    "max_lookup",
    "padded_lookup",
    "pooled_lookup",
    "pooled_update",
    "sample_gradient",
    "to_jagged",
    "to_padded",
]


def _kept(offsets: Tensor, total: int, length: int) -> tuple[Tensor, Tensor]:
    """Return which padded slots hold a row, and which rows those are."""
    checks.check_offsets(offsets, total, "rows")
    rows = offsets[:-1, None] + torch.arange(length, device=offsets.device)
    filled = rows < offsets[1:, None]
    return filled, rows[filled]


def to_padded(values: Tensor, offsets: Tensor, padded: Tensor, padding: Tensor) -> None:
    filled, rows = _kept(offsets, len(values), padded.shape[1])
    padded.fill_(padding)
    padded[filled] = values[rows]


def to_jagged(padded: Tensor, offsets: Tensor, values: Tensor) -> None:
    filled, rows = _kept(offsets, len(values), padded.shape[1])
    values.zero_()
    values[rows] = padded[filled]


def padded_lookup(weight: Tensor, indices: Tensor, offsets: Tensor, padded: Tensor) -> None:
    checks.check_ids(indices, len(weight))
    to_padded(weight[indices], offsets, padded, weight.new_zeros(()))


def gauc_sums(
    predictions: Tensor, labels: Tensor, lengths: Tensor, weights: Tensor | None, weighting: str
) -> Tensor:
    checks.check_groups(predictions, labels, lengths, weights)
    return jagged_gauc_sums(predictions, labels, lengths, weights, weighting)
