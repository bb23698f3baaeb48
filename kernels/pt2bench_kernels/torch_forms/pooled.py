"""Pooled lookup and its updates, a feature at a time."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pt2bench_kernels import checks
from pt2bench_kernels.rule import OVERFLOW, Rule
from pt2bench_kernels.tables import SCALE_AND_BIAS_BYTES, Bags, Feature
from pt2bench_kernels.torch_forms.rounding import round_at_random


@dataclass(frozen=True)
class _Ids:
    """Those of one feature, without its padding."""

    feature: Feature
    position: Tensor
    id: Tensor
    bag: Tensor
    scale: Tensor

    def columns(self, pooled: Tensor) -> Tensor:
        return pooled.narrow(1, self.feature.column, self.feature.table.dim)

    def rows(self, weights: Sequence[Tensor], bits: int = 0) -> Tensor:
        rows = self.feature.table.of(weights)[self.id]
        if not bits:
            return rows.float()
        header = rows[:, :SCALE_AND_BIAS_BYTES].flatten().clone().view(torch.float16).float()
        codes = rows[:, SCALE_AND_BIAS_BYTES:]
        codes = codes if bits == 8 else torch.stack([codes & 15, codes >> 4], 2).flatten(1)
        return header[0::2, None] * codes + header[1::2, None]


def _by_feature(bags: Bags) -> Iterator[_Ids]:
    checks.check_bags(bags)
    for feature in bags.tables.features:
        offsets = bags.offsets_of(feature).long()
        first, lengths = int(offsets[0]), offsets.diff()
        kept = (bags.indices[first : int(offsets[-1])] != bags.padding).nonzero()[:, 0]
        position, bag = first + kept, torch.repeat_interleave(lengths)[kept]
        if bags.sample_weights is not None:
            scale = bags.sample_weights[position]
        else:
            scale = (lengths[bag] if feature.mean else torch.ones_like(bag)).float().reciprocal()
        yield _Ids(feature, position, bags.indices[position].long(), bag, scale[:, None])


def pooled_lookup(weights: Sequence[Tensor], bags: Bags) -> Tensor:
    pooled = weights[0].new_zeros(bags.batch, bags.tables.width, dtype=torch.float32)
    for ids in _by_feature(bags):
        ids.columns(pooled).index_add_(0, ids.bag, ids.rows(weights, bags.tables.bits) * ids.scale)
    return pooled


def max_lookup(
    weights: Sequence[Tensor], bags: Bags, maxima: Tensor, chosen: Tensor | None
) -> None:
    for ids in _by_feature(bags):
        rows, count = ids.rows(weights), len(ids.id)
        bag = ids.bag[:, None].expand_as(rows)
        # As in ATen, the first of equal values wins, and a NaN only if it comes first.
        leads = ids.bag.diff(prepend=ids.bag.new_full((1,), -1)) > 0
        ranks = rows.where(~rows.isnan(), torch.where(leads, torch.inf, -torch.inf)[:, None])
        best = torch.full_like(ids.columns(maxima), -torch.inf).scatter_reduce(
            0, bag, ranks, "amax"
        )
        places = torch.arange(count, device=rows.device)[:, None].where(
            ranks == best[ids.bag], count
        )
        first = torch.full_like(best, count, dtype=torch.int64).scatter_reduce(
            0, bag, places, "amin"
        )
        ids.columns(maxima).copy_(
            torch.cat([rows, rows.new_zeros(1, rows.shape[1])]).gather(0, first)
        )
        if chosen is not None:
            ids.columns(chosen).copy_(torch.cat([ids.id, ids.id.new_full((1,), -1)])[first])


def pooled_update(weights: Sequence[Tensor], gradient: Tensor, bags: Bags, rule: Rule) -> None:
    trained = (ids for ids in _by_feature(bags) if ids.feature.trains)
    all_fit = True
    for table, group in itertools.groupby(trained, lambda ids: ids.feature.table):
        own = list(group)
        rows, slot = torch.cat([ids.id for ids in own]).unique(return_inverse=True)
        change = gradient.new_zeros(len(rows), table.dim)
        change.index_add_(0, slot, torch.cat([x.columns(gradient)[x.bag] * x.scale for x in own]))
        all_fit &= _move_rows(table.of(weights).detach(), rows, table.first_row, change, rule)
    if not all_fit:
        raise FloatingPointError(OVERFLOW)


def _move_rows(table: Tensor, rows: Tensor, first_row: int, change: Tensor, rule: Rule) -> bool:
    """Apply the rule to distinct rows. Return False if a value had to stay as it was."""
    numbers = first_row + rows
    fits = torch.ones_like(change, dtype=torch.bool)
    if rule.momentum is not None:
        assert rule.eps is not None
        squares = rule.momentum[numbers] + change.square().mean(1)
        if rule.only_finite:
            fits &= squares.isfinite()[:, None]
            squares = squares.where(squares.isfinite(), rule.momentum[numbers])
        rule.momentum[numbers] = squares
        change = change / (squares[:, None].sqrt() + rule.eps)
    if rule.rate != 0:
        old = table[rows].float()
        moved = old - rule.rate * change
        if rule.only_finite:
            fits &= moved.abs() <= torch.finfo(table.dtype).max
            moved = moved.where(fits, old)
        if rule.seed is not None:
            moved = round_at_random(moved, table.dtype, rule.seed, numbers)
        table[rows] = moved.to(table.dtype)
    return bool(fits.all())


def sample_gradient(weights: Sequence[Tensor], gradient: Tensor, bags: Bags) -> Tensor:
    result = gradient.new_zeros(bags.indices.shape)
    for ids in _by_feature(bags):
        result[ids.position] += (ids.rows(weights) * ids.columns(gradient)[ids.bag]).sum(1)
    return result
