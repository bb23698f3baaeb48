"""The one place where kernels load rows, so that a build's row loads can be told from the rest."""

import triton
import triton.language as tl


@triton.jit
def load_rows(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointers, mask=mask, other=0)
