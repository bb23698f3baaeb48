"""SGD and row-wise Adagrad, straight from the pooled gradient: four launches and a sort.

Ids are sorted, so a row's gradient is a run of entries. A hot id would make one program the slowest
by far. So where a run goes on into the next aligned span of 32 or 1,024 entries, its part there is
summed beforehand, by a program of its own.

There are no atomics, and block sizes follow from the dim and are not tuned by timing, because the
order of the sums, and so the result, must be the same on every run. Several rows share one warp,
and several warps share only one row, so that no loop waits at a barrier.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pt2bench_kernels.gpu.features import Placement, feature_fields, placement
from pt2bench_kernels.gpu.guards import require_none
from pt2bench_kernels.gpu.launch import Kernel, blocks
from pt2bench_kernels.gpu.locate import Located, locate
from pt2bench_kernels.gpu.rounding import round_at_random
from pt2bench_kernels.gpu.rows import load_rows
from pt2bench_kernels.rule import OVERFLOW, Rule
from pt2bench_kernels.tables import Bags

PARTS = tl.constexpr(32)
"""Of a span: the entries of a short one, and the short spans of a long one."""
WARP_ELEMENTS = 512  # Enough that each of AMD's 64 lanes has 16 bytes of weights to load.
MOST_WARPS = 8
OVERFLOWED = tl.constexpr(OVERFLOW)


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


@Kernel
def span_sums_kernel(
    gradient: tl.tensor,
    features: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    feature_of: tl.tensor,
    sources: tl.tensor,
    scales: tl.tensor,
    sums: tl.tensor,
    id_count: tl.int64,
    PART: tl.constexpr,
    ALIGN: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """`sums` has a row for each short span, and then one for each long span."""
    span = tl.program_id(0).to(tl.int64)
    first = span * PARTS * PART
    key = tl.load(keys + first)
    if (key >= 0) & (key == tl.load(keys + first - 1, mask=first > 0, other=-1)):
        starts = first + tl.arange(0, PARTS) * PART
        parts = tl.sum((tl.load(keys + starts, starts < id_count, -1) == key).to(tl.int32))
        feature = tl.load(feature_of + tl.load(order + first))
        _, _, dim, _, _ = feature_fields(features, feature, ALIGN)
        columns = tl.arange(0, COLUMNS)[None, :]
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        done = 0
        while done < parts:
            part = done + tl.arange(0, ROWS)[:, None]
            if PART == 1:
                position = tl.load(order + first + part, mask=part < parts, other=0)
                total += _gradients(
                    gradient, sources, scales, position, part < parts, columns, dim, ALIGN
                )
            else:
                total += load_rows(sums + (span * PARTS + part) * COLUMNS + columns, part < parts)
            done += ROWS
        slot = span if PART == 1 else tl.cdiv(id_count, PARTS) + span
        tl.store(sums + slot * COLUMNS + columns, tl.sum(total, 0, keep_dims=True))


@triton.jit
def _next_part(
    keys: tl.tensor,
    key: tl.tensor,
    head: tl.tensor,
    heads_run: tl.tensor,
    turn: tl.tensor,
    id_count: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Where a run goes on in this turn, and whether it does: by entries, short spans and long ones.

    It is worked out anew, because Triton moves what a loop carries through shared memory.
    """
    short = head // PARTS + 1
    long = tl.cdiv(short, PARTS)
    in_short = turn - (short * PARTS - head - 1)
    in_long = in_short - (long * PARTS - short)
    spans = tl.where(in_long < 0, short + in_short, (long + in_long) * PARTS)
    entry = tl.where(in_short < 0, head + 1 + turn, spans * PARTS)
    return entry, heads_run & (key == tl.load(keys + entry, heads_run & (entry < id_count), -1))


@Kernel
def update_rows_kernel(
    weights: tl.tensor,
    momentum: tl.tensor,
    gradient: tl.tensor,
    features: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    feature_of: tl.tensor,
    sources: tl.tensor,
    scales: tl.tensor,
    sums: tl.tensor,
    id_count: tl.int64,
    rate: tl.tensor,
    eps: tl.tensor,
    seed: tl.tensor,
    ONLY_FINITE: tl.constexpr,
    LARGEST: tl.constexpr,
    ALIGN: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """The rule's numbers are read on the device, so that a CUDA graph's replay sees new ones."""
    head = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    key = tl.load(keys + head, mask=head < id_count, other=-1)
    heads_run = (key >= 0) & (key != tl.load(keys + head - 1, (key >= 0) & (head > 0), -1))
    position = tl.load(order + head, mask=heads_run, other=0)
    feature = tl.load(feature_of + position, mask=heads_run, other=0)
    start, _, dim, _, first_row = feature_fields(features, feature, ALIGN)
    columns = tl.arange(0, COLUMNS)[None, :]
    row, mask = weights + start + (key - first_row) * dim + columns, heads_run & (columns < dim)
    old = load_rows(row, mask)  # Now, so that it arrives while the gradient is summed.
    total = _gradients(gradient, sources, scales, position, heads_run, columns, dim, ALIGN)
    turn = 0
    while tl.max(_next_part(keys, key, head, heads_run, turn, id_count)[1].to(tl.int32)) > 0:
        entry, goes_on = _next_part(keys, key, head, heads_run, turn, id_count)
        at_span, at_long = entry % PARTS == 0, entry % (PARTS * PARTS) == 0
        slot = tl.where(at_long, tl.cdiv(id_count, PARTS) + entry // PARTS // PARTS, entry // PARTS)
        total += tl.load(sums + slot * COLUMNS + columns, mask=goes_on & at_span, other=0.0)
        single = goes_on & ~at_span
        at = tl.load(order + entry, mask=single, other=0)
        total += _gradients(gradient, sources, scales, at, single, columns, dim, ALIGN)
        turn += 1
    if momentum is not None:
        squares = tl.load(momentum + key, mask=heads_run, other=0.0)
        squares += tl.sum(total * total, 1, keep_dims=True) / dim.to(tl.float32)
        if ONLY_FINITE:
            require_none(~(squares < float("inf")), OVERFLOWED)
        tl.debug_barrier()  # Every thread of a row must have read the old value.
        tl.store(momentum + key, squares, mask=heads_run)
        total /= tl.sqrt(squares) + tl.load(eps)
    step = tl.load(rate)
    moved = old.to(tl.float32) - step * total
    if ONLY_FINITE:
        require_none(mask & ~(tl.abs(moved) <= LARGEST), OVERFLOWED)
    if seed is not None:
        moved = round_at_random(moved, weights.dtype.element_ty, tl.load(seed), key, columns)
    if step != 0:
        tl.store(row, moved.to(weights.dtype.element_ty), mask=mask)


@Kernel
def sample_gradient_kernel(
    weights: tl.tensor,
    gradient: tl.tensor,
    features: tl.tensor,
    keys: tl.tensor,
    feature_of: tl.tensor,
    sources: tl.tensor,
    result: tl.tensor,
    id_count: tl.int64,
    ALIGN: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    position = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    key = tl.load(keys + position, mask=position < id_count, other=-1)
    feature = tl.load(feature_of + position, mask=key >= 0, other=0)
    start, _, dim, _, first_row = feature_fields(features, feature, ALIGN)
    columns = tl.arange(0, COLUMNS)[None, :]
    row = weights + start + (key - first_row) * dim + columns
    values = load_rows(row, (key >= 0) & (columns < dim)).to(tl.float32)
    of_bag = _gradients(gradient, sources, None, position, key >= 0, columns, dim, ALIGN)
    tl.store(result + position, tl.sum(values * of_bag, 1, keep_dims=True), position < id_count)


def _shared(place: Placement, gradient: Tensor, ids: Located) -> dict[str, Any]:
    """The arguments that the kernels here have in common."""
    return {
        "gradient": gradient,
        "features": place.features,
        "feature_of": ids.features,
        "sources": ids.sources,
        "id_count": ids.keys.numel(),
        "ALIGN": place.align,
        "COLUMNS": place.columns,
        "ROWS": min(blocks(WARP_ELEMENTS, place.columns), 16),
        "num_warps": min(blocks(place.columns, WARP_ELEMENTS), MOST_WARPS),
    }


def pooled_update(weights: Sequence[Tensor], gradient: Tensor, bags: Bags, rule: Rule) -> None:
    place = placement(bags.tables, weights)
    ids = locate(place, bags, trained_only=True)
    keys, order = ids.keys.sort(stable=True)
    count, parts = keys.numel(), PARTS.value
    short_spans, long_spans = blocks(count, parts), blocks(count, parts * parts)
    shared = _shared(place, gradient, ids)
    shared |= {"keys": keys, "order": order, "scales": ids.scales}
    shared["sums"] = gradient.new_empty(short_spans + long_spans, place.columns)
    span_sums_kernel((short_spans, 1, 1), **shared, PART=1)
    span_sums_kernel((long_spans, 1, 1), **shared, PART=parts)
    update_rows_kernel(
        (blocks(count, shared["ROWS"]), 1, 1),
        **shared,
        weights=weights[0].detach(),
        momentum=rule.momentum,
        rate=rule.rate,
        eps=rule.eps,
        seed=rule.seed,
        ONLY_FINITE=rule.only_finite,
        LARGEST=torch.finfo(weights[0].dtype).max,
    )


def sample_gradient(weights: Sequence[Tensor], gradient: Tensor, bags: Bags) -> Tensor:
    place = placement(bags.tables, weights)
    ids = locate(place, bags, trained_only=False)
    shared, result = _shared(place, gradient, ids), gradient.new_empty(ids.keys.shape)
    grid = (blocks(len(result), shared["ROWS"]), 1, 1)
    sample_gradient_kernel(grid, **shared, weights=weights[0], keys=ids.keys, result=result)
    return result if place.rounds == 1 else result.view(place.rounds, len(bags.indices)).sum(0)
