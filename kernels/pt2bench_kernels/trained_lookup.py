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
from pt2bench_kernels.backends import needs_dispatcher, operator
from pt2bench_kernels.lookup_gradient import LookupGradient
from pt2bench_kernels.lookups import LOOKUP, checked, checked_gradient, fake_pooled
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


def look_up(
    key: Tensor,
    weights: list[Tensor],
    leaves: Sequence[Tensor],
    indices: Tensor,
    offsets: Tensor,
    scales: Tensor | None,
    *settings: Any,
) -> Tensor:
    """Sum the bags. Autograd calls a backward only on the way to a leaf, so it needs `leaves`."""
    checks.require_no_tangent(*weights, scales)
    if not leaves:
        pooled, _ = _run(weights, key, False, indices, offsets, scales, *settings)
        return pooled
    return _Lookup.apply(scales, key, indices, offsets, settings, weights, *leaves)


def _run(weights: list[Tensor], key: Tensor, trains: bool, *lookup: Any) -> tuple[Tensor, Tensor]:
    indices, offsets, scales, *_ = lookup
    if needs_dispatcher(*weights, indices, offsets, scales):
        return OPS.sum_trained_bags.default(weights, key, trains, *lookup)
    return _sum_trained_bags(weights, key, trains, *lookup)


@operator(
    f"sum_trained_bags(Tensor[] weights, Tensor key, bool trains, {LOOKUP}) -> (Tensor, Tensor)",
    calls_python=True,
)
def _sum_trained_bags(
    weights: list[Tensor], key: Tensor, trains: bool, *lookup: Any
) -> tuple[Tensor, Tensor]:
    """Return the sums, and the address of the weights that gave them."""
    if trains:
        _refuse_replicas(weights)
    owner = _owners.get(int(key))
    if owner is not None:  # An exported graph can outlive its module.
        owner._note_lookup()
    address = torch.tensor(weights[0].data_ptr(), device="cpu")
    return run_lookup(weights, *lookup), address


# The key is declared as changed, so that the compiler keeps a call that returns nothing.
@operator(
    f"hand_over_gradient_(Tensor(a!) key, Tensor address, Tensor gradient, {LOOKUP}) -> ()",
    calls_python=True,
)
def _hand_over_gradient(
    key: Tensor, address: Tensor, gradient: Tensor, *lookup: Any, borrowed: bool = True
) -> None:
    """Compiled code only lends its tensors: it may reuse their memory once this returns."""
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
    bags = checked(weights, *lookup[:-1])
    pooled = checked_gradient(gradient, bags)
    owner._take_gradient(LookupGradient(pooled, bags, backend=lookup[-1]), borrowed)


def _fake_sums(
    weights: list[Tensor], key: Tensor, trains: bool, *lookup: Any
) -> tuple[Tensor, Tensor]:
    return fake_pooled(weights, *lookup), key.new_empty(())


torch.library.register_fake("pt2bench::sum_trained_bags", _fake_sums)
torch.library.register_fake("pt2bench::hand_over_gradient_", lambda *_: None)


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


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        scales: Tensor | None,
        key: Tensor,
        indices: Tensor,
        offsets: Tensor,
        settings: tuple[Any, ...],
        weights: list[Tensor],
        *leaves: Tensor,
    ) -> Tensor:
        # Only the scales' gradient reads the weights, and it must see them unchanged.
        needed_weights = weights if scales is not None and scales.requires_grad else []
        ctx.save_for_backward(indices, offsets, scales, *needed_weights)
        ctx.key = key
        ctx.settings = settings
        ctx.leaf_count = len(leaves)
        pooled, ctx.address = _run(weights, key, True, indices, offsets, scales, *settings)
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
        indices, offsets, scales, *weights = ctx.saved_tensors
        lookup = (indices, offsets, scales, *ctx.settings)
        of_scales = None
        if weights:
            of_scales = OPS.sample_gradient.default(weights, gradient, *lookup).to(scales.dtype)
        if needs_dispatcher(gradient):
            OPS.hand_over_gradient_.default(ctx.key, ctx.address, gradient, *lookup)
        else:
            _hand_over_gradient(ctx.key, ctx.address, gradient, *lookup, borrowed=False)
        return of_scales, *[None] * (5 + ctx.leaf_count)
