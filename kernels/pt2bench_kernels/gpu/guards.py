"""Bad input on a GPU: kernels mask it and clear a flag, and a device-side assertion names it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pt2bench_kernels.gpu.launch import launch

BLOCK = 1024
BAD_OFFSETS = "offsets must start at 0, not decrease, and end at the number of ids or rows"
BAD_ID = "an id is negative or out of range for its table"


@triton.jit
def clear_if_any(flag: tl.tensor, bad: tl.tensor) -> None:
    tl.store(flag, 0, mask=tl.max(bad.to(tl.int32)) > 0)


@triton.jit
def check_offsets_kernel(
    offsets: tl.tensor, flags: tl.tensor, bags: tl.tensor, total: tl.tensor, BLOCK: tl.constexpr
) -> None:
    bag = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    first = tl.load(offsets + bag, mask=bag <= bags, other=0)
    last = tl.load(offsets + bag + 1, mask=bag < bags, other=0)
    bad = (bag < bags) & (last < first)
    clear_if_any(flags, bad | ((bag == 0) & (first != 0)) | ((bag == bags) & (first != total)))


def flags_for(offsets: Tensor, total: int, count: int) -> Tensor:
    """`count` flags that are 1 while all is well. The first is for the offsets."""
    flags = torch.ones(count, dtype=torch.int32, device=offsets.device)
    grid = (triton.cdiv(len(offsets), BLOCK),)
    arguments = {"offsets": offsets, "flags": flags, "bags": len(offsets) - 1, "total": total}
    launch(check_offsets_kernel, grid, **arguments, BLOCK=BLOCK)
    return flags


def assert_flags(flags: Tensor, *causes: str) -> None:
    for flag, cause in zip(flags, causes, strict=True):
        torch._assert_async(flag, cause)
