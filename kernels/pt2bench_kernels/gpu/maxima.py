"""Maxima of bags. A program takes some columns of one bag, however long."""

from collections.abc import Sequence

import triton.language as tl
from torch import Tensor

from pt2bench_kernels.gpu.features import (
    bag_range,
    column_of,
    dim_of,
    placement,
    row_count_of,
    start_of,
)
from pt2bench_kernels.gpu.guards import BAD_ID, check_offsets
from pt2bench_kernels.gpu.launch import Kernel, blocks
from pt2bench_kernels.gpu.rows import load_rows
from pt2bench_kernels.tables import Bags

WIDEST_BLOCK = 256


@Kernel
def max_lookup_kernel(
    weights: tl.tensor,
    features: tl.tensor,
    indices: tl.tensor,
    offsets: tl.tensor,
    pooled: tl.tensor,
    chosen: tl.tensor,
    batch: tl.int32,
    width: tl.int64,
    padding: tl.int64,
    ALIGN: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    feature = tl.program_id(0) // batch
    bag = (tl.program_id(0) % batch).to(tl.int64)
    start = start_of(features, feature, ALIGN)
    row_count = row_count_of(features, feature)
    dim = dim_of(features, feature, ALIGN)
    column = column_of(features, feature, ALIGN)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    position, end = bag_range(features, feature, offsets, bag, batch)
    best = tl.zeros((COLUMNS,), tl.float32)
    best_row = tl.full((COLUMNS,), -1, tl.int64)
    all_inside = position >= 0  # True, as a value that the loop can carry.
    while position < end:
        row = tl.load(indices + position).to(tl.int64)
        inside = (row >= 0) & (row < row_count)
        all_inside &= inside
        mask = inside & (row != padding) & (columns < dim)
        values = load_rows(weights + start + row * dim + columns, mask).to(tl.float32)
        better = mask & ((best_row < 0) | (values > best))
        best = tl.where(better, values, best)
        best_row = tl.where(better, row, best_row)
        position += 1
    target = bag * (width // ALIGN * ALIGN) + column + columns
    tl.store(pooled + target, best, mask=columns < dim)
    if chosen is not None:
        tl.store(chosen + target, best_row, mask=columns < dim)
    assert all_inside, BAD_ID


def max_lookup(
    weights: Sequence[Tensor], bags: Bags, maxima: Tensor, chosen: Tensor | None
) -> None:
    tables = bags.tables
    place = placement(tables, weights)
    columns = min(place.columns, WIDEST_BLOCK)
    check_offsets(bags.offsets, len(bags.indices))
    max_lookup_kernel(
        (len(tables.features) * bags.batch, blocks(tables.widest, columns), 1),
        weights=weights[0],
        features=place.features,
        indices=bags.indices,
        offsets=bags.offsets,
        pooled=maxima,
        chosen=chosen,
        batch=bags.batch,
        width=tables.width,
        padding=bags.padding,
        ALIGN=place.align,
        COLUMNS=columns,
        num_warps=1,
    )
