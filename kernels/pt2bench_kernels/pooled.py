"""Pooled lookup: its operators, their gradients, and `embedding_bag`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pt2bench_kernels import checks
from pt2bench_kernels.backends import choose, operator
from pt2bench_kernels.tables import Bags, tables_of

_LOOKUP = (
    "Tensor indices, Tensor offsets, Tensor? per_sample_weights, SymInt[] rows, SymInt[] dims, "
    "bool mean, str backend"
)


def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    *,
    mode: str = "sum",
    per_sample_weights: Tensor | None = None,
    backend: str = "auto",
) -> Tensor:
    """Pool the rows `indices[offsets[b]:offsets[b + 1]]` of `weight` for each bag `b`.

    Sums in float32, and returns `[bags, dim]` in the dtype of `weight`. An empty bag gives zeros.
    """
    if weight.dim() != 2:
        raise ValueError(f"weight must be [rows, dim], but has {weight.dim()} dimensions")
    rows, dim = weight.shape
    pooled = torch.ops.pt2bench.pooled_lookup.default(
        weight.reshape(-1),
        indices,
        offsets,
        per_sample_weights,
        [rows],
        [dim],
        is_mean(mode),
        backend,
    )
    return pooled.to(weight.dtype)


def is_mean(mode: str) -> bool:
    if mode not in ("sum", "mean"):
        raise ValueError(f"mode must be 'sum' or 'mean', not '{mode}'")
    return mode == "mean"


def _bags(
    weights: Tensor,
    indices: Tensor,
    offsets: Tensor,
    sample_weights: Tensor | None,
    rows: Sequence[int],
    dims: Sequence[int],
    mean: bool,
) -> Bags:
    tables = tables_of(tuple(rows), tuple(dims))
    checks.require_one_device(
        weight=weights, indices=indices, offsets=offsets, per_sample_weights=sample_weights
    )
    checks.require_dtype("weight", weights, checks.TABLE_DTYPES)
    checks.require_shape("the flat weights", weights, (tables.elements,))
    checks.require_index_vector("indices", indices)
    checks.require_offsets(offsets)
    checks.require_dtype("offsets, like indices,", offsets, [indices.dtype])
    if (offsets.numel() - 1) % len(tables):
        raise ValueError(
            f"offsets needs tables × batch + 1 entries, but has {offsets.numel()} "
            f"for {len(tables)} tables"
        )
    if sample_weights is not None:
        if mean:
            raise ValueError("per_sample_weights need mode 'sum'")
        checks.require_dtype("per_sample_weights", sample_weights, (torch.float32, weights.dtype))
        checks.require_shape("per_sample_weights", sample_weights, tuple(indices.shape))
        sample_weights = sample_weights.float().contiguous()
    return Bags(tables, indices.contiguous(), offsets.contiguous(), sample_weights, mean)


def _checked_gradient(gradient: Tensor, bags: Bags) -> Tensor:
    checks.require_one_device(gradient=gradient, indices=bags.indices)
    checks.require_dtype("gradient", gradient, [torch.float32])
    checks.require_shape("gradient", gradient, (bags.batch, bags.tables.width))
    return gradient.contiguous()


@operator(f"pooled_lookup(Tensor weights, {_LOOKUP}) -> Tensor")
def _pooled_lookup(weights: Tensor, *lookup: Any) -> Tensor:
    bags = _bags(weights, *lookup[:-1])
    return choose(lookup[-1], weights.device.type).pooled_lookup(weights.contiguous(), bags)


@operator(
    "pooled_update_(Tensor(a!) weights, Tensor(b!)? momentum, Tensor gradient, "
    f"Tensor learning_rate, float eps, {_LOOKUP}) -> ()"
)
def _pooled_update(
    weights: Tensor,
    momentum: Tensor | None,
    gradient: Tensor,
    rate: Tensor,
    eps: float,
    *lookup: Any,
) -> None:
    """SGD, or row-wise Adagrad when there is a `momentum`. Each row is updated once."""
    bags = _bags(weights, *lookup[:-1])
    if momentum is not None:
        checks.require_one_device(weight=weights, momentum=momentum)
        checks.require_dtype("momentum", momentum, [torch.float32])
        checks.require_shape("momentum", momentum, (bags.tables.rows,))
    if not all(tensor is None or tensor.is_contiguous() for tensor in (weights, momentum)):
        raise ValueError("weights and momentum must be contiguous to be updated in place")
    choose(lookup[-1], weights.device.type).pooled_update(
        weights, momentum, _checked_gradient(gradient, bags), bags, float(rate), eps
    )


@operator(f"pooled_weight_gradient(Tensor weights, Tensor gradient, {_LOOKUP}) -> Tensor")
def _weight_gradient(weights: Tensor, gradient: Tensor, *lookup: Any) -> Tensor:
    # One SGD step from zero at a rate of -1 leaves the gradient.
    dense = weights.new_zeros(weights.shape)
    _pooled_update(dense, None, gradient, torch.tensor(-1.0, device="cpu"), 0.0, *lookup)
    return dense


@operator(f"pooled_sample_gradient(Tensor weights, Tensor gradient, {_LOOKUP}) -> Tensor")
def _sample_gradient(weights: Tensor, gradient: Tensor, *lookup: Any) -> Tensor:
    bags = _bags(weights, *lookup[:-1])
    backend = choose(lookup[-1], weights.device.type)
    return backend.sample_gradient(weights.contiguous(), _checked_gradient(gradient, bags), bags)


@torch.library.register_fake("pt2bench::pooled_lookup")
def _fake_lookup(weights: Tensor, indices: Tensor, offsets: Tensor, *rest: Any) -> Tensor:
    sample_weights, _, dims, *_ = rest
    # One meta tensor among real ones also leads here.
    checks.require_one_device(
        weight=weights, indices=indices, offsets=offsets, per_sample_weights=sample_weights
    )
    return weights.new_empty((offsets.numel() - 1) // len(dims), sum(dims), dtype=torch.float32)


@torch.library.register_fake("pt2bench::pooled_update_")
def _fake_update(*_: Any) -> None:
    return None


@torch.library.register_fake("pt2bench::pooled_weight_gradient")
def _fake_weight_gradient(weights: Tensor, *_: Any) -> Tensor:
    return weights.new_empty(weights.shape)


@torch.library.register_fake("pt2bench::pooled_sample_gradient")
def _fake_sample_gradient(weights: Tensor, gradient: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return gradient.new_empty(indices.shape)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.rest = inputs[4:]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    weights, indices, offsets, sample_weights = ctx.saved_tensors
    arguments = (weights, gradient, indices, offsets, sample_weights, *ctx.rest)
    of_weights = of_samples = None
    if ctx.needs_input_grad[0]:
        of_weights = torch.ops.pt2bench.pooled_weight_gradient(*arguments)
    if ctx.needs_input_grad[3]:
        of_samples = torch.ops.pt2bench.pooled_sample_gradient(*arguments).to(sample_weights.dtype)
    return of_weights, None, None, of_samples, None, None, None, None


torch.library.register_autograd("pt2bench::pooled_lookup", _backward, setup_context=_remember)
