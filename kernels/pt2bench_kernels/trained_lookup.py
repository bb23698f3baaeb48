"""A lookup that hands its gradient to its module, in place of making a dense one.

Both passes are operators, so that a compiled model calls the module in every step too. An operator
takes no Python object, so it finds the module by a key.
"""

import itertools
import secrets
import weakref
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from pt2bench_kernels import checks
from pt2bench_kernels.backends import is_traced, needs_dispatcher, operator
from pt2bench_kernels.lookup_gradient import LookupGradient
from pt2bench_kernels.lookups import (
    LOOKUP_SCHEMA,
    Lookup,
    checked_bags,
    empty_pooled,
    require_gradient,
    settings_of,
)
from pt2bench_kernels.summing import OPS, run_lookup


class Owner(Protocol):
    def _weights(self) -> list[Tensor]: ...

    def _note_lookup(self) -> None: ...

    def _take_gradient(self, lookup: LookupGradient, borrowed: bool) -> None: ...


_owners: weakref.WeakValueDictionary[int, Owner] = weakref.WeakValueDictionary()


def new_key(owner: Owner) -> Tensor:
    """Return the owner's key. It is a tensor, so that compiled code serves any module."""
    key = secrets.randbits(63)
    _owners[key] = owner
    return torch.tensor(key, device="cpu")


def look_up(key: Tensor, weights: list[Tensor], leaves: Sequence[Tensor], lookup: Lookup) -> Tensor:
    """Sum the bags. Autograd calls a backward only on the way to a leaf, so it needs `leaves`."""
    checks.require_no_tangent(*weights, lookup.sample_weights)
    if not leaves:
        pooled, _ = _forward(weights, key, lookup, trains=False)
        return pooled
    return _TrainedLookup.apply(
        lookup.sample_weights,
        lookup.indices,
        lookup.offsets,
        settings_of(lookup),
        key,
        weights,
        *leaves,
    )


def _forward(
    weights: list[Tensor], key: Tensor, lookup: Lookup, trains: bool
) -> tuple[Tensor, Tensor]:
    if needs_dispatcher(*weights, lookup.indices, lookup.offsets, lookup.sample_weights):
        return OPS.sum_trained_bags.default(weights, key, trains, *lookup)
    return _sum_trained_bags(weights, key, lookup, trains)


def _sum_trained_bags(
    weights: list[Tensor], key: Tensor, lookup: Lookup, trains: bool
) -> tuple[Tensor, Tensor]:
    """Return the sums, and the address of the weights that gave them."""
    if trains:
        _refuse_replicas(weights)
    owner = _owners.get(int(key))
    if owner is not None:  # An exported graph can outlive its module.
        owner._note_lookup()
    address = torch.tensor(weights[0].data_ptr(), device="cpu")
    return run_lookup(weights, lookup), address


def _hand_over_gradient(
    key: Tensor, address: Tensor, gradient: Tensor, lookup: Lookup, borrowed: bool
) -> None:
    """Give the gradient to the module. If `borrowed`, the memory may be reused on return."""
    owner = _owners.get(int(key))
    if owner is None:  # The module is gone, so there is nothing to train.
        return
    weights = owner._weights()
    if weights[0].data_ptr() != int(address):
        raise RuntimeError(
            "the lookup ran on other weights than the module holds now, as it does under "
            "functional_call or DataParallel. Build the tables with optimizer=None, and use a "
            "torch optimizer"
        )
    bags = checked_bags(weights, lookup)
    require_gradient(gradient, bags)
    found = LookupGradient(pooled=gradient, bags=bags, backend=lookup.backend)
    owner._take_gradient(found, borrowed)


@operator(
    f"sum_trained_bags(Tensor[] weights, Tensor key, bool trains, {LOOKUP_SCHEMA}) "
    "-> (Tensor, Tensor)",
    calls_python=True,
)
def _sum_trained_bags_operator(
    weights: list[Tensor], key: Tensor, trains: bool, *fields: Any
) -> tuple[Tensor, Tensor]:
    return _sum_trained_bags(weights, key, Lookup(*fields), trains)


# The key is declared as changed, so that the compiler keeps a call that returns nothing.
@operator(
    f"hand_over_gradient_(Tensor(a!) key, Tensor address, Tensor gradient, {LOOKUP_SCHEMA}) -> ()",
    calls_python=True,
)
def _hand_over_gradient_operator(
    key: Tensor, address: Tensor, gradient: Tensor, *fields: Any
) -> None:
    # Compiled code only lends its tensors.
    _hand_over_gradient(key, address, gradient, Lookup(*fields), borrowed=True)


@torch.library.register_fake("pt2bench::sum_trained_bags")
def _fake_sums(
    weights: list[Tensor], key: Tensor, trains: bool, *fields: Any
) -> tuple[Tensor, Tensor]:
    return empty_pooled(weights, Lookup(*fields)), key.new_empty(())


@torch.library.register_fake("pt2bench::hand_over_gradient_")
def _fake_hand_over(key: Tensor, address: Tensor, gradient: Tensor, *fields: Any) -> None:
    return None


def _refuse_replicas(weights: Sequence[Tensor]) -> None:
    ddp = DistributedDataParallel._get_active_ddp_module()
    if ddp is None or ddp.process_group.size() == 1:
        return
    named = itertools.chain(ddp.module.named_parameters(), ddp.module.named_buffers())
    replicated = {one.data_ptr() for name, one in named if name not in ddp.parameters_to_ignore}
    if any(weight.data_ptr() in replicated for weight in weights):
        raise RuntimeError(
            "DistributedDataParallel cannot train tables with a fused optimizer, or one from "
            "pt2bench_kernels.optim: each rank would apply only its own gradient. Build them with "
            "optimizer=None and give their parameters to a torch optimizer, or shard them with "
            "torchrec"
        )


class _TrainedLookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        sample_weights: Tensor | None,
        indices: Tensor,
        offsets: Tensor,
        settings: dict[str, Any],
        key: Tensor,
        weights: list[Tensor],
        *leaves: Tensor,
    ) -> Tensor:
        # Only the sample weights' gradient reads the weights, and it must see them unchanged.
        needed_weights = []
        if sample_weights is not None and sample_weights.requires_grad:
            needed_weights = weights
        ctx.save_for_backward(indices, offsets, sample_weights, *needed_weights)
        ctx.key = key
        ctx.settings = settings
        ctx.leaf_count = len(leaves)
        lookup = Lookup(indices, offsets, sample_weights, **settings)
        pooled, ctx.address = _forward(weights, key, lookup, trains=True)
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "the backward pass of tables with a fused optimizer, or one from "
                "pt2bench_kernels.optim, cannot be differentiated (create_graph=True). Build them "
                "with optimizer=None, and use a torch optimizer"
            )
        checks.require_no_tangent(gradient)
        indices, offsets, sample_weights, *weights = ctx.saved_tensors
        lookup = Lookup(indices, offsets, sample_weights, **ctx.settings)
        of_sample_weights = None
        if weights:
            of_sample_weights = OPS.sample_gradient.default(weights, gradient, *lookup)
            of_sample_weights = of_sample_weights.to(sample_weights.dtype)
        # The operator copies its gradient, so a profile of it would overstate the memory.
        if is_traced(gradient):
            OPS.hand_over_gradient_.default(ctx.key, ctx.address, gradient, *lookup)
        else:
            _hand_over_gradient(ctx.key, ctx.address, gradient, lookup, borrowed=False)
        # The indices, offsets, settings, key and weights get no gradient, and nor do the leaves.
        return of_sample_weights, *[None] * (5 + ctx.leaf_count)
