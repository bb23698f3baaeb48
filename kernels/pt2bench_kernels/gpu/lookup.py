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

from pt2bench_kernels.gpu.features import bag_ends, feature_fields, is_mean, placement, round_of
from pt2bench_kernels.gpu.guards import BAD_ID, BAD_OFFSETS, checkers, require_none, require_offsets
from pt2bench_kernels.gpu.launch import Kernel, Tuning, blocks
from pt2bench_kernels.gpu.rows import load_rows
from pt2bench_kernels.tables import Bags

SPAN = tl.constexpr(128)
PROBES = tl.constexpr(32)
SUMS_AT_ONCE = tl.constexpr(4)
SPAN_TILE = 1024
WIDEST_BLOCK = 256
WIDEST_WARP = 64  # AMD's. With fewer elements than lanes can take, loads get narrower.


@triton.jit
def _half_at(place: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """By bytes, because a row of an odd size leaves the next one unaligned."""
    low = tl.load(place, mask=mask, other=0).to(tl.uint16)
    high = tl.load(place + 1, mask=mask, other=0).to(tl.uint16)
    return (low | high << 8).to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32)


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
    """Those of the ids at these positions."""
    row = tl.load(indices + position, mask=active, other=0).to(tl.int64)
    counts = active & (row != padding)
    if BITS:
        place = table + row * (4 + dim * BITS // 8)
        codes = load_rows(place + 4 + columns * BITS // 8, counts & (columns < dim)).to(tl.int32)
        codes = codes >> (columns * BITS % 8) & ((1 << BITS) - 1)
        values = _half_at(place, counts) * codes.to(tl.float32) + _half_at(place + 2, counts)
    else:
        values = load_rows(table + row * dim + columns, counts & (columns < dim)).to(tl.float32)
    if scales is not None:
        values *= tl.load(scales + position, mask=counts, other=0.0)
    return values


@triton.jit
def _beyond(
    indices: tl.tensor, rows: tl.tensor, position: tl.tensor, active: tl.tensor
) -> tl.tensor:
    row = tl.load(indices + position, mask=active, other=0)
    return active & ((row < 0) | (row >= rows))


@triton.jit
def _bag_at(offsets: tl.tensor, bag_count: tl.tensor, position: tl.tensor) -> tl.tensor:
    """Each step waits for memory, so it takes many probes. Bad offsets keep it in bounds too."""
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
    """Checks the offsets, and fills `sums[round, span, column]` where a span is within one bag."""
    require_offsets(offsets, bag_count, id_count, BAD_OFFSETS)
    span, turn = tl.program_id(0).to(tl.int64), tl.program_id(2)
    if (span < span_count) & (bag_count > 0):
        bag = _bag_at(offsets, bag_count, span * SPAN).to(tl.int32)
        feature = tl.load(readers + turn * (bag_count // batch) + bag // batch)
        if (feature >= 0) & (tl.load(offsets + bag + 1) >= span * SPAN + SPAN):
            start, rows, dim, _, _ = feature_fields(features, feature, ALIGN)
            columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
            at = span * SPAN + tl.arange(0, SPAN)
            require_none(_beyond(indices, rows, at, at >= 0), BAD_ID)
            total = tl.zeros((ROWS, COLUMNS), tl.float32)
            for done in range(0, SPAN, ROWS):
                part = span * SPAN + done + tl.arange(0, ROWS)[:, None]
                total += _scaled_rows(
                    weights + start, dim, columns, indices, scales, part, part >= 0, padding, BITS
                )
            own = sums + (turn * span_count + span) * tl.num_programs(1) * COLUMNS
            tl.store(own + columns, tl.sum(total, 0, keep_dims=True))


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
    per_feature = tl.cdiv(batch, BAGS)
    feature = tl.program_id(0) // per_feature
    bag = tl.program_id(0) % per_feature * BAGS + tl.arange(0, BAGS)[:, None]
    start, rows, dim, column, _ = feature_fields(features, feature, ALIGN)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    first, end = bag_ends(features, feature, offsets, bag, batch)
    first_span = tl.cdiv(first, SPAN)
    spans = tl.maximum(end // SPAN - first_span, 0)
    before_spans = (first_span * SPAN - first).to(tl.int32)
    loose = (end - first - spans * SPAN).to(tl.int32)
    skipped, most = spans * SPAN, tl.where(tl.program_id(1) * COLUMNS < dim, tl.max(loose), 0)
    # Checking the ids also brings them into the cache, many at a time.
    checked, bad = 0, tl.zeros((BAGS, PROBES), tl.int1)
    while checked < most:
        some = checked + tl.arange(0, PROBES)[None, :]
        places = first + some + tl.where(some < before_spans, 0, skipped)
        bad |= _beyond(indices, rows, places, some < loose)
        checked += PROBES
    require_none(bad, BAD_ID)
    done, total = 0, tl.zeros((BAGS, COLUMNS), tl.float32)
    while done < most:
        for step in tl.static_range(UNROLL):  # Several rows in flight hide the memory's latency.
            nth = done + step
            at = first + nth + tl.where(nth < before_spans, 0, skipped)
            total += _scaled_rows(
                weights + start, dim, columns, indices, scales, at, nth < loose, padding, BITS
            )
        done += UNROLL
    size = tl.num_programs(1) * COLUMNS
    own = sums + (round_of(features, feature) * span_count + first_span) * size + columns
    summed, most_spans = tl.zeros((), tl.int64), tl.max(spans)
    while summed < most_spans:
        for step in tl.static_range(SUMS_AT_ONCE):
            total += tl.load(own + (summed + step) * size, mask=summed + step < spans, other=0.0)
        summed += SUMS_AT_ONCE
    if MEAN:
        total /= tl.maximum((end - first) * is_mean(features, feature), 1).to(tl.float32)
    target = pooled + bag.to(tl.int64) * (width // ALIGN * ALIGN) + column + columns
    tl.store(target, total, mask=(bag < batch) & (columns < dim))


@functools.cache
def _tuning(columns: int, per_load: int) -> Tuning:
    per_warp = max(1, WIDEST_WARP * per_load // columns)
    forms = ((4, 4), (4, 2), (2, 4), (1, 4), (1, 6))
    return Tuning(
        "width",
        *({"BAGS": per_warp * warps, "UNROLL": rows, "num_warps": warps} for warps, rows in forms),
    )


def pooled_lookup(weights: Sequence[Tensor], bags: Bags) -> Tensor:
    tables, batch, id_count, first = bags.tables, bags.batch, bags.indices.numel(), weights[0]
    place, span_count, bag_count = (
        placement(tables, weights),
        id_count // SPAN.value,
        batch * tables.keys,
    )
    columns = min(place.columns, WIDEST_BLOCK)
    across = blocks(tables.widest, columns)
    pooled = first.new_empty(batch, tables.width, dtype=torch.float32)
    shared = {
        "weights": first,
        "features": place.features,
        "indices": bags.indices,
        "offsets": bags.offsets,
        "scales": bags.sample_weights,
        "sums": pooled.new_empty(place.rounds * span_count * across * columns),
        "batch": batch,
        "span_count": span_count,
        "padding": bags.padding,
        "BITS": tables.bits,
        "ALIGN": place.align,
        "COLUMNS": columns,
    }
    bag_spans_kernel(
        (max(span_count, checkers(bag_count)), across, place.rounds),
        **shared,
        readers=place.readers,
        bag_count=bag_count,
        id_count=id_count,
        ROWS=min(SPAN_TILE // columns, 16),
        num_warps=1,
    )
    pooled_lookup_kernel(
        lambda choice: (len(tables.features) * blocks(batch, choice["BAGS"]), across, 1),
        _tuning(columns, min(place.align, 16 // first.element_size())),
        **shared,
        pooled=pooled,
        width=tables.width,
        MEAN=tables.has_mean,
    )
    return pooled
