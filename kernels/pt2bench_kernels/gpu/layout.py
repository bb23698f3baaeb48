"""Jagged to padded and back. A bag is contiguous on both sides, so each is a masked copy."""

import math

import torch
import triton.language as tl
from torch import Tensor

from pt2bench_kernels.gpu.guards import check_offsets
from pt2bench_kernels.gpu.launch import Kernel, Tuning, alignment, blocks
from pt2bench_kernels.gpu.lookup import pooled_lookup
from pt2bench_kernels.gpu.rows import load_rows
from pt2bench_kernels.tables import Bags, tables_of

TUNING = Tuning(
    "row_size",
    {"BLOCK": 2048, "num_warps": 4},
    {"BLOCK": 512, "num_warps": 1},
    {"BLOCK": 4096, "num_warps": 8},
)
# Values are only moved, so integers of the same size stand for every dtype.
INTEGERS_BY_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@Kernel
def copy_bags_kernel(
    values: tl.tensor,
    padded: tl.tensor,
    offsets: tl.tensor,
    padding: tl.tensor,
    length: tl.int64,
    row_size: tl.int64,
    ALIGN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Fill `padded` when there is a `padding`, and `values` otherwise."""
    # Rounding to ALIGN changes nothing, but tells Triton that it may use wide loads.
    row_elements = (tl.zeros((), tl.int64) + row_size) // ALIGN * ALIGN
    programs_per_bag = tl.cdiv(length * row_elements, BLOCK)
    bag = tl.program_id(0) // programs_per_bag
    element = tl.program_id(0) % programs_per_bag * BLOCK + tl.arange(0, BLOCK)
    first = tl.load(offsets + bag).to(tl.int64)
    rows = tl.load(offsets + bag + 1) - first
    in_padded = element < length * row_elements
    in_both = in_padded & (element < rows * row_elements)
    jagged_place = values + first * row_elements + element
    padded_place = padded + bag * length * row_elements + element
    if padding is not None:
        kept = load_rows(jagged_place, in_both)
        tl.store(padded_place, tl.where(in_both, kept, tl.load(padding)), mask=in_padded)
    else:
        tl.store(jagged_place, load_rows(padded_place, in_both), mask=in_both)


def _copy(values: Tensor, offsets: Tensor, padded: Tensor, padding: Tensor | None) -> None:
    if values.element_size() not in INTEGERS_BY_SIZE:
        raise TypeError(f"the triton back end cannot move dtype {values.dtype}")
    check_offsets(offsets, len(values))
    integers = INTEGERS_BY_SIZE[values.element_size()]
    bags, length = padded.shape[:2]
    row_size = math.prod(values.shape[1:])
    copy_bags_kernel(
        lambda choice: (bags * blocks(length * row_size, choice["BLOCK"]), 1, 1),
        TUNING,
        values=values.view(integers),
        padded=padded.view(integers),
        offsets=offsets,
        padding=None if padding is None else padding.view(integers),
        length=length,
        row_size=row_size,
        ALIGN=alignment(row_size),
    )


def to_padded(values: Tensor, offsets: Tensor, padded: Tensor, padding: Tensor) -> None:
    _copy(values, offsets, padded, padding)


def to_jagged(padded: Tensor, offsets: Tensor, values: Tensor) -> None:
    values.zero_()
    _copy(values, offsets, padded, padding=None)


def padded_lookup(weight: Tensor, indices: Tensor, offsets: Tensor, padded: Tensor) -> None:
    one_id_each = torch.arange(len(indices) + 1, dtype=indices.dtype, device=indices.device)
    tables = tables_of(rows=(weight.shape[0],), dims=(weight.shape[1],))
    rows = pooled_lookup([weight], Bags(tables, indices, offsets=one_id_each)).to(weight.dtype)
    to_padded(rows, offsets, padded, padding=weight.new_zeros(()))
