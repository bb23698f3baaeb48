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
BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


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
    """Fills `padded` when there is a `padding`, and `values` otherwise."""
    row = (tl.zeros((), tl.int64) + row_size) // ALIGN * ALIGN
    per_bag = tl.cdiv(length * row, BLOCK)
    bag = tl.program_id(0) // per_bag
    element = tl.program_id(0) % per_bag * BLOCK + tl.arange(0, BLOCK)
    first = tl.load(offsets + bag).to(tl.int64)
    rows = tl.load(offsets + bag + 1) - first
    in_padded = element < length * row
    in_both = in_padded & (element < rows * row)
    in_values, slot = values + first * row + element, padded + bag * length * row + element
    if padding is not None:
        kept = load_rows(in_values, in_both)
        tl.store(slot, tl.where(in_both, kept, tl.load(padding)), mask=in_padded)
    else:
        tl.store(in_values, load_rows(slot, in_both), mask=in_both)


def _copy(values: Tensor, offsets: Tensor, padded: Tensor, padding: Tensor | None) -> None:
    if values.element_size() not in BITS:
        raise TypeError(f"the triton back end cannot move dtype {values.dtype}")
    check_offsets(offsets, len(values))
    bits = BITS[values.element_size()]
    bags, length, row_size = *padded.shape[:2], math.prod(values.shape[1:])
    copy_bags_kernel(
        lambda choice: (bags * blocks(length * row_size, choice["BLOCK"]), 1, 1),
        TUNING,
        values=values.view(bits),
        padded=padded.view(bits),
        offsets=offsets,
        padding=None if padding is None else padding.view(bits),
        length=length,
        row_size=row_size,
        ALIGN=alignment(row_size),
    )


def to_padded(values: Tensor, offsets: Tensor, padded: Tensor, padding: Tensor) -> None:
    _copy(values, offsets, padded, padding)


def to_jagged(padded: Tensor, offsets: Tensor, values: Tensor) -> None:
    _copy(values.zero_(), offsets, padded, None)


def padded_lookup(weight: Tensor, indices: Tensor, offsets: Tensor, padded: Tensor) -> None:
    one_id_each = torch.arange(len(indices) + 1, dtype=indices.dtype, device=indices.device)
    bags = Bags(tables_of((weight.shape[0],), (weight.shape[1],)), indices, one_id_each)
    to_padded(pooled_lookup([weight], bags).to(weight.dtype), offsets, padded, weight.new_zeros(()))
