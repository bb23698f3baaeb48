"""The plainer `pooled_*` operators: one flat tensor of weights, and one key for each table."""

from typing import Any

import torch
from torch import Tensor

from pt2bench_kernels.backends import operator
from pt2bench_kernels.summing import OPS, sum_bags

_LOOKUP = (
    "Tensor indices, Tensor offsets, Tensor? per_sample_weights, SymInt[] rows, SymInt[] dims, "
    "bool mean, str backend"
)


def _general(*lookup: Any) -> tuple[Any, ...]:
    *same, mean, backend = lookup
    return *same, "mean" if mean else "sum", -1, backend


@operator(f"pooled_lookup(Tensor weights, {_LOOKUP}) -> Tensor", composite=True)
def _lookup(weights: Tensor, *lookup: Any) -> Tensor:
    return sum_bags([weights], *_general(*lookup))


@operator(
    "pooled_update_(Tensor(a!) weights, Tensor(b!)? momentum, Tensor gradient, "
    f"Tensor learning_rate, float eps, {_LOOKUP}) -> ()",
    composite=True,
)
def _update(
    weights: Tensor,
    momentum: Tensor | None,
    gradient: Tensor,
    rate: Tensor,
    eps: float,
    *lookup: Any,
) -> None:
    small = torch.full((), eps, dtype=torch.float64, device="cpu")
    OPS.update_tables_([weights], momentum, gradient, rate, small, *_general(*lookup))


@operator(
    f"pooled_weight_gradient(Tensor weights, Tensor gradient, {_LOOKUP}) -> Tensor", composite=True
)
def _weight_gradient(weights: Tensor, gradient: Tensor, *lookup: Any) -> Tensor:
    return OPS.table_gradients([weights], gradient, *_general(*lookup))[0]


@operator(
    f"pooled_sample_gradient(Tensor weights, Tensor gradient, {_LOOKUP}) -> Tensor", composite=True
)
def _sample_gradient(weights: Tensor, gradient: Tensor, *lookup: Any) -> Tensor:
    return OPS.sample_gradient([weights], gradient, *_general(*lookup))
