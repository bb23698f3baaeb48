"""The tables' gradient in its small form: the gradient of a lookup's output, and the ids."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from pt2bench_kernels import checks
from pt2bench_kernels.backends import choose
from pt2bench_kernels.lookups import require_tables
from pt2bench_kernels.rule import Rule
from pt2bench_kernels.tables import Bags, Feature, route, tables_of


@dataclass(frozen=True, eq=False)
class LookupGradient:
    pooled: Tensor
    """Float32, in the shape of the lookup's output."""
    bags: Bags
    backend: str

    def apply(self, weights: Sequence[Tensor], rule: Rule) -> None:
        """Update each row that was looked up, once."""
        tables = self.bags.tables
        require_tables(weights, tables)
        checks.require_one_device(weight=weights[0], gradient=self.pooled, momentum=rule.momentum)
        if rule.momentum is not None:
            checks.require_dtype("momentum", rule.momentum, [torch.float32])
            checks.require_shape("momentum", rule.momentum, (tables.rows,))
        if not all(one is None or one.is_contiguous() for one in (*weights, rule.momentum)):
            raise ValueError("weights and momentum must be contiguous to be updated in place")
        backend = choose(self.backend, self.pooled.device.type)
        backend.pooled_update(weights, self.pooled.contiguous(), self.bags, rule)

    def require_finite(self, weights: Sequence[Tensor]) -> None:
        """Raise if the gradient is not finite. A GPU's kernel asserts it instead, with no wait."""
        if self.pooled.device.type != "cpu":
            return
        total = self.pooled.sum()
        if self.bags.sample_weights is not None:
            total += self.bags.sample_weights.sum()
        # The sum is quick, but unlike the norm it also counts empty bags and frozen tables.
        if not math.isfinite(total) and not math.isfinite(self.norm(weights)):
            raise FloatingPointError(
                "the tables' gradient is not finite, so they were left as they were. To skip "
                "such steps, use an optimizer from pt2bench_kernels.optim with a GradScaler"
            )

    def clear_empty_bags(self) -> None:
        """Zero the gradients that reach no row, because a NaN among them is no overflow."""
        is_empty = self.bags.offsets.diff().view(self.bags.tables.keys, self.bags.batch, 1) == 0
        for feature in self.bags.tables.features:
            columns = self.pooled.narrow(1, feature.column, feature.table.dim)
            columns.masked_fill_(is_empty[feature.key], 0)

    def add_to(self, dense: Sequence[Tensor]) -> None:
        # One step of SGD at a rate of -1 adds the gradient.
        self.apply(dense, Rule(rate=self.pooled.new_full((), -1)))

    def norm(self, weights: Sequence[Tensor]) -> Tensor:
        """Return the 2-norm of the dense gradient, without making that."""
        tables = self.bags.tables
        # At a rate of 0, Adagrad only notes the mean square of each row's gradient.
        means = self.pooled.new_zeros(tables.rows)
        rule = Rule(rate=self.pooled.new_zeros(()), momentum=means, eps=self.pooled.new_ones(()))
        self.apply(weights, rule)
        by_table = zip(means.split(list(tables.row_counts)), tables.dims, strict=True)
        return torch.stack([own.sum() * dim for own, dim in by_table]).sum().sqrt()

    def copy(self) -> Self:
        """Return a copy that shares no memory with the caller's buffers."""
        scales = self.bags.sample_weights
        bags = replace(
            self.bags,
            indices=self.bags.indices.clone(),
            offsets=self.bags.offsets.clone(),
            sample_weights=None if scales is None else scales.detach().clone(),
        )
        pooled = self.pooled.detach().clone(memory_format=torch.contiguous_format)
        return replace(self, pooled=pooled, bags=bags)

    def training_only(self, numbers: Collection[int]) -> Self:
        """Return the same, with all other tables frozen."""
        tables = self.bags.tables
        if len(numbers) == len(tables.each):
            return self
        routes = str(tables.keys)
        for feature in tables.features:
            number = feature.table.number
            routes += route(number, feature.key, _mode(feature), trains=number in numbers)
        frozen = tables_of(tables.row_counts, tables.dims, routes)
        return replace(self, bags=replace(self.bags, tables=frozen))

    def of_table(self, number: int) -> Self:
        """Return one table's part, as if it were the only table. Its `pooled` is a view."""
        tables = self.bags.tables
        table = tables.each[number]
        features = [feature for feature in tables.features if feature.table is table]
        routes = str(tables.keys)
        for feature in features:
            routes += route(table=0, key=feature.key, mode=_mode(feature), trains=feature.trains)
        alone = tables_of((table.rows,), (table.dim,), routes)
        pooled = self.pooled.narrow(1, features[0].column, alone.width)
        return replace(self, pooled=pooled, bags=replace(self.bags, tables=alone))


def from_dense(gradient: Tensor, backend: str) -> LookupGradient:
    """Describe one table's dense gradient as a lookup with a bag for each row."""
    rows, dim = gradient.shape
    offsets = torch.arange(rows + 1, device=gradient.device)
    bags = Bags(tables_of((rows,), (dim,)), indices=offsets[:-1], offsets=offsets)
    return LookupGradient(gradient.float(), bags, backend)


def merged(lookups: Sequence[LookupGradient]) -> LookupGradient:
    """Join lookups in the same tables, so that a row's gradients are summed before it moves.

    Each lookup's keys become further keys, and shorter batches are filled with empty bags.
    """
    if len(lookups) == 1:
        return lookups[0]
    batch = max(lookup.bags.batch for lookup in lookups)
    features = []
    keys = 0
    for lookup in lookups:
        filled = F.pad(lookup.pooled, (0, 0, 0, batch - lookup.bags.batch))
        for feature in lookup.bags.tables.features:
            columns = filled.narrow(1, feature.column, feature.table.dim)
            features.append((replace(feature, key=keys + feature.key), columns))
        keys += lookup.bags.tables.keys
    # The kernels need the features of a table next to each other.
    features.sort(key=lambda pair: pair[0].table.number)
    features = _without_frozen_twins(features)

    routes = str(keys)
    for feature, _ in features:
        routes += route(feature.table.number, feature.key, _mode(feature), feature.trains)
    first = lookups[0].bags.tables
    all_bags = [lookup.bags for lookup in lookups]
    bags = Bags(
        tables=tables_of(first.row_counts, first.dims, routes),
        indices=torch.cat([one.indices.long() for one in all_bags]),
        offsets=_joined_offsets(all_bags, batch),
        sample_weights=_joined_sample_weights(all_bags),
    )
    pooled = torch.cat([columns for _, columns in features], dim=1)
    return LookupGradient(pooled, bags, lookups[0].backend)


def _without_frozen_twins(features: list[tuple[Feature, Tensor]]) -> list[tuple[Feature, Tensor]]:
    """The kernels train all features of a table or none, so drop those that must not count."""
    trained = {feature.table.number for feature, _ in features if feature.trains}
    return [
        (feature, columns)
        for feature, columns in features
        if feature.trains or feature.table.number not in trained
    ]


def _joined_offsets(all_bags: Sequence[Bags], batch: int) -> Tensor:
    device = all_bags[0].offsets.device
    parts = [torch.zeros(1, dtype=torch.int64, device=device)]
    ids_before = 0
    for bags in all_bags:
        key_starts = torch.arange(bags.tables.keys, device=device)[:, None] * bags.batch
        bag_ends = torch.arange(1, batch + 1, device=device).clamp(max=bags.batch)
        parts.append(bags.offsets[(key_starts + bag_ends).flatten()].long() + ids_before)
        ids_before += bags.indices.numel()
    return torch.cat(parts)


def _joined_sample_weights(all_bags: Sequence[Bags]) -> Tensor | None:
    if all(bags.sample_weights is None for bags in all_bags):
        return None
    parts = []
    for bags in all_bags:
        if bags.sample_weights is None:
            parts.append(torch.ones_like(bags.indices, dtype=torch.float32))
        else:
            parts.append(bags.sample_weights)
    return torch.cat(parts)


def _mode(feature: Feature) -> str:
    return "mean" if feature.mean else "sum"
