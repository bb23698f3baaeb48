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
    stacked_indices: Tensor
    """`indices`, as rows of all the tables laid end to end."""


def stream(case: Case) -> Iterator[Batch]:
    width = sum(case.table_dims)
    first_rows = draws.offsets_of(np.array(case.table_rows))[:-1].tolist()
    for tables in bags.stream(case):
        by_table = [_as_tensors(case, table) for table in tables]
        lengths = np.concatenate([table.lengths for table in tables])
        weights = [table.weights.float() for table in by_table if table.weights is not None]
        yield Batch(
            indices=torch.cat([table.ids for table in by_table]),
            offsets=torch.from_numpy(draws.offsets_of(lengths)),
            weights=torch.cat(weights) if weights else None,
            by_table=by_table,
            gradient=None if case.step == "forward" else torch.randn(case.batch, width),
            stacked_indices=torch.cat(
                [table.ids + first for table, first in zip(by_table, first_rows, strict=True)]
            ),
        )


def _as_tensors(case: Case, table: bags.TableBags) -> OneTable:
    dtype = torch.float32 if case.bits else getattr(torch, case.dtype)
    # The weights are exact in bfloat16, because ATen takes them in the table's dtype.
    # They are drawn even when unused: otherwise the gradients would not be those of stored runs.
    weights = (torch.rand(len(table.ids)) + 0.5).bfloat16().to(dtype)
    return OneTable(
        ids=torch.tensor(table.ids),
        offsets=torch.from_numpy(draws.offsets_of(table.lengths)),
        weights=weights if case.pooling == "weighted" else None,
    )


def bytes_moved(case: Case, batch: Batch) -> int:
    """Count the bytes that a step must read and write."""
    updates = case.step != "forward"
    pooled_bytes = case.batch * sum(case.table_dims) * 4
    total = batch.offsets.nbytes + pooled_bytes
    if updates:
        total += pooled_bytes  # The gradient.
    weight_bytes = 0 if batch.weights is None else 4
    momentum_bytes = 4 if case.step == "adagrad" else 0
    for table, dim in zip(batch.by_table, case.table_dims, strict=True):
        row_bytes = case.row_bytes(dim)
        total += len(table.ids) * (row_bytes + 8 + weight_bytes)  # An id has 8 bytes.
        if updates:  # Each distinct row is read and written once.
            total += 2 * len(table.ids.unique()) * (row_bytes + momentum_bytes)
    return total
