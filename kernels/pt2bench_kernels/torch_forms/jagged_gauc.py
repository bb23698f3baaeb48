"""GAUC in plain torch with no padding and no host sync. It compiles to one graph."""

from typing import Any

import torch
from torch import Tensor

from pt2bench_kernels.backends import operator


@operator("order_in_groups(Tensor scores, Tensor group) -> Tensor")
def order_in_groups(scores: Tensor, group: Tensor) -> Tensor:
    """Return the order that sorts `[tasks, n]` scores by `group`, and by score within one.

    An operator, because inductor calls ATen's sort anyway but recompiles at 32,767 elements.
    """
    if scores.dtype == torch.float32 and len(group) < 2**31:
        # One integer sort: the group in the high half, and the score's rank order in the low.
        bits = scores.view(torch.int32)
        keys = (group << 32) + (bits ^ ((bits >> 31) & 0x7FFFFFFF))
        # ATen has a radix sort for integers, but only in one dimension.
        return torch.stack([row.argsort(stable=True) for row in keys]) if len(keys) else keys
    by_score = scores.contiguous().argsort(stable=True)
    return by_score.gather(1, group[by_score].argsort(stable=True))


@torch.library.register_fake("pt2bench::order_in_groups")
def _fake_order(scores: Tensor, *_: Any) -> Tensor:
    return scores.new_empty(scores.shape, dtype=torch.int64)


def group_of_samples(ends: Tensor, samples: int) -> Tensor:
    """Return each sample's group, from the running sum of the lengths."""
    boundaries = ends.new_zeros(samples + 1).scatter_add(0, ends, torch.ones_like(ends))
    return boundaries.cumsum(0)[:samples]


def group_weights(positive: Tensor, negative: Tensor, weighting: str) -> Tensor:
    """Return what each group counts for, from its two classes' weights; 0 if it lacks a class."""
    both = (positive > 0) & (negative > 0)
    if weighting == "equal":
        return both.to(positive.dtype)
    return both * (positive if weighting == "positives" else positive + negative)


def jagged_gauc_sums(
    predictions: Tensor, labels: Tensor, lengths: Tensor, weights: Tensor | None, weighting: str
) -> Tensor:
    """Return `[tasks, 2]`: the sums over groups of weight × AUC, and of weight, unchecked."""
    tasks, samples = predictions.shape
    ends = lengths.cumsum(0)
    group = group_of_samples(ends, samples)
    order = torch.ops.pt2bench.order_in_groups(predictions, group)
    scores = predictions.gather(1, order)
    positive = labels.gather(1, order).double()
    negative = 1 - positive
    if weights is not None:
        weights = weights.gather(1, order)
        positive = positive * weights
        negative = negative * weights
    groups = group.expand(tasks, samples)

    def group_sums(values: Tensor) -> Tensor:
        return values.new_zeros(tasks, lengths.shape[0]).scatter_add(1, groups, values)

    positive_sum = group_sums(positive)
    negative_sum = group_sums(negative)
    # Each group's negatives sum to 1, so huge weights cannot drown a later group's tiny ones.
    negative = negative / negative_sum.where(negative_sum > 0, 1.0).gather(1, groups)
    # Tied samples form a run. Runs are numbered from 1, and `through[r]` sums runs 1 to r.
    position = torch.arange(samples, device=group.device)
    first_of_group = (ends - lengths).index_select(0, group)
    previous = scores.gather(1, (position - 1).clamp(min=0).expand(tasks, samples))
    run = ((scores != previous) | (position == first_of_group)).cumsum(1)
    through = negative.new_zeros(tasks, samples + 1).scatter_add(1, run, negative).cumsum(1)
    # A positive beats the negatives of earlier runs, and half of those in its own.
    beaten = (through.gather(1, run) + through.gather(1, run - 1)) / 2
    first_run = run.gather(1, first_of_group.expand(tasks, samples))
    wins = group_sums(positive * (beaten - through.gather(1, first_run - 1)))
    weight = group_weights(positive_sum, negative_sum, weighting)
    auc = wins / positive_sum.where(positive_sum > 0, 1.0)
    return torch.stack([(weight * auc).sum(1), weight.sum(1)], 1)
