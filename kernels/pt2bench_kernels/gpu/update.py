"""The backward pass of pooled lookup, fused with the optimizer, without atomics.

Ids are sorted, so a row's gradient is a run of entries that one program sums. A hot id would make
that program the slowest by far, so aligned spans of 32 and 1,024 entries that lie within one run
are summed beforehand, in parallel. Block sizes follow from the dim and are not tuned by timing,
because the order of the sums, and so the result, must be the same on every run.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pt2bench_kernels.gpu.features import feature_fields, row_alignment
from pt2bench_kernels.gpu.launch import launch
from pt2bench_kernels.gpu.locate import Located, locate
from pt2bench_kernels.gpu.rows import load_rows
from pt2bench_kernels.tables import Bags

SHORT_SPAN, LONG_SPAN = 32, 1024
TILE_ELEMENTS = 1024


@triton.jit
def _all_valid(flags: tl.tensor) -> tl.tensor:
    return (tl.load(flags) != 0) & (tl.load(flags + 1) != 0)


@triton.jit
def _gradients(
    gradient: tl.tensor,
    sources: tl.tensor,
    scales: tl.tensor,
    position: tl.tensor,
    active: tl.tensor,
    columns: tl.tensor,
    dim: tl.tensor,
    ALIGN: tl.constexpr,
) -> tl.tensor:
    source = tl.load(sources + position, mask=active, other=0) // ALIGN * ALIGN
    values = load_rows(gradient + source + columns, active & (columns < dim))
    if scales is not None:
        values *= tl.load(scales + position, mask=active, other=0.0)
    return values


@triton.jit
def span_sums_kernel(
    gradient: tl.tensor,
    features: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    feature_of: tl.tensor,
    sources: tl.tensor,
    scales: tl.tensor,
    sums: tl.tensor,
    SPAN: tl.constexpr,
    ALIGN: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    span = tl.program_id(0).to(tl.int64)
    key = tl.load(keys + span * SPAN)
    if (key >= 0) & (key == tl.load(keys + span * SPAN + SPAN - 1)):
        feature = tl.load(feature_of + tl.load(order + span * SPAN))
        _, _, dim, _, _ = feature_fields(features, feature, ALIGN)
        columns = tl.arange(0, COLUMNS)[None, :]
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        for done in range(0, SPAN, ROWS):
            position = tl.load(order + span * SPAN + done + tl.arange(0, ROWS)[:, None])
            total += _gradients(
                gradient, sources, scales, position, position >= 0, columns, dim, ALIGN
            )
        tl.store(sums + span * COLUMNS + tl.arange(0, COLUMNS), tl.sum(total, 0))


@triton.jit
def update_rows_kernel(
    weights: tl.tensor,
    momentum: tl.tensor,
    gradient: tl.tensor,
    features: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    ends: tl.tensor,
    feature_of: tl.tensor,
    sources: tl.tensor,
    scales: tl.tensor,
    sums: tl.tensor,
    flags: tl.tensor,
    id_count: tl.tensor,
    rate: tl.tensor,
    eps: tl.tensor,
    SHORT: tl.constexpr,
    LONG: tl.constexpr,
    ALIGN: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    entry = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    live = (entry < id_count) & _all_valid(flags)
    key = tl.load(keys + entry, mask=live, other=0).to(tl.int64)
    live &= key >= 0
    heads_run = live & (key != tl.load(keys + entry - 1, mask=live & (entry > 0), other=-1))
    end = tl.load(ends + entry, mask=heads_run, other=0)
    feature = tl.load(feature_of + tl.load(order + entry, mask=heads_run, other=0))
    start, _, dim, _, first_row = feature_fields(features, feature, ALIGN)
    columns = tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    while tl.max(end - entry) > 0:
        long = (entry % LONG == 0) & (entry + LONG <= end)
        spans = (entry % SHORT == 0) & (entry + SHORT <= end)
        slot = tl.where(long, id_count // SHORT + entry // LONG, entry // SHORT)
        total += tl.load(sums + slot * COLUMNS + columns, mask=spans, other=0.0)
        single = (entry < end) & ~spans
        position = tl.load(order + entry, mask=single, other=0)
        total += _gradients(gradient, sources, scales, position, single, columns, dim, ALIGN)
        entry += tl.where(long, LONG, tl.where(spans, SHORT, 1))
    if momentum is not None:
        squares = tl.load(momentum + key, mask=heads_run, other=0.0)
        squares += tl.sum(total * total, 1, keep_dims=True) / dim.to(tl.float32)
        tl.debug_barrier()  # Every warp of a wide row must have read the old value.
        tl.store(momentum + key, squares, mask=heads_run)
        total /= tl.sqrt(squares) + eps
    row = weights + start + (key - first_row) * dim + columns
    mask = heads_run & (columns < dim)
    updated = load_rows(row, mask).to(tl.float32) - rate * total
    tl.store(row, updated.to(weights.dtype.element_ty), mask=mask)


@triton.jit
def sample_gradient_kernel(
    weights: tl.tensor,
    gradient: tl.tensor,
    features: tl.tensor,
    keys: tl.tensor,
    feature_of: tl.tensor,
    sources: tl.tensor,
    result: tl.tensor,
    flags: tl.tensor,
    id_count: tl.tensor,
    ALIGN: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    position = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    live = (position < id_count) & _all_valid(flags)
    key = tl.load(keys + position, mask=live, other=0).to(tl.int64)
    live &= key >= 0
    feature = tl.load(feature_of + position, mask=live, other=0)
    start, _, dim, _, first_row = feature_fields(features, feature, ALIGN)
    row = key - first_row
    columns = tl.arange(0, COLUMNS)[None, :]
    values = load_rows(weights + start + row * dim + columns, live & (columns < dim))
    of_bag = _gradients(gradient, sources, None, position, live, columns, dim, ALIGN)
    tl.store(
        result + position, tl.sum(values.to(tl.float32) * of_bag, 1, keep_dims=True), mask=live
    )


def _shared(
    weights: Sequence[Tensor], gradient: Tensor, bags: Bags, ids: Located
) -> dict[str, Any]:
    """The arguments that the kernels here have in common."""
    columns = triton.next_power_of_2(bags.tables.widest)
    return {
        "gradient": gradient,
        "features": bags.tables.fields(weights),
        "feature_of": ids.features,
        "sources": ids.sources,
        "ALIGN": row_alignment(bags.tables, weights),
        "COLUMNS": columns,
        "ROWS": min(max(1, TILE_ELEMENTS // columns), SHORT_SPAN),
        # Few enough that each of AMD's 64 lanes has 16 bytes of weights to load.
        "num_warps": weights[0].element_size() if columns <= TILE_ELEMENTS else 8,
    }


def pooled_update(
    weights: Sequence[Tensor],
    momentum: Tensor | None,
    gradient: Tensor,
    bags: Bags,
    rate: float,
    eps: float,
) -> None:
    ids = locate(weights, bags, trained_only=True)
    count = len(ids.keys) if bags.batch else 0
    keys, order = ids.keys.sort(stable=True)
    shared = _shared(weights, gradient, bags, ids)
    shared |= {"keys": keys, "order": order, "scales": ids.scales}
    short_spans, long_spans = count // SHORT_SPAN, count // LONG_SPAN
    sums = gradient.new_empty(short_spans + long_spans + 1, shared["COLUMNS"])
    launch(span_sums_kernel, (short_spans,), **shared, sums=sums, SPAN=SHORT_SPAN)
    launch(span_sums_kernel, (long_spans,), **shared, sums=sums[short_spans:], SPAN=LONG_SPAN)
    launch(
        update_rows_kernel,
        (triton.cdiv(count, shared["ROWS"]),),
        **shared,
        weights=weights[0].detach(),
        momentum=momentum,
        ends=torch.searchsorted(keys, keys, right=True),
        sums=sums,
        flags=ids.flags,
        id_count=count,
        rate=rate,
        eps=eps,
        SHORT=SHORT_SPAN,
        LONG=LONG_SPAN,
    )


def sample_gradient(weights: Sequence[Tensor], gradient: Tensor, bags: Bags) -> Tensor:
    ids = locate(weights, bags, trained_only=False)
    shared, count = _shared(weights, gradient, bags, ids), len(ids.keys)
    result = gradient.new_zeros(count)
    own = {"weights": weights[0], "keys": ids.keys, "result": result, "flags": ids.flags}
    grid = (triton.cdiv(count, shared["ROWS"]),)
    launch(sample_gradient_kernel, grid, **shared, **own, id_count=count)
    return result if count == len(bags.indices) else result.view(-1, len(bags.indices)).sum(0)
