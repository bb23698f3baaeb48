"""`embedding_bag`, on one table of the caller's."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pt2bench_kernels import checks, native
from pt2bench_kernels.backends import choose, needs_dispatcher, operator
from pt2bench_kernels.lookups import LOOKUP_SCHEMA, Lookup, checked_bags, contiguous, empty_pooled
from pt2bench_kernels.native.one_table import one_table_lookup
from pt2bench_kernels.summing import OPS, sum_bags
from pt2bench_kernels.tables import NO_PADDING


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
    is_plain = mode != "max" and per_sample_weights is None and padding_idx is None
    if is_plain and not needs_dispatcher(weight, indices, offsets) and _is_native(backend, weight):
        checks.require_no_tangent(weight)
        quickly = one_table_lookup(weight, indices, offsets, mean=mode == "mean")
        if quickly is not None:
            return quickly
    checks.require_table(weight)
    rows, dim = weight.shape
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise IndexError(f"padding_idx {padding_idx} is out of range for a table of {rows} rows")
    padding = NO_PADDING if padding_idx is None else padding_idx % rows
    # The kernels' mean counts padding, so with a padding id the division is done here.
    divides_here = mode == "mean" and padding_idx is not None
    lookup = Lookup(
        indices=indices,
        offsets=offsets,
        sample_weights=per_sample_weights,
        rows=[rows],
        dims=[dim],
        routes="mean" if mode == "mean" and not divides_here else "sum",
        padding=padding,
        backend=backend,
    )
    pooled = _maxima(weight, lookup) if mode == "max" else sum_bags([weight], lookup)
    if divides_here:
        counted_before = F.pad((indices != padding).cumsum(0), (1, 0))
        counts = counted_before[offsets].diff()
        pooled = pooled / counts.clamp(min=1)[:, None]
    return pooled if pooled.dtype == weight.dtype else pooled.to(weight.dtype)


def _is_native(backend: str, weight: Tensor) -> bool:
    return weight.is_cpu and choose(backend, "cpu") is native


def _maxima(weight: Tensor, lookup: Lookup) -> Tensor:
    checks.require_no_tangent(weight)
    differentiable = torch.is_grad_enabled() and weight.requires_grad and weight.shape[0] > 0
    maxima, chosen = OPS.max_bags([weight.detach()], differentiable, *lookup)
    if not differentiable:
        return maxima
    return torch.where(chosen >= 0, weight.gather(0, chosen.clamp(min=0)), 0)


@operator(f"max_bags(Tensor[] weights, bool with_rows, {LOOKUP_SCHEMA}) -> (Tensor, Tensor)")
def _max_bags(weights: list[Tensor], with_rows: bool, *fields: Any) -> tuple[Tensor, Tensor]:
    """Return the maxima and, if asked for, the row that each came from, or -1."""
    lookup = Lookup(*fields)
    bags = checked_bags(weights, lookup)
    maxima, chosen = _empty_maxima(weights, with_rows, lookup)
    backend = choose(lookup.backend, maxima.device.type)
    backend.max_lookup(contiguous(weights), bags, maxima, chosen=chosen if with_rows else None)
    return maxima, chosen


@torch.library.register_fake("pt2bench::max_bags")
def _fake_maxima(weights: list[Tensor], with_rows: bool, *fields: Any) -> tuple[Tensor, Tensor]:
    return _empty_maxima(weights, with_rows, Lookup(*fields))


def _empty_maxima(weights: list[Tensor], with_rows: bool, lookup: Lookup) -> tuple[Tensor, Tensor]:
    maxima = empty_pooled(weights, lookup)
    chosen = maxima.new_empty(maxima.shape if with_rows else (0,), dtype=torch.int64)
    return maxima, chosen
