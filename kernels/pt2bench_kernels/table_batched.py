"""Many embedding tables behind one call, with the optimizer fused into the backward pass."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from pt2bench_kernels import checks
from pt2bench_kernels.huge_pages import use_huge_pages
from pt2bench_kernels.pooled import is_mean
from pt2bench_kernels.tables import tables_of


class TableBatchedEmbeddingBag(nn.Module):
    """Pooled lookup in tables of `(rows, dim)`, with fbgemm's input and output layout.

    With `optimizer` "sgd" or "adagrad" (row-wise), `backward()` updates the tables itself and no
    gradient is stored. With None, `weights` is an ordinary parameter with a dense gradient.
    """

    weights: Tensor
    momentum: Tensor | None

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
        super().__init__()
        if optimizer not in (None, "sgd", "adagrad"):
            raise ValueError(f"optimizer must be 'sgd', 'adagrad' or None, not '{optimizer}'")
        if not eps > 0:
            raise ValueError(f"eps must be above 0, not {eps}")
        self.rows = tuple(rows for rows, _ in tables)
        self.dims = tuple(dim for _, dim in tables)
        self.mean = is_mean(mode)
        self.optimizer = optimizer
        self.eps = eps
        self.backend = backend
        layout = tables_of(self.rows, self.dims)
        weights = torch.empty(layout.elements, dtype=dtype, device=device)
        checks.require_dtype("the tables", weights, checks.TABLE_DTYPES)
        if huge_pages:
            use_huge_pages(weights)
        for table, following in zip(layout.each, layout.each[1:], strict=False):
            weights[table.start + table.rows * table.dim : following.start] = 0
        if optimizer is None:
            self.weights = nn.Parameter(weights)
        else:
            self.register_buffer("weights", weights)
        adagrad = optimizer == "adagrad"
        momentum = weights.new_zeros(layout.rows, dtype=torch.float32) if adagrad else None
        self.register_buffer("momentum", momentum)
        # A tensor, so that a schedule causes no recompile; on the host, so reading it is no sync.
        self._rate = torch.tensor(learning_rate, dtype=torch.float32, device="cpu")
        # Autograd calls a backward only on the way to something that requires a gradient.
        self._anchor = torch.zeros(0, device="cpu", requires_grad=True)
        if initialize:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        for table in self.tables():
            bound = max(len(table), 1) ** -0.5
            table.uniform_(-bound, bound)

    def tables(self) -> list[Tensor]:
        """A writable `[rows, dim]` view of each table."""
        return [table.of(self.weights.detach()) for table in tables_of(self.rows, self.dims).each]

    @property
    def learning_rate(self) -> float:
        return float(self._rate)

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self._rate.fill_(value)

    def forward(
        self, indices: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """Takes tables × batch + 1 offsets, table by table. Gives float32 `[batch, Σ dim]`."""
        lookup = (
            indices,
            offsets,
            per_sample_weights,
            self.rows,
            self.dims,
            self.mean,
            self.backend,
        )
        if self.optimizer is None or not torch.is_grad_enabled():
            return torch.ops.pt2bench.pooled_lookup.default(self.weights, *lookup)
        state = (self.weights, self.momentum, self._rate, self.eps)
        return _FusedLookup.apply(self._anchor, *state, *lookup)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`.half()` converts the tables, but must leave the momentum in float32."""
        momentum = self.momentum
        super()._apply(fn, recurse)
        if (
            momentum is not None
            and self.momentum is not None
            and self.momentum.dtype != momentum.dtype
        ):
            self.momentum = momentum.to(self.momentum.device)
        return self

    def extra_repr(self) -> str:
        return f"rows={self.rows}, dims={self.dims}, optimizer={self.optimizer}"


class _FusedLookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        anchor: Tensor,
        weights: Tensor,
        momentum: Tensor | None,
        rate: Tensor,
        eps: float,
        indices: Tensor,
        offsets: Tensor,
        sample_weights: Tensor | None,
        rows: tuple[int, ...],
        dims: tuple[int, ...],
        mean: bool,
        backend: str,
    ) -> Tensor:
        ctx.save_for_backward(indices, offsets, sample_weights)
        # Not saved as tensors: another lookup's backward may rightly update them before ours.
        ctx.weights, ctx.momentum, ctx.rate, ctx.eps = weights, momentum, rate, eps
        ctx.rest = (rows, dims, mean, backend)
        return torch.ops.pt2bench.pooled_lookup.default(
            weights, indices, offsets, sample_weights, *ctx.rest
        )

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        indices, offsets, sample_weights = ctx.saved_tensors
        lookup = (indices, offsets, sample_weights, *ctx.rest)
        of_samples = None
        if sample_weights is not None and sample_weights.requires_grad:
            of_samples = torch.ops.pt2bench.pooled_sample_gradient(ctx.weights, gradient, *lookup)
            of_samples = of_samples.to(sample_weights.dtype)
        torch.ops.pt2bench.pooled_update_.default(
            ctx.weights, ctx.momentum, gradient, ctx.rate, ctx.eps, *lookup
        )
        return (*[None] * 7, of_samples, *[None] * 4)
