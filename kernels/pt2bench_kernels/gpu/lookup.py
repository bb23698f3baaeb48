"""Pooled lookup: a program takes some bags of one feature, and a thread some columns of one."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from pt2bench_kernels.gpu.features import bag_span, feature_fields, is_mean, row_alignment
from pt2bench_kernels.gpu.guards import BAD_ID, BAD_OFFSETS, assert_flags, clear_if_any, flags_for
from pt2bench_kernels.gpu.launch import Tuning, launch
from pt2bench_kernels.gpu.other_lookups import quantized_lookup
from pt2bench_kernels.gpu.rows import load_rows
from pt2bench_kernels.tables import Bags

WIDEST_BLOCK = 256
WIDEST_WARP = 64  # AMD's. With fewer elements than lanes can take, loads get narrower.


@triton.jit
def pooled_lookup_kernel(
    weights: tl.tensor,
    features: tl.tensor,
    indices: tl.tensor,
    offsets: tl.tensor,
    scales: tl.tensor,
    pooled: tl.tensor,
    flags: tl.tensor,
    batch: tl.tensor,
    id_count: tl.tensor,
    width: tl.tensor,
    padding: tl.tensor,
    MEAN: tl.constexpr,
    ALIGN: tl.constexpr,
    COLUMNS: tl.constexpr,
    BAGS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    per_feature = tl.cdiv(batch, BAGS)
    feature = (tl.program_id(0) // per_feature).to(tl.int64)
    bag = (tl.program_id(0) % per_feature).to(tl.int64) * BAGS + tl.arange(0, BAGS)[:, None]
    start, rows, dim, column, _ = feature_fields(features, feature, ALIGN)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    first, length = bag_span(features, feature, offsets, bag, batch, id_count)
    left = tl.where(tl.program_id(1) * COLUMNS < dim, tl.max(length), 0)
    ends_at = left - length  # A bag is done once `left` has come down to this.
    total = tl.zeros((BAGS, COLUMNS), tl.float32)
    bad = tl.zeros((BAGS, 1), tl.int1)
    while left > 0:
        ahead = tl.maximum(tl.minimum(left - ends_at, UNROLL), 0).to(tl.int32)
        for step in tl.static_range(UNROLL):  # Several rows in flight hide the memory's latency.
            active = step < ahead
            row = tl.load(indices + first + step, mask=active, other=0).to(tl.int64)
            inside = row.to(tl.uint64) < rows.to(tl.uint64)  # A negative id becomes huge.
            bad |= active & ~inside
            if padding is not None:
                active &= row != padding
            mask = active & inside & (columns < dim)
            values = load_rows(weights + start + row * dim + columns, mask).to(tl.float32)
            if scales is not None:
                values *= tl.load(scales + first + step, mask=active, other=0.0)
            total += values
        first += UNROLL
        left -= UNROLL
    if MEAN:
        total /= tl.maximum(length * is_mean(features, feature), 1).to(tl.float32)
    target = pooled + bag * (width // ALIGN * ALIGN) + column + columns
    tl.store(target, total, mask=(bag < batch) & (columns < dim))
    clear_if_any(flags + 1, bad)


def pooled_lookup(weights: Sequence[Tensor], bags: Bags) -> Tensor:
    tables = bags.tables
    pooled = weights[0].new_empty(bags.batch, tables.width, dtype=torch.float32)
    if tables.bits:
        return quantized_lookup(weights, bags, pooled)
    align = row_alignment(tables, weights)
    flags = flags_for(bags.offsets, len(bags.indices), 2)
    columns = min(triton.next_power_of_2(tables.widest), WIDEST_BLOCK)
    per_load = min(align, 16 // weights[0].element_size())
    per_warp = max(1, WIDEST_WARP * per_load // columns)
    choices = [
        {"BAGS": per_warp * warps, "UNROLL": unroll, "num_warps": warps}
        for warps, unroll in ((4, 4), (4, 2), (2, 4), (1, 4), (1, 6))
    ]
    launch(
        pooled_lookup_kernel,
        lambda meta: (
            len(tables.features) * triton.cdiv(bags.batch, meta["BAGS"]),
            triton.cdiv(tables.widest, columns),
        ),
        Tuning.of(("width", "COLUMNS"), *choices),
        weights=weights[0],
        features=tables.fields(weights),
        indices=bags.indices,
        offsets=bags.offsets,
        scales=bags.sample_weights,
        pooled=pooled,
        flags=flags,
        batch=bags.batch,
        id_count=len(bags.indices),
        width=tables.width,
        padding=None if bags.padding < 0 else bags.padding,
        MEAN=tables.has_mean,
        ALIGN=align,
        COLUMNS=columns,
    )
    assert_flags(flags, BAD_OFFSETS, BAD_ID)
    return pooled
