"""The commonest call of `embedding_bag`, with as little Python as can be.

A lookup empties the caches, so each line of the next call's Python must come from memory. The
general path then costs about 100 µs, which is a fifth of a lookup of 40,000 narrow rows.
"""

import torch
from torch import Tensor

from pt2bench_kernels.checks import INDEX_DTYPES
from pt2bench_kernels.native.interface import BAD_INPUT, function


def one_table_lookup(weight: Tensor, indices: Tensor, offsets: Tensor, mean: bool) -> Tensor | None:
    """Return None for anything unusual or wrong, which is left to the general path."""
    for tensor in (weight, indices, offsets):
        if not (tensor.is_cpu and tensor.is_contiguous()):
            return None
    index_dtype = indices.dtype
    if index_dtype not in INDEX_DTYPES or offsets.dtype is not index_dtype:
        return None
    if weight.dtype is not torch.float32 or (weight.ndim, indices.ndim, offsets.ndim) != (2, 1, 1):
        return None
    rows, dim = weight.shape
    bags = offsets.numel() - 1
    if bags < 0 or dim == 0:
        return None
    pooled = weight.new_empty((bags, dim))
    status = function("one_table_lookup")(
        table=weight.data_ptr(),
        rows=rows,
        dim=dim,
        ids=indices.data_ptr(),
        id_count=indices.numel(),
        offsets=offsets.data_ptr(),
        bags=bags,
        is_int64=index_dtype is torch.int64,
        mean=mean,
        out=pooled.data_ptr(),
        threads=torch.get_num_threads(),
    )
    return None if status == BAD_INPUT else pooled
