"""The operators that sum bags, and their gradients to any order."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pt2bench_kernels import checks
from pt2bench_kernels.backends import choose, needs_dispatcher, operator
from pt2bench_kernels.lookup_gradient import LookupGradient
from pt2bench_kernels.lookups import (
    LOOKUP_SCHEMA,
    Lookup,
    checked_bags,
    contiguous,
    empty_pooled,
    require_gradient,
    settings_of,
)

OPS = torch.ops.pt2bench
_SAMPLE_WEIGHTS = Lookup._fields.index("sample_weights")


def sum_bags(weights: Sequence[Tensor], lookup: Lookup) -> Tensor:
    checks.require_no_tangent(*weights, lookup.sample_weights)
    if needs_dispatcher(*weights, lookup.indices, lookup.offsets, lookup.sample_weights):
        return OPS.sum_bags.default(weights, *lookup)
    return run_lookup(weights, lookup)


def run_lookup(weights: Sequence[Tensor], lookup: Lookup, bits: int = 0) -> Tensor:
    """Sum the bags in a back end, unseen by autograd and the compiler."""
    bags = checked_bags(weights, lookup, bits)
    backend = choose(lookup.backend, weights[0].device.type)
    return backend.pooled_lookup(contiguous(weights), bags)


@operator(f"sum_bags(Tensor[] weights, {LOOKUP_SCHEMA}) -> Tensor")
def _sum_bags(weights: list[Tensor], *fields: Any) -> Tensor:
    return run_lookup(weights, Lookup(*fields))


@operator(f"table_gradients(Tensor[] weights, Tensor gradient, {LOOKUP_SCHEMA}) -> Tensor[]")
def _table_gradients(weights: list[Tensor], gradient: Tensor, *fields: Any) -> list[Tensor]:
    lookup = Lookup(*fields)
    bags = checked_bags(weights, lookup)
    dense = [weight.new_zeros(weight.shape) for weight in weights]
    require_gradient(gradient, bags)
    LookupGradient(pooled=gradient, bags=bags, backend=lookup.backend).add_to(dense)
    return dense


@operator(f"sample_gradient(Tensor[] weights, Tensor gradient, {LOOKUP_SCHEMA}) -> Tensor")
def _sample_gradient(weights: list[Tensor], gradient: Tensor, *fields: Any) -> Tensor:
    lookup = Lookup(*fields)
    bags = checked_bags(weights, lookup)
    backend = choose(lookup.backend, weights[0].device.type)
    require_gradient(gradient, bags)
    return backend.sample_gradient(contiguous(weights), gradient.contiguous(), bags)


@torch.library.register_fake("pt2bench::sum_bags")
def _fake_sums(weights: list[Tensor], *fields: Any) -> Tensor:
    return empty_pooled(weights, Lookup(*fields))


@torch.library.register_fake("pt2bench::table_gradients")
def _fake_table_gradients(weights: list[Tensor], gradient: Tensor, *fields: Any) -> list[Tensor]:
    return [weight.new_empty(weight.shape) for weight in weights]


@torch.library.register_fake("pt2bench::sample_gradient")
def _fake_sample_gradient(weights: list[Tensor], gradient: Tensor, *fields: Any) -> Tensor:
    return gradient.new_empty(Lookup(*fields).indices.shape)


class _Derivatives:
    """The derivatives of one sum of products: gradient × sample weight × weight.

    Each of the three operators leaves out one factor. Its own derivatives are the other two
    operators, with what flows back to it in the place of that factor.
    """

    def __init__(
        self,
        ctx: Any,
        *,
        weights: list[Tensor] | None = None,
        gradient: Tensor | None = None,
        sample_weights: Tensor | None = None,
    ) -> None:
        """Take one factor from the arguments, and the other two from `ctx`."""
        saved_gradient, indices, offsets, saved_sample_weights, *saved_weights = ctx.saved_tensors
        if sample_weights is None:
            sample_weights = saved_sample_weights
        self.weights = saved_weights if weights is None else weights
        self.gradient = saved_gradient if gradient is None else gradient
        self.lookup = Lookup(indices, offsets, sample_weights, **ctx.settings)
        self.saved_sample_weights = saved_sample_weights
        checks.require_no_tangent(*self.weights, self.gradient, sample_weights)

    def of_weights(self, needed: Sequence[bool]) -> Sequence[Tensor | None]:
        if not any(needed):
            return [None] * len(needed)
        return OPS.table_gradients.default(self.weights, self.gradient, *self.lookup)

    def of_gradient(self, needed: bool) -> Tensor | None:
        if not needed:
            return None
        return OPS.sum_bags.default(self.weights, *self.lookup)

    def of_sample_weights(self, needed: bool) -> Tensor | None:
        if not needed:
            return None
        derivative = OPS.sample_gradient.default(self.weights, self.gradient, *self.lookup)
        return derivative.to(self.saved_sample_weights.dtype)


def _save(ctx: Any, weights: list[Tensor], gradient: Tensor | None, lookup: Lookup) -> None:
    ctx.save_for_backward(gradient, lookup.indices, lookup.offsets, lookup.sample_weights, *weights)
    ctx.settings = settings_of(lookup)


def _save_for_sum_bags(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    weights, *fields = inputs
    _save(ctx, weights, gradient=None, lookup=Lookup(*fields))


def _save_for_gradients(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    weights, gradient, *fields = inputs
    _save(ctx, weights, gradient=gradient, lookup=Lookup(*fields))


def _of_lookup(of_sample_weights: Tensor | None) -> list[Tensor | None]:
    """Return a derivative for each field of a `Lookup`. Only the sample weights can have one."""
    return [of_sample_weights if name == "sample_weights" else None for name in Lookup._fields]


def _sum_bags_backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    weights_needed, *fields_needed = ctx.needs_input_grad
    derivatives = _Derivatives(ctx, gradient=gradient)
    of_weights = derivatives.of_weights(weights_needed)
    of_sample_weights = derivatives.of_sample_weights(fields_needed[_SAMPLE_WEIGHTS])
    return of_weights, *_of_lookup(of_sample_weights)


def _table_gradients_backward(ctx: Any, weights: list[Tensor]) -> tuple[Any, ...]:
    _, gradient_needed, *fields_needed = ctx.needs_input_grad
    derivatives = _Derivatives(ctx, weights=weights)
    of_weights = [None] * len(weights)
    of_gradient = derivatives.of_gradient(gradient_needed)
    of_sample_weights = derivatives.of_sample_weights(fields_needed[_SAMPLE_WEIGHTS])
    return of_weights, of_gradient, *_of_lookup(of_sample_weights)


def _sample_gradient_backward(ctx: Any, sample_weights: Tensor) -> tuple[Any, ...]:
    weights_needed, gradient_needed, *_ = ctx.needs_input_grad
    derivatives = _Derivatives(ctx, sample_weights=sample_weights)
    of_weights = derivatives.of_weights(weights_needed)
    of_gradient = derivatives.of_gradient(gradient_needed)
    return of_weights, of_gradient, *_of_lookup(of_sample_weights=None)


torch.library.register_autograd(
    "pt2bench::sum_bags", _sum_bags_backward, setup_context=_save_for_sum_bags
)
torch.library.register_autograd(
    "pt2bench::table_gradients", _table_gradients_backward, setup_context=_save_for_gradients
)
torch.library.register_autograd(
    "pt2bench::sample_gradient", _sample_gradient_backward, setup_context=_save_for_gradients
)
