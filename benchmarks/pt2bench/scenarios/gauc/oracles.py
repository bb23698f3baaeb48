"""GAUC from its definitions, in float64 numpy. They share no code with what they check."""

from collections.abc import Iterator

import numpy as np
import torch

from pt2bench.scenarios.gauc.groups import Groups

LONGEST_BY_PAIRS = 256
PAIRS_AT_ONCE = 1 << 22


def _float64(tensor: torch.Tensor) -> np.ndarray:
    return tensor.double().cpu().numpy()


def _arrays(batch: Groups) -> tuple[np.ndarray, ...]:
    """Return the scores, each sample's weight as a positive and as a negative, and the lengths."""
    weights = _float64(batch.ones if batch.weights is None else batch.weights)
    labels = _float64(batch.labels)
    positives = weights * labels
    negatives = weights * (1 - labels)
    return _float64(batch.predictions), positives, negatives, batch.lengths.cpu().numpy()


def _equal_length_groups(lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Yield blocks of sample positions, `[groups, length]`. A long group is a block by itself."""
    starts = np.cumsum(lengths) - lengths
    for length in np.unique(lengths[lengths > 1]):
        chosen = starts[lengths == length]
        at_once = max(1, PAIRS_AT_ONCE // length**2) if length <= LONGEST_BY_PAIRS else 1
        for first in range(0, len(chosen), at_once):
            yield chosen[first : first + at_once, None] + np.arange(length)


def _pairs_won(scores: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """Return, by group, the weight of the pairs that a positive wins. A tie counts as half."""
    if scores.shape[1] <= LONGEST_BY_PAIRS:
        left = scores[:, :, None]
        right = scores[:, None, :]
        credit = np.where(left == right, 0.5, left > right)
        negatives_beaten = (credit * negative[:, None, :]).sum(2)
        return (negatives_beaten * positive).sum(1)

    # The block is one long group, with too many pairs to list. Count them by rank.
    _, rank = np.unique(scores[0], return_inverse=True)
    negatives_at_rank = np.bincount(rank, weights=negative[0])
    beaten_at_rank = np.cumsum(negatives_at_rank) - negatives_at_rank / 2
    return (positive * beaten_at_rank[rank]).sum(1)


def gauc(batch: Groups, weighting: str) -> torch.Tensor:
    """Return, by task, the chance that a group's positive outscores its negative. Ties are half."""
    total, weight = gauc_sums(batch, weighting)
    return total / weight


def gauc_sums(batch: Groups, weighting: str) -> torch.Tensor:
    """Return `[2, tasks]`: the weighted sum of the groups' AUCs, and the sum of their weights."""
    scores, positives, negatives, lengths = _arrays(batch)
    sums = np.zeros((2, len(scores)))
    for block in _equal_length_groups(lengths):
        for task in range(len(scores)):
            positive = positives[task][block]
            negative = negatives[task][block]
            positive_total = positive.sum(1)
            negative_total = negative.sum(1)
            has_both = (positive_total > 0) & (negative_total > 0)

            won = _pairs_won(scores[task][block], positive, negative)
            pairs = positive_total * negative_total
            auc = won[has_both] / pairs[has_both]
            by_weighting = {
                "equal": np.ones(len(block)),
                "impressions": positive_total + negative_total,
                "positives": positive_total,
            }
            group_weight = by_weighting[weighting][has_both]
            sums[0, task] += group_weight @ auc
            sums[1, task] += group_weight.sum()
    return torch.from_numpy(sums)


def gauc_as_torchrec_defines_it(batch: Groups, padded_to: int = 0) -> torch.Tensor:
    total, count = torchrec_sums(batch, padded_to)
    return (total + 1e-9) / (count + 2e-9)


def torchrec_sums(batch: Groups, padded_to: int = 0) -> torch.Tensor:
    """Return `[2, tasks]`: the sum of the groups' AUCs as torchrec defines them, and their number.

    A tie goes to whichever sample `argsort` puts later in the zero-padded row.
    A group whose non-zero scores all equal its first is left out.
    """
    scores, positives, negatives, lengths = _arrays(batch)
    sums = np.zeros((2, len(scores)))
    for block in _equal_length_groups(lengths):
        width = padded_to or lengths.max()
        padding = ((0, 0), (0, width - block.shape[1]))
        for task in range(len(scores)):
            score = np.pad(scores[task][block], padding)
            order = torch.from_numpy(score).to(batch.predictions).argsort().cpu().numpy()
            positive = np.take_along_axis(np.pad(positives[task][block], padding), order, axis=1)
            negative = np.take_along_axis(np.pad(negatives[task][block], padding), order, axis=1)

            pairs = positive.sum(1) * negative.sum(1)
            differs_from_first = (score != score[:, :1]) & (score != 0)
            kept = (pairs > 0) & differs_from_first.any(1)
            auc = (positive * negative.cumsum(1)).sum(1) / (pairs + 1e-10)
            sums[0, task] += auc[kept].sum()
            sums[1, task] += kept.sum()
    return torch.from_numpy(sums)
