"""The forward pass of jagged attention. A block of queries meets its keys, STEP at a time."""

import triton.language as tl
from torch import Tensor

from pt2bench_kernels.attention_call import Attention
from pt2bench_kernels.gpu.attention_tiles import (
    LOG2_E,
    add_product,
    check_sequences,
    dots,
    find_block,
    grid_of,
    head_start,
    load_tile,
    place_of_rows,
    reach,
    sees,
    shared_arguments,
    store_tile,
)
from pt2bench_kernels.gpu.launch import Kernel

LOWEST_FLOAT = tl.constexpr(-3.4e38)


@Kernel
def attention_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    log_sums: tl.tensor,
    offsets: tl.tensor,
    targets: tl.tensor,
    divisor: tl.tensor,
    q_stride: tl.int64,
    q_head_stride: tl.int64,
    k_stride: tl.int64,
    k_head_stride: tl.int64,
    v_stride: tl.int64,
    v_head_stride: tl.int64,
    sequences: tl.int64,
    window: tl.int32,
    scale: tl.float32,
    DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    CAUSAL: tl.constexpr,
    ALIGN: tl.constexpr,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Weigh by softmax when there are `log_sums` to fill, and by SiLU otherwise."""
    first_row, length, history, first = find_block(offsets, targets, sequences, BLOCK)
    if first >= length:
        return
    q = head_start(q, first_row, q_stride, q_head_stride, ALIGN)
    k = head_start(k, first_row, k_stride, k_head_stride, ALIGN)
    v = head_start(v, first_row, v_stride, v_head_stride, ALIGN)
    queries = first + tl.arange(0, BLOCK)
    columns = tl.program_id(2) * WIDTH + tl.arange(0, WIDTH)
    start, end = reach(first, length, history, window, BLOCK)
    if CAUSAL:
        end = tl.minimum(first + BLOCK, length)

    sums = tl.zeros((BLOCK, WIDTH), tl.float32)
    best = tl.full((BLOCK,), LOWEST_FLOAT, tl.float32)
    total = tl.zeros((BLOCK,), tl.float32)
    for first_key in range(start, end, STEP):
        keys = first_key + tl.arange(0, STEP)
        seen = sees(queries[:, None], keys[None, :], length, history, window, CAUSAL)
        scores = scale * dots(q, q_stride, queries, k, k_stride, keys, length, DIM, DEPTH, ALIGN)
        if log_sums is None:
            weights = tl.where(seen, scores * tl.sigmoid(scores), 0.0) / tl.load(divisor)
        else:
            # Weights are relative to the best score so far, so a better one shrinks earlier sums.
            scores = tl.where(seen, scores * LOG2_E, -float("inf"))
            new_best = tl.maximum(best, tl.max(scores, 1))
            shrinking = tl.exp2(best - new_best)
            weights = tl.exp2(scores - new_best[:, None])
            total = total * shrinking + tl.sum(weights, 1)
            sums *= shrinking[:, None]
            best = new_best
        values = load_tile(v, v_stride, keys, length, columns, VALUE_DIM, ALIGN)
        sums = add_product(sums, weights, values)

    if log_sums is not None:
        exists = queries < length
        total = tl.where(exists, total, 1.0)
        sums /= total[:, None]
        stores = exists & (tl.program_id(2) == 0)
        tl.store(log_sums + place_of_rows(first_row, queries), best + tl.log2(total), mask=stores)
    store_tile(out, sums, first_row, queries, length, columns, VALUE_DIM)


def attention_forward(attention: Attention, out: Tensor, log_sums: Tensor) -> None:
    check_sequences(attention)
    shared = shared_arguments(attention)
    attention_kernel(
        grid_of(shared, columns=out.shape[2]),
        out=out,
        log_sums=log_sums if attention.is_softmax else None,
        **shared,
    )
