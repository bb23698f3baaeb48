"""Pooled lookup, in two launches.

A program takes some bags of one feature, and a thread some columns of one. A long bag would make
its program the slowest by far, so each aligned span of ids that lies within one bag is summed
beforehand, by a program of its own.
"""

import functools
from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from pt2bench_kernels.gpu.features import (
    bag_range,
    column_of,
    dim_of,
    is_mean,
    pass_of,
    placement,
    row_count_of,
    start_of,
)
from pt2bench_kernels.gpu.guards import (
    BAD_ID,
    BAD_OFFSETS,
    programs_to_check,
    require_none,
    require_offsets,
)
from pt2bench_kernels.gpu.launch import Kernel, Tuning, blocks
from pt2bench_kernels.gpu.rows import load_rows
from pt2bench_kernels.tables import SCALE_AND_BIAS_BYTES, Bags

SPAN = tl.constexpr(128)
PROBES = tl.constexpr(32)
IDS_CHECKED_AT_ONCE = tl.constexpr(32)
HEADER_BYTES = tl.constexpr(SCALE_AND_BIAS_BYTES)
SUMS_AT_ONCE = tl.constexpr(4)
SPAN_TILE = 1024  # The elements that a program loads at once while it sums a span.
WIDEST_BLOCK = 256
WIDEST_WARP = 64  # AMD's. With fewer elements than lanes can take, loads get narrower.


@triton.jit
def _half_at(place: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Load a float16 by bytes, because a row of an odd size leaves the next one unaligned."""
    low = tl.load(place, mask=mask, other=0).to(tl.uint16)
    high = tl.load(place + 1, mask=mask, other=0).to(tl.uint16)
    return (low | (high << 8)).to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32)


@triton.jit
def _scaled_rows(
    table: tl.tensor,
    dim: tl.tensor,
    columns: tl.tensor,
    indices: tl.tensor,
    scales: tl.tensor,
    position: tl.tensor,
    active: tl.tensor,
    padding: tl.tensor,
    BITS: tl.constexpr,
) -> tl.tensor:
    """Return the float32 rows of the ids at these positions, each times its scale."""
    row = tl.load(indices + position, mask=active, other=0).to(tl.int64)
    is_used = active & (row != padding)
    if BITS:
        header = table + row * (HEADER_BYTES + dim * BITS // 8)
        code_places = header + HEADER_BYTES + columns * BITS // 8
        code_bytes = load_rows(code_places, is_used & (columns < dim)).to(tl.int32)
        codes = (code_bytes >> (columns * BITS % 8)) & ((1 << BITS) - 1)
        scaled_codes = _half_at(header, is_used) * codes.to(tl.float32)
        bias = _half_at(header + 2, is_used)
        values = scaled_codes + bias
    else:
        values = load_rows(table + row * dim + columns, is_used & (columns < dim)).to(tl.float32)
    if scales is not None:
        values *= tl.load(scales + position, mask=is_used, other=0.0)
    return values


@triton.jit
def _out_of_range(
    indices: tl.tensor, row_count: tl.tensor, position: tl.tensor, active: tl.tensor
) -> tl.tensor:
    row = tl.load(indices + position, mask=active, other=0)
    return active & ((row < 0) | (row >= row_count))


@triton.jit
def _bag_at(offsets: tl.tensor, bag_count: tl.tensor, position: tl.tensor) -> tl.tensor:
    """Find the bag that holds a position. It stays in bounds whatever the offsets hold.

    Each step waits for memory, so it takes many probes at once.
    """
    bag = tl.zeros((), tl.int64)
    stride = bag + bag_count
    while stride > 1:
        stride = tl.cdiv(stride, PROBES)
        probe = bag + stride * tl.arange(0, PROBES)
        starts = tl.load(offsets + probe, mask=probe < bag_count, other=0)
        bag = tl.max(tl.where((probe < bag_count) & (starts <= position), probe, bag))
    return bag


@Kernel
def bag_spans_kernel(
    weights: tl.tensor,
    features: tl.tensor,
    readers: tl.tensor,
    indices: tl.tensor,
    offsets: tl.tensor,
    scales: tl.tensor,
    sums: tl.tensor,
    batch: tl.int32,
    bag_count: tl.int32,
    span_count: tl.int64,
    id_count: tl.int64,
    padding: tl.int64,
    BITS: tl.constexpr,
    ALIGN: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Check the offsets, and fill `sums[pass, span, column]` where a span is within one bag."""
    require_offsets(offsets, bag_count, id_count, BAD_OFFSETS)
    span = tl.program_id(0).to(tl.int64)
    pass_number = tl.program_id(2)
    if (span < span_count) & (bag_count > 0):
        first = span * SPAN
        bag = _bag_at(offsets, bag_count, first).to(tl.int32)
        key_count = bag_count // batch
        feature = tl.load(readers + pass_number * key_count + bag // batch)
        bag_end = tl.load(offsets + bag + 1)
        if (feature >= 0) & (bag_end >= first + SPAN):
            start = start_of(features, feature, ALIGN)
            row_count = row_count_of(features, feature)
            dim = dim_of(features, feature, ALIGN)
            columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
            whole_span = first + tl.arange(0, SPAN)
            require_none(
                _out_of_range(indices, row_count, whole_span, active=whole_span >= 0), BAD_ID
            )
            total = tl.zeros((ROWS, COLUMNS), tl.float32)
            for done in range(0, SPAN, ROWS):
                position = first + done + tl.arange(0, ROWS)[:, None]
                total += _scaled_rows(
                    table=weights + start,
                    dim=dim,
                    columns=columns,
                    indices=indices,
                    scales=scales,
                    position=position,
                    active=position >= 0,
                    padding=padding,
                    BITS=BITS,
                )
            span_sum = sums + (pass_number * span_count + span) * tl.num_programs(1) * COLUMNS
            tl.store(span_sum + columns, tl.sum(total, 0, keep_dims=True))


@Kernel
def pooled_lookup_kernel(
    weights: tl.tensor,
    features: tl.tensor,
    indices: tl.tensor,
    offsets: tl.tensor,
    scales: tl.tensor,
    sums: tl.tensor,
    pooled: tl.tensor,
    batch: tl.int32,
    span_count: tl.int64,
    width: tl.int64,
    padding: tl.int64,
    MEAN: tl.constexpr,
    BITS: tl.constexpr,
    ALIGN: tl.constexpr,
    COLUMNS: tl.constexpr,
    BAGS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Pool each bag from its loose ids, which lie outside its whole spans, and the spans' sums."""
    programs_per_feature = tl.cdiv(batch, BAGS)
    feature = tl.program_id(0) // programs_per_feature
    bag = tl.program_id(0) % programs_per_feature * BAGS + tl.arange(0, BAGS)[:, None]
    start = start_of(features, feature, ALIGN)
    row_count = row_count_of(features, feature)
    dim = dim_of(features, feature, ALIGN)
    column = column_of(features, feature, ALIGN)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    first, end = bag_range(features, feature, offsets, bag, batch)
    first_span = tl.cdiv(first, SPAN)
    spans = tl.maximum(end // SPAN - first_span, 0)
    ids_before_spans = (first_span * SPAN - first).to(tl.int32)
    loose_ids = (end - first - spans * SPAN).to(tl.int32)
    ids_in_spans = spans * SPAN
    has_columns = tl.program_id(1) * COLUMNS < dim
    most_loose_ids = tl.where(has_columns, tl.max(loose_ids), 0)

    # Checking the ids also brings them into the cache, many at a time.
    checked = 0
    bad = tl.zeros((BAGS, IDS_CHECKED_AT_ONCE), tl.int1)
    while checked < most_loose_ids:
        numbers = checked + tl.arange(0, IDS_CHECKED_AT_ONCE)[None, :]
        positions = first + numbers + tl.where(numbers < ids_before_spans, 0, ids_in_spans)
        bad |= _out_of_range(indices, row_count, positions, active=numbers < loose_ids)
        checked += IDS_CHECKED_AT_ONCE
    require_none(bad, BAD_ID)

    done = 0
    total = tl.zeros((BAGS, COLUMNS), tl.float32)
    while done < most_loose_ids:
        for step in tl.static_range(UNROLL):  # Several rows in flight hide the memory's latency.
            number = done + step
            position = first + number + tl.where(number < ids_before_spans, 0, ids_in_spans)
            total += _scaled_rows(
                table=weights + start,
                dim=dim,
                columns=columns,
                indices=indices,
                scales=scales,
                position=position,
                active=number < loose_ids,
                padding=padding,
                BITS=BITS,
            )
        done += UNROLL

    sum_size = tl.num_programs(1) * COLUMNS
    first_sum = sums + (pass_of(features, feature) * span_count + first_span) * sum_size + columns
    summed = tl.zeros((), tl.int64)
    most_spans = tl.max(spans)
    while summed < most_spans:
        for step in tl.static_range(SUMS_AT_ONCE):
            span = summed + step
            total += tl.load(first_sum + span * sum_size, mask=span < spans, other=0.0)
        summed += SUMS_AT_ONCE

    if MEAN:
        total /= tl.maximum((end - first) * is_mean(features, feature), 1).to(tl.float32)
    target = pooled + bag.to(tl.int64) * (width // ALIGN * ALIGN) + column + columns
    tl.store(target, total, mask=(bag < batch) & (columns < dim))


@functools.cache
def _tuning(columns: int, elements_per_load: int) -> Tuning:
    bags_per_warp = max(1, WIDEST_WARP * elements_per_load // columns)
    choices = [
        {"BAGS": bags_per_warp * warps, "UNROLL": unroll, "num_warps": warps}
        for warps, unroll in ((4, 4), (4, 2), (2, 4), (1, 4), (1, 6))
    ]
    return Tuning("width", *choices)


def pooled_lookup(weights: Sequence[Tensor], bags: Bags) -> Tensor:
    tables = bags.tables
    place = placement(tables, weights)
    batch = bags.batch
    bag_count = batch * tables.keys
    id_count = bags.indices.numel()
    span_count = id_count // SPAN.value
    columns = min(place.columns, WIDEST_BLOCK)
    column_blocks = blocks(tables.widest, columns)
    elements_per_load = min(place.align, 16 // weights[0].element_size())
    pooled = weights[0].new_empty(batch, tables.width, dtype=torch.float32)
    shared = {
        "weights": weights[0],
        "features": place.features,
        "indices": bags.indices,
        "offsets": bags.offsets,
        "scales": bags.sample_weights,
        "sums": pooled.new_empty(place.passes * span_count * column_blocks * columns),
        "batch": batch,
        "span_count": span_count,
        "padding": bags.padding,
        "BITS": tables.bits,
        "ALIGN": place.align,
        "COLUMNS": columns,
    }
    bag_spans_kernel(
        (max(span_count, programs_to_check(bag_count)), column_blocks, place.passes),
        **shared,
        readers=place.readers,
        bag_count=bag_count,
        id_count=id_count,
        ROWS=min(SPAN_TILE // columns, 16),
        num_warps=1,
    )
    pooled_lookup_kernel(
        lambda choice: (len(tables.features) * blocks(batch, choice["BAGS"]), column_blocks, 1),
        _tuning(columns, elements_per_load),
        **shared,
        pooled=pooled,
        width=tables.width,
        MEAN=tables.has_mean,
    )
    return pooled
