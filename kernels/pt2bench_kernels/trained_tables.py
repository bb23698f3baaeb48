"""The ways in which a module's tables are trained: densely, by `optim`, or by a fused optimizer."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from pt2bench_kernels import backward_pass, fused, sparse_gradient, trained_lookup
from pt2bench_kernels.lookup_gradient import LookupGradient
from pt2bench_kernels.lookups import Lookup
from pt2bench_kernels.rule import Rule
from pt2bench_kernels.summing import sum_bags


class TrainedTables(nn.Module):
    """A subclass calls `_set_up_training` when it is built, and looks bags up with `_pool`."""

    momentum: Tensor | None
    backend: str
    stochastic_rounding = True
    _sparse_gradients = False
    """Set by an optimizer from `optim`."""
    _updated_since_lookup = False

    def _weights(self) -> list[Tensor]:
        """Return one flat tensor of all the tables, or a tensor for each."""
        raise NotImplementedError

    def _leaves(self) -> list[Tensor]:
        """Return, for each of `_weights`, the parameter that says whether it trains."""
        return self._weights()

    def _shapes_of_tables(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the tables' numbers of rows, and their dims."""
        raise NotImplementedError

    def _set_up_training(
        self,
        *,
        optimizer: str | None,
        learning_rate: float,
        eps: float,
        stochastic_rounding: bool = True,
        seed: int | None = None,
    ) -> None:
        if optimizer not in (None, "sgd", "adagrad"):
            raise ValueError(f"optimizer must be 'sgd', 'adagrad' or None, not '{optimizer}'")
        if not eps > 0:
            raise ValueError(f"eps must be above 0, not {eps}")
        self.optimizer = optimizer
        self.stochastic_rounding = stochastic_rounding
        # Tensors, so that a captured update reads new values. The first update moves them.
        self._rate = torch.tensor(learning_rate, dtype=torch.float32, device="cpu")
        self._eps = torch.tensor(eps, dtype=torch.float64, device="cpu")
        self._seed = _first_seed(seed)
        self._register()

    def _register(self) -> None:
        self._key = trained_lookup.new_key(self)
        if self.optimizer:
            backward_pass.watch_grad_scalers()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy needs a key of its own, and a module pickled by an earlier release has no seed."""
        super().__setstate__({"_seed": _first_seed(None), **state})
        self._register()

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

    @property
    def _rounds_at_random(self) -> bool:
        return self.stochastic_rounding and self._weights()[0].dtype != torch.float32

    def _pool(self, lookup: Lookup) -> Tensor:
        """Sum the bags, in the way that suits how the tables are trained."""
        weights = self._weights()
        if not self.optimizer and (not self._sparse_gradients or _has_hooks(weights)):
            return sum_bags(weights, lookup)
        if torch.is_grad_enabled():
            leaves = [leaf for leaf in self._leaves() if leaf.requires_grad]
            if leaves:
                return trained_lookup.look_up(self._key, weights, leaves, lookup)
        elif self.optimizer and self.training:
            # A reentrant checkpoint's first pass has no gradients, and `_note_lookup` must see it.
            return trained_lookup.look_up(self._key, weights, leaves=[], lookup=lookup)
        return sum_bags(weights, lookup)

    def _note_lookup(self) -> None:
        if not self.optimizer:
            return
        if not backward_pass.is_running():
            self._updated_since_lookup = False
            return
        if self._updated_since_lookup:
            raise RuntimeError(
                "a checkpoint ran a lookup again after a fused optimizer had changed the tables, "
                "so its gradients would be wrong. Call backward() once on the sum of the losses, "
                "or use an optimizer from pt2bench_kernels.optim"
            )
        # A reentrant checkpoint runs a pass inside this one, and the update must wait for both.
        fused.update_at_end(self._update_fused)

    def _take_gradient(self, lookup: LookupGradient, borrowed: bool) -> None:
        leaves = self._leaves()
        wanted = [at for at, leaf in enumerate(leaves) if backward_pass.accumulates_into(leaf)]
        if not wanted or lookup.bags.batch == 0:
            return
        if self.optimizer:
            _refuse_scaled_loss()
            if len(leaves) > 1:
                lookup = lookup.training_only(wanted)
            fused.update_at_end(self._update_fused, lookup.copy() if borrowed else lookup)
            return
        if _has_hooks(leaves):
            raise RuntimeError(
                "a hook on the tables' weights needs their dense gradient, which a lookup makes "
                "only if it comes after register_hook and is not compiled. Change `.grad` before "
                "step() instead, or use a torch optimizer"
            )
        # It is scaled in place, and the caller may refill the ids before the step.
        lookup = lookup.copy()
        for number in wanted:
            table = number if len(leaves) > 1 else None
            sparse_gradient.accumulate(leaves[number], table, lookup)

    def _update_fused(self, lookup: LookupGradient) -> None:
        weights = self._weights()
        self._rate = self._rate.to(weights[0].device)
        self._eps = self._eps.to(weights[0].device)
        self._seed = self._seed.to(weights[0].device)
        seed = self._seed if self._rounds_at_random else None
        rule = Rule(
            rate=self._rate,
            momentum=self.momentum,
            eps=self._eps.float(),
            seed=seed,
            only_finite=True,
        )
        lookup.require_finite(weights)
        lookup.apply(weights, rule)
        torch.autograd.graph.increment_version(weights)
        if seed is not None:
            seed += 1
        self._updated_since_lookup = self.training

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Keep the momentum in float32 through `.half()`, and start it at 0 after `to_empty`."""
        before = self.momentum
        super()._apply(fn, recurse)
        if before is None or self.momentum is None:
            return self
        if before.is_meta:
            self.momentum = torch.zeros_like(self.momentum, dtype=torch.float32)
        elif self.momentum.dtype != before.dtype:
            self.momentum = before.to(self.momentum.device)
        return self


def _has_hooks(weights: list[Tensor]) -> bool:
    """Say whether `register_hook` was used. Autograd shows such a hook only a dense gradient."""
    return any(weight._backward_hooks for weight in weights)


def _first_seed(seed: int | None) -> Tensor:
    """Return the seed of the first update. It draws nothing, so the first weights are the same."""
    if seed is None:
        seed = torch.initial_seed()
    return torch.tensor(seed % 2**62, device="cpu")


def _refuse_scaled_loss() -> None:
    if backward_pass.loss_is_scaled():
        raise RuntimeError(
            "a fused optimizer updates the tables in backward(), before GradScaler can unscale "
            "their gradient. Build them with optimizer=None, and give "
            "pt2bench_kernels.optim.SGD or RowwiseAdagrad to scaler.step"
        )
