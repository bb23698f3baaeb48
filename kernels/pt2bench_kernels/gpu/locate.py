"""For each id that a feature reads: its row among all tables, and where its gradient lies."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from pt2bench_kernels.gpu.features import feature_fields, is_mean
from pt2bench_kernels.gpu.guards import BAD_ID, BAD_OFFSETS, assert_flags, clear_if_any, flags_for
from pt2bench_kernels.gpu.launch import launch
from pt2bench_kernels.tables import Bags, Tables

BLOCK = 256


@dataclass(frozen=True)
class Located:
    """An entry for each id, in as many rounds as there are features that read one key."""

    keys: Tensor
    """-1 for padding, and for an id that no feature reads in that round."""
    features: Tensor
    sources: Tensor
    scales: Tensor | None
    flags: Tensor


@triton.jit
def locate_kernel(
    features: tl.tensor,
    readers: tl.tensor,
    indices: tl.tensor,
    offsets: tl.tensor,
    keys: tl.tensor,
    feature_of: tl.tensor,
    sources: tl.tensor,
    mean_scales: tl.tensor,
    flags: tl.tensor,
    batch: tl.tensor,
    bag_count: tl.tensor,
    id_count: tl.tensor,
    width: tl.tensor,
    padding: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    position = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = position < id_count
    bag = tl.zeros((BLOCK,), tl.int64)
    remaining = tl.zeros((), tl.int64) + bag_count
    while remaining > 1:  # A binary search, which stays in bounds whatever the offsets hold.
        half = remaining // 2
        bag = tl.where(tl.load(offsets + bag + half) <= position, bag + half, bag)
        remaining -= half
    reader = tl.load(readers + tl.program_id(1) * (bag_count // batch) + bag // batch)
    feature = tl.maximum(reader, 0)
    _, rows, _, column, first_row = feature_fields(features, feature, 1)
    row = tl.load(indices + position, mask=live, other=0).to(tl.int64)
    clear_if_any(flags + 1, live & (reader >= 0) & ((row < 0) | (row >= rows)))
    entry = tl.program_id(1).to(tl.int64) * id_count + position
    tl.store(keys + entry, tl.where((reader >= 0) & (row != padding), first_row + row, -1), live)
    tl.store(feature_of + entry, feature, mask=live)
    tl.store(sources + entry, bag % batch * width + column, mask=live)
    if mean_scales is not None:
        length = (tl.load(offsets + bag + 1) - tl.load(offsets + bag)) * is_mean(features, feature)
        tl.store(mean_scales + entry, 1.0 / tl.maximum(length, 1).to(tl.float32), mask=live)


@functools.lru_cache(maxsize=1024)
def _readers(tables: Tables, trained_only: bool, device: torch.device) -> Tensor:
    """`[rounds, keys]`: the feature that reads each key, or -1."""
    by_key: list[list[int]] = [[] for _ in range(tables.keys)]
    for number, feature in enumerate(tables.features):
        if feature.trains or not trained_only:
            by_key[feature.key].append(number)
    rounds = range(max(1, *map(len, by_key)))
    readers = [[own[at] if at < len(own) else -1 for own in by_key] for at in rounds]
    return torch.tensor(readers, dtype=torch.int32, device=device)


def locate(weights: Sequence[Tensor], bags: Bags, trained_only: bool) -> Located:
    tables, count, device = bags.tables, len(bags.indices), bags.indices.device
    readers = _readers(tables, trained_only, device)
    rounds, scales = len(readers), bags.sample_weights
    key_type = torch.int32 if tables.rows < 2**31 else torch.int64  # Half the passes of the sort.
    if tables.has_mean:
        scales = torch.empty(rounds * count, dtype=torch.float32, device=device)
    elif scales is not None and rounds > 1:
        scales = scales.repeat(rounds)
    ids = Located(
        keys=torch.zeros(rounds * count, dtype=key_type, device=device),
        features=torch.empty(rounds * count, dtype=torch.int32, device=device),
        sources=torch.empty(rounds * count, dtype=torch.int64, device=device),
        scales=scales,
        flags=flags_for(bags.offsets, count, 2),
    )
    launch(
        locate_kernel,
        (triton.cdiv(count, BLOCK) if bags.batch else 0, rounds),
        features=tables.fields(weights),
        readers=readers,
        indices=bags.indices,
        offsets=bags.offsets,
        keys=ids.keys,
        feature_of=ids.features,
        sources=ids.sources,
        mean_scales=scales if tables.has_mean else None,
        flags=ids.flags,
        batch=bags.batch,
        bag_count=len(bags.offsets) - 1,
        id_count=count,
        width=tables.width,
        padding=bags.padding,
        BLOCK=BLOCK,
    )
    assert_flags(ids.flags, BAD_OFFSETS, BAD_ID)
    return ids
