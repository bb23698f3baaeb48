"""GAUC from its definitions, in float64 numpy. They share no code with what they check."""

from collections.abc import Iterator

import numpy as np
import torch

from pt2bench.scenarios.gauc.groups import Groups

LONGEST_BY_PAIRS = 256
PAIRS_AT_ONCE = 1 << 22


def _arrays(batch: Groups) -> tuple[np.ndarray, ...]:
    weights = batch.ones if batch.weights is None else batch.weights
    scores, labels, weights = (
        t.double().cpu().numpy() for t in (batch.predictions, batch.labels, weights)
    )
    return scores, weights * labels, weights * (1 - labels), batch.lengths.cpu().numpy()


def _equal_length_groups(lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Blocks of sample positions, `[groups, length]`."""
    starts = np.cumsum(lengths) - lengths
    for length in np.unique(lengths[lengths > 1]):
        chosen = starts[lengths == length]
        at_once = max(1, PAIRS_AT_ONCE // length**2) if length <= LONGEST_BY_PAIRS else 1
        for first in range(0, len(chosen), at_once):
            yield chosen[first : first + at_once, None] + np.arange(length)


def _pairs_won(scores: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    if scores.shape[1] <= LONGEST_BY_PAIRS:
        left, right = scores[:, :, None], scores[:, None, :]
        credit = (left > right) + 0.5 * (left == right)
        return ((credit * negative[:, None, :]).sum(2) * positive).sum(1)
    _, rank = np.unique(scores[0], return_inverse=True)
    at_rank = np.bincount(rank, negative[0])
    return (positive * (np.cumsum(at_rank) - at_rank / 2)[rank]).sum(1)


def gauc(batch: Groups, weighting: str) -> torch.Tensor:
    """The chance that a group's positive outscores its negative, with ties at half, by task."""
    total, weight = gauc_sums(batch, weighting)
    return total / weight


def gauc_sums(batch: Groups, weighting: str) -> torch.Tensor:
    scores, positives, negatives, lengths = _arrays(batch)
    sums = np.zeros((2, len(scores)))
    for block in _equal_length_groups(lengths):
        for task in range(len(scores)):
            positive, negative = positives[task][block], negatives[task][block]
            p, n = positive.sum(1), negative.sum(1)
            both = (p > 0) & (n > 0)
            auc = _pairs_won(scores[task][block], positive, negative)[both] / (p * n)[both]
            share = {"equal": np.ones(len(p)), "impressions": p + n, "positives": p}[weighting][
                both
            ]
            sums[:, task] += share @ auc, share.sum()
    return torch.from_numpy(sums)


def gauc_as_torchrec_defines_it(batch: Groups, padded_to: int = 0) -> torch.Tensor:
    total, count = torchrec_sums(batch, padded_to)
    return (total + 1e-9) / (count + 2e-9)


def torchrec_sums(batch: Groups, padded_to: int = 0) -> torch.Tensor:
    """A tie goes to whichever sample `argsort` puts later in the zero-padded row.

    A group whose non-zero scores all equal its first is left out.
    """
    scores, positives, negatives, lengths = _arrays(batch)
    sums = np.zeros((2, len(scores)))
    for block in _equal_length_groups(lengths):
        padding = ((0, 0), (0, (padded_to or lengths.max()) - block.shape[1]))
        for task in range(len(scores)):
            score, positive, negative = (
                np.pad(values[task][block], padding) for values in (scores, positives, negatives)
            )
            order = torch.from_numpy(score).to(batch.predictions).argsort().cpu().numpy()
            positive, negative = (np.take_along_axis(v, order, 1) for v in (positive, negative))
            pairs = positive.sum(1) * negative.sum(1)
            kept = (pairs > 0) & ((score != score[:, :1]) & (score != 0)).any(1)
            auc = (positive * negative.cumsum(1)).sum(1) / (pairs + 1e-10)
            sums[:, task] += auc[kept].sum(), kept.sum()
    return torch.from_numpy(sums)
