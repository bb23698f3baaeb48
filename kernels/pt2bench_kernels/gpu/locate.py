"""For each id that a feature reads: its row among all tables, and where its gradient lies."""

from dataclasses import dataclass

import torch
import triton.language as tl
from torch import Tensor

from pt2bench_kernels.gpu.features import Placement, feature_fields, is_mean, trains
from pt2bench_kernels.gpu.guards import BAD_ID, BAD_OFFSETS, checkers, require_none, require_offsets
from pt2bench_kernels.gpu.launch import Kernel, blocks
from pt2bench_kernels.tables import Bags

BLOCK = 256


@dataclass(frozen=True)
class Located:
    """An entry for each id in each round."""

    keys: Tensor
    """-1 for padding, and for an id that no feature reads in that round."""
    features: Tensor
    sources: Tensor
    scales: Tensor | None


@Kernel
def locate_kernel(
    features: tl.tensor,
    readers: tl.tensor,
    indices: tl.tensor,
    offsets: tl.tensor,
    sample_weights: tl.tensor,
    keys: tl.tensor,
    feature_of: tl.tensor,
    sources: tl.tensor,
    scales: tl.tensor,
    batch: tl.int32,
    bag_count: tl.int32,
    id_count: tl.int64,
    width: tl.int64,
    padding: tl.int64,
    TRAINED_ONLY: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    require_offsets(offsets, bag_count, id_count, BAD_OFFSETS)
    if bag_count > 0:
        position = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
        live = position < id_count
        bag = tl.zeros((BLOCK,), tl.int32)
        remaining = tl.zeros((), tl.int32) + bag_count
        while remaining > 1:  # A binary search, which stays in bounds whatever the offsets hold.
            half = remaining // 2
            bag = tl.where(tl.load(offsets + bag + half) <= position, bag + half, bag)
            remaining -= half
        reader = tl.load(readers + tl.program_id(1) * (bag_count // batch) + bag // batch)
        feature = tl.maximum(reader, 0)
        _, rows, _, column, first_row = feature_fields(features, feature, 1)
        row = tl.load(indices + position, mask=live, other=0).to(tl.int64)
        counts = (reader >= 0) & (row != padding)
        if TRAINED_ONLY:
            counts &= trains(features, feature)
        entry = tl.program_id(1).to(tl.int64) * id_count + position
        tl.store(keys + entry, tl.where(counts, first_row + row, -1), mask=live)
        tl.store(feature_of + entry, feature, mask=live)
        tl.store(sources + entry, (bag % batch).to(tl.int64) * width + column, mask=live)
        if sample_weights is not None:
            tl.store(scales + entry, tl.load(sample_weights + position, mask=live), mask=live)
        elif scales is not None:
            length = tl.load(offsets + bag + 1) - tl.load(offsets + bag)
            divisor = tl.maximum(length * is_mean(features, feature), 1).to(tl.float32)
            tl.store(scales + entry, 1.0 / divisor, mask=live)
        require_none(live & (reader >= 0) & ((row < 0) | (row >= rows)), BAD_ID)


def locate(place: Placement, bags: Bags, trained_only: bool) -> Located:
    tables, count, bag_count = bags.tables, bags.indices.numel(), bags.offsets.numel() - 1

    def entries(dtype: torch.dtype) -> Tensor:
        return bags.indices.new_empty(place.rounds * count, dtype=dtype)

    scaled = tables.has_mean or bags.sample_weights is not None
    ids = Located(
        keys=entries(torch.int32 if tables.rows < 2**31 else torch.int64),  # Half of the sort.
        features=entries(torch.int32),
        sources=entries(torch.int64),
        scales=entries(torch.float32) if scaled else None,
    )
    locate_kernel(
        (max(blocks(count, BLOCK), checkers(bag_count)), place.rounds, 1),
        features=place.features,
        readers=place.readers,
        indices=bags.indices,
        offsets=bags.offsets,
        sample_weights=bags.sample_weights,
        keys=ids.keys,
        feature_of=ids.features,
        sources=ids.sources,
        scales=ids.scales,
        batch=bags.batch,
        bag_count=bag_count,
        id_count=count,
        width=tables.width,
        padding=bags.padding,
        TRAINED_ONLY=trained_only,
        BLOCK=BLOCK,
    )
    return ids
