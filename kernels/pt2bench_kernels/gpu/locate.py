"""For each id that a feature reads: its row among all tables, and where its gradient lies."""

from dataclasses import dataclass

import torch
import triton.language as tl
from torch import Tensor

from pt2bench_kernels.gpu.features import (
    Placement,
    column_of,
    first_row_of,
    is_mean,
    row_count_of,
    trains,
)
from pt2bench_kernels.gpu.guards import (
    BAD_ID,
    BAD_OFFSETS,
    programs_to_check,
    require_none,
    require_offsets,
)
from pt2bench_kernels.gpu.launch import Kernel, blocks
from pt2bench_kernels.tables import Bags

BLOCK = 256


@dataclass(frozen=True)
class Located:
    """An entry for each id in each pass."""

    rows: Tensor
    """Its row among all tables; -1 for padding, and if no feature reads the id in that pass."""
    features: Tensor
    sources: Tensor
    """Where its bag's gradient starts in the pooled gradient."""
    scales: Tensor | None
    """Its sample weight, or the factor of its bag's mean."""


@Kernel
def locate_kernel(
    features: tl.tensor,
    readers: tl.tensor,
    indices: tl.tensor,
    offsets: tl.tensor,
    sample_weights: tl.tensor,
    row_of: tl.tensor,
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
        pass_number = tl.program_id(1)
        key_count = bag_count // batch
        reader = tl.load(readers + pass_number * key_count + bag // batch)
        feature = tl.maximum(reader, 0)
        row_count = row_count_of(features, feature)
        column = column_of(features, feature, ALIGN=1)
        first_row = first_row_of(features, feature)
        row = tl.load(indices + position, mask=live, other=0).to(tl.int64)
        is_used = (reader >= 0) & (row != padding)
        if TRAINED_ONLY:
            is_used &= trains(features, feature)
        entry = pass_number.to(tl.int64) * id_count + position
        tl.store(row_of + entry, tl.where(is_used, first_row + row, -1), mask=live)
        tl.store(feature_of + entry, feature, mask=live)
        tl.store(sources + entry, (bag % batch).to(tl.int64) * width + column, mask=live)
        if sample_weights is not None:
            tl.store(scales + entry, tl.load(sample_weights + position, mask=live), mask=live)
        elif scales is not None:
            length = tl.load(offsets + bag + 1) - tl.load(offsets + bag)
            divisor = tl.maximum(length * is_mean(features, feature), 1).to(tl.float32)
            tl.store(scales + entry, 1.0 / divisor, mask=live)
        require_none(live & (reader >= 0) & ((row < 0) | (row >= row_count)), BAD_ID)


def locate(place: Placement, bags: Bags, trained_only: bool) -> Located:
    tables = bags.tables
    id_count = bags.indices.numel()
    bag_count = bags.offsets.numel() - 1

    def entries(dtype: torch.dtype) -> Tensor:
        return bags.indices.new_empty(place.passes * id_count, dtype=dtype)

    scaled = tables.has_mean or bags.sample_weights is not None
    located = Located(
        rows=entries(torch.int32 if tables.rows < 2**31 else torch.int64),  # int32 sorts faster.
        features=entries(torch.int32),
        sources=entries(torch.int64),
        scales=entries(torch.float32) if scaled else None,
    )
    locate_kernel(
        (max(blocks(id_count, BLOCK), programs_to_check(bag_count)), place.passes, 1),
        features=place.features,
        readers=place.readers,
        indices=bags.indices,
        offsets=bags.offsets,
        sample_weights=bags.sample_weights,
        row_of=located.rows,
        feature_of=located.features,
        sources=located.sources,
        scales=located.scales,
        batch=bags.batch,
        bag_count=bag_count,
        id_count=id_count,
        width=tables.width,
        padding=bags.padding,
        TRAINED_ONLY=trained_only,
        BLOCK=BLOCK,
    )
    return located
