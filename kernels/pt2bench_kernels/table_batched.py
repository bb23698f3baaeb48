"""Many embedding tables behind one call, with the optimizer fused into the backward pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pt2bench_kernels import checks
from pt2bench_kernels.flat_tables import FlatTables
from pt2bench_kernels.fused import FusedOptimizer
from pt2bench_kernels.summing import sum_bags


class TableBatchedEmbeddingBag(FlatTables, FusedOptimizer):
    """Pooled lookup in tables of `(rows, dim)`, with fbgemm's input and output layout.

    With `optimizer` "sgd" or "adagrad" (row-wise), `backward()` updates the tables itself and no
    gradient is stored. With None, `weights` is an ordinary parameter with a dense gradient.
    """

    def __init__(
        self,
        tables: Sequence[tuple[int, int]],
        *,
        mode: str = "sum",
        optimizer: str | None = None,
        learning_rate: float = 0.01,
        eps: float = 1e-8,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str | None = None,
        backend: str = "auto",
        initialize: bool = True,
        huge_pages: bool = True,
    ) -> None:
        super().__init__(tables, mode, backend)
        self._fuse(optimizer, learning_rate, eps)
        weights = self._allocate(dtype, device, huge_pages)
        checks.require_dtype("the tables", weights, checks.TABLE_DTYPES)
        if optimizer is None:
            self.weights = nn.Parameter(weights)
        else:
            self.register_buffer("weights", weights)
            self._add_anchor()
        adagrad = optimizer == "adagrad"
        momentum = weights.new_zeros(sum(self.rows), dtype=torch.float32) if adagrad else None
        self.register_buffer("momentum", momentum)
        if initialize:
            self.reset_parameters()

    def _add_anchor(self) -> None:
        """Freezing a model reaches only its parameters, so the tables follow an empty one."""
        self._anchor = nn.Parameter(self.weights.new_empty(0))

    def reset_parameters(self) -> None:
        self._clear_gaps(self.weights.detach())
        for table in self.tables():
            bound = max(len(table), 1) ** -0.5
            table.uniform_(-bound, bound)
        if self.momentum is not None:
            self.momentum.zero_()

    def forward(
        self, indices: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """Takes tables × batch + 1 offsets, table by table. Gives float32 `[batch, Σ dim]`."""
        lookup: tuple[Any, ...] = (indices, offsets, per_sample_weights, *self._settings)
        if self.optimizer and torch.is_grad_enabled() and self._anchor.requires_grad:
            return self._train_on([self.weights], self._anchor, *lookup)
        return sum_bags([self.weights], *lookup)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.optimizer:
            del destination[prefix + "_anchor"]
            destination[prefix + "learning_rate"] = self._rate.clone()

    def _take_from(self, state: dict[str, Any], prefix: str) -> None:
        if (rate := state.pop(prefix + "learning_rate", None)) is not None:
            self.learning_rate = float(rate)
        if self.optimizer:
            state[prefix + "_anchor"] = state.get(prefix + "weights", self.weights).new_empty(0)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "eps" in state:  # Pickled whole, before the anchor was a parameter.
            del vars(self)["_anchor"]
            self._fuse(self.optimizer, self.learning_rate, vars(self).pop("eps"))
            if self.optimizer:
                self._add_anchor()

    def extra_repr(self) -> str:
        return f"rows={self.rows}, dims={self.dims}, optimizer={self.optimizer}"
