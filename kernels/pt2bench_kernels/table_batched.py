"""Many embedding tables behind one call."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pt2bench_kernels import checks
from pt2bench_kernels.flat_tables import FlatTables
from pt2bench_kernels.trained_tables import TrainedTables


class TableBatchedEmbeddingBag(FlatTables, TrainedTables):
    """Pooled lookup in tables of `(rows, dim)`, with fbgemm's input and output layout.

    `weights` is an ordinary parameter, which an optimizer from `optim` trains with no dense
    gradient. With `optimizer` "sgd" or "adagrad" (row-wise), `backward()` updates the tables.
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
        stochastic_rounding: bool = True,
        seed: int | None = None,
    ) -> None:
        super().__init__(tables, mode, backend)
        self._set_up_training(
            optimizer=optimizer,
            learning_rate=learning_rate,
            eps=eps,
            stochastic_rounding=stochastic_rounding,
            seed=seed,
        )
        weights = self._allocate(dtype, device, huge_pages)
        checks.require_dtype("the tables", weights, checks.TABLE_DTYPES)
        if optimizer is None:
            self.weights = nn.Parameter(weights)
        else:
            self.register_buffer("weights", weights)
            self._add_anchor()
        momentum = None
        if optimizer == "adagrad":
            momentum = weights.new_zeros(sum(self.rows), dtype=torch.float32)
        self.register_buffer("momentum", momentum)
        if initialize:
            self.reset_parameters()

    def _add_anchor(self) -> None:
        """Add an empty parameter that the tables follow, since freezing reaches no buffer."""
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
        """Take tables × batch + 1 offsets, table by table. Return float32 `[batch, Σ dim]`."""
        return self._pool(self._lookup(indices, offsets, per_sample_weights))

    def _weights(self) -> list[Tensor]:
        return [self.weights]

    def _leaves(self) -> list[Tensor]:
        return [self._anchor if self.optimizer else self.weights]

    def _shapes_of_tables(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return self.rows, self.dims

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.optimizer:
            del destination[prefix + "_anchor"]
            destination[prefix + "learning_rate"] = self._rate.clone()
            if self._rounds_at_random:
                destination[prefix + "seed"] = self._seed.clone()

    def _take_from(self, state: dict[str, Any], prefix: str) -> None:
        if prefix + "learning_rate" in state:
            self._rate.copy_(state.pop(prefix + "learning_rate"))
        if prefix + "seed" in state:
            self._seed.copy_(state.pop(prefix + "seed"))
        if self.optimizer:
            state[prefix + "_anchor"] = state.get(prefix + "weights", self.weights).new_empty(0)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "eps" in state:  # Pickled whole, before the anchor was a parameter.
            del vars(self)["_anchor"]
            self._set_up_training(
                optimizer=self.optimizer,
                learning_rate=self.learning_rate,
                eps=vars(self).pop("eps"),
            )
            if self.optimizer:
                self._add_anchor()

    def extra_repr(self) -> str:
        return f"rows={self.rows}, dims={self.dims}, optimizer={self.optimizer}"
