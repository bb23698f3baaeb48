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

from pt2bench_kernels.gpu.features import Placement, dim_of, first_row_of, placement, start_of
from pt2bench_kernels.gpu.guards import require_none
from pt2bench_kernels.gpu.launch import Kernel, blocks
from pt2bench_kernels.gpu.locate import Located, locate
from pt2bench_kernels.gpu.rounding import round_at_random
from pt2bench_kernels.gpu.rows import load_rows
from pt2bench_kernels.rule import OVERFLOW, Rule
from pt2bench_kernels.tables import Bags

PARTS = tl.constexpr(32)
"""The entries in a short span, and the short spans in a long one."""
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
    """Return the gradient of the id at each position: its bag's, times its scale."""
    source = tl.load(sources + position, mask=active, other=0) // ALIGN * ALIGN
    values = load_rows(gradient + source + columns, active & (columns < dim))
    if scales is not None:
        values *= tl.load(scales + position, mask=active, other=0.0)
    return values


@Kernel
def span_sums_kernel(
    gradient: tl.tensor,
    features: tl.tensor,
    sorted_rows: tl.tensor,
    order: tl.tensor,
    feature_of: tl.tensor,
    sources: tl.tensor,
    scales: tl.tensor,
    sums: tl.tensor,
    id_count: tl.int64,
    PART_ENTRIES: tl.constexpr,
    ALIGN: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Sum the part of each span that goes on with the run before it.

    `sums` has a row for each short span, and then one for each long span. A short span's parts are
    single entries, and a long one's are short spans.
    """
    span = tl.program_id(0).to(tl.int64)
    first = span * PARTS * PART_ENTRIES
    row = tl.load(sorted_rows + first)
    previous_row = tl.load(sorted_rows + first - 1, mask=first > 0, other=-1)
    if (row >= 0) & (row == previous_row):
        starts = first + tl.arange(0, PARTS) * PART_ENTRIES
        rows_at_starts = tl.load(sorted_rows + starts, mask=starts < id_count, other=-1)
        parts_in_run = tl.sum((rows_at_starts == row).to(tl.int32))
        feature = tl.load(feature_of + tl.load(order + first))
        dim = dim_of(features, feature, ALIGN)
        columns = tl.arange(0, COLUMNS)[None, :]
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        done = 0
        while done < parts_in_run:
            part = done + tl.arange(0, ROWS)[:, None]
            in_run = part < parts_in_run
            if PART_ENTRIES == 1:
                position = tl.load(order + first + part, mask=in_run, other=0)
                total += _gradients(
                    gradient=gradient,
                    sources=sources,
                    scales=scales,
                    position=position,
                    active=in_run,
                    columns=columns,
                    dim=dim,
                    ALIGN=ALIGN,
                )
            else:
                total += load_rows(sums + (span * PARTS + part) * COLUMNS + columns, in_run)
            done += ROWS
        slot = span if PART_ENTRIES == 1 else tl.cdiv(id_count, PARTS) + span
        tl.store(sums + slot * COLUMNS + columns, tl.sum(total, 0, keep_dims=True))


@triton.jit
def _entry_at_step(head: tl.tensor, step: tl.tensor) -> tl.tensor:
    """Return where a run that starts at `head` would go on after this many steps.

    It goes by entries up to the next short span, by short spans up to the next long one, and then
    by long ones. It is worked out anew in each step, because Triton moves what a loop carries
    through shared memory.
    """
    first_short_span = head // PARTS + 1
    first_long_span = tl.cdiv(first_short_span, PARTS)
    short_steps = step - (first_short_span * PARTS - head - 1)
    long_steps = short_steps - (first_long_span * PARTS - first_short_span)
    short_span = tl.where(
        long_steps < 0, first_short_span + short_steps, (first_long_span + long_steps) * PARTS
    )
    return tl.where(short_steps < 0, head + 1 + step, short_span * PARTS)


@triton.jit
def _run_reaches(
    entry: tl.tensor,
    sorted_rows: tl.tensor,
    row: tl.tensor,
    starts_run: tl.tensor,
    id_count: tl.tensor,
) -> tl.tensor:
    row_there = tl.load(sorted_rows + entry, mask=starts_run & (entry < id_count), other=-1)
    return starts_run & (row == row_there)


@triton.jit
def _any(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32)) > 0


@Kernel
def update_rows_kernel(
    weights: tl.tensor,
    momentum: tl.tensor,
    gradient: tl.tensor,
    features: tl.tensor,
    sorted_rows: tl.tensor,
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
    """Update the row of each entry that starts a run.

    The rule's numbers are read on the device, so that a CUDA graph's replay sees new ones.
    """
    head = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    row = tl.load(sorted_rows + head, mask=head < id_count, other=-1)
    previous_row = tl.load(sorted_rows + head - 1, mask=(row >= 0) & (head > 0), other=-1)
    starts_run = (row >= 0) & (row != previous_row)
    head_position = tl.load(order + head, mask=starts_run, other=0)
    feature = tl.load(feature_of + head_position, mask=starts_run, other=0)
    start = start_of(features, feature, ALIGN)
    dim = dim_of(features, feature, ALIGN)
    first_row = first_row_of(features, feature)
    columns = tl.arange(0, COLUMNS)[None, :]
    places = weights + start + (row - first_row) * dim + columns
    mask = starts_run & (columns < dim)
    old = load_rows(places, mask)  # Now, so that it arrives while the gradient is summed.

    total = _gradients(
        gradient=gradient,
        sources=sources,
        scales=scales,
        position=head_position,
        active=starts_run,
        columns=columns,
        dim=dim,
        ALIGN=ALIGN,
    )
    step = 0
    while _any(_run_reaches(_entry_at_step(head, step), sorted_rows, row, starts_run, id_count)):
        entry = _entry_at_step(head, step)
        goes_on = _run_reaches(entry, sorted_rows, row, starts_run, id_count)
        at_span = entry % PARTS == 0
        at_long_span = entry % (PARTS * PARTS) == 0
        long_slot = tl.cdiv(id_count, PARTS) + entry // PARTS // PARTS
        slot = tl.where(at_long_span, long_slot, entry // PARTS)
        total += tl.load(sums + slot * COLUMNS + columns, mask=goes_on & at_span, other=0.0)
        is_single = goes_on & ~at_span
        position = tl.load(order + entry, mask=is_single, other=0)
        total += _gradients(
            gradient=gradient,
            sources=sources,
            scales=scales,
            position=position,
            active=is_single,
            columns=columns,
            dim=dim,
            ALIGN=ALIGN,
        )
        step += 1

    if momentum is not None:
        squares = tl.load(momentum + row, mask=starts_run, other=0.0)
        squares += tl.sum(total * total, 1, keep_dims=True) / dim.to(tl.float32)
        if ONLY_FINITE:
            require_none(~(squares < float("inf")), OVERFLOWED)
        tl.debug_barrier()  # Every thread of a row must have read the old value.
        tl.store(momentum + row, squares, mask=starts_run)
        total /= tl.sqrt(squares) + tl.load(eps)
    learning_rate = tl.load(rate)
    moved = old.to(tl.float32) - learning_rate * total
    if ONLY_FINITE:
        require_none(mask & ~(tl.abs(moved) <= LARGEST), OVERFLOWED)
    if seed is not None:
        moved = round_at_random(moved, weights.dtype.element_ty, tl.load(seed), row, columns)
    if learning_rate != 0:
        tl.store(places, moved.to(weights.dtype.element_ty), mask=mask)


@Kernel
def sample_gradient_kernel(
    weights: tl.tensor,
    gradient: tl.tensor,
    features: tl.tensor,
    row_of: tl.tensor,
    feature_of: tl.tensor,
    sources: tl.tensor,
    result: tl.tensor,
    id_count: tl.int64,
    ALIGN: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    position = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    row = tl.load(row_of + position, mask=position < id_count, other=-1)
    is_used = row >= 0
    feature = tl.load(feature_of + position, mask=is_used, other=0)
    start = start_of(features, feature, ALIGN)
    dim = dim_of(features, feature, ALIGN)
    first_row = first_row_of(features, feature)
    columns = tl.arange(0, COLUMNS)[None, :]
    places = weights + start + (row - first_row) * dim + columns
    values = load_rows(places, is_used & (columns < dim)).to(tl.float32)
    of_bag = _gradients(
        gradient=gradient,
        sources=sources,
        scales=None,
        position=position,
        active=is_used,
        columns=columns,
        dim=dim,
        ALIGN=ALIGN,
    )
    products = tl.sum(values * of_bag, 1, keep_dims=True)
    tl.store(result + position, products, mask=position < id_count)


def _shared_arguments(place: Placement, gradient: Tensor, located: Located) -> dict[str, Any]:
    """Return the arguments that the kernels here have in common."""
    return {
        "gradient": gradient,
        "features": place.features,
        "feature_of": located.features,
        "sources": located.sources,
        "id_count": located.rows.numel(),
        "ALIGN": place.align,
        "COLUMNS": place.columns,
        "ROWS": min(blocks(WARP_ELEMENTS, place.columns), 16),
        "num_warps": min(blocks(place.columns, WARP_ELEMENTS), MOST_WARPS),
    }


def pooled_update(weights: Sequence[Tensor], gradient: Tensor, bags: Bags, rule: Rule) -> None:
    place = placement(bags.tables, weights)
    located = locate(place, bags, trained_only=True)
    sorted_rows, order = located.rows.sort(stable=True)
    entry_count = sorted_rows.numel()
    short_spans = blocks(entry_count, PARTS.value)
    long_spans = blocks(short_spans, PARTS.value)
    shared = _shared_arguments(place, gradient, located)
    shared["sorted_rows"] = sorted_rows
    shared["order"] = order
    shared["scales"] = located.scales
    shared["sums"] = gradient.new_empty(short_spans + long_spans, place.columns)
    span_sums_kernel((short_spans, 1, 1), **shared, PART_ENTRIES=1)
    span_sums_kernel((long_spans, 1, 1), **shared, PART_ENTRIES=PARTS.value)
    update_rows_kernel(
        (blocks(entry_count, shared["ROWS"]), 1, 1),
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
    located = locate(place, bags, trained_only=False)
    shared = _shared_arguments(place, gradient, located)
    result = gradient.new_empty(located.rows.shape)
    grid = (blocks(len(result), shared["ROWS"]), 1, 1)
    sample_gradient_kernel(grid, **shared, weights=weights[0], row_of=located.rows, result=result)
    if place.passes == 1:
        return result
    return result.view(place.passes, len(bags.indices)).sum(0)
