"""The backward pass of jagged attention.

One kernel gives the queries' gradient, and another the keys' and values'. Both work the weights
out again, so that each element is summed by one program, in one order.
"""

import triton
import triton.language as tl
from torch import Tensor

from pt2bench_kernels.attention_call import Attention, Gradients
from pt2bench_kernels.gpu.attention_tiles import (
    LOG2_E,
    add_product,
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


@triton.jit
def _through_activation(
    scores: tl.tensor,
    d_weights: tl.tensor,
    seen: tl.tensor,
    log_sums: tl.tensor,
    mean_d_weights: tl.tensor,
    divisor: tl.tensor,
    places: tl.tensor,
    exists: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Return the weights and the scores' gradient. `places` and `exists` are the queries'."""
    if log_sums is None:
        sigmoid = tl.sigmoid(scores)
        share = sigmoid / tl.load(divisor)
        weights = scores * share
        d_scores = d_weights * share * (1 + scores * (1 - sigmoid))
    else:
        excess = scores * LOG2_E - tl.load(log_sums + places, mask=exists, other=0)
        weights = tl.exp2(tl.where(seen, excess, 0.0))
        d_scores = weights * (d_weights - tl.load(mean_d_weights + places, mask=exists, other=0))
    return tl.where(seen, weights, 0.0), tl.where(seen, d_scores, 0.0)


@Kernel
def query_gradient_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    d_out: tl.tensor,
    d_q: tl.tensor,
    log_sums: tl.tensor,
    mean_d_weights: tl.tensor,
    offsets: tl.tensor,
    targets: tl.tensor,
    divisor: tl.tensor,
    q_stride: tl.int64,
    q_head_stride: tl.int64,
    k_stride: tl.int64,
    k_head_stride: tl.int64,
    v_stride: tl.int64,
    v_head_stride: tl.int64,
    d_out_stride: tl.int64,
    d_out_head_stride: tl.int64,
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
    first_row, length, history, first = find_block(offsets, targets, sequences, BLOCK)
    if first >= length:
        return
    q = head_start(q, first_row, q_stride, q_head_stride, ALIGN)
    k = head_start(k, first_row, k_stride, k_head_stride, ALIGN)
    v = head_start(v, first_row, v_stride, v_head_stride, ALIGN)
    d_out = head_start(d_out, first_row, d_out_stride, d_out_head_stride, ALIGN)
    queries = first + tl.arange(0, BLOCK)
    places = place_of_rows(first_row, queries)[:, None]
    exists = queries[:, None] < length
    columns = tl.program_id(2) * WIDTH + tl.arange(0, WIDTH)
    start, end = reach(first, length, history, window, BLOCK)
    if CAUSAL:
        end = tl.minimum(first + BLOCK, length)

    sums = tl.zeros((BLOCK, WIDTH), tl.float32)
    for first_key in range(start, end, STEP):
        keys = first_key + tl.arange(0, STEP)
        seen = sees(queries[:, None], keys[None, :], length, history, window, CAUSAL)
        scores = scale * dots(q, q_stride, queries, k, k_stride, keys, length, DIM, DEPTH, ALIGN)
        d_weights = dots(
            d_out, d_out_stride, queries, v, v_stride, keys, length, VALUE_DIM, DEPTH, ALIGN
        )
        _, d_scores = _through_activation(
            scores, d_weights, seen, log_sums, mean_d_weights, divisor, places, exists
        )
        of_keys = load_tile(k, k_stride, keys, length, columns, DIM, ALIGN)
        sums = add_product(sums, d_scores, of_keys)
    store_tile(d_q, scale * sums, first_row, queries, length, columns, DIM)


@Kernel
def key_gradient_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    d_out: tl.tensor,
    d_k: tl.tensor,
    d_v: tl.tensor,
    log_sums: tl.tensor,
    mean_d_weights: tl.tensor,
    offsets: tl.tensor,
    targets: tl.tensor,
    divisor: tl.tensor,
    q_stride: tl.int64,
    q_head_stride: tl.int64,
    k_stride: tl.int64,
    k_head_stride: tl.int64,
    v_stride: tl.int64,
    v_head_stride: tl.int64,
    d_out_stride: tl.int64,
    d_out_head_stride: tl.int64,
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
    """Fill `d_k` and `d_v`. Its tiles have a row for each key, and a column for each query."""
    first_row, length, history, first = find_block(offsets, targets, sequences, BLOCK)
    if first >= length:
        return
    q = head_start(q, first_row, q_stride, q_head_stride, ALIGN)
    k = head_start(k, first_row, k_stride, k_head_stride, ALIGN)
    v = head_start(v, first_row, v_stride, v_head_stride, ALIGN)
    d_out = head_start(d_out, first_row, d_out_stride, d_out_head_stride, ALIGN)
    keys = first + tl.arange(0, BLOCK)
    columns = tl.program_id(2) * WIDTH + tl.arange(0, WIDTH)
    start, end = reach(first, length, history, window, BLOCK)
    if CAUSAL:
        start = first

    key_sums = tl.zeros((BLOCK, WIDTH), tl.float32)
    value_sums = tl.zeros((BLOCK, WIDTH), tl.float32)
    for first_query in range(start, end, STEP):
        queries = first_query + tl.arange(0, STEP)
        places = place_of_rows(first_row, queries)[None, :]
        exists = queries[None, :] < length
        seen = sees(queries[None, :], keys[:, None], length, history, window, CAUSAL)
        scores = scale * dots(k, k_stride, keys, q, q_stride, queries, length, DIM, DEPTH, ALIGN)
        d_weights = dots(
            v, v_stride, keys, d_out, d_out_stride, queries, length, VALUE_DIM, DEPTH, ALIGN
        )
        weights, d_scores = _through_activation(
            scores, d_weights, seen, log_sums, mean_d_weights, divisor, places, exists
        )
        of_d_out = load_tile(d_out, d_out_stride, queries, length, columns, VALUE_DIM, ALIGN)
        value_sums = add_product(value_sums, weights, of_d_out)
        of_queries = load_tile(q, q_stride, queries, length, columns, DIM, ALIGN)
        key_sums = add_product(key_sums, d_scores, of_queries)
    store_tile(d_k, scale * key_sums, first_row, keys, length, columns, DIM)
    store_tile(d_v, value_sums, first_row, keys, length, columns, VALUE_DIM)


def attention_backward(
    attention: Attention, out: Tensor | None, log_sums: Tensor | None, gradients: Gradients
) -> None:
    """Fill the gradients. The forward pass has checked the sequences."""
    mean_d_weights = None
    if out is not None:  # The mean of the weights' gradient, under each query's own weights.
        mean_d_weights = (out.float() * gradients.out).sum(2).contiguous()
    shared = shared_arguments(attention, gradients.out)
    shared["d_out"] = gradients.out
    shared["d_out_stride"] = gradients.out.stride(0)
    shared["d_out_head_stride"] = gradients.out.stride(1)
    shared["log_sums"] = log_sums
    shared["mean_d_weights"] = mean_d_weights
    dim, value_dim = shared["DIM"], shared["VALUE_DIM"]
    query_gradient_kernel(grid_of(shared, columns=dim), d_q=gradients.q, **shared)
    grid = grid_of(shared, columns=max(dim, value_dim))
    if shared["WIDTH"] > 64:  # Its two sums would not fit in the registers of four warps.
        shared["num_warps"] = 8
    key_gradient_kernel(grid, d_k=gradients.k, d_v=gradients.v, **shared)
