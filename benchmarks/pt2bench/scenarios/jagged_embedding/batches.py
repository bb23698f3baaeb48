"""The stream of `jagged-embedding`, as tensors."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pt2bench.data import draws
from pt2bench.scenarios.jagged_embedding import bags
from pt2bench.scenarios.jagged_embedding.case import Case


class OneTable(NamedTuple):
    ids: Tensor
    offsets: Tensor
    weights: Tensor | None


class Batch(NamedTuple):
    """The same bags in the layout that each library wants, so that none pays to convert them."""

    indices: Tensor
    offsets: Tensor
    weights: Tensor | None
    by_table: list[OneTable]
    gradient: Tensor | None


def stream(case: Case) -> Iterator[Batch]:
    dtype, width = getattr(torch, "float32" if case.bits else case.dtype), sum(case.table_dims)
    for tables in bags.stream(case):
        by_table = []
        for table in tables:
            # Exact in bfloat16, because ATen takes them in the table's dtype.
            drawn = (torch.rand(len(table.ids)) + 0.5).bfloat16().to(dtype)
            offsets = torch.from_numpy(draws.offsets_of(table.lengths))
            weighted = drawn if case.pooling == "weighted" else None
            by_table.append(OneTable(torch.tensor(table.ids), offsets, weighted))
        given = [table.weights.float() for table in by_table if table.weights is not None]
        yield Batch(
            indices=torch.cat([table.ids for table in by_table]),
            offsets=torch.from_numpy(draws.offsets_of(np.concatenate([t.lengths for t in tables]))),
            weights=torch.cat(given) if given else None,
            by_table=by_table,
            gradient=None if case.step == "forward" else torch.randn(case.batch, width),
        )


def bytes_moved(case: Case, batch: Batch) -> int:
    """Each id and its row in, the pooled rows out; an update reads and writes each distinct row."""
    pooled = case.batch * sum(case.table_dims) * 4
    total = batch.offsets.nbytes + pooled * (1 if case.step == "forward" else 2)
    for table, row in zip(batch.by_table, map(case.row_bytes, case.table_dims), strict=True):
        total += len(table.ids) * (row + 8 + (0 if batch.weights is None else 4))
        if case.step != "forward":
            total += 2 * len(table.ids.unique()) * (row + (4 if case.step == "adagrad" else 0))
    return total
