"""The backward pass of pooled lookup, fused with the optimizer, without atomics.

Ids are sorted, so a row's gradient is a run of entries that one program sums. A hot id would make
that program the slowest by far, so aligned spans of 32 and 1,024 entries that lie within one run
are summed beforehand, in parallel. Block sizes follow from the dim and are not tuned by timing,
because the order of the sums, and so the result, must be the same on every run.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pt2bench_kernels.gpu.guards import BAD_ID, BAD_OFFSETS, assert_flags, clear_if_any, flags_for
from pt2bench_kernels.gpu.launch import alignment, launch
from pt2bench_kernels.gpu.lookup import table_fields
from pt2bench_kernels.gpu.rows import load_rows
from pt2bench_kernels.tables import Bags

SHORT_SPAN, LONG_SPAN = 32, 1024
LOCATE_BLOCK = 256
TILE_ELEMENTS = 1024


@triton.jit
def locate_kernel(
    tables: tl.tensor,
    indices: tl.tensor,
    offsets: tl.tensor,
    keys: tl.tensor,
    table_of: tl.tensor,
    sources: tl.tensor,
    mean_scales: tl.tensor,
    flags: tl.tensor,
    batch: tl.tensor,
    bag_count: tl.tensor,
    id_count: tl.tensor,
    width: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """For each id: its row among all tables, its table, and where its bag's gradient starts."""
    position = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = position < id_count
    bag = tl.zeros((BLOCK,), tl.int64)
    remaining = tl.zeros((), tl.int64) + bag_count
    while remaining > 1:  # A binary search, which stays in bounds whatever the offsets hold.
        half = remaining // 2
        bag = tl.where(tl.load(offsets + bag + half) <= position, bag + half, bag)
        remaining -= half
    table = bag // batch
    _, rows, _, column, first_row = table_fields(tables, table, 1)
    row = tl.load(indices + position, mask=live, other=0).to(tl.int64)
    clear_if_any(flags + 1, live & ((row < 0) | (row >= rows)))
    tl.store(keys + position, first_row + row, mask=live)
    tl.store(table_of + position, table, mask=live)
    tl.store(sources + position, bag % batch * width + column, mask=live)
    if mean_scales is not None:
        length = tl.maximum(tl.load(offsets + bag + 1) - tl.load(offsets + bag), 1)
        tl.store(mean_scales + position, 1.0 / length.to(tl.float32), mask=live)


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
    tables: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    table_of: tl.tensor,
    sources: tl.tensor,
    scales: tl.tensor,
    sums: tl.tensor,
    SPAN: tl.constexpr,
    ALIGN: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    span = tl.program_id(0).to(tl.int64)
    if tl.load(keys + span * SPAN) == tl.load(keys + span * SPAN + SPAN - 1):
        table = tl.load(table_of + tl.load(order + span * SPAN))
        _, _, dim, _, _ = table_fields(tables, table, ALIGN)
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
    tables: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    ends: tl.tensor,
    table_of: tl.tensor,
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
    heads_run = live & (key != tl.load(keys + entry - 1, mask=live & (entry > 0), other=-1))
    end = tl.load(ends + entry, mask=heads_run, other=0)
    table = tl.load(table_of + tl.load(order + entry, mask=heads_run, other=0))
    start, _, dim, _, first_row = table_fields(tables, table, ALIGN)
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
    tables: tl.tensor,
    keys: tl.tensor,
    table_of: tl.tensor,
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
    table = tl.load(table_of + position, mask=live, other=0)
    start, _, dim, _, first_row = table_fields(tables, table, ALIGN)
    row = tl.load(keys + position, mask=live, other=0).to(tl.int64) - first_row
    columns = tl.arange(0, COLUMNS)[None, :]
    values = load_rows(weights + start + row * dim + columns, live & (columns < dim))
    of_bag = _gradients(gradient, sources, None, position, live, columns, dim, ALIGN)
    tl.store(
        result + position, tl.sum(values.to(tl.float32) * of_bag, 1, keep_dims=True), mask=live
    )


def _locate(
    weights: Tensor, gradient: Tensor, bags: Bags
) -> tuple[Tensor, Tensor | None, Tensor, dict[str, Any]]:
    """Each id's key and scale, the flags, and the arguments that the later kernels share."""
    tables, count, device = bags.tables, len(bags.indices), gradient.device
    flags = flags_for(bags.offsets, count, 2)
    key_type = torch.int32 if tables.rows < 2**31 else torch.int64  # Half the passes of the sort.
    keys = torch.zeros(count, dtype=key_type, device=device)
    mean_scales = gradient.new_empty(count) if bags.mean else None
    shared: dict[str, Any] = {
        "tables": tables.on(device),
        "table_of": torch.empty(count, dtype=torch.int32, device=device),
        "sources": torch.empty(count, dtype=torch.int64, device=device),
    }
    launch(
        locate_kernel,
        (triton.cdiv(count, LOCATE_BLOCK) if bags.batch else 0,),
        **shared,
        indices=bags.indices,
        offsets=bags.offsets,
        keys=keys,
        mean_scales=mean_scales,
        flags=flags,
        batch=bags.batch,
        bag_count=len(bags.offsets) - 1,
        id_count=count,
        width=tables.width,
        BLOCK=LOCATE_BLOCK,
    )
    assert_flags(flags, BAD_OFFSETS, BAD_ID)
    columns = triton.next_power_of_2(tables.widest)
    shared |= {
        "gradient": gradient,
        "ALIGN": alignment(*tables.dims),
        "COLUMNS": columns,
        "ROWS": min(max(1, TILE_ELEMENTS // columns), SHORT_SPAN),
        # Few enough that each of AMD's 64 lanes has 16 bytes of weights to load.
        "num_warps": weights.element_size() if columns <= TILE_ELEMENTS else 8,
    }
    return keys, mean_scales if bags.mean else bags.sample_weights, flags, shared


def pooled_update(
    weights: Tensor, momentum: Tensor | None, gradient: Tensor, bags: Bags, rate: float, eps: float
) -> None:
    keys, scales, flags, shared = _locate(weights, gradient, bags)
    count = len(keys) if bags.batch else 0
    keys, order = keys.sort(stable=True)
    shared |= {"keys": keys, "order": order, "scales": scales}
    short_spans, long_spans = count // SHORT_SPAN, count // LONG_SPAN
    sums = gradient.new_empty(short_spans + long_spans + 1, shared["COLUMNS"])
    launch(span_sums_kernel, (short_spans,), **shared, sums=sums, SPAN=SHORT_SPAN)
    launch(span_sums_kernel, (long_spans,), **shared, sums=sums[short_spans:], SPAN=LONG_SPAN)
    launch(
        update_rows_kernel,
        (triton.cdiv(count, shared["ROWS"]),),
        **shared,
        weights=weights,
        momentum=momentum,
        ends=torch.searchsorted(keys, keys, right=True),
        sums=sums,
        flags=flags,
        id_count=count,
        rate=rate,
        eps=eps,
        SHORT=SHORT_SPAN,
        LONG=LONG_SPAN,
    )


def sample_gradient(weights: Tensor, gradient: Tensor, bags: Bags) -> Tensor:
    keys, _, flags, shared = _locate(weights, gradient, bags)
    result = gradient.new_empty(len(keys))
    grid = (triton.cdiv(len(keys), shared["ROWS"]),)
    arguments = {"weights": weights, "keys": keys, "result": result, "flags": flags}
    launch(sample_gradient_kernel, grid, **shared, **arguments, id_count=len(keys))
    return result
