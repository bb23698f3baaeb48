"""GAUC: one sort of the batch, then a program sweeps each group from its lowest score up."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pt2bench_kernels.gpu.guards import check_offsets, require_none
from pt2bench_kernels.gpu.launch import Kernel
from pt2bench_kernels.torch_forms.jagged_gauc import group_weights, order_in_groups

BLOCK = 64
BAD_LENGTHS = "lengths must not be negative, and must sum to the number of samples"


@triton.jit
def _larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@triton.jit
def _strictly_below(
    weight: tl.tensor, starts_run: tl.tensor, seen: tl.tensor, carried: tl.tensor
) -> tl.tensor:
    """Return the weight before each sample's run of ties. It never falls, so a maximum finds it."""
    before = seen + tl.cumsum(weight, 0) - weight
    return tl.associative_scan(tl.where(starts_run, before, carried), 0, _larger)


@Kernel
def sweep_groups_kernel(
    scores: tl.tensor,
    labels: tl.tensor,
    weights: tl.tensor,
    order: tl.tensor,
    offsets: tl.tensor,
    tallies: tl.tensor,
    samples: tl.int64,
    groups: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """Store each group's positive weight, negative weight, and pairs won minus pairs lost."""
    program = tl.program_id(0).to(tl.int64)
    task_start = program // groups * samples
    first = tl.load(offsets + program % groups)
    end = tl.load(offsets + program % groups + 1)
    positives = tl.zeros((), tl.float64)
    negatives = tl.zeros((), tl.float64)
    positives_below = tl.zeros((), tl.float64)
    negatives_below = tl.zeros((), tl.float64)
    margin = tl.zeros((), tl.float64)
    done = first
    while done < end:
        rank = done + tl.arange(0, BLOCK)
        live = rank < end
        follows = live & (rank > first)
        sample = task_start + tl.load(order + task_start + rank, mask=live, other=0)
        previous = task_start + tl.load(order + task_start + rank - 1, mask=follows, other=0)
        score = tl.load(scores + sample, mask=live, other=0.0)
        starts_run = follows & (score != tl.load(scores + previous, mask=follows, other=0.0))
        label = tl.load(labels + sample, mask=live, other=0.0).to(tl.float64)
        weight = live.to(tl.float64)
        if weights is not None:
            weight = tl.load(weights + sample, mask=live, other=0.0).to(tl.float64)
            fine = (weight >= 0) & (weight < float("inf"))
            require_none(~fine, "weights must be finite and not negative")
        require_none(score != score, "predictions must not be NaN")
        require_none((label != 0) & (label != 1), "labels must be 0 or 1")
        positive = weight * label
        negative = weight * (1 - label)
        beaten = _strictly_below(negative, starts_run, seen=negatives, carried=negatives_below)
        lost_to = _strictly_below(positive, starts_run, seen=positives, carried=positives_below)
        margin += tl.sum(positive * beaten - negative * lost_to)
        negatives_below = tl.max(beaten)
        positives_below = tl.max(lost_to)
        positives += tl.sum(positive)
        negatives += tl.sum(negative)
        done += BLOCK
    tl.store(tallies + program * 3, positives)
    tl.store(tallies + program * 3 + 1, negatives)
    tl.store(tallies + program * 3 + 2, margin)


def gauc_sums(
    predictions: Tensor, labels: Tensor, lengths: Tensor, weights: Tensor | None, weighting: str
) -> Tensor:
    tasks, samples = predictions.shape
    offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    check_offsets(offsets, samples, BAD_LENGTHS)
    group = torch.searchsorted(offsets, torch.arange(samples, device=offsets.device), right=True)
    tallies = predictions.new_empty(tasks, len(lengths), 3, dtype=torch.float64)
    sweep_groups_kernel(
        (tasks * len(lengths), 1, 1),
        scores=predictions,
        labels=labels,
        weights=weights,
        order=order_in_groups(predictions, group),
        offsets=offsets,
        tallies=tallies,
        samples=samples,
        groups=len(lengths),
        BLOCK=BLOCK,
        num_warps=1,
    )
    positive, negative, margin = tallies.unbind(2)
    weight = group_weights(positive, negative, weighting)
    auc = torch.where(weight > 0, (1 + margin / positive / negative) / 2, 0)
    return torch.stack([(weight * auc).sum(1), weight.sum(1)], 1)
