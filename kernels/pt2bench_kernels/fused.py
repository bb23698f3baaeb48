"""A lookup whose backward pass updates the tables, and what a module needs to offer one."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pt2bench_kernels import checks
from pt2bench_kernels.backends import needs_dispatcher, operator
from pt2bench_kernels.lookups import LOOKUP, fake_pooled
from pt2bench_kernels.summing import OPS, run_lookup


class FusedOptimizer(nn.Module):
    """The optimizer's side of a module that may train its own tables."""

    momentum: Tensor | None

    def _fuse(self, optimizer: str | None, learning_rate: float, eps: float) -> None:
        if optimizer not in (None, "sgd", "adagrad"):
            raise ValueError(f"optimizer must be 'sgd', 'adagrad' or None, not '{optimizer}'")
        if not eps > 0:
            raise ValueError(f"eps must be above 0, not {eps}")
        self.optimizer = optimizer
        # On the host, so that reading them is no sync. As floats, a schedule would recompile, and
        # under dynamic=True they would be symbols that a backward pass cannot keep.
        self._rate = torch.tensor(learning_rate, dtype=torch.float32, device="cpu")
        self._eps = torch.tensor(eps, dtype=torch.float64, device="cpu")

    @property
    def learning_rate(self) -> float:
        return float(self._rate)

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self._rate.fill_(value)

    @property
    def eps(self) -> float:
        return float(self._eps)

    @eps.setter
    def eps(self, value: float) -> None:
        self._eps.fill_(value)

    def _train_on(
        self,
        weights: Sequence[Tensor],
        anchor: Tensor | None,
        indices: Tensor,
        offsets: Tensor,
        scales: Tensor | None,
        *rest: Any,
    ) -> Tensor:
        """Autograd calls a backward only on the way to a leaf: `anchor`, or else the weights."""
        checks.require_no_tangent(*weights, scales)
        state = (self.momentum, self._rate, self._eps)
        return _FusedLookup.apply(scales, anchor, *state, indices, offsets, rest, *weights)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`.half()` converts the tables, but must leave the momentum in float32."""
        before = self.momentum
        super()._apply(fn, recurse)
        if before is not None and self.momentum is not None and self.momentum.dtype != before.dtype:
            self.momentum = before.to(self.momentum.device)
        return self


# An operator, so that a compiled module looks for DDP on every call too.
@operator(f"sum_fused_bags(Tensor[] weights, {LOOKUP}) -> Tensor")
def _sum_fused_bags(weights: list[Tensor], *lookup: Any) -> Tensor:
    ddp = DistributedDataParallel._get_active_ddp_module()
    if ddp is not None and ddp.process_group.size() > 1:
        named = itertools.chain(ddp.module.named_parameters(), ddp.module.named_buffers())
        replicated = {one.data_ptr() for name, one in named if name not in ddp.parameters_to_ignore}
        if any(weight.data_ptr() in replicated for weight in weights):
            raise RuntimeError(
                "DistributedDataParallel cannot train tables with a fused optimizer: each rank "
                "would apply only its own gradient. Build them with optimizer=None and give their "
                "parameters to a torch optimizer, or shard them with torchrec"
            )
    return run_lookup(weights, *lookup)


torch.library.register_fake("pt2bench::sum_fused_bags", fake_pooled)


class _FusedLookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        scales: Tensor | None,
        anchor: Tensor | None,
        momentum: Tensor | None,
        rate: Tensor,
        eps: Tensor,
        indices: Tensor,
        offsets: Tensor,
        rest: tuple[Any, ...],
        *weights: Tensor,
    ) -> Tensor:
        ctx.save_for_backward(indices, offsets, scales)
        # Not saved as tensors: another lookup's backward may rightly update them before ours.
        ctx.weights, ctx.momentum, ctx.rate, ctx.eps = list(weights), momentum, rate, eps
        ctx.rest = rest
        watched = needs_dispatcher(*weights, indices, offsets, scales)
        run = OPS.sum_fused_bags.default if watched else _sum_fused_bags
        return run(ctx.weights, indices, offsets, scales, *rest)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "a fused optimizer's backward pass changes the tables, so it cannot be "
                "differentiated (create_graph=True); build them with optimizer=None"
            )
        checks.require_no_tangent(gradient)
        indices, offsets, scales = ctx.saved_tensors
        lookup = (indices, offsets, scales, *ctx.rest)
        of_scales = None
        if scales is not None and scales.requires_grad:
            of_scales = OPS.sample_gradient.default(ctx.weights, gradient, *lookup).to(scales.dtype)
        OPS.update_tables_.default(ctx.weights, ctx.momentum, gradient, ctx.rate, ctx.eps, *lookup)
        return of_scales, *[None] * (7 + len(ctx.weights))
