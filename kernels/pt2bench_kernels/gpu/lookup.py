"""Pooled lookup: a program takes a few bags of one table, and a thread a few columns of one bag."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pt2bench_kernels.gpu.guards import BAD_ID, BAD_OFFSETS, assert_flags, clear_if_any, flags_for
from pt2bench_kernels.gpu.launch import Tuning, alignment, launch
from pt2bench_kernels.gpu.rows import load_rows
from pt2bench_kernels.tables import Bags

WIDEST_BLOCK = 256
WIDEST_WARP = 64  # AMD's. With fewer elements than lanes can take, loads get narrower.


@triton.jit
def table_fields(tables: tl.tensor, table: tl.tensor, ALIGN: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The fields of `tables.Table`. Rounding to ALIGN only proves wide loads safe."""
    start = tl.load(tables + table * 5) // ALIGN * ALIGN
    rows = tl.load(tables + table * 5 + 1)
    dim = tl.load(tables + table * 5 + 2).to(tl.int32) // ALIGN * ALIGN
    column = tl.load(tables + table * 5 + 3) // ALIGN * ALIGN
    return start, rows, dim, column, tl.load(tables + table * 5 + 4)


@triton.jit
def pooled_lookup_kernel(
    weights: tl.tensor,
    tables: tl.tensor,
    indices: tl.tensor,
    offsets: tl.tensor,
    scales: tl.tensor,
    pooled: tl.tensor,
    flags: tl.tensor,
    batch: tl.tensor,
    id_count: tl.tensor,
    width: tl.tensor,
    MEAN: tl.constexpr,
    ALIGN: tl.constexpr,
    COLUMNS: tl.constexpr,
    BAGS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    per_table = tl.cdiv(batch, BAGS)
    table = (tl.program_id(0) // per_table).to(tl.int64)
    bag = (tl.program_id(0) % per_table).to(tl.int64) * BAGS + tl.arange(0, BAGS)[:, None]
    start, rows, dim, column, _ = table_fields(tables, table, ALIGN)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    first = tl.load(offsets + table * batch + bag, mask=bag < batch, other=0).to(tl.int64)
    last = tl.load(offsets + table * batch + bag + 1, mask=bag < batch, other=0).to(tl.int64)
    length = tl.where((first >= 0) & (first <= last) & (last <= id_count), last - first, 0)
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
            mask = active & inside & (columns < dim)
            values = load_rows(weights + start + row * dim + columns, mask).to(tl.float32)
            if scales is not None:
                values *= tl.load(scales + first + step, mask=active, other=0.0)
            total += values
        first += UNROLL
        left -= UNROLL
    if MEAN:
        total /= tl.maximum(length, 1).to(tl.float32)
    target = pooled + bag * (width // ALIGN * ALIGN) + column + columns
    tl.store(target, total, mask=(bag < batch) & (columns < dim))
    clear_if_any(flags + 1, bad)


def pooled_lookup(weights: Tensor, bags: Bags) -> Tensor:
    tables = bags.tables
    pooled = weights.new_empty(bags.batch, tables.width, dtype=torch.float32)
    flags = flags_for(bags.offsets, len(bags.indices), 2)
    columns = min(triton.next_power_of_2(tables.widest), WIDEST_BLOCK)
    per_load = min(alignment(*tables.dims), 16 // weights.element_size())
    per_warp = max(1, WIDEST_WARP * per_load // columns)
    choices = [
        {"BAGS": per_warp * warps, "UNROLL": unroll, "num_warps": warps}
        for warps, unroll in ((4, 4), (4, 2), (2, 4), (1, 4), (1, 6))
    ]
    launch(
        pooled_lookup_kernel,
        lambda meta: (
            len(tables) * triton.cdiv(bags.batch, meta["BAGS"]),
            triton.cdiv(tables.widest, columns),
        ),
        Tuning.of(("width", "COLUMNS"), *choices),
        weights=weights,
        tables=tables.on(weights.device),
        indices=bags.indices,
        offsets=bags.offsets,
        scales=bags.sample_weights,
        pooled=pooled,
        flags=flags,
        batch=bags.batch,
        id_count=len(bags.indices),
        width=tables.width,
        MEAN=bags.mean,
        ALIGN=alignment(*tables.dims),
        COLUMNS=columns,
    )
    assert_flags(flags, BAD_OFFSETS, BAD_ID)
    return pooled
