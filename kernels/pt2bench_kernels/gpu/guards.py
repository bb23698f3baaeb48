"""Bad input on a GPU: a kernel stays in bounds, and then an assertion in it names the cause.

A failed assertion ends all work on the device, so later kernels can trust what was checked.
"""

import triton
import triton.language as tl
from torch import Tensor

from pt2bench_kernels.gpu.launch import Kernel, blocks

OFFSETS_PER_PROGRAM = tl.constexpr(256)
BAD_OFFSETS = tl.constexpr(
    "offsets must start at 0, not decrease, and end at the number of ids or rows"
)
BAD_ID = tl.constexpr("an id is negative or out of range for its table")


@triton.jit
def require_none(bad: tl.tensor, CAUSE: tl.constexpr) -> None:
    assert tl.max(bad.to(tl.int32)) == 0, CAUSE


@triton.jit
def require_offsets(
    offsets: tl.tensor, bag_count: tl.tensor, total: tl.tensor, CAUSE: tl.constexpr
) -> None:
    """Check this program's share. The grid's first side must be `programs_to_check` or more."""
    bag = tl.program_id(0).to(tl.int64) * OFFSETS_PER_PROGRAM + tl.arange(0, OFFSETS_PER_PROGRAM)
    first = tl.load(offsets + bag, mask=bag <= bag_count, other=0)
    end = tl.load(offsets + bag + 1, mask=bag < bag_count, other=0)
    decreases = (bag < bag_count) & (end < first)
    bad_start = (bag == 0) & (first != 0)
    bad_end = (bag == bag_count) & (first != total)
    require_none(decreases | bad_start | bad_end, CAUSE)


def programs_to_check(bag_count: int) -> int:
    return blocks(bag_count + 1, OFFSETS_PER_PROGRAM.value)


@Kernel
def check_offsets_kernel(
    offsets: tl.tensor, bag_count: tl.int64, total: tl.int64, CAUSE: tl.constexpr
) -> None:
    require_offsets(offsets, bag_count, total, CAUSE)


def check_offsets(offsets: Tensor, total: int, cause: str = BAD_OFFSETS.value) -> None:
    count = offsets.numel() - 1
    grid = (programs_to_check(count), 1, 1)
    check_offsets_kernel(grid, offsets=offsets, bag_count=count, total=total, CAUSE=cause)
