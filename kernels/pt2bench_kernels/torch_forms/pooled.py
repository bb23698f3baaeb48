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
    """The ids of one feature, without its padding. Each tensor has an entry for each id."""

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
        if bits == 4:
            codes = torch.stack([codes & 15, codes >> 4], 2).flatten(1)
        scale = header[0::2, None]
        bias = header[1::2, None]
        return scale * codes + bias


def _by_feature(bags: Bags) -> Iterator[_Ids]:
    checks.check_bags(bags)
    for feature in bags.tables.features:
        offsets = bags.offsets_of(feature).long()
        first = int(offsets[0])
        end = int(offsets[-1])
        lengths = offsets.diff()
        kept = (bags.indices[first:end] != bags.padding).nonzero()[:, 0]
        position = first + kept
        bag = torch.repeat_interleave(lengths)[kept]
        if bags.sample_weights is not None:
            scale = bags.sample_weights[position]
        elif feature.mean:
            scale = lengths[bag].float().reciprocal()
        else:
            scale = torch.ones_like(bag, dtype=torch.float32)
        yield _Ids(
            feature=feature,
            position=position,
            id=bags.indices[position].long(),
            bag=bag,
            scale=scale[:, None],
        )


def pooled_lookup(weights: Sequence[Tensor], bags: Bags) -> Tensor:
    pooled = weights[0].new_zeros(bags.batch, bags.tables.width, dtype=torch.float32)
    for ids in _by_feature(bags):
        ids.columns(pooled).index_add_(0, ids.bag, ids.rows(weights, bags.tables.bits) * ids.scale)
    return pooled


def max_lookup(
    weights: Sequence[Tensor], bags: Bags, maxima: Tensor, chosen: Tensor | None
) -> None:
    for ids in _by_feature(bags):
        rows = ids.rows(weights)
        winners = _places_of_maxima(rows, ids.bag, bags.batch)
        # An empty bag's winner is the place after the last, which gets a zero row and the id -1.
        rows = torch.cat([rows, rows.new_zeros(1, rows.shape[1])])
        ids.columns(maxima).copy_(rows.gather(0, winners))
        if chosen is not None:
            row_numbers = torch.cat([ids.id, ids.id.new_full((1,), -1)])
            ids.columns(chosen).copy_(row_numbers[winners])


def _places_of_maxima(rows: Tensor, bag: Tensor, batch: int) -> Tensor:
    """Return `[batch, dim]` places in `rows`, with `len(rows)` for an empty bag.

    As in ATen, the first of equal values wins, and a NaN only if it comes first.
    """
    count, dim = rows.shape
    bag_of_value = bag[:, None].expand_as(rows)
    is_first_in_bag = bag.diff(prepend=bag.new_full((1,), -1)) > 0
    in_place_of_nan = torch.where(is_first_in_bag, torch.inf, -torch.inf)[:, None]
    values = rows.where(~rows.isnan(), in_place_of_nan)
    best = rows.new_full((batch, dim), -torch.inf).scatter_reduce(0, bag_of_value, values, "amax")
    places = torch.arange(count, device=rows.device)[:, None]
    best_places = places.where(values == best[bag], count)
    no_place = torch.full_like(best, count, dtype=torch.int64)
    return no_place.scatter_reduce(0, bag_of_value, best_places, "amin")


def pooled_update(weights: Sequence[Tensor], gradient: Tensor, bags: Bags, rule: Rule) -> None:
    trained = (ids for ids in _by_feature(bags) if ids.feature.trains)
    all_fit = True
    for table, group in itertools.groupby(trained, lambda ids: ids.feature.table):
        features = list(group)
        all_ids = torch.cat([ids.id for ids in features])
        of_each_id = torch.cat([ids.columns(gradient)[ids.bag] * ids.scale for ids in features])
        rows, slot = all_ids.unique(return_inverse=True)
        change = gradient.new_zeros(len(rows), table.dim)
        change.index_add_(0, slot, of_each_id)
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
