"""`embedding_bag`, on one table of the caller's."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pt2bench_kernels import checks
from pt2bench_kernels.backends import choose, operator
from pt2bench_kernels.lookups import LOOKUP, checked, contiguous, fake_pooled
from pt2bench_kernels.summing import sum_bags


def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    *,
    mode: str = "sum",
    per_sample_weights: Tensor | None = None,
    padding_idx: int | None = None,
    backend: str = "auto",
) -> Tensor:
    """Pool the rows `indices[offsets[b]:offsets[b + 1]]` of `weight` for each bag `b`.

    Sums in float32, and returns `[bags, dim]` in the dtype of `weight`. An empty bag gives zeros.
    The id `padding_idx` is left out of its bags, and its row gets no gradient.
    """
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"mode must be 'sum', 'mean' or 'max', not '{mode}'")
    if mode != "sum" and per_sample_weights is not None:
        raise ValueError("per_sample_weights need mode 'sum'")
    checks.require_table(weight)
    rows, dim = weight.shape
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise IndexError(f"padding_idx {padding_idx} is out of range for a table of {rows} rows")
    padding = -1 if padding_idx is None else padding_idx % rows
    routes = "mean" if mode == "mean" and padding_idx is None else "sum"
    lookup = (indices, offsets, per_sample_weights, [rows], [dim], routes, padding, backend)
    pooled = _maxima(weight, *lookup) if mode == "max" else sum_bags([weight], *lookup)
    if mode == "mean" and padding_idx is not None:
        counted = F.pad((indices != padding).cumsum(0), (1, 0))[offsets].diff()
        pooled = pooled / counted.clamp(min=1)[:, None]
    return pooled if pooled.dtype == weight.dtype else pooled.to(weight.dtype)


def _maxima(weight: Tensor, *lookup: Any) -> Tensor:
    checks.require_no_tangent(weight)
    differentiable = torch.is_grad_enabled() and weight.requires_grad and weight.shape[0] > 0
    maxima, chosen = torch.ops.pt2bench.max_bags([weight.detach()], differentiable, *lookup)
    if not differentiable:
        return maxima
    return torch.where(chosen >= 0, weight.gather(0, chosen.clamp(min=0)), 0)


@operator(f"max_bags(Tensor[] weights, bool with_rows, {LOOKUP}) -> (Tensor, Tensor)")
def _max_bags(weights: list[Tensor], with_rows: bool, *lookup: Any) -> tuple[Tensor, Tensor]:
    """The maxima and, if asked for, the row that each came from, or -1."""
    bags = checked(weights, *lookup[:-1])
    maxima, chosen = _empty_maxima(weights, with_rows, *lookup)
    choose(lookup[-1], maxima.device.type).max_lookup(
        contiguous(weights), bags, maxima, chosen if with_rows else None
    )
    return maxima, chosen


def _empty_maxima(weights: list[Tensor], with_rows: bool, *lookup: Any) -> tuple[Tensor, Tensor]:
    maxima = fake_pooled(weights, *lookup)
    return maxima, maxima.new_empty(maxima.shape if with_rows else (0,), dtype=torch.int64)


torch.library.register_fake("pt2bench::max_bags", _empty_maxima)
