"""The operators in plain torch, for machines with no C++ compiler and devices with no Triton."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pt2bench_kernels import checks
from pt2bench_kernels.tables import Bags, Table
from pt2bench_kernels.torch_forms.jagged_gauc import jagged_gauc_sums


def _by_table(bags: Bags) -> Iterator[tuple[Table, Tensor, Tensor, Tensor]]:
    """Each table with its ids, and each id's bag and scale."""
    checks.check_bags(bags)
    for number, table in enumerate(bags.tables.each):
        offsets = bags.offsets[number * bags.batch : (number + 1) * bags.batch + 1].long()
        span = slice(int(offsets[0]), int(offsets[-1]))
        lengths = offsets.diff()
        bag = torch.repeat_interleave(lengths)
        if bags.sample_weights is not None:
            scale = bags.sample_weights[span]
        else:
            scale = (lengths[bag] if bags.mean else torch.ones_like(bag)).float().reciprocal()
        yield table, bags.indices[span].long(), bag, scale[:, None]


def _columns(pooled: Tensor, table: Table) -> Tensor:
    return pooled[:, table.column : table.column + table.dim]


def pooled_lookup(weights: Tensor, bags: Bags) -> Tensor:
    pooled = weights.new_zeros(bags.batch, bags.tables.width, dtype=torch.float32)
    for table, ids, bag, scale in _by_table(bags):
        _columns(pooled, table).index_add_(0, bag, table.of(weights)[ids].float() * scale)
    return pooled


def pooled_update(
    weights: Tensor, momentum: Tensor | None, gradient: Tensor, bags: Bags, rate: float, eps: float
) -> None:
    for table, ids, bag, scale in _by_table(bags):
        rows, slot = ids.unique(return_inverse=True)
        step = gradient.new_zeros(len(rows), table.dim)
        step.index_add_(0, slot, _columns(gradient, table)[bag] * scale)
        if momentum is not None:
            momentum[table.first_row + rows] += step.square().mean(1)
            step /= momentum[table.first_row + rows, None].sqrt() + eps
        values = table.of(weights)
        values[rows] = (values[rows].float() - rate * step).to(weights.dtype)


def sample_gradient(weights: Tensor, gradient: Tensor, bags: Bags) -> Tensor:
    return torch.cat(
        [
            (table.of(weights)[ids].float() * _columns(gradient, table)[bag]).sum(1)
            for table, ids, bag, _ in _by_table(bags)
        ]
    )


def _kept(offsets: Tensor, total: int, length: int) -> tuple[Tensor, Tensor]:
    """Which padded slots hold a row, and which rows those are."""
    checks.check_offsets(offsets, total, "rows")
    rows = offsets[:-1, None] + torch.arange(length, device=offsets.device)
    filled = rows < offsets[1:, None]
    return filled, rows[filled]


def to_padded(values: Tensor, offsets: Tensor, padded: Tensor, padding: Tensor) -> None:
    filled, rows = _kept(offsets, len(values), padded.shape[1])
    padded.fill_(padding)[filled] = values[rows]


def to_jagged(padded: Tensor, offsets: Tensor, values: Tensor) -> None:
    filled, rows = _kept(offsets, len(values), padded.shape[1])
    values.zero_()[rows] = padded[filled]


def gauc_sums(
    predictions: Tensor, labels: Tensor, lengths: Tensor, weights: Tensor | None, weighting: str
) -> Tensor:
    checks.check_groups(predictions, labels, lengths, weights)
    return jagged_gauc_sums(predictions, labels, lengths, weights, weighting)
