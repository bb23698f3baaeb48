"""The operators that sum bags, and their gradients to any order."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pt2bench_kernels import checks
from pt2bench_kernels.backends import choose, needs_dispatcher, operator
from pt2bench_kernels.lookup_gradient import LookupGradient
from pt2bench_kernels.lookups import LOOKUP, checked, checked_gradient, contiguous, fake_pooled

OPS = torch.ops.pt2bench
NO_MORE = (None,) * 5  # Gradients, for what follows per_sample_weights.


@operator(f"sum_bags(Tensor[] weights, {LOOKUP}) -> Tensor")
def run_lookup(weights: Sequence[Tensor], *lookup: Any) -> Tensor:
    bags = checked(weights, *lookup[:-1])
    return choose(lookup[-1], weights[0].device.type).pooled_lookup(contiguous(weights), bags)


@operator(f"table_gradients(Tensor[] weights, Tensor gradient, {LOOKUP}) -> Tensor[]")
def _table_gradients(weights: list[Tensor], gradient: Tensor, *lookup: Any) -> list[Tensor]:
    bags = checked(weights, *lookup[:-1])
    dense = [weight.new_zeros(weight.shape) for weight in weights]
    LookupGradient(checked_gradient(gradient, bags), bags, backend=lookup[-1]).add_to(dense)
    return dense


@operator(f"sample_gradient(Tensor[] weights, Tensor gradient, {LOOKUP}) -> Tensor")
def _sample_gradient(weights: list[Tensor], gradient: Tensor, *lookup: Any) -> Tensor:
    bags = checked(weights, *lookup[:-1])
    backend = choose(lookup[-1], weights[0].device.type)
    return backend.sample_gradient(contiguous(weights), checked_gradient(gradient, bags), bags)


torch.library.register_fake("pt2bench::sum_bags", fake_pooled)
torch.library.register_fake(
    "pt2bench::table_gradients", lambda weights, *_: [one.new_empty(one.shape) for one in weights]
)
torch.library.register_fake(
    "pt2bench::sample_gradient", lambda _, gradient, indices, *__: gradient.new_empty(indices.shape)
)


def sum_bags(
    weights: Sequence[Tensor], indices: Tensor, offsets: Tensor, scales: Tensor | None, *rest: Any
) -> Tensor:
    checks.require_no_tangent(*weights, scales)
    watched = needs_dispatcher(*weights, indices, offsets, scales)
    return (OPS.sum_bags.default if watched else run_lookup)(
        weights, indices, offsets, scales, *rest
    )


class _Derivatives:
    """The three operators are those of one sum of products: gradient × scale × weight.

    Each leaves out one factor. Its own derivatives are the other two, with what flows back put in
    the place of that factor.
    """

    def __init__(self, ctx: Any, **flowing_back: Any) -> None:
        gradient, self.indices, self.offsets, scales, *weights = ctx.saved_tensors
        self.rest, self.scale_dtype = ctx.rest, None if scales is None else scales.dtype
        self.weights = flowing_back.get("weights", weights)
        self.gradient = flowing_back.get("gradient", gradient)
        self.scales = flowing_back.get("scales", scales)
        checks.require_no_tangent(*self.weights, self.gradient, self.scales)

    @property
    def _lookup(self) -> tuple[Any, ...]:
        return self.indices, self.offsets, self.scales, *self.rest

    def of_weights(self, needed: Sequence[bool]) -> Sequence[Tensor | None]:
        if not any(needed):
            return [None] * len(needed)
        return OPS.table_gradients.default(self.weights, self.gradient, *self._lookup)

    def of_gradient(self, needed: bool) -> Tensor | None:
        return OPS.sum_bags.default(self.weights, *self._lookup) if needed else None

    def of_scales(self, needed: bool) -> Tensor | None:
        if not needed:
            return None
        found = OPS.sample_gradient.default(self.weights, self.gradient, *self._lookup)
        return found.to(self.scale_dtype)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    weights, gradient, indices, offsets, scales, *ctx.rest = inputs
    ctx.save_for_backward(gradient, indices, offsets, scales, *weights)


def _remember_lookup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _remember(ctx, (inputs[0], None, *inputs[1:]), output)


def _lookup_backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    found, needs = _Derivatives(ctx, gradient=gradient), ctx.needs_input_grad
    return found.of_weights(needs[0]), None, None, found.of_scales(needs[3]), *NO_MORE


def _table_gradients_backward(ctx: Any, weights: list[Tensor]) -> tuple[Any, ...]:
    found, needs = _Derivatives(ctx, weights=weights), ctx.needs_input_grad
    of_gradient, of_scales = found.of_gradient(needs[1]), found.of_scales(needs[4])
    return [None] * len(weights), of_gradient, None, None, of_scales, *NO_MORE


def _sample_gradient_backward(ctx: Any, scales: Tensor) -> tuple[Any, ...]:
    found, needs = _Derivatives(ctx, scales=scales), ctx.needs_input_grad
    of_weights, of_gradient = found.of_weights(needs[0]), found.of_gradient(needs[1])
    return of_weights, of_gradient, None, None, None, *NO_MORE


_register = torch.library.register_autograd
_register("pt2bench::sum_bags", _lookup_backward, setup_context=_remember_lookup)
_register("pt2bench::table_gradients", _table_gradients_backward, setup_context=_remember)
_register("pt2bench::sample_gradient", _sample_gradient_backward, setup_context=_remember)
