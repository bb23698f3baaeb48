"""Sums of quantised rows, and maxima. A program takes some columns of one bag."""

from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from pt2bench_kernels.gpu.features import bag_span, feature_fields, is_mean, row_alignment
from pt2bench_kernels.gpu.guards import BAD_ID, BAD_OFFSETS, assert_flags, flags_for
from pt2bench_kernels.gpu.launch import launch
from pt2bench_kernels.gpu.rows import load_rows
from pt2bench_kernels.tables import Bags

WIDEST_BLOCK = 256


@triton.jit
def _half_at(place: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """By bytes, because a row of an odd size leaves the next one unaligned."""
    low = tl.load(place, mask=mask, other=0).to(tl.uint16)
    high = tl.load(place + 1, mask=mask, other=0).to(tl.uint16)
    return (low | high << 8).to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32)


@triton.jit
def quantized_lookup_kernel(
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
    BITS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    feature, bag = tl.program_id(0).to(tl.int64) // batch, tl.program_id(0).to(tl.int64) % batch
    start, rows, dim, column, _ = feature_fields(features, feature, 1)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    at, length = bag_span(features, feature, offsets, bag, batch, id_count)
    end = at + length
    total = tl.zeros((COLUMNS,), tl.float32)
    while at < end:
        row = tl.load(indices + at).to(tl.int64)
        inside = (row >= 0) & (row < rows)
        tl.store(flags + 1, 0, mask=~inside)
        counts = inside & (row != padding)
        place = weights + start + row * (4 + dim * BITS // 8)
        codes = load_rows(place + 4 + columns * BITS // 8, counts & (columns < dim)).to(tl.int32)
        codes = codes >> (columns * BITS % 8) & ((1 << BITS) - 1)
        values = _half_at(place, counts) * codes.to(tl.float32) + _half_at(place + 2, counts)
        if scales is not None:
            values *= tl.load(scales + at, mask=counts, other=0.0)
        total += values
        at += 1
    total /= tl.maximum(length * is_mean(features, feature), 1).to(tl.float32)
    tl.store(pooled + bag * width + column + columns, total, mask=columns < dim)


@triton.jit
def max_lookup_kernel(
    weights: tl.tensor,
    features: tl.tensor,
    indices: tl.tensor,
    offsets: tl.tensor,
    pooled: tl.tensor,
    chosen: tl.tensor,
    flags: tl.tensor,
    batch: tl.tensor,
    id_count: tl.tensor,
    width: tl.tensor,
    padding: tl.tensor,
    ALIGN: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    feature, bag = tl.program_id(0).to(tl.int64) // batch, tl.program_id(0).to(tl.int64) % batch
    start, rows, dim, column, _ = feature_fields(features, feature, ALIGN)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    at, length = bag_span(features, feature, offsets, bag, batch, id_count)
    end = at + length
    best = tl.zeros((COLUMNS,), tl.float32)
    best_row = tl.full((COLUMNS,), -1, tl.int64)
    while at < end:
        row = tl.load(indices + at).to(tl.int64)
        inside = (row >= 0) & (row < rows)
        tl.store(flags + 1, 0, mask=~inside)
        mask = inside & (row != padding) & (columns < dim)
        values = load_rows(weights + start + row * dim + columns, mask).to(tl.float32)
        better = mask & ((best_row < 0) | (values > best))
        best, best_row = tl.where(better, values, best), tl.where(better, row, best_row)
        at += 1
    tl.store(pooled + bag * width + column + columns, best, mask=columns < dim)
    if chosen is not None:
        tl.store(chosen + bag * width + column + columns, best_row, mask=columns < dim)


def _by_bags(kernel: Any, weights: Sequence[Tensor], bags: Bags, **own: Any) -> None:
    tables = bags.tables
    flags = flags_for(bags.offsets, len(bags.indices), 2)
    columns = min(triton.next_power_of_2(tables.widest), WIDEST_BLOCK)
    launch(
        kernel,
        (len(tables.features) * bags.batch, triton.cdiv(tables.widest, columns)),
        weights=weights[0],
        features=tables.fields(weights),
        indices=bags.indices,
        offsets=bags.offsets,
        flags=flags,
        batch=bags.batch,
        id_count=len(bags.indices),
        width=tables.width,
        padding=bags.padding,
        COLUMNS=columns,
        num_warps=1,
        **own,
    )
    assert_flags(flags, BAD_OFFSETS, BAD_ID)


def quantized_lookup(weights: Sequence[Tensor], bags: Bags, pooled: Tensor) -> Tensor:
    own = {"scales": bags.sample_weights, "pooled": pooled, "BITS": bags.tables.bits}
    _by_bags(quantized_lookup_kernel, weights, bags, **own)
    return pooled


def max_lookup(
    weights: Sequence[Tensor], bags: Bags, maxima: Tensor, chosen: Tensor | None
) -> None:
    align = row_alignment(bags.tables, weights)
    _by_bags(max_lookup_kernel, weights, bags, pooled=maxima, chosen=chosen, ALIGN=align)
