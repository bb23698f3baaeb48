"""Reads the rows of `Tables.fields` inside a kernel."""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from pt2bench_kernels.gpu.launch import alignment
from pt2bench_kernels.tables import Tables


def row_alignment(tables: Tables, weights: Sequence[Tensor]) -> int:
    return alignment(*tables.dims, *tables.starts_in(weights))


@triton.jit
def feature_fields(
    features: tl.tensor, feature: tl.tensor, ALIGN: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Its start, rows, dim, column and first row. Rounding to ALIGN only proves wide loads safe."""
    own = features + feature * 8
    start = tl.load(own) // ALIGN * ALIGN
    dim = tl.load(own + 2).to(tl.int32) // ALIGN * ALIGN
    return start, tl.load(own + 1), dim, tl.load(own + 3) // ALIGN * ALIGN, tl.load(own + 4)


@triton.jit
def is_mean(features: tl.tensor, feature: tl.tensor) -> tl.tensor:
    return tl.load(features + feature * 8 + 6)


@triton.jit
def bag_span(
    features: tl.tensor,
    feature: tl.tensor,
    offsets: tl.tensor,
    bag: tl.tensor,
    batch: tl.tensor,
    id_count: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Its first position and its length, which is 0 if the offsets are bad."""
    own = offsets + tl.load(features + feature * 8 + 5) * batch + bag
    first = tl.load(own, mask=bag < batch, other=0).to(tl.int64)
    last = tl.load(own + 1, mask=bag < batch, other=0).to(tl.int64)
    return first, tl.where((first >= 0) & (first <= last) & (last <= id_count), last - first, 0)
