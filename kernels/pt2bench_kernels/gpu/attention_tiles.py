"""What the kernels of jagged attention share: a program's place, its mask, and its products.

A program takes one block of a sequence's rows, one head, and one range of the result's columns.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pt2bench_kernels.attention_call import Attention
from pt2bench_kernels.gpu.guards import (
    BAD_OFFSETS,
    OFFSETS_PER_PROGRAM,
    programs_to_check,
    require_none,
    require_offsets,
)
from pt2bench_kernels.gpu.launch import Grid, Kernel, alignment, blocks
from pt2bench_kernels.gpu.rows import load_rows

LOG2_E = tl.constexpr(math.log2(math.e))
NARROWEST_PRODUCT = 16
BAD_TARGETS = tl.constexpr("num_targets must be from 0 to its sequence's length")
BAD_DIVISOR = tl.constexpr("divisor must be finite and not 0")
# The interpreter would multiply the bits of bfloat16 numbers as integers.
IS_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@Kernel
def check_sequences_kernel(
    offsets: tl.tensor, targets: tl.tensor, divisor: tl.tensor, sequences: tl.int64, total: tl.int64
) -> None:
    require_offsets(offsets, sequences, total, BAD_OFFSETS)
    size = tl.abs(tl.load(divisor))
    assert (total == 0) | ((size > 0) & (size < float("inf"))), BAD_DIVISOR
    if targets is not None:
        first = tl.program_id(0).to(tl.int64) * OFFSETS_PER_PROGRAM
        number = first + tl.arange(0, OFFSETS_PER_PROGRAM)
        exists = number < sequences
        start = tl.load(offsets + number, mask=exists, other=0)
        end = tl.load(offsets + number + 1, mask=exists, other=0)
        count = tl.load(targets + number, mask=exists, other=0)
        require_none((count < 0) | (count > end - start), BAD_TARGETS)


def check_sequences(attention: Attention) -> None:
    sequences = attention.offsets.numel() - 1
    check_sequences_kernel(
        (programs_to_check(sequences), 1, 1),
        offsets=attention.offsets,
        targets=attention.num_targets,
        divisor=attention.divisor,
        sequences=sequences,
        total=len(attention.q),
    )


@triton.jit
def find_block(
    offsets: tl.tensor, targets: tl.tensor, sequences: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Return the sequence's first row, length and history, and the program's first position in it.

    Sequence b has the programs from `offsets[b] // BLOCK + b` on. That gives each enough, and
    spares the host from knowing any length. A program that is left over starts past the end.
    """
    program = tl.program_id(0).to(tl.int64)
    low = tl.zeros((), tl.int64)
    high = low + sequences
    while high - low > 1:
        middle = (low + high) // 2
        starts_later = tl.load(offsets + middle) // BLOCK + middle > program
        high = tl.where(starts_later, middle, high)
        low = tl.where(starts_later, low, middle)
    first_row = tl.load(offsets + low).to(tl.int64)
    length = (tl.load(offsets + low + 1) - first_row).to(tl.int32)
    history = length
    if targets is not None:
        history -= tl.load(targets + low).to(tl.int32)
    first = (program - first_row // BLOCK - low) * BLOCK
    return first_row, length, history, first.to(tl.int32)


@triton.jit
def reach(
    first: tl.tensor, length: tl.tensor, history: tl.tensor, window: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Return the range of the positions that are within the window of any in a block."""
    start = tl.maximum(tl.minimum(first, history) - window, 0)
    end = first.to(tl.int64) + BLOCK + window
    return start.to(tl.int32), tl.where(end > history, length, end).to(tl.int32)


@triton.jit
def sees(
    query: tl.tensor,
    key: tl.tensor,
    length: tl.tensor,
    history: tl.tensor,
    window: tl.tensor,
    CAUSAL: tl.constexpr,
) -> tl.tensor:
    distance = tl.minimum(query, history) - tl.minimum(key, history)
    if not CAUSAL:
        distance = tl.abs(distance)
    is_near = (distance > 0) & (distance <= window)
    return (is_near | (query == key)) & (query < length) & (key < length)


@triton.jit
def head_start(
    tensor: tl.tensor,
    first_row: tl.tensor,
    row_stride: tl.tensor,
    head_stride: tl.tensor,
    ALIGN: tl.constexpr,
) -> tl.tensor:
    # Rounding to ALIGN changes nothing, but tells Triton that it may use wide loads.
    start = first_row * row_stride + tl.program_id(1).to(tl.int64) * head_stride
    return tensor + start // ALIGN * ALIGN


@triton.jit
def load_tile(
    head: tl.tensor,
    row_stride: tl.tensor,
    rows: tl.tensor,
    length: tl.tensor,
    columns: tl.tensor,
    DIM: tl.constexpr,
    ALIGN: tl.constexpr,
) -> tl.tensor:
    """Load `[rows, columns]` of a head, with zeros beyond it."""
    places = rows[:, None].to(tl.int64) * (row_stride // ALIGN * ALIGN) + columns[None, :]
    return load_rows(head + places, (rows[:, None] < length) & (columns[None, :] < DIM))


@triton.jit
def store_tile(
    tensor: tl.tensor,
    values: tl.tensor,
    first_row: tl.tensor,
    rows: tl.tensor,
    length: tl.tensor,
    columns: tl.tensor,
    DIM: tl.constexpr,
) -> None:
    """Store `[rows, columns]` of the program's head, in a contiguous tensor."""
    places = place_of_rows(first_row, rows)[:, None] * DIM + columns[None, :]
    inside = (rows[:, None] < length) & (columns[None, :] < DIM)
    tl.store(tensor + places, values.to(tensor.dtype.element_ty), mask=inside)


@triton.jit
def place_of_rows(first_row: tl.tensor, rows: tl.tensor) -> tl.tensor:
    """Return where the program's head has these rows, in a contiguous `[total, heads]`."""
    return (first_row + rows) * tl.num_programs(1) + tl.program_id(1)


@triton.jit
def add_product(sums: tl.tensor, left: tl.tensor, right: tl.tensor) -> tl.tensor:
    if IS_INTERPRETED:
        return sums + tl.dot(left.to(tl.float32), right.to(tl.float32))
    return tl.dot(left.to(right.dtype), right, sums, input_precision="ieee")


@triton.jit
def dots(
    left: tl.tensor,
    left_stride: tl.tensor,
    left_rows: tl.tensor,
    right: tl.tensor,
    right_stride: tl.tensor,
    right_rows: tl.tensor,
    length: tl.tensor,
    DIM: tl.constexpr,
    DEPTH: tl.constexpr,
    ALIGN: tl.constexpr,
) -> tl.tensor:
    """Return the dot product of each left row with each right row, taking DEPTH numbers at once."""
    sums = tl.zeros((left_rows.shape[0], right_rows.shape[0]), tl.float32)
    for first in range(0, DIM, DEPTH):
        columns = first + tl.arange(0, DEPTH)
        of_left = load_tile(left, left_stride, left_rows, length, columns, DIM, ALIGN)
        of_right = load_tile(right, right_stride, right_rows, length, columns, DIM, ALIGN)
        sums = add_product(sums, of_left, tl.trans(of_right))
    return sums


def shared_arguments(attention: Attention, *others: Tensor) -> dict[str, Any]:
    """Return the arguments that all the kernels take. `others` are read as q, k and v are."""
    q, k, v = attention.q, attention.k, attention.v
    dim, value_dim = q.shape[2], v.shape[2]
    strides = [stride for tensor in (q, k, v, *others) for stride in tensor.stride()[:2]]
    widest = max(triton.next_power_of_2(max(dim, value_dim)), NARROWEST_PRODUCT)
    # float32 has no tensor cores at full precision, so its tiles must be small to fit in registers.
    is_float32 = q.dtype == torch.float32
    return {
        "q": q,
        "k": k,
        "v": v,
        "offsets": attention.offsets,
        "targets": attention.num_targets,
        "divisor": attention.divisor,
        "q_stride": q.stride(0),
        "q_head_stride": q.stride(1),
        "k_stride": k.stride(0),
        "k_head_stride": k.stride(1),
        "v_stride": v.stride(0),
        "v_head_stride": v.stride(1),
        "sequences": attention.offsets.numel() - 1,
        "window": min(attention.window, 2**31 - 1),
        "scale": attention.scale,
        "DIM": dim,
        "VALUE_DIM": value_dim,
        "CAUSAL": attention.causal,
        "ALIGN": alignment(dim, value_dim, *strides),
        "BLOCK": 32 if is_float32 else 64,
        "STEP": 16 if is_float32 else 32,
        "DEPTH": min(widest, 16 if is_float32 else 64),
        "WIDTH": min(widest, 64 if is_float32 else 128),
        "num_warps": 4,
    }


def grid_of(arguments: dict[str, Any], columns: int) -> Grid:
    total, heads, _ = arguments["q"].shape
    programs = total // arguments["BLOCK"] + arguments["sequences"]
    return programs, heads, blocks(columns, arguments["WIDTH"])
